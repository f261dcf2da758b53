"""The formulas of a scalar exponential family, derived by SymPy from its log density alone.

The density is split as

    log p(x | θ) = h(x) + η(θ) · t(x) - A(θ)

with base measure h, natural parameters η, sufficient statistics t and log normaliser A. Then E[t] = ∂A/∂η and
Var[t] = ∂²A/∂η² (Bishop 2006, section 2.4), and the mode is where ∂ log p / ∂x is 0.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Any

import sympy

from ppl.distributions.constraints import Constraint
from ppl.errors import ModelError
from ppl.ir.nodes import Expr, Ref, apply, lift, where
from ppl.ir.symbolic import NoCounterpart, from_sympy, to_sympy

Arguments = Mapping[str, Expr]
"""An expression for each parameter, by name."""

# How far inside an edge of the support the density is compared.
NEAR_EDGE = 1e-12


@cache
def exponential_form(kind: Any) -> ExponentialForm:
    """The derived formulas of a subclass of `Family`."""
    if kind.event_rank():
        raise ModelError(f"{kind.__name__} is not scalar, so it must write out all the methods of a Family itself.")
    parameters = {name: parameter.constraint for name, parameter in kind.parameters().items()}
    density = kind({name: Ref(name) for name in parameters}).log_density(Ref(""))
    return ExponentialForm(kind.__name__, density, kind.support, parameters)


class ExponentialForm:
    """A log density in the form h(x) + η(θ) · t(x) - A(θ), and what follows from that form."""

    def __init__(self, name: str, density: Expr, support: Constraint, parameters: Mapping[str, Constraint]) -> None:
        self.name, self.support, self.constraints = name, support, parameters
        self.x = _symbol("x", support)
        self.theta = {key: _symbol(key, constraint) for key, constraint in parameters.items()}
        symbols: dict[Expr, Any] = {Ref(""): self.x}
        symbols |= {Ref(key): symbol for key, symbol in self.theta.items()}
        self.density = to_sympy(density, lambda node: symbols[node] if node in symbols else self._cannot("statistics"))

        coefficients: dict[Any, Any] = defaultdict(int)
        for term in sympy.Add.make_args(sympy.expand(self.density, force=True, func=False)):
            coefficient, function = term.as_independent(self.x, as_Add=False)
            coefficients[function] += coefficient
        self.log_normaliser = -sympy.sympify(coefficients.pop(sympy.S.One, 0))
        if any(function.free_symbols != {self.x} for function in coefficients):
            raise ModelError(
                f"{name} is no exponential family: its log density is not a sum of functions of the value times "
                "functions of the parameters. Make it a Distribution, and give it `moments` and `draw`."
            )
        ordered = sorted(coefficients, key=str)
        self.eta = {function: coefficients[function] for function in ordered if coefficients[function].free_symbols}
        """The natural parameter of each sufficient statistic."""
        self.base = [function for function in ordered if function not in self.eta]
        """The functions of x in the base measure."""
        if len(self.eta) != len(self.theta):
            raise ModelError(
                f"{name} has {len(self.theta)} parameters but {len(self.eta)} sufficient statistics "
                f"({', '.join(map(_key, self.eta))}), so it cannot be a posterior. Make it a Distribution, and give it "
                "`moments` and `draw`."
            )

    def statistics(self, x: Expr) -> dict[str, Expr]:
        """The sufficient statistics t(x), by name."""
        return {_key(t): self._expr(t, {}, "statistics", x) for t in self.eta}

    def base_measure(self, x: Expr) -> dict[str, Expr]:
        """The functions of x in h(x), by name."""
        return {_key(h): self._expr(h, {}, "statistics", x) for h in self.base}

    def from_natural(self, natural: Mapping[str, Expr]) -> dict[str, Expr]:
        """The parameters θ(η)."""
        symbols = {symbol: natural[_key(t)] for t, symbol in self._natural_symbols.items()}
        return {key: self._converted(formula, symbols, "from_natural") for key, formula in self._inverse.items()}

    def expectations(self, arguments: Arguments) -> dict[str, Expr]:
        """E[t] = ∂A/∂η, by name."""
        return {_key(t): self._expr(mean, arguments, "expectations") for t, mean in self._means.items()}

    def entropy(self, arguments: Arguments, means: Mapping[str, Expr]) -> Expr:
        """A(θ) - η · E[t], which is the entropy relative to the base measure."""
        products = (self._expr(eta, arguments, "entropy") * means[_key(t)] for t, eta in self.eta.items())
        return self._expr(self.log_normaliser, arguments, "entropy") - sum(products)

    def moments(self, arguments: Arguments) -> tuple[Expr, Expr]:
        """The mean and variance of x. Each is infinite where its integral is."""
        if self.x in self.eta:
            mean = self._means[self.x]
            variance = self._slopes(mean)[self.x]
            return self._expr(mean, arguments, "moments"), self._expr(variance, arguments, "moments")
        (first, has_first), (second, has_second) = (self._raw_moment(power, arguments) for power in (1, 2))
        return where(has_first, first, float("inf")), where(has_second, second - first**2, float("inf"))

    def mode(self, arguments: Arguments) -> Expr:
        """The highest of the density's stationary points and the edges of the support."""

        def height(x: Expr) -> Expr:
            return self._expr(self.density, arguments, "mode", x)

        low, high = self.support.low, self.support.high
        best, highest = lift(float("nan")), lift(float("-inf"))
        candidates = [(lift(edge), lift(edge + step)) for edge, step in ((low, NEAR_EDGE), (high, -NEAR_EDGE))]
        candidates = [pair for pair, edge in zip(candidates, (low, high), strict=True) if abs(edge) < float("inf")]
        for root in (self._expr(root, arguments, "mode") for root in self._stationary_points):
            is_inside = apply("less", low, root) * apply("less", root, high)
            inside = where(is_inside, root, self.support.example(1))
            candidates.append((inside, inside))
        for value, at in candidates:
            is_higher = apply("less", highest, height(at))
            best, highest = where(is_higher, value, best), where(is_higher, height(at), highest)
        return best

    @cached_property
    def _natural_symbols(self) -> dict[Any, Any]:
        return {t: sympy.Dummy("eta") for t in self.eta}

    @cached_property
    def _inverse(self) -> dict[str, Any]:
        """The solution θ(η) that gives an example of the parameters back, among those that SymPy finds."""
        equations = [self._natural_symbols[t] - eta for t, eta in self.eta.items()]
        example = {symbol: _example(self.constraints[key]) for key, symbol in self.theta.items()}
        natural = {self._natural_symbols[t]: eta.subs(example) for t, eta in self.eta.items()}
        for solution in self._solved("from_natural", sympy.solve, equations, list(example), dict=True, check=False):
            errors = (solution.get(symbol, sympy.oo).subs(natural) - value for symbol, value in example.items())
            if all(abs(complex(error)) < 1e-9 for error in errors):
                return {key: solution[symbol] for key, symbol in self.theta.items()}
        return self._cannot("from_natural")

    @cached_property
    def _means(self) -> dict[Any, Any]:
        return self._slopes(self.log_normaliser)

    def _slopes(self, formula: Any) -> dict[Any, Any]:
        """The derivative of a function of θ in each natural parameter, by the chain rule."""
        theta = list(self.theta.values())
        jacobian = sympy.Matrix(list(self.eta.values())).jacobian(theta)
        slopes = sympy.Matrix([formula]).jacobian(theta) * jacobian.inv()
        return {t: sympy.factor_terms(sympy.cancel(slope)) for t, slope in zip(self.eta, slopes, strict=True)}

    def _raw_moment(self, power: int, arguments: Arguments) -> tuple[Expr, Expr]:
        """E[x^power], and 1 where it is finite."""
        if (shifted := self._tilted(power)) is None:
            return self._expr(self._integrated(power), arguments, "moments"), lift(1)
        # E[exp(k log x)] = exp{A(η + k) - A(η)}, wherever η + k is still in the family.
        ratio = sympy.exp(self.log_normaliser.subs(shifted, simultaneous=True) - self.log_normaliser, evaluate=False)
        is_finite = lift(1)
        for key, symbol in self.theta.items():
            is_finite *= apply("less", self.constraints[key].low, self._expr(shifted[symbol], arguments, "moments"))
        return self._expr(ratio, arguments, "moments"), is_finite

    def _tilted(self, power: int) -> dict[Any, Any] | None:
        """The parameters of the density times x^power, if that is in the family."""
        if sympy.log(self.x) not in self.eta:
            return None
        natural = {self._natural_symbols[t]: eta + power * (t == sympy.log(self.x)) for t, eta in self.eta.items()}
        return {self.theta[key]: sympy.cancel(formula.subs(natural)) for key, formula in self._inverse.items()}

    def _integrated(self, power: int) -> Any:
        limits = (self.x, *(sympy.nsimplify(edge) for edge in (self.support.low, self.support.high)))
        integrand = self.x**power * sympy.powsimp(sympy.exp(sympy.expand(self.density, force=True, func=False)))
        return sympy.simplify(self._solved("moments", sympy.integrate, integrand, limits, meijerg=True))

    @cached_property
    def _stationary_points(self) -> list[Any]:
        if self.support.discrete:
            self._cannot("mode")
        slope = sympy.together(self.density.diff(self.x))
        return list(self._solved("mode", sympy.solve, sympy.numer(slope), self.x, check=False))

    def _solved(self, method: str, solver: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            return solver(*arguments, **options)
        except NotImplementedError:  # how SymPy says that it has no algorithm
            return self._cannot(method)

    def _expr(self, formula: Any, arguments: Arguments, method: str, x: Expr | None = None) -> Expr:
        symbols = {self.theta[key]: argument for key, argument in arguments.items()}
        return self._converted(formula, symbols if x is None else symbols | {self.x: x}, method)

    def _converted(self, formula: Any, symbols: Mapping[Any, Expr], method: str) -> Expr:
        try:
            return from_sympy(formula, symbols)
        except NoCounterpart:
            return self._cannot(method)

    def _cannot(self, method: str) -> Any:
        raise ModelError(f"SymPy finds no closed form for `{method}` of {self.name}. Write that method in the class.")


def _symbol(name: str, constraint: Constraint) -> Any:
    return sympy.Dummy(name, positive=True) if constraint.low >= 0 else sympy.Dummy(name, real=True)


def _example(constraint: Constraint) -> Any:
    """A member of a set at which no two roots are likely to coincide."""
    return sympy.Rational(7, 10) if constraint.high <= 1 else sympy.Rational(23, 10)


def _key(function: Any) -> str:
    """The name of a statistic, in the words of the built-in families: "x", "log x", "x**2"."""
    return str(function).replace("_x", "x").replace("log(x)", "log x")
