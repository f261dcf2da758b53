"""Gaussians with a sparse precision matrix, many at once (Rue and Held, 2005, chapter 2).

The last axis of each array of numbers runs over the Gaussians, which all have one pattern of nonzeros.
"""

from __future__ import annotations

import math
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ppl.numerics.arrays import Array


@dataclass(frozen=True)
class SparsityPattern:
    """The lower triangle of a Cholesky factor, in compressed columns, after a reordering that keeps it sparse."""

    position: Array
    """The place of each variable in the order of elimination."""
    starts: Array
    rows: Array

    @staticmethod
    def of(size: int, left: Array, right: Array, most_flops: float) -> SparsityPattern | None:
        """Analyse a matrix with nonzeros at (`left`, `right`). The result is `None` if factorising costs too much."""
        ties = sparse.csr_array((np.ones(len(left)), (left, right)), (size, size))
        ties = sparse.csr_array(ties + ties.T + sparse.eye_array(size))
        order = _elimination_order(ties)
        upper = sparse.triu(ties[order][:, order], format="csr")
        # What is left of a column, once it is eliminated, fills in the column of its first remaining row.
        pending = [set(own.tolist()) for own in np.split(upper.indices, upper.indptr[1:-1])]
        columns, flops = [], 0
        for own in pending:
            columns.append(column := sorted(own))
            if len(column) > 1:
                pending[column[1]].update(column[1:])
            if (flops := flops + len(column) ** 2) > most_flops:
                return None
        starts = np.cumsum([0, *map(len, columns)])
        return SparsityPattern(np.argsort(order), starts, np.concatenate(columns).astype(np.intp))

    @cached_property
    def columns(self) -> Array:
        return np.repeat(np.arange(len(self.position)), np.diff(self.starts))

    @cached_property
    def diagonal(self) -> Array:
        """Where each variable's diagonal entry is kept."""
        return np.asarray(self.starts[self.position])

    @property
    def flops(self) -> float:
        return float((np.diff(self.starts) ** 2).sum())

    def places(self, left: Array, right: Array) -> Array:
        """Where the entry of each pair of variables is kept."""
        a, b, size = self.position[left], self.position[right], len(self.position)
        return np.searchsorted(self.columns * size + self.rows, np.minimum(a, b) * size + np.maximum(a, b))


def _elimination_order(ties: Any) -> Array:
    """Minimum degree, from SuperLU. Variables that are tied to very many would slow it, and go last anyway."""
    from scipy.sparse.linalg import spilu

    degrees = np.diff(ties.indptr)
    is_dense = degrees > 10 * math.sqrt(len(degrees))
    if not len(others := np.flatnonzero(~is_dense)):
        return np.arange(len(degrees))
    dominant = sparse.csc_matrix(ties[others][:, others].sign() + sparse.diags_array(2.0 * degrees[others]))
    incomplete = spilu(dominant, 1.0, 1.0, permc_spec="MMD_AT_PLUS_A", options={"SymmetricMode": True})
    return np.concatenate([others[np.argsort(incomplete.perm_c)], np.flatnonzero(is_dense)])


class SparseCholesky:
    """The factors of precision matrices S + U U', where S is sparse and U has a few dense columns.

    U is applied by the Woodbury identity. A matrix that is not positive definite has NaN for its log determinant.
    """

    def __init__(self, pattern: SparsityPattern, values: Array, dense: Array) -> None:
        """`values` holds S, with shape (nonzeros, count), and `dense` holds U, with shape (columns, size, count)."""
        from ppl.numerics.kernels import sparse_cholesky as kernels

        self._pattern, self._kernels, self._factors = pattern, kernels, np.array(values, order="C")
        kernels.factorise(pattern.starts, pattern.rows, self._factors)
        self._pivots = self._factors[pattern.starts[:-1]]
        self.log_determinant = np.log(self._pivots).sum(0)
        # Each column in turn takes v v' from the inverse, with v = C u / sqrt(1 + u' C u) for the inverse C so far.
        self._downdates: list[tuple[Array, Array, Array]] = []
        for column in dense:
            solved = self.solve(column)
            gain = 1 + (column * solved).sum(0)
            self._downdates.append((column, solved / np.sqrt(gain), np.sqrt(gain)))
            self.log_determinant += np.log(gain)

    def solve(self, sides: Array) -> Array:
        """Multiply vectors of shape (size, count) by the covariance."""
        ordered = np.empty(self._pivots.shape)
        ordered[self._pattern.position] = sides
        self._kernels.substitute(self._pattern.starts, self._pattern.rows, self._factors, ordered, True)
        solved = self._backwards(ordered / self._pivots)
        return solved - sum(v * (v * sides).sum(0) for _, v, _ in self._downdates)

    def covariances(self) -> Array:
        """The entries of the covariance that lie on the pattern."""
        pattern, inverse = self._pattern, np.zeros(self._factors.shape)
        self._kernels.invert(pattern.starts, pattern.rows, self._factors, inverse)
        for _, v, _ in self._downdates:
            ordered = v[np.argsort(pattern.position)]
            inverse -= ordered[pattern.rows] * ordered[pattern.columns]
        return inverse

    def draw(self, rng: np.random.Generator) -> Array:
        """One draw of each Gaussian about 0. A dense column acts on it as a noisy observation would."""
        drawn = self._backwards(rng.standard_normal(self._pivots.shape) / np.sqrt(self._pivots))
        for column, v, root in self._downdates:
            drawn -= v / root * ((column * drawn).sum(0) + rng.standard_normal(root.shape))
        return drawn

    def take(self, chosen: Array) -> SparseCholesky:
        """The factors of some of the Gaussians, which may repeat."""
        some = copy(self)
        some._factors, some._pivots = self._factors.take(chosen, 1), self._pivots.take(chosen, 1)
        some._downdates = [(u[:, chosen], v[:, chosen], root[chosen]) for u, v, root in self._downdates]
        some.log_determinant = self.log_determinant[chosen]
        return some

    def _backwards(self, ordered: Array) -> Array:
        self._kernels.substitute(self._pattern.starts, self._pattern.rows, self._factors, ordered, False)
        return np.asarray(ordered[self._pattern.position])
