"""The leading singular vectors of a large matrix."""

from typing import Any

import numpy as np

from ppl.numerics.arrays import Array

SPARE_VECTORS = 5


def leading(matrix: Any, count: int, rng: np.random.Generator, steps: int) -> tuple[Array, Array, Array]:
    """Approximate up to `count` left singular vectors, values and right vectors by subspace iteration (Halko,
    Martinsson and Tropp, 2011).
    """
    if matrix.shape[0] < matrix.shape[1]:
        return leading(matrix.T, count, rng, steps)[::-1]
    right = rng.standard_normal((matrix.shape[1], min(count + SPARE_VECTORS, matrix.shape[1])))
    for _ in range(steps):
        right = _orthogonal(matrix.T @ (matrix @ right))[0]
    left, values, turn = _orthogonal(matrix @ right)
    return left[:, :count], values[:count], right @ turn[:, :count]


def _orthogonal(tall: Array) -> tuple[Array, Array, Array]:
    """Give the SVD of a tall matrix by way of its Gram matrix. Directions too weak for that are dropped."""
    squares, turn = np.linalg.eigh(tall.T @ tall)
    kept = np.flatnonzero(squares > 1e-13 * squares.max(initial=0))[::-1]
    return tall @ (turn[:, kept] / np.sqrt(squares[kept])), np.sqrt(squares[kept]), turn[:, kept]
