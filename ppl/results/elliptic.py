"""Normal noise about an uncertain mean: a normal, a Student-t, or a mixture of them.

Selectors are summed over. Given those and one precision, the mean is normal. If that precision scales everything,
averaging over it gives a Student-t; otherwise it is averaged over by quadrature.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from ppl.conjugacy.expand import Expander
from ppl.conjugacy.kinds.scaled import ScaledBlock
from ppl.distributions import Gamma, Wishart
from ppl.factors.base import Array
from ppl.ir import nodes
from ppl.ir.nodes import ONE, PI, Axis, Expr, Ref, Same, exp, lgamma, log, mul, total, where
from ppl.ir.rewrite import fresh_axis, substitute, transform, walk
from ppl.results import quadrature
from ppl.results.belief import Belief
from ppl.results.covariances import Inexact
from ppl.results.moments import Moments
from ppl.results.nonlinear import at_nodes, family_of, is_normal
from ppl.results.scene import Scene

MOST_STEPS = 100


@dataclass(frozen=True)
class Mixture:
    """Expressions for each component, with its weight."""

    components: tuple[Axis, ...]
    weight: Expr
    exprs: tuple[Expr, ...]


def components_of(moments: Moments, *exprs: Expr, taken: Sequence[Axis] = ()) -> Mixture:
    """One component for each joint state of the selectors, which must be independent of all that is left."""
    axes, indicators = list[Axis](), list[Expr]()
    while selector := next((found for expr in exprs for found in moments.selectors(expr)), None):
        axes.append(fresh_axis(moments.states(selector), [*taken, *axes, *axes_of(*exprs, *indicators)]))
        indicators.append(Same(selector, axes[-1]))
        exprs = tuple(substitute(expr, {selector: axes[-1]}) for expr in exprs)
    if any(moments.sources(mul(*indicators)) & moments.sources(expr) for expr in exprs):
        raise Inexact
    return Mixture(tuple(axes), moments.mean(mul(*indicators)), exprs)


def axes_of(*exprs: Expr) -> frozenset[Axis]:
    return frozenset[Axis]().union(*(expr.axes for expr in exprs))


def log_sum_exp(expr: Expr, axes: Sequence[Axis]) -> Expr:
    if not axes:
        return expr
    largest = nodes.Max(tuple(axes), expr, ())
    return largest + log(total(exp(expr - largest), axes))


@dataclass(frozen=True)
class Elliptic:
    components: tuple[Axis, ...]
    weight: Expr
    location: Expr
    spread: Expr
    """The squared scale; for a vector, a matrix over `event`."""
    df: Expr | None
    event: tuple[Axis, ...] = ()

    @staticmethod
    def of(
        belief: Belief,
        mean: Expr,
        noise: Expr,
        axes: Sequence[Axis],
        event: tuple[Axis, ...] = (),
        matched: bool = False,
    ) -> Elliptic:
        """`noise` is a variance, or a covariance over the two `event` axes. Raises `Inexact` if there is no such law."""
        averaged = Moments(belief, matched=matched)
        mixture = components_of(averaged, mean, noise, taken=(*axes, *event))
        mean, noise = mixture.exprs
        scales = frozenset(name for name in noise.names if averaged.belief.sources(frozenset([name])))
        moments = Moments(belief, scales or _scales_of(averaged, mean), matched)
        if not is_normal(moments, mean):
            raise Inexact
        location = moments.mean(mean)
        if location.names & moments.given:
            raise Inexact
        other = substitute(mean, {event[0]: event[1]}) if event else mean
        spread = moments.covariance(mean, other) + moments.mean(noise)
        refs = [node for node in walk(spread) if isinstance(node, Ref) and node.name in node.names & moments.given]
        if not refs:
            return Elliptic(mixture.components, mixture.weight, location, spread, None, event)
        block, parameters, matrix = family_of(belief, refs[0])
        copies = {(ref.name, ref.at[: len(block.copies)]) for ref in refs}
        if (
            len(copies) > 1
            or not axes_of(*refs[0].at[: len(block.copies)]) <= {*axes, *mixture.components} - {*event}
        ):
            raise Inexact
        if block.kind in (Gamma, Wishart) and _scales_everything(spread, Expander({refs[0].name: block.unknowns[0]})):
            df = parameters["df"] - nodes.Size(matrix[0].plate) + 1 if matrix else 2 * parameters["shape"]
            typical = df * parameters["scale"] if matrix else parameters["shape"] / parameters["rate"]

            def plugged(node: Expr) -> Expr:
                is_scale = isinstance(node, Ref) and (node.name, node.role) == (refs[0].name, "value")
                return (
                    substitute(typical, dict(zip(matrix, node.children[len(block.copies) :], strict=True)))
                    if is_scale
                    else node
                )

            return Elliptic(mixture.components, mixture.weight, location, transform(spread, plugged), df, event)
        if matrix:
            raise Inexact
        node = Axis(quadrature.NODES, 100)
        weight = mixture.weight * quadrature.weight(node)
        return Elliptic(
            (*mixture.components, node), weight, location, at_nodes(averaged, refs[0], node)(spread), None, event
        )

    def log_density(self, x: Expr, seen: Expr = ONE) -> Expr:
        """Of those entries of a vector that are `seen`."""
        residual = nodes.Residual(x - self.location)
        if self.event:
            row, column = self.event
            matrix = where(seen * substitute(seen, {row: column}), self.spread, Same(row, column))
            residual = where(seen, residual, 0)
            distance = total(
                nodes.inverse(matrix, row, column) * residual * substitute(residual, {row: column}), self.event
            )
            size, volume = total(seen, [row]), nodes.logdet(matrix, row, column)
        else:
            distance, size, volume = residual**2 / self.spread, ONE, log(self.spread)
        if self.df is None:
            density = -(size * log(2 * PI) + volume + distance) / 2
        else:
            normaliser = lgamma((self.df + size) / 2) - lgamma(self.df / 2) - (size * log(self.df * PI) + volume) / 2
            density = normaliser - (self.df + size) / 2 * log(1 + distance / self.df)
        return log_sum_exp(log(self.weight) + density, self.components)

    def quantile(self, scene: Scene, axes: Sequence[Axis], probability: float) -> Array:
        exprs = [self.weight, self.location, self.spread**0.5, *([self.df] if self.df else [])]
        own, parts = [axis for axis in axes if any(axis in expr.axes for expr in exprs)], []
        for tile, spelled, inner in scene.tiles(exprs, own, int(np.prod(scene.shape(self.components)))):
            arrays = [tile.compact(expr, (*inner, *self.components)) for expr in spelled]
            parts.append(_quantile(probability, tuple(range(len(own), arrays[0].ndim)), *arrays))
        whole = np.concatenate(parts, scene.longest(own)) if len(parts) > 1 else parts[0]
        return np.broadcast_to(
            whole[(*(slice(None) if axis in own else None for axis in axes), ...)], scene.shape(axes)
        )


def _scales_of(moments: Moments, expr: Expr) -> frozenset[str]:
    """The precisions that share a block with the Gaussians in an expression."""
    blocks = (moments.belief.parts[source].block for source in moments.sources(expr) if isinstance(source, int))
    return frozenset(block.scale.variables[0] for block in blocks if isinstance(block, ScaledBlock))


def _scales_everything(spread: Expr, expander: Expander) -> bool:
    """Whether each term is proportional to the inverse of the expander's one unknown."""

    def is_inverse(atom: Expr) -> bool:
        is_reciprocal = (
            isinstance(atom, nodes.Pow)
            and atom.exponent == -1
            and not expander.unknowns[min(atom.names & expander.unknowns.keys())].support.rank
        )
        return (is_reciprocal or isinstance(atom, nodes.Inverse)) and isinstance(atom.children[0], Ref)

    terms = ([atom for atom in term.atoms if expander.mentions_unknown(atom)] for term in expander.expand(spread))
    return all(len(atoms) == 1 and is_inverse(atoms[0]) for atoms in terms)


def _quantile(
    probability: float, over: tuple[int, ...], weight: Array, location: Array, scale: Array, df: Array | None = None
) -> Array:
    """Of a mixture along the axes `over`: Newton steps, inside a bracket that starts at the components' own."""
    if probability > 0.5:
        return -_quantile(1 - probability, over, weight, -location, scale, df)
    with np.errstate(all="ignore"):
        each = location + scale * (special.ndtri(probability) if df is None else special.stdtrit(df, probability))
        if not over:
            return np.asarray(each)
        weight, each = np.broadcast_arrays(weight, each)
        low, high = (
            f(each, over, where=weight > 0, initial=i, keepdims=True) for f, i in ((np.min, np.inf), (np.max, -np.inf))
        )
        heaviest = weight == weight.max(over, keepdims=True)
        x = np.max(each, over, where=heaviest, initial=-np.inf, keepdims=True)
        height = 1 / np.sqrt(2 * np.pi) if df is None else 1 / (np.sqrt(df) * special.beta(0.5, df / 2))
        for _ in range(MOST_STEPS):
            z = np.nan_to_num((x - location) / scale, nan=np.inf)
            excess = (weight * (special.ndtr(z) if df is None else special.stdtr(df, z))).sum(
                over, keepdims=True
            ) - probability
            is_done = (np.abs(excess) < 1e-10 * probability) | ~(high - low > 1e-15 * np.abs(x))
            if is_done.all():
                break
            shape = np.exp(-z * z / 2) if df is None else (1 + z * z / df) ** (-(df + 1) / 2)
            step = x - excess / (weight * height * shape / scale).sum(over, keepdims=True)
            low, high = np.where(excess < 0, x, low), np.where(excess < 0, high, x)
            # Halving on this scale soon closes a bracket that a vague component has made enormous.
            middle = x + np.sinh((np.arcsinh(low - x) + np.arcsinh(high - x)) / 2)
            x = np.where(is_done, x, np.where((low < step) & (step < high), step, middle))
    return np.asarray(x.squeeze(over))
