"""Each rewrite as a textbook states it, with names for the quantities that it reads from the current q."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from ppl.conjugacy.bounds.convex import SCALE_MIXTURE, SPLIT_COUNT
from ppl.conjugacy.bounds.links import QUADRATURE
from ppl.conjugacy.gradient import derivative
from ppl.ir import nodes
from ppl.ir.functions import HERMITE_NODES
from ppl.ir.nodes import (
    NODES,
    Apply,
    Axis,
    Expr,
    LocalBound,
    Mean,
    Ref,
    Residual,
    Sum,
    add,
    apply,
    exp,
    log,
    mul,
    total,
)
from ppl.ir.rewrite import fresh_axis, replace_nodes, substitute, walk
from ppl.render.derivation.averages import Averages
from ppl.render.derivation.document import Sentence, Sign
from ppl.render.derivation.expectations import deviation
from ppl.render.derivation.matching import standardised, without_lookups


@dataclass
class Names:
    averages: Averages
    signs: dict[Expr, Sign] = field(default_factory=dict)
    """By definition. Each reads only earlier ones."""

    def __call__(self, letter: str, definition: Expr, *last: Axis, symmetric: bool = False) -> Sign:
        """The name of a quantity. Its subscripts are in the order of the plates, but for those that come `last`."""
        plates = list(self.averages.analysis.graph.plates)
        definition, lookups = without_lookups(self.averages.algebra.tidy(definition), self.averages.analysis.graph)
        at = (*sorted(definition.axes - set(last), key=lambda axis: (plates.index(axis.plate), axis.copy)), *last)
        definition, renamed = standardised(definition)
        at = tuple(axis for axis in at if axis in renamed)
        number = 1 + sum(sign.letter == letter for sign in self.signs.values())
        new = Sign(letter, (str(number),), tuple(renamed[axis] for axis in at), symmetric)
        original = {standard: lookups.get(axis, axis) for axis, standard in renamed.items()}
        sign = self.signs.setdefault(definition, new)
        return sign.rebuild(tuple(substitute(axis, original) for axis in sign.at))

    def moments(self, predictor: Expr) -> tuple[Expr, Expr]:
        """The names of a predictor's mean and variance."""
        sign, own = self.averages.algebra.oriented(predictor)
        return sign * self("μ", self.mean(own)), self("v", Mean(deviation(own) * deviation(own)))

    def mean(self, expr: Expr) -> Expr:
        return self.averages.of(self.averages.analysis.joint.expander.expand(expr))


@dataclass(frozen=True)
class Stated:
    words: Sentence
    value: Expr
    """What the ELBO takes for the term's mean."""
    conjugate: Expr
    """What an update takes for the term, up to a constant."""


def _squared(predictor: Expr) -> Expr:
    return Residual(predictor) * Residual(predictor)


def quadrature(bound: LocalBound, coefficient: float, name: Names) -> Stated:
    means = (node.body for node in walk(bound.value) if isinstance(node, Mean))
    predictor = next(body for body in means if not any(isinstance(node, Mean) for node in walk(body)))
    mean, variance = name.moments(predictor)
    j, hole = Axis(NODES), Ref("\0predictor")
    node, weight = apply("hermite_node", j), apply("hermite_weight", j)
    shape, points = replace_nodes(bound.exact, {predictor: hole}), name("f", mean + variance**0.5 * node, j)
    values, slopes = (substitute(function, {hole: points}) for function in (shape, derivative(shape, hole)))
    slope = name("g", total(weight * slopes, [j]))
    curvature = name("λ", -(variance**-0.5) * total(weight * node * slopes, [j]))
    words = (
        f"Gauss-Hermite quadrature, with the {HERMITE_NODES} nodes and weights of a standard normal. Under q the "
        "predictor is normal, with mean ",
        *(mean, " and variance ", variance, ". The term's mean slope is ", slope),
        *(" and its mean curvature is ", -curvature, " (Opper and Archambeau, 2009)."),
    )
    quadratic = (slope + curvature * mean) * predictor - curvature * _squared(predictor) / 2
    return Stated(words, total(weight * values, [j]), quadratic)


def polya_gamma(bound: LocalBound, coefficient: float, name: Names) -> Stated:
    (predictor,) = bound.exact.children
    reach = name("ξ", name.mean(_squared(predictor)) ** 0.5)
    weight = name("λ", apply("tanh", reach / 2) / (4 * reach))
    words = (
        *("The bound of Jaakkola and Jordan (2000): a quadratic that touches the term at ±", reach, ". "),
        *("Its curvature, ", 2 * weight, ", is the mean of a Pólya-Gamma variable."),
    )
    value = apply("log_sigmoid", reach) + (name.mean(predictor) - reach) / 2
    return Stated(words, value, predictor / 2 - weight * _squared(predictor))


def truncated_normal(bound: LocalBound, coefficient: float, name: Names) -> Stated:
    (predictor,) = bound.exact.children
    mean, variance = name.moments(predictor)
    latent = name("ζ", mean + apply("normal_hazard", mean))
    words = (
        "Truncated normals (Albert and Chib, 1993). Φ is the chance that a unit normal about the predictor is "
        "positive. Given that it is, its mean is ",
        *(latent, "."),
    )
    return Stated(words, apply("log_normal_cdf", mean) - variance / 2, -_squared(predictor - latent) / 2)


def softmax(bound: LocalBound, coefficient: float, name: Names) -> Stated:
    (normaliser,) = bound.exact.children
    assert isinstance(normaliser, Sum)
    k = fresh_axis(normaliser.bound[0].plate, bound.exact.axes)
    other = fresh_axis(k.plate, {*bound.exact.axes, k})
    logit, twin = (substitute(normaliser.body.children[0], {normaliser.bound[0]: axis}) for axis in (k, other))
    mean = name("μ", name.mean(logit), k)
    other_mean = substitute(mean, {k: other})
    curvature = name("A", (nodes.same(k, other) - 1 / nodes.Size(k.plate)) / 2, k, other, symmetric=True)
    probability = name("s", exp(mean) / total(exp(other_mean), [other]), k)
    pull = name("g", total(curvature * other_mean, [other]) - probability, k)
    words = ("The bound of Böhning (1992). The curvature of log-sum-exp never exceeds the matrix ", curvature, ".")
    spread = total(curvature * Mean(deviation(logit) * deviation(twin)), [k, other]) / 2
    quadratic = total(curvature * Residual(logit) * Residual(twin), [k, other]) / 2 - total(pull * logit, [k])
    return Stated(words, log(total(exp(mean), [k])) + spread, quadratic)


def scale_mixture(bound: LocalBound, coefficient: float, name: Names) -> Stated:
    assert isinstance(bound.exact, Apply)
    (square,) = bound.exact.arguments
    mean = name.mean(square)
    # A Student-t's log has the coefficient (df + 1) / 2. Where df is a number, the weight is scaled as books have it.
    df = 2 * coefficient - 1
    if bound.exact.function == "minus_sqrt":
        weight, scale = name("u", mean**-0.5), 0.5
    elif df > 0:
        weight, scale = name("u", (df + 1) / (df + df * mean)), df / (df + 1)
    else:
        weight, scale = name("u", 1 / (1 + mean)), 1.0
    words = (
        "A scale mixture of normals. The term is convex in the squared residual, so it lies above its tangent. "
        "That leaves a normal whose precision is weighted by ",
        *(weight, ", which is small for an outlier."),
    )
    return Stated(words, apply(bound.exact.function, mean), -scale * weight * square)


def split_count(bound: LocalBound, coefficient: float, name: Names) -> Stated:
    expander = name.averages.analysis.joint.expander
    parts = []
    for part in expander.expand(bound.exact.children[0]):
        unknown = [atom for atom in part.atoms if expander.mentions_unknown(atom)]
        logs = add(*map(log, unknown))
        parts.append((mul(part.coefficient, *part.without(unknown).atoms, exp(name.mean(logs))), logs, part.summed))
    whole = name("Z", add(*(total(geometric, summed) for geometric, _, summed in parts)))
    shares = [name("φ", geometric / whole, *summed) for geometric, _, summed in parts]
    words = (
        "Jensen's inequality splits a count over a sum of rates (Cemgil, 2009). Each rate explains a share of it, "
        "such as ",
        *(shares[0], "."),
    )
    gains = (total(share * logs, summed) for share, (_, logs, summed) in zip(shares, parts, strict=True))
    return Stated(words, log(whole), add(*gains))


def as_written(bound: LocalBound, coefficient: float, name: Names) -> Stated:
    """For a rewrite that has no entry below. Each mean that it reads from q gets a name."""
    means = {node: name("μ", name.mean(node.body)) for node in walk(bound.surrogate) if isinstance(node, Mean)}
    varying = (part for part in nodes.terms_of(replace_nodes(bound.surrogate, means)) if part.names)
    return Stated((f"By the {bound.rule},",), replace_nodes(bound.value, means), add(*varying))


RULES: dict[str, Callable[[LocalBound, float, Names], Stated]] = {
    QUADRATURE: quadrature,
    "Polya-Gamma": polya_gamma,
    "truncated normal": truncated_normal,
    "Böhning": softmax,
    SCALE_MIXTURE: scale_mixture,
    SPLIT_COUNT: split_count,
}
"""By the `rule` of a `LocalBound`. Each is also given the coefficient of the term that the bound stands in."""
