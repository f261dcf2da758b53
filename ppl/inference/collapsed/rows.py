"""The rows of a group of selectors, as the kernel reads them: their options, and each option's entries."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.blocks.base.factor import Natural
from ppl.conjugacy.collapse import Count, Group
from ppl.inference.collapsed.tables import Tables
from ppl.ir.bindings import Bindings, Environment
from ppl.ir.evaluate import evaluate
from ppl.ir.functions import LOG_IMPOSSIBLE
from ppl.ir.nodes import Axis, Expr, factors_of, mul
from ppl.ir.rewrite import substitute
from ppl.ir.statistics import Statistic
from ppl.ir.variational import ExpectedStatistic
from ppl.numerics.arrays import Array


class CountedRows:
    """A row is a member of the selectors' plates. An option is a joint state of all of them but the inner one."""

    def __init__(self, group: Group, tables: Tables, evidence: Natural, data: Environment) -> None:
        """`evidence` is the selectors' naturals from the terms that are not counts. It may rule options out."""
        self.group, self.shape, self.wide = group, group.blocks[0].shape(data), tables.wide
        self.sizes = {name: data.size(plate) for name, plate in group.states.items()}
        self.width = self.sizes[group.inner] if group.inner else 1
        outer = [name for name in self.sizes if name != group.inner]
        allowed = np.ones((*self.shape, *(self.sizes[name] for name in outer)), bool)
        for (_, *names), logits in evidence.items():
            if len(names) == 1 and names[0] in outer:
                spread = [self.sizes[name] if name in names else 1 for name in outer]
                possible = np.broadcast_to(logits > LOG_IMPOSSIBLE, (*self.shape, self.sizes[names[0]]))
                allowed &= possible.reshape(*self.shape, *spread)
        self.row, *states = np.nonzero(allowed.reshape(-1, *allowed.shape[len(self.shape) :]))
        self.states = dict(zip(outer, states, strict=True))
        """The states that each option stands for, together with `row`."""
        self.options = np.searchsorted(self.row, np.arange(math.prod(self.shape) + 1))
        self.states_in_all = len(self.row) * self.width
        self.most_states = int(np.diff(self.options).max(initial=1)) * self.width
        self._place(tables, data)

    def _place(self, tables: Tables, data: Environment) -> None:
        """Counts that one option has in the same cell become one entry."""
        from scipy.sparse import coo_array

        found = (entries for count in self.group.counts for entries in self._entries(count, tables, data))
        options, starts, amounts, loads = map(np.concatenate, zip(*found, strict=True))
        owned, held = (
            coo_array((values, (options, starts)), (len(self.row), tables.size)).tocsr() for values in (amounts, loads)
        )
        self.entries, self.starts = owned.indptr.astype(np.uint64), owned.indices.astype(np.uint64)
        self.amounts, self.loads = owned.data, held.data

    def _entries(self, count: Count, tables: Tables, data: Environment) -> Iterator[tuple[Array, ...]]:
        stateless = mul(*(part for part in factors_of(count.amount) if part.axes.isdisjoint(count.states.values())))
        codes = np.argwhere(evaluate(stateless, count.rows, data)).T
        at = _Listed(data, dict(zip(count.rows, codes, strict=True)), codes.shape[1])
        rows = (
            np.ravel_multi_index([at.codes_of(m) for m in count.member], self.shape)
            if self.shape
            else np.zeros(at.length, np.intp)
        )
        lengths = np.diff(self.options)[rows]
        source = np.repeat(np.arange(at.length), lengths)
        options = np.arange(len(source)) + (self.options[rows] - lengths.cumsum() + lengths)[source]
        states = {axis: self.states[name][options] for name, axis in count.states.items() if name in self.states}
        at = _Listed(data, {axis: codes[source] for axis, codes in at.codes.items()} | states, len(source))
        amounts, loads, inner = at.values_of(count.amount), at.values_of(count.load), count.position(self.group.inner)
        cells = [0 if axis == inner else at.codes_of(subscript) for axis, subscript in enumerate(count.table.at)]
        kept = np.flatnonzero(amounts) if not amounts.all() else slice(None)
        for region in (region for region in tables.regions if region.name == count.table.name):
            starts = np.broadcast_to(region.starts(cells), at.length)
            yield options[kept], starts[kept], -amounts[kept] if region.is_totals else amounts[kept], loads[kept]

    def logits(self, evidence: Natural) -> Array:
        """The logits of each option, and of each of its states if they differ. With no evidence there are no rows."""
        total = np.zeros((len(self.row) if evidence else 0, 1))
        for (_, *names), logits in evidence.items():
            table = np.broadcast_to(logits, (*self.shape, *(self.sizes[name] for name in names)))
            table = table.reshape(-1, *table.shape[len(self.shape) :])
            if self.group.inner in names:
                table = np.moveaxis(table, 1 + names.index(self.group.inner), -1)
            picked = table[(self.row, *(self.states[name] for name in names if name in self.states))]
            total = total + picked.reshape(len(self.row), -1)
        return total

    def arguments(self, members: slice = slice(None)) -> tuple[Any, ...]:
        """What the kernels take, after the counts, the state and the logits, for a run of the rows."""
        first, last, _ = members.indices(len(self.options) - 1)
        options, sizes = self.options[first : last + 1].view(np.uint64), map(np.uint64, (self.width, self.wide))
        return options, self.entries, self.starts, self.amounts, self.loads, *sizes, self.most_states

    def marginal(self, r: Array, names: tuple[str, ...]) -> Array:
        """The joint probabilities of these selectors, from those of each option's states."""
        from scipy.sparse import coo_array

        outer, has_inner = [name for name in names if name in self.states], self.group.inner in names
        shape = (len(self.options) - 1, *(self.sizes[name] for name in outer))
        cells = np.ravel_multi_index((self.row, *(self.states[name] for name in outer)), shape)
        adding = coo_array((np.ones(len(cells)), (cells, np.arange(len(cells)))), (math.prod(shape), len(cells)))
        r = r.reshape(len(cells), self.width)
        table = adding.tocsr() @ (r if has_inner else r.sum(1, dtype=float))
        table = table.reshape(*self.shape, *shape[1:], *table.shape[1:])
        return np.moveaxis(table, -1, len(self.shape) + names.index(self.group.inner)) if has_inner else table


@dataclass(frozen=True)
class _Listed:
    """Evaluates expressions at a list of entries, each with a code on every axis, and never on the whole grid."""

    data: Environment
    codes: Mapping[Axis, Array]
    length: int

    # No plate of a model has an empty name.
    ENTRY = Axis("")

    def values_of(self, expr: Expr) -> Array:
        listed = {axis: ExpectedStatistic("", Statistic(axis.key), (self.ENTRY,)) for axis in self.codes}
        codes = {listed[axis].rebuild(()): array for axis, array in self.codes.items()}
        bindings = Bindings(self.data, arrays=codes, sizes={self.ENTRY.plate: self.length})
        return evaluate(substitute(expr, listed), [self.ENTRY], bindings)

    def codes_of(self, expr: Expr) -> Array:
        return self.values_of(expr).astype(np.intp, copy=False)
