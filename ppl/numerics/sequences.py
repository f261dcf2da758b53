"""The rows of a plate as sequences, which may be interleaved."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl.numerics.arrays import Array
from ppl.numerics.sparse import sum_into


@dataclass(frozen=True, eq=False)
class Sequences:
    """`Sequences` says which row of a plate follows which."""

    previous: Array
    """Each row's entry is the row before it, or itself at a first step."""
    owners: Array | None = None
    """Each row's entry is its sequence. It is given only where each sequence needs totals of its own."""
    count: int = 1

    def __len__(self) -> int:
        return len(self.previous)

    @cached_property
    def follows(self) -> Array:
        """Say whether each row has one before it."""
        return self.previous != np.arange(len(self))

    @cached_property
    def last(self) -> Array:
        """List the rows that end a sequence."""
        return np.flatnonzero(np.bincount(self.previous[self.follows], minlength=len(self)) == 0)

    @cached_property
    def lengths(self) -> Array:
        return self.totals(np.ones(len(self)))

    @cached_property
    def positions(self) -> tuple[Array, Array]:
        """The first row of each row's sequence, and how many rows come before it there."""
        first, depth = self.previous, self.follows.astype(np.intp)
        while (first != first[first]).any():
            first, depth = first[first], depth + depth[first]
        return first, depth

    def by_position(self, rows: Array) -> list[Array]:
        """The rows in groups: those that come earliest in their sequences, those that come next, and so on."""
        depth = self.positions[1][rows]
        order = np.argsort(depth, kind="stable")
        return np.split(rows[order], np.flatnonzero(np.diff(depth[order])) + 1) if len(rows) else []

    def up_to_last(self, marked: Array) -> Array:
        """Whether each row is marked, or comes before a marked one in its sequence. Rows are the last axis."""
        (first, depth), (*lead, rows) = self.positions, np.nonzero(marked)
        deepest = np.full(marked.shape, -1)
        np.maximum.at(deepest, (*lead, first[rows]), depth[rows])
        return np.asarray(depth <= deepest[..., first])

    def at(self, rows: Array) -> Sequences:
        """Some of the rows, in order. One whose previous row is left out starts a sequence."""
        previous = np.searchsorted(rows, self.previous[rows])
        previous = np.where(rows[previous] == self.previous[rows], previous, np.arange(len(rows)))
        return Sequences(previous, None if self.owners is None else self.owners[rows], self.count)

    def repeated(self, times: int) -> Sequences:
        """Give the sequences of all the rows laid end to end so many times."""
        previous = np.add.outer(len(self) * np.arange(times), self.previous).ravel()
        return Sequences(previous, None if self.owners is None else np.tile(self.owners, times), self.count)

    def totals(self, values: Array) -> Array:
        """Sum the last axis, which runs over rows: within each sequence if there are `owners`."""
        if self.owners is None:
            return values.sum(-1)
        lead: list[Array] = list(np.indices(values.shape, sparse=True))[:-1]
        return sum_into((*values.shape[:-1], self.count), (*lead, self.owners), values)
