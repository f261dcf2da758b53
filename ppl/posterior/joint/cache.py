"""The arrays that one factor of q supplies to expressions, each computed once and only when it is read."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from ppl.blocks.base.factor import Factor
from ppl.blocks.base.marginals import Marginal
from ppl.blocks.gaussian.factor import GaussianFactor
from ppl.blocks.normal_wishart.factor import NormalWishartFactor
from ppl.ir.statistics import Statistic
from ppl.numerics.arrays import Array
from ppl.posterior.joint.quadrature import LEVELS

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class FactorCache:
    identity: tuple[Hashable, str]
    """Equal for factors of one block in one analysis."""
    solve: Callable[[], Factor]
    shortcut: Callable[[str], Marginal | None] | None = None
    """Gives a marginal, if it can for less than the factor costs."""
    _made: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @cached_property
    def factor(self) -> Factor:
        return self.solve()

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Keeps something that depends on the factor alone."""
        found: T = self._made[key] if key in self._made else self._made.setdefault(key, make())
        return found

    def marginal(self, name: str) -> Marginal:
        return self.once(name, lambda: (self.shortcut and self.shortcut(name)) or self.factor.marginal(name))

    def __getitem__(self, what: Statistic) -> Array:
        return np.asarray(self.once(what, lambda: self._compute(what)))

    def _compute(self, what: Statistic) -> Array | None:
        match what:
            case ("mean", name):
                return self.marginal(name).mean()
            case ("var", name):
                return self.marginal(name).var()
            case ("cov", name):
                return self.marginal(name).cov()
            case ("parameter", name, parameter):
                return self.marginal(name).params[parameter]
            case ("nodes", name):
                return np.stack([np.asarray(self.marginal(name).quantile(level)) for level in LEVELS], -1)
            case ("column", name, matrix):
                unit = self.factor.unit if isinstance(self.factor, NormalWishartFactor) else self.factor
                assert isinstance(unit, GaussianFactor)
                return unit.layout.entries({"A": np.moveaxis(unit.arrays[matrix], -1, 0)}, name, unit.batch_axes)
        return self.factor.expect(Statistic.spelled(what[1:]))
