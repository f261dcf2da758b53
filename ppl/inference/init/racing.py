"""Racing several starts. Each runs until it settles or cannot catch up, and the race ends once several agree."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import takewhile

from ppl.inference.boundary import survivors
from ppl.inference.cavi import CoordinateAscent

MOST_RACERS, RACE_SWEEPS = 8, 12
# The attempt that starts in another way than most do. No race ends before it has run.
ODD_ONE = 2
# So many racers whose bounds lie within so many nats of the best end the race.
AGREEING, CLOSE = 3, 0.05
# A racer is given up once this many times the gain that seems left to it would not do.
OPTIMISM = 10.0


def race(racer: Callable[[int], CoordinateAscent], most: int) -> CoordinateAscent:
    bounds: list[float] = []
    by_first_bound: dict[float, CoordinateAscent] = {}

    def run(attempt: int) -> CoordinateAscent:
        ascent = chase(racer(attempt), sweeps=1)
        if (first := _bound(ascent)) not in by_first_bound:
            by_first_bound[first] = chase(ascent, max(bounds, default=-math.inf))
        bounds.append(_bound(by_first_bound[first]))
        return by_first_bound[first]

    def is_open(attempt: int) -> bool:
        return attempt <= ODD_ONE or sum(bound > max(bounds) - CLOSE for bound in bounds) < AGREEING

    return max(survivors(run, takewhile(is_open, range(most))), key=_bound)


def chase(ascent: CoordinateAscent, best: float = -math.inf, sweeps: int = RACE_SWEEPS) -> CoordinateAscent:
    while len(ascent.history) < sweeps:
        if len(ascent.history) >= 3:
            first, second, third = ascent.history[-3:]
            ratio = (third - second) / (second - first) if second > first else 0.0
            left = (third - second) / (1 - ratio) if ratio < 1 else math.inf
            if left < CLOSE / 5 or third + OPTIMISM * left < best:
                break
        ascent.step()
    return ascent


def _bound(ascent: CoordinateAscent) -> float:
    return -math.inf if math.isnan(ascent.score.bound) else ascent.score.bound
