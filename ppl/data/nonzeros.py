"""A matrix of counts that are mostly zeros, kept as its other cells."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ppl.data.labels import Array
from ppl.distributions.constraints import COUNT, COUNTS
from ppl.graph.limits import check_room
from ppl.graph.model import Variable


@dataclass(frozen=True, eq=False)
class Nonzeros:
    """A matrix of counts as its nonzero cells. Only `np.asarray` makes it dense."""

    matrix: sparse.csr_array
    ndim = 2

    @staticmethod
    def of(counts: Any) -> Nonzeros:
        """Read a sparse or a dense matrix, in an order that does not depend on which it was."""
        if isinstance(counts, Nonzeros):
            return counts
        matrix = sparse.csr_array(counts.astype(np.float64, copy=sparse.issparse(counts)))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return Nonzeros(matrix)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.matrix.shape))

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def counts(self) -> Array:
        return np.asarray(self.matrix.data)

    @cached_property
    def rows(self) -> Array:
        return np.repeat(np.arange(self.shape[0]), np.diff(self.matrix.indptr))

    @cached_property
    def columns(self) -> Array:
        return np.asarray(self.matrix.indices, np.intp)

    def take(self, members: Array, axis: int) -> Nonzeros:
        return Nonzeros(self.matrix[:, members] if axis else self.matrix[members])

    def sum(self, axes: tuple[int, ...]) -> Array:
        return np.asarray(self.matrix.sum(*axes) if axes else self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        what = f"The sparse counts, with all {self.shape[0]:,} x {self.shape[1]:,} of their cells,"
        check_room(what, self.size, "This reads the zeros too, so give it fewer rows.")
        return np.asarray(self.matrix.toarray(), dtype)


def is_count_matrix(variable: Variable) -> bool:
    counts = variable.distribution is not None and variable.distribution.support in (COUNT, COUNTS)
    return counts and variable.kind == "observed" and len(variable.axes) == 2 and variable.first is None


def is_mostly_zeros(nonzeros: int, size: int) -> bool:
    return 2 * nonzeros < size


def as_stored(variable: Variable, array: Array | Nonzeros) -> Array | Nonzeros:
    """Choose the sparse or the dense form by the values alone, so that both inputs give one fit. Gaps are dense."""
    if is_count_matrix(variable):
        cells = array.counts if isinstance(array, Nonzeros) else array
        if is_mostly_zeros(int(np.count_nonzero(cells)), array.size) and not np.isnan(cells.min(initial=0)):
            return Nonzeros.of(array)
    return np.asarray(array)
