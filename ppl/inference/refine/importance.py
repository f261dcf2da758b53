"""Weighted points for a density of a few numbers, by adaptive multiple importance sampling (Cornuet et al., 2012).

Each round lays Sobol points under a mixture of Student-t distributions that is fitted to the weighted points so far, so
it follows skew, long tails and curved ridges. Every point is weighed against the proposals of all rounds together.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from ppl.inference.refine.laplace import Gaussian
from ppl.numerics.arrays import Array

MOST_COMPONENTS, EM_STEPS = 4, 8
# The proposal is fitted to weights that are flattened until at least this share of the points counts.
LEAST_SHARE = 0.1


@dataclass(frozen=True)
class WeightedPoints:
    """Points of shape (count, size) that stand for a density, with the logs of their weights."""

    points: Array
    log_weights: Array
    effective: float
    """How many independent draws they are worth."""
    log_integral: float
    """The log integral of the density, less two of its standard errors, so that it errs on the low side."""

    @staticmethod
    def of(points: Array, log_weights: Array) -> WeightedPoints:
        """Weigh draws from a proposal by the density over the proposal's. `effective` is then Kish's."""
        count, effective = len(points), _effective(log_weights)
        error = math.sqrt(max(1 / effective - 1 / count, 0.0))
        log_integral = float(special.logsumexp(log_weights)) - math.log(count) - 2 * error
        return WeightedPoints(points, log_weights, effective, log_integral)

    @property
    def weights(self) -> Array:
        return np.asarray(special.softmax(self.log_weights))


def weighted_points(
    log_density: Callable[[Array], Array], about: Gaussian, each_round: int, enough: float, most: int, seed: int
) -> WeightedPoints:
    """Add rounds of points, the first `about` a guess, until they are worth `enough` draws or there are `most`."""
    from scipy.stats import qmc

    size = len(about.centre)
    sobol, rng = qmc.Sobol(size + 1, seed=seed), np.random.default_rng(seed)
    df, proposal = max(4, size), [(each_round, Gaussian(np.zeros(size), np.eye(size)))]
    used, z, logs = list[tuple[int, Gaussian]](), np.empty((0, size)), np.empty(0)
    while True:
        uniform = sobol.random(each_round).clip(1e-9, 1 - 1e-9)
        standard = special.ndtri(uniform[:, :size]) * np.sqrt(df / special.chdtri(df, uniform[:, size:]))
        parts = np.split(standard, np.cumsum([count for count, _ in proposal]))
        new = np.concatenate([component.at(part) for (_, component), part in zip(proposal, parts, strict=False)])
        z, logs, used = np.concatenate([z, new]), np.concatenate([logs, log_density(about.at(new))]), used + proposal
        proposed = special.logsumexp([np.log(count / len(z)) + _log_student(z, each, df) for count, each in used], 0)
        found = WeightedPoints.of(about.at(z), logs - proposed + np.linalg.slogdet(about.axes)[1])
        if not found.effective < enough or len(z) >= most:
            return found
        proposal = _fitted(z, _flattened(found.log_weights), df, each_round, rng)


def _effective(log_weights: Array) -> float:
    return float(1 / (special.softmax(log_weights) ** 2).sum())


def _flattened(log_weights: Array) -> Array:
    """A few huge weights would collapse the proposal onto their points."""
    while _effective(log_weights) < LEAST_SHARE * np.isfinite(log_weights).sum():
        log_weights = 0.8 * log_weights
    return np.asarray(special.softmax(log_weights))


def _log_student(z: Array, component: Gaussian, df: float) -> Array:
    size, standard = z.shape[1], (z - component.centre) @ np.linalg.inv(component.axes).T
    constant = math.lgamma((df + size) / 2) - math.lgamma(df / 2) - size / 2 * math.log(df * math.pi)
    falloff = (df + size) / 2 * np.log1p((standard**2).sum(1) / df)
    return np.asarray(constant - np.linalg.slogdet(component.axes)[1] - falloff)


def _fitted(z: Array, weights: Array, df: float, points: int, rng: np.random.Generator) -> list[tuple[int, Gaussian]]:
    """Fit a mixture by EM, with as many components as the points can support, and share the next points among them."""
    size, effective = z.shape[1], 1 / (weights @ weights)
    whole = _moments(z, weights, effective, Gaussian(np.zeros(size), np.eye(size)))
    count = int(np.clip(effective // (20 + 2 * size**2), 1, MOST_COMPONENTS))
    if count == 1:
        return [(points, whole)]
    components = [Gaussian(centre, whole.axes) for centre in z[rng.choice(len(z), count, replace=False, p=weights)]]
    shares = np.full(count, 1 / count)
    for _ in range(EM_STEPS):
        logits = [np.log(share) + _log_student(z, each, df) for share, each in zip(shares, components, strict=True)]
        owned = special.softmax(logits, 0) * weights + 1e-300
        shares = owned.sum(1)
        components = [_moments(z, own / own.sum(), effective * own.sum(), whole) for own in owned]
    # Small components lie in the tails, where more points than their share steady the weights.
    edges = np.round(np.cumsum([0, *np.sqrt(shares)]) / np.sqrt(shares).sum() * points).astype(int)
    return [(int(own), each) for own, each in zip(np.diff(edges), components, strict=True) if own]


def _moments(z: Array, weights: Array, effective: float, prior: Gaussian) -> Gaussian:
    """The weighted mean and covariance, shrunk towards a prior that counts for as many points as it has parameters."""
    size, mean = z.shape[1], weights @ z
    trust = effective / (effective + size * (size + 1) / 2)
    covariance = trust * (weights * (z - mean).T) @ (z - mean) + (1 - trust) * prior.axes @ prior.axes.T
    return Gaussian(prior.centre + effective / (effective + 1) * (mean - prior.centre), np.linalg.cholesky(covariance))
