"""Running a rival of the best fit so far, for as long as it might overtake it."""

from __future__ import annotations

import math

from ppl.inference.cavi import CoordinateAscent
from ppl.inference.problem import Problem
from ppl.inference.stopping import iterate

# A rival gets no more sweeps than this.
MOST_SWEEPS = 60
# A rival is given up once this many times the gain of its last two sweeps would not do.
OPTIMISM = 6.0


def resolution(problem: Problem) -> float:
    """Return the gain, in nats, that is too small to matter when optima are compared."""
    return max(0.1, 1e-5 * problem.observations)


def recent_gain(ascent: CoordinateAscent) -> float:
    """Return the gain of the last two sweeps. It is infinite while the gains grow, as they do off a saddle point."""
    if len(ascent.history) < 3:
        return math.inf
    first, second, third = ascent.history[-3:]
    return math.inf if third - second > max(second - first, resolution(ascent.problem) / 100) else third - first


def has_settled(ascent: CoordinateAscent, most: int = MOST_SWEEPS) -> bool:
    """Say whether an ascent is near enough to its maximum, or has run long enough, to be compared with others."""
    return len(ascent.history) >= most or not recent_gain(ascent) > resolution(ascent.problem)


def is_ready_for_search(ascent: CoordinateAscent) -> bool:
    """Say whether a first ascent is close enough to its maximum to set the ELBO that all rivals must beat."""
    return len(ascent.history) >= MOST_SWEEPS or not recent_gain(ascent) > resolution(ascent.problem) / 10


def chase(ascent: CoordinateAscent, target: float = -math.inf, most: int = MOST_SWEEPS) -> CoordinateAscent:
    """Sweep until the ascent has settled, or has no hope of passing the `target` ELBO."""

    def is_running(*_: object) -> bool:
        is_hopeless = ascent.score.elbo + OPTIMISM * recent_gain(ascent) < target
        return not is_hopeless and not has_settled(ascent, most)

    if is_running():
        iterate(lambda *_: ascent.step(), None, is_running, most)
    return ascent
