"""The factors that a fit holds fixed in the problem of new data."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl.blocks.base.algebra import (
    MarginalMean,
)
from ppl.blocks.base.block import Block
from ppl.blocks.base.factor import Factor
from ppl.codegen.runtime.workspace import Workspace
from ppl.data.given import plates_of
from ppl.errors import DataError, listed
from ppl.inference.init.centres import centres
from ppl.inference.problem import Problem
from ppl.ir.bindings import Bindings
from ppl.numerics.arrays import Array
from ppl.posterior.joint.posterior import FittedFactor, JointPosterior, padded


@dataclass(frozen=True)
class FixedFactor:
    """The members of a block that the fit has settled."""

    block: Block
    factors: tuple[FittedFactor, ...]
    blank: Factor
    means: Mapping[str, Array]

    @cached_property
    def points(self) -> Factor:
        """A point mass at the fit's means where it has any, and elsewhere at a start."""
        return self.blank.at(self.means)

    @property
    def mask(self) -> Array:
        masks = (part.mask(self.block.plates) for part in self.factors)
        return np.broadcast_to(sum(masks, np.zeros((), int)) > 0, self.blank.shape)

    @cached_property
    def is_whole(self) -> bool:
        return bool(self.factors) and bool(self.mask.all())

    def _source(self, part: FittedFactor) -> Factor:
        """A factor of another block cannot be read in this one's layout, so its means stand for it."""
        return part.factor if part.block == self.block else self.points

    def start(self) -> Factor:
        if not self.is_whole:
            return self.points
        last = self._source(self.factors[-1])
        return last if len(self.factors) == 1 else self.imposed(last)

    def once(self, key: Hashable, make: Callable[[], Array]) -> Array:
        """A function of the `start` alone. If that is a factor of the fit, the fit keeps the result for later calls."""
        is_kept = len(self.factors) == 1 and self.factors[0].block == self.block
        return self.factors[0].cache.once(key, make) if is_kept else make()

    def imposed(self, factor: Factor) -> Factor:
        arrays = dict(factor.arrays)
        for part in reversed(self.factors):
            mask, source = part.mask(self.block.plates), self._source(part)
            for key, array in arrays.items():
                inner = (1,) * (array.ndim - mask.ndim)
                arrays[key] = np.where(
                    mask.reshape(mask.shape + inner), padded(source.arrays[key], factor.shape), array
                )
        return factor.having(**arrays)


def known_to(held: Mapping[str, FixedFactor], data: Workspace) -> Bindings:
    """The bindings for expressions in the data and in the moments of blocks that are held whole."""
    return Bindings(data, factors={name: hold.start() for name, hold in held.items() if hold.is_whole})


def fixed_factors(problem: Problem, posterior: JointPosterior) -> dict[str, FixedFactor]:
    """The fixed factor of every block, by its name. One that is wholly new has no parts."""
    values, found = known_means(problem, posterior), {}
    for block in problem.analysis.blocks:
        parts = tuple(part for part in posterior.factors if block.variables[0] in part.names)
        plates = {axis.plate for unknown in block.unknowns for axis in unknown.axes}
        if coupled := [plate for part in parts for plate in part.covered if plate in plates - {*block.plates}]:
            raise DataError(
                f"The data has new members of plate {coupled[0]!r}, but {listed(block.variables)} ties that plate's "
                "members together, so the old ones cannot be held fixed. Fit all the rows together."
            )
        found[block.name] = FixedFactor(block, parts, block.prepare(problem.data), values)
    return found


def known_means(problem: Problem, posterior: JointPosterior) -> Mapping[str, Array]:
    """A value for each unknown: its mean in the fit, or its mode if it is discrete; for new members, a central one."""
    values = dict(centres(problem).of)
    for part in reversed(posterior.factors):
        for name in (name for name in part.names if name in values):
            plates, is_selector = plates_of(posterior.graph[name]), part.block.unknown(name).is_selector
            value = part.marginal(name).mode() if is_selector else part.cache[MarginalMean(name)]
            values[name] = (
                np.where(part.mask(plates), padded(value, values[name].shape), values[name]) if part.covered else value
            )
    return values
