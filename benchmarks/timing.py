"""Timing sweeps apart from set-up, for `ppl` and for its peers."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

import ppl


class Laps:
    """Call it at the end of each sweep."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def __call__(self, *progress: object) -> None:
        self.ends.append(perf_counter())

    def after(self, step: Callable[..., Any]) -> Callable[..., Any]:
        """`step`, ending a lap as it returns. For a peer that has no callback."""

        def timed(*arguments: Any, **keywords: Any) -> Any:
            result = step(*arguments, **keywords)
            self()
            return result

        return timed

    @property
    def sweep(self) -> float:
        """The median time from the end of one sweep to the end of the next."""
        return float(np.median(np.diff(self.ends)))


class Stopwatch:
    """A fit's callback that scores each sweep, with the clock stopped meanwhile. It starts as it is made."""

    def __init__(self, score: Callable[[ppl.Fit], float]) -> None:
        self.scores: list[tuple[float, float]] = []
        """The seconds up to the end of each sweep, and its score."""
        self._score, self._start = score, perf_counter()

    def __call__(self, progress: Any) -> None:
        seconds = perf_counter() - self._start
        self.scores.append((seconds, self._score(progress.fit())))
        self._start = perf_counter() - seconds


def time_sweeps(model: ppl.Model, data: Any, sweeps: int) -> tuple[float, Any]:
    """The seconds that a sweep takes, and the fit after `sweeps` of them."""
    laps = Laps()
    fit = model.fit(data, max_sweeps=sweeps, tol=0, callback=laps, progress=False)
    return laps.sweep, fit
