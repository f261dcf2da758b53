"""Distributions of q with another spread: marginals for intervals, and a linear map for draws."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ppl.blocks.base.marginals import Marginal
from ppl.distributions.constraints import POSITIVE_DEFINITE, SIMPLEX, Constraint
from ppl.numerics.arrays import Array

# A direction with less of the variance than this is a constraint, such as a sum of 1, and is left alone.
LEAST_VARIANCE = 1e-7


@dataclass
class CorrectedMarginal(Marginal):
    """The same mean and mode, with a new covariance along the last axis. Intervals stay inside the support."""

    plain: Marginal
    support: Constraint
    variance: Array
    covariance: Array

    def __post_init__(self) -> None:
        self.family = self.plain.family

    @cached_property
    def params(self) -> Mapping[str, Array]:  # type: ignore[override]
        return self.plain.params_nearest(self)

    @property
    def _ratio(self) -> Array:
        before = self.plain.var()
        return np.sqrt(
            np.divide(self.variance, before, out=np.ones(before.shape), where=(before > 0) & (before < np.inf))
        )

    def mean(self) -> Array:
        return self.plain.mean()

    def mode(self) -> Array:
        return self.plain.mode()

    def var(self) -> Array:
        return self.variance

    def cov(self) -> Array:
        return self.covariance

    def quantile(self, probability: float) -> Array | None:
        """A bounded variable's moves as that of the Gamma or the Beta with its mean and variance does."""
        plain, mean, support = self.plain.quantile(probability), self.mean(), self.support
        if plain is None or not _is_gamma_or_beta(support):
            return None if plain is None else _clipped(mean + self._ratio * (plain - mean), support)
        with np.errstate(all="ignore"):
            after, before = (self._matched(probability, var) for var in (self.variance, self.plain.var()))
            return np.minimum(np.where(before > 0, plain * after / before, plain), self.support.high)

    def _matched(self, probability: float, variance: Array) -> Array:
        mean = self.mean()
        if self.support.high > 1:
            return special.gammaincinv(mean**2 / variance, probability) * variance / mean
        count = np.maximum(mean * (1 - mean) / variance - 1, LEAST_VARIANCE)
        return special.betaincinv(count * mean, count * (1 - mean), probability)


def _is_gamma_or_beta(support: Constraint) -> bool:
    return support.low == 0 and support.high in (1, np.inf)


def _clipped(values: Array, support: Constraint) -> Array:
    return values if support.is_unbounded else np.asarray(np.clip(values, support.low, support.high))


def transport(before: Array, after: Array) -> Array:
    """The symmetric M with M before M = after. Of all maps between the two covariances, it moves draws the least."""
    variances, directions = np.linalg.eigh(before)
    sd, directions = np.sqrt(variances[variances > LEAST_VARIANCE]), directions[:, variances > LEAST_VARIANCE]
    squares, axes = np.linalg.eigh((directions * sd).T @ after @ (directions * sd))
    whitened = directions / sd @ axes
    return np.eye(len(before)) - directions @ directions.T + whitened * np.sqrt(np.maximum(squares, 0)) @ whitened.T


def reflected(draws: Array, support: Constraint) -> Array:
    """The few draws that a stretch takes over an edge of the support are mirrored back."""
    if support is POSITIVE_DEFINITE:
        sd = np.sqrt(np.abs(np.einsum("...ii->...i", draws)))
        scale = sd[..., None] * sd[..., None, :]
        values, vectors = np.linalg.eigh(draws / scale)
        return vectors * np.abs(values)[..., None, :] @ vectors.swapaxes(-1, -2) * scale
    if not _is_gamma_or_beta(support):
        return _clipped(2 * _clipped(draws, support) - draws, support)
    if support is SIMPLEX:
        return np.abs(draws) / np.abs(draws).sum(-1, keepdims=True)
    return np.abs(draws) if support.high > 1 else np.abs(draws - 2 * np.round(draws / 2))
