"""Walking expressions and substituting into them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from ppl.ir.nodes import Axis, Binder, Expr


def walk(expr: Expr) -> Iterator[Expr]:
    """Every node, parents first."""
    pending = [expr]
    while pending:
        yield (node := pending.pop())
        pending += node.children[::-1]


def transform(expr: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Apply `rule` to every node, children first."""
    if not (before := expr.children):
        return rule(expr)
    after = tuple([transform(child, rule) for child in before])
    return rule(expr if after == before else expr.rebuild(after))


def fresh_axis(plate: str, taken: Iterable[Axis]) -> Axis:
    """The lowest copy of a plate's axis that is not taken."""
    copies = {axis.copy for axis in taken if axis.plate == plate}
    return _axis(plate, min(set(range(len(copies) + 1)) - copies))


# Sharing the nodes shares what they have cached.
_axis = lru_cache(maxsize=1024)(Axis)


def fresh_axes(axes: Iterable[Axis], taken: Iterable[Axis]) -> dict[Axis, Axis]:
    """A new axis for each of these, distinct from one another and from those taken."""
    renamed: dict[Axis, Axis] = {}
    taken = list(taken)
    for axis in axes:
        renamed[axis] = fresh_axis(axis.plate, [*taken, *renamed.values()])
    return renamed


def substitute(expr: Expr, replacements: Mapping[Any, Expr]) -> Expr:
    """Replace free axes, or whole subexpressions, all at once and without capturing a bound axis."""
    changes: dict[Expr, Expr] = {old: new for old, new in replacements.items() if old != new}
    return _substitute(expr, changes) if changes else expr


def _substitute(expr: Expr, changes: dict[Expr, Expr]) -> Expr:
    if expr in changes:
        return changes[expr]
    if not expr.children or not any(old.axes <= expr.axes for old in changes):
        return expr
    if not isinstance(expr, Binder):
        return expr.rebuild(tuple([_substitute(child, changes) for child in expr.children]))
    inner = {old: new for old, new in changes.items() if not old.axes & set(expr.bound) and old.axes <= expr.body.axes}
    incoming = frozenset[Axis]().union(*(new.axes for new in inner.values()))
    renamed = fresh_axes([axis for axis in expr.bound if axis in incoming], incoming | expr.body.axes | set(expr.bound))
    body = _substitute(substitute(expr.body, renamed), inner)
    binder = replace(expr, bound=tuple(renamed.get(axis, axis) for axis in expr.bound))
    return binder.rebuild((body, *(_substitute(index, changes) for index in expr.at)))


def replace_nodes(expr: Expr, replacements: Mapping[Any, Expr]) -> Expr:
    """Replace whole nodes wherever they stand. Unlike `substitute`, this reaches those that use a bound axis."""
    if expr in replacements:
        return replacements[expr]
    return expr.rebuild(tuple(replace_nodes(child, replacements) for child in expr.children))
