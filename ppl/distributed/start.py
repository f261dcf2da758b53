"""Where a fit of partitions starts: the usual start is found on the sample, and then carried to all the rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ppl.blocks.base.block import Block, Sizes
from ppl.data.bind import bind_value
from ppl.data.given import plates_of
from ppl.data.labels import as_array, equal
from ppl.distributed.datasets import PartitionedRows
from ppl.distributed.factors import PartitionedFactor
from ppl.distributed.per_partition import PerPartition
from ppl.distributed.problem import PartitionedProblem
from ppl.errors import ModelError
from ppl.inference.cavi import FRESH_STEPS, CoordinateAscent
from ppl.inference.init import Starter
from ppl.inference.options import Options
from ppl.inference.problem import Solution
from ppl.numerics.arrays import Array


@dataclass(frozen=True)
class PartitionedSolution(Solution):
    """Where a fit of partitions ended, as the start of another. Its `factors` are blank for the local blocks."""

    local: Mapping[str, PartitionedFactor] = field(default_factory=dict)
    sizes: Mapping[int, Sizes] = field(default_factory=dict)

    @staticmethod
    def of(problem: PartitionedProblem, solution: Solution) -> PartitionedSolution:
        blanks = {block.name: block.prepare(problem.data) for block in problem.batching.local}
        local: dict[str, Any] = {name: solution.factors[name] for name in blanks}
        q, sizes = {**solution.factors, **blanks}, problem.rows.sizes
        return PartitionedSolution(problem.sample, q, solution.history, solution.converged, local=local, sizes=sizes)


class PartitionedStarter:
    """Starts and searches on the sample, and carries what it finds to all the rows."""

    def __init__(self, problem: PartitionedProblem, options: Options) -> None:
        self.problem, self.init, self.on_sample = problem, options.init, starter_on_sample(problem, options)

    @property
    def searches(self) -> bool:
        return self.on_sample.searches

    def first(self, rng: np.random.Generator, attempt: int = 0) -> CoordinateAscent:
        return carried_over(self.problem, self.on_sample.first(rng, attempt), self.init)

    def improved(self, ascent: CoordinateAscent, rng: np.random.Generator) -> CoordinateAscent:
        shared = PartitionedSolution.of(self.problem, Solution(self.problem, ascent.score.q, (), False))
        improve, carried = partial(self.on_sample.improved, rng=rng), partial(carried_over, self.problem, init=None)
        return self.on_sample.improved_elsewhere(ascent, shared, improve, carried, rng)


def starter_on_sample(problem: PartitionedProblem, options: Options) -> Starter:
    if not isinstance(options.init, Mapping):
        return Starter(problem.sample, options)
    values = {name: _picked(problem, name, value) for name, value in options.init.items()}
    return Starter(problem.sample, replace(options, init=values))


def _picked(problem: PartitionedProblem, name: str, value: Any) -> Any:
    """A starting value, cut down to the sample's rows if it has one for each row."""
    cut, dataset, variable = problem.rows.cut, problem.whole.dataset, problem.graph[name]
    if not cut.divides(name) or np.isscalar(value) or len(problem.picked) == dataset.size(cut.plate):
        return value
    if cut.plate not in plates_of(variable):
        raise ModelError(f"With Dask data this large, `init=` cannot start {name!r}, which lies on ragged rows.")
    array = bind_value(problem.graph, name, value, dataset).take(problem.picked, plates_of(variable).index(cut.plate))
    return as_array(dataset.labels[variable.ranges_over])[array] if variable.ranges_over else array


def carried_over(problem: PartitionedProblem, begun: CoordinateAscent, init: object) -> CoordinateAscent:
    """Carry a start from the sample to all the rows.

    A local block keeps any factor that covers all of its rows. The others are solved from the shared factors.
    """
    sources = [Solution(problem.sample, begun.q, (), False), *([init] if isinstance(init, Solution) else [])]
    blanks, transient = problem.unsolved, problem.plan.transient.keys()
    kept = [block for block in problem.batching.local if block.name not in transient]
    placed = {b.name: blanks[b.name].having(**a) for b in kept for s in sources if (a := _arrays(problem, b, s))}
    given = init if isinstance(init, Mapping) else {}
    for block in (block for block in kept if given.keys() >= set(block.variables)):
        placed[block.name] = blanks[block.name].at({name: _cut(problem, name, given[name]) for name in block.variables})
    unsolved = blanks.keys() - placed.keys()
    q, fresh = {**begun.q, **blanks, **placed}, {name: blanks.get(name, own) for name, own in begun.fresh.items()}
    if unsolved - transient - fresh.keys():
        q = dict(problem.sweep(q, frozenset(q.keys() - unsolved - transient), local_steps=FRESH_STEPS)[0])
    return CoordinateAscent(problem, q, begun.held - unsolved, fresh)


def _cut(problem: PartitionedProblem, name: str, value: Any) -> PerPartition:
    array, plates = bind_value(problem.graph, name, value, problem.frame), plates_of(problem.graph[name])
    return _sent(problem.rows, array, plates)


def _sent(rows: PartitionedRows, array: Array, plates: Sequence[str]) -> PerPartition:
    """Cut an array whose leading axes are these plates, and send each partition its own rows."""
    axis = next(axis for axis, plate in enumerate(plates) if plate in rows.cut.plates)
    runs = rows.runs(plates[axis])
    return rows.where.sent(lambda number: array[(slice(None),) * axis + (runs[number],)])


def _arrays(problem: PartitionedProblem, block: Block, source: Solution) -> Mapping[str, Any]:
    """The arrays of a block's factor in an earlier solution, if that is of the same rows."""
    rows, earlier = problem.rows, source.problem
    if block not in earlier.analysis.blocks:
        return {}
    if isinstance(source, PartitionedSolution):
        partitioned = source.local.get(block.name)
        is_alike = partitioned and (source.sizes, partitioned.where.scheduler.get) == (
            rows.sizes,
            rows.where.scheduler.get,
        )
        return partitioned.arrays if partitioned and is_alike else {}
    now, then, factor = problem.frame, earlier.dataset, source.factors[block.name]
    if now.sizes != then.sizes or set(factor.batch_axes).isdisjoint(rows.cut.plates):
        return {}
    if rows.is_keyed and not equal(now.labels[rows.cut.plate], then.labels[rows.cut.plate]):
        return {}
    return {key: _sent(rows, array, factor.batch_axes) for key, array in factor.arrays.items()}
