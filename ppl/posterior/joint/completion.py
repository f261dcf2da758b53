"""The transient factors, which a fit does not keep, solved again when they are read."""

from __future__ import annotations

from dataclasses import dataclass

from ppl.blocks.base.block import Block
from ppl.blocks.base.factor import Factor, Natural
from ppl.blocks.base.marginals import Marginal
from ppl.codegen.runtime.tiles import Tile
from ppl.codegen.runtime.updates import Update, coordinate_update
from ppl.errors import listed
from ppl.graph.limits import check_room
from ppl.inference.problem import Solution
from ppl.inference.run import running
from ppl.ir.plates import BUILT_IN_SIZES


@dataclass(frozen=True)
class Completion:
    """Calling it gives a block's factor, by one generated update if the solution lacks it."""

    solution: Solution
    block: Block

    def __call__(self) -> Factor:
        kept = self.solution.factors[self.block.name]
        if kept.arrays:
            return kept
        numbers = self.block.working_numbers(BUILT_IN_SIZES | self.solution.problem.frame.sizes)
        check_room(f"The posterior of {listed(self.block.variables)}", numbers, "Infer it for fewer rows at a time.")
        return self._solved(coordinate_update)

    def marginal(self, name: str) -> Marginal | None:
        """Return a marginal, holding the joint factor for a tile at a time; `None` if that saves nothing."""
        if self.solution.factors[self.block.name].arrays or len(self.block.variables) == 1:
            return None

        def update(block: str, factor: Factor, natural: Natural, tile: Tile | None = None) -> Factor:
            return factor.updated(natural).restricted(name)

        return self._solved(update).marginal(name)

    def _solved(self, update: Update) -> Factor:
        with running(self.solution.problem):
            return self.solution.problem.update(self.block, self.solution.factors, update)
