"""Solving many linear systems with one matrix, of which only products with vectors are known."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular

Array = NDArray[Any]

# Directions are forgotten once they hold this many numbers, but never while there are only a few.
MOST_NUMBERS, FEWEST_DIRECTIONS, MOST_DIRECTIONS = 2**25, 20, 2000


class Subspace:
    """GMRES that keeps its directions from one system to the next.

    A system costs products only for what earlier ones have not explored. So all the systems of a small matrix
    together take no more products than it has columns, and a large one is never formed.
    """

    def __init__(self, product: Callable[[Array], Array], size: int) -> None:
        self.product, self._count = product, 0
        room = min(size + 1, MOST_DIRECTIONS, max(FEWEST_DIRECTIONS, MOST_NUMBERS // max(size, 1)))
        # The matrix takes the orthonormal directions to the orthonormal images, times the triangle.
        self._directions, self._images = np.empty((room, size)), np.empty((room, size))
        self._triangle = np.zeros((room, room))

    def solve(self, target: Array, tolerance: float, most_products: int) -> Array | None:
        """`None` if the residual does not fall to this share of the target."""
        enough, solution = tolerance * np.linalg.norm(target), np.zeros(len(target))
        for _ in range(most_products):
            residual = _remainder(target, self._images[: self._count])[0]
            if np.linalg.norm(residual) <= enough:
                return solution + self._best(target)
            if self._count == len(self._directions):
                solution, target, self._count = solution + self._best(target), residual, 0
            # Where the residual stalls inside what is explored, the latest image leads out.
            if not (self._explore(residual) or self._explore(self._images[self._count - 1])):
                break
        return None

    def _best(self, target: Array) -> Array:
        count = self._count
        return (
            solve_triangular(self._triangle[:count, :count], self._images[:count] @ target) @ self._directions[:count]
        )

    def _explore(self, lead: Array) -> bool:
        count, direction = self._count, _remainder(lead, self._directions[: self._count])[0]
        if not np.linalg.norm(direction) > 1e-10 * np.linalg.norm(lead):
            return False
        direction /= np.linalg.norm(direction)
        image, overlaps = _remainder(self.product(direction), self._images[:count])
        if not 0 < (length := np.linalg.norm(image)) < np.inf:
            return False
        self._directions[count], self._images[count] = direction, image / length
        self._triangle[: count + 1, count], self._count = [*overlaps, length], count + 1
        return True


def _remainder(vector: Array, basis: Array) -> tuple[Array, Array]:
    """What is orthogonal to the rows of a basis, and the overlaps with them. A second pass removes the rounding."""
    first = basis @ vector
    vector = vector - first @ basis
    second = basis @ vector
    return vector - second @ basis, first + second
