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
from ppl.ir.matrices import Inverse, inverse, logdet
from ppl.ir.nodes import ONE, PI, Axis, Delta, Expr, Ref, exp, lgamma, log, mul, total, where
from ppl.ir.rewrite import substitute, walk
from ppl.ir.variational import Residual
from ppl.numerics.arrays import Array
from ppl.posterior.algebra.inexact import Inexact
from ppl.posterior.algebra.moments import MomentAlgebra
from ppl.posterior.algebra.nonlinear import at_nodes, family_of, is_normal
from ppl.posterior.joint import quadrature
from ppl.posterior.joint.evaluator import Evaluator
from ppl.posterior.joint.posterior import SPARE, JointPosterior


@dataclass(frozen=True)
class SelectorCases:
    """Some expressions at each joint state of their selectors, with that state's probability."""

    components: tuple[Axis, ...]
    weight: Expr
    exprs: tuple[Expr, ...]


def components_of(moments: MomentAlgebra, *exprs: Expr, taken: Sequence[Axis] = ()) -> SelectorCases:
    """One component for each joint state of the selectors, which must be independent of all that is left."""
    axes, indicators = list[Axis](), list[Expr]()
    while selector := next((found for expr in exprs for found in moments.selectors(expr, as_numbers=False)), None):
        gate = moments.gate(selector, [*taken, *axes, *axes_of(*exprs, *indicators)])
        axes, indicators, exprs = [*axes, *gate.axes], [*indicators, gate.indicator], tuple(map(gate.given, exprs))
    if any(moments.sources(mul(*indicators)) & moments.sources(expr) for expr in exprs):
        raise Inexact
    return SelectorCases(tuple(axes), moments.mean(mul(*indicators)), exprs)


def axes_of(*exprs: Expr) -> frozenset[Axis]:
    return frozenset[Axis]().union(*(expr.axes for expr in exprs))


def log_sum_exp(expr: Expr, axes: Sequence[Axis]) -> Expr:
    if not axes:
        return expr
    largest = nodes.Max(tuple(axes), expr, ())
    return largest + log(total(exp(expr - largest), axes))


@dataclass(frozen=True)
class EllipticalLaw:
    """A mixture, over the `components`, of normals, or of Student-t laws where there is a `df`."""

    components: tuple[Axis, ...]
    weight: Expr
    location: Expr
    spread: Expr
    """The squared scale; for a vector, a matrix over `event`."""
    df: Expr | None
    event: tuple[Axis, ...] = ()

    @staticmethod
    def of(
        posterior: JointPosterior, mean: Expr, noise: Expr, axes: Sequence[Axis], matched: bool = False
    ) -> EllipticalLaw:
        """The law of each entry of a mean plus normal noise of variance `noise`. Raises `Inexact` if it has none."""
        averaged = MomentAlgebra(posterior, matched=matched)
        mixture = components_of(averaged, mean, noise, taken=axes)
        mean, noise = mixture.exprs
        scales = frozenset(name for name in noise.names if averaged.posterior.sources(frozenset([name])))
        law = EllipticalLaw.given_scale(
            MomentAlgebra(posterior, scales or _scales_of(averaged, mean), matched), mean, noise
        )
        law = replace(law, components=mixture.components, weight=mixture.weight)
        with suppress(Inexact):
            return law.student(averaged, axes)
        scale, node = law._scale(averaged, axes), Axis(quadrature.NODES, SPARE)
        if family_of(posterior, scale)[2]:  # a matrix has no quantiles
            raise Inexact
        spread, weight = at_nodes(averaged, scale, node)(law.spread), law.weight * quadrature.weight(node)
        return replace(law, components=(*law.components, node), weight=weight, spread=spread)

    @staticmethod
    def given_scale(moments: MomentAlgebra, mean: Expr, noise: Expr, event: tuple[Axis, ...] = ()) -> EllipticalLaw:
        """The normal law of a mean plus noise, whose spread may read the variables that the algebra is given.

        `noise` is a variance, or a covariance over the two `event` axes.
        """
        if not is_normal(moments, mean):
            raise Inexact
        other = substitute(mean, {event[0]: event[1]}) if event else mean
        return EllipticalLaw(
            (), ONE, moments.mean(mean), moments.covariance(mean, other) + moments.mean(noise), None, event
        )

    def student(self, moments: MomentAlgebra, axes: Sequence[Axis] | None = None) -> EllipticalLaw:
        """The law averaged over a conjugate precision that divides all of its spread, which gives a Student-t."""
        if not (moments.sources(self.spread) or moments.sources(self.location)):
            return self
        scale = self._scale(moments, axes)
        block, parameters, matrix = family_of(moments.posterior, scale)
        if not issubclass(block.kind, ScaleFamily):
            raise Inexact
        expander, power = Expander({scale.name: block.unknowns[0]}), block.kind.power
        count, rate = parameters.values()
        df = count - nodes.Size(matrix[0].plate) + 1 if matrix else 2 * count
        typical = (inverse(rate, *matrix) if power > 0 else rate) / df if matrix else rate / count
        terms = [_at_typical(term, scale.name, power, typical, matrix) for term in expander.expand(self.spread)]
        return replace(self, spread=sum_of(terms), df=df)

    def _scale(self, moments: MomentAlgebra, axes: Sequence[Axis] | None) -> Ref:
        """The one random entry, or matrix, that the spread reads. The location must read none."""
        reads = sorted(n for n in walk(self.spread) if isinstance(n, Ref) and n.role == "value" and moments.sources(n))
        if not reads or moments.sources(self.location):
            raise Inexact
        rank = len(family_of(moments.posterior, reads[0])[0].batch_axes)
        (_, at), *others = {(ref.name, ref.at[:rank]) for ref in reads}
        free = self.spread.axes if axes is None else {*axes, *self.components}
        if others or not axes_of(*at) <= free - {*self.event}:
            raise Inexact
        return reads[0]

    def log_density(self, x: Expr, seen: Expr = ONE) -> Expr:
        """The log density of those entries of a vector that are `seen`."""
        residual: Expr = Residual(x - self.location)
        unit = ONE if self.df is None else self.df  # it divides the small matrix, and not each distance
        if self.event:
            row, column = self.event
            matrix = where(seen * substitute(seen, {row: column}), self.spread, Delta(row, column))
            residual = where(seen, residual, 0)
            product = inverse(matrix * unit, row, column) * residual * substitute(residual, {row: column})
            distance = total(product, self.event)
            size, volume = total(seen, [row]), logdet(matrix, row, column)
        else:
            distance, size, volume = residual**2 / (self.spread * unit), ONE, log(self.spread)
        if self.df is None:
            density = -(size * log(2 * PI) + volume + distance) / 2
        else:
            normaliser = lgamma((self.df + size) / 2) - lgamma(self.df / 2) - (size * log(self.df * PI) + volume) / 2
            density = normaliser - (self.df + size) / 2 * log(1 + distance)
        return log_sum_exp(log(self.weight) + density, self.components)

    def solved(self, evaluator: Evaluator, axes: Sequence[Axis], solve: Callable[..., Array]) -> Array:
        """The result, for each entry, of `solve` on the components' axes, weights, locations, scales and df."""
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
        case [Inverse(_, Ref(), at) as atom] if power == 1:
            pass
        case [Ref(_, at) as atom] if power == -1:
            pass
        case [nodes.Pow(Ref(_, at), exponent) as atom] if exponent == -power and not matrix:
            pass
        case _:
            raise Inexact
    return term.without([atom]).times(substitute(typical, dict(zip(matrix, at[-2:], strict=False))))
