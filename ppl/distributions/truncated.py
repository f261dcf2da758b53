"""Scalar distributions that lie between bounds."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from ppl.distributions.base import Distribution, Parameter
from ppl.distributions.constraints import REAL, Array, Constraint, interval
from ppl.distributions.inversion import bisect
from ppl.distributions.variants import Variant
from ppl.ir.bindings import Bindings
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import ZERO, Axis, Const, Expr, Ref, apply, log, mul

BOUNDS = ("lower", "upper")
# Draws of the base are tried this often, for as long as this share of them lands in range. Inversion does the rest.
MOST_TRIES, LEAST_ACCEPTED = 40, 0.05
ENTRY = Axis("\0entry")


class Bounded(Distribution):
    """A distribution with the arguments `lower` or `upper`. Those that are plain numbers narrow its support."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "support", self._narrowed(is_closed=False))

    def _narrowed(self, is_closed: bool) -> Constraint:
        whole, fixed = type(self).support, {key: x.value for key, x in self.bounds.items() if isinstance(x, Const)}
        low, high = max(whole.low, fixed.get("lower", -math.inf)), min(whole.high, fixed.get("upper", math.inf))
        return interval(low, high, whole, is_closed)

    @property
    def bounds(self) -> dict[str, Expr]:
        """The bounds that it has, by name."""
        return {key: self.arguments[key] for key in BOUNDS if key in self.arguments}

    @property
    def observable(self) -> Constraint:
        return self._narrowed(is_closed=True)

    def conditions(self) -> dict[str, Expr]:
        whole = type(self).support
        lower, upper = self.bounds.get("lower", Const(whole.low)), self.bounds.get("upper", Const(whole.high))
        has_values = apply("less_equal" if whole.discrete else "less", lower, upper)
        return {"`lower` must be below `upper`, and leave some values that the distribution can take": has_values}

    def conditions_on(self, x: Expr) -> dict[str, Expr]:
        found = {}
        if not isinstance(lower := self.bounds.get("lower", ZERO), Const):
            found["no value may be below `lower`"] = apply("less_equal", lower, x)
        if not isinstance(upper := self.bounds.get("upper", ZERO), Const):
            found["no value may be above `upper`"] = apply("less_equal", x, upper)
        return found

    @abstractmethod
    def log_density_inside(self, x: Expr) -> Expr:
        """The log density of a value that is within the bounds."""

    def log_density(self, x: Expr) -> Expr:
        """The log density, which is log 0 outside any bound that the support does not already hold."""
        return self.log_density_inside(x) + log(mul(*Bounded.conditions_on(self, x).values()))

    def clipped(self, x: Expr) -> Expr:
        """The value held to the range in which the CDF rises from 0 to 1."""
        if "lower" in self.bounds:
            x = apply("maximum", x, self.bounds["lower"] - type(self).support.discrete)
        return apply("minimum", x, self.bounds["upper"]) if "upper" in self.bounds else x


class Uniform(Bounded):
    """A uniform distribution from `lower` to `upper`."""

    tag = "Uniform"
    support = REAL
    lower = Parameter(REAL, symbol="a")
    upper = Parameter(REAL, symbol="b")

    def log_density_inside(self, x: Expr) -> Expr:
        return -log(self.upper - self.lower)

    def log_cdf(self, x: Expr) -> Expr:
        return log(self.clipped(x) - self.lower) - log(self.upper - self.lower)

    def log_sf(self, x: Expr) -> Expr:
        return log(self.upper - self.clipped(x)) - log(self.upper - self.lower)

    def moments(self) -> tuple[Expr, Expr]:
        return (self.lower + self.upper) / 2, (self.upper - self.lower) ** 2 / 12

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        return np.asarray(rng.uniform(*parameters))

    @classmethod
    def quantile(cls, probability: float, *parameters: Any) -> Array:
        lower, upper = parameters
        return np.asarray(lower + probability * (upper - lower))


class Truncated(Bounded, Variant):
    """The base given that lower <= x <= upper: p(x) / P(lower <= X <= upper). An improper base has no normaliser."""

    OPTIONS: ClassVar[Mapping[str, Parameter]] = {key: Parameter(REAL, keyword=True) for key in BOUNDS}
    has_moments = False

    def conditions(self) -> dict[str, Expr]:
        return self.inner.conditions() | super().conditions()

    def conditions_on(self, x: Expr) -> dict[str, Expr]:
        return self.inner.conditions_on(x) | super().conditions_on(x)

    def _log_mass(self, above: Expr | None = None, up_to: Expr | None = None) -> Expr:
        """log P(above < X <= up_to) under the base. Each end that is left out is the bound on that side."""
        inner = self.inner
        if above is None and "lower" in self.bounds:
            above = inner.supported(self.bounds["lower"]) - inner.support.discrete
        if up_to is None and "upper" in self.bounds:
            up_to = inner.supported(self.bounds["upper"])
        if above is None or up_to is None:
            return inner.log_sf(above) if above else inner.log_cdf(up_to) if up_to else ZERO
        return inner.log_between(above, up_to)

    def log_density_inside(self, x: Expr) -> Expr:
        normaliser = self._log_mass() if self.base.is_proper else ZERO
        return self.inner.log_density(x) - normaliser

    def log_cdf(self, x: Expr) -> Expr:
        return self._log_mass(up_to=self.clipped(x)) - self._log_mass()

    def log_sf(self, x: Expr) -> Expr:
        return self._log_mass(above=self.clipped(x)) - self._log_mass()

    def moments(self) -> tuple[Expr, Expr]:
        return Const(math.nan), Const(math.nan)

    @classmethod
    def _parted(cls, parameters: Sequence[Any]) -> tuple[list[Array], Array, Array]:
        """The base's parameters and the two bounds, as flat arrays."""
        named = dict(zip(cls.parameters(), map(np.ravel, np.broadcast_arrays(*parameters)), strict=True))
        size, whole = len(next(iter(named.values()))), cls.base.support
        lower = np.maximum(named.get("lower", np.full(size, -np.inf)), whole.low)
        upper = np.minimum(named.get("upper", np.full(size, np.inf)), whole.high)
        return [named[name] for name in cls.base.parameters()], lower, upper

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        own, lower, upper = cls._parted(parameters)
        values, pending = np.empty(len(lower)), np.arange(len(lower))
        for _ in range(MOST_TRIES):
            values[pending] = tried = cls.base.draw(rng, *(each[pending] for each in own))
            is_outside = (tried < lower[pending]) | (tried > upper[pending])
            pending = pending[is_outside]
            if not len(pending) or is_outside.mean() > 1 - LEAST_ACCEPTED:
                break
        if len(pending):
            rest = [each[pending] for each in own]
            values[pending] = cls._inverted(rng.random(len(pending)), rest, lower[pending], upper[pending])
        return values.reshape(np.broadcast_shapes(*map(np.shape, parameters)))

    @classmethod
    def quantile(cls, probability: float, *parameters: Any) -> Array:
        values = cls._inverted(np.array(probability), *cls._parted(parameters))
        return values.reshape(np.broadcast_shapes(*map(np.shape, parameters)))

    @classmethod
    def _inverted(cls, levels: Array, own: Sequence[Array], lower: Array, upper: Array) -> Array:
        """The quantiles, where the base's log odds log F - log(1 - F) reach theirs. Odds are accurate in both tails."""
        base, x = cls.base({name: Ref(name, (ENTRY,)) for name in cls.base.parameters()}), Ref("", (ENTRY,))
        named, is_discrete = dict(zip(cls.base.parameters(), own, strict=True)), base.support.discrete
        formulas = base.log_cdf(x), base.log_sf(x)

        def tails(values: Array) -> list[Array]:
            bindings = Bindings(values={**named, "": values}, sizes={ENTRY.plate: len(values)})
            return [evaluate(formula, [ENTRY], bindings) for formula in formulas]

        with np.errstate(all="ignore"):
            start, end = np.maximum(lower - is_discrete, -1e100), np.minimum(upper, 1e15 if is_discrete else 1e100)
            below, above = (
                np.logaddexp(np.log1p(-levels) + at_start, np.log(levels) + at_end)
                for at_start, at_end in zip(tails(start), tails(end), strict=True)
            )
            return bisect(lambda values: np.subtract(*tails(values)) >= below - above, start, end, is_discrete)
