"""A problem whose rows lie in partitions. It sweeps as any other does, so the methods drive it unchanged."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ppl.codegen.plan import Plan
from ppl.conjugacy.batches import Batching
from ppl.conjugacy.block import Sizes
from ppl.data.dataset import Dataset
from ppl.data.digest import digest
from ppl.data.labels import Array
from ppl.factors.adjusted import Adjusted
from ppl.factors.base import Factor, Natural, Score
from ppl.inference.problem import Factors, Problem
from ppl.partitioned.errand import BOUND, Errand, Parcel, Spread, Sums, added
from ppl.partitioned.parts import Part, Rows
from ppl.partitioned.rounds import Key, Round, Splitter
from ppl.partitioned.scheduler import Bag, Lazy, combined, each, gathered


class Partitioned(Problem):
    """Its own `dataset` and `data` are a sample of the rows, from which to judge their scale and to find a start.

    Attributes:
        whole: The problem with the true sizes and no rows. It runs the terms that need none.
        picked: Which members of the cut plate are in the sample.
    """

    def __init__(
        self, whole: Problem, sample: Problem, picked: Array, batching: Batching, rows: Rows, observations: float
    ) -> None:
        self._pose(whole.outline, sample.dataset, sample.data.dataset)
        self.whole, self.sample, self.picked, self.batching, self.rows = whole, sample, picked, batching, rows
        self.sent: Lazy = rows.scheduler.constant(whole.outline)
        self._observations, self._scale = observations, 1.0
        largest = max(filter(None, rows.sizes), key=lambda sizes: sum(sizes.values()))
        self._tiled_for = tuple(sorted(largest.items()))

    @property
    def observations(self) -> float:
        return self._observations

    @property
    def unsolved(self) -> dict[str, Factor]:
        """The local blocks at their start."""
        return {block.name: Spread() for block in self.batching.local}

    @property
    def frame(self) -> Dataset:
        return self.whole.dataset

    def fingerprint(self) -> str:
        return digest(self.rows.sizes, self.rows.scheduler.compute(gathered(self.rows.parts.map(Part.fingerprint))))

    def packed(self, q: Factors) -> dict[str, Any]:
        """A local block has a list of its partitions' arrays, which is empty while it is at its start."""
        spread, compute = {name: f for name, f in q.items() if isinstance(f, Spread)}, self.rows.scheduler.compute
        parts = {name: [] if f.bag is None else [kept[f.key] for kept in compute(f.bag)] for name, f in spread.items()}
        return super().packed(q) | parts

    def unpacked(self, packed: Mapping[str, Any]) -> dict[str, Factor]:
        local, numbers = self.unsolved, [number for number, sizes in enumerate(self.rows.sizes) if sizes]
        q = self.whole.unpacked({name: arrays for name, arrays in packed.items() if name not in local})
        for name in (name for name in packed if name in local):
            parts = dict(zip(numbers, packed[name], strict=False))
            q[name] = self.spread(name, parts.__getitem__) if parts else local[name]
        return q

    def spread(self, name: str, arrays: Callable[[int], Mapping[str, Array]]) -> Spread:
        """A block's factor, from its arrays in each partition."""
        return Spread(bag=self.rows.beside(lambda number: {(name, False): arrays(number)}), key=(name, False))

    def batch(self, parts: Bag, sizes: Sizes, count: int) -> Partitioned:
        """One of `count` batches, with these sizes of the cut plates. Its sums are scaled up to stand for the whole."""
        other, counted, plate = copy.copy(self), self.whole.data.dataset, self.rows.cut.plate
        other.whole = self.whole.on(
            replace(counted, labels={**counted.labels, **{p: range(n) for p, n in sizes.items()}})
        )
        other.rows, other._scale = replace(self.rows, parts=parts), counted.size(plate) / sizes[plate]
        uncut = self.whole.dataset.sizes.keys() - sizes.keys()
        other._tiled_for = tuple((p, size if p in uncut else -(-size // count)) for p, size in self._tiled_for)
        return other

    def runner(self, plan: Plan) -> Callable[[Factors], Any]:
        key = (plan, self.batching, self._tiled_for)
        return partial(self._run, self.compiler.once(key, lambda: Splitter(plan, self.batching, dict(self._tiled_for))))

    def _run(self, splitter: Splitter, q: Factors) -> Factors | tuple[Factors, Score]:
        score, self.whole.data.map = None, self.data.map
        for each_round in splitter.rounds(self.data.local_steps):
            sums, solved = self._visit(each_round, q)
            now = {name: factor for (name, is_scored), factor in solved.items() if not is_scored}
            then = {name: factor for (name, is_scored), factor in solved.items() if is_scored}
            scored, q = {**q, **now, **then}, {**q, **now}
            q, bound = self._finish(each_round, q, sums)
            score = Score(bound, scored) if each_round.scores else score
        q = {**q, **{name: q[name].having() for name in splitter.astride}}
        return q if score is None else (q, score)

    def _visit(self, trip: Round, q: Factors) -> tuple[Sums, dict[Key, Factor]]:
        if trip.source is None:
            return {}, {}
        parcel, bags = Parcel.of({name: q[name] for name in sorted(trip.reads)}, trip.transient)
        errand = Errand(trip.source, parcel, trip.sums, trip.solves, self.data.local_steps)
        results = each(Errand.run, errand, self.rows.parts, self.sent, *bags)
        kept, sums = self.rows.scheduler.keep(
            [results.pluck(1)] if trip.solves else [], combined(added, results.pluck(0))
        )
        return sums, {key: Spread(bag=kept[0], key=key) for key in trip.solves}

    def _finish(self, trip: Round, q: Factors, sums: Sums) -> tuple[Factors, float]:
        def with_sums(name: str, natural: Natural) -> Natural:
            rows = {statistic: self._scale * value for (block, statistic), value in sums.items() if block == name}
            return {**natural, **{key: value + natural.get(key, 0.0) for key, value in rows.items()}}

        bound = sums.get(BOUND, 0.0)
        if trip.rest is None:
            return q, bound
        result = self.whole.runner(trip.rest)({**q, **{n: Adjusted.by(partial(with_sums, n), q[n]) for n in trip.sums}})
        return (result[0], bound + result[1].bound) if isinstance(result, tuple) else (result, bound)
