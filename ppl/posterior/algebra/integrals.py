"""Expressions with an integral in them, which is found by adaptive quadrature when they are evaluated."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ppl.distributions.constraints import POSITIVE, PROBABILITY, REAL
from ppl.distributions.transforms import constrain, log_jacobian, unconstrain
from ppl.ir.nodes import ZERO, Axis, Expr, Ref, SumWithin
from ppl.ir.rewrite import substitute, walk
from ppl.ir.statistics import Statistic
from ppl.ir.variational import ExpectedStatistic
from ppl.numerics.arrays import Array
from ppl.numerics.quadrature import log_integrals
from ppl.posterior.joint.evaluator import Evaluator, fixed
from ppl.posterior.joint.quadrature import FIXED

RANGES = {"real": REAL, "positive": POSITIVE, "unit": PROBABILITY}
# How many integrals are taken at a time, and the largest table that is made so as not to compute it at each node.
MOST_AT_ONCE, LARGEST_TABLE = 2**14, 2**24
COST_OF_INTEGRAL = 64
"""About how many times an integral evaluates its integrand."""


@dataclass(frozen=True, eq=False, repr=False)
class LogMeanExp(Expr):
    """log E[exp(body)] over one random number, which `body` and `log_density` read as `unknown(name)`.

    The number is normal if `log_density` is 0. Otherwise its `mean` and `sd` only say where to start looking.
    """

    name: str
    range: str
    """A key of `RANGES`."""
    mean: Expr
    sd: Expr
    log_density: Expr
    body: Expr

    def rebuild(self, children: tuple[Expr, ...]) -> Expr:
        return LogMeanExp(self.name, self.range, *children)


class _Integrated(Statistic):
    """`_Integrated(name)` is the variable of integration of the `LogMeanExp` of that name."""

    __slots__ = ()
    tag = ("integrated",)


def unknown(name: str) -> Expr:
    """The number that the `LogMeanExp` of this name is taken over."""
    return ExpectedStatistic(FIXED, _Integrated(name), ())


def nesting(expr: Expr) -> int:
    """How deep the integrals in an expression lie within one another."""
    found: dict[Expr, int] = {}

    def depth(node: Expr) -> int:
        if node not in found:
            found[node] = isinstance(node, LogMeanExp) + max(map(depth, node.children), default=0)
        return found[node]

    return depth(expr)


def value_of(evaluator: Evaluator, expr: Expr, axes: Sequence[Axis]) -> Array:
    """The value, at every entry of `axes`, of an expression that may have integrals in it."""
    evaluator, expr = integrated(evaluator, expr)
    return evaluator.value(expr, axes)


def integrated(evaluator: Evaluator, expr: Expr) -> tuple[Evaluator, Expr]:
    """An expression with a table in place of each integral, and an evaluator that has those tables."""
    tables: dict[Expr, Expr] = {}
    arrays: dict[str, Array] = {}

    def solved(node: Expr) -> Expr:
        if node not in tables and isinstance(node, LogMeanExp):
            name = f"integral {len(evaluator.arrays) + len(arrays)}"
            arrays[name], tables[node] = _Integrand.of(evaluator, node).solved(), fixed(name, *sorted(node.axes))
        elif node not in tables:
            children = tuple(map(solved, node.children))
            tables[node] = node if children == node.children else node.rebuild(children)
        return tables[node]

    plain = solved(expr)
    return evaluator.given(arrays), plain


def at_entries(
    evaluator: Evaluator, expr: Expr, axes: Sequence[Axis], entries: Array, inner: Sequence[Axis] = ()
) -> Array:
    """The value at some flat positions among the entries of `axes`, and then along all of the `inner` axes."""
    shape, name = evaluator.shape(axes), f"entries {len(evaluator.sizes)}"
    if _sums_rows(expr):  # the rows of some members are no slice of any array
        return np.asarray(value_of(evaluator, expr, (*axes, *inner)).reshape(-1, *evaluator.shape(inner))[entries])
    entry, codes = Axis(f"\0{name}"), np.unravel_index(entries, shape) if axes else ()
    arrays = {f"{name} {number}": each for number, each in enumerate(codes)}
    picked = substitute(expr, {axis: fixed(key, entry) for axis, key in zip(axes, arrays, strict=True)})
    return value_of(evaluator.given(arrays, {entry.plate: len(entries)}), picked, (entry, *inner))


def _sums_rows(expr: Expr) -> bool:
    return any(isinstance(node, SumWithin) for node in walk(expr))


@dataclass(frozen=True)
class _Integrand:
    """An integral for each entry of its free axes. Each is taken in z, where x = constrain(centre + width z)."""

    evaluator: Evaluator
    integral: LogMeanExp
    axes: tuple[Axis, ...]
    centre: Array = field(repr=False)
    width: Array = field(repr=False)

    @staticmethod
    def of(evaluator: Evaluator, integral: LogMeanExp) -> _Integrand:
        axes, support = tuple(sorted(integral.axes)), RANGES[integral.range]
        mean, sd = (evaluator.value(each, axes).ravel() for each in (integral.mean, integral.sd))
        with np.errstate(all="ignore"):
            centre = unconstrain(mean, support)
            width = sd if support is REAL else np.minimum(sd / np.exp(log_jacobian(centre, mean, support)), 1.0)
        centre, width = np.where(np.isfinite(centre), centre, 0.0), np.where(np.isfinite(width), width, 1.0)
        evaluator, body = _tabulated(evaluator, integral.body)
        return _Integrand(evaluator, replace(integral, body=body), axes, centre, width)

    def solved(self) -> Array:
        result, step = np.empty(len(self.centre)), len(self.centre) if _sums_rows(self.integral.body) else MOST_AT_ONCE
        for start in range(0, len(result), max(step, 1)):
            entries = np.arange(start, min(start + step, len(result)))
            # Where the body does not read the number, as for a row of a known group, there is nothing to integrate.
            probe = self._at(self.integral.body, entries, np.tile([-0.6, 0.9], (len(entries), 1)))[0]
            varies = entries[(probe[:, 0] != probe[:, 1]) | (np.abs(probe[:, 0]) > 1e20)]
            result[entries] = probe[:, 0]
            if len(varies := varies[self.width[varies] > 0]):
                result[varies] = log_integrals(self._log_integrand, varies)
        return result.reshape(self.evaluator.shape(self.axes))

    def _log_integrand(self, entries: Array, z: Array) -> Array:
        integral = self.integral
        logs, free, x = self._at(integral.body + integral.log_density, entries, z)
        if integral.log_density == ZERO:
            return np.asarray(logs - (z * z + math.log(2 * math.pi)) / 2)
        with np.errstate(all="ignore"):
            return np.asarray(logs + log_jacobian(free, x, RANGES[integral.range]) + np.log(self.width[entries, None]))

    def _at(self, expr: Expr, entries: Array, z: Array) -> tuple[Array, Array, Array]:
        """An expression at some entries and points, with the number there, unconstrained and as it is."""
        name, free = self.integral.name, self.centre[entries, None] + self.width[entries, None] * z
        with np.errstate(over="ignore"):
            x = constrain(free, RANGES[self.integral.range])
        point = Axis(f"\0points of {name}")
        if _sums_rows(expr):
            table = np.repeat(constrain(self.centre, RANGES[self.integral.range])[:, None], z.shape[1], 1)
            table[entries] = x
            table, spelled = table.reshape(*self.evaluator.shape(self.axes), -1), _read(expr, name, (*self.axes, point))
        else:
            table, spelled = x, _read(expr, name, (Axis(f"\0entries {len(self.evaluator.sizes) + 1}"), point))
        evaluator = self.evaluator.given({f"points of {name}": table}, {point.plate: z.shape[1]})
        return at_entries(evaluator, spelled, self.axes, entries, [point]), free, x


def _read(expr: Expr, name: str, at: tuple[Expr, ...]) -> Expr:
    """An expression that reads an integral's number from a table. Inside a sum over rows, it is the parent's."""
    if expr == unknown(name):
        return fixed(f"points of {name}", *at)
    if isinstance(expr, SumWithin):
        (row,), (parent,) = expr.bound, expr.at
        inside = tuple(substitute(each, {parent: Ref(row.plate, (row,), "parent")}) for each in at)
        return replace(expr, body=_read(expr.body, name, inside))
    return expr.rebuild(tuple(_read(child, name, at) for child in expr.children))


def _tabulated(evaluator: Evaluator, expr: Expr) -> tuple[Evaluator, Expr]:
    """An expression with a table for each part that reads no integral's number, and an evaluator that has them."""
    tables: dict[Expr, Expr] = {}
    arrays: dict[str, Array] = {}

    def visit(node: Expr) -> Expr:
        if not node.children or isinstance(node, Ref | ExpectedStatistic):
            return node
        axes = sorted(node.axes)
        is_constant = not any(_is_unknown(each) for each in walk(node))
        if node not in tables and is_constant and math.prod(evaluator.shape(axes)) <= LARGEST_TABLE:
            name = f"table {len(evaluator.arrays) + len(arrays)}"
            arrays[name], tables[node] = evaluator.value(node, axes), fixed(name, *axes)
        return tables[node] if node in tables else node.rebuild(tuple(map(visit, node.children)))

    plain = visit(expr)
    return evaluator.given(arrays), plain


def _is_unknown(node: Expr) -> bool:
    return isinstance(node, ExpectedStatistic) and isinstance(node.statistic, _Integrated)
