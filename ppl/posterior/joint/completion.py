"""The factors that a fit did not keep, solved again when they are read."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ppl.blocks.base.block import Block
from ppl.blocks.base.factor import Factor, Natural
from ppl.blocks.base.marginals import Marginal
from ppl.blocks.enumerated.factor import EnumeratedFactor
from ppl.codegen.runtime.tiles import Tile
from ppl.codegen.runtime.updates import Update, coordinate_update
from ppl.inference.problem import Solution
from ppl.inference.run import running
from ppl.ir.statistics import IndicatorOf

# The most joint probabilities that are held at once on the way to a marginal.
MOST_JOINT = 2**18


@dataclass(frozen=True)
class Completion:
    solution: Solution
    block: Block

    def __call__(self) -> Factor:
        kept = self.solution.factors[self.block.name]
        return kept if kept.arrays else self._solved()

    def marginal(self, name: str) -> Marginal | None:
        """Of one of several discrete variables, without their joint table. None if the factor is the shorter way."""
        blank = self.solution.factors[self.block.name]
        if blank.arrays or not isinstance(blank, EnumeratedFactor) or len(blank.states) == 1 or not blank.batch_axes:
            return None
        return self._solved(partial(_only, name)).marginal(name)

    def _solved(self, update: Update = coordinate_update) -> Factor:
        with running(self.solution.problem):
            return self.solution.problem.update(self.block, self.solution.factors, update)


def _only(name: str, block: str, joint: Any, natural: Natural, tile: Tile | None = None) -> Factor:
    """An update of a joint factor that keeps one variable's marginal, and solves a few members at a time."""
    axis = int(np.argmax(joint.shape))
    widest = max(math.prod(joint.states[member] for member in clique) for clique in joint.cliques.values())
    step = max(1, MOST_JOINT // (widest * math.prod(joint.shape[:axis] + joint.shape[axis + 1 :]) or 1))
    probabilities = np.empty((*joint.shape, joint.states[name]))
    for start in range(0, joint.shape[axis], step):
        rows = (*(slice(None),) * axis, slice(start, start + step))
        own = {key: table[rows] if table.shape[axis] > 1 else table for key, table in natural.items()}
        probabilities[rows] = joint.take(joint.batch_axes[axis], rows[-1]).updated(own).expect(IndicatorOf(name))
    alone = replace(joint, states={name: joint.states[name]}, cliques={name: (name,)})
    return alone.independent({name: probabilities})
