"""Slice sampling of a whole variable, one unconstrained entry after another."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ppl.distributions.constraints import ANGLE, Constraint
from ppl.distributions.transforms import LOWEST_LOG, constrain, log_jacobian, unconstrain
from ppl.numerics.arrays import Array
from ppl.numerics.slicing import slice_step

Entry = tuple[int | slice, ...]

# While warming up, a width moves this share of the way to this many times the latest move.
TUNING_RATE, MOVES_IN_A_WIDTH = 0.1, 3.0


@dataclass(frozen=True)
class SliceSampler:
    """A slice sampler (Neal, 2003) of one variable. It leaves the density of the variable's own values unchanged."""

    support: Constraint
    log_density: Callable[[Array], Array]
    """Maps a value of the variable to its log density: one number for each member along the `independent` axes."""
    independent: tuple[int, ...] = ()
    """The positions of the axes along which the members are independent, and so all move at once."""

    def step(self, value: Array, width: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Move each entry once. Return the new value, and the widths that a sampler still warming up should take."""
        before = unconstrain(value, self.support)
        free = np.array(before, dtype=float)
        for entry in self._entries(free.shape):
            start = np.array(free[entry])
            moved = slice_step(partial(self._along, free, entry), start, width[entry], rng)
            free[entry] = np.where(start == LOWEST_LOG, start, moved) if self.support.low == 0 else moved
        tuned = width + TUNING_RATE * (MOVES_IN_A_WIDTH * np.abs(free - before) - width)
        return self._constrained(free), np.asarray(tuned)

    def _entries(self, shape: tuple[int, ...]) -> Iterator[Entry]:
        """Yield an index for each entry of one member. A symmetric matrix has only its lower triangle."""
        for place in np.ndindex(*(1 if axis in self.independent else size for axis, size in enumerate(shape))):
            if self.support.rank < 2 or place[-1] <= place[-2]:
                yield tuple(slice(None) if axis in self.independent else at for axis, at in enumerate(place))

    def _constrained(self, free: Array) -> Array:
        is_angle = self.support is ANGLE
        return np.array((free + np.pi) % (2 * np.pi) - np.pi if is_angle else constrain(free, self.support))

    def _along(self, free: Array, entry: Entry, tried: Array) -> Array:
        """Return the log density of the unconstrained coordinates, with one entry of each member at `tried`."""
        free[entry] = tried
        value, joint = self._constrained(free), tuple(set(range(free.ndim)) - set(self.independent))
        try:
            total = log_jacobian(free, value, self.support).sum(joint) + self.log_density(value)
        except np.linalg.LinAlgError:
            return np.full(np.shape(tried), -math.inf)
        return np.where(total < math.inf, total, -math.inf)
