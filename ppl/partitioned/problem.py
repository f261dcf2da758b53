"""A problem whose rows lie in partitions. It sweeps as any other does, so the methods drive it unchanged."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import getitem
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
from ppl.inference.start.centres import centres
from ppl.ir.evaluate import Environment, evaluate
from ppl.ir.nodes import Add, Axis, Expr, Member, Moment, Ref, add
from ppl.ir.rewrite import walk
from ppl.partitioned.errand import Errand
from ppl.partitioned.parts import Part, Rows
from ppl.partitioned.rounds import Key, Round, Splitter
from ppl.partitioned.scattered import Scattered
from ppl.partitioned.spread import Spread, SpreadAffine, SpreadArray

PIECES = "in each partition"


class Partitioned(Problem):
    """Its own `dataset` and `data` are a sample of the rows, from which to judge their scale and to find a start.

    Attributes:
        whole: The problem with the true sizes and no rows. It runs the terms that need none.
        picked: Which members of the cut plate are in the sample.
    """

    affine = SpreadAffine

    def __init__(
        self, whole: Problem, sample: Problem, picked: Array, batching: Batching, rows: Rows, observations: float
    ) -> None:
        self._pose(whole.outline, sample.dataset, sample.data.dataset)
        self.whole, self.sample, self.picked, self.batching, self.rows = whole, sample, picked, batching, rows
        self._sent, self._observations, self._scale = rows.where.constant(whole.outline), observations, 1.0
        largest = max(rows.sizes.values(), key=lambda sizes: sum(sizes.values()))
        self._tiled_for = tuple(sorted(largest.items()))

    @property
    def observations(self) -> float:
        return self._observations

    @property
    def frame(self) -> Dataset:
        return self.whole.dataset

    def in_each(self, function: Callable[..., Any], *arguments: Any) -> Scattered:
        """A function of each part, of the outline, and of these."""
        return self.rows.parts.then(function, self._sent, *arguments)

    @property
    def unsolved(self) -> dict[str, Any]:
        """The local blocks at their start, which favours no state."""
        problems, transient = self.in_each(Part.problem), self.plan.transient
        return {
            b.name: Spread(self.rows.where, _unsolved, (problems, b.name, b.name in transient))
            for b in self.batching.local
        }

    def fingerprint(self) -> str:
        return digest(self.rows.sizes, self.rows.parts.then(Part.fingerprint).pieces())

    def stored(self, state: Any) -> Any:
        """An array in partitions becomes a list of its pieces."""
        arrays = dict[int, Any]()
        _replaced(state, lambda value: isinstance(value, Scattered), lambda array: arrays.setdefault(id(array), array))
        parts = self.rows.where.together(arrays).pieces() if arrays else []
        return _replaced(state, lambda value: id(value) in arrays, lambda a: {PIECES: [part[id(a)] for part in parts]})

    def restored(self, state: Any) -> Any:
        def sent(record: Mapping[str, list[Array]]) -> SpreadArray:
            return SpreadArray.of(self.rows.where.sent(dict(zip(self.rows.sizes, record[PIECES], strict=True)).get))

        return _replaced(state, lambda value: isinstance(value, dict) and PIECES in value, sent)

    def unpacked(self, packed: Mapping[str, Any]) -> dict[str, Factor]:
        local = {name: factor.having(**packed[name]) for name, factor in self.unsolved.items() if name in packed}
        return self.whole.unpacked({name: arrays for name, arrays in packed.items() if name not in local}) | local

    def batch(self, parts: Scattered, sizes: Sizes, count: int) -> Partitioned:
        """One of `count` batches, with these sizes of the cut plates. Its sums are scaled up to stand for the whole."""
        other, counted, plate = copy.copy(self), self.whole.data.dataset, self.rows.cut.plate
        other.whole = self.whole.on(
            replace(counted, labels={**counted.labels, **{p: range(n) for p, n in sizes.items()}})
        )
        other.rows, other._scale = replace(self.rows, parts=parts), counted.size(plate) / sizes[plate]
        uncut = self.whole.dataset.sizes.keys() - sizes.keys()
        other._tiled_for = tuple((p, size if p in uncut else -(-size // count)) for p, size in self._tiled_for)
        return other

    def evaluate(self, expr: Expr, axes: Sequence[Axis], moments: Environment) -> Any:
        """The terms that read rows are sums over them, unless the result has an entry for each."""

        def leaves(part: Expr) -> dict[object, Any]:
            return {(node.block, node.what): moments.array(node) for node in walk(part) if isinstance(node, Moment)}

        def on_rows(part: Expr) -> Scattered:
            arguments = (part, axes, self.in_each(Part.problem), self.rows.where.together(leaves(part)))
            return SpreadArray(self.rows.where, _evaluated, arguments)

        if self.batching.cuts(tuple(axes)):
            return on_rows(expr)
        terms = expr.terms if isinstance(expr, Add) else (expr,)
        rows = [term for term in terms if any(self.batching.cuts(node.axes) for node in walk(term))]
        rest = add(*(term for term in terms if term not in rows))
        return _evaluated(rest, axes, self.whole, leaves(rest)) + (on_rows(add(*rows)).total() if rows else 0.0)

    def runner(self, plan: Plan) -> Callable[[Factors], Any]:
        key = (plan, self.batching, self._tiled_for)
        return partial(self._run, self.compiler.once(key, lambda: Splitter(plan, self.batching, dict(self._tiled_for))))

    def _run(self, splitter: Splitter, q: Factors) -> Factors | tuple[Factors, Score]:
        score, self.whole.data.map = None, self.data.map
        for trip in splitter.rounds(self.data.local_steps):
            (sums, bound), solved = self._visit(trip, q)
            now = {name: factor for (name, is_scored), factor in solved.items() if not is_scored}
            then = {name: factor for (name, is_scored), factor in solved.items() if is_scored}
            scored, (q, rest) = {**q, **now, **then}, self._finish(trip, {**q, **now}, sums)
            score = Score(bound + rest, scored) if trip.scores else score
        q = {**q, **{name: q[name].having() for name in splitter.astride}}
        return q if score is None else (q, score)

    def _visit(self, trip: Round, q: Factors) -> tuple[tuple[Mapping[str, Natural], float], dict[Key, Any]]:
        if trip.source is None:
            return ({}, 0.0), {}
        errand = Errand(trip.source, trip.sums, trip.solves, self.data.local_steps)
        results = self.in_each(errand.run, self.rows.where.together({n: _plain(q[n]) for n in sorted(trip.reads)}))
        if not trip.solves:
            return results.then(getitem, 0).total(), {}
        sums, (solved,) = results.kept(1)
        return sums, {key: Spread(self.rows.where, getitem, (solved, key)) for key in trip.solves}

    def _finish(self, trip: Round, q: Factors, sums: Mapping[str, Natural]) -> tuple[Factors, float]:
        """The driver's step, and its share of the bound."""

        def with_sums(name: str, natural: Natural) -> Natural:
            return {
                **natural,
                **{key: self._scale * value + natural.get(key, 0.0) for key, value in sums[name].items()},
            }

        if trip.rest is None:
            return q, 0.0
        result = self.whole.runner(trip.rest)({**q, **{n: Adjusted.by(partial(with_sums, n), q[n]) for n in trip.sums}})
        return (result[0], result[1].bound) if isinstance(result, tuple) else (result, 0.0)


def _plain(factor: Factor) -> Factor:
    """How an update is adjusted is the driver's business."""
    return _plain(factor.plain) if isinstance(factor, Adjusted) else factor


def _unsolved(problem: Problem, name: str, is_transient: bool) -> Factor:
    blank = next(block for block in problem.analysis.blocks if block.name == name).prepare(problem.data)
    return blank if is_transient else blank.at(centres(problem).of)


@dataclass(frozen=True)
class _Leaves:
    problem: Problem
    moments: Mapping[object, Array]

    def size(self, plate: str) -> int:
        return self.problem.data.size(plate)

    def array(self, leaf: Ref | Moment | Member) -> Any:
        return self.moments[leaf.block, leaf.what] if isinstance(leaf, Moment) else self.problem.data.array(leaf)


def _evaluated(expr: Expr, axes: Sequence[Axis], problem: Problem, moments: Mapping[object, Array]) -> Array:
    return evaluate(expr, axes, _Leaves(problem, moments))


def _replaced(state: Any, is_wanted: Callable[[Any], bool], change: Callable[[Any], Any]) -> Any:
    if is_wanted(state):
        return change(state)
    if isinstance(state, Mapping):
        return {key: _replaced(value, is_wanted, change) for key, value in state.items()}
    return type(state)(_replaced(v, is_wanted, change) for v in state) if isinstance(state, list | tuple) else state
