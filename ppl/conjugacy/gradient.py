"""Symbolic derivatives of terms, in reverse mode."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

from ppl.conjugacy.terms import Term
from ppl.ir import nodes
from ppl.ir.matrices import Inverse, LogDet
from ppl.ir.nodes import PI, Expr, Ref, apply, digamma, exp, lgamma, log, where
from ppl.ir.rewrite import fresh_axes, substitute
from ppl.ir.variational import Residual

# The relative step of a central difference, which is then right to about ten digits.
STEP = 1e-5


def _logistic(x: Expr) -> list[Expr]:
    return [apply("sigmoid", x) * apply("sigmoid", -x)]


def _in_shape(function: str, position: int, *arguments: Expr) -> Expr:
    """The slope of an incomplete gamma or beta function in a shape. It has no closed form, so this is a difference."""
    shape = arguments[position]
    moved = ([*arguments[:position], shape * (1 + step), *arguments[position + 1 :]] for step in (STEP, -STEP))
    up, down = (apply(function, *each) for each in moved)
    return (up - down) / (2 * STEP * shape)


def _gamma_tail(function: str, sign: int, a: Expr, log_x: Expr) -> list[Expr]:
    log_density = a * log_x - exp(apply("minimum", log_x, 700)) - lgamma(a)
    return [_in_shape(function, 0, a, log_x), sign * apply("hazard", log_density, apply(function, a, log_x))]


def _beta_tail(a: Expr, b: Expr, logit: Expr) -> list[Expr]:
    kernel = a * apply("log_sigmoid", logit) + b * apply("log_sigmoid", -logit)
    slope = apply("hazard", kernel + lgamma(a + b) - lgamma(a) - lgamma(b), apply("log_beta_cdf", a, b, logit))
    return [*(_in_shape("log_beta_cdf", position, a, b, logit) for position in (0, 1)), slope]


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
    "log1mexp": lambda x: [-apply("hazard", x, apply("log1mexp", x))],
    "log_laplace_cdf": lambda x: [apply("hazard", -apply("maximum", x, -x) - log(2), apply("log_laplace_cdf", x))],
    "log_gamma_cdf": partial(_gamma_tail, "log_gamma_cdf", 1),
    "log_gamma_sf": partial(_gamma_tail, "log_gamma_sf", -1),
    "log_beta_cdf": _beta_tail,
    "arcsinh": lambda x: [(1 + x**2) ** -0.5],
    "arctan2": lambda y, x: [x / (x**2 + y**2), -y / (x**2 + y**2)],
    "maximum": lambda a, b: [apply("less", b, a), apply("less_equal", a, b)],
    "minimum": lambda a, b: [apply("less", a, b), apply("less_equal", b, a)],
    "lgamma": lambda x: [digamma(x)],
    "multilgamma": lambda x, size: [apply("multidigamma", x, size), nodes.ZERO],
    "where": lambda condition, _, __: [nodes.ZERO, where(condition, 1, 0), where(condition, 0, 1)],
}
"""The derivative of each function in each of its arguments."""


class NotDifferentiable(Exception):
    """An expression has a function with no entry in `SLOPES`."""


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
    elif isinstance(expr, LogDet | Inverse):
        # d log|A| = tr(A⁻¹ dA), and d A⁻¹ = -A⁻¹ dA A⁻¹.
        fresh = fresh_axes(expr.bound, weight.axes | expr.axes | set(weight.summed))
        row, column = fresh.values()
        inverse = partial(Inverse, expr.bound, expr.body)
        slope = -inverse((expr.at[0], row)) * inverse((column, expr.at[1])) if expr.at else inverse((column, row))
        summed = replace(weight.times(slope), summed=(*weight.summed, row, column))
        yield from pulled_back(substitute(expr.body, fresh), summed, names)
    else:
        for child, slope in zip(expr.children, _slopes(expr), strict=True):
            yield from pulled_back(child, weight.times(slope), names)


def derivative(expr: Expr, variable: Ref) -> Expr:
    """The derivative of an entry-wise function."""
    return nodes.add(*(term.expr for _, term in pulled_back(expr, Term(), [variable.name])))


def _slopes(expr: Expr) -> list[Expr]:
    match expr:
        case nodes.Add() | Residual():
            return [nodes.ONE] * len(expr.children)
        case nodes.Mul(factors):
            return [nodes.mul(*factors[:position], *factors[position + 1 :]) for position in range(len(factors))]
        case nodes.Pow(base, exponent):
            return [exponent * base ** (exponent - 1)]
        case nodes.Apply(function, arguments) if function in SLOPES:
            return SLOPES[function](*arguments)
    raise NotDifferentiable
