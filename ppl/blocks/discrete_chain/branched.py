"""A chain with selectors that no transition reads, such as the component of a mixture emission.

Those hang off the chain, and are summed out within each step:

    q(z, c) = q(z) prod_t q(c_t | z_t),  where z has the evidence log sum_c exp(unary[t, z, c])

A step with K states and C choices then costs K² + K C, where their joint chain would cost (K C)².
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ppl.blocks.base.factor import Natural
from ppl.blocks.discrete_chain.factor import DiscreteChainFactor
from ppl.distributions import Categorical
from ppl.ir.functions import log
from ppl.ir.statistics import IndicatorOf, Statistic
from ppl.numerics.arrays import Array
from ppl.numerics.softmax import softmax


@dataclass(frozen=True, kw_only=True)
class BranchedChainFactor(DiscreteChainFactor):
    """A chain whose "moves" and "pairs" run over the `carried` variables alone. Its other arrays run over them all."""

    carried: tuple[str, ...]

    def __post_init__(self) -> None:
        # Files of format 1 hold the transitions between joint states.
        if np.shape(self.arrays.get("moves", 0.0))[-1:] == (self._count,):
            kept, count = self._blank._names(list(self.lagged.values())), self._blank._count
            moves, pairs = (self._margin(self.arrays[key], kept) for key in ("moves", "pairs"))
            moves, pairs = (a.reshape(*a.shape[: len(self._rows)], count, count) for a in (moves, pairs))
            arrays = {**self.arrays, "moves": moves * (count / self._count) ** 2, "pairs": pairs}
            object.__setattr__(self, "arrays", arrays)

    @cached_property
    def _hanging(self) -> list[str]:
        return [name for name in self.states if name not in self.carried]

    @cached_property
    def _blank(self) -> DiscreteChainFactor:
        """A chain of the carried variables alone, with no values."""
        return DiscreteChainFactor(
            batch_axes=self.batch_axes,
            shape=self.shape,
            sequences=self.sequences,
            states={name: self.states[name] for name in self.carried},
            lagged={name: self.lagged[name] for name in self.carried},
        )

    def _apart(self, table: Array) -> Array:
        """Lay out a table over rows and joint states as (hanging states, carried states, rows)."""
        lead, names = len(self._rows), list(self.states)
        order = [lead + names.index(name) for name in (*self._hanging, *self.carried)]
        unfolded = table.reshape(*self._rows, *self.states.values()).transpose(*order, *range(lead))
        return unfolded.reshape(self._count // self._blank._count, self._blank._count, *self._rows)

    def _together(self, given: Array, carried: Array) -> Array:
        """Multiply q(c | z) by a table over rows and z, which gives one over rows and joint states."""
        names = [*self._hanging, *self.carried]
        unfolded = (given * np.moveaxis(carried, -1, 0)).reshape(*(self.states[name] for name in names), *self._rows)
        return self._by_row(unfolded.transpose(*map(names.index, self.states), *range(len(names), unfolded.ndim)))

    @cached_property
    def _within_steps(self) -> tuple[Array, Array]:
        """The table of q(c | z), and the evidence for z."""
        return softmax(self._apart(self.arrays["unary"] if "unary" in self.arrays else log(self.arrays["p"])), 0)

    @cached_property
    def _trunk(self) -> DiscreteChainFactor:
        """The marginal of the carried variables."""
        arrays = {**self.arrays, "p": np.moveaxis(self._apart(self.arrays["p"]).sum(0), 0, -1)}
        if "unary" in arrays:
            arrays["unary"] = np.moveaxis(self._within_steps[1], 0, -1)
        return self._blank.having(**arrays)

    def _moves(self, natural: Natural) -> Array:
        return self._blank._moves({key: table for key, table in natural.items() if self._is_pair(key.variables)})

    def _solved(self, unary: Array, moves: Array) -> BranchedChainFactor:
        given, evidence = softmax(self._apart(unary), 0)
        trunk = self._blank._solved(np.moveaxis(evidence, 0, -1), moves)
        solved = self.having(**{**trunk.arrays, "unary": unary, "p": self._together(given, trunk.arrays["p"])})
        vars(solved)["_trunk"] = trunk
        return solved

    def _pairs(self, each_row: bool) -> Array:
        return self._trunk._pairs(each_row)

    def _paired(self, names: Sequence[str], each_row: bool) -> Array:
        carried = self._blank._names(names)
        if set(names) <= set(carried):
            return self._trunk._paired(names, each_row)
        # Given the carried variables at both steps, what hangs off each step is independent of the other.
        labels = {name: number for number, name in enumerate(self._names(names))}
        own = [*self._hanging, *self.carried]
        given = self._within_steps[0].reshape(*(self.states[name] for name in own), *self._rows)
        operands: list[Any] = [
            *(self._trunk._paired(carried, each_row=True), [..., *map(labels.get, carried)]),
            *(given, [*map(labels.get, own), ...]),
            *(given.take(self.sequences.previous, -1), [*(labels[self.lagged[name]] for name in own), ...]),
            [..., *map(labels.get, names)],
        ]
        return np.einsum(*operands, optimize=True)

    def compute(self, statistic: Statistic) -> Array:
        is_carried = isinstance(statistic, IndicatorOf) and set(statistic.variables) <= set(self.carried)
        return self._trunk.expect(statistic) if is_carried else super().compute(statistic)

    def _filtered(self) -> Array:
        return self._together(self._within_steps[0], self._trunk._filtered())

    def _along(self, table: Array, path: dict[str, Array]) -> Array:
        """Pick a table's entries at the carried states of some paths, and put the hanging states last."""
        codes = np.ravel_multi_index([path[name] for name in self.carried], tuple(self._blank.states.values()))
        return np.moveaxis(table, 0, -1)[(codes, *np.indices(self._rows, sparse=True))]

    def _with_hanging(self, path: dict[str, Array], codes: Array) -> dict[str, Array]:
        own = np.unravel_index(codes.ravel(), [self.states[name] for name in self._hanging])
        return path | {name: each.reshape(codes.shape) for name, each in zip(self._hanging, own, strict=True)}

    def draw(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        path = self._trunk.draw(rng, n)
        return self._with_hanging(path, Categorical.draw(rng, self._along(self._within_steps[0], path)))

    def modes(self) -> dict[str, Array]:
        given, trunk = self._within_steps[0], self._trunk
        if "unary" in self.arrays:
            trunk = trunk.having(
                **{**trunk.arrays, "unary": np.moveaxis(self._apart(self.arrays["unary"]).max(0), 0, -1)}
            )
        path = trunk.modes()
        return self._with_hanging(path, self._along(given, path).argmax(-1))
