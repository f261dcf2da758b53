"""The joint posterior of discrete variables, by variable elimination. For one variable that is a softmax."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from ppl.blocks.base.factor import Factor, Natural
from ppl.blocks.base.marginals import Discrete, Marginal
from ppl.distributions import Categorical
from ppl.distributions.constraints import SIMPLEX
from ppl.distributions.transforms import unconstrain
from ppl.ir.statistics import ENTROPY, LOG_NORMALISER, IndicatorOf, Statistic
from ppl.numerics.arrays import Array, spread_to
from ppl.numerics.softmax import cross_entropy, one_hot, softmax, softmax_with_entropy


@dataclass(frozen=True, kw_only=True)
class EnumeratedFactor(Factor):
    """A discrete posterior, as a table for each variable given those of its clique that are eliminated later.

    The statistic IndicatorOf(a, b) is the indicator of a's state and b's.
    """

    states: Mapping[str, int]
    """The number of states of each variable, in the order of elimination."""
    cliques: Mapping[str, tuple[str, ...]]
    """Each starts with its own variable, and goes on in the order of elimination."""
    binary: frozenset[str] = frozenset()
    _shortcuts: dict[Statistic, Callable[[], Array]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )
    """The solve that made this factor may leave a quicker way to a statistic."""

    def _aligned(self, table: Array, names: Sequence[str], clique: Sequence[str]) -> Array:
        """A table over `names`, with an axis for each variable of a clique."""
        lead = len(self.shape)
        order = [lead + names.index(name) for name in clique if name in names]
        table = table.transpose(*range(lead), *order)
        return table[(..., *(slice(None) if name in names else None for name in clique))]

    def _first(self, names: Sequence[str]) -> str:
        return next(name for name in self.states if name in names)

    def updated(self, natural: Natural) -> EnumeratedFactor:
        pending = [(statistic.variables, np.asarray(table)) for statistic, table in natural.items()]
        arrays, log_normaliser = {}, []
        for name, clique in self.cliques.items():
            tables = [self._aligned(table, names, clique) for names, table in pending if name in names]
            pending = [(names, table) for names, table in pending if name not in names]
            shape = self.shape + tuple(self.states[member] for member in clique)
            logits = spread_to(reduce(np.add, tables) if tables else 0.0, shape)
            arrays[f"p {name}"], message, entropy = softmax_with_entropy(logits, len(self.shape))
            if clique[1:]:
                pending.append((clique[1:], message))
            else:
                log_normaliser.append(message)
        factor = self.having(**arrays, log_normaliser=reduce(np.add, log_normaliser))
        if len(self.cliques) == 1:
            factor._shortcuts[ENTROPY] = entropy
        return factor

    def compute(self, statistic: Statistic) -> Array:
        if statistic == LOG_NORMALISER:
            return self.arrays["log_normaliser"]
        if statistic in self._shortcuts:
            return self._shortcuts[statistic]()
        if statistic == ENTROPY:
            pairs = ((self.expect(IndicatorOf(*c)), self.arrays[f"p {name}"]) for name, c in self.cliques.items())
            return reduce(np.add, (cross_entropy(joint, given, len(self.shape)) for joint, given in pairs))
        names = statistic.variables
        clique = self.cliques[self._first(names)]
        if names == clique:
            conditional = self.arrays[f"p {clique[0]}"]
            return (
                conditional * self._aligned(self.expect(IndicatorOf(*clique[1:])), clique[1:], clique)
                if clique[1:]
                else conditional
            )
        labels = [clique.index(name) for name in names]
        return np.einsum(self.expect(IndicatorOf(*clique)), [..., *range(len(clique))], [..., *labels])

    def at(self, values: Mapping[str, Array]) -> EnumeratedFactor:
        return self.independent({name: one_hot(values[name], size) for name, size in self.states.items()})

    def independent(self, probabilities: Mapping[str, Array]) -> EnumeratedFactor:
        """The factor in which the variables are independent, with these probabilities."""
        arrays = {}
        for name, clique in self.cliques.items():
            table = spread_to(probabilities[name], (*self.shape, self.states[name]))
            shape = self.shape + tuple(self.states[member] for member in clique)
            arrays[f"p {name}"] = spread_to(self._aligned(table, [name], clique), shape)
        return self.having(**arrays, log_normaliser=np.broadcast_to(0.0, self.shape))

    def arrays_from_marginals(self, marginal: Callable[[tuple[str, ...]], Array]) -> dict[str, Array]:
        arrays = {"log_normaliser": np.broadcast_to(0.0, self.shape)}
        for name, clique in self.cliques.items():
            table = marginal(clique)
            totals = table.sum(len(self.shape), keepdims=True)
            table += totals == 0
            table /= np.where(totals == 0, self.states[name], totals)
            arrays[f"p {name}"] = table
        return arrays

    def _given(self, name: str, table: Array, chosen: Mapping[str, Array]) -> Array:
        """A clique's table at the states chosen for the rest of the clique. Those have one more leading axis."""
        table = np.moveaxis(table, len(self.shape), -1)
        return table[(*np.indices(self.shape, sparse=True), *(chosen[other] for other in self.cliques[name][1:]))]

    def draw(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        drawn: dict[str, Array] = {}
        for name in reversed(list(self.states)):
            table = self._given(name, self.arrays[f"p {name}"], drawn)
            drawn[name] = Categorical.draw(rng, np.broadcast_to(table, (n, *self.shape, self.states[name])))
        return drawn

    def modes(self) -> dict[str, Array]:
        best = {name: self.arrays[f"p {name}"] for name in self.states}
        for name, clique in self.cliques.items():
            if clique[1:]:
                message = self._aligned(best[name].max(len(self.shape)), clique[1:], self.cliques[clique[1]])
                best[clique[1]] = best[clique[1]] * message
        chosen: dict[str, Array] = {}
        for name in reversed(list(self.states)):
            chosen[name] = self._given(name, best[name], chosen).argmax(-1)
        return chosen

    def coordinates(self) -> dict[str, Array]:
        return {name: unconstrain(self.arrays[f"p {name}"], SIMPLEX) for name in self.states}

    def moved(self, coordinates: Mapping[str, Array]) -> EnumeratedFactor:
        tables = {f"p {name}": softmax(logits, len(self.shape))[0] for name, logits in coordinates.items()}
        return self.having(**{**self.arrays, **tables})

    def marginal(self, name: str) -> Marginal:
        return Discrete(self.expect(IndicatorOf(name)), name in self.binary)

    def restricted(self, name: str) -> EnumeratedFactor:
        alone = replace(self, states={name: self.states[name]}, cliques={name: (name,)})
        return alone.independent({name: self.expect(IndicatorOf(name))})
