"""Turning expressions with named axes into operations on flat vectors.

An expression becomes a vector of its distinct values, and a known array of codes that says which one each entry has. So
a subscript costs nothing until it is needed, and rows that repeat one another are computed once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from ppl.errors import ModelError, listed
from ppl.inference.hamiltonian.matrices import Matrices
from ppl.inference.hamiltonian.tape import Tape
from ppl.ir import nodes
from ppl.ir.bindings import Bindings, Environment
from ppl.ir.evaluate import Named, evaluate, evaluate_named
from ppl.ir.matrices import Inverse, LogDet
from ppl.ir.nodes import Axis, Expr, Ref, factors_of, mul, total
from ppl.ir.variational import Residual
from ppl.numerics.arrays import Array
from ppl.numerics.programs import Op, Vector

# Repeats are merged if that leaves at most this share of the entries.
WORTH_MERGING = 0.7
# A known matrix is stored whole if at least this share of it is used.
DENSE = 0.12


@dataclass(frozen=True)
class Entries:
    """An array with named axes, whose entries are `node[codes]`."""

    node: Vector
    codes: Named


class TapeWriter:
    """A writer puts expressions on a tape. What reads no variable in `values` is known, or else is `given`."""

    def __init__(self, tape: Tape, data: Environment, held: Collection[str]) -> None:
        """`held` names the unknowns that stand still during a move, but change between moves."""
        self.tape, self.data, self.held = tape, data, frozenset(held)
        self.values: dict[str, tuple[Vector, tuple[int, ...]]] = {}
        """The node and the shape of each variable that moves."""
        self.given: dict[Vector, tuple[Expr, tuple[Axis, ...]]] = {}
        """The inputs that must be evaluated again whenever the held unknowns change."""
        self._lowered: dict[Expr, Entries] = {}

    def shape(self, axes: Sequence[Axis]) -> tuple[int, ...]:
        return tuple(self.data.size(axis.plate) for axis in axes)

    def vector(self, expr: Expr, axes: Sequence[Axis] = ()) -> Vector:
        """Return an expression at every entry of these axes, flattened."""
        entries = self.entries(expr)
        return self.tape.gather(entries.node, self._spread(entries.codes, axes))

    def entries(self, expr: Expr) -> Entries:
        if expr not in self._lowered:
            self._lowered[expr] = self._lower(expr) if self._moves(expr) else self._still(expr)
        return self._lowered[expr]

    def _moves(self, expr: Expr) -> bool:
        return not self.values.keys().isdisjoint(expr.names)

    def _is_known(self, expr: Expr) -> bool:
        return not (self._moves(expr) or expr.blocks or self.held & expr.names)

    def _spread(self, array: Named, axes: Sequence[Axis]) -> Array:
        return np.broadcast_to(array.aligned(axes), self.shape(axes))

    def _whole(self, node: Vector, axes: Sequence[Axis]) -> Entries:
        return Entries(node, Named(np.arange(node.size).reshape(self.shape(axes)), tuple(axes)))

    def _still(self, expr: Expr) -> Entries:
        axes = tuple(sorted(expr.axes))
        if self._is_known(expr):
            values = evaluate(expr, axes, self.data)
            firsts, codes = _distinct(values.ravel())
            return Entries(self.tape.constant(values.ravel()[firsts]), Named(codes.reshape(values.shape), axes))
        node = Vector(Op.INPUT, math.prod(self.shape(axes)))
        self.given[node] = expr, axes
        return self._whole(node, axes)

    def _lower(self, expr: Expr) -> Entries:
        match expr:
            case Ref(name, at) if all(map(self._is_known, at)):
                node, shape = self.values[name]
                places = Bindings(self.data, values={name: np.arange(node.size).reshape(shape)})
                return Entries(node, evaluate_named(expr, places))
            case nodes.Add() | nodes.Mul():
                still = tuple(child for child in expr.children if not self._moves(child))
                parts = [*filter(self._moves, expr.children), *([expr.rebuild(still)] if still else [])]
                operands = sorted(map(self.entries, parts), key=lambda entries: entries.node.size)
                return reduce(partial(self._entrywise, partial(self.tape.operation, expr)), operands)
            case nodes.Apply("log", (nodes.Sum(bound, nodes.Apply("exp", (logits,))),)):
                return self._log_sum_exp(logits, bound)
            case nodes.Apply() | nodes.Pow() | Residual():
                return self._entrywise(partial(self.tape.operation, expr), *map(self.entries, expr.children))
            case nodes.Sum(bound, body):
                return self._sum(factors_of(body), bound)
            case nodes.SumWithin((row,), body, (parent,)):
                own = nodes.same(parent, Ref(row.plate, (row,), "parent")) * Ref(row.plate, (row,), "weight")
                return self._sum(factors_of(own * body), (row,))
            case LogDet() | Inverse():
                return self._of_matrix(expr)
        names = sorted(expr.names & self.values.keys())
        raise ModelError(f"The sampler cannot take the gradient of the log joint in {listed(names)}.")

    def _entrywise(self, operation: Callable[..., Vector], *operands: Entries) -> Entries:
        """Apply an operation once to each distinct combination of its operands' entries."""
        axes = tuple(sorted({axis for operand in operands for axis in operand.codes.axes}))
        codes = [self._spread(operand.codes, axes).ravel() for operand in operands]
        firsts, merged = _distinct(codes[0])
        for operand, own in zip(operands[1:], codes[1:], strict=True):
            firsts, merged = _distinct(merged * operand.node.size + own)
        largest = max(operand.node.size for operand in operands if operand.node.op is not Op.CONSTANT)
        if len(firsts) > max(WORTH_MERGING * len(merged), largest):
            firsts = merged = np.arange(len(merged))
        picked = (
            operand.node if operand.node.size == 1 else self.tape.gather(operand.node, own[firsts])
            for operand, own in zip(operands, codes, strict=True)
        )
        node = operation(*picked)
        return Entries(node, Named((merged * (node.size > 1)).reshape(self.shape(axes)), axes))

    def _table(self, array: Named, kept: Sequence[Axis], bound: Sequence[Axis]) -> Array:
        """Return an array with a row for each entry of the kept axes, and a column for each of the bound ones."""
        return self._spread(array, (*kept, *bound)).reshape(math.prod(self.shape(kept)), math.prod(self.shape(bound)))

    def _sum(self, factors: Sequence[Expr], bound: Sequence[Axis]) -> Entries:
        """A sum is a known linear map of the product of its other factors."""
        outside = [factor for factor in factors if factor.axes.isdisjoint(bound)]
        moving = [factor for factor in factors if factor not in outside and self._moves(factor)]
        inner = [axis for axis in bound if any(axis in factor.axes for factor in moving)]
        still = mul(*(factor for factor in factors if factor not in outside and factor not in moving))
        weight = total(still, [axis for axis in bound if axis not in inner])
        if not moving:
            return self.entries(mul(weight, *outside))
        product, weight = (mul(*moving), weight) if self._is_known(weight) else (mul(weight, *moving), nodes.ONE)
        summed = self._linear(self.entries(product), evaluate_named(weight, self.data), inner)
        return self._entrywise(self.tape.times, summed, self.entries(mul(*outside))) if outside else summed

    def _linear(self, entries: Entries, weight: Named, bound: Sequence[Axis]) -> Entries:
        tape, node = self.tape, entries.node
        kept = tuple(sorted({*entries.codes.axes, *weight.axes}.difference(bound)))
        codes, weights = (self._table(array, kept, bound) for array in (entries.codes, weight))
        if not kept:
            return self._whole(tape.dot(node, tape.constant(np.bincount(codes[0], weights[0], node.size))), ())
        firsts, merged = _distinct_rows(np.hstack([codes, weights]))
        rows, columns = np.nonzero(weights[firsts])
        codes, weights = (table[firsts[rows], columns] for table in (codes, weights))
        if len(rows) >= DENSE * len(firsts) * node.size:
            matrix = np.bincount(rows * node.size + codes, weights, len(firsts) * node.size)
            sums = tape.matrix_times(matrix.reshape(len(firsts), node.size), node)
        else:
            sums = tape.scatter(tape.times(tape.gather(node, codes), tape.constant(weights)), rows, len(firsts))
        return Entries(sums, Named(merged.reshape(self.shape(kept)), kept))

    def _log_sum_exp(self, logits: Expr, bound: Sequence[Axis]) -> Entries:
        tape, entries, kept = self.tape, self.entries(logits), tuple(sorted(logits.axes - set(bound)))
        codes = self._table(entries.codes, kept, bound)
        firsts, merged = _distinct_rows(codes)
        sums = tape.log_sum_exp(tape.gather(entries.node, codes[firsts]), len(firsts))
        return Entries(sums, Named(merged.reshape(self.shape(kept)), kept))

    def _of_matrix(self, expr: LogDet | Inverse) -> Entries:
        kept = tuple(sorted(expr.body.axes - set(expr.bound)))
        shape = self.shape((*kept, *expr.bound))
        stack = math.prod(shape[:-2]), shape[-2], shape[-1]
        matrices = Matrices(self.tape, self.vector(expr.body, (*kept, *expr.bound)), stack)
        if isinstance(expr, LogDet):
            return self._whole(matrices.log_determinant(), kept)
        places = Bindings(self.data, values={"": np.arange(matrices.node.size).reshape(shape)})
        return Entries(matrices.inverse().node, evaluate_named(Ref("", (*kept, *expr.at)), places))


def _distinct(keys: Array) -> tuple[Array, Array]:
    """Return where each distinct key first appears, in order, and the number of each entry's key in that order."""
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return np.sort(firsts), np.argsort(np.argsort(firsts))[numbers]


def _distinct_rows(table: Array) -> tuple[Array, Array]:
    """Do the same for the rows of a table, unless too few of them repeat."""
    if table.size:
        rows = np.ascontiguousarray(table).view(np.dtype((np.void, table.itemsize * table.shape[1])))
        firsts, merged = _distinct(rows.ravel())
        if len(firsts) <= WORTH_MERGING * len(table):
            return firsts, merged
    return np.arange(len(table)), np.arange(len(table))
