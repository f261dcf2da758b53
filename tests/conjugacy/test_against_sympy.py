"""SymPy as the oracle for derivatives, closed-form maxima, expected statistics and the tangency of local bounds."""

import inspect
from itertools import product

import numpy as np
import pytest
import sympy

import ppl
from ppl import distributions
from ppl.conjugacy.analysis import analyse
from ppl.conjugacy.gradient import SLOPES, derivative
from ppl.conjugacy.log_joint import Pattern
from ppl.distributions.derived import exponential_form
from ppl.ir import nodes
from ppl.ir.bindings import Bindings
from ppl.ir.evaluate import evaluate
from ppl.ir.functions import FUNCTIONS
from ppl.ir.nodes import Ref, apply
from ppl.ir.rewrite import substitute
from ppl.ir.symbolic import IN_SYMPY, from_sympy, to_sympy
from ppl.ir.variational import LocalBound, Mean

X, POINT = sympy.Symbol("x", positive=True), 1.7


SPECIAL_ARGUMENTS = {"log_gamma_cdf": (3, X), "log_gamma_sf": (3, X), "log_beta_cdf": (2, 3, X)}


def arguments_of(function):
    """The first varies. A second is a size or an exponent, and `where` takes a condition first."""
    if function in SPECIAL_ARGUMENTS:
        return SPECIAL_ARGUMENTS[function]
    signature = inspect.signature(IN_SYMPY[function]) if inspect.isfunction(IN_SYMPY[function]) else None
    count = len(signature.parameters) if signature else 1 + (function in ("power", "arctan2", "maximum", "minimum"))
    return {0: (), 1: (X,), 2: (X, 3), 3: (1, X, 3)}[count]


def sign_of(function):
    """A log probability is negative."""
    return -1 if function == "log1mexp" else 1


def value(expr, **values):
    return float(evaluate(expr, (), Bindings(values=values)))


@pytest.mark.parametrize("function", IN_SYMPY)
def test_a_function_has_sympys_value(function):
    arguments = [sign_of(function) * POINT if each is X else each for each in arguments_of(function)]
    assert FUNCTIONS[function](*arguments) == pytest.approx(float(sympy.sympify(IN_SYMPY[function](*arguments)).doit()))


@pytest.mark.parametrize("function", SLOPES)
def test_a_derivative_is_sympys(function):
    x = Ref("x")
    inner = sign_of(function) * (x**2 / 2 + nodes.log(x))
    expr = x * apply(function, *(inner if each is X else each for each in arguments_of(function)))
    expected = to_sympy(expr, {x: X}.get).doit().diff(X).subs(X, POINT)
    assert value(derivative(expr, x), x=POINT) == pytest.approx(float(expected))


@pytest.mark.parametrize(
    ("function", "rest"), [("log_gamma_cdf", [1]), ("log_gamma_sf", [1]), ("log_beta_cdf", [3, 1])]
)
def test_a_derivative_in_a_shape_is_that_of_precise_differences(function, rest):
    x, step = Ref("x"), sympy.Rational(1, 10**12)
    up, down = (IN_SYMPY[function](sympy.Rational(5, 2) + each, *rest).evalf(40) for each in (step, -step))
    assert value(derivative(apply(function, x, *rest), x), x=2.5) == pytest.approx(float((up - down) / 2 / step), 1e-8)


def test_an_expression_survives_the_trip_to_sympy_and_back():
    x = Ref("x")
    expr = nodes.lgamma(x / 3) * apply("log_bessel", x) + apply("normal_cdf", x) ** 0.5 - nodes.PI * nodes.digamma(x)
    assert value(from_sympy(to_sympy(expr, {x: X}.get), {X: x}), x=POINT) == pytest.approx(value(expr, x=POINT))


@pytest.mark.parametrize("name", ["Gamma", "InverseGamma", "Beta"])
def test_a_built_in_familys_formulas_follow_from_its_log_normaliser(name):
    kind, x = getattr(distributions, name), Ref("x")
    arguments = {key: nodes.lift(3.5 + position) for position, key in enumerate(kind.parameters())}
    written, form = kind(arguments), exponential_form(kind)

    def by_statistic(statistics, means):
        return sorted((value(statistics[key], x=0.3), value(means[key])) for key in statistics)

    derived = by_statistic(form.statistics(x), form.expectations(arguments))
    assert np.allclose(by_statistic(written.statistics(x), written.expectations()), derived)
    formulas = [*written.moments(), written.mode()], [*form.moments(arguments), form.mode(arguments)]
    assert np.allclose(*(list(map(value, each)) for each in formulas))


MAXIMA = {
    "variance": (lambda p: ppl.Normal("y", 0.0, variance=p, observed=True), lambda y: -sympy.log(X) - y**2 / X),
    "sd": (lambda p: ppl.Normal("y", 0.0, sd=p, observed=True), lambda y: -sympy.log(X) - y**2 / X**2 / 2),
    "precision": (lambda p: ppl.Normal("y", 0.0, precision=p, observed=True), lambda y: sympy.log(X) - y**2 * X),
    "rate": (lambda p: ppl.Poisson("y", 3 * p**2, observed=True), lambda y: y * sympy.log(3 * X**2) - 3 * X**2),
    "chance": (
        lambda p: ppl.Binomial("y", 9, p, observed=True),
        lambda y: y * sympy.log(X) + (9 - y) * sympy.log(1 - X),
    ),
}


@pytest.mark.parametrize("case", MAXIMA)
def test_a_closed_form_maximum_is_sympys(case):
    (declare, log_density), data = MAXIMA[case], [1, 2, 5]
    with ppl.Model() as model:
        p = ppl.Param("p")
        with ppl.Plate("n"):
            declare(p)
    (expected,) = sympy.solve(sum(map(log_density, data)).diff(X), X)
    assert model.derive().blocks[0].closed_form is not None
    assert model.fit({"y": data})["p"].mean == pytest.approx(float(expected), rel=1e-12)


def student(a, b):
    ppl.StudentT("y", 4.0, a, sd=1.0, observed=True)


def laplace(a, b):
    ppl.Laplace("y", a, scale=1.0, observed=True)


def logistic(a, b):
    ppl.Bernoulli("y", logits=a * b, observed=True)


def probit(a, b):
    ppl.Bernoulli("y", probit=a * b, observed=True)


def softmax(a, b):
    k = ppl.Plate("k", 3)
    with k:
        x = ppl.Data("x")
    ppl.Categorical("y", logits=a * b * x, over=k, observed=True)


def sum_of_rates(a, b):
    ppl.Poisson("y", ppl.Gamma("r", 1.0, rate=1.0) + 2 * ppl.Gamma("s", 1.0, rate=1.0), observed=True)


@pytest.mark.parametrize("declare", [student, laplace, logistic, probit, softmax, sum_of_rates])
def test_a_local_bound_touches_its_function_and_stays_on_one_side(declare):
    """With q all at one point, a surrogate is a function of the unknowns that should be tangent there."""
    with ppl.Model() as model:
        declare(ppl.Normal("a", 0.0, sd=1.0), ppl.Normal("b", 0.0, sd=1.0))
    symbols = {name: sympy.Symbol(name, positive=True) for name in "abrs"}
    at = dict(zip(symbols.values(), (0.8, 1.3, 0.5, 2.0), strict=True))

    def convert(expr):
        return to_sympy(expr, other)

    def other(node):
        match node:
            case Ref(name, indices):
                return symbols.get(name, 2 + sum(map(convert, indices)) ** 2)
            case Mean(body):
                return convert(body).subs(at)
            case nodes.Size():
                return 3
            case nodes.Binder(axes, body):
                places = product(map(nodes.lift, range(3)), repeat=len(axes))
                entries = [convert(substitute(body, dict(zip(axes, at, strict=True)))) for at in places]
                return sum(entries) if isinstance(node, nodes.Sum) else sympy.Max(*entries)

    terms = analyse(model.graph, Pattern()).terms
    bounds = [(term, atom) for term in terms for atom in term.atoms if isinstance(atom, LocalBound)]
    assert bounds
    for term, bound in bounds:
        slack = (convert(bound.exact) - convert(bound.surrogate)) * np.sign(term.coefficient)
        assert float(convert(bound.value)) == pytest.approx(float(convert(bound.exact).subs(at)))
        assert [float(f.subs(at)) for f in (slack, *map(slack.diff, at))] == pytest.approx([0] * 5, abs=1e-9)
        elsewhere = sympy.lambdify(list(at), slack, "scipy")(*np.transpose(list(product([0.1, 1.0, 2.5], repeat=4))))
        assert elsewhere.min() > -1e-9 and elsewhere.max() > 1e-3
