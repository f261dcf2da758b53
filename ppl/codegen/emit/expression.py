"""Expressions compiled as the terms of a sweep are, and evaluated a tile at a time. Results are read this way.

No temporary grows with the longest axis, what no tile changes is computed once, and the sweeps' rules for gathered
tables and for distances apply. Work that is too small to repay compiling goes to the plain evaluator.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from ppl.codegen.emit.program import CodePrinter, Line, Pass, Program, Value, uses
from ppl.codegen.emit.source import imports_for, load, reserved_names
from ppl.codegen.lower.expressions import Lowering
from ppl.codegen.plan.sweep import Plan, rounded_size
from ppl.codegen.plan.tiling import Tiling
from ppl.codegen.runtime.tiles import Rowwise, Tile, cut
from ppl.graph.model import Graph
from ppl.ir import nodes
from ppl.ir.bindings import Environment, Leaf, unsubscripted
from ppl.ir.evaluate import as_numbers, evaluate_named
from ppl.ir.nodes import Axis, Expr, Member, Ref
from ppl.ir.rewrite import substitute
from ppl.ir.variational import ExpectedStatistic
from ppl.numerics.arrays import Array
from ppl.thresholds import thresholds

# The copy of the axis that tiles cut. No sum inside an expression binds it.
CUT_COPY = 10_000
# Stands in for an infinite largest logit, so that subtracting it leaves no NaN.
LARGEST_LOGIT = 1e300


Finish: TypeAlias = Callable[..., Array]
"""`finish(shape, *values)` makes one tile's values into an array whose leading axes have the tile's `shape`."""


def evaluate_in_tiles(
    exprs: Sequence[Expr], axes: Sequence[Axis], inner: Sequence[Axis], finish: Finish, data: Environment, graph: Graph
) -> Array:
    """Return what `finish` makes of some expressions, joined over tiles of the longest of `axes`.

    `finish` is given each value over `axes` and then `inner`, with length 1 where it does not vary. It sees the tiles
    in order, on the calling thread, so it may draw random numbers.
    """
    exprs, shape, order = tuple(exprs), tuple(data.size(axis.plate) for axis in axes), (*axes, *inner)
    contents = _contents(exprs, order)
    sizes = {plate: data.size(plate) for plate in contents.plates}
    largest = max(math.prod(sizes[axis.plate] for axis in each) for each in contents.temporaries)
    with np.errstate(all="ignore"):
        if largest * contents.operations < thresholds.least_for_expression or not all(sizes.values()):
            return finish(shape, *(evaluate_named(expr, data).aligned(order) for expr in exprs))
        leaves = [as_numbers(data.array(leaf)) for leaf in contents.leaves]
        # A leaf's plates are not known, so each length that occurs stands for a plate.
        lengths = dict.fromkeys(length for array in leaves for length in array.shape)
        plates = {length: f"\0length {number}" for number, length in enumerate(lengths)}
        sizes |= {plate: length for length, plate in plates.items()}
        position = int(np.argmax(shape)) if axes else None
        compiled = _compiled(
            exprs,
            order,
            position,
            tuple((plate, rounded_size(size)) for plate, size in sizes.items()),
            tuple(tuple(map(plates.__getitem__, array.shape)) for array in leaves),
            tuple((plate, graph.lineage(plate)[-2]) for plate in contents.ragged),
        )
        in_tile = compiled.prepare(data, leaves)
        if position is None:
            return finish(shape, *map(np.asarray, in_tile(None)))
        plate, size = axes[position].plate, shape[position]
        tiles = cut(plate, size, min(size, math.ceil(compiled.largest / thresholds.tile_entries)), {}, {})
        whole = Rowwise(plate, size, position)
        for tile in tiles:
            part = finish((*shape[:position], tile.size(plate), *shape[position + 1 :]), *in_tile(tile))
            if len(tiles) == 1:
                return part
            whole.write(tile, part)
        return whole.whole()


class _Contents(NamedTuple):
    """What some expressions read and make, whatever the sizes."""

    leaves: tuple[Leaf, ...]
    plates: tuple[str, ...]
    ragged: tuple[str, ...]
    """The plates whose parents are read."""
    temporaries: frozenset[frozenset[Axis]]
    """The axes of each array on the way, the result's included."""
    operations: int


@lru_cache(maxsize=1024)
def _contents(exprs: tuple[Expr, ...], order: tuple[Axis, ...]) -> _Contents:
    found, pending = dict[Expr, None](), [*exprs, *order]
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = None
            pending += (*node.children, *(node.bound if isinstance(node, nodes.Binder) else ()))
    summed = [node.bound[0].plate for node in found if isinstance(node, nodes.SumWithin)]
    leaves = dict.fromkeys(unsubscripted(n) for n in found if isinstance(n, Ref | ExpectedStatistic | Member))
    leaves |= dict.fromkeys(Ref(plate, role=role) for plate in summed for role in ("parent", "weight"))
    return _Contents(
        tuple(leaf for leaf in leaves if isinstance(leaf, Ref | ExpectedStatistic | Member)),
        tuple(sorted({node.plate for node in found if isinstance(node, Axis | nodes.Size)})),
        tuple(leaf.name for leaf in leaves if isinstance(leaf, Ref) and leaf.role == "parent"),
        frozenset([frozenset(order), *(node.axes for node in found)]),
        sum(expr.extent[1] for expr in exprs),
    )


class _Compiled(NamedTuple):
    prepare: Callable[[Environment, list[Array]], Callable[[Tile | None], list[Array]]]
    """A function of the leaves' arrays that computes what no tile changes, and returns the function of a tile."""
    largest: float
    """The numbers in the largest temporary, over all tiles."""


@lru_cache(maxsize=256)
def _compiled(
    exprs: tuple[Expr, ...],
    order: tuple[Axis, ...],
    position: int | None,
    sizes: tuple[tuple[str, int], ...],
    plates: tuple[tuple[str, ...], ...],
    parents: tuple[tuple[str, str], ...],
) -> _Compiled:
    program, leaves = Program(), _contents(exprs, order).leaves
    lower = _LeafLowering(program, dict(sizes), dict(zip(leaves, plates, strict=True)), dict(parents))
    tile = program.current = Pass(Tiling("" if position is None else order[position].plate))
    if position is not None:
        along = Axis(order[position].plate, CUT_COPY)
        exprs = tuple(substitute(expr, {order[position]: along}) for expr in exprs)
        order, lower.cut = (*order[:position], along, *order[position + 1 :]), frozenset([along])
    results = [lower.aligned(lower.gathered(lower.value(expr)), order, leading=True) for expr in exprs]
    in_tile = Line("def in_tile(tile):", body=[*tile.body, Line(f"return [{', '.join(results)}]")])
    lines = [*program.constants.body, in_tile, Line("return in_tile")]
    printer = CodePrinter(program.hints, {*reserved_names(), "leaves", "in_tile", "inf", "nan"})
    lines = printer.tidy(lines, Counter(uses(lines)))
    body = "\n".join(["def prepare(data, leaves):", *printer.text(lines, printer.names(lines, {}), "    ")])
    module = load(f"from math import inf, nan\n{imports_for(body)}\n\n\n{body}\n")
    return _Compiled(module.prepare, max(tile.largest, lower.volume(order)))


class _LeafLowering(Lowering):
    """A lowering whose leaves are arrays in a list, and belong to no variable or block that it knows."""

    def __init__(
        self,
        program: Program,
        sizes: dict[str, int],
        plates: Mapping[Expr, tuple[str, ...]],
        parents: Mapping[str, str],
    ) -> None:
        super().__init__(program, Plan((), {}, [], {}, {}, sizes), Graph(""), lambda _: None)
        self._sizes, self._plates, self._parents = sizes, plates, parents
        self._numbers = {leaf: number for number, leaf in enumerate(plates)}

    def parent_of(self, plate: str) -> str:
        # The parents' number only guides the order of contractions.
        self._sizes.setdefault(self._parents[plate], self._sizes[plate])
        return self._parents[plate]

    def _value(self, expr: Expr) -> Value:
        match expr:
            case Ref() | ExpectedStatistic() | Member():
                whole = unsubscripted(expr)
                return self._indexed(Value(f"leaves[{self._numbers[whole]}]"), expr.children, self._plates[whole])
            case nodes.Apply("log", (nodes.Sum(bound, nodes.Apply("exp", (logits,))),)) if not _is_shifted(logits):
                largest = nodes.apply("maximum", nodes.Max(bound, logits, ()), -LARGEST_LOGIT)
                return self.value(largest + nodes.log(nodes.total(nodes.exp(logits - largest), bound)))
        return super()._value(expr)

    def moment(self, moment: ExpectedStatistic, summed: Sequence[Axis] = ()) -> Value:
        value = self.value(moment)
        return self.summed(value, [dim for dim in value.dims if dim not in summed])

    def codes(self, dim: Expr) -> Value:
        codes = super().codes(dim)
        return codes if isinstance(dim, Axis) else self.entrywise("codes", "np.asarray({}, np.intp)", codes)


def _is_shifted(logits: Expr) -> bool:
    """Whether the largest of some logits has been subtracted from them."""
    shifts = (factor for term in nodes.terms_of(logits) for factor in nodes.factors_of(term))
    return any(isinstance(node, nodes.Max) for shift in shifts for node in (shift, *shift.children))
