"""Clocks for `ppl` and its peers: a sweep, a whole fit, and the time to reach a score.

A whole fit is timed from declaring the model, so it pays for its derivation. No side pays for loading its code.
"""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any, TypeVar
from unittest import mock

import numpy as np

import ppl
from ppl.inference.problem import Problem

Result = TypeVar("Result")
MOST_REPEATS, SECONDS_TO_REPEAT = 5, 2.0


class Laps:
    """Call it at the end of each sweep."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def __call__(self, *progress: object) -> None:
        self.ends.append(perf_counter())

    @property
    def sweep(self) -> float:
        """The median time from the end of one sweep to the end of the next."""
        return float(np.median(np.diff(self.ends)))


@dataclass(frozen=True)
class Mark:
    """Where a run stands after some sweeps. A lower loss is better."""

    seconds: float
    sweeps: int
    loss: float


class Stopwatch:
    """Scores a peer after each sweep, with the clock stopped meanwhile. It starts as it is made."""

    def __init__(self) -> None:
        self.marks: list[Mark] = []
        self._start = perf_counter()

    def mark(self, loss: Callable[[], float]) -> None:
        seconds = perf_counter() - self._start
        self.marks.append(Mark(seconds, len(self.marks) + 1, loss()))
        self._start = perf_counter() - seconds

    @property
    def least(self) -> float:
        return min(mark.loss for mark in self.marks)

    def reaching(self, goal: float) -> Mark:
        """The first to do so. With a goal a little above `least`, a plateau costs the peer nothing."""
        return next(mark for mark in self.marks if mark.loss <= goal)


def followed_by(step: Callable[..., Result], callback: Callable[[], object]) -> Callable[..., Result]:
    """A stand-in for a method that has no callback of its own, such as the one that ends a peer's sweep."""

    def both(*arguments: Any, **keywords: Any) -> Result:
        try:
            return step(*arguments, **keywords)
        finally:
            callback()

    return both


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    """The seconds that `work` takes, and its result. Short work is repeated, and its least time counts."""
    times: list[float] = []
    while len(times) < MOST_REPEATS and sum(times) < SECONDS_TO_REPEAT:
        start = perf_counter()
        result = work()
        times.append(perf_counter() - start)
    return min(times), result


def time_sweeps(model: ppl.Model, data: Any, sweeps: int, **options: Any) -> tuple[float, ppl.Fit]:
    """The seconds that a sweep takes, and the fit after `sweeps` of them."""
    laps = Laps()
    fit = model.fit(data, max_sweeps=sweeps, tol=0, callback=laps, progress=False, **options)
    return laps.sweep, fit


def time_fit(declare: Callable[[], ppl.Model], data: Any, **options: Any) -> tuple[float, ppl.Fit]:
    """The seconds that a whole fit takes, and the fit."""
    declare().fit(data, progress=False, **options | {"max_sweeps": 2, "tol": 0})  # loads the kernels
    return timed(lambda: declare().fit(data, progress=False, **options))


@dataclass(frozen=True)
class Pass:
    """The last pass over the data that a sweep made."""

    count: int
    clock: float
    bound: float


def trace(fit: Callable[..., ppl.Fit], **options: Any) -> list[Pass]:
    """A fit, sweep by sweep. The count includes the passes of the start, and those whose result was rejected."""
    run: list[Pass] = []
    count = 0

    def add_one() -> None:
        nonlocal count
        count += 1

    with mock.patch.object(Problem, "sweep", followed_by(Problem.sweep, add_one)):
        fit(callback=lambda progress: run.append(Pass(count, perf_counter(), progress.elbo)), **options)
    return run


class _Reached(Exception):
    """Ends a fit from its callback."""


def time_to_reach(
    goal: float,
    loss: Callable[[ppl.Fit], float],
    declare: Callable[[], ppl.Model],
    data: Any,
    most_sweeps: int = 200,
    **options: Any,
) -> Mark:
    """A whole fit with the fewest sweeps, to a tenth, that bring `loss` down to `goal`. A miss takes for ever."""
    options, losses = options | {"tol": 0, "progress": False}, {}

    def check(progress: Any) -> None:
        if progress.sweep >= 1.1 * max(losses, default=0):
            losses[progress.sweep] = loss(progress.fit())
            if losses[progress.sweep] <= goal:
                raise _Reached

    with contextlib.suppress(_Reached):
        declare().fit(data, max_sweeps=most_sweeps, callback=check, **options)
    sweeps = min(losses, key=losses.__getitem__)
    if losses[sweeps] > goal:
        return Mark(math.inf, sweeps, losses[sweeps])
    seconds, fit = timed(lambda: declare().fit(data, max_sweeps=sweeps, **options))
    return Mark(seconds, sweeps, loss(fit))
