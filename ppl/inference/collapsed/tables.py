"""Where the collapsed tables, and their totals, lie in one flat array of counts."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ppl.conjugacy.collapse import Collapse
from ppl.ir.bindings import Environment
from ppl.numerics.arrays import Array


@dataclass(frozen=True)
class Region:
    """A table; or, without the table's last axis, its totals."""

    block: str
    name: str
    is_totals: bool
    shape: tuple[int, ...]
    inner: int | None
    """The axis that is stored last, so that a selector's states lie side by side."""
    start: int

    def view(self, counts: Array) -> Array:
        """The table's cells, with the axes in their declared order."""
        order = sorted(range(len(self.shape)), key=lambda axis: axis == self.inner)
        cells = counts[self.start : self.start + math.prod(self.shape)]
        return cells.reshape([self.shape[axis] for axis in order]).transpose(np.argsort(order))

    def starts(self, codes: Sequence[Array | int]) -> Array:
        """Where the cells at these subscripts are, for the first state along the inner axis."""
        position = np.zeros((), np.intp)
        for axis, size in enumerate(self.shape):
            position = position if axis == self.inner else position * size + codes[axis]
        return self.start + position * (1 if self.inner is None else self.shape[self.inner])


class Tables:
    """Regions with an inner axis come first, below `wide`."""

    def __init__(self, collapse: Collapse, data: Environment) -> None:
        wanted = []
        for block in collapse.tables:
            (table,), counts = block.unknowns, collapse.counts(block)
            shape = tuple(data.size(axis.plate) for axis in table.axes)
            inner = next(count.position(group.inner) for group, count in counts)
            wanted.append((block.name, table.name, False, shape, inner))
            # A total that is the same whatever the states are cancels.
            if any(not at.axes.isdisjoint(c.states.values()) for _, c in counts for at in (c.amount, *c.table.at[:-1])):
                wanted.append((block.name, table.name, True, shape[:-1], None if inner == len(shape) - 1 else inner))
        self.regions: list[Region] = []
        self.size = self.wide = 0
        for block_name, name, is_totals, shape, inner in sorted(wanted, key=lambda region: region[-1] is None):
            self.regions.append(Region(block_name, name, is_totals, shape, inner, self.size))
            self.size += math.prod(shape)
            self.wide = self.wide if inner is None else self.size

    def flat(self, tables: Mapping[str, Array]) -> Array:
        counts = np.empty(self.size)
        for region in self.regions:
            region.view(counts)[...] = tables[region.block].sum(-1) if region.is_totals else tables[region.block]
        return counts

    def named(self, counts: Array) -> dict[str, Array]:
        return {region.block: region.view(counts) for region in self.regions if not region.is_totals}
