"""Solving many linear systems with one matrix, of which only products with vectors are known."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import solve_triangular

from ppl.numerics.arrays import Array

# Every product is compared with all directions. So those of earlier systems should stay in cache, and all in memory.
CACHED_NUMBERS, MOST_NUMBERS = 2**21, 2**25
FEWEST_DIRECTIONS, ENOUGH_DIRECTIONS, MOST_DIRECTIONS = 20, 200, 2000
# The share of the usual number that a sifting keeps.
KEPT = 0.75
# Once the directions that magnify a residual are known, it may be this many times larger.
SLACK = 100


class RecycledGMRES:
    """GMRES that keeps its directions from one system to the next.

    A system costs products only for what earlier ones have not explored. When the directions grow many, those that
    the matrix shrinks most stay: they take longest to find, and every system needs them.
    """

    def __init__(self, product: Callable[[Array], Array], size: int) -> None:
        self.product, self._count, self._has_sifted = product, 0, False
        room = min(size + 1, MOST_DIRECTIONS, max(FEWEST_DIRECTIONS, MOST_NUMBERS // (size + 1)))
        self._usual = min(room, max(ENOUGH_DIRECTIONS, CACHED_NUMBERS // (size + 1)))
        # The matrix takes the orthonormal directions to the orthonormal images, times the triangle.
        self._directions, self._images = np.empty((2, room, size))
        self._triangle = np.zeros((room, room))

    def solve(self, target: Array, tolerance: float, most_products: int) -> Array | None:
        """`None` if the residual does not fall to this share of the target."""
        if self._count >= self._usual:
            self._sift()
        enough, solution = tolerance * np.linalg.norm(target), np.zeros(len(target))
        earlier = self._images[: self._count]
        lead = residual = _remainder(target, earlier)[0]
        for _ in range(most_products):
            if np.linalg.norm(residual) <= enough * (SLACK if self._has_sifted else 1):
                return solution + self._best(target)
            if self._count == len(self._directions):
                solution, target, lead = solution + self._best(target), residual, residual
                self._sift()
                earlier = self._images[: self._count]
            product = self._explore(lead)
            product = self._explore(self._images[self._count - 1]) if product is None else product
            if product is None:
                break
            image = self._images[self._count - 1]
            residual = residual - (image @ residual) * image
            # This is Arnoldi's step. The residual leads the same way, but loses its digits wherever it stalls.
            lead = _remainder(product, earlier)[0]
        return None

    def _sift(self) -> None:
        known, kept = slice(self._count), int(KEPT * self._usual)
        left, stretches, right = np.linalg.svd(self._triangle[known, known])
        for basis, turn in ((self._directions, right), (self._images, left.T)):
            basis[:kept] = turn[-kept:] @ basis[known]
        self._triangle[:kept, :kept] = np.diag(stretches[-kept:])
        self._count, self._has_sifted = kept, True

    def _best(self, target: Array) -> Array:
        known = slice(self._count)
        return solve_triangular(self._triangle[known, known], self._images[known] @ target) @ self._directions[known]

    def _explore(self, lead: Array) -> Array | None:
        """The product of a new direction; `None` if the lead gives none."""
        count, direction = self._count, _remainder(lead, self._directions[: self._count])[0]
        if not np.linalg.norm(direction) > 1e-10 * np.linalg.norm(lead):
            return None
        direction /= np.linalg.norm(direction)
        image, overlaps = _remainder(product := self.product(direction), self._images[:count])
        if not 0 < (length := np.linalg.norm(image)) < np.inf:
            return None
        self._directions[count], self._images[count] = direction, image / length
        self._triangle[: count + 1, count], self._count = [*overlaps, length], count + 1
        return product


def _remainder(vector: Array, basis: Array) -> tuple[Array, Array]:
    """What is orthogonal to the rows of a basis, and the overlaps with them. Cancellation calls for a second pass."""
    first = basis @ vector
    rest = vector - first @ basis
    if np.linalg.norm(rest) > 0.7 * np.linalg.norm(vector):
        return rest, first
    second = basis @ rest
    return rest - second @ basis, first + second
