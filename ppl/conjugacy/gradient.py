"""Symbolic derivatives of terms, in reverse mode."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from ppl.conjugacy.terms import Term
from ppl.ir import nodes
from ppl.ir.nodes import PI, Expr, Ref, apply, digamma, exp, log, where
from ppl.ir.rewrite import fresh_axes, substitute


def _logistic(x: Expr) -> list[Expr]:
    return [apply("sigmoid", x) * apply("sigmoid", -x)]


SLOPES: dict[str, Callable[..., list[Expr]]] = {
    "log": lambda x: [1 / x],
    "exp": lambda x: [exp(x)],
    "power": lambda x, p: [p * apply("power", x, p - 1), apply("power", x, p) * log(x)],
    "sigmoid": _logistic,
    "normal_cdf": lambda x: [exp(-(x**2) / 2) / (2 * PI) ** 0.5],
    "cos": lambda x: [-apply("sin", x)],
    "sin": lambda x: [apply("cos", x)],
    "log_bessel": lambda x: [apply("bessel_ratio", x)],
    "log_sigmoid": lambda x: [apply("sigmoid", -x)],
    "log_normal_cdf": lambda x: [apply("normal_hazard", x)],
    "minus_log1p": lambda x: [-1 / (1 + x)],
    "minus_sqrt": lambda x: [-0.5 * apply("maximum", x, 1e-60) ** -0.5],
    "lgamma": lambda x: [digamma(x)],
    "multilgamma": lambda x, size: [apply("multidigamma", x, size), nodes.ZERO],
    "where": lambda condition, _, __: [nodes.ZERO, where(condition, 1, 0), where(condition, 0, 1)],
}
"""The derivative of each function in each of its arguments."""


class NotDifferentiable(Exception):
    pass


def pulled_back(expr: Expr, weight: Term, names: Collection[str]) -> Iterator[tuple[Ref, Term]]:
    """The derivative of `weight * expr`, as a term for each place where one of these variables is read."""
    if expr.names.isdisjoint(names):
        return
    if isinstance(expr, Ref):
        yield expr, weight
    elif isinstance(expr, nodes.Sum):
        fresh = fresh_axes(expr.bound, weight.axes | expr.axes)
        yield from pulled_back(
            substitute(expr.body, fresh), replace(weight, summed=(*weight.summed, *fresh.values())), names
        )
    else:
        for child, slope in zip(expr.children, _slopes(expr), strict=True):
            yield from pulled_back(child, weight.times(slope), names)


def derivative(expr: Expr, variable: Ref) -> Expr:
    """The derivative of an entry-wise function."""
    return nodes.add(*(term.expr for _, term in pulled_back(expr, Term(), [variable.name])))


def _slopes(expr: Expr) -> list[Expr]:
    match expr:
        case nodes.Add() | nodes.Residual():
            return [nodes.ONE] * len(expr.children)
        case nodes.Mul(factors):
            return [nodes.mul(*factors[:position], *factors[position + 1 :]) for position in range(len(factors))]
        case nodes.Pow(base, exponent):
            return [exponent * base ** (exponent - 1)]
        case nodes.Apply(function, arguments) if function in SLOPES:
            return SLOPES[function](*arguments)
    raise NotDifferentiable
