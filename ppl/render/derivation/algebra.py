"""Simplifying as a person would: open an expression into terms, cancel what cancels, and add the like ones."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import reduce

from ppl.conjugacy.terms import Term, collect, each, is_indicator
from ppl.graph.model import Graph
from ppl.ir import nodes
from ppl.ir.matrices import Inverse
from ppl.ir.nodes import (
    ONE,
    ZERO,
    Add,
    Axis,
    Delta,
    Expr,
    Pow,
    Ref,
    Size,
    Sum,
    base_and_exponent,
    is_comparison,
    mul,
    power,
)
from ppl.ir.plates import BIT
from ppl.ir.rewrite import substitute, transform, walk
from ppl.ir.variational import LocalBound, Mean, Residual
from ppl.render.derivation import identities
from ppl.render.derivation.document import End, Sign
from ppl.render.derivation.factoring import arranged, common_scale
from ppl.render.derivation.gates import complement, differing, first_step, is_binary

_LOWEST_LOG, _TINY = -300.0, 1e-10


@dataclass(frozen=True)
class Algebra:
    """The rules of simplification, with what they need to know of one model."""

    graph: Graph
    vectors: frozenset[str]
    """The plates whose axes read best in vector notation."""
    symmetric: frozenset[str] = frozenset()
    """The variables that are symmetric matrices."""
    weighted: frozenset[str] = frozenset()
    """The plates whose members have weights. On any other, a weight is 1."""
    _terms: dict[Expr, list[Term]] = field(default_factory=dict, init=False, repr=False, compare=False)

    def tidy(self, expr: Expr) -> Expr:
        """An equal expression, in its simplest form."""
        return arranged(self.terms(expr), self.vectors)

    def terms(self, expr: Expr) -> list[Term]:
        """A sum of products with like terms added. Brackets that multiply something stay closed."""
        if expr not in self._terms:
            terms = self._open(expr)
            # Ordering a symmetric matrix's subscripts and numbering the summed axes each depend on the other.
            for _ in range(2):
                terms = collect(map(self._cancelled, each(terms, self._substituted)), expr.axes)
                terms = identities.complements_joined(identities.halves_joined(terms, self._ordered))
            terms = [term for term in map(self._cancelled, terms) if term.coefficient]
            self._terms[expr] = identities.logs_joined(terms)
        return list(self._terms[expr])

    def vector(self, subscripts: Iterable[Expr]) -> tuple[Axis, ...]:
        """The axes, of these subscripts, to hide in matrix notation."""
        hidden = tuple(at for at in subscripts if isinstance(at, Axis) and at.plate in self.vectors)
        return hidden if len(hidden) <= 2 else ()

    def oriented(self, expr: Expr) -> tuple[int, Expr]:
        """An expression as a sign times one whose longest term is positive, so that f and -f can share a name."""
        longest = max(self.terms(expr), key=lambda term: mul(*term.atoms).extent[1], default=Term())
        return (-1, self.tidy(-expr)) if longest.coefficient < 0 else (1, self.tidy(expr))

    def centred(self, factor: Expr) -> Expr | None:
        """The x of x - E[x], if a factor has that form."""
        body = factor.body if isinstance(factor, Residual) else factor
        for term in nodes.terms_of(body):
            if isinstance(mean := -term, Mean) and not self.terms(body + mean - mean.body):
                return mean.body
        return None

    def is_symmetric(self, node: Expr) -> bool:
        """Whether a node's last two subscripts may change places."""
        if isinstance(node, Ref):
            return node.role == "value" and node.name in self.symmetric and len(node.at) > 1
        if isinstance(node, Delta):
            kinds = {variable.kind if (variable := self.graph.read_by(side)) else None for side in node.children}
            return type(node.left) is type(node.right) and (not is_indicator(node) or kinds == {"index"})
        return isinstance(node, Inverse) or (isinstance(node, Sign) and node.symmetric)

    def _open(self, expr: Expr) -> list[Term]:
        match expr:
            case Add(parts) if not (first_step(expr) or differing(expr)):
                return [term for part in parts for term in self._open(part)]
            case Sum(bound, body) if bit := _bit_with_cases(bound, body):
                both = (nodes.total(substitute(body, {bit: value}), set(bound) - {bit}) for value in (ONE, ZERO))
                return self._open(nodes.add(*both))
            case Sum(bound, body):
                return [term.over(bound) for term in self._open(body)]
            case nodes.Mul(factors) if len(factors) == 2 and isinstance(factors[0], nodes.Const):
                return [Term(factors[0].value) * term for term in self._open(factors[1])]
            case nodes.Mul(factors) if len(gated := [f for f in factors if f.names or not is_comparison(f)]) == 1:
                return [term * Term.of(expr).without(gated) for term in self._open(gated[0])]
            case nodes.Mul(factors):
                return [reduce(Term.__mul__, map(self._factor, factors))]
            case Residual(body):
                return self._open(body)
            case Pow(base, exponent):
                whole = self._factor(base).expr
                return [] if whole == ZERO and exponent > 0 else [Term.of(power(whole, exponent))]
            case LocalBound(exact=exact):
                return self._open(exact)
            case Mean(body):
                scale, rest = self._scaled(terms := self.terms(body), sign_only=len(terms) > 1)
                return [Term(scale).times(Mean(rest) if rest.names else rest)]
            case nodes.Apply() if plain := _plainly(expr):
                return self._open(plain)
            case Ref(plate, _, "weight") if plate not in self.weighted:
                return [Term()]
            case Ref(_, (End(_, False),), "first"):
                return [Term()]
            case Add() | Ref() | Sign() | Delta():
                return [Term.of(expr)]
        return [Term.of(expr.rebuild(tuple(map(self.tidy, expr.children))) if expr.children else expr)]

    def _factor(self, expr: Expr) -> Term:
        """A factor of a product, as one term."""
        terms = self.terms(expr) if isinstance(expr, Add | Residual | Sum | nodes.Mul) else self._open(expr)
        if isinstance(expr, Residual) and (len(terms) > 1 or any(term.summed for term in terms)):
            sign, rest = self._scaled(terms, sign_only=True)
            return Term(sign).times(Residual(rest))
        if len(terms) == 1:
            return terms[0]
        scale, rest = self._scaled(terms)
        return Term(scale).times(rest)

    def _scaled(self, terms: list[Term], sign_only: bool = False) -> tuple[float, Expr]:
        """A sum as a number, or as just a sign, times the rest."""
        scale = common_scale(terms) if terms else 1
        scale = math.copysign(1, scale) if sign_only else scale
        return scale, arranged([replace(term, coefficient=term.coefficient / scale) for term in terms], self.vectors)

    def _substituted(self, term: Term) -> list[Term]:
        """A term with each index that a factor pins down put in, and opened again."""
        pinned = identities.pinned(term, self.graph)
        return [term] if pinned is term else each(self._open(pinned.expr), self._substituted)

    def _cancelled(self, term: Term) -> Term:
        """A term with its powers of each factor multiplied together, and each sum of a constant done."""
        exponents, lookups = defaultdict[Expr, float](float), dict[Expr, Axis]()
        for atom in term.atoms:
            # Two members that both equal one looked-up value equal each other.
            match atom:
                case Delta(Axis() as member, Ref() as value) if lookups.setdefault(value, member) != member:
                    atom = Delta(lookups[value], member)
            base, exponent = base_and_exponent(atom)
            exponents[self._ordered(base)] += exponent
        used = frozenset[Axis]().union(*(atom.axes for atom in term.atoms))
        for axis in set(term.summed) - used:
            exponents[Size(self.members(axis.plate))] += 1
        denied = (complement(base) for base in exponents if is_binary(base))
        if any(gate and exponents.keys() >= set(nodes.factors_of(gate)) for gate in denied):
            return Term(0.0)
        atoms = (base if is_binary(base) else power(base, exponent) for base, exponent in exponents.items())
        return Term(term.coefficient, (), tuple(axis for axis in term.summed if axis in used)).times(*atoms)

    def members(self, plate: str) -> str:
        """The plate whose members a plate has: itself, unless it was declared `like=` another."""
        return self.graph.plates[plate].members if plate in self.graph.plates else plate

    def _ordered(self, expr: Expr) -> Expr:
        """An expression with its products, and the subscripts of its symmetric matrices, in a standard order."""

        def order(node: Expr) -> Expr:
            if isinstance(node, nodes.Mul):
                return mul(*sorted(node.factors))
            if self.is_symmetric(node):
                return node.rebuild((*node.children[:-2], *sorted(node.children[-2:])))
            return Size(self.members(node.plate)) if isinstance(node, Size) else node

        return transform(expr, order)


def _bit_with_cases(bound: tuple[Axis, ...], body: Expr) -> Axis | None:
    """A summed axis over 0 and 1 whose two cases the body tells apart, so that they are best written out."""
    cases = (node.children for node in walk(body) if isinstance(node, Delta) and {ZERO, ONE} & {*node.children})
    sides = {side for pair in cases for side in pair}
    return next((axis for axis in bound if axis.plate == BIT and axis in sides), None)


def _plainly(applied: nodes.Apply) -> Expr | None:
    """A function without the names and the floors that serve only its arithmetic."""
    match applied.function, applied.arguments:
        case "maximum", (x, nodes.Const(floor)) if floor <= _LOWEST_LOG or 0 < floor <= _TINY:
            return x
        case "where", (condition, x, nodes.Const(0)) if is_binary(condition):
            return condition * x
        case "minus_log1p", (x,):
            return -nodes.log(1 + x)
        case "minus_sqrt", (x,):
            return -(x**0.5)
    return None
