"""Evaluating an expression on whole arrays. Plain, for work that is done once; sweeps run generated code."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from string import ascii_letters
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.ir import nodes
from ppl.ir.bindings import Environment, summed
from ppl.ir.functions import FUNCTIONS, LARGE
from ppl.ir.matrices import Inverse, LogDet
from ppl.ir.nodes import Axis, Expr, Member, Ref, factors_of
from ppl.ir.statistics import ProductOfDeviations
from ppl.ir.variational import ExpectedStatistic, Residual
from ppl.numerics.dense import contract_all
from ppl.numerics.linalg import inverse_of


@dataclass(frozen=True)
class Named:
    """An array with an axis name for each dimension."""

    array: NDArray[Any]
    axes: tuple[Axis, ...]

    def aligned(self, axes: Sequence[Axis]) -> NDArray[Any]:
        """The array in this order of axes, with length 1 along those that it lacks."""
        order, index = _alignment(self.axes, tuple(axes))
        return self.array.transpose(order)[index]


class _Compiled(NamedTuple):
    """All the work on axes is done once for an expression, which leaves only the arithmetic for each call."""

    run: Callable[[Environment], Any]
    axes: tuple[Axis, ...]


def evaluate(expr: Expr, axes: Sequence[Axis], environment: Environment) -> NDArray[Any]:
    """The value at every entry of `axes`, which must include the free ones. The result may be a read-only view."""
    array = np.asarray(_over(expr, tuple(axes))(environment))
    shape = tuple(environment.size(axis.plate) for axis in axes)
    return array if array.shape == shape else np.broadcast_to(array, shape)


def evaluate_named(expr: Expr, environment: Environment) -> Named:
    """The value over just the free axes."""
    run, axes = _compile(expr)
    return Named(np.asarray(run(environment)), axes)


def as_numbers(array: Any) -> NDArray[Any]:
    """A leaf's array, with a mask as 0 and 1, since NumPy adds booleans by `or`."""
    array = np.asarray(array)
    return array.astype(float) if array.dtype == bool else array


def _alignment(own: tuple[Axis, ...], axes: tuple[Axis, ...]) -> tuple[list[int], tuple[Any, ...]]:
    return [own.index(axis) for axis in axes if axis in own], (*(slice(None) if a in own else None for a in axes), ...)


@lru_cache(maxsize=4096)
def _over(expr: Expr, axes: tuple[Axis, ...]) -> Callable[[Environment], Any]:
    return _aligned(_compile(expr), axes)


def _aligned(compiled: _Compiled, axes: tuple[Axis, ...]) -> Callable[[Environment], Any]:
    run, own = compiled
    if own in ((), axes):
        return run
    order, index = _alignment(own, axes)
    return lambda environment: run(environment).transpose(order)[index]


@lru_cache(maxsize=4096)
def _compile(expr: Expr) -> _Compiled:
    def entrywise(function: Callable[..., Any]) -> _Compiled:
        return _entrywise(function, list(map(_compile, expr.children)))

    match expr:
        case nodes.Const(value):
            return _Compiled(lambda _: value, ())
        case Axis(plate):
            return _Compiled(lambda environment: np.arange(environment.size(plate)), (expr,))
        case nodes.Size(plate):
            return _Compiled(lambda environment: float(environment.size(plate)), ())
        case Member():
            return _Compiled(lambda environment: environment.array(expr), ())
        case Ref() | ExpectedStatistic():
            return _index(lambda environment: as_numbers(environment.array(expr)), expr.at)
        case nodes.Add():
            return _folded(np.add, expr.children)
        case nodes.Mul():
            return _folded(np.multiply, expr.children)
        case nodes.Pow(_, exponent):
            return entrywise(lambda base: FUNCTIONS["power"](base, exponent))
        case nodes.Apply("log", (nodes.Sum(bound, nodes.Apply("exp", (logits,))),)):
            kept, last = tuple(sorted(expr.axes)), tuple(range(-len(bound), 0))
            table = partial(evaluate, logits, (*kept, *bound))
            return _Compiled(lambda environment: np.logaddexp.reduce(table(environment), last), kept)
        case nodes.Apply(function):
            return entrywise(FUNCTIONS[function])
        case nodes.Delta():
            return entrywise(lambda left, right: np.equal(left, right).astype(float))
        case Residual(body):
            return _compile(body)
        case nodes.Sum():
            return _sum(expr)
        case nodes.Binder():
            return _reduce(expr)
    raise TypeError(f"{expr} has no value")


def _entrywise(function: Callable[..., Any], operands: list[_Compiled]) -> _Compiled:
    axes = tuple(dict.fromkeys(axis for operand in operands for axis in operand.axes))
    runs = [_aligned(operand, axes) for operand in operands]
    return _Compiled(lambda environment: function(*[run(environment) for run in runs]), axes)


def _folded(operation: np.ufunc, children: Sequence[Expr]) -> _Compiled:
    """Small operands meet one another first. The largest is overwritten, if it is a temporary that has room."""
    *small, last = sorted(range(len(children)), key=lambda n: len(children[n].axes))
    is_temporary = isinstance(children[last], nodes.Add | nodes.Mul | nodes.Apply)

    def fold(*operands: Any) -> Any:
        rest, largest = reduce(operation, map(operands.__getitem__, small)), operands[last]
        is_large = is_temporary and getattr(largest, "size", 1) >= LARGE and largest.dtype == float
        if is_large and np.broadcast_shapes(np.shape(rest), largest.shape) == largest.shape:
            return operation(rest, largest, out=largest)
        return operation(rest, largest)

    return _entrywise(fold, list(map(_compile, children)))


def _index(whole: Callable[[Environment], Any], at: Sequence[Expr]) -> _Compiled:
    axes = tuple(index for index in at if isinstance(index, Axis))
    if len(set(axes)) == len(at):
        return _Compiled(whole, axes)
    # Trailing subscripts that only name an axis are kept whole, which gathers many times faster.
    lead = len(at)
    while isinstance(at[lead - 1], Axis) and not any(at[lead - 1] in index.axes for index in at[: lead - 1]):
        lead -= 1
    picked = list(map(_compile, at[:lead]))
    codes, gathered = _entrywise(lambda *codes: tuple(np.asarray(code, np.intp) for code in codes), picked)
    rest = tuple(index for index in at[lead:] if isinstance(index, Axis))
    return _Compiled(lambda environment: whole(environment)[codes(environment)], gathered + rest)


def _sum(expr: nodes.Sum) -> _Compiled:
    factors = factors_of(expr.body)
    operands = [
        _summed_alone(each, set(expr.bound).difference(*(f.axes for f in factors[:n] + factors[n + 1 :])))
        for n, each in enumerate(factors)
    ]
    present = list(dict.fromkeys(axis for operand in operands for axis in operand.axes))
    kept = tuple(axis for axis in present if axis not in expr.bound)
    *inputs, output = (
        "".join(ascii_letters[present.index(a)] for a in axes) for axes in (*(o.axes for o in operands), kept)
    )
    spec = f"{','.join(inputs)}->{output}"

    def run(environment: Environment) -> Any:
        arrays = [np.asarray(operand.run(environment)) for operand in operands]
        is_large = len(arrays) > 1 and math.prod(map(np.size, arrays)) > 1e5
        total = contract_all(spec, *arrays) if is_large else np.einsum(spec, *arrays)
        return total * float(
            math.prod(environment.size(axis.plate) for axis in expr.bound if axis not in expr.body.axes)
        )

    return _Compiled(run, kept)


def _summed_alone(factor: Expr, alone: set[Axis]) -> _Compiled:
    """Let a factor of q sum a covariance over the axes that nothing else has. It may never need to build it."""
    is_covariance = isinstance(factor, ExpectedStatistic) and isinstance(factor.statistic, ProductOfDeviations)
    axes = tuple(at for at in factor.children if isinstance(at, Axis))
    if not is_covariance or len(set(axes)) < len(factor.children) or alone.isdisjoint(axes):
        return _compile(factor)
    assert isinstance(factor, ExpectedStatistic)
    positions = tuple(position for position, axis in enumerate(axes) if axis in alone)
    return _Compiled(partial(summed, factor, positions), tuple(axis for axis in axes if axis not in alone))


def _reduce(expr: nodes.Binder) -> _Compiled:
    kept = tuple(sorted(expr.body.axes - set(expr.bound)))
    body = partial(evaluate, expr.body, (*kept, *expr.bound))
    if isinstance(expr, nodes.Max):
        return _Compiled(lambda environment: body(environment).max(tuple(range(-len(expr.bound), 0))), kept)
    if isinstance(expr, LogDet):
        return _Compiled(lambda environment: np.linalg.slogdet(body(environment))[1], kept)
    if isinstance(expr, Inverse):
        return _index(lambda environment: inverse_of(body(environment)), (*kept, *expr.at))

    def sums_by_parent(environment: Environment) -> Any:
        parents, weights = (environment.array(Ref(expr.bound[0].plate, role=role)) for role in ("parent", "weight"))
        rows, members = body(environment) * weights, evaluate_named(expr.at[0], environment).array
        sums = np.zeros((*rows.shape[:-1], 1 + int(max(parents.max(initial=0), members.max(initial=0)))))
        np.add.at(sums.T, parents, rows.T)
        return sums

    return _index(sums_by_parent, (*kept, *expr.at))
