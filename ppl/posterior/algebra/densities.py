"""The predictive density of one value of a variable, with its parents averaged over."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from ppl.distributions import Distribution, MvNormal, Normal
from ppl.distributions.constraints import BINARY, MEMBER
from ppl.ir.nodes import ONE, Axis, Expr, Ref, inverse, log, where
from ppl.ir.rewrite import substitute, walk
from ppl.posterior.algebra.elliptic import Elliptic, components_of, log_sum_exp
from ppl.posterior.algebra.inexact import Inexact
from ppl.posterior.algebra.moments import MomentAlgebra
from ppl.posterior.algebra.nonlinear import at_nodes, core_of, log_mean_exp
from ppl.posterior.joint import quadrature
from ppl.posterior.joint.posterior import SPARE, JointPosterior


def elliptic_of(
    posterior: JointPosterior, distribution: Distribution | None, axes: Sequence[Axis], whole: bool
) -> Elliptic:
    """The law of a normal variable's entries, or of its `whole` vectors."""
    if not isinstance(distribution, Normal | MvNormal):
        raise Inexact
    if whole and distribution.event:
        noise = inverse(distribution.precision, *distribution.event)
        return Elliptic.of(posterior, distribution.mean, noise, axes, distribution.event, matched=True)
    return Elliptic.of(posterior, *distribution.moments(), axes, matched=True)


def log_predictive(
    posterior: JointPosterior, distribution: Distribution, x: Expr, axes: Sequence[Axis], seen: Expr = ONE
) -> Expr:
    """At the known value `x`, for a distribution whose arguments are inlined. Raises `Inexact` if only draws can tell.

    `seen` says which entries of a normal vector count.
    """
    moments = MomentAlgebra(posterior, matched=True)
    if distribution.support is MEMBER:
        return log(moments.mean(substitute(distribution.moments()[0], {distribution.event[0]: x})))
    if distribution.support is BINARY:
        p = distribution.moments()[0]
        return log(where(x, moments.mean(p), moments.mean(1 - p)))
    if isinstance(distribution, Normal | MvNormal):
        return elliptic_of(posterior, distribution, axes, whole=True).log_density(x, seen)
    mixture = components_of(moments, distribution.log_density(x), taken=axes)
    return log_sum_exp(log(mixture.weight) + _averaged(moments, *mixture.exprs), mixture.components)


def _averaged(moments: MomentAlgebra, density: Expr) -> Expr:
    """log E[exp(density)]: by conjugacy, or by quadrature over the one random quantity in it."""
    if not moments.sources(density):
        return moments.mean(density)
    reads = (node for node in walk(density) if isinstance(node, Ref) and moments.sources(node))
    with suppress(Inexact):
        return log_mean_exp(moments, density, next(reads))[1]
    node = Axis(quadrature.NODES, SPARE)
    return log_sum_exp(
        log(quadrature.weight(node)) + at_nodes(moments, core_of(moments, density), node)(density), [node]
    )
