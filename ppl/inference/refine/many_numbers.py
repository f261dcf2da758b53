"""Points for a g of many numbers, or of an awkward shape, from the gradient of L(g).

A Gaussian is fitted to L(g) on fixed points. If importance weights can make up what it misses, they do. Otherwise its
points are moved by Hamiltonian Monte Carlo (Neal, 2011), which the Gaussian preconditions.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ppl.inference.refine.density import WORK_OF_GRADIENT, Density
from ppl.inference.refine.importance import WeightedPoints
from ppl.inference.refine.laplace import Gaussian
from ppl.numerics.arrays import Array
from ppl.numerics.diagnostics import effective_size

FEWEST_FIXED, USUAL_STEPS, MOST_STEPS = 64, 7, 40
FEWEST_POINTS, MOST_POINTS = 256, 2048
# Weights are used if they leave this share of the points effective.
LEAST_SHARE = 0.25
# A Gaussian that is taken as it is may have log weights of this variance, for each of its numbers.
MOST_MISFIT = 0.1
CHAINS, USUAL_LEAPS, MOST_LEAPS = 128, 4, 24
# The chains start near their target, so a few moves do much. They make more where those can be afforded.
FEWEST_MOVES, USUAL_MOVES, MOST_MOVES, ENOUGH_BY_MOVE = 6, 18, 40, 45


def least_points(size: int, needs_moves: bool) -> float:
    """About how many points' work the cheapest result takes."""
    gradients = USUAL_STEPS * max(FEWEST_FIXED, 2 * size) + needs_moves * CHAINS * USUAL_MOVES * USUAL_LEAPS
    return WORK_OF_GRADIENT * gradients + max(FEWEST_POINTS, 2 * size)


def points_by_gradient(density: Density, start: Gaussian, rng: np.random.Generator) -> WeightedPoints | None:
    """Return points for q(g), or `None` if it is far from Gaussian and moves cannot be afforded or do not mix."""
    size = len(start.centre)
    if not (fitted := _fitted_gaussian(density, start, rng)):
        return None
    density.start_from(fitted.centre)
    count = int(np.clip(density.affordable / 24, FEWEST_POINTS, MOST_POINTS))
    z = _standard_points(max(count, 3 * size), size, rng)
    log_gaussian = -((z**2).sum(1) + size * math.log(2 * math.pi)) / 2 - np.linalg.slogdet(fitted.axes)[1]
    weighted = WeightedPoints.of(fitted.at(z), density.kept(fitted.at(z)) - log_gaussian)
    if weighted.effective >= max(LEAST_SHARE * len(z), FEWEST_POINTS):
        return weighted
    starts = z[np.isfinite(weighted.log_weights)][:CHAINS]
    if len(starts) and (moves := density.affordable // (WORK_OF_GRADIENT * CHAINS * USUAL_LEAPS)) >= FEWEST_MOVES:
        density.forget()
        points, gradients, effective = _moved(
            density, fitted, starts, int(np.clip(moves // 4, FEWEST_MOVES, USUAL_MOVES)), rng
        )
        log_weights = np.where(np.isfinite(density.kept(points)), _balancing(gradients), -np.inf)
        return WeightedPoints(points, log_weights, effective, weighted.log_integral)
    if not weighted.log_weights.var() < 1 + MOST_MISFIT * size:
        return None
    return replace(weighted, log_weights=np.zeros(len(z)), effective=len(z))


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


def _balancing(gradients: Array) -> Array:
    """Log weights under which the gradients have a mean of about 0, as they do under the density itself.

    As a control variate, that takes most of the Monte Carlo error out of the means (Mira, Solgi and Imparato, 2013).
    """
    centred = gradients - gradients.mean(0)
    slopes = np.linalg.lstsq(centred.T @ centred / len(centred), gradients.mean(0))[0]
    return np.log(np.maximum(1 - centred @ slopes, 0.05))


def _moved(
    density: Density, about: Gaussian, z: Array, least: int, rng: np.random.Generator
) -> tuple[Array, Array, float]:
    """Run a chain from each standard point, for at least some moves, of which the first third tune the step.

    Returns the later states, the gradients at them, and the least effective size of any number.
    """

    def with_gradients(z: Array) -> tuple[Array, Array]:
        logs, gradients = density.with_gradients(about.at(z))
        return logs, gradients @ about.axes

    (logs, gradients), step, states, effective = with_gradients(z), 1.5 / z.shape[1] ** 0.25, [], 0.0
    kept_gradients = []
    for move in range(MOST_MOVES):
        # Steps of many lengths let a chain into, and out of, places that are narrower than the rest.
        lengths = step * np.exp(rng.uniform(-1, 0.3, (len(z), 1)))
        momenta, there, slopes = rng.standard_normal(z.shape), z, gradients
        energy = (momenta**2).sum(1) / 2 - logs
        for _ in range(leaps := min(math.ceil(2.2 / step), MOST_LEAPS)):
            momenta = momenta + lengths / 2 * slopes
            there = there + lengths * momenta
            reached, slopes = with_gradients(there)
            momenta = momenta + lengths / 2 * slopes
        chances = np.nan_to_num(np.exp(np.minimum(energy - (momenta**2).sum(1) / 2 + reached, 0)))
        moves = rng.random(len(z)) < chances
        logs = np.where(moves, reached, logs)
        z, gradients = np.where(moves[:, None], there, z), np.where(moves[:, None], slopes, gradients)
        if move < least // 3:
            step *= math.exp(2 * (chances.mean() - 0.8))
            continue
        states.append(about.at(z))
        kept_gradients.append(gradients)
        if move + 1 >= least or density.affordable < 0:
            effective = float(np.nan_to_num(effective_size(np.array(states))).min())
            if effective >= ENOUGH_BY_MOVE * least or density.affordable < len(z) * (
                WORK_OF_GRADIENT * leaps + len(states)
            ):
                break
    every = -math.ceil(len(states) * len(z) / MOST_POINTS)
    return np.concatenate(states[::every]), np.concatenate(kept_gradients[::every]), effective
