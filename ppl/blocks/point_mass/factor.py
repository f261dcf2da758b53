"""A factor that settles at one value of another: its mode, for a point estimate, or a draw, for Gibbs sampling."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from ppl.blocks.base.factor import Factor, Natural, NoMaximum
from ppl.blocks.base.marginals import Discrete, Marginal, Point
from ppl.blocks.mixture.factor import StateMixtureFactor
from ppl.distributions.constraints import SIMPLEX, Constraint
from ppl.errors import ModelError
from ppl.ir.functions import LOG_ZERO
from ppl.ir.statistics import LOG_NORMALISER, DeviationOf, ProductOfDeviations, Statistic, ValueOf
from ppl.numerics.arrays import Array

HEIGHT = "height of the mode"
# The data's powers of a scale may just cancel 1 / x. At 0, their stand-ins for log 0 would swallow the whole bound.
LEAST_UNDER_FLAT = 1e-150


@dataclass(frozen=True, kw_only=True)
class PointMassFactor(Factor):
    """A point mass. Its arrays are those of the `blank` factor with all its mass at the value."""

    blank: Factor
    supports: Mapping[str, Constraint]
    colours: Mapping[str, Array] = field(default_factory=dict, repr=False)
    """Where members depend on one another, a number for each entry. Those with the same number may move together."""

    @cached_property
    def inner(self) -> Factor:
        arrays = {key: array for key, array in self.arrays.items() if key != HEIGHT}
        return replace(self.blank, shape=self.shape).having(**arrays)

    @cached_property
    def values(self) -> dict[str, Array]:
        return self.inner.modes()

    @abstractmethod
    def updated(self, natural: Natural) -> Self: ...

    def _only(self, colour: int, values: Mapping[str, Array]) -> dict[str, Array]:
        """The given values for the entries of one colour, and the current ones for the rest."""
        return {name: np.where(self.colours[name] == colour, values[name], self.values[name]) for name in values}

    def at(self, values: Mapping[str, Array]) -> Self:
        return self.having(**self.inner.at(values).arrays)

    def at_steps(self, plate: str, rows: Array, axis_of: Mapping[str, int]) -> Self | None:
        inner = self.inner.at_steps(plate, rows, axis_of)
        return None if inner is None else replace(self, blank=inner.having(), shape=inner.shape, arrays=inner.arrays)

    def without(self, names: Collection[str]) -> Self | None:
        inner = self.inner.without(names)
        return self.having(**inner.arrays) if inner else None

    def compute(self, statistic: Statistic) -> Array:
        if isinstance(statistic, ValueOf) and statistic.variable in self.supports:
            return self.values[statistic.variable]
        if statistic == LOG_NORMALISER and HEIGHT in self.arrays:
            return self.arrays[HEIGHT]
        return self.inner.expect(statistic)

    def expect(self, statistic: Statistic, summed: tuple[int, ...] = ()) -> Array:
        """The inner factor may be able to sum a statistic without building it."""
        if isinstance(statistic, ValueOf) or statistic == LOG_NORMALISER:
            return super().expect(statistic, summed=summed)
        return self.inner.expect(statistic, summed=summed)

    def draw(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        return {name: np.broadcast_to(value, (n, *np.shape(value))) for name, value in self.values.items()}

    def modes(self) -> dict[str, Array]:
        return dict(self.values)

    def marginal(self, name: str) -> Marginal:
        if not self.supports[name].discrete:
            return Point(self.values[name])
        states = self.inner.marginal(name)
        assert isinstance(states, Discrete)
        return _State(states.probabilities, states.binary)

    def path(self, name: str) -> Array:
        return self.values[name]

    def filtered(self, name: str) -> Marginal:
        raise ModelError(f"{name!r} is a point estimate, so it has no filtered marginals. Fit with method='em'.")


@dataclass(frozen=True, kw_only=True)
class AtMode(PointMassFactor):
    """A point mass whose update moves it to the mode of its conditional."""

    transient: bool = False
    flat: frozenset[str] = frozenset()
    """The variables with improper priors."""

    def updated(self, natural: Natural) -> Self:
        point = self._peak(self.inner, natural)
        modes = point.modes()
        moving = [colours[modes[name] != self.values[name]] for name, colours in self._discrete_colours.items()]
        if any(colours.size for colours in moving):
            point = point.at(self._only(min(colours.min() for colours in moving if colours.size), modes))
        for name, support in self.supports.items():
            if not support.discrete and (support.low == 0 or support.rank == 2):
                self._check(name, point, natural)
        return self.having(**point.arrays, **({HEIGHT: point.log_normaliser(natural, point)} if self.transient else {}))

    def _peak(self, factor: Factor, natural: Natural) -> Factor:
        """All mass at the joint mode. A selector's best state is that with the highest peak, not with the most mass."""
        if isinstance(factor, StateMixtureFactor):
            return factor.at(factor.solved_by(self._peak, natural).modes())
        conditional = factor.updated(natural)
        modes, least = conditional.modes(), dict.fromkeys(self.flat, LEAST_UNDER_FLAT)
        return conditional.at({n: _inside(x, self.supports[n], natural, least.get(n, 0.0)) for n, x in modes.items()})

    @property
    def _discrete_colours(self) -> dict[str, Array]:
        """Continuous members all step at once, since a step that overshoots can be halved."""
        return {
            name: np.broadcast_to(colours, self.values[name].shape)
            for name, colours in self.colours.items()
            if self.supports[name].discrete
        }

    def _check(self, name: str, point: Factor, natural: Natural) -> None:
        """Refuse a mode at an edge, where a negative power is infinite. A simplex may have one at every corner."""
        own = {key: value for key, value in natural.items() if not isinstance(key, DeviationOf | ProductOfDeviations)}
        try:
            is_finite = bool((np.abs(point.log_normaliser(own, point)) < -LOG_ZERO / 1e12).all())
        except np.linalg.LinAlgError:
            is_finite = False
        if not is_finite or (self.supports[name] is SIMPLEX and np.any(natural.get(Statistic("log x"), 0.0) < 0)):
            raise NoMaximum([name])

    def coordinates(self) -> dict[str, Array]:
        return {} if any(support.discrete for support in self.supports.values()) else self.inner.coordinates()

    def moved(self, coordinates: Mapping[str, Array]) -> Self:
        return self.having(**self.inner.moved(coordinates).arrays)


def _inside(mode: Array, support: Constraint, natural: Natural, least: float) -> Array:
    """A count too small to survive being added to 1 rounds the mode onto an edge, where that count is impossible."""
    if support.discrete or support.low != 0:
        return mode
    above, below = (np.greater(natural.get(Statistic(key), 0.0), 0) for key in ("log x", "log(1 - x)"))
    return np.clip(
        mode, np.where(above, np.finfo(float).tiny, least), np.where(below, 1 - np.finfo(float).epsneg, np.inf)
    )


class _State(Discrete):
    """A discrete point estimate, whose spread is unknown and not 0."""

    def __post_init__(self) -> None:
        self.family, self.params = "Point", {"value": self.mode()}

    def var(self) -> Array:
        return np.full(self.mean().shape, np.nan)

    def quantile(self, probability: float) -> Array:
        return self.var()

    def cov(self) -> Array:
        return Point(self.mean()).cov()
