"""Inverting symmetric positive definite matrices, many small ones or a few large."""

from contextlib import suppress

import numpy as np
from scipy.linalg import blas, lapack

from ppl.numerics.arrays import Array
from ppl.thresholds import thresholds

# For many matrices of up to this size, a kernel whose vector lanes run across the batch beats LAPACK.
LARGEST_FOR_KERNEL = 96


def invert(matrices: Array) -> tuple[Array, Array]:
    """Give the inverses of (..., n, n) matrices, and their log determinants. Both are NaN where one is not definite.

    A matrix that fails only by rounding, as collinear inputs under a wide prior do, has its diagonal raised a little.
    """
    size = matrices.shape[-1]
    if size <= 1:
        usable = np.where(matrices > 0, matrices, np.nan)
        return 1 / usable, np.log(usable).sum((-1, -2))
    flat = np.ascontiguousarray(matrices).reshape(-1, size, size)
    inverses, logdets = _invert(flat)
    if (failed := np.isnan(logdets)).any():
        inverses[failed], logdets[failed] = _invert(flat[failed] * (1 + 1e-14 * size * np.eye(size)))
    return inverses.reshape(matrices.shape), logdets.reshape(matrices.shape[:-2])


def _invert(matrices: Array) -> tuple[Array, Array]:
    inverses, pivots = np.empty(matrices.shape), np.empty(matrices.shape[:-1])
    if len(matrices) >= thresholds.fewest_matrices_for_kernel and matrices.shape[-1] <= LARGEST_FOR_KERNEL:
        from ppl.numerics.kernels.cholesky import invert_batch

        invert_batch(matrices if matrices.flags.writeable else matrices.copy(), inverses, pivots)
        return inverses, 2 * np.log(pivots).sum(-1)
    # Each transpose is in Fortran's order, so LAPACK works in place. It leaves zeros in the other triangle.
    halves = matrices.copy()
    for half, pivot in zip(halves, pivots, strict=True):
        failure = lapack.dpotrf(half.T, lower=True, overwrite_a=True)[1]
        pivot[:] = np.nan if failure else half.diagonal()
        lapack.dlauum(_invert_triangle(half.T), lower=True, overwrite_c=True)
    logdets = 2 * np.log(pivots).sum(-1)
    np.einsum("nii->ni", halves)[...] /= 2
    halves[np.isnan(logdets)] = np.nan
    return np.add(halves, halves.swapaxes(1, 2), out=inverses), logdets


def _invert_triangle(lower: Array) -> Array:
    """Invert a triangle in place. By halves, most of the work is matrix products, which beat LAPACK's routine."""
    if (middle := len(lower) // 2) < 48:
        lower[:] = lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]
    else:
        first, last = _invert_triangle(lower[:middle, :middle]), _invert_triangle(lower[middle:, middle:])
        lower[middle:, :middle] = blas.dtrmm(-1, last, blas.dtrmm(1, first, lower[middle:, :middle], 1, 1), 0, 1)
    return lower


def inverse_of(matrices: Array) -> Array:
    """Give the inverses alone. A singular matrix has an infinite inverse, as the number 0 has."""
    with suppress(np.linalg.LinAlgError):
        return np.linalg.inv(matrices)
    return np.nan_to_num(invert(matrices)[0], nan=np.inf)


def variance_inflation(covariances: Array, variances: Array | None = None) -> float:
    """The largest ratio of an entry's variance to its variance given the entries before it. A constant has none."""
    own = np.einsum("...ii->...i", covariances)
    if own.shape[-1] > 1:
        try:
            roots = np.linalg.cholesky(covariances + (own == 0)[..., None] * np.eye(own.shape[-1]))
        except np.linalg.LinAlgError:
            return np.inf
    conditional = np.einsum("...ii->...i", roots) ** 2 if own.shape[-1] > 1 else own + (own == 0)
    return float(((own if variances is None else variances) * (own > 0) / conditional).max(initial=1.0))


def square_root(covariances: Array) -> Array:
    """Give matrices R such that R R' is the covariance, which may be singular."""
    with suppress(np.linalg.LinAlgError):
        return np.linalg.cholesky(covariances)
    sd = np.sqrt(np.einsum("...ii->...i", covariances))
    unit = np.where(sd > 0, sd, 1.0)
    values, vectors = np.linalg.eigh(covariances / unit[..., None] / unit[..., None, :])
    return sd[..., None] * vectors * np.sqrt(np.maximum(values, 0))[..., None, :]


def times_vector(matrices: Array, vectors: Array) -> Array:
    """Multiply (..., m, n) matrices by (..., n) vectors. A matrix that the whole batch shares is used once."""
    shared = compact(matrices, matrices.ndim - 2)
    if shared.size == matrices.shape[-2] * matrices.shape[-1]:
        return vectors @ shared.reshape(matrices.shape[-2:]).T
    return np.einsum("...ij,...j->...i", matrices, vectors)


def compact(array: Array, leading: int) -> Array:
    """Undo the broadcasting of the leading axes."""
    strides = array.strides[:leading]
    return array[tuple(slice(None) if stride else slice(1) for stride in strides)] if 0 in strides else array
