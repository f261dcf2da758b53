"""One run of coordinate ascent, a sweep at a time."""

from __future__ import annotations

import math

from ppl.factors.base import Improper, Score
from ppl.inference.extrapolate import Extrapolator, between, coordinates, moved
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
    by an early choice, until that stops paying. After that, a sweep starts from where the factors seem to be heading.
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
        self._observations, self._settled, self._dropped = problem.observations, 0, q
        blocks = [block for block in problem.analysis.blocks if block.name not in held]
        self._split = frozenset(block.name for block in blocks if block.split)
        # A block that is solved before anything reads it gains nothing from being moved.
        read = (b for n, b in enumerate(blocks) if b.split or any(problem.analysis.coupled(b, a) for a in blocks[:n]))
        self._extrapolator = Extrapolator([block.name for block in read if block.name not in problem.plan.transient])

    @property
    def remaining(self) -> float:
        """The gain that is estimated to be left."""
        if self.fresh:
            return math.inf
        return remaining_gain(self.history[self._settled :], rounding(self.score.bound, self._observations))

    def step(self) -> None:
        if self.fresh and self._afresh():
            return
        self.problem.data.local_steps = WARM_STEPS
        while (start := self._extrapolator.proposal(self.q)) and not self._attempt(start):
            self._extrapolator.failed()
        if start or self._attempt(before := self.q, is_safe=not self._split):
            self._extrapolator.record(start or before, self.q)
        else:
            self._damped()

    def _afresh(self) -> bool:
        before, self.problem.data.local_steps = self.score.bound, FRESH_STEPS
        kept = self._attempt({**self.q, **self.fresh})
        if not kept or self.score.bound - before < STALLED * self._observations:
            self.fresh, self._settled = {}, len(self.history) - 1
        return kept

    def _damped(self) -> None:
        """The copies of a split block all step at once, each as if the others stood still, and may overshoot."""
        here, overshot = (coordinates(q, self._split) for q in (self.q, self._dropped))
        self._extrapolator = Extrapolator(self._extrapolator.names)
        for halvings in range(1, MOST_HALVINGS):
            if self._attempt(moved(self.q, between(here, overshot, 0.5**halvings)), held=self._split):
                return
        self._attempt(self.q, is_safe=True, held=self._split)

    def _attempt(self, q: Factors, is_safe: bool = False, held: frozenset[str] = frozenset()) -> bool:
        """Sweep from these factors, and keep the result if the bound has not fallen."""
        is_safe, self.passes = is_safe or not self.history, self.passes + 1
        try:
            following, score = self.problem.sweep(q, self.held | held)
        except Improper:
            if is_safe:
                raise
            following, score = self.q, Score(math.nan, q)
        if not is_safe and not self.score.bound <= score.bound < math.inf:
            self._dropped = following
            return False
        self.q, self.score = following, score
        self.history.append(score.bound)
        return True
