"""What the accelerators ask of factors in partitions: sums of their moments, and changes of variables."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partialmethod
from typing import Any

from ppl.blocks.base.factor import Factor
from ppl.blocks.gaussian.affine import Affine
from ppl.conjugacy.batches import Batching
from ppl.distributed.factors import PartitionedArray, PartitionedFactor
from ppl.distributed.per_partition import PerPartition
from ppl.inference.problem import Problem
from ppl.ir.bindings import Bindings, Environment, unsubscripted
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Add, Axis, ExpectedStatistic, Expr, add
from ppl.ir.rewrite import walk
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


class PartitionedAffine(Affine):
    """An affine change of Gaussian factors, which each partition makes to the factors of its own rows."""

    def __init__(self, q: Mapping[str, Any], block_of: Mapping[str, str]) -> None:
        super().__init__(q, block_of)
        partitioned = {block: factor for block, factor in q.items() if isinstance(factor, PartitionedFactor)}
        self._apart = {b: f.beside(Affine, f.where.together({b: f}), block_of) for b, f in partitioned.items()}

    def mean(self, name: str) -> Any:
        own = self._apart.get(self._block_of[name])
        return PartitionedArray(own.where, Affine.mean, (own, name)) if own else super().mean(name)

    def _change(self, change: Callable[..., None], name: str, *arguments: Any) -> None:
        if own := self._apart.get(block := self._block_of[name]):
            self._apart[block] = own.then(_after, change, name, *arguments)
        else:
            change(self, name, *arguments)

    add = partialmethod(_change, Affine.add)
    add_product = partialmethod(_change, Affine.add_product)
    map = partialmethod(_change, Affine.map)

    def factors(self) -> dict[str, Any]:
        return super().factors() | {
            block: PartitionedFactor(own.where, _factor, (own, block, self._q[block]))
            for block, own in self._apart.items()
        }


def _after(affine: Affine, change: Callable[..., None], *arguments: Any) -> Affine:
    change(affine, *arguments)
    return affine


def _factor(affine: Affine, block: str, unchanged: Factor) -> Factor:
    return affine.factors().get(block, unchanged)
