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
