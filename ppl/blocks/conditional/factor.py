"""q(z) q(x | z): a selector, and an inner factor with a copy for each of its states."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from ppl.blocks.base.composite import Composite
from ppl.blocks.base.factor import Factor, Natural
from ppl.blocks.base.marginals import Marginal, Mixture
from ppl.ir.statistics import ENTROPY, IndicatorOf, Statistic
from ppl.numerics.arrays import Array, summed_to
from ppl.numerics.categories import FEW_STATES


@dataclass(frozen=True, kw_only=True)
class ConditionalFactor(Composite):
    """The inner factor's statistics are given the state."""

    name: str
    """The selector's."""
    orders: Mapping[str, tuple[int, ...]]
    """For each inner variable, the transposition that takes it from the selector's axes first to its own order."""

    @property
    def probabilities(self) -> Array:
        return self.parts["selector"].expect(IndicatorOf(self.name))

    def updated(self, natural: Natural) -> ConditionalFactor:
        return self.solved_by(lambda inner, given_state: inner.updated(given_state), natural)

    def solved_by(self, solve: Callable[[Factor, Natural], Factor], natural: Natural) -> ConditionalFactor:
        """The inner factor is solved in every state, and each state is weighed by the height that it reaches."""
        given_state = {key: value for key, value in natural.items() if not isinstance(key, IndicatorOf)}
        inner = solve(self.parts["inner"], given_state)
        evidence = summed_to(inner.log_normaliser(given_state, self.parts["inner"]), len(self.shape) + 1)
        logits: Natural = {IndicatorOf(self.name): natural.get(IndicatorOf(self.name), 0.0) + evidence}
        return self.of(selector=self.parts["selector"].updated(logits), inner=inner)

    def compute(self, statistic: Statistic) -> Array:
        if statistic != ENTROPY:
            return self.parts["selector" if isinstance(statistic, IndicatorOf) else "inner"].expect(statistic)
        given_state = summed_to(self.parts["inner"].expect(ENTROPY), len(self.shape) + 1)
        return self.parts["selector"].expect(ENTROPY) + np.einsum("...k,...k->...", self.probabilities, given_state)

    def at(self, values: Mapping[str, Array]) -> ConditionalFactor:
        widened = {
            name: np.expand_dims(np.transpose(values[name], np.argsort(order)), len(self.shape))
            for name, order in self.orders.items()
        }
        return self.of(selector=self.parts["selector"].at(values), inner=self.parts["inner"].at(widened))

    def without(self, names: Collection[str]) -> ConditionalFactor | None:
        inner = None if self.name in names else self.parts["inner"].without(names)
        return self.of(selector=self.parts["selector"], inner=inner) if inner else None

    def _chosen(self, name: str, array: Array, states: Array) -> Array:
        """An inner variable at the chosen states. Both may have draws first."""
        lead = states.ndim - len(self.shape)
        picks = states.reshape(states.shape + (1,) * (array.ndim - states.ndim))
        chosen = np.take_along_axis(array, picks, states.ndim).squeeze(states.ndim)
        return chosen.transpose((*range(lead), *(lead + axis for axis in self.orders[name])))

    def draw(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        drawn, inner = self.parts["selector"].draw(rng, n), self.parts["inner"]
        if not self.shape and inner.shape[0] > FEW_STATES:  # only the chosen states are drawn, each as a copy
            chosen = inner.take(inner.batch_axes[0], drawn[self.name]).draw(rng, 1)
            return drawn | {name: self._chosen(name, x[0, :, None], np.zeros(n, np.intp)) for name, x in chosen.items()}
        return drawn | {name: self._chosen(name, x, drawn[self.name]) for name, x in inner.draw(rng, n).items()}

    def modes(self) -> dict[str, Array]:
        """The most probable state, and the mode given it."""
        best, inner = self.parts["selector"].modes(), self.parts["inner"].modes()
        return best | {name: self._chosen(name, mode, np.asarray(best[self.name])) for name, mode in inner.items()}

    def marginal(self, name: str) -> Marginal:
        if name == self.name:
            return self.parts["selector"].marginal(name)
        return Mixture(
            self.parts["inner"].marginal(name), self.probabilities, lambda: self.modes()[name], self.orders[name]
        )
