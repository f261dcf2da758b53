"""Parts of a belief that are made from marginals, and not by a fit."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ppl.blocks.base.block import Block
from ppl.blocks.base.factor import Factor
from ppl.blocks.base.marginals import DiscreteOnDemand
from ppl.blocks.enumerated.block import EnumeratedBlock
from ppl.blocks.gaussian.block import GaussianBlock
from ppl.graph.model import Variable
from ppl.numerics.arrays import Array
from ppl.posterior.joint.cache import FactorCache
from ppl.posterior.joint.groups import unknown_of
from ppl.posterior.joint.posterior import FittedFactor, JointPosterior


def independent_states(
    posterior: JointPosterior, variable: Variable, probabilities: Callable[[], Array]
) -> FittedFactor:
    """Independent entries. The function gives a new array, with the probability of each state on the last axis."""
    name, marginal = variable.name, DiscreteOnDemand(probabilities, binary=not variable.ranges_over)
    block = EnumeratedBlock((unknown_of(variable),), variable.axes, {name: (name,)})

    def factor() -> Factor:
        return block.prepare(posterior).independent({name: marginal.probabilities})

    return FittedFactor(block, FactorCache((block.family, block.name), factor, lambda _: marginal), block.variables)


def normal_part(posterior: JointPosterior, variable: Variable, mean: Array, covariance: Array) -> FittedFactor:
    """Independent values. A scalar's covariance is a matrix of one entry."""
    block = GaussianBlock((unknown_of(variable),), variable.batch_axes)
    point = block.prepare(posterior).at({variable.name: mean})
    return with_factor(block, point.having(**{**point.arrays, "C": np.asarray(covariance)}))


def with_factor(block: Block, factor: Factor) -> FittedFactor:
    return FittedFactor(block, FactorCache((block.family, block.name), lambda: factor), block.variables)
