"""One run of coordinate ascent, a sweep at a time."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from ppl.factors.base import Improper, Score
from ppl.inference.problem import Factors, Problem
from ppl.inference.stopping import remaining_gain, rounding

# How often local blocks alternate in a pass: from a fresh start, and from where they were.
FRESH_STEPS, WARM_STEPS = 10, 3
# Fresh starts end once a sweep gains less than this for each observation.
STALLED = 2e-4
MOST_HALVINGS = 12


class Ascent:
    """The bound never falls: a sweep that would lower it is dropped, and the next is taken more carefully.

    Two things make a sweep bolder than plain coordinate ascent. Local blocks start afresh, so that a row is not held
    by an early choice, until that stops paying. After that, factors carry on in the direction that they last moved.
    """

    def __init__(
        self, problem: Problem, q: Factors, held: frozenset[str] = frozenset(), fresh: Factors | None = None
    ) -> None:
        self.problem, self.q, self.held = problem, q, held
        self.fresh = dict(fresh or {})
        """Where local blocks start each sweep, while they do."""
        self.score = Score(-math.inf, q)
        self.history: list[float] = []
        self.passes = 0
        """Sweeps run, the dropped ones included."""
        self._observations = problem.observations
        self._previous, self._dropped, self._streak, self._settled = q, q, 0, 0
        blocks, coupled = (
            [block for block in problem.analysis.blocks if block.name not in held],
            problem.analysis.coupled,
        )
        self._split = frozenset(block.name for block in blocks if block.split)
        # A block that is solved before anything reads it gains nothing from being moved.
        self._moving = [
            block.name
            for position, block in enumerate(blocks)
            if block.split or any(coupled(block, earlier) for earlier in blocks[:position])
        ]
        self._moving = [name for name in self._moving if name not in problem.plan.transient]

    @property
    def remaining(self) -> float:
        """The gain that is estimated to be left."""
        if self.fresh:
            return math.inf
        return remaining_gain(self.history[self._settled :], rounding(self.score.bound, self._observations))

    def step(self) -> None:
        if self.fresh:
            before = self.score.bound
            self.problem.data.local_steps = FRESH_STEPS
            kept = self._attempt({**self.q, **self.fresh}, bold=bool(self.history))
            if not kept or self.score.bound - before < STALLED * self._observations:
                self.fresh, self._streak, self._settled = {}, 0, len(self.history) - 1
            if kept:
                return
        self.problem.data.local_steps = WARM_STEPS
        if self._streak >= 3 and self._attempt(self._carried_on(), bold=True):
            return
        if self._attempt(self.q, bold=bool(self._split and self.history)):
            return
        # The copies of a split block all step at once, each as if the others stood still, and can overshoot.
        overshot = self._dropped
        for halvings in range(1, MOST_HALVINGS):
            if self._attempt(_along(self.q, overshot, 0.5**halvings, self._split), bold=True, held=self._split):
                return
        self._attempt(self.q, bold=False, held=self._split)

    def _attempt(self, q: Factors, bold: bool, held: frozenset[str] = frozenset()) -> bool:
        self.passes += 1
        try:
            following, score = self.problem.sweep(q, self.held | held)
        except Improper:
            if not bold:
                raise
            following, score = q, Score(math.nan, q)
        if bold and not score.bound >= self.score.bound:
            self._streak, self._dropped = 0, following
            return False
        self._previous, self.q, self.score, self._streak = self.q, following, score, self._streak + 1
        self.history.append(score.bound)
        return True

    def _carried_on(self) -> Factors:
        """Nesterov's momentum, in each factor's own coordinates."""
        return _along(self.q, self._previous, -(self._streak - 2) / (self._streak + 1), self._moving)


def _along(start: Factors, end: Factors, share: float, names: Iterable[str]) -> Factors:
    """These factors moved a share of the way towards others."""
    q = dict(start)
    for name in names:
        with suppress(np.linalg.LinAlgError):
            here, there = start[name].coordinates(), end[name].coordinates()
            q[name] = start[name].moved({key: here[key] + share * (there[key] - here[key]) for key in here})
    return q
