"""The posterior of discrete chains, by the forward-backward algorithm."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from ppl.blocks.base.factor import Factor, Natural
from ppl.blocks.base.marginals import Discrete, Marginal
from ppl.ir.functions import log
from ppl.ir.statistics import ENTROPY, LOG_NORMALISER, IndicatorOf, Statistic
from ppl.numerics.arrays import Array, spread_to
from ppl.numerics.linalg import compact
from ppl.numerics.sequences import Sequences
from ppl.numerics.softmax import one_hot
from ppl.numerics.trellis import Trellis


@dataclass(frozen=True, kw_only=True)
class DiscreteChainFactor(Factor):
    """The posterior of discrete chains. In the statistic `IndicatorOf(a, b)`, either may be a previous value.

    Arrays run over the members, the rows, and then the joint state, or the previous one and that. "pairs" has just one
    row, their sum, unless the "moves" differ between rows.
    """

    sequences: Sequences
    states: Mapping[str, int]
    lagged: Mapping[str, str]
    """The name of each variable's previous value."""
    binary: frozenset[str] = frozenset()

    @property
    def _rows(self) -> tuple[int, ...]:
        return (*self.shape, len(self.sequences))

    @property
    def _count(self) -> int:
        """The number of joint states."""
        return math.prod(self.states.values())

    def _is_pair(self, names: Sequence[str]) -> bool:
        """Say whether any of these names is that of a previous value."""
        return not set(names) <= self.states.keys()

    def _names(self, names: Sequence[str]) -> list[str]:
        """The variables of the smallest table that holds these."""
        return [*(self.lagged.values() if self._is_pair(names) else ()), *self.states]

    def _joint(self, natural: Natural, names: list[str]) -> Array:
        """The sum of the natural parameters that belong in a table, with an axis for each of its variables."""
        lead, tables = len(self._rows), []
        for (_, *own), table in natural.items():
            if self._names(own) == names:
                order = [lead + own.index(name) for name in names if name in own]
                table = compact(np.asarray(table), lead).transpose(*range(lead), *order)
                tables.append(table[(..., *(slice(None) if name in own else None for name in names))])
        return reduce(np.add, tables) if tables else np.zeros((1,) * (lead + len(names)))

    def updated(self, natural: Natural) -> DiscreteChainFactor:
        unary = spread_to(self._joint(natural, list(self.states)), (*self._rows, *self.states.values()))
        return self._solved(unary.reshape(*self._rows, self._count), self._moves(natural))

    def _moves(self, natural: Natural) -> Array:
        """Give the log weights of the transitions: one table, or one for each row."""
        sizes, lead = tuple(self.states.values()), len(self._rows)
        moves = self._joint(natural, [*self.lagged.values(), *self.states])
        moves = spread_to(moves, moves.shape[:lead] + 2 * sizes).reshape(*moves.shape[:lead], self._count, self._count)
        return spread_to(moves, self.shape + moves.shape[-3:])

    def _solved(self, unary: Array, moves: Array) -> DiscreteChainFactor:
        trellis = self._trellis(unary, moves)
        smoothed = trellis.smoothed(each_row=moves.shape[-3] > 1)
        return self.having(
            unary=self._by_row(trellis.unary),
            moves=moves,
            p=self._by_row(smoothed.p),
            pairs=smoothed.pairs.reshape(self.shape + smoothed.pairs.shape[1:]),
            log_normaliser=smoothed.log_normaliser.reshape(self._rows),
        )

    def _trellis(self, unary: Array, moves: Array) -> Trellis:
        chains, shared = math.prod(self.shape), compact(moves, len(self.shape))
        is_shared = shared.size == math.prod(moves.shape[-3:])
        moves = shared.reshape(1, *moves.shape[-3:]) if is_shared else moves.reshape(chains, *moves.shape[-3:])
        unary = np.moveaxis(unary, -1, 0).reshape(self._count, chains, len(self.sequences))
        return Trellis(self.sequences, np.require(unary, float, ["C", "W"]), np.require(moves, float, ["C", "W"]))

    def _by_row(self, table: Array) -> Array:
        """A view of one of the trellis's tables, with the states last."""
        return np.moveaxis(table.reshape(self._count, *self._rows), 0, -1)

    @cached_property
    def _paths(self) -> Trellis:
        if "unary" in self.arrays:
            return self._trellis(self.arrays["unary"], self.arrays["moves"])
        return self._trellis(log(self.arrays["p"]), np.broadcast_to(0.0, (*self.shape, 1, self._count, self._count)))

    def _pairs(self, each_row: bool) -> Array:
        if "pairs" not in self.arrays:
            p = self.arrays["p"]
            before = p.take(self.sequences.previous, -2) * self.sequences.follows[:, None]
            return before[..., None] * p[..., None, :] if each_row else (before.swapaxes(-1, -2) @ p)[..., None, :, :]
        if each_row and self.arrays["pairs"].shape[-3] != len(self.sequences):
            return self._paths.smoothed(each_row).pairs.reshape(*self._rows, self._count, self._count)
        return self.arrays["pairs"]

    def _margin(self, table: Array, names: Sequence[str]) -> Array:
        """A table over joint states, summed down to some of its variables."""
        every, lead = self._names(names), table.shape[: len(self._rows)]
        unfolded = table.reshape(lead + tuple(self.states.values()) * (len(every) // len(self.states)))
        return np.einsum(unfolded, [..., *range(len(every))], [..., *map(every.index, names)])

    def _paired(self, names: Sequence[str], each_row: bool) -> Array:
        """Give the joint probabilities of some values and previous values. They may be summed over the rows."""
        return self._margin(self._pairs(each_row), names)

    def _filtered(self) -> Array:
        """Give the probabilities of each row's joint states, given the rows up to it."""
        return self._by_row(self._paths.filtered())

    def _entropy(self, each_sequence: bool) -> Array:
        """The log normaliser less the mean log weight."""
        if "unary" not in self.arrays:
            return self.sequences.totals(self.arrays["log_normaliser"]) if each_sequence else np.zeros(self.shape)
        rows = "t" if each_sequence else ""
        unary = np.einsum(f"...ts,...ts->...{rows}", self.arrays["p"], self.arrays["unary"])
        moves = np.einsum(f"...tij,...tij->...{rows}", self._pairs(each_sequence), self.arrays["moves"])
        if each_sequence:
            return self.sequences.totals(self.arrays["log_normaliser"] - unary - moves)
        return self.arrays["log_normaliser"].sum(-1) - unary - moves

    def compute(self, statistic: Statistic) -> Array:
        if statistic == LOG_NORMALISER:
            return self.sequences.totals(self.arrays["log_normaliser"])
        if statistic == ENTROPY:
            return self._entropy(each_sequence=self.sequences.owners is not None)
        names = statistic.variables
        return self._paired(names, each_row=True) if self._is_pair(names) else self._margin(self.arrays["p"], names)

    def expect(self, statistic: Statistic, summed: tuple[int, ...] = ()) -> Array:
        """Pairs that are summed over the rows are never built row by row."""
        if len(self.shape) in summed and statistic == ENTROPY:
            return self._entropy(each_sequence=False)[..., None].sum(summed)
        if len(self.shape) in summed and self._is_pair(statistic.variables):
            return self._paired(statistic.variables, each_row=False).sum(summed)
        return super().expect(statistic, summed=summed)

    def at(self, values: Mapping[str, Array]) -> DiscreteChainFactor:
        codes = [spread_to(values[name], self._rows).astype(np.intp) for name in self.states]
        joint = np.ravel_multi_index(codes, tuple(self.states.values()))
        p = one_hot(joint, self._count)
        return self.having(p=p, log_normaliser=np.broadcast_to(0.0, self._rows))

    def at_steps(self, plate: str, rows: Array, axis_of: Mapping[str, int]) -> Factor:
        """A sequence now starts from its filtered probabilities, which sum up the earlier steps."""
        if plate in self.batch_axes:
            return self.take(plate, rows)
        later = replace(self, sequences=self.sequences.at(rows))
        if "unary" not in self.arrays:
            return later.having(p=self.arrays["p"].take(rows, -2), log_normaliser=np.broadcast_to(0.0, later._rows))
        filtered, moves = log(self._filtered().take(rows, -2)), self.arrays["moves"]
        unary = np.where(later.sequences.follows[:, None], self.arrays["unary"].take(rows, -2), filtered)
        return later._solved(unary, moves.take(rows, -3) if moves.shape[-3] > 1 else moves)

    def _values(self, joint: Array) -> dict[str, Array]:
        codes = np.unravel_index(joint.ravel(), tuple(self.states.values()))
        return {name: own.reshape(joint.shape[:-2] + self._rows) for name, own in zip(self.states, codes, strict=True)}

    def draw(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        return self._values(self._paths.draw(rng, n))

    def modes(self) -> dict[str, Array]:
        return self._values(self._paths.best_path())

    def marginal(self, name: str) -> Marginal:
        return Discrete(self.expect(IndicatorOf(name)), name in self.binary)

    def path(self, name: str) -> Array:
        """The variable's states in the most probable sequence."""
        return self.modes()[name]

    def filtered(self, name: str) -> Marginal:
        """Each step given what is seen up to it."""
        return Discrete(self._margin(self._filtered(), [name]), name in self.binary)
