"""q(s) q(x | s): a factor for s, and an inner factor that has one more batch axis, over the values of s.

The update solves the inner factor at every value of s, and adds each one's log normaliser to the log density of s.
"""

from __future__ import annotations

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ppl.blocks.base.composite import Composite
from ppl.blocks.base.factor import Factor, Natural, Tilter
from ppl.blocks.base.marginals import Marginal, Mixture
from ppl.blocks.gaussian.factor import GaussianFactor
from ppl.blocks.grid.factor import GridFactor
from ppl.blocks.grid.search import POINTS
from ppl.ir.plates import GRID
from ppl.ir.statistics import ENTROPY, DeviationOf, IndicatorOf, Statistic, ValueOf
from ppl.numerics.arrays import Array, summed_to
from ppl.numerics.categories import FEW_STATES


@dataclass(frozen=True, kw_only=True)
class MixtureFactor(Composite):
    """Everything about a mixture that does not depend on what s is. A state is the position of a value of s."""

    name: str
    """The name of s."""
    orders: Mapping[str, tuple[int, ...]]
    """The transposition that takes each inner variable from the axes of s first to its own order."""

    role: ClassVar[str]
    """The key of the factor of s among the `parts`."""

    @property
    @abstractmethod
    def probabilities(self) -> Array:
        """The probability of each state, along the last axis."""

    @abstractmethod
    def _draw_states(self, rng: np.random.Generator, n: int) -> tuple[Array, Array]:
        """Draws of the state, and of the value of s in each."""

    @abstractmethod
    def _expected_statistic(self, statistic: Statistic) -> Array:
        """The mean of any statistic but the entropy."""

    @property
    def mixing(self) -> Factor:
        return self.parts[self.role]

    @property
    def inner(self) -> Factor:
        return self.parts["inner"]

    def _of(self, mixing: Factor, inner: Factor) -> Self:
        return self.of(**{self.role: mixing, "inner": inner})

    def _by_state(self, array: Array) -> Array:
        """Sum over the inner factor's members within each state."""
        return summed_to(array, len(self.shape) + 1)

    def compute(self, statistic: Statistic) -> Array:
        if statistic != ENTROPY:
            return self._expected_statistic(statistic)
        given_state = self._by_state(self.inner.expect(ENTROPY))
        return np.asarray(self.mixing.expect(ENTROPY) + np.einsum("...k,...k->...", self.probabilities, given_state))

    def _in_each_state(self, name: str, values: Array) -> Array:
        """An array over an inner variable's axes, laid out to broadcast against the inner factor's."""
        return np.expand_dims(np.transpose(values, np.argsort(self.orders[name])), len(self.shape))

    def at(self, values: Mapping[str, Array]) -> Self:
        widened = {name: self._in_each_state(name, values[name]) for name in self.orders}
        return self._of(self.mixing.at(values), self.inner.at(widened))

    def without(self, names: Collection[str]) -> Self | None:
        inner = None if self.name in names else self.inner.without(names)
        return self._of(self.mixing, inner) if inner else None

    def _chosen(self, name: str, array: Array, states: Array) -> Array:
        """An inner variable at the chosen states. Both may have draws first."""
        lead = states.ndim - len(self.shape)
        picks = states.reshape(states.shape + (1,) * (array.ndim - states.ndim))
        chosen = np.take_along_axis(array, picks, states.ndim).squeeze(states.ndim)
        return chosen.transpose((*range(lead), *(lead + axis for axis in self.orders[name])))

    def draw(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        (states, values), inner = self._draw_states(rng, n), self.inner
        if self.shape or inner.shape[0] <= FEW_STATES:
            drawn = inner.draw(rng, n)
        else:  # Only the chosen states are drawn.
            used, counts = np.unique(states, return_counts=True)
            parts = [
                inner.take(inner.batch_axes[0], slice(s, s + 1)).draw(rng, c) for s, c in zip(used, counts, strict=True)
            ]
            places, states = np.argsort(np.argsort(states, kind="stable")), np.zeros(n, np.intp)
            drawn = {name: np.concatenate([part[name] for part in parts])[places] for name in self.orders}
        return {self.name: values} | {name: self._chosen(name, x, states) for name, x in drawn.items()}

    def modes(self) -> dict[str, Array]:
        """The mode of s, and the mode of the rest given the most probable state."""
        best = np.asarray(self.probabilities.argmax(-1))
        return self.mixing.modes() | {name: self._chosen(name, x, best) for name, x in self.inner.modes().items()}

    def marginal(self, name: str) -> Marginal:
        if name == self.name:
            return self.mixing.marginal(name)
        return Mixture(self.inner.marginal(name), self.probabilities, lambda: self.modes()[name], self.orders[name])


@dataclass(frozen=True, kw_only=True)
class StateMixtureFactor(MixtureFactor):
    """s is a selector. The natural parameters come by state, and the inner factor's statistics are given the state."""

    role = "selector"

    @property
    def probabilities(self) -> Array:
        return self.mixing.expect(IndicatorOf(self.name))

    def updated(self, natural: Natural) -> Self:
        return self.solved_by(lambda inner, given_state: inner.updated(given_state), natural)

    def solved_by(self, solve: Callable[[Factor, Natural], Factor], natural: Natural) -> Self:
        """Update with any way of solving the inner factor. Each state is weighed by the height that it reaches."""
        given_state = {key: value for key, value in natural.items() if not isinstance(key, IndicatorOf)}
        inner = solve(self.inner, given_state)
        evidence = self._by_state(inner.log_normaliser(given_state, self.inner))
        logits: Natural = {IndicatorOf(self.name): natural.get(IndicatorOf(self.name), 0.0) + evidence}
        return self._of(self.mixing.updated(logits), inner)

    def _expected_statistic(self, statistic: Statistic) -> Array:
        return (self.mixing if isinstance(statistic, IndicatorOf) else self.inner).expect(statistic)

    def _draw_states(self, rng: np.random.Generator, n: int) -> tuple[Array, Array]:
        states = self.mixing.draw(rng, n)[self.name]
        return states, states

    def tilter(self, name: str) -> Tilter | None:
        """Each state is tilted alike. A deviation leaves out the state's own mean, which so goes to the selector."""
        if (given_state := self.inner.tilter(name)) is None:
            return None
        means = self.inner.marginal(name).mean()

        def tilt(weights: Array) -> Natural:
            widened = self._in_each_state(name, weights)
            natural = given_state(np.broadcast_to(widened, means.shape))
            counted = (x * self.inner.expect(key) for key, x in natural.items() if not isinstance(key, DeviationOf))
            left_out = self._by_state(widened * means) - sum(map(self._by_state, counted))
            return {**natural, IndicatorOf(self.name): left_out}

        return tilt


@dataclass(frozen=True, kw_only=True)
class GridMixtureFactor(MixtureFactor):
    """s is a number on a grid that moves, so a statistic is a function of s times one of x, averaged over the grid.

    Deviations are from the mean over the whole grid.
    """

    role = "grid"

    @property
    def grid(self) -> GridFactor:
        assert isinstance(grid := self.mixing, GridFactor)
        return grid

    @property
    def probabilities(self) -> Array:
        return self.grid.arrays["p"]

    @property
    def is_resolved(self) -> bool:
        return self.grid.is_resolved and self.is_well_conditioned

    @property
    def is_well_conditioned(self) -> bool:
        """The grid reaches scales so near 0 that rounding spoils the inner block there, but they carry no weight."""
        return self.inner.take(GRID, np.flatnonzero(self.probabilities > 1e-4)).is_well_conditioned

    def _is_of_grid(self, statistic: Statistic) -> bool:
        return statistic == ValueOf(self.name) or (len(statistic) == 1 and statistic.name in self.grid.patterns)

    def _split(self, statistic: Statistic, free: Array) -> tuple[Array, Statistic]:
        """The grid's part of a statistic, tabulated, and the inner block's."""
        if statistic.name in self.grid.patterns:
            return self.grid.tabulated(statistic.name, free), Statistic.spelled(statistic[1:])
        return np.ones(POINTS), statistic

    def updated(self, natural: Natural) -> Self:
        alone: Natural = {key: value for key, value in natural.items() if self._is_of_grid(key)}
        anchored = inner = self.inner
        if isinstance(inner, GaussianFactor):
            anchored = inner.at({name: self.expect(ValueOf(name)) for name in self.orders})

        def log_density(free: Array) -> Array:
            nonlocal inner
            given: dict[Statistic, Any] = defaultdict(float)
            for key in (key for key in natural if key not in alone):
                weights, statistic = self._split(key, free)
                given[statistic] = given[statistic] + np.multiply.outer(weights, natural[key])
            inner = anchored.updated(given)
            return self.grid.log_density(alone, free) + self._by_state(inner.log_normaliser(given, anchored))

        grid = self.grid.fitted(log_density)
        return self._of(grid, inner)

    def _expected_statistic(self, statistic: Statistic) -> Array:
        if self._is_of_grid(statistic):
            return self.grid.expect(statistic)
        weights, own = self._split(statistic, self.grid.arrays["free"])
        by_point = self.inner.expect(own) if isinstance(own, ValueOf) else self.inner.about(self, own)
        return np.asarray(np.tensordot(self.probabilities * weights, by_point, 1))

    def _draw_states(self, rng: np.random.Generator, n: int) -> tuple[Array, Array]:
        points = self.grid.draw_points(rng, n)
        return points, self.grid.drawn_at(points, rng)

    def tilter(self, name: str) -> Tilter | None:
        """A variable's tilter. Of the inner factors, only a Gaussian is tilted alike at every point."""
        if name == self.name:
            return self.grid.tilter(name)
        return self.inner.tilter(name) if isinstance(self.inner, GaussianFactor) else None

    def coordinates(self) -> dict[str, Array]:
        return {}
