"""Weighted points for a g of a few numbers, from the values of L(g) alone: its mode, and then importance sampling."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppl.inference.refine.density import Density
from ppl.inference.refine.importance import Effort, WeightedPoints, weighted_points
from ppl.inference.refine.laplace import Gaussian, ModeSearch, stencil
from ppl.inference.refine.profiles import profiles_of, upright
from ppl.numerics.arrays import Array

SEARCH = ModeSearch(0.5, (27, 9, 3, 1, 0.3, 0.1, 0.02, 0.002), shortest_step=1.0, most_rescaling=1.8, most_rounds=60)
USUAL, USUAL_ROUNDS = slice(2, 5), 3
# The points are to be worth between these many independent draws: more where they cost less than `SPARE_WORK` in all.
FEWEST_EFFECTIVE, MOST_EFFECTIVE, SPARE_WORK = 160, 2000, 3e6
# Rounds are added until no sd of g has a larger relative error than this, as long as they cost less than this in all.
SD_ERROR, SD_WORK = 0.035, 2e7
FEWEST_BY_AXIS, DEAR_WORK = 15, 1e8
# Further than this from its mode, in its log, a scale leaves the rest with no digits.
FURTHEST_LOG = 15.0
# One step of the search moves a log by at most this.
LONGEST_LOG = 5.0


def least_points(size: int) -> float:
    """About how many points the cheapest result takes."""
    return USUAL_ROUNDS * len(stencil(size)) + 2 * FEWEST_BY_AXIS * size


def points_by_value(density: Density, start: Gaussian, seed: int) -> WeightedPoints | None:
    """Return points for q(g), or `None` if L(g) has no clear peak."""
    size = len(start.centre)
    density.start_from(start.centre)
    if not size:
        return replace(WeightedPoints.of(start.centre[None], density.kept(start.centre[None])), effective=np.inf)

    centre, height = start.centre, -np.inf

    def searched(points: Array) -> Array:
        """Each round begins with a stencil, and then tries steps from its centre: the usual ones, and then others."""
        nonlocal centre, height
        if len(points) != len(SEARCH.lengths):
            density.start_from(centre := points[0])
            height = (logs := density.logs(points))[0]
            return logs
        points = np.where(density.coordinates.is_log & (abs(points - centre) > LONGEST_LOG), np.nan, points)
        logs = np.full(len(points), -np.inf)
        logs[USUAL] = density.logs(points[USUAL])
        if not logs.max() > height or logs.argmax() == USUAL.start:
            others = slice(USUAL.start) if logs.max() > height else slice(USUAL.stop, None)
            logs[others] = density.logs(points[others])
        return logs

    rounds = min(SEARCH.most_rounds, int(density.affordable / len(stencil(size))))
    about, has_converged = replace(SEARCH, most_rounds=rounds).run(searched, start)
    if not has_converged:
        return None
    density.start_from(about.centre)
    spread = 5 * np.linalg.norm(about.axes, axis=1)
    reach = np.where(density.coordinates.is_log, np.maximum(FURTHEST_LOG, spread), np.inf)

    def within(points: Array) -> Array:
        return np.where(np.abs(points - about.centre) <= reach, points, np.nan)

    about = upright(about)
    profiles = profiles_of(lambda points: density.described(within(points)), about)

    # Sobol points are worth more than their number, so where they are dear a few dozen for each axis will do.
    fewest = np.clip(
        DEAR_WORK / density.solver.work, FEWEST_BY_AXIS * size, max(FEWEST_EFFECTIVE, FEWEST_BY_AXIS * size)
    )
    enough = float(np.clip(SPARE_WORK / density.solver.work, fewest, MOST_EFFECTIVE))
    each_round = 2 ** round(np.log2(max(enough / 2, 16 * size)))
    most = int(min(density.affordable, 12 * enough + size**2))
    effort = Effort(each_round, enough, most, SD_ERROR, int(min(most, max(enough, SD_WORK / density.solver.work))))
    found = weighted_points(lambda points: density.kept(within(points)), density.values, about, profiles, effort, seed)
    return found if found.effective >= min(fewest, FEWEST_EFFECTIVE) / 2 else None
