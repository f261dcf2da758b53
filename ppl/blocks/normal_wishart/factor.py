"""Gaussians jointly with a precision that scales all of them: Normal-Gamma and Normal-Wishart."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from ppl.blocks.base.composite import Composite
from ppl.blocks.base.factor import Factor, Natural, Tilter
from ppl.blocks.base.marginals import Elliptical, Marginal
from ppl.blocks.family.factor import FamilyFactor
from ppl.blocks.gaussian.factor import GaussianFactor
from ppl.distributions import ScaleFamily
from ppl.ir.statistics import ENTROPY, DeviationOf, ProductOfDeviations, Statistic, ValueOf
from ppl.numerics.arrays import Array, spread_to


@dataclass(frozen=True, kw_only=True)
class NormalWishartFactor(Composite):
    """q(precision) q(x | precision), where the second is the `unit` Gaussian with its covariance over the precision.

    The Gaussian's statistics stand for their products with the precision. A matrix acts along the `event` plate, on
    which the unit Gaussian is independent. The `scale` is the variable as declared, of which the precision is a power.
    """

    event: str | None = None

    @property
    def scale(self) -> FamilyFactor:
        return cast(FamilyFactor, self.parts["scale"])

    @property
    def unit(self) -> GaussianFactor:
        return cast(GaussianFactor, self.parts["unit"])

    @property
    def _family(self) -> type[ScaleFamily]:
        assert issubclass(self.scale.kind, ScaleFamily)
        return self.scale.kind

    @property
    def _precision(self) -> Statistic:
        return Statistic(self._family.precision_key)

    @property
    def _log(self) -> Statistic:
        return Statistic(self._family.log_key)

    @property
    def _log_gain(self) -> float:
        """The coefficient of the scale's log statistic in the Gaussians' normaliser."""
        return self._family.power * self._vectors / 2

    @property
    def _vectors(self) -> float:
        """How many Gaussian vectors each member of the precision scales."""
        return self.unit.dimension * math.prod(self.unit.shape[len(self.shape) :]) / self.scale.event

    def _labels(self, name: str) -> tuple[list[int], list[int]]:
        """Einsum labels for a Gaussian variable, and for the members of the precision."""
        axes = self.unit.layout.axes[name]
        return list(range(len(axes))), [axes.index(plate) for plate in self.batch_axes]

    def updated(self, natural: Natural) -> NormalWishartFactor:
        unit = self.unit.updated(natural)
        logarithmic = natural.get(self._log, 0.0) - self._log_gain
        return self.of(
            scale=self.scale.updated({self._precision: self._squares(natural, unit), self._log: logarithmic}), unit=unit
        )

    def without(self, names: Collection[str]) -> NormalWishartFactor | None:
        unit = self.unit.without(names) if self.unit.layout.axes.keys() >= {*names} else None
        return self.of(scale=self.scale, unit=unit) if unit else None

    def recentred(self, natural: Natural, previous: Factor) -> Natural:
        assert isinstance(previous, NormalWishartFactor)
        return {**natural, self._precision: previous._squares(natural, self.unit)}

    def _squares(self, natural: Natural, unit: GaussianFactor) -> Array:
        """The precision's coefficient about the new means. Completing the square gives back what moving them gains."""
        linear = about_anchor = natural.get(self._precision, 0.0)
        for name, axes in unit.layout.axes.items():
            shift = unit.expect(ValueOf(name)) - self.unit.expect(ValueOf(name))
            gradient = spread_to(natural.get(DeviationOf(name), 0.0), shift.shape)
            labels, out = self._labels(name)
            other = [len(axes) if axis == self.event else label for label, axis in enumerate(axes)]
            out += [axes.index(self.event), len(axes)] if self.event else []
            linear = linear + np.einsum(gradient, labels, shift, other, out) / 2
        if self.event:
            linear = (linear + linear.swapaxes(-1, -2)) / 2
        return self._uncancelled(linear, about_anchor)

    def _uncancelled(self, linear: Array, about_anchor: Array) -> Array:
        """The coefficient, guarded against rounding, which far from an anchor can take away too many squares.

        Such a member keeps its squares about the old anchor for now. The next sweep starts from near, and is exact.
        """
        holds = self._family.support.holds(-linear)
        if not self.event:
            return np.where(holds, linear, about_anchor)
        return np.where(holds[..., None, None], linear, about_anchor * np.eye(self.scale.event))

    def compute(self, statistic: Statistic) -> Array:
        if statistic == ENTROPY:
            if self.scale.is_point:
                return np.zeros(self.shape)
            conditional = self.unit.expect(ENTROPY).reshape(*self.shape, -1).sum(-1)
            return self.scale.expect(ENTROPY) + conditional - self._log_gain * self.scale.expect(self._log)
        return (self.unit if isinstance(statistic, ValueOf | ProductOfDeviations) else self.scale).expect(statistic)

    def batch_positions(self, statistic: Statistic) -> Sequence[int]:
        return (self.unit if isinstance(statistic, DeviationOf) else self.scale).batch_positions(statistic)[
            : len(self.shape)
        ]

    def about(self, previous: Factor, statistic: Statistic) -> Array:
        if not isinstance(statistic, DeviationOf | ProductOfDeviations):
            return self.expect(statistic)
        names = statistic.variables
        shifts = [self.expect(ValueOf(name)) - previous.expect(ValueOf(name)) for name in names]
        scaled = self._times(self.scale.expect(self._precision), shifts[-1], names[-1])
        if isinstance(statistic, DeviationOf):
            return scaled
        return self.expect(statistic) + self.unit.layout.products(
            shifts[0], scaled, self.unit.batch_axes, *statistic[1:]
        )

    def _times(self, multiplier: Array, array: Array, name: str) -> Array:
        """A Gaussian variable's entries times a number or a matrix for each member. Both may have draws first."""
        if not self.event:
            return self._spread(multiplier, name, []) * array
        labels, batch_labels = self._labels(name)
        along = self.unit.layout.axes[name].index(self.event)
        mixed = [len(labels) if label == along else label for label in labels]
        einsum: Any = np.einsum
        return einsum(multiplier, [..., *batch_labels, along, len(labels)], array, [..., *labels], [..., *mixed])

    def at(self, values: Mapping[str, Array]) -> NormalWishartFactor:
        return self.of(scale=self.scale.at(values), unit=self.unit.at(values))

    def _spread(self, array: Array, name: str, trailing: list[int]) -> Array:
        """An array over the precision's members and then `trailing`, laid out like a Gaussian variable."""
        labels, batch_labels = self._labels(name)
        order = sorted(batch_labels + trailing)
        array = np.einsum(array, [..., *batch_labels, *trailing], [..., *order])
        return array[(..., *(slice(None) if label in order else None for label in labels))]

    def draw(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        drawn = self.scale.draw(rng, n)
        precision = replace(self.scale, shape=(n, *self.shape), arrays={"x": drawn[self.scale.name]}).expect(
            self._precision
        )
        root = np.linalg.inv(np.linalg.cholesky(precision)) if self.event else precision**-0.5
        for name, deviation in self.unit.deviations(rng, n).items():
            drawn[name] = self.unit.expect(ValueOf(name)) + self._times(root, deviation, name)
        return drawn

    def tilter(self, name: str) -> Tilter | None:
        """The statistic is the precision times the variable, so the weights are divided by the mean precision."""
        if name == self.scale.name:
            return self.scale.tilter(name)
        axes = self.unit.layout.axes[name]
        labels, batch_labels = list(range(len(axes))), [axes.index(plate) for plate in self.batch_axes]
        family = self.scale.kind
        assert issubclass(family, ScaleFamily)
        precision = self.expect(Statistic(family.precision_key))
        inverse: Any = np.linalg.inv(precision) if self.event else 1 / precision
        rows = [axes.index(self.event), len(axes)] if self.event else []
        mixed = [len(axes) if label in rows else label for label in labels]
        return lambda weights: {DeviationOf(name): np.einsum(inverse, batch_labels + rows, weights, mixed, labels)}

    def modes(self) -> dict[str, Array]:
        """The conditional density at its peak grows with the precision, which moves the joint mode."""
        if self.scale.is_point:
            return self.scale.modes() | self.unit.modes()
        count, gain = ("df", self._vectors) if self.event else ("shape", self._vectors / 2)
        tilted = self.scale.having(**{**self.scale.arrays, count: self.scale.arrays[count] + gain})
        return tilted.modes() | self.unit.modes()

    def marginal(self, name: str) -> Marginal:
        if name == self.scale.name:
            return self.scale.marginal(name)
        if self.scale.is_point:
            return self.unit.marginal(name)
        axes, variances = self.unit.layout.axes[name], self.unit.variances(name)
        precision = self.scale.expect(self._precision)
        if self.event is None:
            df, spread, along = 2 * self.scale.arrays["shape"], 1 / precision, []
        else:
            df = self.scale.arrays["df"] - self.scale.event + 1
            matrix = np.linalg.inv(precision) * (self.scale.arrays["df"] / df)[..., None, None]
            spread, along = np.einsum("...ii->...i", matrix), [axes.index(self.event)]
        squared = variances * self._spread(spread, name, along)

        def along_last_axis() -> Array:
            if axes[-1] != self.event:
                return self.unit.covariances(name) * self._spread(spread, name, along)[..., None]
            columns = self._spread(np.moveaxis(matrix, -1, 0), name, along)
            return np.moveaxis(columns, 0, -1) * variances[..., None]

        df = np.broadcast_to(self._spread(df, name, []), squared.shape)
        return Elliptical(self.unit.expect(ValueOf(name)), np.sqrt(squared), along_last_axis, df)
