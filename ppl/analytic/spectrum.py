"""The ELBO as a function of the noise level, given the singular values, and the search for its highest peak."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ppl.analytic.shrinkage import Shape, Shrunk
from ppl.numerics.arrays import Array

FEWEST_LEVELS, LEVELS_PER_DECADE, PEAKS_REFINED = 400, 80, 4


@dataclass(frozen=True)
class Spectrum:
    """The singular values of a matrix, which are all that the ELBO needs of it."""

    shape: Shape
    values: Array
    """The singular values that may be kept, largest first."""
    leftover: float
    """The length of all in the data that they do not account for."""
    observations: int
    prior_variance: float | None

    def shrunk(self, sd: Array | float) -> Shrunk:
        """The solution for noise of this sd, in units of the noise."""
        if self.prior_variance is None:
            return self.shape.with_learned_prior(self.values / sd)
        return self.shape.with_prior(self.values / sd, self.prior_variance / sd)

    def bound(self, sd: Array | float) -> Array:
        costs = self.shrunk(np.asarray(sd)[..., None]).cost.sum(-1) + (self.leftover / sd) ** 2 / 2
        return -self.observations * np.log(math.sqrt(2 * math.pi) * sd) - costs

    def noise_sd(self) -> float:
        """The ELBO can have a peak for each rank, so a grid finds the peaks and only then is each one climbed."""
        from scipy.optimize import minimize_scalar

        low, high = self._limits()
        count = max(FEWEST_LEVELS, int(LEVELS_PER_DECADE * math.log10(high / low)))
        levels = np.linspace(0, math.log(high / low), count)
        heights = np.pad(self.bound(low * np.exp(levels)), 1, constant_values=-np.inf)
        peaks = np.flatnonzero((heights[1:-1] >= heights[:-2]) & (heights[1:-1] >= heights[2:]))
        found = []
        for peak in peaks[np.argsort(-heights[peaks + 1])[:PEAKS_REFINED]].tolist():
            sd, ends = low * math.exp(levels[peak]), levels[[max(peak - 1, 0), min(peak + 1, count - 1)]] - levels[peak]
            step = minimize_scalar(self._loss, bounds=ends, args=(sd,), options={"xatol": 1e-10}).x
            found += [sd, sd * math.exp(step)]
        return max(found, key=lambda sd: float(self.bound(sd)))

    def _loss(self, step: float, sd: float) -> float:
        return -float(self.bound(sd * math.exp(step)))

    def _limits(self) -> tuple[float, float]:
        """Limits on the noise. At a peak it is the root mean square residual under q, which lies between them."""
        short, long, most = self.shape.short, self.shape.long, len(self.values)
        whole = length(self.values, self.leftover)
        high = whole / math.sqrt(self.observations)
        if self.prior_variance is None:
            # Each kept component adds more than short + long noise variances to the squared residual.
            most = math.ceil(self.observations / (short + long)) - 1
        else:
            high = whole / math.sqrt(long) + math.sqrt(most) * self.prior_variance
        rounding = np.finfo(float).eps * whole * math.sqrt(long)
        return max(length(self.values[most:], self.leftover) / math.sqrt(self.observations), rounding), high


def length(*parts: Array | float) -> float:
    """The root of the sum of squares, which does not overflow on the way."""
    return float(np.hypot.reduce(np.concatenate([[0.0], *map(np.ravel, parts)])))
