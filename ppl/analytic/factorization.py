"""The global variational optimum of a fully observed matrix factorization, from one SVD."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ppl.analytic.checks import check_rank, check_variance, matrix_of, require_noise
from ppl.analytic.shrinkage import Shape
from ppl.analytic.spectrum import Spectrum, length
from ppl.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Factorization:
    """The matrix is `left @ right.T` plus noise. Each of those has a column for each component that survived."""

    rank: int
    singular_values: Array
    """The singular values of `mean`, after shrinkage."""
    noise_variance: float
    elbo: float
    threshold: float
    """A singular value of the data survived if it was above this."""
    left: Array = field(repr=False)
    right: Array = field(repr=False)
    left_variances: Array = field(repr=False)
    right_variances: Array = field(repr=False)
    """The posterior variance of each entry of a column, for every component up to `max_rank`."""

    @cached_property
    def mean(self) -> Array:
        """The posterior mean of the matrix without its noise."""
        return self.left @ self.right.T


def factorize(
    V: Any, *, noise_variance: float | None = None, prior_variance: float | None = None, max_rank: int | None = None
) -> Factorization:
    """Split a matrix with no gaps into a product of two normal factors and normal noise. The rank is found.

    Args:
        V: An array, a list of rows or a table. It is not centred.
        noise_variance: That of each entry's noise. By default it is learned.
        prior_variance: That of each entry of both factors. By default each component learns its own.
        max_rank: How many components the model has. By default, as many as the shorter side.
    """
    matrix = matrix_of(V, "V")
    noise = check_variance("noise_variance", noise_variance)
    return solve(
        matrix, noise, check_variance("prior_variance", prior_variance), check_rank(max_rank), 0.0, matrix.size
    )


def solve(
    matrix: Array, noise: float | None, prior: float | None, most: int | None, leftover: float, observations: int
) -> Factorization:
    """The matrix may be a projection of more `observations`, whose remainder has the length `leftover`."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    shape, values, beyond = Shape(*sorted(matrix.shape)), *np.split(values, [most or len(values)])
    spectrum = Spectrum(shape, values, length(beyond, leftover), observations, prior)
    require_noise(noise, length(values, spectrum.leftover))
    sd = spectrum.noise_sd() if noise is None else math.sqrt(noise)
    estimates = spectrum.shrunk(sd).estimate
    rank = int(np.count_nonzero(estimates))
    if prior is None:
        # A component that is dropped has no prior variance left, and so no posterior variance.
        scaled, threshold = values[:rank] / sd, shape.learned_threshold
        q = shape.vectors(scaled, shape.learned_prior(scaled, estimates[:rank]))
    else:
        q, threshold = shape.vectors(values / sd, prior / sd), float(shape.threshold(prior / sd))
    sides = [(q.short_square, q.short_variance), (q.long_square, q.long_variance)]
    (left_squares, left_variances), (right_squares, right_variances) = sides[:: 1 if len(matrix) == shape.short else -1]
    return Factorization(
        rank,
        sd * estimates[:rank],
        noise or sd**2,
        float(spectrum.bound(sd)),
        sd * threshold,
        left[:, :rank] * np.sqrt(sd * left_squares[:rank]),
        right[:rank].T * np.sqrt(sd * right_squares[:rank]),
        *(np.pad(sd * variances, (0, len(values) - len(variances))) for variances in (left_variances, right_variances)),
    )
