"""What the accelerators ask of factors in partitions: sums of their moments, and changes of variables."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import methodcaller
from typing import Any

from ppl.blocks.base.affine import BeginChanges, ChangesOfVariables
from ppl.blocks.base.factor import Factor
from ppl.conjugacy.batches import Batching
from ppl.distributed.factors import PartitionedArray, PartitionedFactor
from ppl.distributed.per_partition import PerPartition
from ppl.inference.problem import Problem
from ppl.ir.bindings import Bindings, Environment, unsubscripted
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Add, Axis, Expr, add
from ppl.ir.rewrite import walk
from ppl.ir.variational import ExpectedStatistic
from ppl.numerics.arrays import Array


def evaluate_apart(
    expr: Expr, axes: Sequence[Axis], moments: Environment, batching: Batching, whole: Problem, problems: PerPartition
) -> Any:
    """Evaluate an expression over all the rows: as a sum over the partitions, or in each if it lies on the rows."""

    def read_by(term: Expr) -> dict[Expr, Any]:
        return {unsubscripted(node): moments.array(node) for node in walk(term) if isinstance(node, ExpectedStatistic)}

    def on_rows(term: Expr) -> PartitionedArray:
        return PartitionedArray(
            problems.where, _evaluated, (term, axes, problems, problems.where.together(read_by(term)))
        )

    if batching.cuts(tuple(axes)):
        return on_rows(expr)
    terms = expr.terms if isinstance(expr, Add) else (expr,)
    rows = [term for term in terms if any(batching.cuts(node.axes) for node in walk(term))]
    rest = add(*(term for term in terms if term not in rows))
    return _evaluated(rest, axes, whole, read_by(rest)) + (on_rows(add(*rows)).total() if rows else 0.0)


def _evaluated(expr: Expr, axes: Sequence[Axis], problem: Problem, moments: Mapping[Expr, Array]) -> Array:
    return evaluate(expr, axes, Bindings(problem.data, arrays=moments))


class PartitionedChanges:
    """Affine changes of variables, which each partition makes to the factors of its own rows."""

    def __init__(self, kind: BeginChanges, q: Mapping[str, Any], block_of: Mapping[str, str]) -> None:
        self._q, self._block_of, self._here = q, block_of, kind(q, block_of)
        partitioned = {block: factor for block, factor in q.items() if isinstance(factor, PartitionedFactor)}
        self._apart = {b: f.beside(kind, f.where.together({b: f}), block_of) for b, f in partitioned.items()}

    def mean(self, name: str) -> Any:
        own = self._apart.get(self._block_of[name])
        return PartitionedArray(own.where, _mean, (own, name)) if own else self._here.mean(name)

    def add(self, name: str, amount: Array, plate: str | None) -> None:
        self._change("add", name, amount, plate)

    def add_product(self, name: str, source: str, weights: Array) -> None:
        self._change("add_product", name, source, weights)

    def transform(self, name: str, plate: str, matrix: Array) -> None:
        self._change("transform", name, plate, matrix)

    def _change(self, change: str, name: str, *arguments: Any) -> None:
        if own := self._apart.get(block := self._block_of[name]):
            self._apart[block] = own.then(_after, methodcaller(change, name, *arguments))
        else:
            getattr(self._here, change)(name, *arguments)

    def factors(self) -> dict[str, Any]:
        return self._here.factors() | {
            block: PartitionedFactor(own.where, _factor, (own, block, self._q[block]))
            for block, own in self._apart.items()
        }


def _mean(changes: ChangesOfVariables, name: str) -> Array:
    return changes.mean(name)


def _after(changes: ChangesOfVariables, change: Callable[[ChangesOfVariables], None]) -> ChangesOfVariables:
    change(changes)
    return changes


def _factor(changes: ChangesOfVariables, block: str, unchanged: Factor) -> Factor:
    return changes.factors().get(block, unchanged)
