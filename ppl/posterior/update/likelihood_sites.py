"""Summing up the rows that an update puts away: the sites of the variables that stay, and a constant for the bound."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ppl.blocks.gaussian.block import GaussianBlock
from ppl.blocks.gaussian.factor import ENTROPY_OF_UNIT_NORMAL
from ppl.blocks.normal_wishart.block import NormalWishartBlock
from ppl.blocks.normal_wishart.factor import NormalWishartFactor
from ppl.conjugacy.log_joint import weights_of
from ppl.data.given import plates_of
from ppl.distributions.scales import ScaleFamily
from ppl.errors import Error, ModelError
from ppl.inference.problem import Problem, Solution
from ppl.inference.run import running
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import mul
from ppl.ir.statistics import ENTROPY, DeviationOf, ProductOfDeviations, Statistic, ValueOf
from ppl.numerics.arrays import Array, summed_to
from ppl.posterior.algebra.shares import share
from ppl.posterior.joint.posterior import FittedFactor, JointPosterior, LikelihoodSites, fitted_factors
from ppl.posterior.predict.local_problem import fixed_in
from ppl.posterior.update.sites import Sites, natural_parameters_from, require_site


def learning(parts: tuple[FittedFactor, ...]) -> list[FittedFactor]:
    """Those that go on learning. Params keep their values, since a point has no statistics to sum."""
    return [part for part in parts if {*part.names} - {*fixed_in(part.solvable)}]


def likelihood_sites(earlier: Solution, kept: frozenset[str]) -> LikelihoodSites:
    """The constant is that with which the sites give the earlier bound at the earlier factors."""
    problem, joint, whole = earlier.problem, earlier.problem.analysis.joint, fitted_factors(earlier)
    parts = learning(tuple(replace(part, names=tuple(n for n in part.names if n in kept)) for part in whole))
    if kept and not parts:
        raise ModelError("An update holds each Param at its value, and the model has nothing else to learn. Fit again.")
    for part in parts:
        require_site(part.solvable, part.names)
    q = {part.solvable.name: part.factor for part in whole}
    sites, constant = {}, earlier.history[-1] - float(share(replace(earlier, factors=q), kept))
    with running(problem):
        for part in parts:
            block = part.solvable
            own = natural_parameters_from(problem, q, block, frozenset(joint.factors) - kept)
            counts = mul(*weights_of(block.batch_axes, problem.graph, joint.weighted | joint.unused))
            weights = evaluate(counts, block.batch_axes, problem.data)
            if part.names != block.variables or fixed_in(block):
                own, entropy = _marginalised(problem, part, own, natural_parameters_from(problem, q, block, kept))
                constant -= float((weights * entropy).sum()) * (part.names != block.variables)
            for key in (key for key in own if not isinstance(key, DeviationOf)):
                constant -= float(
                    (weights * summed_to(own[key] * part.factor.expect(key), len(block.batch_axes))).sum()
                )
            sites[block.name] = own
    return LikelihoodSites(kept, sites, constant)


def sites_of_rows(solution: Solution, posterior: JointPosterior, rows: set[str]) -> LikelihoodSites | None:
    """For a later update in which all members of the plates `rows` are new, if the fit can be updated at all."""
    if solution.bound is not None and posterior.stems_from(solution):
        variables = (posterior.graph[name] for part in posterior.factors for name in part.names)
        with suppress(Error):
            kept = (v.name for v in variables if v.kind != "observed" and rows.isdisjoint(plates_of(v)))
            return likelihood_sites(solution, frozenset(kept))
    return None


def _marginalised(problem: Problem, part: FittedFactor, sites: Sites, priors: Sites) -> tuple[Sites, Array]:
    """Where only some variables of a Gaussian block stay: their sites, and the entropy of their marginal in each copy.

    The earlier means maximise over what goes, so the linear terms hold as they are. The quadratic ones become the
    marginal's precision, less the priors' share of it. `priors` are the sites of the densities that stay.
    """
    block, factor = part.solvable, part.factor
    unit = block.unit if isinstance(block, NormalWishartBlock) else block
    assert isinstance(unit, GaussianBlock)
    names = [name for name in unit.variables if name in part.names and not unit.unknown(name).is_point]

    def staying(sites: Sites) -> Sites:
        return {
            key: a
            for key, a in sites.items()
            if not isinstance(key, DeviationOf | ProductOfDeviations) or {*key.variables} <= {*names}
        }

    if part.names == block.variables:
        return staying(sites), np.zeros(())
    lead = unit.shape(problem.data)
    sizes = {name: factor.expect(ValueOf(name)).size // math.prod(lead) for name in unit.variables}
    own = {key: site for key, site in staying(sites).items() if not isinstance(key, ProductOfDeviations)}
    own |= {key: -site for key, site in staying(priors).items() if isinstance(key, ProductOfDeviations)}
    entropy = np.zeros(lead)
    if names:
        covariance = np.block(
            [
                [factor.expect(ProductOfDeviations(x, y)).reshape(*lead, sizes[x], sizes[y]) for y in names]
                for x in names
            ]
        )
        precision, ends = np.linalg.inv(covariance), np.cumsum([0, *map(sizes.__getitem__, names)])
        for i, j in zip(*np.triu_indices(len(names)), strict=True):
            key, piece = (
                ProductOfDeviations(names[i], names[j]),
                precision[..., ends[i] : ends[i + 1], ends[j] : ends[j + 1]],
            )
            own[key] = own.get(key, 0.0) - piece.reshape(factor.expect(key).shape) / (2 if i == j else 1)
        entropy = ends[-1] * ENTROPY_OF_UNIT_NORMAL + np.linalg.slogdet(covariance)[1] / 2
    if not isinstance(block, NormalWishartBlock):
        return own, entropy
    assert isinstance(factor, NormalWishartFactor)
    # Each vector that is integrated out takes half a power of the precision with it.
    each = math.prod(lead) / math.prod(factor.shape) / factor.scale.event
    stay, gone = (each * sum(size for n, size in sizes.items() if (n in names) is kind) for kind in (True, False))
    assert issubclass(block.scale.kind, ScaleFamily)
    log = Statistic(block.scale.kind.log_key)
    own[log] = own.get(log, 0.0) + np.full(factor.shape, -block.power * gone / 2)
    given_scale = entropy.reshape(*factor.shape, -1).sum(-1) - block.power * stay / 2 * factor.expect(log)
    return own, given_scale + factor.scale.expect(ENTROPY)
