"""Reading arrays at subscripts, in a tile or whole. A table that is read through a map stays a table while it can."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from ppl.blocks.base.factor import PER_MEMBER
from ppl.codegen.emit.program import Program, Value, maps, named, tupled
from ppl.codegen.lower.arrays import Arrays
from ppl.codegen.plan.sweep import Plan
from ppl.conjugacy.terms import Term
from ppl.graph.model import Graph
from ppl.ir import nodes
from ppl.ir.nodes import Axis, Expr
from ppl.ir.variational import ExpectedStatistic
from ppl.thresholds import thresholds

TILE = Value("tile", tiled=True)


class Reader(Arrays, ABC):
    """A `Reader` writes the code that reads the data and the factors, whole or in the tile that is being written."""

    def __init__(
        self, program: Program, plan: Plan, graph: Graph, solved_in_tile: Callable[[str], Value | None]
    ) -> None:
        super().__init__(program, plan.sizes)
        self.plan, self.graph, self.solved_in_tile = plan, graph, solved_in_tile
        self.cut: frozenset[Axis] = frozenset()
        """The axes that run over one tile, in the term being lowered."""

    def value(self, expr: Expr) -> Value:
        """Lower an expression once, since many terms may share a large part, such as the variance of a predictor."""
        lowered = (self.program.current or self.program.function).lowered
        if (expr, self.cut) not in lowered:
            lowered[expr, self.cut] = self._value(expr)
        return lowered[expr, self.cut]

    @abstractmethod
    def _value(self, expr: Expr) -> Value:
        """Lower an expression that has not been lowered yet."""

    @abstractmethod
    def constant(self, term: Term) -> Value:
        """Lower a term of the data alone on whole arrays, so that it is computed once, and read the tile's part."""

    def parent_of(self, plate: str) -> str:
        return self.graph.lineage(plate)[-2]

    def remembered(self, term: Term, lowered: Callable[[], Value]) -> Value:
        """Give a large sum over whole plates from an earlier step, if it is still true, and otherwise lower it."""
        if self.program.current or self.volume(term.axes) < thresholds.least_tiled:
            return lowered()
        if (value := self.program.sums.get(term)) is None:
            self.program.sums.add(term, value := lowered())
        return value

    def read_at(self, value: Value, subscripts: dict[Axis, Expr]) -> Value:
        """Read some dimensions of a value at subscripts."""
        at = [subscripts.get(dim, dim) for dim in value.dims]  # type: ignore[call-overload]
        plates = [dim.plate if dim in subscripts and isinstance(dim, Axis) else None for dim in value.dims]
        return self._indexed(value, at, plates)

    def total_by_row(self, signed: Sequence[tuple[int, Value]], hint: str) -> Value:
        """Add values at the rows. Tables that are read through the same maps are added before they are gathered."""
        alike = defaultdict[frozenset[Expr], list[tuple[int, Value]]](list)
        for sign, value in signed:
            alike[frozenset(value.dims) if maps(value) else frozenset()].append((sign, value))
        rows = alike.pop(frozenset(), [])
        tables = (group[0] if len(group) == 1 else (1, self.total(group)) for group in alike.values())
        return self.total([*rows, *((sign, self.gathered(table)) for sign, table in tables)], hint)

    def moment(self, moment: ExpectedStatistic, summed: Sequence[Axis] = ()) -> Value:
        """Read an expected statistic from its factor, which also sums it over these of its axes."""
        block, local = self.plan.blocks[moment.block], self.solved_in_tile(moment.block)
        factor = local or Value(f"q[{moment.block!r}]", reads=frozenset([moment.block]))
        positions = tuple(position for position, at in enumerate(moment.at) if at in summed)
        arguments = ", ".join([repr(moment.statistic), *([f"summed={positions}"] if summed else [])])
        axes = block.batch_axes if moment.statistic in PER_MEMBER else block.axes(moment.statistic)
        at = [at for at in moment.at if at not in summed]
        plates = [axis.plate for position, axis in enumerate(axes) if position not in positions]
        hint = _hint(moment, block.variables)
        self.plate_of.update((dim, plate) for dim, plate in zip(at, plates, strict=True) if not isinstance(dim, Axis))
        array = self.assign(hint, f"{factor}.expect({arguments})", [dim for dim in at if dim.axes], factor)
        return self._indexed(array, at, plates, hint, sliced=local is not None)

    def _indexed(
        self, array: Value, at: Sequence[Expr], plates: Sequence[str | None], hint: str = "part", sliced: bool = False
    ) -> Value:
        """Read an array at subscripts, cut to the tile. A dimension with no plate is already as it should be."""
        dims: list[Expr] = []
        pending = [dim for dim in at if dim.axes]
        self.plate_of.update(
            (dim, p) for dim, p in zip(at, plates, strict=True) if p is not None and not isinstance(dim, Axis)
        )
        for dim, plate in zip(at, plates, strict=True):
            position = f", axis={len(dims)}" if dims else ""
            if not dim.axes:
                code = self.value(dim)
                entry = int(dim.value) if isinstance(dim, nodes.Const) else f"int({code})"
                array = self.assign(hint, f"{array}[{':, ' * len(dims)}{entry}]", pending, array, code)
                continue
            if plate is not None and not sliced and (along := self.tiled_plate(dim)) is not None:
                array = self.assign(hint, f"tile.part({array}, {along!r}{position})", pending, array, TILE)
            dims.append(dim)
        return self.diagonal(array.over(dims))

    def tiled_plate(self, dim: Expr) -> str | None:
        """Name the plate by which the tile cuts a dimension, if it does."""
        if isinstance(dim, Axis):
            return dim.plate if dim in self.cut else None
        return self.program.current.tiling.plate if self.program.current and self._owned_row(dim) else None

    def _owned_row(self, dim: Expr) -> Axis | None:
        """Give the row axis of a map, if the map gives the members by which the tile was cut."""
        tiling = self.program.current and self.program.current.tiling
        return next((row for row in dim.axes & self.cut if tiling and tiling.owner(row) == dim), None)

    def size(self, axis: Axis) -> Value:
        return (
            Value(f"tile.size({axis.plate!r})", tiled=True) if axis in self.cut else self.value(nodes.Size(axis.plate))
        )

    def codes(self, dim: Expr) -> Value:
        """Give each row's position along a dimension."""
        if isinstance(dim, Axis):
            return self.assign("codes", f"np.arange({self.size(dim)})", [dim], self.size(dim))
        if row := self._owned_row(dim):
            return Value(f"tile.owners({row.plate!r})", (row,), tiled=True)
        codes = self.gathered(self.value(dim))
        variable = self.graph.read_by(dim)
        return self.entrywise("codes", "{}.astype(np.intp)", codes) if variable and not variable.ranges_over else codes

    def picks(self, key: Sequence[Expr], rows: Sequence[Axis]) -> Value:
        """Give a tuple of the codes along these dimensions, which broadcast over the rows."""
        codes = [self.codes(dim) for dim in key]
        code = tupled(self.aligned(value, rows, leading=True) for value in codes)
        return Value(code, (), frozenset(), any(value.tiled for value in codes))

    def keyed(self, table: Value, rows: Iterable[Axis]) -> tuple[list[Expr], list[Expr]]:
        """Give the dimensions that the rows pick along, and the others."""
        key = sorted(dim for dim in table.dims if dim.axes <= set(rows))
        return key, [dim for dim in table.dims if dim not in key]

    def gathered(self, table: Value) -> Value:
        """Give the value with an axis in place of each map."""
        rows = sorted(frozenset[Axis]().union(*(dim.axes for dim in maps(table))))
        if not rows:
            return table
        key, entry = self.keyed(table, rows)
        table, picks = self.arranged(table, key + entry), self.picks(key, rows)
        return self.assign(named("row", table), f"gather({table}, {picks})", [*rows, *entry], table, picks)

    def compatible(self, values: list[Value]) -> list[Value]:
        """Make values ready for an entry-wise operation."""
        return values if self.are_compatible(values) else list(map(self.gathered, values))

    def are_compatible(self, values: Sequence[Value]) -> bool:
        """Say whether values combine as tables: whatever varies with a row does so through the maps of one of them."""
        widest = max((set(maps(value)) for value in values), key=len, default=set())
        rows = frozenset[Axis]().union(*(dim.axes for dim in widest))
        return all(set(maps(value)) <= widest and rows.isdisjoint(value.dims) for value in values)


def _hint(moment: ExpectedStatistic, variables: tuple[str, ...]) -> str:
    """Suggest a name for an expected statistic, such as `mean_u`, `E_log_theta` or `entropy_pi`."""
    first, *names = moment.statistic
    if names:
        return "_".join([first, *dict.fromkeys(name for name in names if name in variables)])
    words = [variables[0] if word == "x" else word for word in first.replace("(1 - x)", " not x").split()]
    return "_".join(["E", *words] if "x" in first else [first, *variables])
