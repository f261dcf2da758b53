"""Simplifying as a person would: cancel what cancels, then nest the sums and take out common factors."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeVar

from ppl.conjugacy.terms import Term, collect, is_indicator
from ppl.ir import nodes
from ppl.ir.nodes import Add, Axis, Delta, Expr, Inverse, Mean, Pow, Ref, Residual, Size, Sum, add, mul, power, total
from ppl.ir.rewrite import transform
from ppl.render.derivation.document import Sign

_LOWEST_LOG, _TINY = -300.0, 1e-10
Item = TypeVar("Item")
PROBABILITY, PAIRS = "r", "ξ"
"""The letters of the probabilities that q gives to a discrete variable, and to a move of a chain."""


@dataclass(frozen=True)
class Algebra:
    vectors: frozenset[str]
    """The plates whose axes read best in vector notation."""
    symmetric: frozenset[str]
    """The variables that are symmetric matrices."""

    def tidy(self, expr: Expr) -> Expr:
        return self.arranged(self.terms(expr))

    def terms(self, expr: Expr) -> list[Term]:
        """A sum of products with like terms added. Brackets that multiply something stay closed."""
        terms = self._open(expr)
        # Ordering a symmetric matrix's subscripts and numbering the summed axes each depend on the other.
        for _ in range(2):
            terms = _complements_joined(collect(map(self._cancelled, terms), expr.axes))
        return list(map(self._cancelled, terms))

    def _open(self, expr: Expr) -> list[Term]:
        match expr:
            case Add(parts) if not first_step(expr):
                return [term for part in parts for term in self._open(part)]
            case Sum(bound, body):
                return [term.over(bound) for term in self._open(body)]
            case nodes.Mul(factors) if len(factors) == 2 and isinstance(factors[0], nodes.Const):
                return [Term(factors[0].value) * term for term in self._open(factors[1])]
            case nodes.Mul(factors):
                return [reduce(Term.__mul__, map(self._factor, factors))]
            case Residual(body):
                return self._open(body)
            case Pow(base, exponent):
                return [Term.of(power(self._factor(base).expr, exponent))]
            case nodes.LocalBound(_, exact):
                return self._open(exact)
            case Mean(body):
                return [Term.of(Mean(self.tidy(body)))]
            case nodes.Apply() if plain := _plainly(expr):
                return self._open(plain)
            case Add() | Ref() | Sign() | Delta():
                return [Term.of(expr)]
        return [Term.of(expr.rebuild(tuple(map(self.tidy, expr.children))) if expr.children else expr)]

    def _factor(self, expr: Expr) -> Term:
        terms = self.terms(expr) if isinstance(expr, Add | Residual | Sum | nodes.Mul) else self._open(expr)
        if isinstance(expr, Residual) and (len(terms) > 1 or any(term.summed for term in terms)):
            return Term.of(Residual(self.arranged(terms)))
        if len(terms) == 1:
            return terms[0]
        scale = _common_scale(terms) if terms else 1
        return Term(scale).times(self.arranged([replace(term, coefficient=term.coefficient / scale) for term in terms]))

    def _cancelled(self, term: Term) -> Term:
        exponents, lookups = defaultdict[Expr, float](float), dict[Expr, Axis]()
        for atom in term.atoms:
            # Two members that both equal one looked-up value equal each other.
            match atom:
                case Delta(Axis() as member, Ref() as value) if lookups.setdefault(value, member) != member:
                    atom = Delta(lookups[value], member)
            base, exponent = (atom.base, atom.exponent) if isinstance(atom, Pow) else (atom, 1)
            exponents[transform(base, self._ordered)] += exponent
        used = frozenset[Axis]().union(*(atom.axes for atom in term.atoms))
        for axis in set(term.summed) - used:
            exponents[Size(axis.plate)] += 1
        if any(_is_binary(base) and _complement(base) in exponents for base in exponents):
            return Term(0.0)
        atoms = (base if _is_binary(base) else power(base, exponent) for base, exponent in exponents.items())
        return Term(term.coefficient, (), tuple(axis for axis in term.summed if axis in used)).times(*atoms)

    def is_symmetric(self, node: Expr) -> bool:
        if isinstance(node, Ref):
            return node.role == "value" and node.name in self.symmetric and len(node.at) > 1
        if isinstance(node, Delta):
            return type(node.left) is type(node.right) and not is_indicator(node)
        return isinstance(node, Inverse) or (isinstance(node, Sign) and node.symmetric)

    def _ordered(self, node: Expr) -> Expr:
        if isinstance(node, nodes.Mul):
            return mul(*sorted(node.factors))
        return node.rebuild((*node.children[:-2], *sorted(node.children[-2:]))) if self.is_symmetric(node) else node

    def arranged(self, terms: list[Term]) -> Expr:
        """The sum of the terms, with what several of them share written once."""
        shared = Counter(part for term in terms for part in self._sharable(term))
        part = max(shared, key=lambda part: (shared[part], len(part.atoms)), default=Term())
        if shared[part] < 2:
            return add(*sorted(map(self._nested, terms), key=_reading_order))
        group = [term for term in terms if part in self._sharable(term)]
        scale = _common_scale(group)
        inside = [
            Term(term.coefficient / scale, term.without(part.atoms).atoms, _less(term.summed, part.summed))
            for term in group
        ]
        whole = self._nested(replace(part, coefficient=scale).times(self.arranged(inside)))
        rest = self.arranged([term for term in terms if term not in group])
        return add(*sorted([*nodes.terms_of(rest), whole], key=_reading_order))

    def _sharable(self, term: Term) -> list[Term]:
        """Each gate with the sums that it is under, and all the sums that are written with a sign."""
        parts = [
            Term(1, (atom,), _less(term.summed, set(term.summed) - atom.axes)) for atom in term.atoms if is_gate(atom)
        ]
        written = tuple(axis for axis in term.summed if axis.plate not in self.vectors)
        return [*parts, Term(1, (), written)] if written else parts

    def _nested(self, term: Term) -> Expr:
        """Each sum covers only the factors that need it. Linked vector axes are summed at once, as matrices are."""
        atoms = list(term.atoms)
        vector = [axis for axis in term.summed if axis.plate in self.vectors]
        groups = connected(vector, lambda axis: [atom for atom in atoms if axis in atom.axes])
        indicators = [atom for atom in atoms if is_indicator(atom)]
        rows = _less(term.summed[::-1], vector)
        groups += connected(rows, lambda axis: [atom for atom in indicators if axis in atom.axes])

        def reach(axes: list[Axis]) -> int:
            return sum(not atom.axes.isdisjoint(axes) for atom in atoms)

        while groups:
            group = min(groups, key=lambda axes: (axes[0] not in vector or len(axes) < 2, reach(axes)))
            groups.remove(group)
            body = mul(*(atom for atom in atoms if not atom.axes.isdisjoint(group)))
            atoms = [atom for atom in atoms if atom.axes.isdisjoint(group)]
            atoms.append(total(body.body, (*group, *body.bound)) if isinstance(body, Sum) else total(body, group))
        return mul(term.coefficient, *atoms)


def connected(items: Iterable[Item], links: Callable[[Item], Iterable[Hashable]]) -> list[list[Item]]:
    """Groups of items, where two that have a link in common are in the same group."""
    groups: list[tuple[set[Hashable], list[Item]]] = []
    for item in items:
        own = set(links(item))
        met = [group for group in groups if group[0] & own]
        groups = [group for group in groups if not group[0] & own]
        groups.append((own.union(*(keys for keys, _ in met)), [*(old for _, olds in met for old in olds), item]))
    return [members for _, members in groups]


def _plainly(applied: nodes.Apply) -> Expr | None:
    """A function without the names and the floors that serve only its arithmetic."""
    match applied.function, applied.arguments:
        case "maximum", (x, nodes.Const(floor)) if floor <= _LOWEST_LOG or 0 < floor <= _TINY:
            return x
        case "minus_log1p", (x,):
            return -nodes.log(1 + x)
        case "minus_sqrt", (x,):
            return -(x**0.5)
    return None


def _complements_joined(terms: list[Term]) -> list[Term]:
    """g x + (1 - g) x is x. The data where it is seen, plus the latent value where it is not, is one value too."""
    for term in terms:
        for atom in term.atoms:
            if gate := _complement(atom):
                rest = term.without([atom])
                other = rest.times(gate)
                if isinstance(gate, Ref) and gate.role == "seen" and (latent := Ref(gate.name, gate.at)) in rest.atoms:
                    given, rest = replace(gate, role="given"), rest.without([latent])
                    other, rest = rest.times(gate, given), rest.times(nodes.where(gate, given, latent))
                other = replace(other, atoms=tuple(sorted(other.atoms)))
                if other in terms:
                    return _complements_joined([rest, *(each for each in terms if each not in (term, other))])
    return terms


def _common_scale(terms: list[Term]) -> float:
    sizes = {abs(term.coefficient) for term in terms}
    return (sizes.pop() if len(sizes) == 1 else 1) * (-1 if all(term.coefficient < 0 for term in terms) else 1)


def _less(axes: tuple[Axis, ...], others: Collection[Axis]) -> tuple[Axis, ...]:
    return tuple(axis for axis in axes if axis not in others)


def is_comparison(atom: Expr) -> bool:
    return isinstance(atom, nodes.Apply) and atom.function in ("less", "less_equal")


def _is_binary(atom: Expr) -> bool:
    atom = _complement(atom) or atom
    return (
        isinstance(atom, Delta)
        or is_comparison(atom)
        or (isinstance(atom, Ref) and atom.role in ("seen", "needed", "first"))
    )


def _complement(expr: Expr) -> Expr | None:
    """The x of 1 - x."""
    match expr:
        case Add((nodes.Const(1), nodes.Mul((nodes.Const(-1), negated)))):
            return negated
    return None


def first_step(gate: Expr) -> Ref | None:
    """The mark of a chain's first step, if the gate is that or its complement."""
    mark = _complement(gate) or gate
    return mark if isinstance(mark, Ref) and mark.role == "first" else None


def is_gate(atom: Expr) -> bool:
    """Whether a factor says how much a row counts: a condition, a weight or a responsibility."""
    if negated := _complement(atom):
        return is_gate(negated)
    if isinstance(atom, Delta):
        return is_indicator(atom) or isinstance(atom.right, Ref)
    if isinstance(atom, Ref):
        return atom.role in ("seen", "needed", "weight", "first")
    return isinstance(atom, Sign) and atom.letter in (PROBABILITY, PAIRS)


def _reading_order(term: Expr) -> tuple[bool, bool, bool, bool, int]:
    """What is added comes before what is taken away, and the prior's short share before the sums over data."""
    first, *_ = factors = nodes.factors_of(term)
    is_negative = isinstance(first, nodes.Const) and first.value < 0
    is_sum = any(isinstance(factor, Sum) for factor in factors)
    return is_negative, is_sum, bool(term.axes), not isinstance(term, nodes.Const), len(term.key)
