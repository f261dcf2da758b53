"""The arrays that one factor of q supplies to expressions, each computed once and only when it is read."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from ppl.blocks.base.algebra import (
    OfMarginal,
)
from ppl.blocks.base.factor import Factor
from ppl.blocks.base.marginals import Marginal
from ppl.ir.statistics import Statistic
from ppl.numerics.arrays import Array

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class FactorCache:
    """One factor of q, which is solved when it is first needed, with the arrays that have been read from it."""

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

    def __getitem__(self, statistic: Statistic) -> Array:
        if isinstance(statistic, OfMarginal):
            return np.asarray(self.once(statistic, lambda: statistic.of(self.marginal(statistic.variable))))
        return np.asarray(self.once(statistic, lambda: self.factor.expect(statistic)))
