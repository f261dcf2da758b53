"""Symmetric matrices that are packed: only the lower triangle is kept, row by row, on the last axis."""

import math
from functools import cache

import numpy as np

from ppl.numerics.arrays import Array, spread_to
from ppl.numerics.dense import plain
from ppl.numerics.linalg import compact
from ppl.thresholds import thresholds


@cache
def places(size: int) -> Array:
    """Give the (size, size) table of where each entry of a matrix lies in its triangle."""
    i, j = np.indices((size, size))
    return np.maximum(i, j) * (np.maximum(i, j) + 1) // 2 + np.minimum(i, j)


def entries_at(array: Array, positions: Array) -> Array:
    """Give `array[..., positions]`. What the leading axes share, they go on sharing."""
    distinct, shape = compact(array, array.ndim - 1), array.shape[:-1] + np.shape(positions)
    if math.prod(distinct.shape[:-1]) * np.size(positions) < thresholds.least_for_kernel:
        return spread_to(distinct.take(positions, -1), shape)
    from ppl.numerics.kernels.sparse import pick_columns

    rows, columns = plain(distinct).reshape(-1, array.shape[-1]), plain(np.ravel(positions), dtype=np.uintp)
    picked = np.empty((len(rows), len(columns)))
    pick_columns(rows, columns, picked)
    return spread_to(picked.reshape(distinct.shape[:-1] + np.shape(positions)), shape)


def pack(matrices: Array) -> Array:
    """Give the triangles of (..., n, n) matrices."""
    size, distinct = matrices.shape[-1], compact(matrices, matrices.ndim - 2)
    triangles = entries_at(distinct.reshape(*distinct.shape[:-2], size * size), np.flatnonzero(np.tri(size)))
    return spread_to(triangles, matrices.shape[:-2] + triangles.shape[-1:])


def unpack(triangles: Array) -> Array:
    """Give the (..., n, n) matrices that have these triangles."""
    return entries_at(triangles, places(math.isqrt(2 * triangles.shape[-1])))


def runs_of(triangles: Array) -> list[Array]:
    """Cut the distinct triangles into runs that stay in cache when they are unpacked."""
    rows = compact(triangles, triangles.ndim - 1).reshape(-1, triangles.shape[-1])
    return np.array_split(rows, 1 + 8 * rows.size // thresholds.tile_entries)


def transformed(triangles: Array, matrix: Array) -> Array:
    """Give the triangle of M S M' for each packed S."""
    result = np.empty(compact(triangles, triangles.ndim - 1).shape)
    for run, out in zip(runs_of(triangles), runs_of(result), strict=True):
        whole = unpack(run)
        out[:] = pack(matrix @ (whole.reshape(-1, len(matrix)) @ matrix.T).reshape(whole.shape))
    return spread_to(result, triangles.shape)
