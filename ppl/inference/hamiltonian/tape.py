"""Operations on flat vectors, recorded so that a kernel can repeat them, and differentiated in reverse mode.

Each derivative is itself recorded, from the same table of slopes that the symbolic updates use. Operations on constants
are done at once, and none is recorded twice.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ppl.conjugacy.gradient import SLOPES
from ppl.ir import nodes
from ppl.ir.functions import FUNCTIONS
from ppl.ir.nodes import Expr, Ref
from ppl.ir.variational import Residual
from ppl.numerics.arrays import Array
from ppl.numerics.programs import Op, Vector, in_order

Pullback = Callable[[Vector, Vector, int], "Vector | None"]
"""Given a result and the gradient in it, a pullback gives the gradient in the input at some position."""

IN_KERNEL = {op.name.lower(): op for op in Op if Op.EXP <= op <= Op.DIGAMMA}
"""The functions that the kernel computes. It calls Python for the others."""
# The relative step of a central difference.
NUDGE = 1e-6


class Tape:
    """A tape makes `Vector`s. A node of size 1 broadcasts against any other."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Vector] = {}
        self._pullbacks: dict[Vector, Pullback] = {}

    def record(
        self, op: Op, size: int, inputs: Sequence[Vector], pullback: Pullback | None = None, table: Any = None
    ) -> Vector:
        """Return the node of an operation. With no pullback, its result counts as a constant."""
        key = op, size, *inputs, hash(table.tobytes()) if isinstance(table, np.ndarray) else table
        if key not in self._made:
            self._made[key] = Vector(op, size, tuple(inputs), table)
        if pullback:
            self._pullbacks.setdefault(self._made[key], pullback)
        return self._made[key]

    def constant(self, values: Any) -> Vector:
        values = np.array(values, float).ravel()
        return self.record(Op.CONSTANT, values.size, (), table=values)

    def add(self, *terms: Vector) -> Vector:
        return reduce(self._add, _constants_first(terms)) if terms else self.constant(0.0)

    def times(self, *factors: Vector) -> Vector:
        return reduce(self._times, _constants_first(factors))

    def minus(self, a: Vector, b: Vector) -> Vector:
        return self.add(a, self.times(self.constant(-1.0), b))

    def _add(self, a: Vector, b: Vector) -> Vector:
        a, b = _larger_first(a, b)
        if _are_constant(a, b):
            return self.constant(a.table + b.table)
        if _is_all(b, 0.0):
            return a
        op = Op.ADD if a.size == b.size else Op.ADD_NUMBER
        return self.record(op, a.size, (a, b), lambda _, g, n: self._summed_to((a, b)[n], g))

    def _times(self, a: Vector, b: Vector) -> Vector:
        a, b = _larger_first(a, b)
        if _are_constant(a, b):
            return self.constant(np.where((a.table != 0) & (b.table != 0), a.table * b.table, 0.0))
        if _is_all(b, 1.0):
            return a

        def pullback(_: Vector, g: Vector, n: int) -> Vector:
            return self.dot(g, a) if n and a.size > b.size else self.times(g, (b, a)[n])

        return self.record(Op.TIMES if a.size == b.size else Op.TIMES_NUMBER, a.size, (a, b), pullback)

    def dot(self, a: Vector, b: Vector) -> Vector:
        if _are_constant(a, b) or a.size == 1:
            return self.constant(self.times(a, b).table.sum()) if a.size != 1 else self.times(a, b)
        return self.record(Op.DOT, 1, (a, b), lambda _, g, n: self.times(g, (b, a)[n]))

    def sum(self, a: Vector) -> Vector:
        return self.dot(a, self.constant(np.ones(a.size)))

    def _summed_to(self, operand: Vector, gradient: Vector) -> Vector:
        return gradient if operand.size == gradient.size else self.sum(gradient)

    def gather(self, a: Vector, codes: Array) -> Vector:
        """Return a[codes], flattened."""
        codes = np.ravel(codes).astype(np.intp)
        if a.op is Op.CONSTANT:
            return self.constant(a.table[codes])
        if np.array_equal(codes, np.arange(a.size)):
            return a
        if a.size == 1:
            return self.add(a, self.constant(np.zeros(len(codes))))
        return self.record(Op.GATHER, len(codes), (a,), lambda out, g, _: self.scatter(g, out.table, a.size), codes)

    def scatter(self, a: Vector, codes: Array, size: int) -> Vector:
        """Return, for each code below `size`, the sum of the entries of `a` that have it."""
        if np.array_equal(codes, np.arange(size)):
            return a
        if a.op is Op.CONSTANT:
            return self.constant(np.bincount(codes, a.table, size))
        return self.record(Op.SCATTER, size, (a,), lambda _, g, __: self.gather(g, codes), codes)

    def matrix_times(self, matrix: Array, a: Vector) -> Vector:
        """Return the product with a known matrix, which is stored so that the inner loop is the longer."""
        if matrix.shape[0] > matrix.shape[1]:
            return self._product(Op.BY_COLUMNS, np.ascontiguousarray(matrix.T), a)
        return self._product(Op.BY_ROWS, np.ascontiguousarray(matrix), a)

    def _product(self, op: Op, table: Array, a: Vector) -> Vector:
        matrix, transposed = (table, Op.BY_COLUMNS) if op is Op.BY_ROWS else (table.T, Op.BY_ROWS)
        if a.op is Op.CONSTANT:
            return self.constant(matrix @ a.table)
        return self.record(op, len(matrix), (a,), lambda _, g, __: self._product(transposed, table, g), table)

    def log_sum_exp(self, a: Vector, count: int) -> Vector:
        """Return log ∑ exp of each of so many rows. The largest entry guards against overflow, and has no gradient."""
        highest, rows = self.record(Op.ROW_MAX, count, (a,)), np.arange(count).repeat(a.size // max(count, 1))
        sums = self.scatter(self.apply("exp", self.minus(a, self.gather(highest, rows))), rows, count)
        return self.add(highest, self.apply("log", sums))

    def recurrence(self, offsets: Vector, slopes: Vector, previous: Array) -> Vector:
        """Return x, where x[t] = offsets[t] + slopes[t] x[previous[t]]. A first step is its own `previous`."""

        def pullback(x: Vector, g: Vector, n: int) -> Vector:
            back = self.record(Op.BACKWARDS, x.size, (g, slopes), table=previous)
            follows = self.constant(previous < np.arange(x.size))
            return self.times(back, follows, self.gather(x, previous)) if n else back

        return self.record(Op.FORWARDS, offsets.size, (offsets, slopes), pullback, previous)

    def power(self, a: Vector, exponent: float) -> Vector:
        """Small whole and half powers are spelled as products, quotients and roots, which are far quicker."""
        if a.op is Op.CONSTANT:
            return self.constant(FUNCTIONS["power"](a.table, exponent))
        if exponent in (0, 1):
            return a if exponent else self.constant(np.ones(a.size))
        if exponent < 0 and exponent != -1:
            return self.power(self.power(a, -1), -exponent)
        if exponent in (1.5, 2, 3, 4):
            return self.times(a, self.power(a, exponent - 1))

        def pullback(_: Vector, g: Vector, __: int) -> Vector:
            return self.times(g, self.constant(exponent), self.power(a, exponent - 1))

        return self.record(Op.POWER, a.size, (a, self.constant(exponent)), pullback)

    def apply(self, function: str, *arguments: Vector) -> Vector:
        """Return an entry-wise function from `FUNCTIONS`."""
        if _are_constant(*arguments):
            return self.constant(FUNCTIONS[function](*(argument.table for argument in arguments)))
        size, first = max(argument.size for argument in arguments), arguments[0]
        if function == "log" and first.op is Op.EXP:
            return first.inputs[0]

        def pullback(_: Vector, g: Vector, n: int) -> Vector:
            return self._summed_to(arguments[n], self.times(g, self._slope(function, arguments, n)))

        if function in IN_KERNEL:
            return self.record(IN_KERNEL[function], size, arguments, pullback)
        return self.call(FUNCTIONS[function], size, arguments, pullback)

    def _slope(self, function: str, arguments: Sequence[Vector], n: int) -> Vector:
        """A function with no known derivative gets a central difference. The moves stay exact, as they are checked."""
        if function in ("less", "less_equal"):
            return self.constant(0.0)
        if function not in SLOPES:
            return self.call(partial(_difference, FUNCTIONS[function], n), max(a.size for a in arguments), arguments)
        holes: dict[Expr, Vector] = {Ref(str(position)): argument for position, argument in enumerate(arguments)}
        return self.formula(SLOPES[function](*holes)[n], holes)

    def formula(self, expr: Expr, leaves: Mapping[Expr, Vector]) -> Vector:
        """Return an entry-wise expression of some nodes."""
        if expr in leaves:
            return leaves[expr]
        return self.operation(expr, *(self.formula(child, leaves) for child in expr.children))

    def operation(self, expr: Expr, *operands: Vector) -> Vector:
        """Return the outermost operation of an entry-wise expression, applied to other operands."""
        match expr:
            case nodes.Const(value):
                return self.constant(value)
            case nodes.Add() | Residual():
                return self.add(*operands)
            case nodes.Mul():
                return self.times(*operands)
            case nodes.Pow(_, exponent):
                return self.power(operands[0], exponent)
        assert isinstance(expr, nodes.Apply)
        return self.apply(expr.function, *operands)

    def call(
        self, function: Callable[..., Any], size: int, inputs: Sequence[Vector], pullback: Pullback | None = None
    ) -> Vector:
        """Return the result of a Python function of flat arrays."""
        return self.record(Op.CALL, size, inputs, pullback, function)

    def shortcut(self, result: Vector, argument: Vector, pullback: Pullback) -> Vector:
        """Return a copy of a function of one argument, whose gradient skips the steps by which it was computed."""

        def skipping(copy: Vector, g: Vector, n: int) -> Vector | None:
            return pullback(copy, g, 0) if n else None

        return self.record(Op.GATHER, result.size, (result, argument), skipping, np.arange(result.size))

    def gradients(self, result: Vector, sources: Sequence[Vector]) -> dict[Vector, Vector]:
        """Return the gradient of a number in the `sources`, and in each node on the way from them to it."""
        order, active = in_order([result]), set(sources)
        for node in order:
            if node in self._pullbacks and not active.isdisjoint(node.inputs):
                active.add(node)
        parts: dict[Vector, list[Vector]] = {result: [self.constant(1.0)]}
        found = {}
        for node in (node for node in reversed(order) if node in parts):
            found[node] = self.add(*parts[node])
            for n, operand in enumerate(node.inputs):
                if operand in active and (part := self._pullbacks[node](node, found[node], n)):
                    parts.setdefault(operand, []).append(part)
        return found


def _are_constant(*operands: Vector) -> bool:
    return all(operand.op is Op.CONSTANT for operand in operands)


def _is_all(node: Vector, value: float) -> bool:
    return node.op is Op.CONSTANT and bool((node.table == value).all())


def _larger_first(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """Two vectors, the larger first. Of two of a size, a constant goes last."""
    return (b, a) if (b.size != 1, b.op is not Op.CONSTANT) > (a.size != 1, a.op is not Op.CONSTANT) else (a, b)


def _constants_first(operands: Sequence[Vector]) -> list[Vector]:
    """Constants meet first and fold, and numbers meet before they meet a vector."""
    return sorted(operands, key=lambda node: (node.size, node.op is not Op.CONSTANT))


def _difference(function: Callable[..., Any], n: int, *arguments: Array) -> Array:
    step = NUDGE * np.abs(arguments[n]) + NUDGE**2
    above, below = (function(*arguments[:n], arguments[n] + each, *arguments[n + 1 :]) for each in (step, -step))
    return np.nan_to_num((above - below) / (2 * step))
