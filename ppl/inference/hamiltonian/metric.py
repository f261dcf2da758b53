"""The linear map that whitens the position, estimated from draws and the gradients at them.

For a Gaussian target the gradients' covariance is the precision, so the covariance is the geometric mean of the draws'
covariance and the inverse of the gradients'. That holds exactly, however little of the target the draws have explored.
For any other target it minimises the Fisher divergence from a standard normal, as in the sampler nutpie.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.numerics.arrays import Array

# A direction is kept if its variance is this many times too large or too small.
WORTH_STRETCHING = 1.5
# Covariances are estimated in at most one dimension for each so many draws.
DRAWS_A_DIMENSION = 3
MOST_COMPONENTS = 32
RIDGE = 1e-9


class Metric(NamedTuple):
    """The map diag(scales) (I + directions' diag(stretches) directions). The directions are orthonormal rows."""

    scales: Array
    directions: Array
    stretches: Array

    @staticmethod
    def diagonal(scales: Array) -> Metric:
        return Metric(scales, np.empty((0, len(scales))), np.empty(0))


def fitted_scales(positions: Array, gradients: Array, earlier: Array, is_log: Array) -> Array:
    """Return the scale of each coordinate, from centred draws x coordinates. One that has not moved keeps its own.

    The density of a log has straight tails, where the gradient says nothing. So its scale is held near its spread.
    """
    spread, steepness = (np.sqrt(np.mean(each**2, 0)) for each in (positions, gradients))
    scales = np.where(steepness > 0, np.sqrt(spread / steepness), spread)
    scales = np.where(is_log, np.minimum(scales, 1 + spread), scales)
    return np.where(np.isfinite(scales) & (scales > 0), scales, earlier)


def fitted_metric(positions: Array, gradients: Array, scales: Array, singled_out: Array) -> Metric:
    """Return the `fitted_scales`, with the directions in which they are most wrong.

    With too few draws for a whole covariance, the search is among the leading principal components of the draws and of
    the gradients, and the coordinates that are `singled_out`.
    """
    x, g, (count, size) = positions / scales, gradients * scales, positions.shape
    if not (np.isfinite(x).all() and np.isfinite(g).all()):
        return Metric.diagonal(scales)
    room, rest = count // DRAWS_A_DIMENSION, 1.0
    if size > room:
        axes = singled_out[: room // 3, None] == np.arange(size)
        components = [_components(each, min(room // 3, MOST_COMPONENTS)) for each in (x, g)]
        basis = np.linalg.qr(np.vstack([axes, *components]).T)[0].T
        left_x, left_g = (np.sum((each - each @ basis.T @ basis) ** 2) for each in (x, g))
        rest = float(np.sqrt(left_x / left_g)) if left_x > 0 < left_g else 1.0
    else:
        basis = np.eye(size)
    variances, vectors = np.linalg.eigh(geometric_mean(x @ basis.T, g @ basis.T))
    variances, directions = variances.clip(RIDGE) / rest, vectors.T
    kept = np.abs(np.log(variances)) > np.log(WORTH_STRETCHING)
    return Metric(scales * np.sqrt(rest), np.ascontiguousarray(directions[kept] @ basis), np.sqrt(variances[kept]) - 1)


def _components(draws: Array, count: int) -> Array:
    """Return the leading principal components as rows, unnormalised."""
    return np.asarray(np.linalg.eigh(draws @ draws.T)[1][:, ::-1][:, :count].T @ draws)


def geometric_mean(x: Array, g: Array) -> Array:
    """Return the M that solves M Cov(g) M = Cov(x), for centred draws x entries, or for each of a stack of those."""
    of_x, of_g = (each.swapaxes(-1, -2) @ each / x.shape[-2] + RIDGE * np.eye(x.shape[-1]) for each in (x, g))
    values, vectors = np.linalg.eigh(of_g)
    roots = np.sqrt(values.clip(RIDGE))[..., None, :]
    inner, turned = np.linalg.eigh((vectors * roots).swapaxes(-1, -2) @ of_x @ (vectors * roots))
    half = (vectors / roots) @ turned * inner.clip(RIDGE**2)[..., None, :] ** 0.25
    return np.asarray(half @ half.swapaxes(-1, -2))
