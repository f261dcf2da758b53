"""The evidence lower bound, which every coordinate update raises:

    ELBO(q) = E_q[log p(x, z)] + ∑_j H[q_j] = log p(x) - KL(q ‖ p(z | x))

Every constant is kept, so the ELBO is the log evidence whenever q is the posterior.
"""

from collections.abc import Iterable

from ppl.blocks.base.block import Block
from ppl.conjugacy.expectation import Expectation
from ppl.conjugacy.log_joint import LogJoint, weights_of
from ppl.conjugacy.terms import Term, collect, each
from ppl.ir.statistics import ENTROPY
from ppl.ir.variational import ExpectedStatistic


def elbo(terms: Iterable[Term], blocks: Iterable[Block], joint: LogJoint, expectation: Expectation) -> list[Term]:
    """The expectation of these terms of the log joint, plus the entropies of these blocks."""
    return collect(each(terms, expectation.of) + [entropy(block, joint) for block in blocks])


def entropy(block: Block, joint: LogJoint) -> Term:
    """H[q_j]: the entropy of each of a block's independent members, summed."""
    return sum_over_members(block, joint).times(ExpectedStatistic(block.name, ENTROPY, block.batch_axes))


def sum_over_members(block: Block, joint: LogJoint) -> Term:
    """An empty sum over a block's batch axes, in which each member counts as often as its weight says."""
    weights = weights_of(block.batch_axes, joint.graph, joint.weighted | joint.unused)
    return Term.of(*weights).over(block.batch_axes)
