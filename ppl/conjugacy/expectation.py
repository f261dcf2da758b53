"""Expectations of terms under q. They factor over blocks, never over variables.

Raw second moments cancel digits, so a residual's square is written as the square of its mean plus covariances.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import product

from ppl.blocks.base.block import Block
from ppl.conjugacy.expand import Expander, multiply_into
from ppl.conjugacy.separate import is_twin, separated, untwinned
from ppl.conjugacy.terms import REMEMBERED, Term, collect, resolved, sum_of
from ppl.ir.nodes import (
    ZERO,
    Add,
    Axis,
    Deviation,
    ExpectedStatistic,
    Expr,
    LocalBound,
    Mean,
    Ref,
    Residual,
    Sum,
    mul,
    terms_of,
)
from ppl.ir.rewrite import walk
from ppl.ir.statistics import ValueOf


class Expectation:
    def __init__(self, expander: Expander, blocks: Iterable[Block]) -> None:
        self.expander, self._certainties, self._slots = expander, dict[Expr, Expr](), dict[Expr, ExpectedStatistic]()
        self.block_of = {name: block for block in blocks for name in block.variables}
        self.anchored = frozenset[str]().union(*(block.anchored for block in self.block_of.values()))

    def of(self, term: Term) -> list[Term]:
        """The expected term, in which `ExpectedStatistic`s stand where the unknowns were."""
        term = self.with_own_bounds(term)
        # A bound's value cannot be taken apart from a coefficient that varies with the same unknown.
        entangled = [a for a in term.atoms if isinstance(a, LocalBound) and self._share_a_block(a, term.without([a]))]
        terms = self.expander.with_surrogates(term, entangled) if entangled else [term]
        for block in self._blocks_in(term):
            terms = [part for whole in terms for part in self.prepared(whole, block)]
            if not block.anchors_are_exact:
                exposed = (part for whole in terms for part in self.exposed(whole, block, block.anchored))
                terms = [part for whole in exposed for part in self.about_anchors(whole, block.anchored)]
        terms = [whole.without(whole.atoms).times(*map(self._certain, whole.atoms)) for whole in terms]
        parts = (part for whole in terms for part in self.peeled(whole, self._peel_unanchored))
        return [done for part in parts for centred in self._centre(part) for done in self._by_blocks(centred)]

    def with_own_bounds(self, term: Term) -> Term:
        """Blocks look at bounds while they are whole, since a surrogate's terms no longer show what one read."""
        bounds = [atom for atom in term.atoms if isinstance(atom, LocalBound)]
        for block in self._blocks_in(term):
            if any(map(block.is_in, bounds)) and _is_as_declared(term, block):
                term = block.with_own_bounds(term)
        return term

    def _blocks_in(self, term: Term) -> Iterable[Block]:
        blocks = (self.block_of[name] for name in sorted(term.names & self.block_of.keys()))
        return {block.name: block for block in blocks}.values()

    def _share_a_block(self, bound: LocalBound, rest: Term) -> bool:
        names = (name for name in bound.names & rest.names & self.block_of.keys())
        return any(not self.expander.unknowns[name].is_point for name in names)

    def prepared(self, term: Term, block: Block) -> list[Term]:
        """The term as a block reads it: with its independent copies told apart, and in the block's own spelling."""
        terms = [term]
        if block.split and _is_as_declared(term, block):
            opened = self.peeled(term, lambda part: ([part], []) if not block.is_in(part) else ([], [part]))
            terms = [part for whole in opened for part in separated(whole, block.unknowns, block.split)]
        return list(map(block.rewritten, terms))

    def _certain(self, expr: Expr) -> Expr:
        """With moments in place of whatever has no spread: points, means, and the values of bounds."""
        if expr not in self._certainties:
            if isinstance(expr, LocalBound):
                certain = self._certain(expr.value)
            elif isinstance(expr, Mean):
                parts = (part for term in self.expander.expand(expr.body) for part in self.of(term))
                certain = sum_of(collect(parts, expr.axes))
            else:
                certain = self._point_value(expr.rebuild(tuple(map(self._certain, expr.children))))
                certain = _residual(certain.body) if isinstance(certain, Residual) else certain
            self._certainties[expr] = certain
        return self._certainties[expr]

    def _point_value(self, node: Expr) -> Expr:
        """A point has no spread, so any function of it is simply evaluated there."""
        if isinstance(node, Ref) and node.role == "value" and node.name in self.block_of:  # noqa: SIM102
            if (unknown := self.expander.unknowns[node.name]).is_point and not unknown.is_selector:
                block = self.block_of[node.name]
                return ExpectedStatistic(block.name, ValueOf(node.name), block.declared(node).at)
        return node

    def peeled(self, term: Term, peel: Callable[[Term], tuple[list[Term], list[Term]]]) -> list[Term]:
        """Take monomials out of a term's residuals. `peel` splits each into what stays inside and what comes out."""
        residuals, sums = self._residuals(term), []
        for residual in residuals:
            splits = [peel(monomial) for monomial in self.expander.expand(residual.body)]
            inside = [part for stays, _ in splits for part in stays]
            whole = [Term.of(Residual(sum_of(inside)))] if inside else []
            sums.append(whole + [part for _, leaves in splits for part in leaves])
        return list(map(resolved, multiply_into(term.without(residuals), sums))) if residuals else [term]

    def exposed(self, term: Term, block: Block, centred: frozenset[str]) -> list[Term]:
        """Take a block out of the residuals. A linear monomial leaves its anchor inside; a product comes out whole."""

        def peel(monomial: Term) -> tuple[list[Term], list[Term]]:
            if not block.is_in(monomial):
                return [monomial], []
            atoms = self.unknown_atoms(monomial)
            if len(atoms) == 1 and isinstance(atoms[0], Ref) and atoms[0].name in centred:
                return [self.at_anchors(monomial, atoms)], [monomial.without(atoms).times(deviation(atoms[0]))]
            return [], [monomial]

        return self.peeled(term, peel)

    def about_anchors(self, term: Term, centred: frozenset[str]) -> list[Term]:
        """Write each of these variables as its anchor plus its deviation. A twin stays as it is."""
        moving = [a for a in term.atoms if self.is_anchored(a) and not a.names.isdisjoint(centred) and not is_twin(a)]
        return multiply_into(term.without(moving), [[Term.of(self.anchor(a)), Term.of(deviation(a))] for a in moving])

    def unknown_atoms(self, term: Term) -> list[Expr]:
        return [atom for atom in term.atoms if self.expander.mentions_unknown(atom)]

    def is_anchored(self, atom: Expr) -> bool:
        return isinstance(atom, Ref) and atom.role == "value" and atom.name in self.anchored

    def anchor(self, atom: Expr) -> ExpectedStatistic:
        if atom not in self._slots:
            self._slots[atom] = self._block(atom).slot((untwinned(atom),))
        return self._slots[atom]

    def at_anchors(self, term: Term, atoms: Iterable[Expr]) -> Term:
        atoms = list(atoms)
        return term.without(atoms).times(*map(self.anchor, atoms))

    def _block(self, atom: Expr) -> Block:
        return self.block_of[min(atom.names & self.block_of.keys())]

    def _residuals(self, term: Term) -> list[Residual]:
        return [atom for atom in self.unknown_atoms(term) if isinstance(atom, Residual)]

    def _peel_unanchored(self, monomial: Term) -> tuple[list[Term], list[Term]]:
        return ([monomial], []) if all(map(self.is_anchored, self.unknown_atoms(monomial))) else ([], [monomial])

    def _centre(self, term: Term) -> Iterator[Term]:
        """The term with each residual at its mean, and then the covariances that this leaves out."""
        residuals = self._residuals(term)
        bodies = [self.expander.expand(residual.body) for residual in residuals]
        means = (_residual(sum_of(self.at_anchors(m, self.unknown_atoms(m)) for m in body)) for body in bodies)
        rest = term.without(residuals)
        yield rest.times(*means)
        if residuals:
            uncertain = [[monomial for monomial in body if self.unknown_atoms(monomial)] for body in bodies]
            for raw in multiply_into(rest, uncertain):
                # E[ab] - E[a]E[b] telescopes: one block at a time goes from its raw moment to its means.
                for pair in self._pairs(raw):
                    yield raw.without(pair).times(*map(deviation, pair))
                    raw = self.at_anchors(raw, pair)

    def _grouped(self, atoms: Iterable[Expr]) -> list[tuple[Expr, ...]]:
        groups = defaultdict(list)
        for atom in atoms:
            groups[self._block(atom).name, is_twin(atom)].append(atom)
        return [tuple(group) for _, group in sorted(groups.items())]

    def _pairs(self, term: Term) -> list[tuple[Expr, ...]]:
        return [group for group in self._grouped(filter(self.is_anchored, term.atoms)) if len(group) == 2]

    def _by_blocks(self, term: Term) -> Iterator[Term]:
        if not self.unknown_atoms(term):
            yield term
            return
        groups = self._grouped(filter(self.is_anchored, term.atoms))
        rest = term.without(atom for group in groups for atom in group)
        for choice in product(*(self._about_anchors(group, term) for group in groups)):
            centred = rest.times(*choice)
            for statistic in self._grouped(self.unknown_atoms(centred)):
                block = self._block(statistic[0])
                centred = without_statistic(centred, statistic, block).times(
                    *block.mean(tuple(map(untwinned, statistic)))
                )
            yield centred

    def _about_anchors(self, group: tuple[Expr, ...], term: Term) -> list[Expr]:
        """x as its mean, or x y as the product of their means plus that of their deviations."""
        means = mul(*map(self.anchor, group))
        if len(group) == 1:
            return [means]
        deviations, block = tuple(map(deviation, group)), self._block(group[0])
        others = term.without(group).atoms
        if all(not block.is_in(atom) for atom in others):
            covariance = block.slot(tuple(map(untwinned, deviations)))
            if _is_reused(covariance.at[: len(block.batch_axes)], others):
                return [means + covariance]
        return [means, mul(*deviations)]


def _residual(body: Expr) -> Expr:
    """It is 0 where a predictor is taken about its own mean, which only shows once both are spelled in moments."""
    return Residual(body) if collect(_monomials(body), body.axes) else ZERO


def _monomials(expr: Expr) -> Iterator[Term]:
    for term in map(Term.of, terms_of(expr)):
        match term.atoms:
            case [Add() as inner]:
                yield from (Term(term.coefficient) * part for part in _monomials(inner))
            case [Sum(bound, body)]:
                yield Term(term.coefficient, (), bound).times(body)
            case _:
                yield term


def _is_as_declared(term: Term, block: Block) -> bool:
    """Whether the term has yet to be put in the block's own spelling."""
    reads = (node for node in walk(term.expr) if isinstance(node, Ref) and node.role == "value")
    return all(block.declared(ref) == ref for ref in reads if ref.name in block.variables)


def _is_reused(batch_axes: tuple[Expr, ...], others: tuple[Expr, ...]) -> bool:
    """Whether many rows read each copy, so that a table of its second moment pays for itself."""
    axes = {axis for axis in batch_axes if isinstance(axis, Axis)}
    return len(axes) < len(batch_axes) or any(
        axes and axes < atom.axes and not isinstance(atom, ExpectedStatistic) for atom in others
    )


@lru_cache(maxsize=REMEMBERED)
def deviation(atom: Expr) -> Expr:
    assert isinstance(atom, Ref)
    return Deviation(atom)


def without_statistic(term: Term, statistic: tuple[Expr, ...], block: Block) -> Term:
    """The coefficient of a statistic, less the axes that are summed inside the statistic."""
    slot = block.slot(tuple(map(untwinned, statistic)))
    inside, implied = Term(1.0, statistic).axes - slot.axes, block.implied(slot)
    rest = term.without([*statistic, *(atom for atom in term.atoms if atom in implied)])
    return Term(rest.coefficient, rest.atoms, tuple(axis for axis in term.summed if axis not in inside))
