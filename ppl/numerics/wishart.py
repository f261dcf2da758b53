"""Quantiles of single entries of a Wishart matrix, or of its inverse.

Take entry (i, j) over sqrt(scale[i, i] scale[j, j]), and let r be the scale's correlation there. By the Bartlett
decomposition of the 2 x 2 submatrix, with c chi-squared on v degrees of freedom, the entry is distributed as

    Wishart:          r c + sqrt((1 - r²) c) Normal(0, 1),             v = df
    inverse Wishart:  (r + sqrt((1 - r²) / (v + 1)) StudentT(v + 1)) / c,   v = df - size + 1

Either is a mixture over c, whose quantile depends on the entry only through r.
"""

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from ppl.numerics.arrays import Array
from ppl.numerics.mixtures import mixture_quantile

# The normal scores of c. They are close together because a correlation near 1 leaves each component narrow.
SCORES = np.linspace(-6, 6, 161)
WEIGHTS = special.softmax(-(SCORES**2) / 2)
# A matrix with more entries than this above its diagonal has its quantiles interpolated in arccos r.
NODES = 24


def entry_quantiles(probability: float, df: Array, scale: Array, is_inverse: bool) -> Array:
    """Give the quantile of each entry. `scale` has the shape of `df`, and then (size, size)."""
    size, root = scale.shape[-1], np.sqrt(np.einsum("...ii->...i", scale))
    freedom = np.broadcast_to(df - (size - 1) * is_inverse, scale.shape[:-2])[..., None]
    rows, columns = np.triu_indices(size, 1)
    angles = np.arccos((scale[..., rows, columns] / root[..., rows] / root[..., columns]).clip(-1, 1))
    if len(rows) > NODES:
        low, high = angles.min(-1, keepdims=True), angles.max(-1, keepdims=True)
        middle, half, nodes = (high + low) / 2, (high - low) / 2 + 1e-12, chebyshev.chebpts1(NODES)
        table = _standardised(probability, freedom, middle + half * nodes, is_inverse)
        coefficients = table @ np.linalg.inv(chebyshev.chebvander(nodes, NODES - 1)).T
        above = chebyshev.chebval((angles - middle) / half, np.moveaxis(coefficients, -1, 0)[..., None], tensor=False)
    else:
        above = _standardised(probability, freedom, angles, is_inverse)
    diagonal = 1 / special.chdtri(freedom, probability) if is_inverse else special.chdtri(freedom, 1 - probability)
    quantiles = np.broadcast_to(diagonal[..., None], scale.shape).copy()
    quantiles[..., rows, columns] = quantiles[..., columns, rows] = above
    return np.asarray(quantiles * root[..., None] * root[..., None, :])


def _standardised(probability: float, freedom: Array, angles: Array, is_inverse: bool) -> Array:
    """Give the quantile at each correlation r = cos(angle)."""
    if not angles.size:
        return angles
    v, r, rest = freedom[..., None], np.cos(angles)[..., None], np.sin(angles)[..., None]
    c, over = np.maximum(special.chdtri(v, special.ndtr(SCORES)), 1e-150), (angles.ndim,)
    if is_inverse:
        return mixture_quantile(probability, over, WEIGHTS, r / c, rest / np.sqrt(v + 1) / c, v + 1)
    return mixture_quantile(probability, over, WEIGHTS, r * c, rest * np.sqrt(c))
