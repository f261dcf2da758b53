"""The posterior of a number on a grid that follows it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl.blocks.base.factor import Factor, Natural, Tilter
from ppl.blocks.base.marginals import Gridded, Marginal
from ppl.blocks.grid.search import FURTHEST_LOG, POINTS, Grid, GridSearch
from ppl.distributions import Categorical
from ppl.distributions.constraints import Constraint
from ppl.distributions.transforms import constrain, log_jacobian, unconstrain
from ppl.ir.bindings import Bindings
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Axis, Expr, Ref
from ppl.ir.plates import GRID
from ppl.ir.rewrite import transform
from ppl.ir.statistics import ENTROPY, Statistic, ValueOf
from ppl.numerics.arrays import Array, spread_to
from ppl.numerics.softmax import softmax

# The mean second difference of a Gaussian's log density is its squared spacing in sds. Past this, a grid is too coarse.
MOST_BEND = 1.1


@dataclass(frozen=True, kw_only=True)
class GridFactor(Factor):
    """A density on points, which are the last axis of its arrays.

    About each mode they are evenly spaced in unconstrained coordinates, where the trapezoid rule converges fast.
    """

    name: str
    support: Constraint
    patterns: Mapping[str, tuple[Expr, tuple[Axis, ...], tuple[Axis, ...]]]
    """Each statistic, its axes, and those of them that are batch axes."""
    known: Mapping[Expr, Any] = field(repr=False)
    sizes: Mapping[str, int]
    flat: bool = False
    """Whether the prior is improper, so that a tail may never end."""
    is_alone: bool = False
    """Whether its block shares no term with another. It is then the true posterior, and must hold every mode."""

    @property
    def is_resolved(self) -> bool:
        p = self.arrays["p"]
        bend = (p[..., 1:-1] * np.abs(np.diff(np.log(p + 1e-12), 2))).sum(-1)
        return not np.any(self.arrays.get("missed", 0)) and bool(np.all(bend < MOST_BEND))

    @property
    def _reach(self) -> float:
        return np.inf if self.support.is_unbounded else FURTHEST_LOG

    def _values(self, free: Array) -> Array:
        return constrain(np.clip(free, -self._reach, self._reach), self.support)

    def tabulated(self, key: str, free: Array) -> Array:
        """A statistic at each point of a grid."""
        pattern, axes, _ = self.patterns[key]

        def on_grid(node: Expr) -> Expr:
            return (
                node.rebuild((*node.children, Axis(GRID))) if isinstance(node, Ref) and node.name == self.name else node
            )

        # A tile has fewer members than the whole.
        sizes = {**self.sizes, **dict(zip(self.batch_axes, self.shape, strict=True)), GRID: POINTS}
        bindings = Bindings(arrays=self.known, values={self.name: self._values(free)}, sizes=sizes)
        return evaluate(transform(pattern, on_grid), (*axes, Axis(GRID)), bindings)

    def _labels(self, key: str) -> tuple[list[int], list[int]]:
        """The einsum labels of a tabulated statistic, and those of the grid."""
        _, axes, batch_axes = self.patterns[key]
        return list(range(len(axes) + 1)), [*map(axes.index, batch_axes), len(axes)]

    def log_density(self, natural: Natural, free: Array) -> Array:
        logs = log_jacobian(np.clip(free, -self._reach, self._reach), self._values(free), self.support)
        logs = logs + np.asarray(natural.get(ValueOf(self.name), 0.0))[..., None] * self._values(free)
        for (key,), coefficient in ((s, c) for s, c in natural.items() if not isinstance(s, ValueOf)):
            logs = logs + np.einsum(np.asarray(coefficient)[..., None] * self.tabulated(key, free), *self._labels(key))
        return logs

    def updated(self, natural: Natural) -> GridFactor:
        return self.fitted(lambda free: self.log_density(natural, free))

    def fitted(self, log_density: Callable[[Array], Array]) -> GridFactor:
        """The factor with this log density, on a grid that has moved from the present one to where the mass is."""
        low, high = self.arrays["free"][..., 0], self.arrays["free"][..., -1]
        low, high = low - 2.0 * (low == high), high + 2.0 * (low == high)
        search, doubts = GridSearch(self.name, log_density, not self.support.is_unbounded, self.flat), {}
        if "missed" in self.arrays and (grid := self._unchanged(search)):
            doubts = {"missed": self.arrays["missed"]}
        elif self.is_alone:
            grid, missed = search.all_modes(low, high)
            doubts = {"missed": np.asarray(missed, float)}
        else:
            grid = search.nearest_mode(low, high)
        p, log_total = softmax(grid.log_density + np.log(grid.widths), -1)
        jacobian = self.log_density({}, grid.points)
        entropy = log_total - (p * np.where(p > 0, grid.log_density - jacobian, 0.0)).sum(-1)
        return self.having(free=grid.points, p=p, entropy=np.asarray(entropy), **doubts)

    def _unchanged(self, search: GridSearch) -> Grid | None:
        """The present grid, if the density on it is the one whose modes were already sought."""
        grid = Grid(self.arrays["free"], self._widths, search.logs(self.arrays["free"]))
        p, _ = softmax(grid.log_density + np.log(grid.widths), -1)
        return grid if np.allclose(p, self.arrays["p"], rtol=1e-6, atol=1e-12) else None

    @property
    def _widths(self) -> Array:
        """The width of the cell around each point."""
        gaps = np.diff(self.arrays["free"], prepend=-np.inf, append=np.inf)
        return np.minimum(gaps[..., 1:], gaps[..., :-1])

    def compute(self, statistic: Statistic) -> Array:
        if statistic == ENTROPY:
            return self.arrays["entropy"]
        key, p = statistic.name, self.arrays["p"]
        table, (labels, grid) = self.tabulated(key, self.arrays["free"]), self._labels(key)
        return np.einsum(np.nan_to_num(table), labels, p, grid, labels[:-1])

    def at(self, values: Mapping[str, Array]) -> GridFactor:
        value = np.broadcast_to(spread_to(values[self.name], self.shape)[..., None], (*self.shape, POINTS))
        p = np.broadcast_to(1 / POINTS, value.shape)
        return self.having(free=unconstrain(value, self.support), p=p, entropy=np.zeros(self.shape))

    def drawn_at(self, points: Array, rng: np.random.Generator) -> Array:
        """A value from the cell around each of these points."""
        cells = (self.arrays["free"], self._widths)
        centre, width = (np.take_along_axis(each[None], points[..., None], -1)[..., 0] for each in cells)
        return self._values(centre + rng.uniform(-0.5, 0.5, points.shape) * width)

    def draw_points(self, rng: np.random.Generator, n: int) -> Array:
        return Categorical.draw(rng, np.broadcast_to(self.arrays["p"], (n, *self.shape, POINTS)))

    def draw(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        return {self.name: self.drawn_at(self.draw_points(rng, n), rng)}

    def marginal(self, name: str) -> Marginal:
        return Gridded(self.arrays["free"], self.arrays["p"], self._values)

    def tilter(self, name: str) -> Tilter:
        """A grid takes any function into its log density, the number itself included."""
        return lambda weights: {ValueOf(name): weights}

    def modes(self) -> dict[str, Array]:
        return {self.name: self.marginal(self.name).mode()}
