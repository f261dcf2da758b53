"""Point estimates that maximise their terms of the ELBO."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ppl.blocks.base.factor import Collapsed, Factor, Natural, NoMaximum
from ppl.blocks.base.marginals import Marginal, Point
from ppl.distributions.constraints import Constraint
from ppl.distributions.transforms import constrain, pulled_to_free, unconstrain
from ppl.ir.bindings import Bindings
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Axis, Expr
from ppl.ir.statistics import ENTROPY, Statistic
from ppl.ir.variational import ExpectedStatistic
from ppl.numerics.arrays import Array, spread_to

NEWTON_STEPS, MOST_PROBES = 20, 16
# The log of a positive number stays within this of 0. One that still gains `STEEP` nats a unit there has no maximum.
FURTHEST_LOG, STEEP = 150.0, 1e-3
TOWARDS_ZERO = 1e-3


@dataclass(frozen=True, kw_only=True)
class PointFactor(Factor):
    """Point estimates, whose arrays are their values."""

    variables: Mapping[str, tuple[tuple[Axis, ...], Constraint]]
    natural_axes: Mapping[Statistic, tuple[Axis, ...]]
    objective: Expr
    closed_form: Expr | None
    gradients: Mapping[str, Expr]
    is_noise: bool
    """Whether a maximum at the edge means that data is fitted exactly, where the likelihood is infinite."""
    known: Mapping[Expr, Any] = field(repr=False)
    """The data that lies inside a statistic."""
    sizes: Mapping[str, int]

    def _shape(self, axes: tuple[Axis, ...]) -> tuple[int, ...]:
        return tuple(self.sizes[axis.plate] for axis in axes)

    def without(self, names: Collection[str]) -> PointFactor:
        return self.having(**{**self.arrays, **{name: np.broadcast_to(1.0, self.arrays[name].shape) for name in names}})

    def _bindings(self, natural: Natural, values: Mapping[str, Array]) -> Bindings:
        """What the objective reads: the data inside its statistics, their coefficients, and the variables' values."""
        coefficients = {_coefficient(key): array for key, array in natural.items()}
        return Bindings(arrays={**self.known, **coefficients}, values=values, sizes=self.sizes)

    def updated(self, natural: Natural) -> PointFactor:
        natural = {key: spread_to(natural.get(key, 0.0), self._shape(axes)) for key, axes in self.natural_axes.items()}
        if self.closed_form is None:
            return self._newton(natural)
        ((name, (axes, support)),) = self.variables.items()
        value = evaluate(self.closed_form, axes, self._bindings(natural, self.arrays))
        # An entry that no data speaks of stays where it is. One whose maximum is exactly 0 only draws near to that.
        event = tuple(range(value.ndim - support.rank, value.ndim))
        usable = np.isfinite(value).all(event) & (support.holds(value) if support.high > 1 else True)
        if self.is_noise and np.any(~usable & ~np.isnan(value).any(event)):
            raise Collapsed([name])
        near = np.maximum(TOWARDS_ZERO * self.arrays[name], math.exp(-FURTHEST_LOG))
        otherwise = self.arrays[name] if support.rank else np.where(value == 0, near, self.arrays[name])
        return self.having(**{name: np.where(np.expand_dims(usable, event), value, otherwise)})

    def _newton(self, natural: Natural) -> PointFactor:
        """Trust-region Newton steps in unconstrained coordinates, so that units do not matter."""
        start = self.coordinates()
        sizes = [array.size for array in start.values()]
        ends, owners = np.cumsum(sizes), np.repeat(list(start), sizes)
        reach = np.repeat([np.inf if self.variables[name][1].is_unbounded else FURTHEST_LOG for name in start], sizes)

        def parted(flat: Array) -> dict[str, Array]:
            parts = zip(start.items(), np.split(flat.clip(-reach, reach), ends[:-1]), strict=True)
            return {name: part.reshape(array.shape) for (name, array), part in parts}

        def at(flat: Array) -> PointFactor:
            return self.moved(parted(flat))

        def loss(flat: Array) -> float:
            value = -float(evaluate(self.objective, (), self._bindings(natural, at(flat).arrays)))
            return value if np.isfinite(value) else np.inf

        def slope(flat: Array) -> Array:
            free, point, slopes = parted(flat), at(flat), []
            for name, (axes, support) in self.variables.items():
                in_value = evaluate(self.gradients[name], axes, self._bindings(natural, point.arrays))
                slopes.append(np.ravel(pulled_to_free(free[name], in_value, support)))
            return -np.nan_to_num(np.concatenate(slopes)).clip(-1e100, 1e100)

        flat = np.concatenate([np.ravel(array) for array in start.values()])
        is_real = np.repeat([self.variables[name][1].is_unbounded for name in start], sizes)
        flat = _descend(loss, slope, flat, _units(slope, flat, is_real))
        if (at_edge := np.abs(flat) >= reach).any() and (
            rising := at_edge & (slope(flat) * np.sign(flat) < -STEEP)
        ).any():
            raise NoMaximum(owners[rising][:1].tolist())
        return at(flat)

    def compute(self, statistic: Statistic) -> Array:
        return np.zeros(()) if statistic == ENTROPY else self.arrays[statistic.variable]

    def at(self, values: Mapping[str, Array]) -> PointFactor:
        return replace(
            self,
            arrays={name: spread_to(values[name], self._shape(axes)) for name, (axes, _) in self.variables.items()},
        )

    def draw(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        return {name: np.broadcast_to(value, (n, *value.shape)) for name, value in self.arrays.items()}

    def marginal(self, name: str) -> Marginal:
        return Point(self.arrays[name])

    def modes(self) -> dict[str, Array]:
        return dict(self.arrays)

    def coordinates(self) -> dict[str, Array]:
        return {name: unconstrain(self.arrays[name], support) for name, (_, support) in self.variables.items()}

    def moved(self, coordinates: Mapping[str, Array]) -> PointFactor:
        return self.at({name: constrain(coordinates[name], support) for name, (_, support) in self.variables.items()})


def _curvature(slope: Callable[[Array], Array], x: Array, direction: Array) -> Array:
    step = 1e-5 / (np.abs(direction).max() or 1.0)
    return (slope(x + step * direction) - slope(x - step * direction)) / (2 * step)


def _units(slope: Callable[[Array], Array], x: Array, is_real: Array) -> Array:
    """A log is its own unit. That of a real number is about its standard error, which a few probes measure."""
    units, sizes, here = np.ones(len(x)), np.maximum(np.abs(x), 1), slope(x)
    for group in filter(len, np.array_split(np.flatnonzero(is_real), MOST_PROBES)):
        step = 1e-5 * sizes * np.isin(np.arange(len(x)), group)
        curvature, again = ((slope(x + each) - here)[group] / each[group] for each in (step, -math.e * step))
        # Where the loss is flat, the two are only rounding, and disagree.
        units[group] = np.where(np.abs(curvature - again) < curvature / 10, curvature, 1.0) ** -0.5
    return units


def _descend(loss: Callable[[Array], float], slope: Callable[[Array], Array], x: Array, units: Array) -> Array:
    from scipy.optimize import minimize

    def in_units(move: Array) -> Array:
        return units * slope(x + units * move)

    stay = np.zeros(len(x))
    options = {"maxiter": NEWTON_STEPS, "gtol": 1e-3 * float(np.linalg.norm(in_units(stay))) + 1e-300}
    found = minimize(
        lambda move: loss(x + units * move),
        stay,
        jac=in_units,
        hessp=partial(_curvature, in_units),
        method="trust-ncg",
        options=options,
    )
    return x + units * found.x


@lru_cache(maxsize=1024)
def _coefficient(statistic: Statistic) -> Expr:
    return ExpectedStatistic("", statistic, ())
