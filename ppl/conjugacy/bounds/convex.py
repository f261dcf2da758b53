"""A convex function lies above its tangent, so E[g(S)] is at least g(E[S]).

The tangent's slope is the mean of an auxiliary variable: a scale for each row of a heavy-tailed density, or the share
of a count that each rate explains. Being a function of the other factors, it is never stored.
"""

from collections.abc import Callable

from ppl.conjugacy.expand import Expander
from ppl.conjugacy.gradient import SLOPES
from ppl.conjugacy.terms import Term
from ppl.ir.nodes import Add, Apply, Expr, LocalBound, Mean, Mul, Pow, Sum, add, apply, exp, log, mul, total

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
    def rule(atom: Expr, term: Term) -> Expr | None:
        if not (isinstance(atom, Apply) and atom.function in CONVEX and term.coefficient > 0):
            return None
        (argument,) = atom.arguments
        value, (slope,) = apply(atom.function, Mean(argument)), SLOPES[atom.function](Mean(argument))
        return LocalBound(SCALE_MIXTURE, atom, value, value + slope * (argument - Mean(argument)))

    return each_atom(terms, expander.mentions_unknown, rule)


def split_sums(terms: list[Term], expander: Expander) -> list[Term]:
    """The log of a sum is convex in the logs of its parts (Cemgil, 2009)."""

    def geometric_mean(atom: Expr) -> Expr:
        base, exponent = (atom.base, atom.exponent) if isinstance(atom, Pow) else (atom, 1.0)
        return exp(apply("maximum", exponent * Mean(log(base)), LOWEST_MEAN_LOG))

    def rule(atom: Expr, term: Term) -> Expr | None:
        is_log = isinstance(atom, Apply) and atom.function == "log" and term.coefficient > 0
        if not is_log or not isinstance(atom.children[0], Add | Sum | Mul):
            return None
        parts, shares, gains = expander.expand(atom.children[0]), [], []
        for part in parts:
            unknown = [factor for factor in part.atoms if expander.mentions_unknown(factor)]
            if part.coefficient < 0 or not all(expander.is_positive(f) and not isinstance(f, Apply) for f in unknown):
                return None
            share = mul(part.coefficient, *part.without(unknown).atoms, *map(geometric_mean, unknown))
            shares.append(total(share, part.summed))
            gains.append(total(share * add(*(log(f) - Mean(log(f)) for f in unknown)), part.summed))
        whole = add(*shares)
        return LocalBound(SPLIT_COUNT, atom, log(whole), log(whole) + add(*gains) / apply("maximum", whole, 1e-300))

    return each_atom(terms, expander.uncertain, rule)
