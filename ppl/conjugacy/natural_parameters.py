"""The coordinate update of a block, in natural parameters.

With the other factors held, the ELBO is greatest at q_j(z_j) ∝ exp{E_q[log p(z_j | rest)]}. That is in the family of
the complete conditional, and its natural parameters are the expected ones:

    λ_j = E_q[η(rest)]

See Bishop (2006), section 10.1.1, and Blei, Kucukelbir and McAuliffe (2017), section 4.1.
"""

from collections.abc import Iterable

from ppl.blocks.base.block import Block
from ppl.conjugacy.complete_conditional import NaturalParameters, complete_conditional, simplified
from ppl.conjugacy.expectation import Expectation
from ppl.conjugacy.terms import Term, each


def natural_parameters(block: Block, terms: Iterable[Term], expectation: Expectation) -> NaturalParameters:
    """The natural parameters λ_j of a block's best factor, from the terms of the log joint."""
    conditional = complete_conditional(block, terms, expectation)
    return simplified({statistic: each(eta, expectation.of) for statistic, eta in conditional.items()}, block)
