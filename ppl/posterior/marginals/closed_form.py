"""Exact quantiles and modes, for the expressions and predictions whose laws are known."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from ppl.blocks.base.marginals import Discrete, Marginal
from ppl.blocks.base.sample import Empirical
from ppl.distributions import Distribution
from ppl.distributions.constraints import COUNT
from ppl.graph.model import Graph, Variable
from ppl.ir.evaluate import Named
from ppl.ir.nodes import ZERO, Axis, Expr, Ref, exp
from ppl.ir.rewrite import replace_nodes, substitute
from ppl.numerics.arrays import Array
from ppl.numerics.mixtures import mixture_mode, mixture_quantile
from ppl.posterior.algebra.densities import elliptical_law, log_predictive
from ppl.posterior.algebra.elliptical import EllipticalLaw
from ppl.posterior.algebra.integrals import COST_OF_INTEGRAL, nesting, value_of
from ppl.posterior.algebra.moments import MomentAlgebra
from ppl.posterior.algebra.nonlinear import core_of
from ppl.posterior.joint import quadrature
from ppl.posterior.joint.evaluator import Evaluator, fixed
from ppl.posterior.marginals.derived import Derived

COUNTS = Axis("\0counts")
# A table of the probability of every likely count is made only up to this size.
MOST_PROBABILITIES = 2**25


def inlined(
    graph: Graph, distribution: Distribution, change: Callable[[Expr], Expr] = lambda expr: expr
) -> Distribution:
    arguments = {name: change(graph.inline(each)) for name, each in distribution.arguments.items()}
    return replace(distribution, arguments=arguments)


def probability_below(law: Marginal, axes: tuple[Axis, ...], threshold: Derived) -> Array | None:
    """P(x < threshold), where x lies on `axes` and has a continuous law whose quantiles have a formula; else `None`.

    The normal score of the probability is interpolated between quantiles, which is exact for a normal law.
    """
    if law.family in ("Derived", "Draws") or isinstance(law, Empirical | Discrete) or law.quantile(0.5) is None:
        return None
    scores, values = np.linspace(-8, 8, 257), threshold.mean()
    found, before = np.full(values.shape, -np.inf), None
    for score in scores:
        quantile = Named(np.asarray(law.quantile(special.ndtr(score))), axes).aligned(threshold.axes)
        if before is not None and abs(score) < 1 and not (quantile > before).all():  # it has atoms
            return None
        if before is not None:
            with np.errstate(all="ignore"):
                short = np.nan_to_num(np.maximum(quantile - values, 0) / (quantile - before))
            found = np.where(values > before, score - short * (scores[1] - scores[0]), found)
        before = quantile
    return np.asarray(special.ndtr(found))


@dataclass
class _WithLaw(Derived):
    def _derive_law(self) -> EllipticalLaw:
        return EllipticalLaw.of(self.posterior, self.expr, ZERO, self.axes)

    @cached_property
    def law(self) -> EllipticalLaw | None:
        return self.attempt("law", self._derive_law)

    @cached_property
    def family(self) -> str:  # type: ignore[override]
        if self.law is None:
            return "Derived"
        return "Mixture of " * bool(self.law.components) + ("Normal" if self.law.df is None else "StudentT")

    @cached_property
    def params(self) -> dict[str, Array]:  # type: ignore[override]
        if self.law is None or self.law.components:
            return {}
        exprs = {"mean": self.law.location, "sd": self.law.spread**0.5, "df": self.law.df}
        return {name: Evaluator(self.posterior).value(expr, self.axes) for name, expr in exprs.items() if expr}

    def quantile(self, probability: float) -> Array:
        solve = partial(mixture_quantile, probability)
        exact = self.law.solved(Evaluator(self.posterior), self.axes, solve) if self.law else None
        return exact if exact is not None and np.isfinite(exact).all() else super().quantile(probability)

    def mode(self) -> Array:
        if self.law is None:
            return super().mode()
        is_symmetric = self.law.location.axes.isdisjoint(self.law.components)
        return self.mean() if is_symmetric else self.law.solved(Evaluator(self.posterior), self.axes, mixture_mode)


@dataclass
class Predictive(_WithLaw):
    """A variable that has neither data nor a factor."""

    matched: bool = True

    @property
    def variable(self) -> Variable:
        assert isinstance(self.expr, Ref)
        return self.posterior.graph[self.expr.name]

    @cached_property
    def distribution(self) -> Distribution | None:
        """`None` for a chain, whose steps have no law of their own."""
        declared = None if self.variable.first else self.variable.distribution
        return declared and inlined(self.posterior.graph, declared)

    def _derive_law(self) -> EllipticalLaw:
        return elliptical_law(self.posterior, self.distribution, self.axes)

    @property
    def smoothed(self) -> Expr:
        return self.distribution.moments()[0] if self.distribution and self.distribution.has_moments else self.expr

    @cached_property
    def _probabilities(self) -> Array | None:
        """The probability of each count from 0 up, on the last axis, as far as leaves out next to nothing."""
        distribution = self.distribution
        if not distribution or distribution.support is not COUNT:
            return None
        x, moments = fixed("counts", COUNTS), MomentAlgebra(self.posterior, matched=True)
        density = self.attempt("counts", lambda: log_predictive(moments, distribution, x, (*self.axes, COUNTS)))
        size = float(np.max(self.mean() + 10 * np.sqrt(self.var()))) + 10 if density else math.inf
        while density and size * math.prod(self.shape) * COST_OF_INTEGRAL ** nesting(density) <= MOST_PROBABILITIES:
            evaluator = Evaluator(self.posterior).given(
                {"counts": np.arange(float(int(size)))}, {COUNTS.plate: int(size)}
            )
            table = np.nan_to_num(value_of(evaluator, exp(density), (*self.axes, COUNTS)))
            if table.sum(-1).min() > 1 - 1e-6:
                return table
            size *= 4
        return None

    def quantile(self, probability: float) -> Array:
        if self._probabilities is not None:
            return np.asarray((self._probabilities.cumsum(-1) < probability).sum(-1), dtype=float)
        return super().quantile(probability)

    def mode(self) -> Array:
        return super().mode() if self._probabilities is None else np.asarray(self._probabilities.argmax(-1))


@dataclass
class Indicator(Derived):
    """The indicator of each state of a category that has neither data nor a factor."""

    matched: bool = True

    @property
    def smoothed(self) -> Expr:
        variable = self.posterior.graph.read_by(self.expr.children[0])
        assert variable and variable.distribution
        p = self.posterior.graph.inline(variable.distribution.moments()[0])
        return self.expr if variable.first else substitute(p, {variable.distribution.event[0]: self.axes[-1]})


@dataclass
class Function(_WithLaw):
    """An expression. If it is monotone in one random quantity, its quantiles are those of the quantity, mapped."""

    marginal_of: Callable[[Expr, tuple[Axis, ...]], Marginal] | None = None

    def quantile(self, probability: float) -> Array:
        moments = MomentAlgebra(self.posterior)
        core = None if self.law else self.attempt("core", lambda: core_of(moments, self.expr))
        if core is None or self.marginal_of is None or (core == self.expr and not isinstance(core, Ref)):
            return super().quantile(probability)
        variable = self.posterior.graph.read_by(core)
        axes = variable.axes if variable else tuple(sorted(core.axes))
        if variable and (variable.ranges_over or any(map(moments.sources, core.children))):
            return super().quantile(probability)
        marginal = self.marginal_of(variable.ref if variable else core, axes)
        mapped = moments.mean(replace_nodes(self.expr, {core: fixed("core", *(core.children if variable else axes))}))

        def at(level: float) -> Array:
            quantile = marginal.quantile(level)
            evaluator = Evaluator(self.posterior).given(
                {"core": np.nan + marginal.mean() if quantile is None else quantile}
            )
            return evaluator.value(mapped, self.axes)

        steps = np.diff([at(level) for level in quadrature.LEVELS[np.abs(quadrature.SCORES) < 4]], axis=0)
        rising, falling = (steps >= 0).all(0), (steps <= 0).all(0)
        if not (rising | falling).all():
            return super().quantile(probability)
        return np.where(rising, at(probability), at(1 - probability))
