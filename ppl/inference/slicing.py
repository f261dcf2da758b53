"""Slice sampling (Neal, 2003) of a density that has no gradient, one unconstrained entry after another."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np

from ppl.blocks.base.factor import Improper
from ppl.data.given import support_of
from ppl.distributions.constraints import ANGLE
from ppl.distributions.transforms import LOWEST_LOG, constrain, log_jacobian, unconstrain, wrapped
from ppl.graph.model import Variable
from ppl.numerics.arrays import Array

# An interval steps out to at most this many widths. This many shrinkings leave nothing of it but the start.
MOST_WIDTHS, MOST_SHRINKINGS = 32, 200
# While warming up, a width moves this share of the way to this many times the latest move.
TUNING_RATE, MOVES_IN_A_WIDTH = 0.1, 3.0


class SliceSampler:
    """A Markov chain on any density of the values of some variables."""

    def __init__(
        self,
        variables: Iterable[Variable],
        log_density: Callable[[Mapping[str, Array]], float],
        start: Mapping[str, Array],
        seed: int | np.random.SeedSequence,
    ) -> None:
        self.log_density, self.values, self.rng = log_density, dict(start), np.random.default_rng(seed)
        self.supports = {variable.name: support_of(variable) for variable in variables}
        self.widths = {name: np.ones(np.shape(value)) for name, value in start.items()}

    def step(self, tunes: bool) -> dict[str, Array]:
        """Move each entry once, and return the values. Tuning the widths would bias draws that are kept."""
        for name, support in self.supports.items():
            free, widths = np.array(unconstrain(self.values[name], support), float), self.widths[name]
            for entry in np.ndindex(free.shape):
                # A symmetric matrix has only its lower triangle, and a probability that is 0 stays so.
                if (support.rank == 2 and entry[-1] > entry[-2]) or (support.low == 0 and free[entry] == LOWEST_LOG):
                    continue
                before = float(free[entry])
                along = partial(self._along, name, free, entry)
                free[entry] = slice_step(along, before, float(widths[entry]), self.rng)
                if tunes:
                    widths[entry] += TUNING_RATE * (MOVES_IN_A_WIDTH * abs(free[entry] - before) - widths[entry])
            self.values[name] = self._constrained(name, free)
        return dict(self.values)

    def _constrained(self, name: str, free: Array) -> Array:
        support = self.supports[name]
        return np.array(wrapped(free) if support is ANGLE else constrain(free, support))

    def _along(self, name: str, free: Array, entry: tuple[int, ...], tried: float) -> float:
        """Return the log density of the unconstrained coordinates, with one entry at `tried`."""
        free[entry] = tried
        value = self._constrained(name, free)
        try:
            total = log_jacobian(free, value, self.supports[name]).sum() + self.log_density(self.values | {name: value})
        except (np.linalg.LinAlgError, Improper):
            return -math.inf
        return float(total) if total < math.inf else -math.inf


def slice_step(log_density: Callable[[float], float], x: float, width: float, rng: np.random.Generator) -> float:
    """Move a number by stepping out and shrinking, which leaves its distribution unchanged whatever the `width`."""
    level = log_density(x) - rng.standard_exponential()
    low, leftwards = x - rng.random() * width, int(MOST_WIDTHS * rng.random())
    high, rightwards = low + width, MOST_WIDTHS - 1 - leftwards
    while leftwards and log_density(low) > level:
        low, leftwards = low - width, leftwards - 1
    while rightwards and log_density(high) > level:
        high, rightwards = high + width, rightwards - 1
    for _ in range(MOST_SHRINKINGS):
        tried = low + (high - low) * rng.random()
        if log_density(tried) >= level:
            return tried
        low, high = (tried, high) if tried < x else (low, tried)
    return x
