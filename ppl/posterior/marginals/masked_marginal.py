"""Marginals of variables whose entries come from different origins."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl.blocks.base.marginals import Known, Marginal
from ppl.numerics.arrays import Array
from ppl.posterior.joint.posterior import padded


@dataclass
class MaskedMarginal(Marginal):
    """One marginal where a mask is true, and another elsewhere. The patch may stop short of the last members."""

    mask: Array
    patch: Marginal
    rest: Marginal
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        self.family = (self.rest if isinstance(self.patch, Known) else self.patch).family

    @cached_property
    def params(self) -> dict[str, Array]:  # type: ignore[override]
        """The parameters of the patch's family, which are NaN wherever an entry is of another."""
        rest = self.rest.params if self.rest.family == self.patch.family else {}
        is_by_entry = all(
            value.ndim >= self.mask.ndim or {*self.mask.shape[value.ndim :]} == {1}
            for value in self.patch.params.values()
        )
        own = self.patch.params.items() if is_by_entry else ()
        return {name: self._chosen(value, rest.get(name, np.nan)) for name, value in own}

    def _chosen(self, patch: Array, rest: Array | float) -> Array:
        mask = self.mask.reshape((self.mask.shape + (1,) * patch.ndim)[: patch.ndim])
        return np.where(mask, padded(patch, self.shape), rest)

    def _both(self, read: Callable[[Marginal], Array]) -> Array:
        return self._chosen(read(self.patch), read(self.rest))

    def mean(self) -> Array:
        return self._both(lambda marginal: marginal.mean())

    def var(self) -> Array:
        return self._both(lambda marginal: marginal.var())

    def mode(self) -> Array:
        return self._both(lambda marginal: marginal.mode())

    def quantile(self, probability: float) -> Array | None:
        patch, rest = self.patch.quantile(probability), self.rest.quantile(probability)
        return None if patch is None or rest is None else self._chosen(patch, rest)
