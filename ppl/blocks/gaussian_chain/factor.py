"""The posterior of Gaussian chains: an arrow whose long part is block tridiagonal instead of block diagonal."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppl.blocks.base.factor import Factor, Improper, Natural
from ppl.blocks.base.marginals import Marginal
from ppl.blocks.gaussian.factor import ENTROPY_OF_UNIT_NORMAL, GaussianFactor, Solved, solve_border
from ppl.errors import ModelError
from ppl.ir.statistics import ENTROPY, Statistic, ValueOf
from ppl.numerics import tridiagonal
from ppl.numerics.arrays import Array, spread_to
from ppl.numerics.linalg import invert, times_vector
from ppl.numerics.sequences import Sequences

# A filtered variance this many times the smoothed one is infinite: a flat prior has met no data yet.
MOST_FILTERED = 1e9
# The arrays that have a row for each step, and how many of the axes after that run over its pair of states.
_BY_ROW = {"mean A": 1, "A": 2, "B": 1, "A given C": 2, "slopes": 1, "swept": 2, "past": 0, "anchor": 0}


@dataclass(frozen=True, kw_only=True)
class GaussianChainFactor(GaussianFactor):
    """Each row of the part A is a pair: the state at a step, and then the previous state under its `lagged` names."""

    sequences: Sequences
    lagged: Mapping[str, str]

    @property
    def _state(self) -> slice:
        """Where a step's own state is in its pair."""
        return slice(self.layout.widths["A"] // 2)

    @property
    def _steps(self) -> int:
        """The length of the plate. The rows repeat it for each member of the layout's crossed axes."""
        return self.layout.sizes[str(self.layout.eliminated)]

    def updated(self, natural: Natural) -> GaussianFactor:
        try:
            return super().updated(natural)
        except Improper:
            raise Improper(list(self._own(self.layout.axes))) from None

    def _solve(self, a: Array, b: Array, c: Array, gradient: Mapping[str, Array]) -> Solved:
        a, b, c = (spread_to(part, self.shape + part.shape[len(self.shape) :]) for part in (a, b, c))
        sides = np.concatenate([gradient["A"][..., None], b], -1)
        swept, sides, logdets = tridiagonal.eliminate(self.sequences, a, sides)
        given_c, solution = tridiagonal.solve(self.sequences, swept, sides)
        shift, slopes = solution[..., 0], solution[..., 1:]
        arrays, shifts = solve_border(given_c, slopes, shift, b, c, gradient, self.layout.point_entries)
        # There is a border only where all sequences are one copy.
        border = arrays["logdet"] if self.sequences.owners is None else 0
        arrays["logdet"] = self.sequences.totals(logdets) + border
        past = sides[..., self._state, :]
        forward = {"swept": swept, "past": past, "shift C": shifts["C"], "anchor": self._means["A"][..., self._state]}
        return arrays | forward, shifts

    def compute(self, statistic: Statistic) -> Array:
        if statistic != ENTROPY:
            return super().compute(statistic)
        if "swept" not in self.arrays:
            return self.sequences.totals(np.zeros((*self.shape, len(self.sequences))))
        dimension = self.sequences.lengths * self._state.stop + self.layout.widths["C"] - len(self.layout.point_entries)
        return dimension * ENTROPY_OF_UNIT_NORMAL - self.arrays["logdet"] / 2

    def at(self, values: Mapping[str, Array]) -> GaussianFactor:
        previous = {}
        for name, lagged in self.lagged.items():
            axes = self.layout.axes[name]
            value = spread_to(values[name], self.layout.entries(self._vectors(self.shape), name, self.batch_axes).shape)
            previous[lagged] = value.take(self.sequences.previous[: self._steps], axes.index(self.layout.eliminated))
        return super().at({**values, **previous})

    def at_steps(self, plate: str, rows: Array, axis_of: Mapping[str, int]) -> Factor | None:
        """The forward pass has already summed the earlier steps into each row. What is left of them is erased."""
        if plate != self.layout.eliminated:
            return super().at_steps(plate, rows, axis_of)
        groups = np.add.outer(np.arange(0, len(self.sequences), self._steps), rows).ravel()
        sequences, arrays, axis = self.sequences.at(groups), dict(self.arrays), len(self.shape)
        is_kept = sequences.follows[:, None] | (np.arange(2 * self._state.stop) < self._state.stop)
        for key, paired in _BY_ROW.items():
            if isinstance(arrays.get(key), np.ndarray):
                array = arrays[key].take(groups, axis)
                array = array * is_kept.reshape(is_kept.shape + (1,) * (array.ndim - axis - 2)) if paired else array
                arrays[key] = array * is_kept[:, None, :] if paired == 2 else array
        layout = replace(self.layout, sizes={**self.layout.sizes, plate: len(rows)})
        return replace(self, layout=layout, sequences=sequences, arrays=arrays)

    def without(self, names: Collection[str]) -> GaussianFactor | None:
        """Only the border can be kept apart."""
        return super().without({*names, *self.lagged.values()}) if self.lagged.keys() <= {*names} else None

    def _own(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name not in self.lagged.values()}

    def _deviations_given_c(self, rng: np.random.Generator, n: int) -> Array:
        if "swept" not in self.arrays:
            return np.zeros((n, *self._means["A"].shape))
        noise = rng.standard_normal((*self._means["A"][..., self._state].shape, n))
        return np.moveaxis(tridiagonal.coloured(self.sequences, self.arrays["swept"], noise), -1, 0)

    def draw(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        return self._own(super().draw(rng, n))

    def modes(self) -> dict[str, Array]:
        return self._own(super().modes())

    def _across_groups(self, name: str) -> Array:
        """Steps covary along the chain as well as through the border."""
        through_border = super()._across_groups(name)
        if "swept" not in self.arrays:
            return through_border
        steps, width = self._steps, self._state.stop
        noise = np.tile(np.eye(steps * width).reshape(steps, width, -1), (len(self.sequences) // steps, 1, 1))
        root = tridiagonal.coloured(self.sequences, self.arrays["swept"], noise)
        root = np.moveaxis(self.layout.entries({"A": np.moveaxis(root, -1, 0)}, name, self.batch_axes), 0, -1)
        return through_border + root @ root.swapaxes(-1, -2) * (1 - np.eye(steps))

    def path(self, name: str) -> Array:
        """The most probable sequence, which for a Gaussian is the mean."""
        return self.expect(ValueOf(name))

    def filtered(self, name: str) -> Marginal:
        """Each step given what is seen up to it. Like any learned parameter, the border is as all the data has it."""
        if name not in self.lagged:
            raise ModelError(
                f"{name!r} is solved jointly with a longer chain, so it has no filtered marginals. "
                f"Fit with `blocks=[[{name!r}]]` to get them."
            )
        if "swept" not in self.arrays:
            return self.marginal(name)
        own, past = self._state, self.arrays["past"]
        smoothed = np.einsum("...ii->...i", self.arrays["A"])[..., own]
        # This little makes a flat direction invertible, and changes no other.
        floor = self.flat * np.eye(own.stop) / (1e3 * MOST_FILTERED * smoothed[..., None])
        given_c = invert(self.arrays["swept"][..., own, own] + floor)[0]
        slopes = given_c @ past[..., 1:]
        mean = self.arrays["anchor"] + times_vector(given_c, past[..., 0])
        mean -= np.einsum("...tac,...c->...ta", slopes, self.arrays["shift C"])
        covariance = given_c + slopes @ self.arrays["C"][..., None, :, :] @ slopes.swapaxes(-1, -2)
        if self.flat:
            unknown = ~(np.einsum("...ii->...i", covariance) < MOST_FILTERED * smoothed)
            mean[unknown], covariance[unknown[..., None] | unknown[..., None, :]] = np.nan, np.nan
            np.einsum("...ii->...i", covariance)[unknown] = np.inf
        return self._marginal_of_states(name, mean, covariance)

    def _marginal_of_states(self, name: str, mean: Array, covariance: Array) -> Marginal:
        """Steps that are conditioned on different data have no joint distribution, so they are given as unrelated."""
        steps = GaussianFactor(batch_axes=self.batch_axes, shape=self.shape, layout=self.layout)
        none = np.zeros((*mean.shape, 0))
        arrays = {"mean A": mean, "mean C": self._means["C"], "A": covariance, "C": self.arrays["C"]}
        return steps.having(**arrays, B=none, slopes=none).marginal(name)
