"""Points for a g of many numbers, or of an awkward shape, from the gradient of L(g).

A Gaussian is fitted to L(g) on fixed points, and importance weights make up what it misses, if they can.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ppl.inference.refine.density import WORK_OF_GRADIENT, Density
from ppl.inference.refine.importance import WeightedPoints
from ppl.inference.refine.laplace import Gaussian
from ppl.numerics.arrays import Array

FEWEST_FIXED, USUAL_STEPS, MOST_STEPS = 64, 7, 40
FEWEST_POINTS, MOST_POINTS = 256, 2048
SPARE_WORK = 2e8
# Weights are used if they leave this share of the points effective.
LEAST_SHARE = 0.25
# A Gaussian that is taken as it is may have log weights of this variance, for each of its numbers.
MOST_MISFIT = 0.1


def least_points(size: int) -> float:
    """About how many points' work the cheapest result takes."""
    return WORK_OF_GRADIENT * USUAL_STEPS * max(FEWEST_FIXED, 2 * size) + max(FEWEST_POINTS, 2 * size)


def points_by_gradient(density: Density, start: Gaussian, rng: np.random.Generator) -> WeightedPoints | None:
    """Return the weighted points of a Gaussian that is fitted to q(g), or `None` if none can be."""
    size = len(start.centre)
    if not (fitted := _fitted_gaussian(density, start, rng)):
        return None
    density.start_from(fitted.centre)
    count = int(np.clip(min(density.affordable / 24, SPARE_WORK / density.solver.work), FEWEST_POINTS, MOST_POINTS))
    z = _standard_points(max(count, 3 * size), size, rng)
    log_gaussian = -((z**2).sum(1) + size * math.log(2 * math.pi)) / 2 - np.linalg.slogdet(fitted.axes)[1]
    return WeightedPoints.of(fitted.at(z), density.kept(fitted.at(z)) - log_gaussian)


def weights_hold(found: WeightedPoints) -> bool:
    """Whether importance weights make up what the Gaussian misses."""
    return found.effective >= max(LEAST_SHARE * len(found.points), FEWEST_POINTS)


def unweighted(found: WeightedPoints) -> WeightedPoints | None:
    """The Gaussian's points as they are, unless q(g) is far from Gaussian."""
    count, size = found.points.shape
    is_near = found.log_weights.var() < 1 + MOST_MISFIT * size
    return replace(found, log_weights=np.zeros(count), effective=count) if is_near else None


def _standard_points(count: int, size: int, rng: np.random.Generator) -> Array:
    """Normal points in opposite pairs, with a mean of exactly 0 and a covariance of exactly I."""
    half = np.linalg.qr(rng.standard_normal((count // 2, size)))[0] * math.sqrt(count // 2)
    return np.concatenate([half, -half])


def _fitted_gaussian(density: Density, start: Gaussian, rng: np.random.Generator) -> Gaussian | None:
    """Raise the ELBO of a Gaussian by natural gradient steps, with its expectations taken on fixed points.

    In its standard coordinates z, the mean Hessian of L is E[z gradient'], by Stein's identity.
    """
    size = len(start.centre)
    z = _standard_points(max(FEWEST_FIXED, 2 * size), size, rng)
    best, tried, highest, share = None, start, -np.inf, 1.0
    for _ in range(MOST_STEPS):
        density.start_from(tried.centre)
        logs, gradients = density.with_gradients(tried.at(z))
        gain = logs.mean() + np.linalg.slogdet(tried.axes)[1] - highest
        if gain > 0:
            best, highest, slopes = tried, logs.mean() + np.linalg.slogdet(tried.axes)[1], gradients @ tried.axes
            bends, turn = np.linalg.eigh(-(slopes.T @ z + z.T @ slopes) / (2 * len(z)))
        if abs(gain) < share * (0.05 + 0.005 * size) or share < 0.05 or density.affordable < 2 * FEWEST_POINTS:
            break
        if best is None:
            tried = Gaussian(tried.centre, 0.3 * tried.axes)
            continue
        share = min(1.5 * share, 1.0) if gain > 0 else share / 3
        precisions = np.maximum(1 + share * (np.where(bends > 0, bends, -bends) - 1), 0.1)
        step = share * turn @ (slopes.mean(0) @ turn / precisions)
        tried = Gaussian(best.centre + best.axes @ step, best.axes @ (turn / np.sqrt(precisions)) @ turn.T)
    return best
