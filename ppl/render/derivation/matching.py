"""Matching one expression against another, whatever the order of their sums and products."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

from ppl.conjugacy.terms import REMEMBERED, canonical_binders
from ppl.graph.model import Graph
from ppl.ir.nodes import Add, Apply, Axis, Binder, Const, Delta, Expr, Mul, Pow, Ref, Sum
from ppl.ir.rewrite import fresh_axes, fresh_axis, substitute, walk
from ppl.render.derivation.document import Sign

Found: TypeAlias = Mapping[Any, Any]
"""What each axis of a pattern stands for, and whatever else a `Matcher` notes."""


@dataclass
class Matcher:
    """Finds the subscripts at which a pattern is an expression: x[i] y[j] is y[2] x[k] at i = k and j = 2."""

    steps: int = 20_000
    """How many more pairs of nodes it may compare. Many terms of one shape could take factorial time."""
    is_symmetric: Callable[[Expr], bool] | None = None
    """Whether the last two subscripts of an entry may change places."""

    def match(self, pattern: Expr, expr: Expr, found: Found) -> Iterator[Found]:
        """Each way to extend what was found so that the pattern is the expression."""
        self.steps -= 1
        if self.steps < 0:
            return
        if isinstance(pattern, Axis):
            yield from self.axis(pattern, expr, found)
        elif _factors(pattern) and _factors(expr):
            yield from self.in_any_order(_factors(pattern), _factors(expr), found)
        elif type(pattern) is not type(expr) or _head(pattern) != _head(expr):
            return
        elif isinstance(pattern, Add | Delta):
            yield from self.in_any_order(pattern.children, expr.children, found)
        elif isinstance(pattern, Binder):
            assert isinstance(expr, Binder)
            yield from self._binder(pattern, expr, found)
        else:
            yield from self.entry(pattern, expr, found)

    def axis(self, axis: Axis, subscript: Expr, found: Found) -> Iterator[Found]:
        """Match an axis of the pattern, which stands for one subscript throughout."""
        if found.get(axis, subscript) == subscript:
            yield {**found, axis: subscript}

    def entry(self, pattern: Expr, expr: Expr, found: Found) -> Iterator[Found]:
        """Match two nodes of one type, such as entries of arrays, whose children have their places."""
        if _unsubscripted(pattern) == _unsubscripted(expr):
            yield from self.in_order(pattern.children, at := expr.children, found)
            if self.is_symmetric and self.is_symmetric(expr):
                yield from self.in_order(pattern.children, (*at[:-2], at[-1], at[-2]), found)

    def in_order(self, patterns: Sequence[Expr], exprs: Sequence[Expr], found: Found) -> Iterator[Found]:
        """Match each pattern with the expression in the same place."""
        if not patterns and not exprs:
            yield found
        elif len(patterns) == len(exprs):
            for more in self.match(patterns[0], exprs[0], found):
                yield from self.in_order(patterns[1:], exprs[1:], more)

    def in_any_order(self, patterns: Sequence[Expr], exprs: Sequence[Expr], found: Found) -> Iterator[Found]:
        """Pair the patterns off with the expressions."""
        if len(patterns) == len(exprs):
            yield from (more for more, _ in self.among(patterns, exprs, found))

    def among(
        self, patterns: Sequence[Expr], exprs: Sequence[Expr], found: Found
    ) -> Iterator[tuple[Found, Sequence[Expr]]]:
        """Match each pattern with one of the expressions, and give the expressions that are left too."""
        if not patterns:
            yield found, exprs
            return
        for position, expr in enumerate(exprs):
            for more in self.match(patterns[0], expr, found):
                yield from self.among(patterns[1:], [*exprs[:position], *exprs[position + 1 :]], more)

    def _binder(self, pattern: Binder, expr: Binder, found: Found) -> Iterator[Found]:
        """The bound axes must stand for the other's bound axes, and are forgotten afterwards."""
        outer = {axis: found[axis] for axis in pattern.bound if axis in found}
        for inner in self.match(pattern.body, expr.body, {k: v for k, v in found.items() if k not in outer}):
            bound = [inner.get(axis, axis) for axis in pattern.bound]
            is_same = sorted(bound) == sorted(expr.bound) if isinstance(expr, Sum) else bound == list(expr.bound)
            escapes = any(inner[axis].axes & set(expr.bound) for axis in pattern.body.axes - set(pattern.bound))
            if is_same and not escapes:
                rest = {key: value for key, value in inner.items() if key not in pattern.bound}
                yield from self.in_order(pattern.at, expr.at, rest | outer)


def subscripts_of(pattern: Expr, expr: Expr, is_symmetric: Callable[[Expr], bool] | None = None) -> Found | None:
    """The subscript that each free axis of a pattern must take for it to be the expression, if there are any."""
    return next(Matcher(is_symmetric=is_symmetric).match(pattern, expr, {}), None)


@lru_cache(maxsize=REMEMBERED)
def shape(expr: Expr) -> int:
    """A number that expressions share if they differ only in their names, their indices and their order."""
    head = sum(map(ord, f"{type(expr).__name__}{_head(expr)}"))
    return hash((head, *sorted(map(shape, expr.children))))


def _factors(expr: Expr) -> tuple[Expr, ...]:
    """The factors of a product, with a square as two of them. Anything else has none."""
    if isinstance(expr, Pow) and expr.exponent == 2:
        return expr.base, expr.base
    return tuple(f for factor in expr.factors for f in _factors(factor) or (factor,)) if isinstance(expr, Mul) else ()


def _head(node: Expr) -> object:
    """What two nodes of one type must agree on, apart from their children and the names that they read."""
    match node:
        case Const(value) | Pow(_, value):
            return value
        case Apply(word) | Ref(role=word) | Sign(word):
            return word
    return None


def _unsubscripted(node: Expr) -> list[object]:
    """A node's own fields."""
    fields = (getattr(node, name) for name in node.__match_args__)
    return [each for each in fields if each != node.children and each not in node.children]


def standardised(expr: Expr) -> tuple[Expr, Mapping[Axis, Axis]]:
    """The expression with its free axes numbered in order of appearance, and the new name of each."""
    expr = canonical_binders(expr)
    names = fresh_axes(free_axes(expr), ())
    return canonical_binders(substitute(expr, names)), names


def free_axes(expr: Expr) -> tuple[Axis, ...]:
    """An expression's free axes, in order of appearance."""
    nodes = walk(canonical_binders(expr))
    return tuple(dict.fromkeys(node for node in nodes if isinstance(node, Axis) and node in expr.axes))


def without_lookups(expr: Expr, graph: Graph) -> tuple[Expr, dict[Axis, Expr]]:
    """The expression with an index in place of a subscript that is looked up, and what each new index stands for.

    That is done where a row is read through one lookup alone: x[group[n]]² is x[g]² at g = group[n].
    """
    for node in walk(expr):
        if isinstance(node, Ref) and node.axes and node.axes <= expr.axes and (plate := _plate_looked_up(node, graph)):
            axis = fresh_axis(plate, (each for each in walk(expr) if isinstance(each, Axis)))
            if (general := substitute(expr, {node: axis})).axes.isdisjoint(node.axes):
                general, lookups = without_lookups(general, graph)
                return general, {axis: node} | {new: substitute(at, {axis: node}) for new, at in lookups.items()}
    return expr, {}


def _plate_looked_up(ref: Ref, graph: Graph) -> str | None:
    """The plate whose members a known array names, if it is one of indices or of parents."""
    if ref.role == "parent":
        return graph.plates[ref.name].within
    variable = graph.read_by(ref)
    return variable.ranges_over if variable and variable.kind == "index" else None
