"""Affine changes of variables in Gaussian factors. Covariances are large, so they are changed once, at the end."""

from __future__ import annotations

from collections.abc import Mapping
from typing import cast

import numpy as np

from ppl.blocks.base.factor import Factor
from ppl.blocks.gaussian.factor import GaussianFactor
from ppl.ir.statistics import ValueOf
from ppl.numerics.arrays import Array


class Affine:
    """An `Affine` collects changes of variables in the Gaussian factors of q, and `factors` gives the result."""

    def __init__(self, q: Mapping[str, Factor], block_of: Mapping[str, str]) -> None:
        self._q, self._block_of = q, block_of
        self._arrays: dict[str, dict[str, Array]] = {}
        self._maps: dict[str, Array] = {}
        """Each block maps to the matrix that has acted on its members' vectors."""

    def _open(self, name: str) -> tuple[GaussianFactor, dict[str, Array]]:
        block = self._block_of[name]
        assert isinstance(factor := self._q[block], GaussianFactor)
        if block not in self._arrays:
            self._arrays[block] = {key: a.copy() if key.startswith("mean") else a for key, a in factor.arrays.items()}
        return factor, self._arrays[block]

    def mean(self, name: str) -> Array:
        """Give a variable's mean after the changes so far."""
        if self._block_of[name] not in self._arrays:
            return self._q[self._block_of[name]].expect(ValueOf(name))
        factor, arrays = self._open(name)
        return factor.layout.entries({part: arrays[f"mean {part}"] for part in "AC"}, name, factor.batch_axes)

    def add(self, name: str, amount: Array, plate: str | None) -> None:
        """Add a number, or one for each member of a plate."""
        axes = self._open(name)[0].layout.axes[name]
        self.mean(name)[...] += amount.reshape([-1 if axis == plate else 1 for axis in axes])

    def add_product(self, name: str, source: str, weights: Array) -> None:
        """Add `weights @ source`, which is a vector in the same block."""
        layout = self._open(name)[0].layout
        whole = np.eye(layout.widths["C"])
        whole[layout.slices[name], layout.slices[source]] = weights
        self._apply(name, whole)

    def transform(self, name: str, plate: str, matrix: Array) -> None:
        """Multiply along a plate. A variable that is independent along it, and alone in its block, stays so."""
        factor, arrays = self._open(name)
        if plate not in factor.batch_axes:
            whole, own = np.eye(factor.layout.widths["C"]), factor.layout.slices[name]
            whole[own, own] = matrix
            self._apply(name, whole)
            return
        axis = factor.batch_axes.index(plate)
        for key, each in (("mean C", matrix), ("C", matrix**2)):
            arrays[key] = np.moveaxis(np.tensordot(each, arrays[key], (1, axis)), 0, axis)
        arrays["logdet"] = -np.log(arrays["C"][..., 0, 0])

    def _apply(self, name: str, matrix: Array) -> None:
        block, (_, arrays) = self._block_of[name], self._open(name)
        arrays["mean C"] = arrays["mean C"] @ matrix.T
        self._maps[block] = matrix @ self._maps[block] if block in self._maps else matrix

    def factors(self) -> dict[str, Factor]:
        changed = {block: self._q[block].having(**arrays) for block, arrays in self._arrays.items()}
        return changed | {block: cast(GaussianFactor, changed[block]).transformed(m) for block, m in self._maps.items()}
