"""The values of expressions in a posterior's arrays, and in any further arrays that a caller supplies."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from ppl.codegen.emit.expression import Finish, evaluate_in_tiles
from ppl.graph.limits import check_room, within_memory
from ppl.ir.bindings import Bindings
from ppl.ir.evaluate import Named
from ppl.ir.nodes import Axis, Expr
from ppl.ir.rewrite import substitute
from ppl.ir.statistics import Statistic
from ppl.ir.variational import ExpectedStatistic
from ppl.numerics.arrays import Array
from ppl.posterior.joint import quadrature
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.joint.quadrature import FIXED

ROWS = Axis("\0rows")
"""The axis of an expression that is `at_rows`."""


@lru_cache(maxsize=4096)
def fixed(name: str, *at: Expr) -> ExpectedStatistic:
    """Return an entry of the array that an evaluator is `given` under this name."""
    return ExpectedStatistic(FIXED, Statistic(name), at)


def at_rows(expr: Expr, axis: Axis) -> Expr:
    """Return the expression over `ROWS`, which picks the members of an axis that `Evaluator.on` is given."""
    return substitute(expr, {axis: fixed("rows", ROWS)})


@dataclass(frozen=True)
class Evaluator:
    """An evaluator compiles expressions, and runs them on a posterior. It starts with the nodes of quadrature."""

    posterior: JointPosterior
    arrays: Mapping[Expr, Array] = field(
        default_factory=lambda: {fixed("score"): quadrature.SCORES, fixed("weight"): quadrature.WEIGHTS}
    )
    sizes: Mapping[str, int] = field(default_factory=lambda: {quadrature.NODES: len(quadrature.SCORES)})

    @property
    def bindings(self) -> Bindings:
        return Bindings(self.posterior, arrays=self.arrays, sizes=self.sizes)

    def given(self, arrays: Mapping[str, Array], sizes: Mapping[str, int] | None = None) -> Evaluator:
        """Return the evaluator with more arrays, which `fixed` reads by name, and with plates for them to lie on."""
        named: dict[Expr, Array] = {fixed(name): array for name, array in arrays.items()}
        return replace(self, arrays={**self.arrays, **named}, sizes={**self.sizes, **(sizes or {})})

    def on(self, rows: Array) -> Evaluator:
        """Return the evaluator of expressions that are `at_rows`."""
        return self.given({"rows": rows}, {ROWS.plate: len(rows)})

    def size(self, plate: str) -> int:
        return self.bindings.size(plate)

    def shape(self, axes: Sequence[Axis]) -> tuple[int, ...]:
        return tuple(self.size(axis.plate) for axis in axes)

    def value(self, expr: Expr, axes: Sequence[Axis]) -> Array:
        """Return the value at every entry of `axes`. It may be a read-only view."""
        own = tuple(axis for axis in axes if axis in expr.axes)
        values = self.mapped(lambda shape, value: value, [expr], own)
        return np.broadcast_to(Named(values, own).aligned(axes), self.shape(axes))

    def mapped(self, finish: Finish, exprs: Sequence[Expr], axes: Sequence[Axis], inner: Sequence[Axis] = ()) -> Array:
        """Return a function of some expressions' values, which are never held whole, as `evaluate_in_tiles` says."""
        remedy = "Ask for fewer of its entries at a time."
        check_room("This result", math.prod(self.shape(axes)), remedy)
        with within_memory("This result", remedy):
            return evaluate_in_tiles(exprs, axes, inner, finish, self.bindings, self.posterior.graph)
