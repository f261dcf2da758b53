"""Inverses of many small matrices, with a matrix in each lane.

Each inner loop does four sums at once, which share a load and do not wait for one another. Where fewer than four are
left, the last stands in for those that are lacking.
"""

import math

from ppl.numerics.arrays import Array
from ppl.numerics.kernels.compile import kernel
from ppl.numerics.kernels.lanes import WIDTH, four_from, load, room, spread, store


@kernel
def invert_batch(matrices: Array, inverses: Array, pivots: Array) -> None:
    """Fill `inverses`, and `pivots` with the diagonals of the Cholesky factors. A matrix that has none gives NaN."""
    count, size, _ = matrices.shape
    work = _workspace(size)
    for start in range(0, count, WIDTH):
        lanes = min(WIDTH, count - start)
        for lane in range(lanes):
            for i in range(size):
                for j in range(i + 1):
                    work[i, j, lane] = matrices[start + lane, i, j]
        _invert(work, pivots[start : start + lanes])
        for lane in range(lanes):
            for i in range(size):
                for j in range(i + 1):
                    inverses[start + lane, i, j] = inverses[start + lane, j, i] = work[i, j, lane]


@kernel
def solve_triangles(triangles: Array, vectors: Array, inverses: Array, pivots: Array) -> None:
    """Do as `invert_batch` does for packed matrices, and multiply each of the `vectors` by its inverse in place.

    The `triangles` lie in blocks, each with its lanes on the last axis. The `inverses` have a row for each matrix.
    """
    count, size = vectors.shape
    work, given, solved = _workspace(size), room(size, WIDTH, 0.0), room(size, WIDTH, 0.0)
    for block in range(len(triangles)):
        start, lanes, own = block * WIDTH, min(WIDTH, count - block * WIDTH), triangles[block]
        for i in range(size):
            for j in range(i + 1):
                store(work, (i, j, 0), load(own, (i * (i + 1) // 2 + j, 0)))
            for lane in range(lanes):
                given[i, lane] = vectors[start + lane, i]
        _invert(work, pivots[start : start + lanes])
        for i in range(size):
            total = spread(0.0)
            for j in range(size):
                total += load(work, (max(i, j), min(i, j), 0)) * load(given, (j, 0))
            store(solved, (i, 0), total)
            for lane in range(lanes):
                vectors[start + lane, i], row = solved[i, lane], inverses[start + lane, i * (i + 1) // 2 :]
                for j in range(i + 1):
                    row[j] = work[i, j, lane]


@kernel
def _workspace(size: int) -> Array:
    """Make room for a matrix in each lane. Its upper triangle stays 0."""
    return room(size * (size | 1), WIDTH, 0.0).reshape(size, size | 1, WIDTH)


@kernel
def factorise(work: Array) -> None:
    """Turn lower triangles into Cholesky factors L, with their diagonals inverted."""
    for j in range(len(work)):
        scale = spread(0.0)
        for first in range(j, len(work), 4):
            p, q, r, s = four_from(first, len(work) - 1)
            a, b, c, d = load(work, (p, j, 0)), load(work, (q, j, 0)), load(work, (r, j, 0)), load(work, (s, j, 0))
            for k in range(j):
                x = load(work, (j, k, 0))
                a, b = a - load(work, (p, k, 0)) * x, b - load(work, (q, k, 0)) * x
                c, d = c - load(work, (r, k, 0)) * x, d - load(work, (s, k, 0)) * x
            if first == j:
                scale = math.sqrt(a) / a
            for i, total in ((p, a), (q, b), (r, c), (s, d)):
                store(work, (i, j, 0), total * scale)
        store(work, (j, j, 0), scale)


@kernel
def _invert(work: Array, pivots: Array) -> None:
    """Turn lower triangles into L, that into its inverse X, and that into the lower triangle of X'X."""
    factorise(work)
    for i in range(len(work)):
        for lane in range(len(pivots)):
            pivots[lane, i] = 1 / work[i, i, lane]
        for first in range(0, i, 4):
            p, q, r, s = four_from(first, i - 1)
            a = b = c = d = spread(0.0)
            for k in range(first, i):
                x = load(work, (i, k, 0))
                a, b = a - load(work, (k, p, 0)) * x, b - load(work, (k, q, 0)) * x
                c, d = c - load(work, (k, r, 0)) * x, d - load(work, (k, s, 0)) * x
            for j, total in ((p, a), (q, b), (r, c), (s, d)):
                store(work, (i, j, 0), total * load(work, (i, i, 0)))
    for i in range(len(work)):
        for first in range(0, i + 1, 4):
            p, q, r, s = four_from(first, i)
            a = b = c = d = spread(0.0)
            for k in range(i, len(work)):
                x = load(work, (k, i, 0))
                a, b = a + load(work, (k, p, 0)) * x, b + load(work, (k, q, 0)) * x
                c, d = c + load(work, (k, r, 0)) * x, d + load(work, (k, s, 0)) * x
            for j, total in ((p, a), (q, b), (r, c), (s, d)):
                store(work, (i, j, 0), total)
