"""Shorter steps for blocks whose update may overshoot.

The copies of a split block all step at once, each as if the others stood still. A block under quadrature takes a Newton
step. Either may lower the bound, and then only part of the step is taken.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from ppl.blocks.base.factor import Factor, Improper, Natural, Score
from ppl.inference.adjusted import Adjusted, blended
from ppl.inference.problem import Factors, Problem

SHORTEST_STEP, RECOVERY = 2.0**-30, 1.3
# A step goes back only slowly to a length that failed, since extrapolation needs steps that are alike.
FORGETTING = 1.02


@dataclass(frozen=True, kw_only=True)
class _PartWay(Adjusted):
    """A point's objective need not be concave, so it is its value that takes the shorter step."""

    step: float

    def updated(self, natural: Natural) -> Factor:
        here, there = self.plain.coordinates(), self.plain.updated(natural).coordinates()
        return self.plain.moved({key: here[key] + self.step * (there[key] - here[key]) for key in here})


class Damper:
    def __init__(self, problem: Problem, held: frozenset[str] = frozenset()) -> None:
        # Draws and hard assignments have no half step. Their copies take turns instead.
        unknowns = ((block, unknown) for block in problem.analysis.blocks for unknown in block.unknowns)
        in_turns = {block.name for block, u in unknowns if u.is_drawn or (u.is_point and u.is_selector)}
        self.problem, self.held, self.names = problem, held, problem.analysis.overshooting - held - in_turns
        self.step, self._ceiling = 1.0, math.inf
        self._kept: dict[str, Natural] = {}
        self._tried: dict[str, Natural] = {}

    @property
    def can_overshoot(self) -> bool:
        return bool(self.names) and self.step >= SHORTEST_STEP

    def sweep(self, q: Factors) -> tuple[Factors, Score]:
        """Once the step is too short to matter, the blocks stand still."""
        if self.step < SHORTEST_STEP:
            return self.problem.sweep(q, self.held | self.names)
        return self.problem.sweep({**q, **{name: self._damped(name, q[name]) for name in self.names}}, self.held)

    def _damped(self, name: str, factor: Factor) -> Factor:
        block = self.problem.plan.blocks[name]
        if block.anchored or not all(unknown.is_point for unknown in block.unknowns):
            return Adjusted.by(partial(self._shortened, name), factor)
        blank = _PartWay(
            batch_axes=factor.batch_axes, shape=factor.shape, blanks={"plain": factor}, adjust=dict, step=self.step
        )
        return blank.of(plain=factor)

    def _shortened(self, name: str, natural: Natural) -> Natural:
        self._tried[name] = blended(self._kept.get(name), natural, self.step)
        return self._tried[name]

    def memory(self) -> dict[str, Any]:
        return {"step": self.step, "_ceiling": self._ceiling, "_kept": self._kept}

    def recall(self, memory: dict[str, Any]) -> None:
        vars(self).update(memory)

    def keep(self) -> None:
        self._kept, self._ceiling = dict(self._tried), self._ceiling * FORGETTING
        self.step = min(1.0, max(self.step, 64 * SHORTEST_STEP) * RECOVERY, self._ceiling)

    def shorten(self) -> None:
        self.step /= 2 if self.step > 1 / 16 else 8
        self._ceiling = max(self.step, 1 / 16)

    def first_sweep(self, q: Factors) -> tuple[Factors, Score]:
        """With no earlier bound to compare with, shorten the step for as long as that helps."""
        best: tuple[Factors, Score] | None = None
        naturals: dict[str, Natural] = {}
        while self.can_overshoot:
            with suppress(Improper):
                tried = self.sweep(q)
                if best and not tried[1].bound > best[1].bound:
                    break
                best, naturals = tried if math.isfinite(tried[1].bound) else None, dict(self._tried)
            self.step /= 4
        self.step, self._tried = 1.0, naturals
        return best or self.sweep(q)
