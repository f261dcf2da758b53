"""Independent normals: a Gaussian block in which each member is one number, so that no matrix is needed."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.blocks.base.factor import Factor, Improper, Natural
from ppl.blocks.gaussian.factor import GaussianFactor
from ppl.ir.statistics import DeviationOf, ProductOfDeviations, Statistic, ValueOf
from ppl.numerics.arrays import Array, spread_to
from ppl.numerics.linalg import compact

# NumPy's loops crawl along an innermost axis this short, such as the states of a switch, so it is put outermost.
SHORT_AXIS = 3


@dataclass(frozen=True, kw_only=True)
class ScalarGaussianFactor(GaussianFactor):
    """The factor q(x) = Normal(m + g / p, 1 / p), for a precision p and a gradient g at the present mean m."""

    @property
    def is_well_conditioned(self) -> bool:
        return True

    def _entrywise(self, function: Callable[..., Any], *operands: Any) -> Array:
        """Apply a ufunc, with the result laid out as this factor's arrays are."""
        if len(self.shape) < 2 or self.shape[-1] > SHORT_AXIS:
            return np.asarray(function(*operands, order="C"))
        turn = (-1, *range(len(self.shape) - 1))
        turned = (operand.transpose(turn) if np.ndim(operand) else operand for operand in operands)
        return function(*turned, order="C").transpose(*range(1, len(self.shape)), 0)

    def updated(self, natural: Natural) -> GaussianFactor:
        (name,), unit = self.layout.axes, (1,) * len(self.shape)
        halves = compact(np.asarray(natural.get(ProductOfDeviations(name, name), np.zeros(unit))), len(unit))
        if not (halves < 0).all():
            raise Improper([name])
        variance = self._entrywise(np.divide, -0.5, halves.reshape(unit[halves.ndim :] + halves.shape))
        shift = self._entrywise(np.multiply, variance, spread_to(natural.get(DeviationOf(name), 0.0), self.shape))
        mean = self._entrywise(np.add, self._means["C"][..., 0], shift)
        empty = {part: np.empty(shape) for part, shape in self._matrix_shapes(self.shape).items() if part != "C"}
        return self.having(
            **empty,
            C=spread_to(variance, self.shape)[..., None, None],
            logdet=spread_to(-np.log(variance), self.shape),
            **{"mean A": self._means["A"], "mean C": mean[..., None]},
        )

    def compute(self, statistic: Statistic) -> Array:
        if isinstance(statistic, ValueOf):
            return self._means["C"][..., 0]
        return self.arrays["C"][..., 0, 0] if isinstance(statistic, ProductOfDeviations) else super().compute(statistic)

    def log_normaliser(self, natural: Natural, previous: Factor) -> Array:
        """The log normaliser is (g² / p + log 2 pi - log p) / 2, unless all the mass has been put at a point."""
        (name,) = self.layout.axes
        if DeviationOf(name) not in natural or not self.arrays["C"].flat[:1].any():
            return super().log_normaliser(natural, previous)
        total = self._entrywise(np.square, spread_to(natural[DeviationOf(name)], self.shape))
        total *= self.arrays["C"][..., 0, 0]
        total -= self.arrays["logdet"]
        return (total + math.log(2 * math.pi)) / 2
