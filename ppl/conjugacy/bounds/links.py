"""Functions of a predictor that is a polynomial in Gaussians: each becomes a quadratic about the predictor's mean."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ppl.conjugacy.bounds.convex import each_atom
from ppl.conjugacy.expand import Expander
from ppl.conjugacy.gradient import SLOPES, NotDifferentiable, derivative
from ppl.conjugacy.terms import Term, collect, sum_of
from ppl.distributions import Family
from ppl.ir import nodes
from ppl.ir.nodes import NODES, Apply, Axis, Expr, LocalBound, Mean, Ref, Residual, add, apply, exp, log, mul, total
from ppl.ir.rewrite import replace_nodes, substitute

QUADRATURE = "quadrature"
# Keeps the curvature, which is a difference of slopes, defined where the predictor has no spread.
LEAST_VARIANCE = 1e-10


class _Predictor:
    def __init__(self, expr: Expr) -> None:
        self.mean = Mean(expr)
        self.residual = Residual(expr - self.mean)
        self.variance = Mean(self.residual * self.residual)

    def bound(self, rule: str, exact: Expr, value: Expr, slope: Expr, curvature: Expr) -> LocalBound:
        quadratic = curvature * (self.residual * self.residual - self.variance) / 2
        return LocalBound(rule, exact, value, value + slope * self.residual + quadratic)


def _degree(expr: Expr, expander: Expander) -> int | None:
    """That of a polynomial in Gaussians. A point counts for nothing; any other unknown makes it more than linear."""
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


def quadrature(terms: list[Term], expander: Expander) -> list[Term]:
    """Any smooth function of one Gaussian predictor, by Gauss-Hermite quadrature (Opper and Archambeau, 2009)."""
    groups: dict[tuple[Expr, Term], list[Term]] = defaultdict(list)
    kept = []
    for term in terms:
        curved = [atom for atom in term.atoms if isinstance(atom, Apply) and expander.uncertain(atom)]
        predictors = {found for atom in curved for found in _predictors(atom, expander)}
        predictor = predictors.pop() if len(predictors) == 1 else None
        if predictor is None:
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
            kept.append(outside.times(_integrated(function, predictor)))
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


def _integrated(function: Expr, predictor: Expr) -> LocalBound:
    """The slope and curvature are the exact derivatives of the rule's own value, so that they agree with it."""
    about, node, hole = _Predictor(predictor), Axis(NODES), Ref("\0predictor")
    shape = replace_nodes(function, {predictor: hole})
    sd = apply("maximum", about.variance, LEAST_VARIANCE) ** 0.5
    offset, weight = apply("hermite_node", node), apply("hermite_weight", node)
    values, slopes = (substitute(f, {hole: about.mean + sd * offset}) for f in (shape, derivative(shape, hole)))
    value, slope, tilt = (total(mul(weight, *parts), [node]) for parts in ([values], [slopes], [offset, slopes]))
    return about.bound(QUADRATURE, function, value, slope, tilt / sd)


def local_bounds(terms: list[Term], expander: Expander) -> list[Term]:
    """A product of Gaussians is not Gaussian, so its links take bounds that need only its mean and variance."""

    def rule(atom: Expr, term: Term) -> Expr | None:
        if (
            not isinstance(atom, Apply)
            or term.coefficient < 0
            or atom.function not in ("log_sigmoid", "log_normal_cdf")
        ):
            return None
        if _degree(atom.arguments[0], expander) is None:
            return None
        about = _Predictor(atom.arguments[0])
        if atom.function == "log_normal_cdf":  # Albert and Chib (1993)
            value, (slope,) = apply(atom.function, about.mean), SLOPES[atom.function](about.mean)
            return about.bound("truncated normal", atom, value - about.variance / 2, slope, -nodes.ONE)
        # Jaakkola and Jordan (2000)
        reach = apply("maximum", about.mean**2 + about.variance, 1e-20) ** 0.5
        value, weight = apply("log_sigmoid", reach) + (about.mean - reach) / 2, apply("tanh", reach / 2) / (2 * reach)
        return about.bound("Polya-Gamma", atom, value, 0.5 - weight * about.mean, -weight)

    return each_atom(terms, expander.uncertain, rule)


def softmax_bounds(terms: list[Term], expander: Expander) -> list[Term]:
    """The curvature of log-sum-exp is at most (I - 11'/K) / 2 (Böhning, 1992)."""

    def rule(atom: Expr, term: Term) -> Expr | None:
        match atom:
            case Apply("log", (nodes.Sum((k,), Apply("exp", (logits,))),)) if term.coefficient < 0:
                if _degree(logits, expander) is None:
                    return None
            case _:
                return None
        about = _Predictor(logits)
        highest = nodes.Max((k,), about.mean, ())
        normaliser = total(exp(about.mean - highest), [k])
        together = total(about.residual, [k])
        spread = (total(about.residual * about.residual, [k]) - together * together / nodes.Size(k.plate)) / 4
        tangent = total(exp(about.mean - highest) / normaliser * about.residual, [k])
        return LocalBound(
            "Böhning", atom, highest + log(normaliser) + Mean(spread), highest + log(normaliser) + tangent + spread
        )

    return each_atom(terms, expander.uncertain, rule)
