"""The log predictive density log E[p(x | parents)] of one value of a variable.

The parents are averaged over in closed form where they are conjugate. Otherwise one random number at a time is
conditioned on, and is then integrated out by adaptive quadrature.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ppl.blocks.base.algebra import MarginalParameter
from ppl.data.given import support_of
from ppl.distributions import Distribution, MvNormal, Normal
from ppl.distributions.constraints import BINARY, MEMBER
from ppl.ir.nodes import ONE, ZERO, Apply, Axis, Expr, Ref, add, log, where
from ppl.ir.plates import GRID
from ppl.ir.rewrite import substitute, walk
from ppl.ir.variational import ExpectedStatistic
from ppl.posterior.algebra.elliptical import EllipticalLaw, components_of, log_sum_exp
from ppl.posterior.algebra.inexact import Inexact
from ppl.posterior.algebra.integrals import RANGES, LogMeanExp, unknown
from ppl.posterior.algebra.moments import MomentAlgebra
from ppl.posterior.algebra.nonlinear import core_of, family_of, is_normal, log_mean_exp
from ppl.posterior.joint.posterior import SPARE, Case, JointPosterior

MOST_CONDITIONED = 2
"""How many numbers may be conditioned on at once."""

Conditional = Callable[[MomentAlgebra], Expr]
"""A log density, as derived by an algebra that is given some variables."""


def elliptical_law(posterior: JointPosterior, distribution: Distribution | None, axes: Sequence[Axis]) -> EllipticalLaw:
    """The law of each entry of a normal variable."""
    if not isinstance(distribution, Normal | MvNormal):
        raise Inexact
    return EllipticalLaw.of(posterior, *distribution.moments(), axes, matched=True)


def log_predictive(
    moments: MomentAlgebra, distribution: Distribution, x: Expr, axes: Sequence[Axis], seen: Expr = ONE
) -> Expr:
    """The log density at the known value `x` of a distribution whose arguments are inlined, or else `Inexact`.

    `seen` says which entries of a normal vector count. The result is evaluated by `integrals.value_of`.
    """
    if distribution.support is MEMBER:
        return log(moments.mean(substitute(distribution.moments()[0], {distribution.event[0]: x})))
    if isinstance(distribution, Normal | MvNormal):
        event = distribution.event
        noise = distribution.covariance if isinstance(distribution, MvNormal) else distribution.moments()[1]
        mixture = components_of(moments, distribution.mean, noise, taken=(*axes, *event))
        density = normal_density(moments, *mixture.exprs, x=x, event=event, seen=seen)
    elif distribution.support is BINARY and not _has_link(moments, p := distribution.moments()[0]):
        return log(where(x, moments.mean(p), moments.mean(1 - p)))
    else:
        mixture = components_of(moments, distribution.log_density(x), taken=axes)
        density = _averaged(moments, *mixture.exprs)
    return log_sum_exp(log(mixture.weight) + density, mixture.components)


def _has_link(moments: MomentAlgebra, p: Expr) -> bool:
    return any(isinstance(node, Apply) and node.function != "where" and moments.sources(node) for node in walk(p))


def normal_density(moments: MomentAlgebra, *law: Expr, x: Expr, event: tuple[Axis, ...], seen: Expr) -> Expr:
    """The log predictive density of a normal value, whose `law` is its mean and then its variance or covariance."""
    mean, noise = law
    scales = sorted({*_random_names(moments, noise), *scales_in(moments, mean)})
    if len(scales) == 1:
        with suppress(Inexact):
            return (
                EllipticalLaw.given_scale(_given(moments, scales[0]), mean, noise, event)
                .student(moments)
                .log_density(x, seen)
            )
    if not scales:
        with suppress(Inexact):
            return EllipticalLaw.given_scale(moments, mean, noise, event).log_density(x, seen)
    name = scales[0] if scales else _first(_random_names(moments, mean))
    return conditioning_on(moments, name, add(*law), lambda m: normal_density(m, *law, x=x, event=event, seen=seen))


def _averaged(moments: MomentAlgebra, density: Expr) -> Expr:
    """log E[exp(density)]."""
    if not moments.sources(density):
        return moments.mean(density)
    reads = (node for node in walk(density) if isinstance(node, Ref) and node.name in _random_names(moments, node))
    with suppress(Inexact):
        return log_mean_exp(moments, density, next(reads))[1]
    with suppress(Inexact):
        if is_normal(moments, core := core_of(moments, density)):
            body = substitute(density, {core: unknown("predictor")})
            if not moments.sources(body):
                return _over_normal(moments, "predictor", core, moments.mean(body))
    names = sorted(
        _random_names(moments, density), key=lambda name: is_normal(moments, moments.posterior.graph[name].ref)
    )
    return conditioning_on(moments, names[0], density, lambda given: _averaged(given, density))


def _over_normal(moments: MomentAlgebra, name: str, core: Expr, body: Expr) -> Expr:
    """log E[exp(body)], where the body reads as `unknown(name)` a number that is normal given its scales."""
    for scale in sorted(scales_in(moments, core)):
        return conditioning_on(moments, scale, core, lambda given: _over_normal(given, name, core, body))
    return LogMeanExp(name, "real", moments.mean(core), moments.covariance(core, core) ** 0.5, ZERO, body)


def scales_in(moments: MomentAlgebra, expr: Expr) -> Iterator[str]:
    """The uncertain variables that scale the spread of the normal variables in an expression."""
    posterior = moments.posterior
    for name in _random_names(moments, expr):
        variable = posterior.graph[name]
        prior = variable.distribution
        for origin in posterior.origins(name):
            if isinstance(origin, int):
                yield from {*filter(None, [posterior.factors[origin].block.scale_of(name)])} - moments.given
            elif origin == "prior" and not variable.first and isinstance(prior, Normal | MvNormal):
                yield from _random_names(moments, posterior.graph.inline(prior.precision))
                yield from scales_in(moments, posterior.graph.inline(prior.mean))


def conditioning_on(moments: MomentAlgebra, name: str, reading: Expr, conditional: Conditional) -> Expr:
    """log E[exp(conditional)] over the one entry of a variable that a density reads.

    `reading` has all that is random in the density. It must depend on that entry only in ways that the algebra knows.
    """
    require_separable(moments, name, reading)
    density = conditional(_given(moments, name))
    if name not in density.names:
        return density
    ref, *others = entries_read(moments.posterior, density, name)
    body = substitute(density, dict.fromkeys([ref, *others], unknown(name)))
    if name in body.names or any(_outside(other) != _outside(ref) for other in others):
        raise Inexact
    return over_entry(moments, _outside(ref), body)


def entries_read(posterior: JointPosterior, expr: Expr, name: str) -> list[Ref]:
    return sorted({node for node in walk(expr) if isinstance(node, Ref) and (node.name, node.role) == (name, "value")})


def _outside(ref: Ref) -> Ref:
    """An entry as the model spells it, where a `Case` has kept its subscripts inside a factor's arrays."""
    is_kept = [isinstance(at, Apply) and at.function == "where" and at.arguments[2] == ZERO for at in ref.at]
    return replace(ref, at=tuple(at.children[1] if kept else at for at, kept in zip(ref.at, is_kept, strict=True)))


def require_separable(moments: MomentAlgebra, name: str, reading: Expr) -> None:
    """Refuse a variable that is no continuous number, or on which the rest depends through a factor of q."""
    posterior, given = moments.posterior, moments.given | {name}
    support = support_of(posterior.graph[name])
    if len(given) > MOST_CONDITIONED or support.rank or support.discrete:
        raise Inexact
    for source in posterior.sources(frozenset([name]), moments.given) & posterior.sources(reading.names, given):
        block = posterior.factors[source].block if isinstance(source, int) else None
        if block is None or any(block.scale_of(other) != name for other in block.variables if other != name):
            raise Inexact


def over_entry(moments: MomentAlgebra, ref: Ref, body: Expr) -> Expr:
    """log E[exp(body)], where the body reads an entry of a variable as `unknown(ref.name)`."""
    posterior, name = moments.posterior, ref.name
    if is_normal(moments, ref):
        return _over_normal(moments, name, ref, body)
    *earlier, last = cases = posterior.cases(ref)
    if not earlier and isinstance(last.origin, int) and posterior.factors[last.origin].marginal(name).family == "Grid":
        return _over_grid(last, name, body)
    support = support_of(posterior.graph[name])
    ranges = [key for key, each in RANGES.items() if (each.low, each.high) == (support.low, support.high)]
    if not ranges or any(case.origin == "data" for case in cases):
        raise Inexact
    density = _log_density(moments, ref, last)
    for case in reversed(earlier):
        density = where(case.applies, _log_density(moments, ref, case), density)
    return LogMeanExp(name, ranges[0], moments.mean(ref), moments.covariance(ref, ref) ** 0.5, density, body)


def _over_grid(case: Case, name: str, body: Expr) -> Expr:
    if any(at.axes for at in case.at):
        raise Inexact
    point = Axis(GRID, SPARE + sum(axis.plate == GRID for node in walk(body) for axis in node.axes))
    values, probabilities = (
        ExpectedStatistic(str(case.origin), MarginalParameter(name, key), (*case.at, point))
        for key in ("values", "probabilities")
    )
    return log_sum_exp(log(probabilities) + substitute(body, {unknown(name): values}), [point])


def _log_density(moments: MomentAlgebra, ref: Ref, case: Case) -> Expr:
    """The log density of an entry at `unknown(ref.name)`, by its factor's family or by its own distribution."""
    posterior, variable = moments.posterior, moments.posterior.graph[ref.name]
    if isinstance(case.origin, int):
        block, parameters, _ = family_of(posterior, replace(ref, at=case.at), case.origin)
        return block.kind(parameters, ()).log_density(unknown(ref.name))
    if variable.first or not variable.distribution or not variable.distribution.is_proper:
        raise Inexact
    density = posterior.graph.inline(variable.distribution.log_density(unknown(ref.name)))
    if moments.sources(density):
        raise Inexact
    return moments.mean(substitute(density, dict(zip(variable.axes, ref.at, strict=True))))


def _given(moments: MomentAlgebra, name: str) -> MomentAlgebra:
    return replace(moments, given=moments.given | {name})


def _random_names(moments: MomentAlgebra, expr: Expr) -> list[str]:
    return [name for name in sorted(expr.names) if moments.posterior.sources(frozenset([name]), moments.given)]


def _first(names: Sequence[str]) -> str:
    if not names:
        raise Inexact
    return names[0]
