"""Parts of a belief that are made from marginals, and not by a fit."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ppl.conjugacy.block import Block
from ppl.conjugacy.expand import Unknown
from ppl.conjugacy.kinds.enumerated import EnumeratedBlock
from ppl.conjugacy.kinds.gaussian import GaussianBlock
from ppl.data.given import support_of
from ppl.factors.base import Array, Factor
from ppl.graph.model import Variable
from ppl.results.beliefs.belief import Belief, Part
from ppl.results.beliefs.tables import Tables


def discrete_part(belief: Belief, variable: Variable, probabilities: Array) -> Part:
    """Independent entries, with the probability of each state on the last axis."""
    block = EnumeratedBlock((_unknown(variable),), variable.axes, {variable.name: (variable.name,)})
    return ready_part(block, block.prepare(belief).independent({variable.name: probabilities}))


def normal_part(belief: Belief, variable: Variable, mean: Array, covariance: Array) -> Part:
    """Independent values. A scalar's covariance is a matrix of one entry."""
    block = GaussianBlock((_unknown(variable),), variable.copies)
    point = block.prepare(belief).at({variable.name: mean})
    return ready_part(block, point.having(**{**point.arrays, "C": np.asarray(covariance)}))


def _unknown(variable: Variable) -> Unknown:
    return Unknown(variable.name, variable.axes, support_of(variable), variable.distribution, variable.ranges_over)


def ready_part(block: Block, factor: Factor) -> Part:
    return Part(block, Tables((block.family, block.name), _Ready(factor)), block.variables)


@dataclass(frozen=True)
class _Ready:
    factor: Factor

    def __call__(self) -> Factor:
        return self.factor
