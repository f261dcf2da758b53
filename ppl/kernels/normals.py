"""One draw from each of many small Gaussians, given their precisions. Vector lanes run across the batch.

A precision is its lower triangle, row by row. The batch lies in blocks, each with its lanes on the last axis.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.kernels.compile import kernel

Array = NDArray[Any]
# The kernels read this from their arrays: a loop of constant length is unrolled, and then not vectorised.
LANES = 32


@kernel
def add_entries(values: Array, places: Array, weights: Array, triangles: Array) -> None:
    """Add weights[e] * values[n, e] at places[e] of triangle n. Lanes past the last row repeat it."""
    lanes = triangles.shape[2]
    for block in range(len(triangles)):
        start, last, out = block * lanes, len(values) - 1, triangles[block]
        for entry in range(len(places)):
            place, weight = np.uintp(places[entry]), weights[entry]
            for lane in range(lanes):
                out[place, lane] += weight * values[np.uintp(min(start + lane, last)), entry]


@kernel
def draw_batch(triangles: Array, gradients: Array, noise: Array) -> None:
    """With L L' the precision, replace the noise by inv(L') (inv(L) gradient + noise); by NaN if there is no L."""
    (count, size), lanes = gradients.shape, triangles.shape[2]
    total, solved = np.empty(lanes), np.empty((size, lanes))
    for block in range(len(triangles)):
        start, root = block * lanes, triangles[block]
        for i in range(size):
            # Row i of L, whose diagonal is stored inverted.
            row = i * (i + 1) // 2
            for j in range(i + 1):
                other = j * (j + 1) // 2
                for lane in range(lanes):
                    total[lane] = root[np.uintp(row + j), lane]
                for k in range(j):
                    for lane in range(lanes):
                        total[lane] -= root[np.uintp(row + k), lane] * root[np.uintp(other + k), lane]
                if j < i:
                    for lane in range(lanes):
                        root[np.uintp(row + j), lane] = total[lane] * root[np.uintp(other + j), lane]
            for lane in range(lanes):
                root[np.uintp(row + i), lane] = 1 / np.sqrt(total[lane])
            for lane in range(lanes):
                total[lane] = gradients[min(start + lane, count - 1), i]
            for k in range(i):
                for lane in range(lanes):
                    total[lane] -= root[np.uintp(row + k), lane] * solved[k, lane]
            for lane in range(lanes):
                solved[i, lane] = total[lane] * root[np.uintp(row + i), lane]
        for i in range(size - 1, -1, -1):
            for lane in range(lanes):
                total[lane] = solved[i, lane] + noise[min(start + lane, count - 1), i]
            for k in range(i + 1, size):
                below = k * (k + 1) // 2 + i
                for lane in range(lanes):
                    total[lane] -= root[np.uintp(below), lane] * solved[k, lane]
            for lane in range(lanes):
                solved[i, lane] = total[lane] * root[i * (i + 3) // 2, lane]
            for lane in range(min(lanes, count - start)):
                noise[start + lane, i] = solved[i, lane]
