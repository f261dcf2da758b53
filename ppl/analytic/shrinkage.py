"""The best q for one singular value of a matrix (Nakajima, Sugiyama, Babacan and Tomioka, 2013).

The matrix is `short` by `long`, and each component is the outer product of a short and a long normal vector.
Everything here is in units in which the noise has variance 1.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from ppl.numerics.arrays import Array


class Shrunk(NamedTuple):
    """The solution for each singular value."""

    estimate: Array
    removed: Array
    """The singular value less the estimate, without the rounding of that difference."""
    variance: Array
    """The variance of the component under q, summed over the matrix."""
    divergence: Array
    """The Kullback-Leibler divergence of q from the prior."""

    @property
    def cost(self) -> Array:
        """What the component takes from the ELBO."""
        return (self.removed**2 + self.variance) / 2 + self.divergence


class Vectors(NamedTuple):
    """The squared lengths of the two means, and the variances of their entries, for each singular value."""

    short_square: Array
    long_square: Array
    short_variance: Array
    long_variance: Array


@dataclass(frozen=True)
class Shape:
    """The lengths of the shorter and the longer side of a matrix."""

    short: int
    long: int

    @property
    def learned_threshold(self) -> float:
        """A singular value survives a learned prior if it is above this."""
        ratio = self.short / self.long
        return math.sqrt(self.long * (1 + _break_even(ratio)) * (1 + ratio / _break_even(ratio)))

    def threshold(self, prior: Array | float) -> Array:
        """The same, where each entry of the two vectors has this prior variance."""
        return np.sqrt(self.short + self._excess(prior))

    def _excess(self, prior: Array | float) -> Array:
        """The squared threshold less `short`, as a sum of positive terms."""
        half = (self.long - self.short + prior**-2.0) / 2
        return half + np.hypot(half, math.sqrt(self.short) / prior)

    def with_learned_prior(self, values: Array) -> Shrunk:
        ratio, is_kept = self.short / self.long, values > self.learned_threshold
        kept = np.where(is_kept, values, self.learned_threshold)
        excess = kept**2 / self.long - 1 - ratio
        signal = excess * (1 + np.sqrt(1 - 4 * ratio / excess / excess)) / 2
        estimate = is_kept * self.long * signal / kept
        removed = np.where(is_kept, (self.long + self.short + self.short / signal) / kept, values)
        return Shrunk(estimate, removed, estimate * removed, is_kept * self.long * _divergence(signal, ratio) / 2)

    def learned_prior(self, values: Array, estimates: Array) -> Array:
        """Only the product of the two vectors' prior variances is identified, so they are taken to be equal."""
        return np.sqrt(values * estimates / (self.short * self.long))

    def with_prior(self, values: Array, prior: Array | float) -> Shrunk:
        removed, q = self._removed(values, prior), self.vectors(values, prior)
        short, long = self.short * q.short_variance, self.long * q.long_variance
        logs = self.short * np.log(prior / q.short_variance) + self.long * np.log(prior / q.long_variance)
        divergence = logs + (q.short_square + short + q.long_square + long) / prior - self.short - self.long
        return Shrunk(
            values - removed, removed, q.short_square * long + q.long_square * short + short * long, divergence / 2
        )

    def _root(self, values: Array, prior: Array | float) -> Array:
        return np.hypot(self.long - self.short, 2 * values / prior)

    def _removed(self, values: Array, prior: Array | float) -> Array:
        kept = np.maximum(values, self.threshold(prior))
        return np.where(
            values < kept, values, np.minimum((self.short + self.long + self._root(kept, prior)) / (2 * kept), values)
        )

    def vectors(self, values: Array, prior: Array | float) -> Vectors:
        """Below the threshold the means are 0, and the variances are what they are at it."""
        kept, estimate = np.maximum(values, self.threshold(prior)), values - self._removed(values, prior)
        balance = prior * (self.long - self.short + self._root(kept, prior)) / (2 * kept)
        return Vectors(estimate / balance, estimate * balance, 1 / (kept * balance), balance / kept)


def _divergence(signal: Array | float, ratio: float) -> Array:
    return np.log1p(signal) + ratio * np.log1p(signal / ratio)


@cache
def _break_even(ratio: float) -> float:
    """The signal at which a component gains just what it costs."""
    from scipy.optimize import brentq

    return float(brentq(lambda signal: _divergence(signal, ratio) - signal, math.sqrt(ratio), 2.52, xtol=1e-15))
