"""Scores from ELBOs: the ratio of two evidences, or a bound that holds the fit's factors fixed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ppl.data.subsets import Subsets
from ppl.errors import Error
from ppl.inference.problem import Problem, Solution
from ppl.inference.run import running
from ppl.ir.nodes import Axis, Ref
from ppl.numerics.arrays import Array
from ppl.posterior.algebra.inexact import Inexact
from ppl.posterior.algebra.shares import share
from ppl.posterior.joint.given import with_factor
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.predict.fixed import fixed_factors
from ppl.posterior.predict.inference import infer
from ppl.posterior.predict.local_problem import local_problem
from ppl.posterior.predict.per_draw import at_each_draw
from ppl.posterior.update.likelihood_sites import likelihood_sites
from ppl.posterior.update.sites import natural_parameters_from
from ppl.posterior.update.streaming import update


def log_evidence_ratios(
    solution: Solution, posterior: JointPosterior, plate: str | None, members: Array
) -> Array | None:
    """log p(data, member) - log p(data) for some members of a new plate, or `None` if the fit cannot be updated.

    Each is the gain in the ELBO from an update with that member alone. That is the log predictive density if the fit is
    exact. Otherwise it is far nearer to it than a bound that holds the fit's factors fixed. With no plate, the whole of
    the data is the one member.
    """
    posterior = posterior.untied()
    if not solution.history or posterior.is_sampled or not posterior.stems_from(solution):
        return None
    kept = frozenset(name for factor in posterior.factors for name in factor.names)
    try:
        is_summed = posterior.sites and posterior.sites.kept == kept
        posterior = posterior if is_summed else replace(posterior, sites=likelihood_sites(solution, kept))
        alone = _each_alone(posterior, plate, members) if plate else [posterior]
        bounds = [update(solution, each)[0].history[-1] if each.observed else solution.history[-1] for each in alone]
    except Error:
        return None
    return np.array(bounds) - solution.history[-1]


def _each_alone(posterior: JointPosterior, plate: str, members: Array) -> Iterator[JointPosterior]:
    """The posterior with the data of one member at a time, which counts once and is bound as if it had come alone."""
    graph, whole = posterior.graph, posterior.dataset
    ragged = {inner: Ref(inner, role="parent") for inner in graph.plates if plate in graph.lineage(inner)[:-1]}
    weights = {other: each for other, each in whole.weights.items() if other != plate}
    subsets = Subsets(graph, replace(whole, weights=weights), plate, ragged)
    for member in members:
        own = subsets.of(np.array([member]))[0]
        blank = {name for name in posterior.observed if not own.count([name])}
        values = {name: array for name, array in own.values.items() if name not in blank}
        seen = {name: mask for name, mask in own.seen.items() if name in values and not mask.all()}
        yield replace(posterior, dataset=replace(own, values=values, seen=seen))


def lower_bounds(fitted: Problem, posterior: JointPosterior, axes: Sequence[Axis], plate: str | None) -> Array:
    """Each member's share of the ELBO of `infer`. `plate` is that of the members, if it is new.

    Members that share a block of q are inferred one at a time. If their plate is not new, the whole ELBO is given.
    """
    if posterior.is_sampled:
        at_draws = [lower_bounds(*each, axes, plate) for each in at_each_draw(fitted, posterior)]
        return np.asarray(np.logaddexp.reduce(at_draws) - np.log(len(at_draws)))
    posterior = _others_at_priors(fitted, posterior, axes)
    solution, _ = infer(fitted, posterior)
    held = {name for factor in posterior.factors for name in factor.names}
    with suppress(Inexact):
        return share(solution, solution.problem.analysis.joint.terms.keys() - held, [axis.plate for axis in axes])
    if plate is None:
        return np.asarray(solution.history[-1])
    alone = _each_alone(posterior, plate, np.arange(posterior.size(plate)))
    bounds = [infer(fitted, each)[0].history[-1] if each.observed else 0.0 for each in alone]
    return np.asarray(posterior.dataset.weights.get(plate, 1.0) * np.array(bounds))


def _others_at_priors(fitted: Problem, posterior: JointPosterior, axes: Sequence[Axis]) -> JointPosterior:
    """New members of other plates learn nothing, or one member's score would depend on the others."""
    graph, plates = posterior.graph, {axis.plate for axis in axes}
    read = frozenset(posterior.observed).union(*(graph[name].parents for name in posterior.observed))
    shared = {name for name in posterior.sources(read) if isinstance(name, str) and not plates <= {*graph[name].plates}}
    if not shared:
        return posterior
    problem = local_problem(fitted, posterior.untied())
    q, parts = {name: hold.start() for name, hold in fixed_factors(problem, posterior.untied()).items()}, []
    with running(problem):
        for block in (block for block in reversed(problem.analysis.blocks) if shared.intersection(block.variables)):
            prior = natural_parameters_from(problem, q, block, frozenset(block.variables))
            parts.append(with_factor(block, q[block.name].updated(prior)))
    return replace(posterior, factors=(*posterior.factors, *parts))
