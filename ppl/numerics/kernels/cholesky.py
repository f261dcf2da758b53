"""Inverses of many small matrices, with a matrix in each lane."""

import math

from ppl.numerics.arrays import Array
from ppl.numerics.kernels.compile import kernel
from ppl.numerics.kernels.lanes import WIDTH, load, room, spread, store


@kernel
def invert_batch(matrices: Array, inverses: Array, pivots: Array) -> None:
    """Fill `inverses`, and `pivots` with the diagonals of the Cholesky factors. A matrix that has none gives NaN."""
    count, size, _ = matrices.shape
    work = room(size * (size | 1), WIDTH, 1.0).reshape(size, size | 1, WIDTH)
    for start in range(0, count, WIDTH):
        lanes = min(WIDTH, count - start)
        for lane in range(lanes):
            for i in range(size):
                for j in range(i + 1):
                    work[i, j, lane] = matrices[start + lane, i, j]
        factorise(work)
        for lane in range(lanes):
            for i in range(size):
                pivots[start + lane, i] = 1 / work[i, i, lane]
        _invert_factor(work)
        for lane in range(lanes):
            for i in range(size):
                for j in range(i + 1):
                    inverses[start + lane, i, j] = inverses[start + lane, j, i] = work[i, j, lane]


@kernel
def factorise(work: Array) -> None:
    """Turn lower triangles into Cholesky factors L, with their diagonals inverted."""
    for j in range(len(work)):
        scale = spread(0.0)
        for i in range(j, len(work)):
            total = load(work, (i, j, 0))
            for k in range(j):
                total -= load(work, (i, k, 0)) * load(work, (j, k, 0))
            if i == j:
                scale = math.sqrt(total) / total
            store(work, (i, j, 0), scale if i == j else total * scale)


@kernel
def _invert_factor(work: Array) -> None:
    """Turn L into its inverse X, and that into the lower triangle of X'X."""
    for i in range(len(work)):
        for j in range(i):
            total = spread(0.0)
            for k in range(j, i):
                total -= load(work, (i, k, 0)) * load(work, (k, j, 0))
            store(work, (i, j, 0), total * load(work, (i, i, 0)))
    for i in range(len(work)):
        for j in range(i + 1):
            total = spread(0.0)
            for k in range(i, len(work)):
                total += load(work, (k, i, 0)) * load(work, (k, j, 0))
            store(work, (i, j, 0), total)
