"""Factors of a posterior that are made from marginals, and not by a fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from ppl.blocks.base.algebra import Entry, FactorReader
from ppl.blocks.base.block import Block
from ppl.blocks.base.factor import Factor
from ppl.blocks.base.marginals import Discrete, DiscreteOnDemand
from ppl.conjugacy.terms import Term
from ppl.distributions import Categorical
from ppl.graph.model import Variable
from ppl.numerics.arrays import Array
from ppl.posterior.joint.cache import FactorCache
from ppl.posterior.joint.groups import DependentGroup, unknown_of
from ppl.posterior.joint.posterior import FittedFactor, JointPosterior


def independent_states(
    posterior: JointPosterior, variable: Variable, probabilities: Callable[[], Array]
) -> FittedFactor:
    """Return a factor of independent entries. The function gives a new array, with the states on its last axis."""
    states = _IndependentStates(variable.name, DiscreteOnDemand(probabilities, binary=not variable.ranges_over))
    cache = FactorCache((_IndependentStates, variable.name), lambda: cast(Factor, states))
    return FittedFactor(DependentGroup((unknown_of(variable),), batch_axes=variable.axes), cache, (variable.name,))


@dataclass(frozen=True)
class _IndependentStates:
    """All that reading a factor needs, for one discrete variable."""

    name: str
    states: Discrete

    def marginal(self, name: str) -> Discrete:
        return self.states

    def draw(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        probabilities = self.states.probabilities
        return {self.name: Categorical.draw(rng, np.broadcast_to(probabilities, (n, *probabilities.shape)))}

    stream = Factor.stream


def with_factor(block: Block, factor: Factor) -> FittedFactor:
    return FittedFactor(block, FactorCache((block.family, block.name), lambda: factor), block.variables)


def as_points(factor: FittedFactor) -> FittedFactor:
    """Return a factor that the algebra takes to have all its mass at its means. Its draws are as before."""
    group = _Points(tuple(replace(unknown, is_point=True) for unknown in factor.block.unknowns))
    return replace(factor, block=group, cache=replace(factor.cache, identity=(factor.cache.identity, "points")))


class _Points(DependentGroup):
    def covariance(self, a: Entry, b: Entry, q: FactorReader) -> list[Term]:
        return []
