"""The complete conditional of a block: its distribution given the data and every other unknown.

A block z_j is conditionally conjugate when the log joint is linear in the sufficient statistics t(z_j) of one family:

    log p(z_j | rest) = η(rest) · t(z_j) + const

So the natural parameter of each statistic is its coefficient, added up over the block's Markov blanket (Bishop 2006,
section 10.4; Blei, Kucukelbir and McAuliffe 2017, section 4.1).
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from ppl.blocks.base.block import Block
from ppl.conjugacy.expectation import Expectation
from ppl.conjugacy.factorisation import without_statistic
from ppl.conjugacy.markov_blanket import markov_blanket
from ppl.conjugacy.passes import local_bounds
from ppl.conjugacy.passes.self_coupling import in_turns, is_twin
from ppl.conjugacy.passes.spelling import spelled_for
from ppl.conjugacy.terms import Term, collect, each, is_indicator, placed
from ppl.ir.nodes import Delta, Expr, Ref
from ppl.ir.statistics import Statistic

NaturalParameters = dict[Statistic, list[Term]]
"""The coefficient of each sufficient statistic, as terms whose free axes are `block.axes(statistic)`."""


def complete_conditional(
    block: Block, terms: Iterable[Term], expectation: Expectation, centred: bool = True
) -> NaturalParameters:
    """The natural parameters η(rest) of a block, from the terms of the log joint.

    If `centred`, a Gaussian's statistics are deviations from its current mean. Otherwise they are the variables
    themselves, as a textbook has them.
    """
    natural: NaturalParameters = defaultdict(list)
    blanket = markov_blanket(block.named.keys(), terms)
    for term in _linear_in_statistics(blanket, block, expectation, centred):
        if statistic := tuple(atom for atom in term.atoms if block.is_in(atom) and not is_twin(atom)):
            natural[block.slot(statistic).statistic].append(_coefficient(statistic, term, block))
    return simplified(natural, block)


def constant_terms(block: Block, terms: Collection[Term], expectation: Expectation) -> list[Term]:
    """The const in log p = η · t(z_j) + const, for a block of selectors: all that its log normaliser leaves out.

    That is the terms outside its Markov blanket, and whatever multiplying out frees of it, as x² from (x - ∑_k z_k)².
    """
    outside = [term for term in terms if not block.is_in(term)]
    unopened = [term for term in terms if not all(map(is_indicator, filter(block.is_in, term.atoms)))]
    return outside + [
        part for part in _linear_in_statistics(unopened, block, expectation, True) if not block.is_in(part)
    ]


def _linear_in_statistics(terms: list[Term], block: Block, expectation: Expectation, centred: bool) -> list[Term]:
    """The passes: the terms respelled, so that each is one statistic of the block times a coefficient."""
    centring, anchored = expectation.centring, block.anchored if centred else frozenset()
    terms = [local_bounds.tightened(term, expectation) for term in terms]
    terms = each(terms, local_bounds.with_surrogates, block, expectation.expander)
    terms = each(terms, spelled_for, block, expectation.expander)
    terms = each(terms, centring.out_of_residuals, block, anchored)
    terms = each(terms, in_turns, block.variables)
    return each(terms, centring.about_anchors, anchored)


def _coefficient(statistic: tuple[Expr, ...], term: Term, block: Block) -> Term:
    """What a term adds to the natural parameter of its statistic, at each entry of that parameter's array."""
    slot = block.slot(statistic)
    rest = without_statistic(term, statistic, block)
    rest = rest.without(own_weights(rest, block.members(slot)))
    return placed(rest, slot.at, block.axes(slot.statistic))


def simplified(natural: NaturalParameters, block: Block) -> NaturalParameters:
    """The natural parameters with like terms added, and without the statistics whose coefficient is then 0."""
    collected = {statistic: collect(terms, block.axes(statistic)) for statistic, terms in sorted(natural.items())}
    return {statistic: terms for statistic, terms in collected.items() if terms}


def own_weights(term: Term, members: Collection[Expr]) -> set[Expr]:
    """The weights of these members and of their ancestors. They drop out, since to itself a member counts once.

    A term that pairs two rows of one parent names that parent through either row.
    """
    equalities = [atom.children for atom in term.atoms if isinstance(atom, Delta)]

    def is_own(at: Expr, seen: frozenset[Expr] = frozenset()) -> bool:
        nearer = {other for pair in equalities if at in pair for other in pair}
        if isinstance(at, Ref) and at.role == "parent":
            nearer.update(at.at)
        return at in members or any(is_own(other, seen | {at}) for other in nearer - seen - {at})

    return {atom for atom in term.atoms if isinstance(atom, Ref) and atom.role == "weight" and is_own(atom.at[0])}
