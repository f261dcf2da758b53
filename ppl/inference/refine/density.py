"""L(g) as a log density of the unconstrained coordinates of g."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from ppl.blocks.base.factor import Improper
from ppl.inference.coordinates import Coordinates
from ppl.inference.refine.conditional import Conditional, Solver, Values
from ppl.numerics.arrays import Array

T = TypeVar("T")
# A gradient takes about this many times the work of a value.
WORK_OF_GRADIENT = 2


@dataclass
class Density:
    """Points have the shape (count, size). One at which the rest cannot be solved has the log density -inf."""

    solver: Solver
    coordinates: Coordinates
    budget: float
    """The work that is left to spend."""
    numbers: Mapping[str, int] = field(default_factory=dict)
    """How many entries each continuous variable of the rest has."""
    is_allowed: Callable[[Array], Array] = lambda points: np.ones(len(points), bool)
    """Which points lie in the region that q(g) is to cover."""
    solved: list[tuple[Array, Conditional]] = field(default_factory=list)
    """q(rest | g) at the points that were `kept`, each with the positions of its points among them."""
    count: int = 0
    """How many points were `kept`."""

    @property
    def affordable(self) -> float:
        """How many more points the budget pays for."""
        return self.budget / self.solver.work

    def start_from(self, point: Array) -> None:
        self.solver.start_from(self.coordinates.values(point[None])[0])

    def logs(self, points: Array) -> Array:
        return self._logs(points, [])

    def kept(self, points: Array) -> Array:
        """The log densities. q(rest | g) at these points is kept, after that at any earlier ones."""
        solved: list[tuple[Array, Conditional]] = []
        logs = self._logs(points, solved)
        self.solved += [(self.count + places, conditional) for places, conditional in solved]
        self.count += len(points)
        return logs

    def values(self, points: Array) -> Array:
        """The entries of g at each point."""
        return _flat(self.coordinates.values(points)[0].values(), len(points))

    def described(self, points: Array) -> tuple[Array, Array, Array]:
        """The log densities, and the mean and variance at each point of every entry of g and of the `numbers`."""
        solved: list[tuple[Array, Conditional]] = []
        logs, own = self._logs(points, solved), self.values(points)
        moments = np.zeros((2, len(points), sum(self.numbers.values())))
        for places, conditional in solved if self.numbers else ():
            for whole, parts in zip(moments, zip(*map(conditional.moments, self.numbers), strict=True), strict=True):
                whole[places] = _flat(parts, len(places))
        return logs, np.hstack([own, moments[0]]), np.hstack([np.zeros(own.shape), moments[1]])

    def mean_gap(self, weights: Array) -> float:
        """How far the log integral of this density lies above the ELBO of the q that has these weights."""
        return float(sum(np.nansum(weights[places] * conditional.gaps) for places, conditional in self.solved))

    def forget(self) -> None:
        self.solved, self.count = [], 0

    def with_gradients(self, points: Array) -> tuple[Array, Array]:
        """The log densities, and their gradients, which are 0 wherever the density is."""
        logs, gradients = np.full(len(points), -np.inf), np.zeros(points.shape)
        for places, (elbos, slopes), log_volume in self._solving(self.solver.gradient, points):
            logs[places], gradients[places] = elbos + log_volume, self.coordinates.gradients(points[places], slopes)
        self.budget -= WORK_OF_GRADIENT * self.solver.work * len(points)
        is_finite = np.isfinite(logs) & np.isfinite(gradients).all(1)
        return np.where(is_finite, logs, -np.inf), np.where(is_finite[:, None], gradients, 0.0)

    def _logs(self, points: Array, solved: list[tuple[Array, Conditional]]) -> Array:
        logs = np.full(len(points), -np.inf)
        for places, conditional, log_volume in self._solving(self.solver.solve, points):
            logs[places] = conditional.elbos + conditional.gaps + log_volume
            solved.append((places, conditional))
        self.budget -= self.solver.work * len(points)
        return np.where(np.isfinite(logs), logs, -np.inf)

    def _solving(self, solve: Callable[[Values, int], T], points: Array) -> Iterator[tuple[Array, T, Array]]:
        """Solve a chunk at a time. One point that cannot be solved fails its chunk, which is halved to find it."""
        allowed = np.flatnonzero(np.isfinite(points).all(1) & self.is_allowed(points))
        pending = np.array_split(allowed, -(-len(allowed) // self.solver.chunk)) if len(allowed) else []
        while pending:
            values, log_volume = self.coordinates.values(points[places := pending.pop()])
            try:
                yield places, solve(values, len(places)), log_volume
            except (Improper, np.linalg.LinAlgError):
                pending += np.array_split(places, 2) if len(places) > 1 else []


def _flat(arrays: Iterable[Array], count: int) -> Array:
    return np.hstack([array.reshape(count, -1) for array in arrays])
