"""The expressions that users write. Axes match by plate, and each mistake raises where it is made."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import NoReturn

import numpy as np

from ppl.distributions.constraints import BINARY
from ppl.errors import ModelError, listed
from ppl.graph import scope
from ppl.graph.limits import check_expression
from ppl.graph.model import Graph, PlateInfo, Variable
from ppl.graph.names import NamedPlate, plain_label, plate_of
from ppl.ir import nodes
from ppl.ir.nodes import Axis, Const, Expr, Member
from ppl.ir.rewrite import fresh_axes, substitute


@dataclass(frozen=True, eq=False)
class Expression:
    """A variable, or arithmetic on variables."""

    graph: Graph
    node: Expr
    axes: tuple[Axis, ...]
    """The axes in order. Only a plate that occurs again has a copy other than 0."""

    __array_ufunc__ = None  # so that `np.float64(2) * x` comes here

    def __post_init__(self) -> None:
        check_expression(self.node, self.graph)

    @property
    def variable(self) -> Variable | None:
        """The variable that this is, perhaps selected."""
        return self.graph.read_by(self.node)

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(axis.plate for axis in self.axes)

    def __repr__(self) -> str:
        return repr(self.variable.name) if self.variable else f"an expression of {listed(sorted(self.node.names))}"

    def __add__(self, other: object) -> Expression:
        return combine(nodes.add, self, other)

    def __radd__(self, other: object) -> Expression:
        return combine(nodes.add, other, self)

    def __sub__(self, other: object) -> Expression:
        return combine(Expr.__sub__, self, other)

    def __rsub__(self, other: object) -> Expression:
        return combine(Expr.__sub__, other, self)

    def __neg__(self) -> Expression:
        return self * -1

    def __abs__(self) -> Expression:
        return combine(lambda x: nodes.apply("maximum", x, -x), self)

    def __mul__(self, other: object) -> Expression:
        return combine(nodes.mul, self, other, scales=True)

    def __rmul__(self, other: object) -> Expression:
        return combine(nodes.mul, other, self, scales=True)

    def __truediv__(self, other: object) -> Expression:
        return self * combine(_reciprocal, other, graph=self.graph)

    def __rtruediv__(self, other: object) -> Expression:
        return combine(_reciprocal, self).__rmul__(other)

    def __pow__(self, exponent: object) -> Expression:
        return combine(_power, self, exponent)

    def __rpow__(self, base: object) -> Expression:
        return combine(_power, base, self)

    def __lt__(self, other: object) -> Expression:
        return _compare("less", self, other)

    def __le__(self, other: object) -> Expression:
        return _compare("less_equal", self, other)

    def __gt__(self, other: object) -> Expression:
        return _compare("less", other, self)

    def __ge__(self, other: object) -> Expression:
        return _compare("less_equal", other, self)

    def __matmul__(self, other: object) -> Expression:
        other = as_number(other, self.graph)
        product = combine(nodes.mul, self, other)
        opened = scope.open_plates(self.graph)
        shared = [plate for plate in self.dims if plate in other.dims and plate not in opened]
        if len(shared) != 1:
            raise ModelError(
                f"`@` sums over the one plate that both sides have and that is not open, but {self!r} has "
                f"{listed(self.dims)}, {other!r} has {listed(other.dims)}, and the open plates are {listed(opened)}. "
                "Name the plate with ppl.sum(a * b, over=plate)."
            )
        return sum_over(product, self.graph.plates[shared[0]])

    def __rmatmul__(self, other: object) -> Expression:
        return as_number(other, self.graph) @ self

    def __getitem__(self, selectors: object) -> Expression:
        remaining, chosen, gained = list(self.axes), dict[Axis, Expr](), list[Axis]()
        for selector in selectors if isinstance(selectors, tuple) else (selectors,):
            subscript, axes, suits = _selector(selector, self.graph)
            fits = {axis: suits(self.graph.plates[axis.plate]) for axis in remaining}
            axis = max(filter(fits.__getitem__, fits), key=fits.__getitem__, default=None)
            if axis is None:
                left = listed(axis.plate for axis in remaining)
                raise ModelError(
                    f"{selector!r} cannot select from {self!r}: it ranges over none of its plates ({left})."
                )
            remaining.remove(axis)
            chosen[axis] = Member(axis.plate, plain_label(selector)) if subscript is None else subscript
            gained += axes
        renumbered = fresh_axes(remaining, [])
        node = substitute(self.node, {**renumbered, **chosen})
        return _flattened(self.graph, node, (*gained, *renumbered.values()))

    def __bool__(self) -> NoReturn:
        raise ModelError(f"{self!r} has no value yet, so `if` cannot test it. Use ppl.where(condition, a, b).")

    def __iter__(self) -> Iterator[NoReturn]:
        raise ModelError(f"{self!r} cannot be looped over. Select with [...], or use ppl.sum(..., over=plate).")


def as_number(value: object, graph: Graph) -> Expression:
    """An operand of arithmetic, checked."""
    if isinstance(value, Expression):
        if value.graph is not graph:
            raise ModelError(f"{value!r} belongs to model {value.graph.name!r}. Declare it in this model.")
        if value.variable and value.variable.ranges_over:
            raise ModelError(
                f"{value!r} is a member of plate {value.variable.ranges_over!r}, not a number. "
                "Use it to select, as in `table[member]`."
            )
        return value
    if isinstance(value, np.ndarray | np.bool_) and value.ndim == 0:
        value = value.item()
    if isinstance(value, Real):
        if not math.isfinite(value):
            raise ModelError(f"A number in a model must be finite, but got {value}.")
        return Expression(graph, nodes.lift(float(value)), ())
    if isinstance(value, NamedPlate):
        raise ModelError(f"{value!r} is not a number. Its number of members is `plate.size`.")
    raise ModelError(
        f"Expected a number or an expression, but got a {type(value).__name__}. "
        "Declare an array with ppl.Data(name, value, over=...), which names its axes."
    )


def combine(
    operation: Callable[..., Expr], *values: object, graph: Graph | None = None, scales: bool = False
) -> Expression:
    """Apply an entry-wise operation. One that `scales` may multiply a matrix by something that lacks its plate."""
    graph = graph or next((value.graph for value in values if isinstance(value, Expression)), None)
    graph = graph or scope.current("An expression").graph
    operands = [as_number(value, graph) for value in values]
    for operand in operands:
        for plate in (axis.plate for axis in operand.axes if axis.copy):
            if not scales or sum(plate in other.dims for other in operands) > 1:
                raise ModelError(
                    f"{operand!r} has plate {plate!r} twice, so it can only be selected, scaled or passed as a matrix. "
                    "For arithmetic, give it a second axis declared with Plate(name, like=...)."
                )
    axes = tuple(axis for operand in operands for axis in operand.axes)
    return _flattened(graph, operation(*(operand.node for operand in operands)), axes)


def sum_over(summand: Expression, plate: PlateInfo) -> Expression:
    graph, axis = summand.graph, Axis(plate.name)
    summand = combine(nodes.lift, summand)
    inner = [dim for dim in summand.dims if plate.name in graph.lineage(dim)[:-1]]
    if inner:
        return sum_over(sum_over(summand, graph.plates[inner[0]]), plate)
    if axis not in summand.axes:
        raise ModelError(f"Cannot sum {summand!r} over {plate.name!r}: its plates are {listed(summand.dims)}.")
    kept = tuple(other for other in summand.axes if other != axis)
    if plate.within is None:
        return Expression(graph, nodes.total(summand.node, [axis]), kept)
    parent = Axis(plate.within)
    return Expression(graph, nodes.SumWithin((axis,), summand.node, (parent,)), (parent, *kept))


def _flattened(graph: Graph, node: Expr, axes: tuple[Axis, ...]) -> Expression:
    """The expression in which a ragged plate that meets its parent reads that parent from the row."""
    parents = graph.ancestors_of_rows(axes)
    return Expression(
        graph, substitute(node, parents), tuple(axis for axis in dict.fromkeys(axes) if axis not in parents)
    )


def _reciprocal(divisor: Expr) -> Expr:
    if divisor == nodes.ZERO:
        raise ModelError("Division by zero.")
    return nodes.power(divisor, -1)


def _power(base: Expr, exponent: Expr) -> Expr:
    return nodes.power(base, exponent.value) if isinstance(exponent, Const) else nodes.apply("power", base, exponent)


def _compare(function: str, left: object, right: object) -> Expression:
    return combine(lambda a, b: nodes.apply(function, a, b), left, right)


def require_known(expression: Expression, what: str) -> None:
    """Refuse an expression of continuous unknowns. One of discrete latents is known for each of their values."""
    names = expression.graph.inline(expression.node).names
    for variable in expression.graph.of_kind("latent", "param"):
        if variable.name in names and not (variable.distribution and variable.distribution.support.discrete):
            raise ModelError(f"{what} needs known values, but {variable.name!r} is unknown and continuous.")


def _is_binary(expression: Expression) -> bool:
    """Whether an expression is a Bernoulli variable."""
    variable = expression.graph.read_by(expression.graph.inline(expression.node))
    return bool(variable and variable.distribution and variable.distribution.support is BINARY)


def _selector(selector: object, graph: Graph) -> tuple[Expr | None, tuple[Axis, ...], Callable[[PlateInfo], int]]:
    """A selector's subscript (none for a label), the axes that it brings, and how well it suits a plate."""
    if isinstance(selector, NamedPlate):
        members = plate_of(graph, selector, "A selector").members
        return Axis(selector.name), (Axis(selector.name),), lambda plate: plate.members == members
    if isinstance(selector, Expression):
        if selector.graph is graph and selector.variable and selector.variable.ranges_over:
            members = graph.plates[selector.variable.ranges_over].members
            return selector.node, selector.axes, lambda plate: plate.members == members
        if _is_binary(as_number(selector, graph)):
            return selector.node, selector.axes, lambda plate: plate.size == 2
        raise ModelError(f"{selector!r} cannot select: a selector is an Index, a Categorical, a Bernoulli or a label.")
    if isinstance(selector, slice) or selector is None or selector is ... or not isinstance(selector, Hashable):
        raise ModelError(f"{selector!r} cannot select. Axes match by plate, so leave out those that you keep whole.")
    label = plain_label(selector)

    def suits(plate: PlateInfo) -> int:
        """A plate that declares the label comes first, and one that is open last."""
        if plate.labels:
            return 3 * (label in plate.labels)
        return (plate.size is None or label in range(plate.size)) * (1 + (plate.name not in scope.open_plates(graph)))

    return None, (), suits
