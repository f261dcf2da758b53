"""Arranging a sum of products as a person would: what terms share is written once, outside the sums that lack it."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Set
from dataclasses import replace
from functools import reduce
from operator import and_

from ppl.conjugacy.terms import Term, collect, is_indicator
from ppl.graph.dependence import linked
from ppl.ir.nodes import Add, Axis, Const, Expr, Size, Sum, add, factors_of, mul, terms_of, total
from ppl.render.derivation.gates import is_condition, is_gate


def arranged(terms: list[Term], vectors: Set[str]) -> Expr:
    """The sum of the terms, factored and nested. Sums along the plates in `vectors` are kept as matrix products."""
    return in_reading_order(_nested(term, vectors) for term in _factored(terms, vectors))


def in_reading_order(terms: Iterable[Expr]) -> Expr:
    """The sum of the terms: what is added before what is taken away, and the prior's share before sums over data."""
    return add(*sorted(terms, key=_reading_order))


def common_scale(terms: list[Term]) -> float:
    """The number to take out of a bracket: the terms' size if they share it, and their sign if all are negative."""
    sizes = {abs(term.coefficient) for term in terms}
    return (sizes.pop() if len(sizes) == 1 else 1) * (-1 if all(term.coefficient < 0 for term in terms) else 1)


def _factored(terms: list[Term], vectors: Set[str]) -> list[Term]:
    """The terms, with each group that shares a part as one term. The part that most of them share goes first."""
    while len(terms) > 1:
        parts = [set(_sharable(term, vectors)) for term in terms]
        uses = Counter(part for own in parts for part in own)
        if not (shared := [part for part, count in uses.items() if count > 1]):
            break
        best = max(shared, key=lambda part: (uses[part], *_preference(part)))
        group = [term for term, own in zip(terms, parts, strict=True) if best in own]
        common, scale = _common_part(group, best, vectors), common_scale(group)
        inside = [
            Term(term.coefficient / scale, term.without(common.atoms).atoms, _less(term.summed, common.summed))
            for term in group
        ]
        bracket = min((arranged(each, vectors) for each in _with_brackets_opened(inside)), key=_length)
        whole = replace(common, coefficient=scale).times(bracket)
        terms = [whole, *(term for term, own in zip(terms, parts, strict=True) if best not in own)]
    return terms


def _with_brackets_opened(terms: list[Term]) -> Iterator[list[Term]]:
    """The terms, and then the same without the brackets that multiply only a number: y - (1 - y) is 2 y - 1."""
    yield terms
    alone = (term for term in terms if len(term.atoms) == 1 and not term.summed)
    if bare := [term for term in alone if isinstance(term.atoms[0], Add) and not is_condition(term.atoms[0])]:
        opened = (Term.of(Const(term.coefficient), part) for term in bare for part in terms_of(term.atoms[0]))
        rest = [term for term in terms if term not in bare]
        yield collect([*rest, *opened], {axis for term in terms for axis in term.expr.axes})


def _length(expr: Expr) -> int:
    return expr.extent[1]


def _sharable(term: Term, vectors: Set[str]) -> Iterator[Term]:
    """The parts that may start a group: a sum with its conditions, or one factor with the sums that it is under."""
    sums = list(_sums(term, vectors))
    yield from sums
    arrays = [atom for atom in term.atoms if any(axis.plate in vectors for axis in atom.axes)]
    for atom in term.atoms:
        if is_gate(atom) or atom not in arrays or (arrays == [atom] and not term.summed):
            under = tuple(sorted(atom.axes.intersection(term.summed)))
            conditions = {each for part in sums if part.summed[0] in under for each in part.atoms}
            yield Term(1, tuple(sorted({atom, *conditions})), under)


def _sums(term: Term, vectors: Set[str]) -> Iterator[Term]:
    """Each sum that is written with a sign, and the conditions that go under that sign alone."""
    for axis in (axis for axis in term.summed if axis.plate not in vectors):
        own = (atom for atom in term.atoms if is_condition(atom) and atom.axes.intersection(term.summed) == {axis})
        yield Term(1, tuple(sorted(own)), (axis,))


def _preference(part: Term) -> tuple[bool, bool, bool, str]:
    """The order among parts that are shared equally often: sums and gates, other factors, and sizes last."""
    is_size = any(isinstance(atom, Size) for atom in part.atoms)
    return all(map(is_gate, part.atoms)), bool(part.summed), not is_size, part.expr.key


def _common_part(group: list[Term], start: Term, vectors: Set[str]) -> Term:
    """All that the terms of a group share, given that they share `start`."""
    sums = set.intersection(*(set(_sums(term, vectors)) for term in group))
    summed = tuple(sorted({*start.summed, *(part.summed[0] for part in sums)}))
    inner = {axis for term in group for axis in term.summed}.difference(summed)
    atoms = reduce(and_, (Counter(term.atoms) for term in group)).elements()
    return Term(1, tuple(atom for atom in atoms if atom.axes.isdisjoint(inner)), summed)


def _nested(term: Term, vectors: Set[str]) -> Expr:
    """A term in which each sum covers only the factors that need it. Linked vector axes are summed at once."""
    atoms = list(term.atoms)
    vector = [axis for axis in term.summed if axis.plate in vectors]
    groups = linked(vector, lambda axis: [atom for atom in atoms if axis in atom.axes])
    indicators = [atom for atom in atoms if is_indicator(atom)]
    groups += linked(_less(term.summed[::-1], vector), lambda axis: [atom for atom in indicators if axis in atom.axes])

    def reach(axes: list[Axis]) -> int:
        return sum(not atom.axes.isdisjoint(axes) for atom in atoms)

    while groups:
        group = min(groups, key=lambda axes: (axes[0] not in vector or len(axes) < 2, reach(axes)))
        groups.remove(group)
        body = mul(*(atom for atom in atoms if not atom.axes.isdisjoint(group)))
        atoms = [atom for atom in atoms if atom.axes.isdisjoint(group)]
        atoms.append(total(body.body, (*group, *body.bound)) if isinstance(body, Sum) else total(body, group))
    return mul(term.coefficient, *atoms)


def _less(axes: tuple[Axis, ...], others: Collection[Axis]) -> tuple[Axis, ...]:
    return tuple(axis for axis in axes if axis not in others)


def _reading_order(term: Expr) -> tuple[bool, bool, bool, bool, bool, int]:
    first, *_ = factors = factors_of(term)
    is_negative = isinstance(first, Const) and first.value < 0
    is_sum = any(isinstance(factor, Sum) for factor in factors)
    has_size = any(isinstance(factor, Size) for factor in factors)
    return is_negative, is_sum, bool(term.axes), not isinstance(term, Const), has_size, len(term.key)
