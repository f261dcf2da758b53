"""Normal noise about an uncertain mean: a normal, a Student-t, or a mixture of them.

Selectors are summed over. Given those and one precision, the mean is normal. If that precision scales everything,
averaging over it gives a Student-t; otherwise it is averaged over by quadrature.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ppl.conjugacy.expand import Expander
from ppl.conjugacy.terms import Term, sum_of
from ppl.distributions.scales import ScaleFamily
from ppl.ir import nodes
from ppl.ir.nodes import ONE, PI, Axis, Delta, Expr, Ref, exp, lgamma, log, mul, total, where
from ppl.ir.rewrite import fresh_axis, substitute, walk
from ppl.numerics.arrays import Array
from ppl.posterior.algebra.inexact import Inexact
from ppl.posterior.algebra.moments import MomentAlgebra
from ppl.posterior.algebra.nonlinear import at_nodes, family_of, is_normal
from ppl.posterior.joint import quadrature
from ppl.posterior.joint.evaluator import Evaluator
from ppl.posterior.joint.posterior import SPARE, JointPosterior


@dataclass(frozen=True)
class Mixture:
    """Expressions for each component, with its weight."""

    components: tuple[Axis, ...]
    weight: Expr
    exprs: tuple[Expr, ...]


def components_of(moments: MomentAlgebra, *exprs: Expr, taken: Sequence[Axis] = ()) -> Mixture:
    """One component for each joint state of the selectors, which must be independent of all that is left."""
    axes, indicators = list[Axis](), list[Expr]()
    while selector := next((found for expr in exprs for found in moments.selectors(expr)), None):
        axes.append(fresh_axis(moments.states(selector), [*taken, *axes, *axes_of(*exprs, *indicators)]))
        indicators.append(Delta(selector, axes[-1]))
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
        posterior: JointPosterior,
        mean: Expr,
        noise: Expr,
        axes: Sequence[Axis],
        event: tuple[Axis, ...] = (),
        matched: bool = False,
    ) -> Elliptic:
        """`noise` is a variance, or a covariance over the two `event` axes. Raises `Inexact` if it has no such law."""
        averaged = MomentAlgebra(posterior, matched=matched)
        mixture = components_of(averaged, mean, noise, taken=(*axes, *event))
        mean, noise = mixture.exprs
        scales = frozenset(name for name in noise.names if averaged.posterior.sources(frozenset([name])))
        moments = MomentAlgebra(posterior, scales or _scales_of(averaged, mean), matched)
        if not is_normal(moments, mean):
            raise Inexact
        location = moments.mean(mean)
        if location.names & moments.given:
            raise Inexact
        other = substitute(mean, {event[0]: event[1]}) if event else mean
        spread = moments.covariance(mean, other) + moments.mean(noise)
        law = Elliptic(mixture.components, mixture.weight, location, spread, None, event)
        reads = {node for node in walk(spread) if isinstance(node, Ref) and node.name in node.names & moments.given}
        return law._averaged(averaged, sorted(reads), axes) if reads else law

    def _averaged(self, moments: MomentAlgebra, reads: list[Ref], axes: Sequence[Axis]) -> Elliptic:
        """Over the one copy of one variable that the spread still reads."""
        block, parameters, matrix = family_of(moments.posterior, reads[0])
        (name, at), *others = {(ref.name, ref.at[: len(block.batch_axes)]) for ref in reads}
        if others or not axes_of(*at) <= {*axes, *self.components} - {*self.event}:
            raise Inexact
        if issubclass(block.kind, ScaleFamily):
            expander, power = Expander({name: block.unknowns[0]}), block.kind.power
            count, scale = parameters.values()
            df = count - nodes.Size(matrix[0].plate) + 1 if matrix else 2 * count
            typical = (nodes.inverse(scale, *matrix) if power > 0 else scale) / df if matrix else scale / count
            with suppress(Inexact):
                terms = [_at_typical(term, name, power, typical, matrix) for term in expander.expand(self.spread)]
                return replace(self, spread=sum_of(terms), df=df)
        if matrix:
            raise Inexact
        node = Axis(quadrature.NODES, SPARE)
        spread, weight = at_nodes(moments, reads[0], node)(self.spread), self.weight * quadrature.weight(node)
        return replace(self, components=(*self.components, node), weight=weight, spread=spread)

    def log_density(self, x: Expr, seen: Expr = ONE) -> Expr:
        """Of those entries of a vector that are `seen`."""
        residual: Expr = nodes.Residual(x - self.location)
        unit = ONE if self.df is None else self.df  # it divides the small matrix, and not each distance
        if self.event:
            row, column = self.event
            matrix = where(seen * substitute(seen, {row: column}), self.spread, Delta(row, column))
            residual = where(seen, residual, 0)
            product = nodes.inverse(matrix * unit, row, column) * residual * substitute(residual, {row: column})
            distance = total(product, self.event)
            size, volume = total(seen, [row]), nodes.logdet(matrix, row, column)
        else:
            distance, size, volume = residual**2 / (self.spread * unit), ONE, log(self.spread)
        if self.df is None:
            density = -(size * log(2 * PI) + volume + distance) / 2
        else:
            normaliser = lgamma((self.df + size) / 2) - lgamma(self.df / 2) - (size * log(self.df * PI) + volume) / 2
            density = normaliser - (self.df + size) / 2 * log(1 + distance)
        return log_sum_exp(log(self.weight) + density, self.components)

    def solved(self, evaluator: Evaluator, axes: Sequence[Axis], solve: Callable[..., Array]) -> Array:
        """For each entry, `solve` of the components' axes, weights, locations, scales and degrees of freedom."""
        exprs = [self.weight, self.location, self.spread**0.5, *([self.df] if self.df else [])]
        own = [axis for axis in axes if any(axis in expr.axes for expr in exprs)]
        summed = tuple(range(len(own), len(own) + len(self.components)))
        whole = evaluator.mapped(lambda shape, *arrays: solve(summed, *arrays), exprs, own, self.components)
        return np.broadcast_to(
            whole[(*(slice(None) if axis in own else None for axis in axes), ...)], evaluator.shape(axes)
        )


def _scales_of(moments: MomentAlgebra, expr: Expr) -> frozenset[str]:
    """The precisions that share a block with the Gaussians in an expression."""
    blocks = (moments.posterior.factors[source].block for source in moments.sources(expr) if isinstance(source, int))
    return frozenset(filter(None, (block.scale_of(name) for block in blocks for name in block.variables)))


def _at_typical(term: Term, name: str, power: int, typical: Expr, matrix: tuple[Axis, ...]) -> Term:
    """A term with a typical variance for the inverse of the precision `name ** power`, which it must have once."""
    match [atom for atom in term.atoms if name in atom.names]:
        case [nodes.Inverse(_, Ref(), at) as atom] if power == 1:
            pass
        case [Ref(_, at) as atom] if power == -1:
            pass
        case [nodes.Pow(Ref(_, at), exponent) as atom] if exponent == -power and not matrix:
            pass
        case _:
            raise Inexact
    return term.without([atom]).times(substitute(typical, dict(zip(matrix, at[-2:], strict=False))))
