"""Where a fit of partitions starts: the usual start is found on the sample, and then carried to all the rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.conjugacy.block import Block
from ppl.data.bind import bind_value
from ppl.data.given import plates_of
from ppl.data.labels import as_array, equal
from ppl.errors import ModelError
from ppl.factors.base import Factor
from ppl.inference.ascent import FRESH_STEPS, Ascent
from ppl.inference.options import Options
from ppl.inference.problem import Solution
from ppl.inference.start import Starter
from ppl.partitioned.errand import Spread
from ppl.partitioned.problem import Partitioned


def starter_on_sample(problem: Partitioned, options: Options) -> Starter:
    if not isinstance(options.init, Mapping):
        return Starter(problem.sample, options)
    values = {name: _picked(problem, name, value) for name, value in options.init.items()}
    return Starter(problem.sample, replace(options, init=values))


def _picked(problem: Partitioned, name: str, value: Any) -> Any:
    """A value for each row, at the sample's rows."""
    cut, dataset, variable = problem.rows.cut, problem.whole.dataset, problem.graph[name]
    if not cut.divides(name) or np.isscalar(value) or len(problem.picked) == dataset.size(cut.plate):
        return value
    if cut.plate not in plates_of(variable):
        raise ModelError(f"With Dask data this large, `init=` cannot start {name!r}, which lies on ragged rows.")
    array = bind_value(problem.graph, name, value, dataset).take(problem.picked, plates_of(variable).index(cut.plate))
    return as_array(dataset.labels[variable.ranges_over])[array] if variable.ranges_over else array


def carried_over(problem: Partitioned, begun: Ascent, init: object) -> Ascent:
    """Local blocks keep any factor that covers all of their rows. The others are solved from the shared ones."""
    sources = [Solution(problem.sample, begun.q, (), False), *([init] if isinstance(init, Solution) else [])]
    kept = (block for block in problem.batching.local if block.name not in problem.plan.transient)
    placed = {b.name: factor for b in kept for source in sources if (factor := _placed(problem, b, source))}
    unsolved = {name: factor for name, factor in problem.unsolved.items() if name not in placed}
    q, fresh = {**begun.q, **unsolved, **placed}, {n: problem.unsolved.get(n, f) for n, f in begun.fresh.items()}
    problem.data.local_steps = FRESH_STEPS
    if unsolved.keys() - problem.plan.transient.keys() - fresh.keys():
        q = dict(problem.sweep(q, frozenset(q.keys() - unsolved.keys() - problem.plan.transient.keys()))[0])
    return Ascent(problem, q, begun.held.difference(unsolved), fresh)


def _placed(problem: Partitioned, block: Block, source: Solution) -> Factor | None:
    rows, earlier = problem.rows, source.problem
    if block not in earlier.analysis.blocks:
        return None
    factor = source.factors[block.name]
    if isinstance(earlier, Partitioned):
        is_alike = (earlier.rows.sizes, earlier.rows.scheduler.get) == (rows.sizes, rows.scheduler.get)
        return factor if is_alike and isinstance(factor, Spread) and factor.bag is not None else None
    now, then = problem.whole.dataset, earlier.dataset
    plate = next((plate for plate in factor.copies if plate in rows.cut.plates), None)
    if plate is None or not factor.arrays or now.sizes != then.sizes:
        return None
    if rows.is_keyed and not equal(now.labels[rows.cut.plate], then.labels[rows.cut.plate]):
        return None
    runs = rows.runs(plate)
    return problem.spread(block.name, lambda number: dict(factor.take(plate, runs[number]).arrays))
