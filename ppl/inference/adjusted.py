"""A factor whose next update is changed on its way in: damped, tilted, or barred from a state."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ppl.blocks.base.composite import Composite
from ppl.blocks.base.factor import Factor, Natural
from ppl.blocks.base.marginals import Marginal
from ppl.ir.statistics import DeviationOf, Statistic
from ppl.numerics.arrays import Array


@dataclass(frozen=True, kw_only=True)
class Adjusted(Composite):
    """It reads as the factor that it wraps, and its update is a plain factor again."""

    adjust: Callable[[Natural], Natural]

    @classmethod
    def by(cls, adjust: Callable[[Natural], Natural], factor: Factor) -> Adjusted:
        return cls(batch_axes=factor.batch_axes, shape=factor.shape, blanks={"plain": factor}, adjust=adjust).of(
            plain=factor
        )

    @property
    def plain(self) -> Factor:
        """Uncut, it is the very factor, with all that it has already computed."""
        whole = self.blanks["plain"]
        return whole if whole.shape == self.shape else self.parts["plain"]

    def updated(self, natural: Natural) -> Factor:
        return self.plain.updated(self.adjust(natural))

    def expect(self, statistic: Statistic, summed: tuple[int, ...] = ()) -> Array:
        return self.plain.expect(statistic, summed=summed)

    def compute(self, statistic: Statistic) -> Array:
        return self.plain.compute(statistic)

    def at(self, values: Mapping[str, Array]) -> Factor:
        return self.plain.at(values)

    def draw(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        return self.plain.draw(rng, n)

    def marginal(self, name: str) -> Marginal:
        return self.plain.marginal(name)

    def modes(self) -> dict[str, Array]:
        return self.plain.modes()


def blended(old: Natural | None, new: Natural, step: float) -> Natural:
    """A step of the way from one natural parameter to another. About its own mean, the old one has no gradient."""
    return {
        key: step * value
        if isinstance(key, DeviationOf)
        else value
        if old is None
        else step * value + (1 - step) * old[key]
        for key, value in new.items()
    }
