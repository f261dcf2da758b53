"""q(rest | g) by the blocks' own updates, with g as data along the batch axis."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ppl.blocks.base.block import volume
from ppl.conjugacy.choices import Choices
from ppl.errors import ModelError, NotConjugateError
from ppl.inference.batch import BATCH, BatchOfProblems
from ppl.inference.problem import Compiler, Factors, Problem
from ppl.inference.refine.conditional import Values
from ppl.inference.refine.gradients import gradient_of
from ppl.inference.refine.merging import Merged
from ppl.ir.bindings import Bindings
from ppl.numerics.arrays import Array

NOMINAL_BATCH, NUMBERS_IN_CHUNK = 32, 2**21
# This many operations of dense algebra take as long as the density of one row.
FLOPS_IN_WORK = 100


@dataclass(frozen=True)
class SweptConditional:
    """The factors of a batch, with one instance for each point."""

    elbos: Array
    factors: Factors
    factor_of: dict[str, str]
    """The block of each variable."""
    gaps: float = 0.0

    def moments(self, name: str) -> tuple[Array, Array]:
        marginal = self.factors[self.factor_of[name]].marginal(name)
        return marginal.mean(), marginal.var()

    def draw(self, points: Array, rng: np.random.Generator) -> Values:
        chosen = (factor.take(BATCH.plate, points) for factor in self.factors.values())
        return {name: draws[0] for factor in chosen for name, draws in factor.draw(rng, 1).items()}


class Swept:
    """Given g the blocks are conjugate and share no term, so one update solves each exactly."""

    def __init__(self, batch: BatchOfProblems, rest: Values) -> None:
        self._batch, self._rest, analysis = batch, rest, batch.analysis
        self._factor_of = {name: block.name for block in analysis.blocks for name in block.variables}
        rows = max(volume(term.summed, analysis.sizes) for term in analysis.terms) / NOMINAL_BATCH
        numbers = sum(block.cost(analysis.sizes).bytes for block in analysis.blocks) / 8 / NOMINAL_BATCH
        self.work = analysis.flops / FLOPS_IN_WORK / NOMINAL_BATCH + numbers + 2 * rows
        self.chunk = max(1, int(NUMBERS_IN_CHUNK / (rows + numbers)))

    @staticmethod
    def of(compiler: Compiler, merged: Merged, governing: Values, rest: Values) -> Swept | None:
        """Return the solver, if the rest is exact given g. `governing` and `rest` hold a typical value of each."""
        try:
            batch = BatchOfProblems(compiler, merged.data, NOMINAL_BATCH, governing, Choices())
        except (ModelError, NotConjugateError):  # The first is for a batch that would be too large.
            return None
        return Swept(batch, rest) if batch.analysis.is_exact else None

    def start_from(self, governing: Values) -> None:
        """An exact update does not depend on where it starts."""

    def solve(self, governing: Values, count: int) -> SweptConditional:
        return self._solved(self._batch.problem(count, governing))

    def is_rough(self, governing: Values, rng: np.random.Generator) -> bool:
        return False

    def gradient(self, governing: Values, count: int) -> tuple[Array, Values]:
        solved = self._solved(problem := self._batch.problem(count, governing))
        values = Bindings(problem.data, factors=solved.factors)
        return solved.elbos, gradient_of(self._batch.elbo_of_each(problem), governing, values)

    def _solved(self, problem: Problem) -> SweptConditional:
        blocks = self._batch.analysis.blocks
        start = {block.name: block.prepare(problem.data).at(self._rest) for block in blocks}
        factors = {block.name: problem.update(block, start) for block in blocks}
        return SweptConditional(self._batch.elbos(problem, factors), factors, self._factor_of)
