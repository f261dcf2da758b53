"""A convex function lies above its tangent, so E[g(S)] is at least g(E[S]).

The tangent's slope is the mean of an auxiliary variable: a scale for each row of a heavy-tailed density, or the share
of a count that each rate explains. Being a function of the other factors, it is never stored.
"""

from collections.abc import Callable, Iterable

from ppl.conjugacy.bounds.naming import UNNAMED, BoundRule, Namer
from ppl.conjugacy.expand import Expander
from ppl.conjugacy.gradient import SLOPES
from ppl.conjugacy.terms import Term
from ppl.ir.nodes import Add, Apply, Expr, Mul, Sum, add, apply, base_and_exponent, exp, log, mul, total
from ppl.ir.variational import LocalBound, Mean

SCALE_MIXTURE, SPLIT_COUNT = "scale mixture", "split count"
CONVEX = ("minus_log1p", "minus_sqrt")
# The product of two geometric means must not underflow.
LOWEST_MEAN_LOG = -300.0


def each_atom(
    terms: list[Term], wanted: Callable[[Expr], bool], rule: Callable[[Expr, Term], Expr | None]
) -> list[Term]:
    """Apply a rule to the atoms that are `wanted`."""

    def rewritten(atom: Expr, term: Term) -> Expr:
        return (rule(atom, term) if wanted(atom) else None) or atom

    return [Term(term.coefficient, tuple(rewritten(atom, term) for atom in term.atoms), term.summed) for term in terms]


def tangents(terms: list[Term], expander: Expander) -> list[Term]:
    """The terms with a tangent in place of each convex function of a squared residual."""

    def rule(atom: Expr, term: Term) -> Expr | None:
        is_convex = isinstance(atom, Apply) and atom.function in CONVEX and term.coefficient > 0
        return _scale_mixture(atom, term.coefficient) if is_convex else None

    return each_atom(terms, expander.mentions_unknown, rule)


def _scale_mixture(exact: Expr, coefficient: float, name: Namer = UNNAMED) -> LocalBound:
    """The tangent of -log(1 + s) or -√s at E[s]. Its slope is a multiple of u, the mean of a row's own precision."""
    assert isinstance(exact, Apply)
    (square,) = exact.arguments
    # A Student-t's log has the coefficient (df + 1) / 2.
    mean, df = Mean(square), 2 * coefficient - 1
    if exact.function == "minus_sqrt":
        slope = -name("u", -2 * SLOPES[exact.function](mean)[0]) / 2
    elif df > 0:
        slope = -df / (df + 1) * name("u", (df + 1) / (df + df * mean))
    else:
        slope = -name("u", 1 / (1 + mean))
    value = apply(exact.function, mean)
    return LocalBound(SCALE_MIXTURE, exact, value, value + slope * (square - mean if name.keeps_digits else square))


def split_sums(terms: list[Term], expander: Expander) -> list[Term]:
    """The log of a sum is convex in the logs of its parts (Cemgil, 2009)."""

    def rule(atom: Expr, term: Term) -> Expr | None:
        is_log = isinstance(atom, Apply) and atom.function == "log" and term.coefficient > 0
        if not is_log or not isinstance(atom.children[0], Add | Sum | Mul):
            return None
        for part in expander.expand(atom.children[0]):
            unknown = filter(expander.mentions_unknown, part.atoms)
            if part.coefficient < 0 or not all(expander.is_positive(f) and not isinstance(f, Apply) for f in unknown):
                return None
        return _split_count(atom, expander)

    return each_atom(terms, expander.uncertain, rule)


def geometric_mean(factors: Iterable[Expr], name: Namer) -> Expr:
    """Return exp E[log x] for a product x of positive unknowns and their powers."""
    powers = map(base_and_exponent, factors)
    logs = [apply("maximum", exponent * Mean(log(base)), LOWEST_MEAN_LOG) for base, exponent in powers]
    return mul(*map(exp, logs)) if name.keeps_digits else exp(add(*logs))


def _split_count(exact: Expr, expander: Expander, name: Namer = UNNAMED) -> LocalBound:
    """log ∑ x ≥ ∑ φ log(x / φ), which is tightest at φ = exp(E[log x]) / Z, where its mean is log Z."""
    parts = [(part, list(filter(expander.mentions_unknown, part.atoms))) for part in expander.expand(exact.children[0])]
    means = [mul(part.coefficient, *part.without(own).atoms, geometric_mean(own, name)) for part, own in parts]
    whole, gains = name("Z", add(*(total(mean, part.summed) for mean, (part, _) in zip(means, parts, strict=True)))), []
    for mean, (part, unknown) in zip(means, parts, strict=True):
        share = name("φ", mean / apply("maximum", whole, 1e-300), *part.summed)
        logs = (log(factor) - Mean(log(factor)) if name.keeps_digits else log(factor) for factor in unknown)
        gains.append(total(share * add(*logs), part.summed))
    return LocalBound(SPLIT_COUNT, exact, log(whole), add(log(whole), *gains))


RULES = {
    SCALE_MIXTURE: BoundRule(
        "A scale mixture of normals. The term is convex in the squared residual, so it lies above its tangent. That "
        "leaves a normal whose precision is weighted by {u}, which is small for an outlier.",
        lambda bound, term, _, name: _scale_mixture(bound.exact, term.coefficient, name),
    ),
    SPLIT_COUNT: BoundRule(
        "Jensen's inequality splits a count over a sum of rates (Cemgil, 2009). Each rate explains a share of it, such "
        "as {φ}.",
        lambda bound, _, joint, name: _split_count(bound.exact, joint.expander, name),
    ),
}
