"""Summing up the rows that an update puts away: the sites of the variables that stay, and a constant for the ELBO."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from ppl.conjugacy.log_joint import weights_of
from ppl.data.given import plates_of
from ppl.errors import Error, ModelError, listed
from ppl.inference.problem import Solution
from ppl.inference.run import running
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import mul
from ppl.ir.statistics import DeviationOf
from ppl.numerics.arrays import summed_to
from ppl.posterior.algebra.shares import share
from ppl.posterior.joint.posterior import FittedFactor, JointPosterior, LikelihoodSites, fitted_factors
from ppl.posterior.update.sites import natural_parameters_from


def learning(parts: tuple[FittedFactor, ...]) -> list[FittedFactor]:
    """The factors that go on learning. Params keep their values, since a point has no statistics to sum."""
    return [part for part in parts if {*part.names} - {*part.solvable.fixed_points}]


def likelihood_sites(earlier: Solution, kept: frozenset[str]) -> LikelihoodSites:
    """The constant is that with which the sites give the earlier bound at the earlier factors."""
    problem, joint, whole = earlier.problem, earlier.problem.analysis.joint, fitted_factors(earlier)
    parts = learning(tuple(replace(part, names=tuple(n for n in part.names if n in kept)) for part in whole))
    if kept and not parts:
        raise ModelError("An update holds each Param at its value, and the model has nothing else to learn. Fit again.")
    for part in parts:
        if not part.block.has_site(part.names):
            raise ModelError(
                f"`update` cannot sum up what the earlier rows say of {listed(part.names)}, whose block of q is a "
                f"{part.solvable.family} over {listed(part.block.variables)}. Fit all the rows together."
            )
    q = {part.solvable.name: part.factor for part in whole}
    sites, constant = {}, earlier.history[-1] - float(share(replace(earlier, factors=q), kept))
    with running(problem):
        for part in parts:
            block = part.solvable
            own = natural_parameters_from(problem, q, block, frozenset(joint.terms) - kept)
            counts = mul(*weights_of(block.batch_axes, problem.graph, joint.weighted | joint.unused))
            weights = evaluate(counts, block.batch_axes, problem.data)
            if part.names != block.variables or block.fixed_points:
                prior = natural_parameters_from(problem, q, block, kept)
                own, entropy = block.marginal_site(part.factor, part.names, own, prior)
                constant -= float((weights * entropy).sum())
            for key in (key for key in own if not isinstance(key, DeviationOf)):
                constant -= float(
                    (weights * summed_to(own[key] * part.factor.expect(key), len(block.batch_axes))).sum()
                )
            sites[block.name] = own
    return LikelihoodSites(kept, sites, constant)


def sites_of_rows(solution: Solution, posterior: JointPosterior, rows: set[str]) -> LikelihoodSites | None:
    """The sites for a later update in which all members of the plates `rows` are new, if there can be one."""
    if solution.elbo is not None and posterior.stems_from(solution) and not posterior.untied().is_sampled:
        variables = (posterior.graph[name] for part in posterior.factors for name in part.names)
        with suppress(Error):
            kept = (v.name for v in variables if v.kind != "observed" and rows.isdisjoint(plates_of(v)))
            return likelihood_sites(solution, frozenset(kept))
    return None
