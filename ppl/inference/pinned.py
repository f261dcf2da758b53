"""A factor that stays at given values whatever it is told, for a start."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ppl.blocks.base.factor import Factor, Natural
from ppl.blocks.base.marginals import Marginal
from ppl.ir.statistics import Statistic
from ppl.numerics.arrays import Array


@dataclass(frozen=True, kw_only=True)
class Pinned(Factor):
    """Its arrays are the values, so that a tile of a transient block costs no more than its own rows."""

    blank: Factor

    @staticmethod
    def to(values: Mapping[str, Array], blank: Factor) -> Pinned:
        return Pinned(batch_axes=blank.batch_axes, shape=blank.shape, arrays=values, blank=blank)

    def at(self, values: Mapping[str, Array]) -> Factor:
        return replace(self.blank, shape=self.shape).at(values)

    def updated(self, natural: Natural) -> Factor:
        return self.at(self.arrays)

    def compute(self, statistic: Statistic) -> Array:
        return self.at(self.arrays).expect(statistic)

    def draw(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        return self.at(self.arrays).draw(rng, n)

    def marginal(self, name: str) -> Marginal:
        return self.at(self.arrays).marginal(name)

    def modes(self) -> dict[str, Array]:
        return dict(self.arrays)
