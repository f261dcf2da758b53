"""Coordinate ascent variational inference, CAVI (Bishop, 2006, section 10.1; Blei, Kucukelbir and McAuliffe, 2017).

Each block in turn takes the factor that maximises the ELBO while the others stay as they are:

    log q(x) = E[log p(x | everything else)] + constant,

with the expectation under the other factors. A sweep does that once for every block, so the ELBO never falls.
`PlainAscent` is that algorithm and no more. `CoordinateAscent` adds what makes it quicker, and keeps it safe.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Self

from ppl.blocks.base.factor import Improper, Score
from ppl.inference.accelerators import ACCELERATORS, Accelerator
from ppl.inference.boundary import Resolution
from ppl.inference.damping import Damper
from ppl.inference.problem import Factors, Problem
from ppl.inference.stopping import iterate, remaining_gain, rounding
from ppl.ir.statistics import ENTROPY

# How often the local blocks of a tile alternate in a sweep: from a fresh start, and from where they were.
FRESH_STEPS, WARM_STEPS = 10, 3
# Fresh starts end once a sweep gains less than this for each observation.
STALLED = 2e-4


class PlainAscent:
    """Coordinate ascent from the factors `q`, a sweep at a time. The blocks named in `held` are not updated."""

    def __init__(self, problem: Problem, q: Factors, held: frozenset[str] = frozenset()) -> None:
        self.problem, self.q, self.held = problem, q, held
        self.score = Score(-math.inf, q)
        """The latest ELBO, with the factors that it was taken at."""
        self.history: list[float] = []
        """The ELBO after each sweep."""
        self._observations = problem.observations

    def step(self) -> None:
        """Update each block once."""
        self._keep(*self._sweep(self.q))

    def run(self, sweeps: int, tolerance: float = 0.0) -> Self:
        """Go on until no more than `tolerance` nats are left to gain, or there have been this many sweeps in all."""
        if self.remaining > tolerance:
            iterate(lambda *_: self.step(), None, lambda *_: self.remaining > tolerance, sweeps - len(self.history))
        return self

    @property
    def remaining(self) -> float:
        """The gain in the ELBO that is estimated to be left, in nats."""
        return remaining_gain(self.history, rounding(self.score.elbo, self._observations))

    def _sweep(self, q: Factors, local_steps: int = WARM_STEPS) -> tuple[Factors, Score]:
        return self.problem.sweep(q, self.held, local_steps=local_steps)

    def _keep(self, q: Factors, score: Score) -> None:
        self.q, self.score = q, score
        self.history.append(score.elbo)


class CoordinateAscent(PlainAscent):
    """Coordinate ascent that first tries bolder sweeps, and drops any sweep that would lower the ELBO.

    - Local blocks start each sweep afresh, so that no row is held by an early choice, until that stops paying.
    - After that, accelerators propose a start for the sweep that is further on than where the last one ended.
    - A block whose update is not an exact maximum may overshoot, and then its step is damped.
    """

    def __init__(
        self, problem: Problem, q: Factors, held: frozenset[str] = frozenset(), fresh: Factors | None = None
    ) -> None:
        super().__init__(problem, q, held)
        self.fresh = dict(fresh or {})
        """The factors from which local blocks start each sweep, for as long as they start afresh."""
        self.passes = 0
        """The number of sweeps that have been run, the dropped ones included."""
        self._accelerators = [kind(problem, held) for kind in ACCELERATORS]
        self._damper, self._resolution = Damper(problem, held), Resolution(problem, q)
        self._settled = 0
        """The sweep at which fresh starts ended."""
        self._is_warm = False
        """Whether the accelerators have seen the last sweep begin."""

    def step(self) -> None:
        if self.fresh and self._step_afresh():
            return
        start = self._accelerated_step() or self._damped_step()
        for accelerator in self._accelerators:
            accelerator.began(start)
        self._is_warm = True

    @property
    def remaining(self) -> float:
        if self.fresh:
            return math.inf
        return remaining_gain(self.history[self._settled :], rounding(self.score.elbo, self._observations))

    def follow(self, earlier: CoordinateAscent) -> None:
        """Take over from an ascent that ended lower. The whole of this one becomes one more entry of its history."""
        self.history, self.passes = [*earlier.history, self.score.elbo], earlier.passes + self.passes
        self._settled = len(earlier.history)

    def _step_afresh(self) -> bool:
        """Try a sweep in which the local blocks forget where they were, and return whether it was kept."""
        before = self.score.elbo
        is_kept = self._attempt({**self.q, **self.fresh}, FRESH_STEPS)
        if not is_kept or self.score.elbo - before < STALLED * self._observations:
            self.fresh, self._settled = {}, len(self.history) - 1
        return is_kept

    def _accelerated_step(self) -> Factors | None:
        """Try the accelerators' proposals, boldest first, and return the start of the sweep that was kept, if any."""
        proposals = list[tuple[Factors, Accelerator]]()
        for accelerator in self._accelerators if self._is_warm else ():
            if bolder := accelerator.proposal(self.q, proposals[-1][0] if proposals else self.q):
                proposals.append((bolder, accelerator))
        for start, accelerator in reversed(proposals):
            if self._attempt(start):
                return start
            accelerator.failed()
        return None

    def _damped_step(self) -> Factors:
        """Shorten the step until the ELBO does not fall, and return the start. With no overshooting it is plain."""
        start = self.q
        while self._damper.can_overshoot:
            if self._attempt(start):
                return start
            self._damper.shorten()
        super().step()
        return start

    def _attempt(self, q: Factors, local_steps: int = WARM_STEPS) -> bool:
        """Sweep from these factors, and keep the result if it is the first or the ELBO has not fallen."""
        try:
            following, score = self._sweep(q, local_steps)
        except Improper:
            if not self.history:
                raise
            return False
        if is_kept := not self.history or self.score.elbo <= score.elbo < math.inf:
            self._keep(following, score)
        return is_kept

    def _sweep(self, q: Factors, local_steps: int = WARM_STEPS) -> tuple[Factors, Score]:
        self.passes += 1
        following, score = self._damper.sweep(q, local_steps) if self.history else self._first_sweep(q, local_steps)
        self._resolution.check(following)
        return following, score

    def _first_sweep(self, q: Factors, local_steps: int) -> tuple[Factors, Score]:
        """A score taken part way through may read a start that has no spread. That is no ELBO, so it sweeps again."""
        following, score = self._damper.first_sweep(q, local_steps)
        blocks = self.problem.analysis.blocks
        spread = (block.name for block in blocks if not any(u.is_point or u.is_selector for u in block.unknowns))
        unsolved = (q[name] for name in spread if name not in self.held and score.q[name] is q[name])
        if any(factor.arrays and not factor.expect(ENTROPY).any() for factor in unsolved):
            return self._damper.first_sweep({**following, **self.fresh}, local_steps)
        return following, score

    def _keep(self, q: Factors, score: Score) -> None:
        super()._keep(q, score)
        self._damper.keep()

    def state(self) -> dict[str, Any]:
        """Return all that one step hands to the next, as plain data for a checkpoint."""
        return {
            "factors": [self.problem.packed(q) for q in (self.q, self.fresh, self.score.q)],
            "held": sorted(self.held),
            "own": {name: getattr(self, name) for name in ("history", "passes", "_settled", "_is_warm")},
            "damper": self._damper.memory(),
            "accelerators": [each.memory() for each in self._accelerators],
        }

    @classmethod
    def resumed(cls, problem: Problem, state: Mapping[str, Any]) -> Self:
        """Return an ascent that goes on from a `state`, with the very steps that would have followed."""
        q, fresh, scored = map(problem.unpacked, state["factors"])
        ascent = cls(problem, q, frozenset(state["held"]), fresh)
        vars(ascent).update(state["own"])
        ascent.score = Score(ascent.history[-1], scored)
        ascent._damper.recall(state["damper"])
        for accelerator, memory in zip(ascent._accelerators, state["accelerators"], strict=True):
            accelerator.recall(memory)
        return ascent
