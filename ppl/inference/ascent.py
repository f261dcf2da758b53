"""One run of coordinate ascent, a sweep at a time."""

from __future__ import annotations

import math

import numpy as np

from ppl.factors.base import Improper, Score
from ppl.inference.problem import Factors, Problem
from ppl.inference.stopping import remaining_gain, rounding

# How often local blocks alternate in a pass: from a fresh start, and from where they were.
FRESH_STEPS, WARM_STEPS = 10, 3
# Fresh starts end once a sweep gains less than this for each observation.
STALLED = 2e-4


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
        self._previous, self._streak, self._settled = q, 0, 0
        kept = (name for name in q if name not in held and name not in problem.plan.transient)
        self._moving = list(kept)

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
        if self._streak < 3 or not self._attempt(self._carried_on(), bold=True):
            self._attempt(self.q, bold=False)

    def _attempt(self, q: Factors, bold: bool) -> bool:
        self.passes += 1
        try:
            following, score = self.problem.sweep(q, self.held)
        except Improper:
            if not bold:
                raise
            following, score = q, Score(math.nan, q)
        if bold and not score.bound >= self.score.bound:
            self._streak = 0
            return False
        self._previous, self.q, self.score, self._streak = self.q, following, score, self._streak + 1
        self.history.append(score.bound)
        return True

    def _carried_on(self) -> Factors:
        """Nesterov's momentum, in each factor's own coordinates."""
        momentum, q = (self._streak - 2) / (self._streak + 1), dict(self.q)
        for name in self._moving:
            try:
                now, before = self.q[name].coordinates(), self._previous[name].coordinates()
            except np.linalg.LinAlgError:
                continue
            q[name] = q[name].moved({key: now[key] + momentum * (now[key] - before[key]) for key in now})
        return q
