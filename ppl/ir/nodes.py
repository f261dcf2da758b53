"""Frozen expression nodes with named axes, and constructors that fold constants.

Every expression is a scalar: `mu[k, d]` stands for one entry, and its free axes say over what it ranges.
A subscript is itself an expression: an `Axis`, a `Member`, a constant code, or a `Ref` that holds codes.
The nodes for determinants and inverses are in `matrices`, and those that refer to q are in `variational`.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, fields
from hashlib import sha256
from typing import ClassVar, Literal, TypeAlias

from ppl.ir.cached import cached
from ppl.ir.functions import FUNCTIONS

LONGEST_KEY = 2000

Operand: TypeAlias = "Expr | float"
Role: TypeAlias = Literal[
    "value", "given", "seen", "needed", "parent", "weight", "previous", "first", "count", "row", "column", "diagonal"
]


@dataclass(frozen=True, eq=False)
class Expr:
    """Base of all nodes. Equality is structural, through a key that also gives a repeatable order."""

    __match_args__: ClassVar[tuple[str, ...]]

    @cached
    def children(self) -> tuple[Expr, ...]:
        """The expressions among its fields, in order."""
        found: tuple[Expr, ...] = ()
        for name in self.__match_args__:
            if isinstance(part := getattr(self, name), Expr):
                found += (part,)
            elif type(part) is tuple and part and isinstance(part[0], Expr):
                found += part
        return found

    def rebuild(self, children: tuple[Expr, ...]) -> Expr:
        """The same node with other children, folded as its constructor folds."""
        return self

    @cached
    def key(self) -> str:
        """The node as text. A long key ends in a digest, or each use of a large part would copy all of its text."""
        text = f"{type(self).__name__}({','.join([repr(getattr(self, name)) for name in self.__match_args__])})"
        return text if len(text) <= LONGEST_KEY else text[:LONGEST_KEY] + sha256(text.encode()).hexdigest()

    @cached
    def axes(self) -> frozenset[Axis]:
        """The free axes."""
        return frozenset().union(*[child.axes for child in self.children])

    @cached
    def names(self) -> frozenset[str]:
        """The variables whose values are read."""
        return frozenset().union(*[child.names for child in self.children])

    @cached
    def blocks(self) -> frozenset[str]:
        """The blocks whose expected statistics are read."""
        return frozenset().union(*[child.blocks for child in self.children])

    @cached
    def extent(self) -> tuple[int, int]:
        """How deep it is nested, and how many nodes it has when written out."""
        parts = [child.extent for child in self.children]
        return 1 + max([depth for depth, _ in parts], default=0), 1 + sum([size for _, size in parts])

    def __repr__(self) -> str:
        return self.key

    def __getstate__(self) -> dict[str, object]:
        """Without the caches: an axis is among its own `axes`, and could not be hashed until it was whole."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is type(self) and self.key == other.key)

    def __lt__(self, other: Expr) -> bool:
        return self.key < other.key

    def __add__(self, other: Operand) -> Expr:
        return add(self, other)

    def __radd__(self, other: Operand) -> Expr:
        return add(other, self)

    def __sub__(self, other: Operand) -> Expr:
        return add(self, mul(-1, other))

    def __rsub__(self, other: Operand) -> Expr:
        return add(other, -self)

    def __neg__(self) -> Expr:
        return mul(-1, self)

    def __mul__(self, other: Operand) -> Expr:
        return mul(self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return mul(other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return mul(self, power(other, -1))

    def __rtruediv__(self, other: Operand) -> Expr:
        return mul(other, power(self, -1))

    def __pow__(self, exponent: float) -> Expr:
        return power(self, exponent)


@dataclass(frozen=True, eq=False, repr=False)
class Const(Expr):
    """A number."""

    value: float


@dataclass(frozen=True, eq=False, repr=False)
class Axis(Expr):
    """An index over a plate. Copies tell apart two indices over the same plate."""

    plate: str
    copy: int = 0

    @cached
    def axes(self) -> frozenset[Axis]:
        return frozenset([self])


@dataclass(frozen=True, eq=False, repr=False)
class Member(Expr):
    """The member of a plate that has this label."""

    plate: str
    label: Hashable


@dataclass(frozen=True, eq=False, repr=False)
class Size(Expr):
    """The number of members of a plate."""

    plate: str


@dataclass(frozen=True, eq=False, repr=False)
class Ref(Expr):
    """An entry of a named array.

    `name` is a variable's for the roles "value", "given" (the data of a variable that has gaps), "seen"
    (where it has none) and "needed" (over its plates alone: where some observation depends on it). It is a plate's for
    "parent", "weight", and a chain's "previous" (a code; a first step's is its own) and "first" (1 at a first step).
    "count", "row" and "column" list the nonzeros of a variable's matrix, and "diagonal" is its diagonal.
    """

    name: str
    at: tuple[Expr, ...] = ()
    role: Role = "value"
    twin: int = 0
    """Numbers further, independent draws of the same unknown."""

    def rebuild(self, children: tuple[Expr, ...]) -> Expr:
        return Ref(self.name, children, self.role, self.twin)

    @cached
    def names(self) -> frozenset[str]:
        return frozenset([self.name] if self.role == "value" else []).union(*[index.names for index in self.at])


@dataclass(frozen=True, eq=False, repr=False)
class Add(Expr):
    """A sum of two or more expressions."""

    terms: tuple[Expr, ...]

    def rebuild(self, children: tuple[Expr, ...]) -> Expr:
        return add(*children)


@dataclass(frozen=True, eq=False, repr=False)
class Mul(Expr):
    """A product of two or more expressions."""

    factors: tuple[Expr, ...]

    def rebuild(self, children: tuple[Expr, ...]) -> Expr:
        return mul(*children)


@dataclass(frozen=True, eq=False, repr=False)
class Pow(Expr):
    """An expression to a constant power."""

    base: Expr
    exponent: float

    def rebuild(self, children: tuple[Expr, ...]) -> Expr:
        return power(children[0], self.exponent)


@dataclass(frozen=True, eq=False, repr=False)
class Apply(Expr):
    """An entry-wise function from `FUNCTIONS`."""

    function: str
    arguments: tuple[Expr, ...]

    def rebuild(self, children: tuple[Expr, ...]) -> Expr:
        return apply(self.function, *children)


@dataclass(frozen=True, eq=False, repr=False)
class Delta(Expr):
    """1 where two subscripts agree, else 0: an indicator, or a Kronecker delta."""

    left: Expr
    right: Expr

    def rebuild(self, children: tuple[Expr, ...]) -> Expr:
        return same(*children)


@dataclass(frozen=True, eq=False, repr=False)
class Binder(Expr):
    """A node that consumes the `bound` axes of its body, and may be read `at` subscripts of its own."""

    bound: tuple[Axis, ...]
    body: Expr
    at: tuple[Expr, ...]

    @cached
    def children(self) -> tuple[Expr, ...]:
        return (self.body, *self.at)

    def rebuild(self, children: tuple[Expr, ...]) -> Expr:
        return type(self)(self.bound, children[0], children[1:])

    @cached
    def axes(self) -> frozenset[Axis]:
        return (self.body.axes - set(self.bound)).union(*(index.axes for index in self.at))


@dataclass(frozen=True, eq=False, repr=False)
class Sum(Binder):
    """The sum over whole plates."""


@dataclass(frozen=True, eq=False, repr=False)
class SumWithin(Binder):
    """The sum over those rows of a ragged plate whose parent is `at[0]`, each as often as its weight says."""


@dataclass(frozen=True, eq=False, repr=False)
class Max(Binder):
    """The largest entry along the bound axes."""


ZERO, ONE = Const(0.0), Const(1.0)
PI = Apply("pi", ())


def lift(value: Operand) -> Expr:
    return value if isinstance(value, Expr) else Const(float(value) + 0.0)


def is_comparison(expr: Expr) -> bool:
    return isinstance(expr, Apply) and expr.function in ("less", "less_equal")


def is_mask(expr: Expr) -> bool:
    """Whether it is an entry of one of the library's own arrays of 0 and 1."""
    return isinstance(expr, Ref) and expr.role in ("seen", "needed", "first")


def factors_of(expr: Expr) -> tuple[Expr, ...]:
    return expr.factors if isinstance(expr, Mul) else (expr,)


def base_and_exponent(expr: Expr) -> tuple[Expr, float]:
    return (expr.base, expr.exponent) if isinstance(expr, Pow) else (expr, 1.0)


def terms_of(expr: Expr) -> tuple[Expr, ...]:
    return expr.terms if isinstance(expr, Add) else () if expr == ZERO else (expr,)


def add(*operands: Operand) -> Expr:
    terms = [term for operand in operands for term in terms_of(lift(operand))]
    constant = math.fsum(term.value for term in terms if isinstance(term, Const))
    rest = [term for term in terms if not isinstance(term, Const)]
    if constant or not rest:
        rest.insert(0 if terms and isinstance(terms[0], Const) else len(rest), lift(constant))
    return rest[0] if len(rest) == 1 else Add(tuple(rest))


def constant_and_factors(operands: Iterable[Operand]) -> tuple[float, tuple[Expr, ...]]:
    """The constant and the other factors of a product. The constant 0 has no others."""
    constant, rest = 1.0, []
    for operand in operands:
        for factor in operand.factors if isinstance(operand, Mul) else (operand,):
            if isinstance(factor, Const):
                constant *= factor.value
            elif isinstance(factor, Expr):
                rest.append(factor)
            else:
                constant *= float(factor)
    return constant + 0.0, tuple(rest) if constant else ()


def mul(*operands: Operand) -> Expr:
    constant, rest = constant_and_factors(operands)
    if constant != 1 or not rest:
        rest = (lift(constant), *rest)
    return rest[0] if len(rest) == 1 else Mul(rest)


def power(operand: Operand, exponent: float) -> Expr:
    base, whole = lift(operand), float(exponent).is_integer()
    if exponent in (0, 1):
        return base if exponent else ONE
    if isinstance(base, Const) and (base.value > 0 or (whole and base.value != 0)):
        return lift(FUNCTIONS["power"](base.value, exponent))
    # Only a whole exponent distributes whatever the signs.
    if isinstance(base, Pow) and whole:
        return power(base.base, base.exponent * exponent)
    if isinstance(base, Mul) and whole:
        return mul(*(power(factor, exponent) for factor in base.factors))
    return Pow(base, float(exponent))


def apply(function: str, *operands: Operand) -> Expr:
    """Apply a function. Constants stay symbolic, as in log(2 pi), unless the result is a whole number."""
    arguments = tuple(lift(operand) for operand in operands)
    if function == "where" and isinstance(arguments[0], Const):
        return arguments[1] if arguments[0].value else arguments[2]
    if function == "log" and (stable := _log_of_link(arguments[0])):
        return stable
    values = [argument.value for argument in arguments if isinstance(argument, Const)]
    if values and len(values) == len(arguments) and (result := float(FUNCTIONS[function](*values))) in (0, 1):
        return lift(result)
    return Apply(function, arguments)


def _log_of_link(p: Expr) -> Expr | None:
    """The log of a link's probability, or of its complement, in a form that does not underflow."""
    match p:
        case Apply("sigmoid" | "normal_cdf" as link, (x,)):
            return apply(f"log_{link}", x)
        case Add((Const(1.0), Mul((Const(-1.0), Apply("sigmoid", (x,)))))):
            return apply("log_sigmoid", x) - x
        case Add((Const(1.0), Mul((Const(-1.0), Apply("normal_cdf", (x,)))))):
            return apply("log_normal_cdf", -x)
    return None


def log(operand: Operand) -> Expr:
    return apply("log", operand)


def exp(operand: Operand) -> Expr:
    return apply("exp", operand)


def lgamma(operand: Operand) -> Expr:
    return apply("lgamma", operand)


def digamma(operand: Operand) -> Expr:
    return apply("digamma", operand)


def where(condition: Operand, yes: Operand, no: Operand) -> Expr:
    return apply("where", condition, yes, no)


def same(left: Expr, right: Expr) -> Expr:
    if left == right or (isinstance(left, Const) and isinstance(right, Const)):
        return lift(left == right)
    for row, other in ((left, right), (right, left)):
        if isinstance(other, Ref) and other.role == "previous" and other.at == (row,):
            return Ref(other.name, other.at, "first")
    return Delta(left, right)


def total(body: Operand, over: Iterable[Axis]) -> Expr:
    """Sum over whole plates."""
    body, bound = lift(body), tuple(over)
    return Sum(bound, body, ()) if bound and body != ZERO else body
