"""Array operations on values with named dimensions: align, gather, multiply, add and contract densely."""

from __future__ import annotations

import math
import string
from collections.abc import Iterable, Sequence
from itertools import groupby

from ppl.blocks.base.block import Sizes
from ppl.codegen.emit.program import Program, Value, named
from ppl.ir.nodes import Axis, Expr
from ppl.numerics.order import Operand, Order, cheapest_order, operands_in
from ppl.thresholds import thresholds


class Arrays:
    """`Arrays` writes NumPy code for operations on values whose dimensions have names."""

    def __init__(self, program: Program, sizes: Sizes) -> None:
        self.program, self.sizes = program, sizes
        self.plate_of: dict[Expr, str] = {}
        """Each map leads to a plate."""

    def length(self, dim: Expr) -> int:
        return self.sizes[self._plate(dim)]

    def _plate(self, dim: Expr) -> str:
        return dim.plate if isinstance(dim, Axis) else self.plate_of[dim]

    def volume(self, dims: Iterable[Expr]) -> int:
        return math.prod(map(self.length, dims))

    def assign(self, hint: str, code: str, dims: Iterable[Expr], *sources: Value, work: float = 0) -> Value:
        known = len(self.program.hints)
        value = self.program.assign(hint, code, dims, *sources)
        if len(self.program.hints) > known:
            # A tile's part of an array is only read, so it need not stay in the nearest cache.
            entries, share = self.volume(value.dims), 0.25 if code.startswith("tile.part(") else 1.0
            self.note_temporary(share * entries, value, max(work, entries))
        return value

    def note_temporary(self, entries: float, value: Value, work: float = 0) -> None:
        """Keep count of what a pass holds and does, from which the size of its tiles follows."""
        if value.tiled and self.program.current:
            self.program.current.largest = max(self.program.current.largest, entries)
            self.program.current.work += max(work, entries)

    def aligned(self, value: Value, dims: Sequence[Expr], leading: bool = False) -> str:
        """Give code for the value in this order of dimensions. Leading ones that it lacks are left to broadcasting."""
        if not value.dims and not (leading and dims):
            return value.code
        code, order = value.code, [value.dims.index(dim) for dim in dims if dim in value.dims]
        if order != sorted(order):
            code += ".T" if len(order) == 2 else f".transpose({', '.join(map(str, order))})"
        if not value.dims:
            return f"np.reshape({code}, {(1,) * len(dims)})"
        index = [":" if dim in value.dims else "None" for dim in dims]
        index = index if leading else index[index.index(":") :]
        while index and index[-1] == ":":
            index.pop()
        return f"{code}[{', '.join(index)}]" if index else code

    def arranged(self, value: Value, dims: Sequence[Expr]) -> Value:
        """Give the value as a contiguous array in this order."""
        if tuple(dims) == value.dims:
            return value
        return self.assign(named("table", value), f"np.ascontiguousarray({self.aligned(value, dims)})", dims, value)

    def common(self, values: Sequence[Value]) -> tuple[Expr, ...]:
        """Order an entry-wise result as an operand is ordered, or else, but for a table, with the longest innermost."""
        dims = dict.fromkeys(dim for value in values for dim in value.dims)
        whole = (value.dims for value in values if len(value.dims) == len(dims))
        in_rows = all(isinstance(dim, Axis) for dim in dims)
        return next(whole, tuple(sorted(dims, key=lambda dim: self.length(dim) if in_rows else 0)))

    def entrywise(self, hint: str, template: str, *values: Value) -> Value:
        dims = self.common(values)
        values = tuple(self._laid_out(value, dims) for value in values)
        return self.assign(hint, template.format(*(self.aligned(value, dims) for value in values)), dims, *values)

    def _laid_out(self, value: Value, dims: Sequence[Expr]) -> Value:
        """Copy a smaller operand into the order of a large result, which NumPy would otherwise lay out as it is."""
        is_smaller = dims and dims[-1] in value.dims and 2 * self.volume(value.dims) < self.volume(dims)
        if is_smaller and self.volume(dims) >= thresholds.least_tiled:
            return self.arranged(value, [dim for dim in dims if dim in value.dims])
        return value

    def summed(self, value: Value, keep: Iterable[Expr], method: str = "sum") -> Value:
        kept = [dim for dim in value.dims if dim in set(keep)]
        positions = tuple(position for position, dim in enumerate(value.dims) if dim not in kept)
        if not positions:
            return value
        argument = "" if not kept else str(positions[0] if len(positions) == 1 else positions)
        return self.assign(named(method, value), f"{value}.{method}({argument})", kept, value)

    def diagonal(self, value: Value) -> Value:
        """Merge dimensions that are the same."""
        dims = tuple(dict.fromkeys(value.dims))
        if dims == value.dims:
            return value
        return self.assign("diagonal", f"np.einsum({self._spec([value.dims], dims)!r}, {value})", dims, value)

    def dense(self, values: Sequence[Value], keep: Iterable[Expr]) -> Value:
        """Multiply the values, and sum over the dimensions that are not kept, in the cheapest order."""
        keep = set(keep)
        values = [
            self.summed(value, keep.union(*(other.dims for other in (*values[:position], *values[position + 1 :]))))
            for position, value in enumerate(values)
        ]
        scalars, arrays = ([value for value in values if bool(value.dims) is kind] for kind in (False, True))
        kept = [dim for dim in self.common(arrays) if dim in keep]
        smallest = min(arrays, key=self._cost, default=None)
        if scalars and smallest and self.volume(smallest.dims) < self.volume(kept):
            arrays[arrays.index(smallest)], scalars = self.product([*scalars, smallest]), []
        if len(arrays) > 1:
            operands = [Operand(frozenset(value.dims), bool(value.reads) or value.tiled) for value in arrays]
            arrays = [self._contracted(arrays, cheapest_order(operands, frozenset(kept), self.length)[1], keep)]
        return self.product(scalars + arrays)

    def product(self, values: Sequence[Value]) -> Value:
        values = sorted((value for value in values if value.code != "1.0"), key=self._cost)
        result = values[0] if values else Value("1.0")
        for value in values[1:]:
            hint = named("product" if result.dims else "scaled", result, value)
            if self._is_divisor(result, value):
                result = self.entrywise(hint, "{} / {}", value, self.program.inverses[result.code].over(result.dims))
            elif self._is_divisor(value, result):
                result = self.entrywise(hint, "{} / {}", result, self.program.inverses[value.code].over(value.dims))
            else:
                result = self.entrywise(hint, "-{1}" if result.code == "-1.0" else "{} * {}", result, value)
        return result

    def _is_divisor(self, inverse: Value, other: Value) -> bool:
        """Say whether a value is 1 / x, and is no cheaper to make than its product with another."""
        is_as_large = set(inverse.dims) >= set(other.dims) and self._cost(inverse) >= self._cost(other)
        return inverse.code in self.program.inverses and is_as_large

    def _cost(self, value: Value) -> tuple[int, bool, bool]:
        """Rank small before large, and what can be computed outside a loop before what cannot."""
        return self.volume(value.dims), value.tiled, bool(value.reads)

    def total(self, signed: Sequence[tuple[int, Value]], hint: str = "") -> Value:
        """Add values, each with a sign. Values of one shape that are computed in one place share a statement."""
        hint = hint or named("total", *(value for _, value in signed))
        ordered = sorted(signed, key=lambda item: (self._cost(item[1]), -item[0])) or [(1, Value("0.0"))]
        running: list[tuple[int, Value]] = []
        # Python's compiler recurses once for each operand of a statement.
        for _, group in groupby(enumerate(ordered), key=lambda item: (self._cost(item[1][1]), item[0] // 50)):
            running = sorted([*running, *(item for _, item in group)], key=lambda item: -item[0])
            if len(running) > 1:
                signs = (f"{'+' if sign > 0 else '-'} {{}}" for sign, _ in running[1:])
                operands = ["{}" if running[0][0] > 0 else "-{}", *signs]
                template = " ".join(operands) if len(operands) < 4 else "(\n    " + "\n    ".join(operands) + "\n)"
                running = [(1, self.entrywise(hint, template, *(value for _, value in running)))]
        ((sign, result),) = running
        return result if sign > 0 else self.entrywise(hint, "-{}", result)

    def _contracted(self, arrays: list[Value], order: Order, keep: set[Expr]) -> Value:
        """Contract the arrays that an order names, keeping the dimensions that the others need too."""
        if isinstance(order, int):
            return arrays[order]
        left, right = (
            self._contracted(arrays, own, keep.union(*(arrays[n].dims for n in operands_in(other))))
            for own, other in (order, order[::-1])
        )
        return self._pair(left, right, keep)

    def _pair(self, left: Value, right: Value, keep: set[Expr]) -> Value:
        if keep >= {*left.dims, *right.dims}:
            return self.product([left, right])

        def own(value: Value, other: Value) -> list[Expr]:
            return [dim for dim in value.dims if dim not in other.dims]

        if self.volume(own(left, right)) > self.volume(own(right, left)):
            left, right = right, left
        dims = [dim for dim in left.dims if dim in right.dims and dim in keep] + own(left, right) + own(right, left)
        if self._is_square_map(left, right):
            (new,) = own(left, right)
            dims = [new if dim in left.dims else dim for dim in right.dims]
        code = f"contract({self._spec([left.dims, right.dims], dims)!r}, {left}, {right})"
        return self.assign(
            named("sum", left, right), code, dims, left, right, work=self.volume({*left.dims, *right.dims}) / 8
        )

    def _is_square_map(self, matrix: Value, array: Value) -> bool:
        """Say whether a product only mixes an array's entries along one plate. Its layout is then worth keeping."""
        plates = {dim.plate if isinstance(dim, Axis) else dim for dim in matrix.dims}
        return len(matrix.dims) == 2 and len(plates) == 1 and len(set(matrix.dims) & set(array.dims)) == 1

    def _spec(self, operands: Sequence[Sequence[Expr]], out: Sequence[Expr]) -> str:
        """Write an einsum specification, with letters from the plates' names where it can."""
        letters: dict[Expr, str] = {}
        for dim in dict.fromkeys(dim for dims in operands for dim in dims):
            name = self._plate(dim)
            choices = (c for c in name[:1] + name[:1].swapcase() + string.ascii_letters if c in string.ascii_letters)
            letters[dim] = next(c for c in choices if c not in letters.values())
        return (
            ",".join("".join(map(letters.__getitem__, dims)) for dims in operands)
            + "->"
            + "".join(map(letters.__getitem__, out))
        )
