"""Evaluating an expression on whole arrays. Plain, for work that is done once; sweeps run generated code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol

import numpy as np
import opt_einsum
from numpy.typing import NDArray

from ppl.ir import nodes
from ppl.ir.functions import FUNCTIONS
from ppl.ir.nodes import Axis, Expr, Member, Moment, Ref, factors_of


class Environment(Protocol):
    """What gives an expression's leaves their values."""

    def size(self, plate: str) -> int: ...

    def array(self, leaf: Ref | Moment | Member) -> Any:
        """The whole array that a leaf is an entry of; for a `Member`, its code."""


@dataclass(frozen=True)
class Named:
    """An array with an axis name for each dimension."""

    array: NDArray[Any]
    axes: tuple[Axis, ...]

    def aligned(self, axes: Sequence[Axis]) -> NDArray[Any]:
        """The array in this order of axes, with length 1 along those that it lacks."""
        order = [self.axes.index(axis) for axis in axes if axis in self.axes]
        return self.array.transpose(order)[(*(slice(None) if axis in self.axes else None for axis in axes), ...)]


def evaluate(expr: Expr, axes: Sequence[Axis], environment: Environment) -> NDArray[Any]:
    """The value at every entry of `axes`, which must include the free ones. The result may be a read-only view."""
    array = evaluate_named(expr, environment).aligned(axes)
    shape = tuple(environment.size(axis.plate) for axis in axes)
    return array if array.shape == shape else np.broadcast_to(array, shape)


def evaluate_named(expr: Expr, environment: Environment) -> Named:
    """The value over just the free axes."""

    def entrywise(function: Callable[..., Any]) -> Named:
        return _entrywise(function, [evaluate_named(child, environment) for child in expr.children])

    match expr:
        case nodes.Const(value):
            return Named(np.asarray(value), ())
        case Axis(plate):
            return Named(np.arange(environment.size(plate)), (expr,))
        case nodes.Size(plate):
            return Named(np.asarray(float(environment.size(plate))), ())
        case Member():
            return Named(np.asarray(environment.array(expr)), ())
        case Ref() | Moment():
            return _index(np.asarray(environment.array(expr)), expr.at, environment)
        case nodes.Add():
            return entrywise(lambda *terms: reduce(np.add, terms))
        case nodes.Mul():
            return entrywise(lambda *factors: reduce(np.multiply, factors))
        case nodes.Pow(_, exponent):
            return entrywise(lambda base: FUNCTIONS["power"](base, exponent))
        case nodes.Apply(function):
            return entrywise(FUNCTIONS[function])
        case nodes.Same():
            return entrywise(lambda left, right: np.equal(left, right).astype(float))
        case nodes.Residual(body):
            return evaluate_named(body, environment)
        case nodes.Sum():
            return _sum(expr, environment)
        case nodes.Binder():
            return _reduce(expr, environment)
    raise TypeError(f"{expr} has no value")


def _entrywise(function: Callable[..., Any], operands: list[Named]) -> Named:
    axes = tuple(dict.fromkeys(axis for operand in operands for axis in operand.axes))
    return Named(np.asarray(function(*(operand.aligned(axes) for operand in operands))), axes)


def _index(array: NDArray[Any], at: Sequence[Expr], environment: Environment) -> Named:
    axes = tuple(index for index in at if isinstance(index, Axis))
    if len(set(axes)) == len(at):
        return Named(array, axes)
    codes = [evaluate_named(index, environment) for index in at]
    return _entrywise(lambda *indices: array[tuple(index.astype(np.intp, copy=False) for index in indices)], codes)


def _sum(expr: nodes.Sum, environment: Environment) -> Named:
    operands = [evaluate_named(factor, environment) for factor in factors_of(expr.body)]
    repeats = np.prod([environment.size(axis.plate) for axis in expr.bound if axis not in expr.body.axes])
    kept = tuple(dict.fromkeys(axis for operand in operands for axis in operand.axes if axis not in expr.bound))
    if len(operands) == 1:
        summed = [position for position, axis in enumerate(operands[0].axes) if axis in expr.bound]
        return Named(np.asarray(operands[0].array.sum(tuple(summed)) * repeats), kept)
    interleaved: list[Any] = [part for operand in operands for part in (operand.array, [a.key for a in operand.axes])]
    return Named(np.asarray(opt_einsum.contract(*interleaved, [axis.key for axis in kept]) * repeats), kept)


def _reduce(expr: nodes.Binder, environment: Environment) -> Named:
    kept = tuple(sorted(expr.body.axes - set(expr.bound)))
    body = evaluate(expr.body, (*kept, *expr.bound), environment)
    if isinstance(expr, nodes.Max):
        return Named(np.asarray(body.max(tuple(range(len(kept), body.ndim)))), kept)
    if isinstance(expr, nodes.LogDet):
        return Named(np.asarray(np.linalg.slogdet(body)[1]), kept)
    if isinstance(expr, nodes.Inverse):
        return _index(np.linalg.inv(body), (*kept, *expr.at), environment)
    plate = expr.bound[0].plate
    parents, weights = environment.array(Ref(plate, role="parent")), environment.array(Ref(plate, role="weight"))
    members = evaluate_named(expr.at[0], environment).array
    sums = np.zeros((*body.shape[:-1], 1 + int(max(parents.max(initial=0), members.max(initial=0)))))
    np.add.at(sums.T, parents, (body * weights).T)
    return _index(sums, (*kept, *expr.at), environment)
