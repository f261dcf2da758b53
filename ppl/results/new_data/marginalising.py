"""Sites for a Gaussian block of which some variables are put away with their rows, and must be integrated out."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ppl.conjugacy.kinds.gaussian import GaussianBlock
from ppl.conjugacy.kinds.scaled import ScaledBlock
from ppl.distributions.scales import ScaleFamily
from ppl.factors.base import ENTROPY, Array
from ppl.factors.gaussian import ENTROPY_OF_UNIT_NORMAL
from ppl.factors.scaled import ScaledFactor
from ppl.inference.problem import Problem
from ppl.results.beliefs.belief import Part
from ppl.results.new_data.sites import Site


def marginalised(problem: Problem, part: Part, sites: list[Site], priors: list[Site]) -> tuple[list[Site], Array]:
    """The sites of the variables that stay, and the entropy of their marginal in each copy.

    The earlier means maximise over what goes, so the linear terms hold as they are. The quadratic ones become the
    marginal's precision, less the priors' share of it. `priors` are the sites of the densities that stay.
    """
    block, factor = part.solvable, part.factor
    unit = block.unit if isinstance(block, ScaledBlock) else block
    assert isinstance(unit, GaussianBlock)
    names = [name for name in unit.variables if name in part.names and not unit.unknown(name).is_point]

    def stays(site: Site) -> bool:
        return site.statistic[0] not in ("deviation", "cov") or {*site.statistic[1:3]} <= {*names}

    if part.names == block.variables:
        return list(filter(stays, sites)), np.zeros(())
    lead = unit.shape(problem.data)
    sizes = {name: factor.expect("mean", name).size // math.prod(lead) for name in unit.variables}
    own = [site for site in sites if stays(site) and site.statistic[0] != "cov"]
    own += [
        replace(site, coefficient=-site.coefficient) for site in priors if stays(site) and site.statistic[0] == "cov"
    ]
    entropy = np.zeros(lead)
    if names:
        covariance = np.block(
            [[factor.expect("cov", x, y).reshape(*lead, sizes[x], sizes[y]) for y in names] for x in names]
        )
        precision, ends = np.linalg.inv(covariance), np.cumsum([0, *map(sizes.__getitem__, names)])
        for i, j in zip(*np.triu_indices(len(names)), strict=True):
            statistic, piece = ("cov", names[i], names[j]), precision[..., ends[i] : ends[i + 1], ends[j] : ends[j + 1]]
            coefficient = -piece.reshape(factor.expect(*statistic).shape) / (2 if i == j else 1)
            own.append(Site(statistic, unit.axes(statistic), coefficient))
        entropy = ends[-1] * ENTROPY_OF_UNIT_NORMAL + np.linalg.slogdet(covariance)[1] / 2
    if not isinstance(block, ScaledBlock):
        return own, entropy
    assert isinstance(factor, ScaledFactor)
    # Each vector that is integrated out takes half a power of the precision with it.
    each = math.prod(lead) / math.prod(factor.shape) / factor.scale.event
    stay, gone = (each * sum(size for n, size in sizes.items() if (n in names) is kind) for kind in (True, False))
    assert issubclass(block.scale.kind, ScaleFamily)
    log = (block.scale.kind.log_key,)
    own.append(Site(log, block.axes(log), np.full(factor.shape, -block.power * gone / 2)))
    given_scale = entropy.reshape(*factor.shape, -1).sum(-1) - block.power * stay / 2 * factor.expect(*log)
    return own, given_scale + factor.scale.expect(*ENTROPY)
