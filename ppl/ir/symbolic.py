"""Entry-wise expressions in SymPy, and back. Importing this module imports SymPy, so callers do so lazily."""

from collections.abc import Callable, Mapping
from typing import Any

import sympy

from ppl.ir import nodes
from ppl.ir.nodes import Expr, apply
from ppl.ir.variational import Residual

_HALF = sympy.Rational(1, 2)


def _normal_cdf(x: Any) -> Any:
    return sympy.erfc(-x / sympy.sqrt(2)) / 2


def _indicator(condition: Any) -> Any:
    return sympy.Piecewise((1, condition), (0, True))


def _over_halves(function: Callable[[Any], Any], x: Any, size: Any) -> Any:
    j = sympy.Dummy("j", integer=True)
    return sympy.Sum(function(x - j / 2), (j, 0, size - 1))


IN_SYMPY: dict[str, Callable[..., Any]] = {
    "pi": lambda: sympy.pi,
    "log": sympy.log,
    "exp": sympy.exp,
    "power": sympy.Pow,
    "cos": sympy.cos,
    "sin": sympy.sin,
    "tanh": sympy.tanh,
    "arctan2": sympy.atan2,
    "maximum": sympy.Max,
    "minimum": sympy.Min,
    "floor": sympy.floor,
    "arcsinh": sympy.asinh,
    "equal": lambda a, b: _indicator(sympy.Eq(a, b)),
    "log1mexp": lambda x: sympy.log(1 - sympy.exp(x)),
    "hazard": lambda log_density, log_tail: sympy.exp(log_density - log_tail),
    "log_laplace_cdf": lambda x: sympy.Piecewise((x - sympy.log(2), x < 0), (sympy.log(1 - sympy.exp(-x) / 2), True)),
    "log_gamma_cdf": lambda a, log_x: sympy.log(sympy.lowergamma(a, sympy.exp(log_x)) / sympy.gamma(a)),
    "log_gamma_sf": lambda a, log_x: sympy.log(sympy.uppergamma(a, sympy.exp(log_x)) / sympy.gamma(a)),
    "log_beta_cdf": lambda a, b, logit: sympy.log(sympy.betainc_regularized(a, b, 0, 1 / (1 + sympy.exp(-logit)))),
    "less": lambda a, b: _indicator(a < b),
    "less_equal": lambda a, b: _indicator(a <= b),
    "where": lambda condition, yes, no: sympy.Piecewise((yes, sympy.Ne(condition, 0)), (no, True)),
    "sigmoid": lambda x: 1 / (1 + sympy.exp(-x)),
    "log_sigmoid": lambda x: -sympy.log(1 + sympy.exp(-x)),
    "normal_cdf": _normal_cdf,
    "log_normal_cdf": lambda x: sympy.log(_normal_cdf(x)),
    "normal_hazard": lambda x: sympy.exp(-(x**2) / 2) / sympy.sqrt(2 * sympy.pi) / _normal_cdf(x),
    "minus_log1p": lambda x: -sympy.log(1 + x),
    "minus_sqrt": lambda x: -sympy.sqrt(x),
    "lgamma": sympy.loggamma,
    "digamma": lambda x: sympy.polygamma(0, x),
    "gamma_ratio": lambda x: sympy.gamma(x) / sympy.gamma(x + _HALF),
    "multilgamma": lambda x, size: _over_halves(sympy.loggamma, x, size) + size * (size - 1) * sympy.log(sympy.pi) / 4,
    "multidigamma": lambda x, size: _over_halves(IN_SYMPY["digamma"], x, size),
    "log_bessel": lambda x: sympy.log(sympy.besseli(0, x)),
    "bessel_ratio": lambda x: sympy.besseli(1, x) / sympy.besseli(0, x),
}
"""The entry-wise functions of `ppl.ir.functions`, written in SymPy's own."""

_FROM_SYMPY: dict[Any, Callable[..., Expr]] = {
    sympy.Add: nodes.add,
    sympy.Mul: nodes.mul,
    sympy.log: nodes.log,
    sympy.exp: nodes.exp,
    sympy.loggamma: nodes.lgamma,
    sympy.gamma: lambda x: nodes.exp(nodes.lgamma(x)),
    sympy.cos: lambda x: apply("cos", x),
    sympy.sin: lambda x: apply("sin", x),
    sympy.tanh: lambda x: apply("tanh", x),
    sympy.erfc: lambda x: 2 * apply("normal_cdf", -(2**0.5) * x),
    sympy.erf: lambda x: 2 * apply("normal_cdf", 2**0.5 * x) - 1,
}


class NoCounterpart(ValueError):
    """An expression has a part that the other language lacks."""


def to_sympy(expr: Expr, other: Callable[[Expr], Any]) -> Any:
    """An expression in SymPy. `other` converts each node that is not arithmetic or a function of `IN_SYMPY`."""

    def convert(node: Expr) -> Any:
        match node:
            case nodes.Const(value):
                return number(value)
            case nodes.Add(terms):
                return sympy.Add(*map(convert, terms))
            case nodes.Mul(factors):
                return sympy.Mul(*map(convert, factors))
            case nodes.Pow(base, exponent):
                return convert(base) ** number(exponent)
            case Residual(body):
                return convert(body)
            case nodes.Apply(function, arguments) if function in IN_SYMPY:
                return IN_SYMPY[function](*map(convert, arguments))
        return other(node)

    return convert(expr)


def number(value: float) -> Any:
    """A number, which is exact if it is a simple fraction, so that SymPy can cancel it."""
    if abs(value) < 1e15 and float(fraction := sympy.Rational(value).limit_denominator(1000)) == value:
        return fraction
    return sympy.Float(value)


def from_sympy(formula: Any, symbols: Mapping[Any, Expr]) -> Expr:
    """A SymPy formula as an expression, given what each of its symbols stands for."""

    def convert(node: Any) -> Expr:
        if node in symbols:
            return symbols[node]
        if node is sympy.pi:
            return nodes.PI
        if node.is_Number or node.is_NumberSymbol:
            return nodes.lift(float(node))
        if node.is_Pow:
            base, exponent = map(convert, node.args)
            return base**exponent.value if isinstance(exponent, nodes.Const) else apply("power", base, exponent)
        if node.func is sympy.polygamma and node.args[0] == 0:
            return nodes.digamma(convert(node.args[1]))
        if node.func is sympy.besseli and node.args[0] in (0, 1):
            x = convert(node.args[1])
            return nodes.exp(apply("log_bessel", x)) * (apply("bessel_ratio", x) if node.args[0] else 1)
        if node.func in _FROM_SYMPY:
            return _FROM_SYMPY[node.func](*map(convert, node.args))
        raise NoCounterpart(str(node.func))

    return convert(sympy.sympify(formula))
