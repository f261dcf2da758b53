"""Functions of a predictor that is a polynomial in Gaussians: each becomes a quadratic about the predictor's mean."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from ppl.conjugacy.bounds.convex import each_atom
from ppl.conjugacy.bounds.naming import UNNAMED, BoundRule, Namer
from ppl.conjugacy.expand import Expander
from ppl.conjugacy.gradient import NotDifferentiable, derivative
from ppl.conjugacy.terms import Term, collect, sum_of
from ppl.distributions import Family
from ppl.ir import nodes
from ppl.ir.functions import HERMITE_NODES
from ppl.ir.nodes import Apply, Axis, Expr, Ref, add, apply, exp, log, mul, total
from ppl.ir.plates import NODES
from ppl.ir.rewrite import fresh_axis, replace_nodes, substitute, walk
from ppl.ir.variational import LocalBound, Mean, Residual

QUADRATURE, POLYA_GAMMA, TRUNCATED_NORMAL, BOHNING = "quadrature", "Polya-Gamma", "truncated normal", "Böhning"
LOG_NORMAL = "log-normal mean"
PREDICTOR = Ref("\0predictor")
"""Stands for the value of a term's predictor."""
# Keeps the curvature, which is a difference of slopes, defined where the predictor has no spread.
LEAST_VARIANCE = 1e-10


class _Predictor:
    """A predictor f, with its mean μ and its variance v under q."""

    def __init__(self, expr: Expr, name: Namer, *last: Axis) -> None:
        self.expr, self.name, self.mean = expr, name, name("μ", Mean(expr), *last)
        self.deviation = Residual(expr - Mean(expr))

    @cached_property
    def variance(self) -> Expr:
        return self.name("v", Mean(self.deviation * self.deviation))

    def bound(self, rule: str, exact: Expr, value: Expr, slope: Expr, curvature: Expr) -> LocalBound:
        """The bound whose surrogate is the quadratic in f with this slope and curvature at μ."""
        if self.name.keeps_digits:
            quadratic = slope * self.deviation + curvature * (self.deviation * self.deviation - self.variance) / 2
        else:
            linear = add(slope, -curvature * self.mean)
            linear = self.name("ζ", linear) if isinstance(curvature, nodes.Const) else linear
            quadratic = linear * self.expr + curvature * Residual(self.expr) * Residual(self.expr) / 2
        return LocalBound(rule, exact, value, value + quadratic)


def _degree(expr: Expr, expander: Expander) -> int | None:
    """The degree of a polynomial in Gaussians. A point adds nothing; any other unknown makes it nonlinear."""
    gaussians = {
        u.name for u in expander.unknowns.values() if u.is_real and not u.is_point and not isinstance(u.prior, Family)
    }
    degree = 0
    for monomial in expander.expand(expr):
        atoms = list(filter(expander.uncertain, monomial.atoms))
        if any(not isinstance(atom, Ref) and atom.names & gaussians for atom in atoms):
            return None
        degree = max(degree, sum(1 if atom.names & gaussians else 2 for atom in atoms))
    return degree


def _predictors(expr: Expr, expander: Expander) -> Iterator[Expr | None]:
    """The largest linear parts, or `None` for an unknown that lies in none."""
    if not expander.mentions_unknown(expr):
        return
    if not isinstance(expr, LocalBound) and _degree(expr, expander) == 1:
        yield expr
    elif isinstance(expr, Apply | nodes.Add | nodes.Mul | nodes.Pow):
        for child in expr.children:
            yield from _predictors(child, expander)
    else:
        yield None


def _line(part: Expr, predictor: Expr, expander: Expander) -> Expr | None:
    """A linear part as a known offset plus or minus the `PREDICTOR`, if it is that, as the ends of an interval are."""
    if part == predictor:
        return PREDICTOR
    offsets = ((sign, expander.normal_form(part - sign * predictor)) for sign in (1, -1))
    return next((offset + sign * PREDICTOR for sign, offset in offsets if not expander.mentions_unknown(offset)), None)


def _in_predictor(function: Expr, predictor: Expr, expander: Expander) -> Expr:
    """A function of one predictor, as an expression in `PREDICTOR`."""
    shape = replace_nodes(function, {predictor: PREDICTOR})
    lines = {part: _line(part, predictor, expander) for part in _predictors(shape, expander) if part}
    return replace_nodes(shape, {part: line for part, line in lines.items() if line})


def quadrature(terms: list[Term], expander: Expander) -> list[Term]:
    """Any smooth function of one Gaussian predictor, by Gauss-Hermite quadrature (Opper and Archambeau, 2009)."""
    groups: dict[tuple[Expr, Term], list[Term]] = defaultdict(list)
    kept = []
    for term in terms:
        curved = [atom for atom in term.atoms if isinstance(atom, Apply) and expander.uncertain(atom)]
        predictors = {found for atom in curved for found in _predictors(atom, expander)}
        predictor = None if None in predictors else min(filter(None, predictors), default=None)
        if predictor is None or not all(_line(other, predictor, expander) for other in filter(None, predictors)):
            kept.append(term)
            continue
        # What weighs a row, or gates it, stays outside. The data that shapes its likelihood goes in.
        weights = [
            a
            for a in term.without(curved).atoms
            if expander.mentions_unknown(a) or (isinstance(a, Ref) and a.role == "weight")
        ]
        groups[predictor, Term(1.0, tuple(weights), term.summed)].append(term)
    for (predictor, outside), group in groups.items():
        function = _collected([term.without(outside.atoms) for term in group], expander)
        try:
            kept.append(outside.times(_integrated(function, predictor, expander)))
        except NotDifferentiable:
            kept += group
    return kept


def _collected(terms: list[Term], expander: Expander) -> Expr:
    """Their sum, with each function of the predictor once: y f + (1 - y) f is f."""
    known: dict[tuple[Expr, ...], list[Term]] = defaultdict(list)
    for term in terms:
        curved = tuple(filter(expander.mentions_unknown, term.atoms))
        known[curved] += map(Term.of, nodes.terms_of(mul(term.coefficient, *term.without(curved).atoms)))
    return add(*(mul(sum_of(collect(parts)), *curved) for curved, parts in known.items()))


def _integrated(function: Expr, predictor: Expr, expander: Expander, name: Namer = UNNAMED) -> LocalBound:
    """The slope and curvature are the exact derivatives of the rule's own value, so that they agree with it."""
    about, node, hole = _Predictor(predictor, name), Axis(NODES), PREDICTOR
    shape = _in_predictor(function, predictor, expander)
    reading = [factor for factor in nodes.factors_of(shape) if hole.name in factor.names]
    if reading == [exp(hole)] and not name.keeps_digits:
        mean = substitute(shape, {exp(hole): name("λ", exp(about.mean + about.variance / 2))})
        return about.bound(LOG_NORMAL, function, mean, mean, mean)
    sd = apply("maximum", about.variance, LEAST_VARIANCE) ** 0.5
    offset, weight = apply("hermite_node", node), apply("hermite_weight", node)
    points = name("η", about.mean + sd * offset, node)
    values, slopes = (substitute(f, {hole: points}) for f in (shape, derivative(shape, hole)))
    value, slope, tilt = (total(mul(weight, *parts), [node]) for parts in ([values], [slopes], [offset, slopes]))
    return about.bound(QUADRATURE, function, value, name("g", slope), -name("λ", -tilt / sd))


def _predictor_of(bound: LocalBound) -> Expr:
    """What a bound by quadrature takes the mean of."""
    means = (node.body for node in walk(bound.value) if isinstance(node, Mean))
    return next(body for body in means if not any(isinstance(node, Mean) for node in walk(body)))


def local_bounds(terms: list[Term], expander: Expander) -> list[Term]:
    """A product of Gaussians is not Gaussian, so its links take bounds that need only its mean and variance."""

    def rule(atom: Expr, term: Term) -> Expr | None:
        if not isinstance(atom, Apply) or term.coefficient < 0 or atom.function not in _LINKS:
            return None
        return None if _degree(atom.arguments[0], expander) is None else _LINKS[atom.function](atom, UNNAMED)

    return each_atom(terms, expander.uncertain, rule)


def _truncated_normal(exact: Expr, name: Namer) -> LocalBound:
    """E[log Φ(f)] ≥ log Φ(μ) - v / 2, since the curvature of log Φ is never below -1 (Albert and Chib, 1993)."""
    about = _Predictor(exact.children[0], name)
    value = apply("log_normal_cdf", about.mean) - about.variance / 2
    return about.bound(TRUNCATED_NORMAL, exact, value, apply("normal_hazard", about.mean), -nodes.ONE)


def _polya_gamma(exact: Expr, name: Namer) -> LocalBound:
    """log sigmoid(f) ≥ log sigmoid(ξ) + (f - ξ) / 2 - λ (f² - ξ²), at ξ² = E[f²] (Jaakkola and Jordan, 2000)."""
    about = _Predictor(exact.children[0], name)
    reach = name("ξ", apply("maximum", about.mean**2 + about.variance, 1e-20) ** 0.5)
    value, weight = (
        apply("log_sigmoid", reach) + (about.mean - reach) / 2,
        name("λ", apply("tanh", reach / 2) / (4 * reach)),
    )
    return about.bound(POLYA_GAMMA, exact, value, 0.5 - 2 * weight * about.mean, -2 * weight)


_LINKS = {"log_normal_cdf": _truncated_normal, "log_sigmoid": _polya_gamma}


def softmax_bounds(terms: list[Term], expander: Expander) -> list[Term]:
    """The terms with Böhning's bound in place of each softmax's normaliser."""

    def rule(atom: Expr, term: Term) -> Expr | None:
        match atom:
            case Apply("log", (nodes.Sum((_,), Apply("exp", (logits,))),)) if term.coefficient < 0:
                return None if _degree(logits, expander) is None else _bohning(atom, UNNAMED)
        return None

    return each_atom(terms, expander.uncertain, rule)


def _bohning(exact: Expr, name: Namer) -> LocalBound:
    """The curvature of log-sum-exp is at most A = (I - 11'/K) / 2 (Böhning, 1992)."""
    (normaliser,) = exact.children
    assert isinstance(normaliser, nodes.Sum)
    k = fresh_axis(normaliser.bound[0].plate, exact.axes)
    other = fresh_axis(k.plate, {*exact.axes, k})
    about = _Predictor(substitute(normaliser.body.children[0], {normaliser.bound[0]: k}), name, k)
    curvature = name("A", nodes.same(k, other) / 2 - 0.5 / nodes.Size(k.plate), k, other, symmetric=True)

    def spread(vector: Expr) -> Expr:
        """The quadratic form, in a term for each part of A, so that no K by K array is built."""
        pairs = vector * substitute(vector, {k: other})
        return add(*(total(part * pairs, [k, other]) / 2 for part in nodes.terms_of(curvature)))

    highest = nodes.Max((k,), about.mean, ()) if name.keeps_digits else nodes.ZERO
    whole = total(exp(about.mean - highest), [k])
    peak, shares = highest + log(whole), name("s", exp(about.mean - highest) / whole, k)
    if name.keeps_digits:
        quadratic = total(shares * about.deviation, [k]) + spread(about.deviation)
    else:
        pull = name("g", total(curvature * substitute(about.mean, {k: other}), [other]) - shares, k)
        quadratic = spread(Residual(about.expr)) - total(pull * about.expr, [k])
    return LocalBound(BOHNING, exact, peak + Mean(spread(about.deviation)), peak + quadratic)


RULES = {
    QUADRATURE: BoundRule(
        f"Gauss-Hermite quadrature, with the {HERMITE_NODES} nodes and weights of a standard normal. Under q the "
        "predictor is normal, with mean {μ} and variance {v}. The term's mean slope is {g}, and its mean curvature is "
        "minus {λ} (Opper and Archambeau, 2009).",
        lambda bound, _, joint, name: _integrated(bound.exact, _predictor_of(bound), joint.expander, name),
    ),
    LOG_NORMAL: BoundRule(
        "Under q the predictor is normal, with mean {μ} and variance {v}, so its exponential has the mean {λ}. A fit "
        "takes that mean by quadrature, which agrees to six digits while the variance is under 16.",
        lambda bound, _, joint, name: _integrated(bound.exact, _predictor_of(bound), joint.expander, name),
    ),
    POLYA_GAMMA: BoundRule(
        "The bound of Jaakkola and Jordan (2000): a quadratic that touches the term at ±{ξ}. Twice {λ} is the mean of "
        "a Pólya-Gamma variable.",
        lambda bound, _, __, name: _polya_gamma(bound.exact, name),
    ),
    TRUNCATED_NORMAL: BoundRule(
        "Truncated normals (Albert and Chib, 1993). Φ is the chance that a unit normal about the predictor is "
        "positive. Given that it is, its mean is {ζ}.",
        lambda bound, _, __, name: _truncated_normal(bound.exact, name),
    ),
    BOHNING: BoundRule(
        "The bound of Böhning (1992). The curvature of log-sum-exp never exceeds the matrix {A}.",
        lambda bound, _, __, name: _bohning(bound.exact, name),
    ),
}
