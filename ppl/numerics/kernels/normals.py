"""One draw from each of many small Gaussians, given their precisions. Vector lanes run across the batch.

A precision is its lower triangle, row by row. The batch lies in blocks, each with its lanes on the last axis.
"""

import numpy as np

from ppl.numerics.arrays import Array
from ppl.numerics.kernels.cholesky import factorise
from ppl.numerics.kernels.compile import kernel
from ppl.numerics.kernels.lanes import WIDTH, load, room, store


@kernel
def add_entries(values: Array, places: Array, weights: Array, triangles: Array) -> None:
    """Add weights[e] * values[n, e] at places[e] of triangle n. Lanes past the last row repeat it."""
    for block in range(len(triangles)):
        start, last, out = block * WIDTH, len(values) - 1, triangles[block]
        for entry in range(len(places)):
            place, weight = np.uintp(places[entry]), weights[entry]
            for lane in range(WIDTH):
                out[place, lane] += weight * values[np.uintp(min(start + lane, last)), entry]


@kernel
def draw_batch(triangles: Array, gradients: Array, noise: Array) -> None:
    """Replace the noise by inv(L') (inv(L) gradient + noise), where L L' is the precision; by NaN if there is no L."""
    count, size = gradients.shape
    root = room(size * size, WIDTH, 1.0).reshape(size, size, WIDTH)
    solved, added = room(size, WIDTH, 0.0), room(size, WIDTH, 0.0)
    for block in range(len(triangles)):
        start, lanes = block * WIDTH, min(WIDTH, count - block * WIDTH)
        for i in range(size):
            for j in range(i + 1):
                store(root, (i, j, 0), load(triangles, (block, i * (i + 1) // 2 + j, 0)))
            for lane in range(lanes):
                solved[i, lane], added[i, lane] = gradients[start + lane, i], noise[start + lane, i]
        factorise(root)
        for i in range(size):
            total = load(solved, (i, 0))
            for k in range(i):
                total -= load(root, (i, k, 0)) * load(solved, (k, 0))
            store(solved, (i, 0), total * load(root, (i, i, 0)))
        for i in range(size - 1, -1, -1):
            total = load(solved, (i, 0)) + load(added, (i, 0))
            for k in range(i + 1, size):
                total -= load(root, (k, i, 0)) * load(solved, (k, 0))
            store(solved, (i, 0), total * load(root, (i, i, 0)))
            for lane in range(lanes):
                noise[start + lane, i] = solved[i, lane]
