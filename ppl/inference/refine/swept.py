"""q(rest | g) by the blocks' own updates, with g as data along the batch axis."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ppl.blocks.base.block import volume
from ppl.blocks.base.factor import Factor, Improper
from ppl.conjugacy.bounds.links import QUADRATURE
from ppl.conjugacy.choices import Choices
from ppl.data.dataset import Dataset
from ppl.inference.batch import BATCH, Batch
from ppl.inference.problem import Compiler, Factors, Problem
from ppl.inference.refine.conditional import Values
from ppl.inference.refine.merging import merged
from ppl.ir.functions import HERMITE_NODES
from ppl.numerics.arrays import Array

NOMINAL_BATCH, NUMBERS_IN_CHUNK = 32, 2**21
# Newton steps stop once they gain less than this many nats, which changes a point's weight by as many parts in one.
LEAST_GAIN, USUAL_STEPS, MOST_STEPS = 0.02, 4, 25
# A point this many nats below the start has no weight, however much more its steps would gain.
HOPELESS = 12.0
# This many operations of dense algebra take as long as the density of one row.
FLOPS_IN_WORK = 100


@dataclass(frozen=True)
class SweptConditional:
    """The factors of a batch, with one instance for each point that could be solved."""

    elbos: Array
    factors: Factors
    factor_of: dict[str, str]
    """The block of each variable."""

    def moments(self, name: str) -> tuple[Array, Array]:
        marginal = self.factors[self.factor_of[name]].marginal(name)
        return marginal.mean(), marginal.var()

    def draw(self, points: Array, rng: np.random.Generator) -> Values:
        chosen = (factor.take(BATCH.plate, points) for factor in self.factors.values())
        return {name: draws[0] for factor in chosen for name, draws in factor.draw(rng, 1).items()}


class Swept:
    """Given g the blocks share no term, so one update solves each, or a few Newton steps where it takes quadrature."""

    def __init__(self, compiler: Compiler, dataset: Dataset, governing: Values, rest: Values) -> None:
        """`governing` and `rest` hold a typical value of each variable."""
        dataset = merged(compiler.graph, dataset, [*governing, *rest])[0]
        self._batch = Batch(compiler, dataset, NOMINAL_BATCH, governing, Choices())
        self._rest, self._start, self._height = rest, dict[str, Factor](), -np.inf
        analysis = self.analysis = self._batch.analysis
        rows = max(volume(term.summed, analysis.sizes) for term in analysis.terms) / NOMINAL_BATCH
        costs = [block.cost(analysis.sizes) for block in analysis.blocks]
        steps, nodes = (1, 1) if analysis.is_exact else (USUAL_STEPS, HERMITE_NODES)
        each_step = (analysis.flops / FLOPS_IN_WORK + sum(cost.bytes for cost in costs) / 32) / NOMINAL_BATCH
        self.work = steps * (each_step + 2 * nodes * rows)
        self.chunk = max(1, int(NUMBERS_IN_CHUNK / (nodes * rows + sum(c.bytes for c in costs) / 8 / NOMINAL_BATCH)))

    @property
    def is_whole(self) -> bool:
        """Whether q(rest | g) cuts no dependence, and takes no local bound but quadrature."""
        blocks = self.analysis.blocks
        is_cut = any(a.split or self.analysis.coupled(a, b) for a in blocks for b in blocks)
        is_closed = all(block.anchored for block in blocks)
        return not is_cut and is_closed and all(bound.rule == QUADRATURE for bound in self.analysis.bounds)

    def start_from(self, governing: Values) -> None:
        self._height = -np.inf
        solved = self.solve(governing, 1)
        if np.isfinite(solved.elbos[0]):
            self._start, self._height = dict(solved.factors), solved.elbos[0]

    def solve(self, governing: Values, count: int) -> SweptConditional:
        """One point that cannot be solved fails its whole batch, which is then halved to find it."""
        problem = self._batch.problem(count, governing)
        factor_of = {name: block.name for block in self.analysis.blocks for name in block.variables}
        start = {name: factor.take(BATCH.plate, np.zeros(count, np.intp)) for name, factor in self._start.items()}
        start = start or {block.name: block.prepare(problem.data).at(self._rest) for block in self.analysis.blocks}
        try:
            return SweptConditional(*self._ascend(problem, start), factor_of)
        except (Improper, np.linalg.LinAlgError):
            if count == 1:
                return SweptConditional(np.full(1, -np.inf), start, factor_of)
        left, right = (
            self.solve({name: value[half] for name, value in governing.items()}, len(half))
            for half in np.array_split(np.arange(count), 2)
        )
        factors = {name: factor.joined(BATCH.plate, [right.factors[name]]) for name, factor in left.factors.items()}
        return SweptConditional(np.concatenate([left.elbos, right.elbos]), factors, factor_of)

    def _ascend(self, problem: Problem, q: Factors) -> tuple[Array, Factors]:
        """Each point keeps a step only if it raises its own ELBO, and otherwise moves its means less far."""
        count = problem.data.size(BATCH.plate)
        elbos, lengths = np.full(count, -np.inf), np.ones(count)
        for number in range(1 if self.analysis.is_exact else MOST_STEPS):
            tried = {block.name: problem.update(block, q) for block in self.analysis.blocks}
            if (lengths < 1).any():
                tried = {name: _part_way(q[name], factor, lengths) for name, factor in tried.items()}
            reached = np.nan_to_num(self._batch.elbos(problem, tried), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
            if number == 0 and self._start and not self.analysis.is_exact:
                elbos = np.nan_to_num(self._batch.elbos(problem, q), nan=-np.inf, neginf=-np.inf)
            gains, is_better = reached - elbos, reached > elbos
            q = tried if is_better.all() or not self._start else {n: _either(is_better, tried[n], q[n]) for n in q}
            elbos, lengths = np.maximum(elbos, reached), np.where(is_better, np.minimum(2 * lengths, 1), lengths / 4)
            is_hopeless = is_better & (elbos + 2 * gains < self._height - HOPELESS)
            if np.all((np.abs(gains) < LEAST_GAIN) | is_hopeless | (lengths < 1e-3)):
                break
        return elbos, q


def _along_first(values: Array, like: Array) -> Array:
    return values.reshape(-1, *(1,) * (like.ndim - 1))


def _part_way(before: Factor, after: Factor, lengths: Array) -> Factor:
    here, there = before.coordinates(), after.coordinates()
    return after.moved({key: x + _along_first(lengths, x) * (there[key] - x) for key, x in here.items()})


def _either(takes_new: Array, new: Factor, old: Factor) -> Factor:
    return new.having(
        **{key: np.where(_along_first(takes_new, x), x, old.arrays[key]) for key, x in new.arrays.items()}
    )
