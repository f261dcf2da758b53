"""Centring: Gaussians as deviations from their current means, which are called anchors.

Far from zero, the textbook's E[(y - x)²] = y² - 2 y E[x] + E[x²] cancels its digits. So a residual y - x is kept whole,
and with the anchor m = E_q[x]:

    (y - x)² = (y - m)² - 2 (y - m) (x - m) + (x - m)²      for an update
    E_q[(y - x)²] = (y - m)² + Var_q[x]                      for an expectation

The statistics are then x - m and its square. An update is a Newton step from m, and repeating it refines it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import product

from ppl.blocks.base.block import Block
from ppl.conjugacy.expand import Expander, multiply_into
from ppl.conjugacy.factorisation import Factorisation
from ppl.conjugacy.passes.self_coupling import is_twin, untwinned
from ppl.conjugacy.terms import REMEMBERED, Term, collect, each, resolved, sum_of
from ppl.ir.nodes import ZERO, Add, Axis, Expr, Ref, Sum, mul, terms_of
from ppl.ir.variational import Deviation, ExpectedStatistic, Residual

Peel = Callable[[Term], tuple[list[Term], list[Term]]]
"""Splits a monomial of a residual into what stays inside it and what comes out."""


class Centring:
    """The rewrites that centre the Gaussian blocks of one factorisation."""

    def __init__(self, q: Factorisation) -> None:
        self.q = q
        self.anchored = frozenset[str]().union(*(block.anchored for block in q.block_of.values()))
        self._anchors: dict[Expr, ExpectedStatistic] = {}

    # For an update

    def in_deviations(self, term: Term, block: Block, centred: frozenset[str]) -> list[Term]:
        """The term with a block outside every residual, and the `centred` variables as deviations."""
        return each(self.out_of_residuals(term, block, centred), self.about_anchors, centred)

    def out_of_residuals(self, term: Term, block: Block, centred: frozenset[str]) -> list[Term]:
        """Take a block out of the residuals. A linear monomial leaves its anchor inside; a product comes out whole."""

        def peel(monomial: Term) -> tuple[list[Term], list[Term]]:
            if not block.is_in(monomial):
                return [monomial], []
            atoms = self.q.unknown_atoms(monomial)
            if len(atoms) == 1 and isinstance(atoms[0], Ref) and atoms[0].name in centred:
                return [self._at_anchors(monomial, atoms)], [monomial.without(atoms).times(_deviation(atoms[0]))]
            return [], [monomial]

        return peeled(term, peel, self.q.expander)

    def about_anchors(self, term: Term, centred: frozenset[str]) -> list[Term]:
        """Write each of the `centred` variables as its anchor plus its deviation. A twin stays as it is."""
        moving = [a for a in term.atoms if self._is_anchored(a) and not a.names.isdisjoint(centred) and not is_twin(a)]
        sums = [[Term.of(self._anchor(atom)), Term.of(_deviation(atom))] for atom in moving]
        return multiply_into(term.without(moving), sums)

    # For an expectation

    def means_and_covariances(self, term: Term) -> list[Term]:
        """Terms with the same expectation, in which Gaussians appear only as means and as products of deviations."""

        def peel(monomial: Term) -> tuple[list[Term], list[Term]]:
            is_gaussian = all(map(self._is_anchored, self.q.unknown_atoms(monomial)))
            return ([monomial], []) if is_gaussian else ([], [monomial])

        terms = each(peeled(term, peel, self.q.expander), self._residuals_at_means)
        return each(terms, self._gaussians_at_means)

    def _residuals_at_means(self, term: Term) -> Iterator[Term]:
        """The term with each residual at its mean, and then the covariances that this leaves out."""
        residuals = _residuals(term, self.q.expander)
        bodies = [self.q.expander.expand(residual.body) for residual in residuals]
        means = (sum_of(self._at_anchors(m, self.q.unknown_atoms(m)) for m in body) for body in bodies)
        rest = term.without(residuals)
        yield rest.times(*map(residual_of_means, means))
        if residuals:
            uncertain = [[monomial for monomial in body if self.q.unknown_atoms(monomial)] for body in bodies]
            for raw in multiply_into(rest, uncertain):
                # E[ab] - E[a]E[b] telescopes: one block at a time goes from its raw moment to its means.
                for pair in (group for group in self._gaussian_groups(raw) if len(group) == 2):
                    yield raw.without(pair).times(*map(_deviation, pair))
                    raw = self._at_anchors(raw, pair)

    def _gaussians_at_means(self, term: Term) -> list[Term]:
        """The term with the same done to the Gaussians that are outside any residual."""
        if not (groups := self._gaussian_groups(term)):
            return [term]
        rest = term.without(atom for group in groups for atom in group)
        return [rest.times(*choice) for choice in product(*(self._moment(group, term) for group in groups))]

    def _moment(self, group: tuple[Expr, ...], term: Term) -> list[Expr]:
        """The summands of E[x] = m_x, or of E[x y] = m_x m_y + E[(x - m_x) (y - m_y)]."""
        means = mul(*map(self._anchor, group))
        if len(group) == 1:
            return [means]
        deviations, block = tuple(map(_deviation, group)), self.q.block_reading(group[0])
        others = term.without(group).atoms
        if not any(map(block.is_in, others)):
            covariance = block.slot(tuple(map(untwinned, deviations)))
            if _is_reused(covariance.at[: len(block.batch_axes)], others):
                return [means + covariance]
        return [means, mul(*deviations)]

    # Anchors

    def _is_anchored(self, atom: Expr) -> bool:
        return isinstance(atom, Ref) and atom.role == "value" and atom.name in self.anchored

    def _gaussian_groups(self, term: Term) -> list[tuple[Expr, ...]]:
        return self.q.independent_groups(filter(self._is_anchored, term.atoms))

    def _anchor(self, atom: Expr) -> ExpectedStatistic:
        if atom not in self._anchors:
            self._anchors[atom] = self.q.block_reading(atom).slot((untwinned(atom),))
        return self._anchors[atom]

    def _at_anchors(self, term: Term, atoms: Iterable[Expr]) -> Term:
        atoms = list(atoms)
        return term.without(atoms).times(*map(self._anchor, atoms))


def peeled(term: Term, peel: Peel, expander: Expander) -> list[Term]:
    """The term multiplied out, after some monomials have been taken out of its residuals."""
    residuals, sums = _residuals(term, expander), []
    for residual in residuals:
        splits = [peel(monomial) for monomial in expander.expand(residual.body)]
        inside = [part for stays, _ in splits for part in stays]
        whole = [Term.of(Residual(sum_of(inside)))] if inside else []
        sums.append(whole + [part for _, leaves in splits for part in leaves])
    return list(map(resolved, multiply_into(term.without(residuals), sums))) if residuals else [term]


def residual_of_means(body: Expr) -> Expr:
    """A residual, or 0 where it is a predictor less its own mean, which only shows once both are spelled alike."""
    return Residual(body) if collect(_monomials(body), body.axes) else ZERO


def _residuals(term: Term, expander: Expander) -> list[Residual]:
    return [atom for atom in term.atoms if isinstance(atom, Residual) and expander.mentions_unknown(atom)]


def _monomials(expr: Expr) -> Iterator[Term]:
    for term in map(Term.of, terms_of(expr)):
        match term.atoms:
            case [Add() as inner]:
                yield from (Term(term.coefficient) * part for part in _monomials(inner))
            case [Sum(bound, body)]:
                yield Term(term.coefficient, (), bound).times(body)
            case _:
                yield term


def _is_reused(members: tuple[Expr, ...], others: tuple[Expr, ...]) -> bool:
    """Whether many rows read each member, so that a table of its second moment pays for itself."""
    axes = {axis for axis in members if isinstance(axis, Axis)}
    return len(axes) < len(members) or any(
        axes and axes < atom.axes and not isinstance(atom, ExpectedStatistic) for atom in others
    )


@lru_cache(maxsize=REMEMBERED)
def _deviation(atom: Expr) -> Expr:
    assert isinstance(atom, Ref)
    return Deviation(atom)
