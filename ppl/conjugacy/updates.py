"""Reading the table of terms: each block's natural parameters, and the bound."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from ppl.blocks.base.block import Block
from ppl.conjugacy.expectation import Expectation, without_statistic
from ppl.conjugacy.separate import is_twin, swapped_twins
from ppl.conjugacy.terms import Term, collect, placed
from ppl.ir.nodes import Delta, Expr, LocalBound, Ref
from ppl.ir.statistics import Statistic

Naturals = dict[Statistic, list[Term]]
"""The coefficient of each statistic, as terms whose free axes are `block.axes(statistic)`."""


def conditional(block: Block, terms: Iterable[Term], expectation: Expectation, anchored: bool = True) -> Naturals:
    """The natural parameters of a block given every other unknown.

    If `anchored`, Gaussian statistics are deviations from the current means, so an update is a Newton step and loses no
    digits to a large offset. Otherwise they are the variables themselves, as a textbook has them.
    """
    naturals: Naturals = defaultdict(list)
    centred = block.anchored if anchored else frozenset()
    for whole in (expectation.with_own_bounds(term) for term in terms if block.is_in(term)):
        bounds = [a for a in whole.atoms if isinstance(a, LocalBound) and block.is_in(a)]
        conjugate = expectation.expander.with_surrogates(whole, bounds)
        for term in (part for each in conjugate for part in expectation.prepared(each, block)):
            for peeled in expectation.exposed(term, block, centred):
                for part, statistic in _statistics(peeled, block, centred, expectation):
                    naturals[block.slot(statistic).what].append(_coefficient(block, part, statistic))
    return _collected(block, naturals)


def expected(block: Block, naturals: Naturals, expectation: Expectation) -> Naturals:
    """The mean-field update: the conditional's natural parameters, averaged over the other blocks."""
    return _collected(
        block, {key: [part for term in terms for part in expectation.of(term)] for key, terms in naturals.items()}
    )


def _collected(block: Block, naturals: Naturals) -> Naturals:
    collected = {statistic: collect(terms, block.axes(statistic)) for statistic, terms in sorted(naturals.items())}
    return {statistic: terms for statistic, terms in collected.items() if terms}


def _statistics(
    term: Term, block: Block, centred: frozenset[str], expectation: Expectation
) -> Iterator[tuple[Term, tuple[Expr, ...]]]:
    """Each statistic of the block in a term, about its anchors. Twins take turns to be the statistic."""
    for turn in (term, swapped_twins(term, block.variables)) if any(map(is_twin, term.atoms)) else (term,):
        for part in expectation.about_anchors(turn, centred):
            statistic = tuple(a for a in part.atoms if block.is_in(a) and not is_twin(a))
            if statistic:
                yield part, statistic


def _coefficient(block: Block, term: Term, statistic: tuple[Expr, ...]) -> Term:
    """What a term adds to the natural parameter of its statistic."""
    slot = block.slot(statistic)
    targets = block.axes(slot.what)
    rest = without_statistic(term, statistic, block)
    rest = rest.without(own_weights(rest, block.members(slot)))
    return placed(rest, slot.at, targets)


def own_weights(term: Term, members: Collection[Expr]) -> set[Expr]:
    """The weights of these members and of their ancestors. To itself, a member counts once.

    A term that pairs two rows of one parent names that parent through either row.
    """
    equalities = [atom.children for atom in term.atoms if isinstance(atom, Delta)]

    def is_own(at: Expr, seen: frozenset[Expr] = frozenset()) -> bool:
        nearer = {other for pair in equalities if at in pair for other in pair}
        if isinstance(at, Ref) and at.role == "parent":
            nearer.update(at.at)
        return at in members or any(is_own(other, seen | {at}) for other in nearer - seen - {at})

    return {atom for atom in term.atoms if isinstance(atom, Ref) and atom.role == "weight" and is_own(atom.at[0])}
