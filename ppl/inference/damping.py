"""Shorter steps for blocks whose update may overshoot.

The members of a split block all step at once, each as if the others stood still. A block under quadrature takes a
Newton step. Either may lower the ELBO, and then only part of the step is taken.
"""

from __future__ import annotations

import math
from contextlib import suppress
from functools import partial
from typing import Any

from ppl.blocks.base.factor import Factor, Improper, Natural, Score
from ppl.codegen.runtime.tiles import Tile
from ppl.codegen.runtime.updates import Update, coordinate_update
from ppl.inference.problem import Factors, Problem
from ppl.ir.statistics import DeviationOf

SHORTEST_STEP, RECOVERY = 2.0**-30, 1.3
# A step goes back only slowly to a length that failed, since extrapolation needs steps that are alike.
FORGETTING = 1.02


def blended(old: Natural | None, new: Natural, step: float) -> Natural:
    """Go a step of the way from one natural parameter to another. About its own mean, the old one has no gradient."""
    if step == 1:
        return new
    return {
        key: step * value
        if isinstance(key, DeviationOf)
        else value
        if old is None
        else step * value + (1 - step) * old[key]
        for key, value in new.items()
    }


class Damper:
    """A damper runs sweeps in which the blocks that may overshoot take only the fraction `step` of their update."""

    def __init__(self, problem: Problem, held: frozenset[str] = frozenset()) -> None:
        # Draws and hard assignments have no half step. Their members take turns instead.
        unknowns = ((block, unknown) for block in problem.analysis.blocks for unknown in block.unknowns)
        in_turns = {block.name for block, u in unknowns if u.is_drawn or (u.is_point and u.is_selector)}
        self.problem, self.held, self.names = problem, held, problem.analysis.overshooting - held - in_turns
        self.step, self._ceiling = 1.0, math.inf
        self._kept: dict[str, Natural] = {}
        self._tried: dict[str, Natural] = {}

    @property
    def can_overshoot(self) -> bool:
        return bool(self.names) and self.step >= SHORTEST_STEP

    def sweep(self, q: Factors, local_steps: int, update: Update = coordinate_update) -> tuple[Factors, Score]:
        """Sweep with the present step. Once the step is too short to matter, the blocks stand still."""
        held = self.held | self.names if self.step < SHORTEST_STEP else self.held
        return self.problem.sweep(q, held, partial(self._damped, update), local_steps)

    def _damped(self, update: Update, name: str, factor: Factor, natural: Natural, tile: Tile | None = None) -> Factor:
        if name not in self.names:
            return update(name, factor, natural, tile)
        block = self.problem.plan.blocks[name]
        if block.anchored or not all(unknown.is_point for unknown in block.unknowns):
            self._tried[name] = blended(self._kept.get(name), natural, self.step)
            return update(name, factor, self._tried[name], tile)
        # A point's objective need not be concave, so it is its value that takes the shorter step.
        here, there = factor.coordinates(), update(name, factor, natural, tile).coordinates()
        return factor.moved({key: here[key] + self.step * (there[key] - here[key]) for key in here})

    def memory(self) -> dict[str, Any]:
        return {"step": self.step, "_ceiling": self._ceiling, "_kept": self._kept}

    def recall(self, memory: dict[str, Any]) -> None:
        vars(self).update(memory)

    def keep(self) -> None:
        """Note that the last sweep was kept, and let the step grow back."""
        self._kept, self._ceiling = dict(self._tried), self._ceiling * FORGETTING
        self.step = min(1.0, max(self.step, 64 * SHORTEST_STEP) * RECOVERY, self._ceiling)

    def shorten(self) -> None:
        """Note that the last sweep lowered the ELBO."""
        self.step /= 2 if self.step > 1 / 16 else 8
        self._ceiling = max(self.step, 1 / 16)

    def first_sweep(self, q: Factors, local_steps: int, update: Update = coordinate_update) -> tuple[Factors, Score]:
        """Sweep with no earlier ELBO to compare with, shortening the step for as long as that helps."""
        best: tuple[Factors, Score] | None = None
        naturals: dict[str, Natural] = {}
        # With no earlier factor to blend with, only a step along a gradient or from a point can be shortened.
        blocks = (self.problem.plan.blocks[name] for name in self.names)
        can_shorten = any(block.anchored or all(u.is_point for u in block.unknowns) for block in blocks)
        while self.can_overshoot:
            with suppress(Improper):
                tried = self.sweep(q, local_steps, update)
                if best and not tried[1].elbo > best[1].elbo:
                    break
                best, naturals = tried if math.isfinite(tried[1].elbo) else None, dict(self._tried)
            if not can_shorten:
                break
            self.step /= 4
        self.step, self._tried = 1.0, naturals
        return best or self.sweep(q, local_steps, update)
