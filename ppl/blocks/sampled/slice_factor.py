"""A slice step for variables whose conditional is in no family."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl.blocks.base.factor import Improper, Natural
from ppl.blocks.point.factor import PointFactor
from ppl.blocks.sampled.factor import Drawing
from ppl.distributions.constraints import ANGLE
from ppl.distributions.transforms import LOWEST_LOG, constrain, log_jacobian, unconstrain
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Axis, Expr
from ppl.numerics.arrays import Array, spread_to
from ppl.numerics.slicing import slice_step

Entry = tuple[int | slice, ...]

# While warming up, a width moves this share of the way to this many times the latest move.
TUNING_RATE, MOVES_IN_A_WIDTH = 0.1, 3.0
# No data holds a draw this many times from 1.
FURTHEST = 1e30


class Rows(NamedTuple):
    """Some terms of a variable's log density, row by row."""

    density: Expr
    axes: tuple[Axis, ...]
    owners: Array
    """For each row, the one independent copy of the variable that it reads."""


class Conditional(NamedTuple):
    independent: tuple[int, ...]
    """The positions of the axes along which all entries may move at once."""
    rows: Sequence[Rows]


@dataclass(frozen=True, kw_only=True)
class SliceFactor(Drawing, PointFactor):
    """Entries move in unconstrained coordinates, one after another, each for all independent copies at once."""

    conditionals: Mapping[str, Conditional] = field(repr=False)
    flat: frozenset[str]
    """The variables with improper priors, whose draws may wander off for ever."""
    widths: Mapping[str, Array] = field(default_factory=dict, repr=False)

    def updated(self, natural: Natural) -> SliceFactor:
        natural = {key: spread_to(natural.get(key, 0.0), self._shape(axes)) for key, axes in self.natural_axes.items()}
        values, widths = dict(self.arrays), dict(self.widths)
        for name, (_, support) in self.variables.items():
            before = unconstrain(values[name], support)
            free, width = np.array(before, dtype=float), widths.get(name, np.ones(np.shape(before)))
            for entry in self._entries(name, free.shape):
                density = partial(self._density, name, free, entry, natural, values)
                start = np.array(free[entry])
                moved = slice_step(density, start, width[entry], self.streams.of(name))
                free[entry] = np.where(start == LOWEST_LOG, start, moved) if support.low == 0 else moved
            if name in self.flat and np.abs(free).max() > (math.log(FURTHEST) if support.low == 0 else FURTHEST):
                raise Improper([name])
            values[name] = self._constrained(name, free)
            if self.streams.is_warming_up:
                widths[name] = np.asarray(width + TUNING_RATE * (MOVES_IN_A_WIDTH * np.abs(free - before) - width))
        return replace(self, arrays=values, widths=widths)

    def _entries(self, name: str, shape: tuple[int, ...]) -> list[Entry]:
        """An index for each entry of one copy. A symmetric matrix has only its lower triangle."""
        independent, is_matrix = self.conditionals[name].independent, self.variables[name][1].rank == 2
        places = np.ndindex(*(1 if axis in independent else size for axis, size in enumerate(shape)))
        return [
            tuple(slice(None) if axis in independent else at for axis, at in enumerate(place))
            for place in places
            if not is_matrix or place[-1] <= place[-2]
        ]

    def _constrained(self, name: str, free: Array) -> Array:
        support = self.variables[name][1]
        return np.asarray((free + np.pi) % (2 * np.pi) - np.pi) if support is ANGLE else constrain(free, support)

    def _density(
        self, name: str, free: Array, entry: Entry, natural: Natural, values: dict[str, Array], tried: Array
    ) -> Array:
        (independent, terms), free[entry] = self.conditionals[name], tried
        value = values[name] = self._constrained(name, free)
        stretch = log_jacobian(free, value, self.variables[name][1])
        total = stretch.sum(tuple(axis for axis in range(free.ndim) if axis not in independent))
        for density, axes, owners in terms:
            try:
                rows = evaluate(density, axes, self._bindings(natural, values))
            except np.linalg.LinAlgError:
                return np.full(total.shape, -math.inf)
            total = total + (
                np.bincount(owners, rows.ravel(), total.size).reshape(total.shape) if independent else rows
            )
        return np.asarray(total)
