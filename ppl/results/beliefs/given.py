"""Parts of a belief that are made from marginals, and not by a fit."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ppl.conjugacy.block import Block
from ppl.conjugacy.kinds.enumerated import EnumeratedBlock
from ppl.conjugacy.kinds.gaussian import GaussianBlock
from ppl.factors.base import Array, Factor
from ppl.factors.marginals import DiscreteOnDemand
from ppl.graph.model import Variable
from ppl.results.beliefs.belief import Belief, Part
from ppl.results.beliefs.groups import unknown_of
from ppl.results.beliefs.tables import Tables


def discrete_part(belief: Belief, variable: Variable, probabilities: Callable[[], Array]) -> Part:
    """Independent entries. The function gives a new array, with the probability of each state on the last axis."""
    name, marginal = variable.name, DiscreteOnDemand(probabilities, binary=not variable.ranges_over)
    block = EnumeratedBlock((unknown_of(variable),), variable.axes, {name: (name,)})

    def factor() -> Factor:
        return block.prepare(belief).independent({name: marginal.probabilities})

    return Part(block, Tables((block.family, block.name), factor, lambda _: marginal), block.variables)


def normal_part(belief: Belief, variable: Variable, mean: Array, covariance: Array) -> Part:
    """Independent values. A scalar's covariance is a matrix of one entry."""
    block = GaussianBlock((unknown_of(variable),), variable.copies)
    point = block.prepare(belief).at({variable.name: mean})
    return ready_part(block, point.having(**{**point.arrays, "C": np.asarray(covariance)}))


def ready_part(block: Block, factor: Factor) -> Part:
    return Part(block, Tables((block.family, block.name), lambda: factor), block.variables)
