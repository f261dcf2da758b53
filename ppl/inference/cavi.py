"""One run of coordinate ascent, a sweep at a time."""

from __future__ import annotations

import math
from typing import Any

from ppl.blocks.base.factor import Improper, Score
from ppl.inference.accelerators import ACCELERATORS, Accelerator
from ppl.inference.boundary import Resolution
from ppl.inference.damping import Damper
from ppl.inference.problem import Factors, Problem
from ppl.inference.stopping import remaining_gain, rounding
from ppl.ir.statistics import ENTROPY

# How often local blocks alternate in a pass: from a fresh start, and from where they were.
FRESH_STEPS, WARM_STEPS = 10, 3
# Fresh starts end once a sweep gains less than this for each observation.
STALLED = 2e-4


class CoordinateAscent:
    """The bound never falls: a sweep that would lower it is dropped, and the next is taken more carefully.

    Two things make a sweep bolder than plain coordinate ascent. Local blocks start afresh, so that a row is not held
    by an early choice, until that stops paying. After that, accelerators propose where each sweep starts.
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
        self._observations, self._settled, self._damper = problem.observations, 0, Damper(problem, held)
        self._accelerators = [kind(problem, held) for kind in ACCELERATORS]
        self._is_warm = False
        """Whether the accelerators have seen the last sweep begin."""
        self._resolution = Resolution(problem, q)

    @property
    def remaining(self) -> float:
        """The gain that is estimated to be left."""
        if self.fresh:
            return math.inf
        return remaining_gain(self.history[self._settled :], rounding(self.score.bound, self._observations))

    def step(self) -> None:
        if self.fresh and self._afresh():
            return
        starts = list[tuple[Factors, Accelerator]]()
        for accelerator in self._accelerators if self._is_warm else ():
            if bolder := accelerator.proposal(self.q, starts[-1][0] if starts else self.q):
                starts.append((bolder, accelerator))
        while starts and not self._attempt(starts[-1][0]):
            starts.pop()[1].failed()
        start = starts[-1][0] if starts else self.q
        while not starts and not self._attempt(start, is_safe=not self._damper.can_overshoot):
            self._damper.shorten()
        for accelerator in self._accelerators:
            accelerator.began(start)
        self._is_warm = True

    def memory(self) -> dict[str, Any]:
        """All that it carries from one step to the next, besides `q`, `score` and `fresh`, as plain data."""
        own = {name: getattr(self, name) for name in ("history", "passes", "_settled", "_is_warm")}
        return own | {"damper": self._damper.memory(), "accelerators": [each.memory for each in self._accelerators]}

    def recall(self, memory: dict[str, Any]) -> None:
        """Go on from `memory()`, with the very steps that would have followed."""
        own = dict(memory)
        self._damper.recall(own.pop("damper"))
        for accelerator, remembered in zip(self._accelerators, own.pop("accelerators"), strict=True):
            accelerator.memory = remembered
        vars(self).update(own)

    def run(self, sweeps: int) -> CoordinateAscent:
        while len(self.history) < sweeps and self.remaining > 0:
            self.step()
        return self

    def _afresh(self) -> bool:
        before = self.score.bound
        kept = self._attempt({**self.q, **self.fresh}, local_steps=FRESH_STEPS)
        if not kept or self.score.bound - before < STALLED * self._observations:
            self.fresh, self._settled = {}, len(self.history) - 1
        return kept

    def _first_sweep(self, q: Factors, local_steps: int) -> tuple[Factors, Score]:
        """A score taken part way through may read a start that has no spread. That is no bound, so it sweeps again."""
        following, score = self._damper.first_sweep(q, local_steps)
        spread = (
            b.name for b in self.problem.analysis.blocks if not any(u.is_point or u.is_selector for u in b.unknowns)
        )
        unsolved = (q[name] for name in spread if name not in self.held and score.q[name] is q[name])
        if any(factor.arrays and not factor.expect(ENTROPY).any() for factor in unsolved):
            return self._damper.first_sweep({**following, **self.fresh}, local_steps)
        return following, score

    def _attempt(self, q: Factors, is_safe: bool = False, local_steps: int = WARM_STEPS) -> bool:
        """Sweep from these factors, and keep the result if the bound has not fallen."""
        is_safe, self.passes = is_safe or not self.history, self.passes + 1
        try:
            following, score = self._damper.sweep(q, local_steps) if self.history else self._first_sweep(q, local_steps)
            self._resolution.check(following)
        except Improper:
            if is_safe:
                raise
            return False
        if not is_safe and not self.score.bound <= score.bound < math.inf:
            return False
        self.q, self.score = following, score
        self.history.append(score.bound)
        self._damper.keep()
        return True
