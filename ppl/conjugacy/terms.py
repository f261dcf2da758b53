"""A term: a coefficient times atoms, summed over axes. Sums of terms are the currency of the analyser."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from ppl.ir.nodes import Axis, Binder, Const, Expr, Ref, Same, add, factors_of, mul, same, total
from ppl.ir.rewrite import fresh_axes, substitute, transform, walk


@dataclass(frozen=True)
class Term:
    coefficient: float = 1.0
    atoms: tuple[Expr, ...] = ()
    summed: tuple[Axis, ...] = ()
    """An axis that no atom has multiplies the term by its size."""

    @staticmethod
    def of(*factors: Expr) -> Term:
        """The product of these, each taken whole."""
        parts = factors_of(mul(*factors))
        coefficient = parts[0].value if isinstance(parts[0], Const) else 1.0
        return Term(coefficient, tuple(part for part in parts if not isinstance(part, Const)))

    @cached_property
    def expr(self) -> Expr:
        return mul(self.coefficient, total(mul(*self.atoms), self.summed))

    @cached_property
    def axes(self) -> frozenset[Axis]:
        """Summed and free alike."""
        return frozenset(self.summed).union(*(atom.axes for atom in self.atoms))

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset[str]().union(*(atom.names for atom in self.atoms))

    def __mul__(self, other: Term) -> Term:
        left = self.apart_from(other.axes - set(other.summed))
        right = other.apart_from(left.axes)
        return Term(left.coefficient * right.coefficient, left.atoms + right.atoms, left.summed + right.summed)

    def times(self, *factors: Expr) -> Term:
        """Multiply inside the sum, so that the factors may use its axes."""
        extra = Term.of(*factors)
        return Term(self.coefficient * extra.coefficient, self.atoms + extra.atoms, self.summed)

    def without(self, atoms: Iterable[Expr]) -> Term:
        rest = list(self.atoms)
        for atom in atoms:
            rest.remove(atom)
        return replace(self, atoms=tuple(rest))

    def over(self, axes: Iterable[Axis]) -> Term:
        """Sum over these free axes too."""
        axes = tuple(axes)
        term = self.apart_from(axes)
        return replace(term, summed=axes + term.summed)

    def apart_from(self, axes: Iterable[Axis]) -> Term:
        """The same term, with no summed axis among these."""
        axes = set(axes)
        clashes = [axis for axis in self.summed if axis in axes]
        return self.renamed(fresh_axes(clashes, axes | self.axes)) if clashes else self

    def renamed(self, names: Mapping[Axis, Axis]) -> Term:
        inside = Term(self.coefficient).times(*(substitute(atom, names) for atom in self.atoms))
        return replace(inside, summed=tuple(names.get(axis, axis) for axis in self.summed))

    def fixing(self, axis: Axis, value: Expr) -> Term:
        """Keep one entry of the sum over an axis."""
        inside = Term(self.coefficient).times(*(substitute(atom, {axis: value}) for atom in self.atoms))
        return replace(inside, summed=tuple(other for other in self.summed if other != axis))


def sum_of(terms: Iterable[Term]) -> Expr:
    return add(*(term.expr for term in terms))


def placed(term: Term, at: Sequence[Expr], targets: Sequence[Axis]) -> Term:
    """The term added into an array with these axes, at subscripts that use the term's own summed axes."""
    names = fresh_axes([axis for axis in term.summed if axis in targets], [*targets, *term.axes])
    return term.renamed(names).times(
        *(same(target, substitute(index, names)) for target, index in zip(targets, at, strict=True))
    )


def collect(terms: Iterable[Term], reserved: Iterable[Axis] = ()) -> list[Term]:
    """Simplify, add like terms and sort, so that equal sums come out the same. No summed axis is a `reserved` one."""
    reserved = frozenset(reserved)
    coefficients: dict[tuple[tuple[Expr, ...], tuple[Axis, ...]], float] = {}
    for term in terms:
        term = _canonical(resolved(term), reserved)
        coefficients[term.atoms, term.summed] = coefficients.get((term.atoms, term.summed), 0.0) + term.coefficient
    return [Term(coefficient, *key) for key, coefficient in sorted(coefficients.items()) if coefficient]


def resolved(term: Term) -> Term:
    """Sum out Kronecker deltas. Two indicators of one value become one indicator and a delta."""
    deltas = [atom for atom in term.atoms if isinstance(atom, Same)]
    for position, delta in enumerate(deltas):
        if is_indicator(delta):
            for other in deltas[:position]:
                if other.left == delta.left:
                    return resolved(term.without([delta]).times(same(other.right, delta.right)))
            state = delta.right
            if state in term.summed and sum(state in atom.axes for atom in term.atoms) == 1:
                summed = tuple(axis for axis in term.summed if axis != state)
                return resolved(replace(term.without([delta]), summed=summed))
            continue
        for axis, value in ((delta.right, delta.left), (delta.left, delta.right)):
            if isinstance(axis, Axis) and axis in term.summed and axis not in value.axes:
                return resolved(term.fixing(axis, value))
        # Two rows of one parent read the same entry of whatever lies on it.
        if isinstance(delta.left, Ref) and isinstance(delta.right, Ref) and delta.right.role == "parent":
            rest = term.without([delta])
            merged = tuple(substitute(atom, {delta.right: delta.left}) for atom in rest.atoms)
            if merged != rest.atoms:
                return resolved(replace(rest, atoms=()).times(*merged, delta))
    return term


def is_indicator(atom: Expr) -> bool:
    """Whether it is 1[z = k], with the variable on the left."""
    return isinstance(atom, Same) and isinstance(atom.left, Ref) and atom.left.role == "value"


_COPY = re.compile(r",-?\d+\)")


def _canonical(term: Term, reserved: frozenset[Axis]) -> Term:
    """Number the summed axes in order of appearance."""
    atoms = sorted(map(canonical_binders, term.atoms), key=lambda atom: _COPY.sub(")", atom.key))
    appearing = dict.fromkeys([*(axis for atom in atoms for axis in _appearance(atom)), *term.summed])
    order = [axis for axis in appearing if axis in term.summed]
    renamed = replace(term, atoms=tuple(atoms)).renamed(fresh_axes(order, reserved | (term.axes - set(order))))
    return Term(renamed.coefficient, tuple(sorted(renamed.atoms)), tuple(sorted(renamed.summed)))


@lru_cache(maxsize=4096)
def _appearance(atom: Expr) -> tuple[Axis, ...]:
    return tuple(dict.fromkeys(node for node in walk(atom) if isinstance(node, Axis) and node in atom.axes))


@lru_cache(maxsize=4096)
def canonical_binders(expr: Expr) -> Expr:
    """Give bound axes negative copies that depend on the structure alone."""

    def rename(node: Expr) -> Expr:
        if not isinstance(node, Binder):
            return node
        inner = [axis for part in walk(node.body) if isinstance(part, Binder) for axis in part.bound]
        lowest = min([0, *(axis.copy for axis in (*inner, *node.axes))])
        names = {axis: Axis(axis.plate, lowest - 1 - position) for position, axis in enumerate(node.bound)}
        return replace(node, bound=tuple(names.values()), body=substitute(node.body, names))

    return transform(expr, rename)
