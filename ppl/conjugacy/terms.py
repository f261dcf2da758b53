"""A term: a coefficient times atoms, summed over axes. Sums of terms are the currency of the analyser."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from operator import attrgetter, itemgetter

from ppl.ir.cached import cached
from ppl.ir.nodes import Axis, Binder, Delta, Expr, Ref, add, constant_and_factors, mul, same, total
from ppl.ir.rewrite import fresh_axes, substitute, transform, walk
from ppl.ir.text import as_text

REMEMBERED = 4096
_KEY = attrgetter("key")


@dataclass(frozen=True)
class Term:
    """The sum over the `summed` axes of coefficient × ∏ atoms. An atom is an expression that is not multiplied out."""

    coefficient: float = 1.0
    atoms: tuple[Expr, ...] = ()
    summed: tuple[Axis, ...] = ()
    """An axis that no atom has multiplies the term by its size."""

    @staticmethod
    def of(*factors: Expr) -> Term:
        """The product of these, each taken whole."""
        return Term(*constant_and_factors(factors))

    @cached
    def expr(self) -> Expr:
        return mul(self.coefficient, total(mul(*self.atoms), self.summed))

    @cached
    def axes(self) -> frozenset[Axis]:
        """All its axes, summed and free alike."""
        return frozenset(self.summed).union(*[atom.axes for atom in self.atoms])

    @cached
    def names(self) -> frozenset[str]:
        return frozenset[str]().union(*[atom.names for atom in self.atoms])

    def __str__(self) -> str:
        return as_text(self.expr)

    def __mul__(self, other: Term) -> Term:
        left = self.apart_from(other.axes - set(other.summed)) if self.summed else self
        right = other.apart_from(left.axes) if other.summed else other
        return Term(left.coefficient * right.coefficient, left.atoms + right.atoms, left.summed + right.summed)

    def times(self, *factors: Expr) -> Term:
        """Multiply inside the sum, so that the factors may use its axes."""
        constant, atoms = constant_and_factors(factors)
        return Term(self.coefficient * constant, self.atoms + atoms, self.summed)

    def without(self, atoms: Iterable[Expr]) -> Term:
        rest = list(self.atoms)
        for atom in atoms:
            rest.remove(atom)
        return Term(self.coefficient, tuple(rest), self.summed)

    def over(self, axes: Iterable[Axis]) -> Term:
        """Sum over these free axes too."""
        axes = tuple(axes)
        term = self.apart_from(axes) if self.summed else self
        return Term(term.coefficient, term.atoms, axes + term.summed)

    def apart_from(self, axes: Iterable[Axis]) -> Term:
        """The same term, with no summed axis among these."""
        axes = set(axes)
        clashes = [axis for axis in self.summed if axis in axes]
        return self.renamed(fresh_axes(clashes, axes | self.axes)) if clashes else self

    def renamed(self, names: Mapping[Axis, Axis]) -> Term:
        if not (names := {old: new for old, new in names.items() if old != new}):
            return self
        return self._substituted(names, tuple([names.get(axis, axis) for axis in self.summed]))

    def fixing(self, axis: Axis, value: Expr) -> Term:
        """Keep one entry of the sum over an axis."""
        return self._substituted({axis: value}, tuple([other for other in self.summed if other != axis]))

    def _substituted(self, changes: Mapping[Axis, Expr], summed: tuple[Axis, ...]) -> Term:
        pairs = tuple(changes.items())
        atoms = [atom if atom.axes.isdisjoint(changes) else _with(atom, pairs) for atom in self.atoms]
        return Term(self.coefficient, (), summed).times(*atoms)


@lru_cache(maxsize=REMEMBERED)
def _with(atom: Expr, changes: tuple[tuple[Axis, Expr], ...]) -> Expr:
    """Many terms share an atom, and so can share what becomes of it."""
    return substitute(atom, dict(changes))


def each(terms: Iterable[Term], rewrite: Callable[..., Iterable[Term]], *arguments: object) -> list[Term]:
    """A sum with `rewrite(term, *arguments)` in place of each of its terms."""
    return [part for term in terms for part in rewrite(term, *arguments)]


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
    alike: dict[tuple[tuple[str, ...], tuple[str, ...]], Term] = {}
    for term in terms:
        term = _canonical(resolved(term), reserved)
        key = tuple(map(_KEY, term.atoms)), tuple(map(_KEY, term.summed))
        if key in alike:
            term = Term(alike[key].coefficient + term.coefficient, term.atoms, term.summed)
        alike[key] = term
    return [alike[key] for key in sorted(alike) if alike[key].coefficient]


def resolved(term: Term) -> Term:
    """Sum out Kronecker deltas. Two indicators of one value become one indicator and a delta."""
    deltas = [atom for atom in term.atoms if isinstance(atom, Delta)]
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
    return isinstance(atom, Delta) and isinstance(atom.left, Ref) and atom.left.role == "value"


_COPY = re.compile(r",-?\d+\)")


def _canonical(term: Term, reserved: frozenset[Axis]) -> Term:
    """Number the summed axes in order of appearance."""
    shapes = sorted(map(_shape, term.atoms), key=itemgetter(0))
    term = Term(term.coefficient, tuple([atom for _, atom, _ in shapes]), term.summed)
    if term.summed:
        appearing = tuple([axes for _, _, axes in shapes])
        term = term.renamed(_numbered(appearing, term.summed, reserved))
    return Term(term.coefficient, tuple(sorted(term.atoms, key=_KEY)), tuple(sorted(term.summed, key=_KEY)))


@lru_cache(maxsize=REMEMBERED)
def _shape(atom: Expr) -> tuple[str, Expr, tuple[Axis, ...]]:
    """What orders an atom whatever its axes are numbered, the atom with canonical binders, and its axes in order."""
    atom = canonical_binders(atom)
    axes = dict.fromkeys(node for node in walk(atom) if isinstance(node, Axis) and node in atom.axes)
    return _COPY.sub(")", atom.key), atom, tuple(axes)


@lru_cache(maxsize=REMEMBERED)
def _numbered(
    appearing: tuple[tuple[Axis, ...], ...], summed: tuple[Axis, ...], reserved: frozenset[Axis]
) -> Mapping[Axis, Axis]:
    axes = dict.fromkeys(chain(*appearing, summed))
    names = fresh_axes([axis for axis in axes if axis in summed], reserved | (axes.keys() - summed))
    return {old: new for old, new in names.items() if old != new}


@lru_cache(maxsize=REMEMBERED)
def _has_binder(expr: Expr) -> bool:
    return isinstance(expr, Binder) or any(map(_has_binder, expr.children))


@lru_cache(maxsize=REMEMBERED)
def canonical_binders(expr: Expr) -> Expr:
    """Give bound axes negative copies that depend on the structure alone."""

    def rename(node: Expr) -> Expr:
        if not isinstance(node, Binder):
            return node
        inner = [axis for part in walk(node.body) if isinstance(part, Binder) for axis in part.bound]
        lowest = min([0, *(axis.copy for axis in (*inner, *node.axes))])
        names = {axis: Axis(axis.plate, lowest - 1 - position) for position, axis in enumerate(node.bound)}
        return replace(node, bound=tuple(names.values()), body=substitute(node.body, names))

    return transform(expr, rename) if _has_binder(expr) else expr
