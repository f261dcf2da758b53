"""Evaluating expressions under a belief, a tile of rows at a time, so that no temporary grows with the data."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from ppl.ir.evaluate import Named
from ppl.ir.nodes import Axis, ExpectedStatistic, Expr, Member, Mul, Ref, Sum, factors_of
from ppl.ir.rewrite import replace_nodes, substitute, walk
from ppl.ir.statistics import Statistic
from ppl.numerics.arrays import Array
from ppl.posterior.joint import quadrature
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.joint.quadratic import distances_in, evaluated
from ppl.posterior.joint.quadrature import FIXED

TILE = Axis("\0tile")
# Numbers in the largest temporary of a tile.
TILE_SIZE = 2**18


def fixed(name: str, *at: Expr) -> ExpectedStatistic:
    """An entry of an array that the scene is given under this name."""
    return ExpectedStatistic(FIXED, Statistic(name), at)


@dataclass(frozen=True)
class Evaluator:
    """A belief with more arrays, and plates for them to lie on."""

    posterior: JointPosterior
    arrays: Mapping[str, Array] = field(
        default_factory=lambda: {"score": quadrature.SCORES, "weight": quadrature.WEIGHTS}
    )
    sizes: Mapping[str, int] = field(default_factory=lambda: {quadrature.NODES: len(quadrature.SCORES)})

    def given(self, arrays: Mapping[str, Array], sizes: Mapping[str, int] | None = None) -> Evaluator:
        return replace(self, arrays={**self.arrays, **arrays}, sizes={**self.sizes, **(sizes or {})})

    def size(self, plate: str) -> int:
        return self.sizes[plate] if plate in self.sizes else self.posterior.size(plate)

    def shape(self, axes: Sequence[Axis]) -> tuple[int, ...]:
        return tuple(self.size(axis.plate) for axis in axes)

    def array(self, leaf: Ref | ExpectedStatistic | Member) -> Any:
        return (
            self.arrays[leaf.what[0]]
            if isinstance(leaf, ExpectedStatistic) and leaf.block == FIXED
            else self.posterior.array(leaf)
        )

    def value(self, expr: Expr, axes: Sequence[Axis]) -> Array:
        """The value at every entry of `axes`. It may be a read-only view."""
        own = tuple(axis for axis in axes if axis in expr.axes)
        whole = self.stitched((tile.compact(exprs[0], inner) for tile, exprs, inner in self.tiles([expr], own)), own)
        return np.broadcast_to(Named(whole, own).aligned(axes), self.shape(axes))

    def compact(self, expr: Expr, axes: Sequence[Axis]) -> Array:
        """The value in one piece, with length 1 along the axes that it does not vary with."""
        evaluator, (*shared, (_, rest)) = self, _steps(expr)
        with np.errstate(all="ignore"):
            for table, part in shared:
                evaluator = evaluator.given({table.what[0]: evaluated(part, evaluator).aligned(sorted(part.axes))})
            return evaluated(rest, evaluator).aligned(axes)

    def whole(self, expr: Expr, axes: Sequence[Axis]) -> Array:
        """The value in one piece."""
        return np.broadcast_to(self.compact(expr, axes), self.shape(axes))

    def _longest(self, axes: Sequence[Axis]) -> int:
        """The position of the axis that `tiles` cuts."""
        return int(np.argmax(self.shape(axes)))

    def stitched(self, parts: Iterator[Array], axes: Sequence[Axis]) -> Array:
        """One array from the result of each of the `tiles`, whose leading axes are these."""
        first, cut, start = next(parts), self._longest(axes) if axes else 0, 0
        if (second := next(parts, None)) is None:
            return first
        whole = np.empty_like(first, shape=(*first.shape[:cut], self.size(axes[cut].plate), *first.shape[cut + 1 :]))
        for part in chain([first, second], parts):
            whole[(*(slice(None),) * cut, slice(start, start + part.shape[cut]))] = part
            start += part.shape[cut]
        return whole

    def tiles(
        self, exprs: Sequence[Expr], axes: Sequence[Axis], width: int = 1
    ) -> Iterator[tuple[Evaluator, Sequence[Expr], Sequence[Axis]]]:
        """A scene for each tile, with the expressions and axes as they are spelled there.

        `width` is how many numbers the caller will make for each entry of `axes`.
        """
        if not axes:
            yield self, exprs, axes
            return
        cut = axes[self._longest(axes)]
        size = self.size(cut.plate)
        largest = max(math.prod(self.shape(list(each))) for expr in exprs for each in _temporaries(expr, cut))
        step = max(1, TILE_SIZE * size // max(largest, width * math.prod(self.shape(axes))))
        if step >= size:
            yield self, exprs, axes
            return
        shared: dict[Expr, ExpectedStatistic] = {}
        inner = [_hoisted(expr, cut, shared) for expr in exprs]
        evaluator = self.given({table.what[0]: self.compact(part, sorted(part.axes)) for part, table in shared.items()})
        inner = [at_rows(expr, cut) for expr in inner]
        found = dict.fromkeys(
            n for e in inner for n in walk(e) if isinstance(n, Ref | ExpectedStatistic) and _is_by_row(n)
        )
        reads = {read: fixed(f"rows of {replace(read, at=())!r}", TILE, *read.at[1:]) for read in found}
        wholes = {table.what[0]: np.asarray(evaluator.array(read)) for read, table in reads.items()}
        inner = [replace_nodes(expr, reads) for expr in inner]
        for start in range(0, size, step):
            stop = min(size, start + step)
            # NumPy's loops follow their operands' memory, so rows that will be spread get the long axis innermost.
            rows = {
                name: np.asarray(whole[start:stop], order="F" if whole.size < largest else "K")
                for name, whole in wholes.items()
            }
            tile = evaluator.on(np.arange(start, stop)).given(rows)
            yield tile, inner, [TILE if axis == cut else axis for axis in axes]

    def on(self, rows: Array) -> Evaluator:
        """The scene for expressions that are `at_rows`."""
        return self.given({"rows": rows}, {TILE.plate: len(rows)})


def at_rows(expr: Expr, axis: Axis) -> Expr:
    """An expression over `TILE`, which picks some members of an axis."""
    return substitute(expr, {axis: fixed("rows", TILE)})


def _is_by_row(read: Ref | ExpectedStatistic) -> bool:
    """Whether a slice of its array is all that a tile reads."""
    return read.at[:1] == (fixed("rows", TILE),) and all(isinstance(at, Axis) for at in read.at[1:])


@lru_cache(maxsize=256)
def _steps(expr: Expr) -> list[tuple[ExpectedStatistic, Expr]]:
    """A table for each part that occurs twice, so that it is computed once; and last, the whole."""
    counts = Counter[Expr]()

    def count(node: Expr) -> None:
        counts[node] += 1
        for child in node.children if counts[node] == 1 else ():
            count(child)

    count(expr)
    steps: dict[Expr, tuple[ExpectedStatistic, Expr]] = {}

    def shortened(node: Expr) -> Expr:
        if node not in steps:
            part = node.rebuild(tuple(map(shortened, node.children)))
            is_view = all(isinstance(child, Axis) for child in node.children)
            if node != expr and (counts[node] == 1 or is_view or isinstance(node, Mul)) and not distances_in(part):
                return part
            steps[node] = fixed(f"step {len(steps)}", *sorted(part.axes)), part
        return steps[node][0]

    shortened(expr)
    return list(steps.values())


@lru_cache(maxsize=256)
def _temporaries(expr: Expr, cut: Axis) -> frozenset[frozenset[Axis]]:
    """The axes of the arrays that lie along `cut`. A product that is summed is never formed."""
    if distances_in(expr):
        return frozenset([expr.axes])
    children = factors_of(expr.body) if isinstance(expr, Sum) else expr.children
    return frozenset([expr.axes]).union(*(_temporaries(child, cut) for child in children if cut in child.axes))


def _hoisted(expr: Expr, cut: Axis, shared: dict[Expr, ExpectedStatistic]) -> Expr:
    """With tables in place of the parts that are the same in every tile."""
    if cut in expr.axes or isinstance(expr, Mul):
        return expr.rebuild(tuple(_hoisted(child, cut, shared) for child in expr.children))
    if not expr.children or isinstance(expr, Ref | ExpectedStatistic):
        return expr
    return shared.setdefault(expr, fixed(f"shared {len(shared)}", *sorted(expr.axes)))
