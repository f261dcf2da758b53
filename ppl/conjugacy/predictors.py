"""A log joint as a sum over rows of functions of a few predictors, each of which is linear in some unknowns x.

If q(x) is Gaussian then so are the predictors of a row, and the mean of its function is an integral over those few
numbers. Positive unknowns enter by their logs and proportions by their logits, so a product such as a (theta - b), with
positive a, is a function of the two predictors log a and theta - b.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ppl.blocks.base.block import Sizes
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.unknown import Unknown
from ppl.distributions.transforms import on_interval
from ppl.ir import nodes
from ppl.ir.nodes import ONE, Apply, Axis, Expr, Ref, add, lift, mul, total
from ppl.ir.rewrite import fresh_axes, replace_nodes, substitute, transform
from ppl.ir.variational import Residual

MOST_PREDICTORS = 8
SMOOTH = 3
"""The degree of anything that is not a polynomial of degree 2 or less."""


@dataclass(frozen=True)
class RowFunction:
    """A term of the log joint: the sum over `axes` of a `function`, which reads each predictor as its `argument`.

    An argument is the part of its predictor that is proportional to the unknowns. Any offset is in the function.
    """

    axes: tuple[Axis, ...]
    predictors: tuple[Expr, ...]
    function: Expr
    is_quadratic: bool


def argument(number: int) -> Ref:
    """The name by which a row's function reads one of its predictors."""
    return Ref(f"\0predictor {number}")


class TooManyPredictors(Exception):
    """Some function reads the unknowns in more ways than quadrature can cover."""


class _Reading(NamedTuple):
    """How a term reads the unknowns. Terms that read them alike make one `RowFunction`."""

    rows: frozenset[Axis]
    predictors: frozenset[Expr]
    degree: int


def has_gaussian_coordinates(unknown: Unknown) -> bool:
    """Whether each entry has an interval of its own to itself, so that one map of the real line gives it."""
    support = unknown.support
    return unknown.is_real or not (support.discrete or support.rank or support.is_unbounded)


def row_functions(joint: LogJoint, names: Collection[str], sizes: Sizes) -> tuple[Expr, list[RowFunction]]:
    """Return the part of the log joint that reads none of these unknowns, and the rest as functions of predictors.

    In the result, a reference to one of the unknowns stands for its unconstrained coordinate.
    """
    reader, constant = _Reader(frozenset(names), sizes), []
    groups = defaultdict[_Reading, list[tuple[Expr, Expr]]](list)
    for coefficient, core, axes in reader.pieces(_in_coordinates(joint, names), ONE, ()):
        if degree := reader.degree(core):
            core, predictors = reader.with_predictors(core)
            rows = core.axes.intersection(axes)
            key = _Reading(rows, frozenset(predictors), degree)
            groups[key].append((total(coefficient, sorted({*axes} - rows)), core))
        else:
            constant.append(total(coefficient * core, axes))
    # A smooth function takes in any other of the same predictors, unless that one is solved exactly as a quadratic.
    for key in sorted(groups, key=lambda key: len(key.predictors)):
        hosts = (
            o
            for o in groups
            if o != key and o.rows == key.rows and o.predictors >= key.predictors and o.degree == SMOOTH
        )
        if key.degree != 2 and (host := next(hosts, None)):
            groups[host] += groups.pop(key)
    return add(*constant), [_row_function(*key, pieces) for key, pieces in groups.items()]


def _row_function(
    axes: frozenset[Axis], predictors: frozenset[Expr], degree: int, pieces: list[tuple[Expr, Expr]]
) -> RowFunction:
    if len(predictors) > MOST_PREDICTORS:
        raise TooManyPredictors
    coefficients = defaultdict[Expr, list[Expr]](list)
    for coefficient, core in pieces:
        coefficients[core].append(coefficient)
    function = add(*(add(*parts) * core for core, parts in coefficients.items()))
    arguments = {_Marked(each): argument(number) for number, each in enumerate(sorted(predictors))}
    return RowFunction(tuple(sorted(axes)), (*sorted(predictors),), replace_nodes(function, arguments), degree < SMOOTH)


def _in_coordinates(joint: LogJoint, names: Collection[str]) -> Expr:
    """The log joint of the logs and logits of these unknowns, which includes the Jacobian."""
    constrained = {name: joint.unknowns[name] for name in names if not joint.unknowns[name].is_real}

    def rule(node: Expr) -> Expr:
        match node:
            case Ref(name, _, "value") if name in constrained:
                return on_interval(node, constrained[name].support)[0]
            case Apply("log", (Apply("exp", (inner,)),)):
                return inner
        return node

    jacobians = (total(on_interval(u.ref, u.support)[1], u.axes) for u in constrained.values())
    return add(transform(add(*joint.densities.values()), rule), *jacobians)


@dataclass(frozen=True, eq=False, repr=False)
class _Marked(Expr):
    """A predictor less its offset, which the sums and products around it must not merge with their own parts."""

    body: Expr


@dataclass(frozen=True)
class _Reader:
    """Takes expressions apart by how they read the unknowns `names`."""

    names: frozenset[str]
    sizes: Sizes

    def degree(self, expr: Expr) -> int:
        if self.names.isdisjoint(expr.names):
            return 0
        match expr:
            case Ref():
                return 1
            case nodes.Add() | nodes.Sum() | Residual():
                return max(map(self.degree, expr.children))
            case nodes.Mul(factors):
                return min(sum(map(self.degree, factors)), SMOOTH)
            case nodes.Pow(base, 2.0):
                return min(2 * self.degree(base), SMOOTH)
            case Apply("where", (condition, *choices)) if not self.degree(condition):
                return max(map(self.degree, choices))
        return SMOOTH

    def pieces(
        self, expr: Expr, coefficient: Expr, axes: tuple[Axis, ...]
    ) -> Iterator[tuple[Expr, Expr, tuple[Axis, ...]]]:
        """Open sums and multiples, down to (coefficient, core, summed axes). A linear core is left whole."""
        known, reading = self._parted(nodes.factors_of(expr))
        if known and len(reading) == 1:
            yield from self.pieces(reading[0], mul(coefficient, *known), axes)
        elif isinstance(expr, nodes.Sum) and reading and (self.degree(expr) > 1 or not axes):
            fresh = fresh_axes(expr.bound, [*axes, *expr.axes, *coefficient.axes])
            yield from self.pieces(substitute(expr.body, fresh), coefficient, (*axes, *fresh.values()))
        elif isinstance(expr, nodes.Add) and (self.degree(expr) > 1 or not axes):
            for term in self._linear_together(expr) if axes else expr.terms:
                yield from self.pieces(term, coefficient, axes)
        else:
            yield coefficient, expr, axes

    def with_predictors(self, expr: Expr) -> tuple[Expr, set[Expr]]:
        """Mark the largest linear parts, less their offsets and multiples, so that 1 - 2 eta reads eta."""
        found = set[Expr]()

        def marked(node: Expr) -> Expr:
            if not (degree := self.degree(node)):
                return node
            if isinstance(node, nodes.Add) and (degree > 1 or self._parted(node.terms)[0]):
                return add(*map(marked, self._linear_together(node)))
            if isinstance(node, nodes.Sum) and degree > 1:
                axis, *others = node.bound
                if (size := self.sizes[axis.plate]) > MOST_PREDICTORS:
                    raise TooManyPredictors
                terms = (substitute(total(node.body, others), {axis: lift(code)}) for code in range(size))
                return add(*map(marked, terms))
            if degree == 1 and not isinstance(node, nodes.Mul | Residual):
                found.add(node)
                return _Marked(node) + self._offset(node)
            if isinstance(node, nodes.Binder):
                raise TooManyPredictors
            return node.rebuild(tuple(map(marked, node.children)))

        return marked(expr), found

    def _offset(self, linear: Expr) -> Expr:
        """The value of a linear part where the unknowns are 0, such as the seen entries of an input that has gaps."""

        def at_zero(node: Expr) -> Expr:
            match node:
                case Ref(name, _, "value") if name in self.names:
                    return nodes.ZERO
                case nodes.Sum(_, nodes.ZERO) | Residual(nodes.ZERO) | Apply("where", (_, nodes.ZERO, nodes.ZERO)):
                    return nodes.ZERO
            return node

        return transform(linear, at_zero)

    def _parted(self, parts: tuple[Expr, ...]) -> tuple[list[Expr], list[Expr]]:
        """The parts that read none of the unknowns, and those that do."""
        return [part for part in parts if not self.degree(part)], [part for part in parts if self.degree(part)]

    def _linear_together(self, expr: nodes.Add) -> list[Expr]:
        linear = [term for term in expr.terms if self.degree(term) == 1]
        return [*([add(*linear)] if linear else []), *(term for term in expr.terms if term not in linear)]
