"""A problem whose rows lie in partitions. It sweeps as any other does, so the methods drive it unchanged."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import getitem
from typing import Any, NamedTuple

from ppl.blocks.base.affine import BeginChanges, ChangesOfVariables
from ppl.blocks.base.block import Sizes
from ppl.blocks.base.factor import Factor, Natural, Score
from ppl.codegen.plan.sweep import Plan
from ppl.codegen.runtime.tiles import Tile
from ppl.codegen.runtime.updates import Update, coordinate_update
from ppl.conjugacy.batches import Batching
from ppl.conjugacy.choices import Choices
from ppl.data.dataset import Dataset
from ppl.data.digest import digest
from ppl.data.labels import Array
from ppl.distributed.acceleration import PartitionedChanges, evaluate_apart
from ppl.distributed.checkpoints import gathered, sent_back
from ppl.distributed.datasets import PartitionData, PartitionedRows
from ppl.distributed.factors import PartitionedFactor
from ppl.distributed.per_partition import PerPartition
from ppl.distributed.rounds import Key, Round, RoundPlanner
from ppl.distributed.task import RoundTask
from ppl.errors import DataError
from ppl.inference.init.centres import centres
from ppl.inference.problem import Factors, Problem, Runner
from ppl.ir.bindings import Environment, Leaf
from ppl.ir.nodes import Axis, Expr


class PartitionedProblem(Problem):
    """A problem in partitions. Its `dataset` and `data` are a sample of the rows, for their scale and for a start.

    Attributes:
        whole: The problem with the true sizes and no rows. It runs the terms that need none.
        picked: Which members of the cut plate are in the sample.
    """

    def __init__(
        self,
        whole: Problem,
        sample: Problem,
        picked: Array,
        batching: Batching,
        rows: PartitionedRows,
        observations: float,
    ) -> None:
        self._set_up(whole.outline, sample.dataset, sample.data.dataset)
        self.whole, self.sample, self.picked, self.batching, self.rows = whole, sample, picked, batching, rows
        self._sent, self._observations, self._scale = rows.where.constant(whole.outline), observations, 1.0
        largest = max(rows.sizes.values(), key=lambda sizes: sum(sizes.values()))
        self._tiled_for = tuple(sorted(largest.items()))

    def with_choices(self, choices: Choices) -> Problem:
        raise DataError("Data in partitions is analysed only once, when it is read.")

    @property
    def observations(self) -> float:
        return self._observations

    @property
    def all_rows(self) -> Environment:
        return _RowsElsewhere(self.whole.data)

    @property
    def frame(self) -> Dataset:
        return self.whole.dataset

    def in_each(self, function: Callable[..., Any], *arguments: Any) -> PerPartition:
        """Call a function in each partition, with its data, the outline and these arguments."""
        return self.rows.partitions.then(function, self._sent, *arguments)

    @property
    def unsolved(self) -> dict[str, Any]:
        """The local blocks at their start, which favours no state."""
        problems, transient = self.in_each(PartitionData.problem), self.plan.transient
        return {
            b.name: PartitionedFactor(self.rows.where, _unsolved, (problems, b.name, b.name in transient))
            for b in self.batching.local
        }

    @property
    def partitioned(self) -> frozenset[str]:
        return frozenset(block.name for block in self.batching.local)

    def fingerprint(self) -> str:
        return digest(self.rows.sizes, self.rows.partitions.then(PartitionData.fingerprint).collected())

    def changes_of_variables(self, kind: BeginChanges, q: Factors) -> ChangesOfVariables:
        return PartitionedChanges(kind, q, self.analysis.expectation.block_names)

    def stored(self, state: Any) -> Any:
        return gathered(state, self.rows.where)

    def restored(self, state: Any) -> Any:
        return sent_back(state, self.rows.where)

    def unpacked(self, packed: Mapping[str, Any]) -> dict[str, Factor]:
        local = {name: factor.having(**packed[name]) for name, factor in self.unsolved.items() if name in packed}
        return self.whole.unpacked({name: arrays for name, arrays in packed.items() if name not in local}) | local

    def batch(self, partitions: PerPartition, sizes: Sizes, count: int) -> PartitionedProblem:
        """One of `count` batches, with these sizes of the cut plates. Its sums are scaled up to stand for the whole."""
        other, counted, plate = copy.copy(self), self.whole.data.dataset, self.rows.cut.plate
        other.whole = self.whole.on(
            replace(counted, labels={**counted.labels, **{p: range(n) for p, n in sizes.items()}})
        )
        other.rows, other._scale = replace(self.rows, partitions=partitions), counted.size(plate) / sizes[plate]
        uncut = self.whole.dataset.sizes.keys() - sizes.keys()
        other._tiled_for = tuple((p, size if p in uncut else -(-size // count)) for p, size in self._tiled_for)
        return other

    def evaluate(self, expr: Expr, axes: Sequence[Axis], moments: Environment) -> Any:
        return evaluate_apart(expr, axes, moments, self.batching, self.whole, self.in_each(PartitionData.problem))

    def runner(self, plan: Plan) -> Runner:
        key = (plan, self.batching, self._tiled_for)
        return partial(
            self._run, self.compiler.once(key, lambda: RoundPlanner(plan, self.batching, dict(self._tiled_for)))
        )

    def _run(
        self, planner: RoundPlanner, q: Factors, update: Update = coordinate_update, local_steps: int = 1
    ) -> Factors | tuple[Factors, Score]:
        """Run a plan round by round. `update` is called on the driver, so it sees only the shared blocks."""
        score = None
        for round_ in planner.rounds(local_steps):
            (sums, elbo), solved = self._visit(round_, q, local_steps)
            now = {name: factor for (name, is_scored), factor in solved.items() if not is_scored}
            then = {name: factor for (name, is_scored), factor in solved.items() if is_scored}
            scored, (q, rest) = {**q, **now, **then}, self._finish(round_, {**q, **now}, sums, update)
            score = Score(elbo + rest, scored) if round_.scores else score
        q = {**q, **{name: q[name].having() for name in planner.straddling}}
        return q if score is None else (q, score)

    def _visit(
        self, round_: Round, q: Factors, local_steps: int
    ) -> tuple[tuple[Mapping[str, Natural], float], dict[Key, Any]]:
        """The partitions' half of a round: their sums, their share of the ELBO, and their local factors."""
        if round_.source is None:
            return ({}, 0.0), {}
        task = RoundTask(round_.source, round_.sums, round_.solves, local_steps)
        results = self.in_each(task.run, self.rows.where.together({n: q[n] for n in sorted(round_.reads)}))
        if not round_.solves:
            return results.then(getitem, 0).total(), {}
        sums, (solved,) = results.kept(1)
        return sums, {key: PartitionedFactor(self.rows.where, getitem, (solved, key)) for key in round_.solves}

    def _finish(self, round_: Round, q: Factors, sums: Mapping[str, Natural], update: Update) -> tuple[Factors, float]:
        """The driver's half of a round: the shared factors' updates, and its share of the ELBO."""

        def with_sums(name: str, factor: Factor, natural: Natural, tile: Tile | None = None) -> Factor:
            added = {key: self._scale * value + natural.get(key, 0.0) for key, value in sums.get(name, {}).items()}
            return update(name, factor, {**natural, **added}, tile)

        if round_.rest is None:
            return q, 0.0
        result = self.whole.runner(round_.rest)(q, with_sums)
        return (result[0], result[1].elbo) if isinstance(result, tuple) else (result, 0.0)


class _RowsElsewhere(NamedTuple):
    """The sizes of data that lies in partitions, and none of its arrays."""

    sizes: Environment

    def size(self, plate: str) -> int:
        return self.sizes.size(plate)

    def array(self, leaf: Leaf) -> Any:
        raise DataError(
            "This needs all of the rows in memory, but they lie in partitions. Call `.compute()` on the data."
        )


def _unsolved(problem: Problem, name: str, is_transient: bool) -> Factor:
    blank = next(block for block in problem.analysis.blocks if block.name == name).prepare(problem.data)
    return blank if is_transient else blank.at(centres(problem).of)
