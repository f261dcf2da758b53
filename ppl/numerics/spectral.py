"""The leading singular vectors of a large matrix."""

from typing import Any

import numpy as np

from ppl.numerics.arrays import Array

SPARE_VECTORS = 5


def leading(matrix: Any, count: int, rng: np.random.Generator, steps: int) -> tuple[Array, Array, Array]:
    """Roughly, by subspace iteration: left vectors, values and right vectors, as many as there are up to `count`."""
    if matrix.shape[0] < matrix.shape[1]:
        return leading(matrix.T, count, rng, steps)[::-1]
    right = rng.standard_normal((matrix.shape[1], min(count + SPARE_VECTORS, matrix.shape[1])))
    for _ in range(steps):
        right = _orthogonal(matrix.T @ (matrix @ right))[0]
    left, values, turn = _orthogonal(matrix @ right)
    return left[:, :count], values[:count], right @ turn[:, :count]


def _orthogonal(tall: Array) -> tuple[Array, Array, Array]:
    """Its SVD by way of the Gram matrix, which is quick. Directions too weak for that are dropped."""
    squares, turn = np.linalg.eigh(tall.T @ tall)
    kept = np.flatnonzero(squares > 1e-13 * squares.max(initial=0))[::-1]
    return tall @ (turn[:, kept] / np.sqrt(squares[kept])), np.sqrt(squares[kept]), turn[:, kept]
