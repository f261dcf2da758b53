"""Inverting symmetric positive definite matrices, many small ones or a few large."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

Array = NDArray[Any]

# From this many matrices of up to this size, a kernel whose vector lanes run across the batch beats LAPACK.
FEWEST_FOR_KERNEL, LARGEST_FOR_KERNEL = 128, 48


def invert(matrices: Array) -> tuple[Array, Array]:
    """The inverses, and the log determinants of the matrices. Both are NaN where a matrix is not definite.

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
    if len(matrices) >= FEWEST_FOR_KERNEL and matrices.shape[-1] <= LARGEST_FOR_KERNEL:
        from ppl.kernels.cholesky import invert_batch

        invert_batch(matrices if matrices.flags.writeable else matrices.copy(), inverses, pivots)
    else:
        for matrix, inverse, pivot in zip(matrices, inverses, pivots, strict=True):
            root, failure = lapack.dpotrf(matrix.T, lower=True)
            pivot[:] = np.nan if failure else root.diagonal()
            lower = np.nan * root if failure else lapack.dpotri(root, lower=True, overwrite_c=True)[0]
            np.add(lower, lower.T, out=inverse)
            np.fill_diagonal(inverse, lower.diagonal())
    return inverses, 2 * np.log(pivots).sum(-1)


def inverse_of(matrices: Array) -> Array:
    """Just the inverses. That of a singular matrix is infinite, as that of the number 0 is."""
    with suppress(np.linalg.LinAlgError):
        return np.linalg.inv(matrices)
    return np.nan_to_num(invert(matrices)[0], nan=np.inf)


def square_root(covariances: Array) -> Array:
    """Matrices R with R R' the covariance, which may be singular."""
    with suppress(np.linalg.LinAlgError):
        return np.linalg.cholesky(covariances)
    sd = np.sqrt(np.einsum("...ii->...i", covariances))
    unit = np.where(sd > 0, sd, 1.0)
    values, vectors = np.linalg.eigh(covariances / unit[..., None] / unit[..., None, :])
    return sd[..., None] * vectors * np.sqrt(np.maximum(values, 0))[..., None, :]


def times_vector(matrices: Array, vectors: Array) -> Array:
    """Batched matrix-vector products. A matrix that the whole batch shares is used once."""
    shared = compact(matrices, matrices.ndim - 2)
    if shared.size == np.prod(matrices.shape[-2:]):
        return vectors @ shared.reshape(matrices.shape[-2:]).T
    return np.einsum("...ij,...j->...i", matrices, vectors)


def compact(array: Array, leading: int) -> Array:
    """Undo the broadcasting of the leading axes."""
    return array[tuple(slice(None) if stride else slice(1) for stride in array.strides[:leading])] if leading else array
