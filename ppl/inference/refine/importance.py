"""Weighted points for a density of a few numbers, by adaptive multiple importance sampling (Cornuet et al., 2012).

Each round lays Sobol points under a mixture of Student-t distributions that is fitted to the weighted points so far, so
it follows skew, long tails and curved ridges. Every point is weighed against the proposals of all rounds together.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from ppl.inference.refine.laplace import Gaussian
from ppl.inference.refine.profiles import Profiles
from ppl.numerics.arrays import Array

MOST_COMPONENTS, EM_STEPS, BLOCKS = 4, 8, 8
# The proposal is fitted to weights that are flattened until at least this share of the points counts.
LEAST_SHARE = 0.1
WIDENING, GOOD_SHARE, TILT = 1.2, 0.5, 0.5


class Effort(NamedTuple):
    """Rounds are added until the points are worth `enough` draws, and give each sd to within a relative error."""

    each_round: int
    enough: float
    most: int
    sd_error: float
    most_for_sds: int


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

    def with_error_of(self, blocks: Array) -> WeightedPoints:
        """Judge the integral's error by how it varies between blocks of points, as Sobol points beat Kish's figure."""
        parts = np.bincount(blocks, self.weights) * len(blocks) / np.bincount(blocks)
        whole = special.logsumexp(self.log_weights) - math.log(len(blocks))
        return replace(
            self, log_integral=float(np.fmax(whole - 2 * parts.std(ddof=1) / len(parts) ** 0.5, self.log_integral))
        )

    @property
    def weights(self) -> Array:
        return np.asarray(special.softmax(self.log_weights))


@dataclass(frozen=True)
class Student:
    """A Student-t distribution, with the centre and the axes of a Gaussian."""

    shape: Gaussian

    @property
    def df(self) -> int:
        return max(4, len(self.shape.centre))

    def at(self, uniform: Array) -> Array:
        """Map points of the unit cube, whose last column gives the radius."""
        lengths = np.sqrt(self.df / special.chdtri(self.df, uniform[:, -1:]))
        return self.shape.at(special.ndtri(uniform[:, :-1]) * lengths)

    def logs(self, z: Array) -> Array:
        size, df, standard = z.shape[1], self.df, (z - self.shape.centre) @ np.linalg.inv(self.shape.axes).T
        constant = math.lgamma((df + size) / 2) - math.lgamma(df / 2) - size / 2 * math.log(df * math.pi)
        falloff = (df + size) / 2 * np.log1p(np.einsum("pi,pi->p", standard, standard) / df)
        return np.asarray(constant - np.linalg.slogdet(self.shape.axes)[1] - falloff)


Proposal = list[tuple[int, Student | Profiles]]
"""Components, each with its number of points."""


def weighted_points(
    log_density: Callable[[Array], Array],
    values: Callable[[Array], Array],
    about: Gaussian,
    profiles: Profiles,
    effort: Effort,
    seed: int,
) -> WeightedPoints:
    """Add rounds of points. The `profiles` are in the coordinates `about` the mode; `values` gives what is reported."""
    from scipy.stats import qmc

    size, each_round = len(about.centre), effort.each_round
    sobol, rng = qmc.Sobol(size + 1, seed=seed), np.random.default_rng(seed)
    wide = Student(Gaussian(np.zeros(size), WIDENING * np.eye(size)))
    proposal: Proposal = [(each_round * 3 // 4, profiles), (each_round // 4, wide)]
    used, z, logs = Counter[int](), np.empty((0, size)), np.empty(0)
    components: dict[int, Student | Profiles] = {}
    blocks: list[Array] = []
    while True:
        parts = np.split(sobol.random(each_round).clip(1e-9, 1 - 1e-9), np.cumsum([count for count, _ in proposal]))
        new = np.concatenate([component.at(part) for (_, component), part in zip(proposal, parts, strict=False)])
        z, logs = np.concatenate([z, new]), np.concatenate([logs, log_density(about.at(new))])
        blocks += [np.arange(count) * BLOCKS // count for count, _ in proposal]
        for count, each in proposal:
            used[id(each)] += count
            components[id(each)] = each
        proposed = np.logaddexp.reduce([np.log(n / len(z)) + components[key].logs(z) for key, n in used.items()])
        found = WeightedPoints.of(about.at(z), logs - proposed + np.linalg.slogdet(about.axes)[1])
        squares = _squares(values(found.points), found.weights)
        is_sharp = _sd_error(squares, found.weights) < effort.sd_error
        if (is_sharp or len(z) >= effort.most_for_sds) and not found.effective < effort.enough or len(z) >= effort.most:
            return found.with_error_of(np.concatenate(blocks))
        # The profiles keep a share of the points as long as they serve well, and the rest go where the sds need them.
        kept = each_round // (2 if found.effective > GOOD_SHARE * len(z) else 8)
        tilted = _flattened(found.log_weights + np.log1p(TILT * squares.max(1)))
        proposal = [(kept, profiles), *_fitted(z, tilted, each_round - kept, rng)]


def _squares(values: Array, weights: Array) -> Array:
    """The squared deviation of each value at each point, over its variance."""
    values = np.where(weights[:, None] > 0, values, 0.0)
    squares = (values - weights @ values) ** 2
    return np.nan_to_num(squares / (weights @ squares), posinf=0.0)


def _sd_error(squares: Array, weights: Array) -> float:
    """The largest relative standard error of a standard deviation, by the delta method."""
    return float(np.linalg.norm(weights[:, None] * (squares - 1), axis=0).max() / 2)


def _effective(log_weights: Array) -> float:
    return float(1 / (special.softmax(log_weights) ** 2).sum())


def _flattened(log_weights: Array) -> Array:
    """A few huge weights would collapse the proposal onto their points."""
    while _effective(log_weights) < LEAST_SHARE * np.isfinite(log_weights).sum():
        log_weights = 0.8 * log_weights
    return np.asarray(special.softmax(log_weights))


def _fitted(z: Array, weights: Array, points: int, rng: np.random.Generator) -> Proposal:
    """Fit a mixture by EM, with as many components as the points can support, and share the next points among them."""
    size, effective = z.shape[1], 1 / (weights @ weights)
    whole = _moments(z, weights, effective, Gaussian(np.zeros(size), np.eye(size)))
    count = int(np.clip(effective // (20 + 2 * size**2), 1, MOST_COMPONENTS))
    if count == 1:
        return [(points, Student(whole))]
    components = [Gaussian(centre, whole.axes) for centre in z[rng.choice(len(z), count, replace=False, p=weights)]]
    shares = np.full(count, 1 / count)
    for _ in range(EM_STEPS):
        logits = [np.log(share) + Student(each).logs(z) for share, each in zip(shares, components, strict=True)]
        owned = special.softmax(logits, 0) * weights + 1e-300
        shares = owned.sum(1)
        components = [_moments(z, own / own.sum(), effective * own.sum(), whole) for own in owned]
    # Small components lie in the tails, where more points than their share steady the weights.
    edges = np.round(np.cumsum([0, *np.sqrt(shares)]) / np.sqrt(shares).sum() * points).astype(int)
    return [(int(own), Student(each)) for own, each in zip(np.diff(edges), components, strict=True) if own]


def _moments(z: Array, weights: Array, effective: float, prior: Gaussian) -> Gaussian:
    """The weighted mean and covariance, shrunk towards a prior that counts for as many points as it has parameters."""
    size, mean = z.shape[1], weights @ z
    trust = effective / (effective + size * (size + 1) / 2)
    covariance = trust * (weights * (z - mean).T) @ (z - mean) + (1 - trust) * prior.axes @ prior.axes.T
    return Gaussian(prior.centre + effective / (effective + 1) * (mean - prior.centre), np.linalg.cholesky(covariance))
