"""Inverses of many small matrices, with the batch on the last axis so that vector lanes run across it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.kernels.compile import kernel

LANES = 32


@kernel
def invert_batch(matrices: NDArray[Any], inverses: NDArray[Any], pivots: NDArray[Any]) -> None:
    """Fill `inverses`, and `pivots` with the diagonals of the Cholesky factors. A matrix that has none gives NaN."""
    count, size, _ = matrices.shape
    root, solved = np.empty((size, size, LANES)), np.empty((size, size, LANES))
    total = np.empty(LANES)
    for start in range(0, count, LANES):
        lanes = min(LANES, count - start)
        for lane in range(lanes):
            for i in range(size):
                for j in range(i + 1):
                    root[i, j, lane] = matrices[start + lane, i, j]
        for i in range(size):
            # Row i of the factor L, whose diagonal is stored inverted.
            for j in range(i + 1):
                for lane in range(lanes):
                    total[lane] = root[i, j, lane]
                for k in range(j):
                    for lane in range(lanes):
                        total[lane] -= root[i, k, lane] * root[j, k, lane]
                if j < i:
                    for lane in range(lanes):
                        root[i, j, lane] = total[lane] * root[j, j, lane]
            for lane in range(lanes):
                pivot = np.sqrt(total[lane]) if total[lane] > 0 else np.nan
                pivots[start + lane, i] = pivot
                root[i, i, lane] = solved[i, i, lane] = 1 / pivot
            # Row i of its inverse.
            for j in range(i):
                for lane in range(lanes):
                    total[lane] = 0.0
                for k in range(j, i):
                    for lane in range(lanes):
                        total[lane] -= root[i, k, lane] * solved[k, j, lane]
                for lane in range(lanes):
                    solved[i, j, lane] = total[lane] * root[i, i, lane]
        for i in range(size):
            for j in range(i + 1):
                for lane in range(lanes):
                    total[lane] = 0.0
                for k in range(i, size):
                    for lane in range(lanes):
                        total[lane] += solved[k, i, lane] * solved[k, j, lane]
                for lane in range(lanes):
                    root[i, j, lane] = root[j, i, lane] = total[lane]
        for lane in range(lanes):
            for i in range(size):
                for j in range(size):
                    inverses[start + lane, i, j] = root[i, j, lane]
