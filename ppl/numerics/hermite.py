"""Gauss-Hermite quadrature: E f(z) is about the sum of weights times f(nodes), for standard normal z."""

from functools import cache
from itertools import combinations, product

import numpy as np

from ppl.numerics.arrays import Array

# The nodes along each axis of a product rule, by its number of dimensions.
NODES_BY_AXIS = {1: 11, 2: 5}


@cache
def gauss_hermite(count: int) -> tuple[Array, Array]:
    """The nodes and weights of the rule that is exact for polynomials of degree below 2 `count`."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()


@cache
def cubature(size: int) -> tuple[Array, Array]:
    """Nodes of shape (count, size), and their weights, for a standard normal vector.

    Past two dimensions a product of rules is too large, and the sparse grid of degree 5 takes its place. It has
    2 size² + 1 nodes, which lie on the axes and between pairs of them.
    """
    if size in NODES_BY_AXIS:
        nodes, weights = (np.array(list(product(each, repeat=size))) for each in gauss_hermite(NODES_BY_AXIS[size]))
        return nodes, weights.prod(1)
    ends = np.concatenate([np.eye(size), -np.eye(size)]) * gauss_hermite(3)[0][-1]
    corners = [a + b for a, b in combinations(ends, 2) if not a @ b]
    shares = [1 + size * (size - 7) / 18, (4 - size) / 18, 1 / 36]
    return np.vstack([np.zeros(size), ends, *corners]), np.repeat(shares, [1, len(ends), len(corners)])
