"""The posterior of Gaussian chains: an arrow whose long part is block banded instead of block diagonal."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ppl.blocks.base.factor import Factor, Improper, Natural
from ppl.blocks.base.marginals import Marginal
from ppl.blocks.gaussian.factor import ENTROPY_OF_UNIT_NORMAL, GaussianFactor, Solved, solve_border
from ppl.blocks.gaussian_chain.constraints import with_multipliers
from ppl.errors import ModelError
from ppl.ir.statistics import ENTROPY, Statistic, ValueOf
from ppl.numerics.arrays import Array, spread_to
from ppl.numerics.linalg import invert, times_vector, variance_inflation
from ppl.numerics.sequences import Sequences
from ppl.numerics.tridiagonal import Band
from ppl.thresholds import thresholds

# A filtered variance this many times the smoothed one is infinite: a flat prior has met no data yet.
MOST_FILTERED = 1e9
# The arrays that have a row for each step, and how many of the axes after that run over its window.
_BY_ROW = {"mean A": 1, "A": 2, "B": 1, "A given C": 2, "slopes": 1, "swept": 2, "past": 0, "anchor": 0}
_BY_ROW |= {"constraints": 0}


@dataclass(frozen=True, kw_only=True)
class GaussianChainFactor(GaussianFactor):
    """Each row of the part A is a step's window: its own values, and then earlier ones under their `lagged` names.

    The state is the leading part of the window, which the next step reads too. If steps have no noise in some
    direction, the array "constraints" says so.
    """

    sequences: Sequences
    lagged: Mapping[str, str]

    @cached_property
    def _band(self) -> Band:
        positions, slices = np.arange(self.layout.widths["A"]), self.layout.slices
        state = sorted(self.lagged, key=lambda name: slices[name].start)
        return Band(self.sequences, np.concatenate([positions[slices[self.lagged[name]]] for name in state]))

    @property
    def _state(self) -> slice:
        return self._band.state

    @cached_property
    def _lags(self) -> Array:
        """How many steps back each entry of a window lies."""
        lags = np.zeros(self.layout.widths["A"], int)
        for name, lagged in self.lagged.items():
            lags[self.layout.slices[lagged]] = lags[self.layout.slices[name]] + 1
        return lags

    def having(self, **arrays: Array) -> Self:
        return super().having(**{key: x for key, x in self.arrays.items() if key == "constraints"} | arrays)

    @cached_property
    def is_well_conditioned(self) -> bool:
        """Constraints tie a window's entries to one another on purpose, so only those of the state are judged."""
        if "constraints" not in self.arrays:
            return super().is_well_conditioned
        given_c, whole = (self.arrays[key][..., self._state, self._state] for key in ("A given C", "A"))
        inflations = variance_inflation(self.arrays["C"]), variance_inflation(given_c, np.einsum("...ii->...i", whole))
        return max(inflations) < thresholds.most_variance_inflation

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
        system, width, band = [a, b, c, gradient["A"], gradient["C"]], a.shape[-1], self._band
        exists = self.sequences.positions[1][:, None] >= self._lags if self._lags.max() > 1 else None
        if exists is not None:
            # A value from before the start of a sequence stands apart as a standard normal, which changes nothing.
            apart = (
                np.diag(np.sign(self._lags) * (np.arange(width) < band.state.stop))
                * ~self.sequences.follows[:, None, None]
            )
            system[0] = a * (exists[..., None] & exists[:, None]) + apart
            system[1], system[3] = b * exists[..., None], gradient["A"] * exists
        if (constraints := self.arrays.get("constraints")) is not None:
            system = with_multipliers(system, constraints, self._means)
        a, b, c, *pulls = system
        swept, sides, logdets = band.eliminate(a, np.concatenate([pulls[0][..., None], b], -1), a.shape[-1] - width)
        given_c, solution = band.solve(swept, sides)
        if exists is not None:
            given_c[..., :width, :width] *= exists[..., None] & exists[:, None]
        shift, slopes, gradient = solution[..., 0], solution[..., 1:], dict(zip("AC", pulls, strict=True))
        arrays, shifts = solve_border(given_c, slopes, shift, b, c, gradient, self.layout.point_entries)
        if constraints is not None:
            # The multipliers have done their work. Each constraint takes one dimension from the entropy.
            arrays |= {key: arrays[key][..., :width, :width] for key in ("A", "A given C")}
            arrays |= {key: arrays[key][..., :width, :] for key in ("B", "slopes")}
            shifts["A"], swept = shifts["A"][..., :width], swept[..., :width, :width]
            logdets += 2 * ENTROPY_OF_UNIT_NORMAL * constraints.any(-1).sum(-1)
        # There is a border only where all sequences are one member.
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
        dimension = (
            self.sequences.lengths * (self._lags == 0).sum() + self.layout.widths["C"] - len(self.layout.point_entries)
        )
        return dimension * ENTROPY_OF_UNIT_NORMAL - self.arrays["logdet"] / 2

    def at(self, values: Mapping[str, Array]) -> GaussianFactor:
        previous = dict[str, Array]()
        for name, lagged in self.lagged.items():
            axes = self.layout.axes[name]
            value = spread_to(
                previous[name] if name in previous else values[name],
                self.layout.entries(self._vectors(self.shape), name, self.batch_axes).shape,
            )
            previous[lagged] = value.take(self.sequences.previous[: self._steps], axes.index(self.layout.eliminated))
        return super().at({**values, **previous})

    def at_steps(self, plate: str, rows: Array, axis_of: Mapping[str, int]) -> Factor | None:
        """The forward pass has already summed the earlier steps into each row. What is left of them is erased."""
        if plate != self.layout.eliminated:
            return super().at_steps(plate, rows, axis_of)
        groups = np.add.outer(np.arange(0, len(self.sequences), self._steps), rows).ravel()
        sequences, arrays, axis = self.sequences.at(groups), dict(self.arrays), len(self.shape)
        is_kept = sequences.follows[:, None] | (np.arange(len(self._lags)) < self._state.stop)
        for key, paired in _BY_ROW.items():
            if isinstance(arrays.get(key), np.ndarray):
                array = arrays[key].take(groups, axis)
                array = array * is_kept.reshape(is_kept.shape + (1,) * (array.ndim - axis - 2)) if paired else array
                arrays[key] = array * is_kept[:, None, :] if paired == 2 else array
        layout = replace(self.layout, sizes={**self.layout.sizes, plate: len(rows)})
        return replace(self, layout=layout, sequences=sequences, arrays=arrays)

    def without(self, names: Collection[str]) -> GaussianFactor | None:
        """Only the border can be kept apart."""
        gone = {*names, *self.lagged.values()}
        return super().without(gone) if self.lagged.keys() <= gone else None

    def _own(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name not in self.lagged.values()}

    def _deviations_given_c(self, rng: np.random.Generator, n: int) -> Array:
        if "swept" not in self.arrays:
            return np.zeros((n, *self._means["A"].shape))
        noise = rng.standard_normal((*self._means["A"][..., self._state].shape, n))
        return np.moveaxis(self._band.coloured(self.arrays["swept"], noise), -1, 0)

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
        root = self._band.coloured(self.arrays["swept"], noise)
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
        smoothed = np.where(smoothed > 0, smoothed, 1.0)  # values from before the start have none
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
