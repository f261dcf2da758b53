"""Reduced-rank regression. With whitened inputs, it is a factorization of the least-squares coefficients."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl.analytic.checks import check_rank, check_variance, columns_of, matrix_of, require_same_rows
from ppl.analytic.factorization import solve
from ppl.analytic.spectrum import length
from ppl.errors import DataError, listed
from ppl.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Regression:
    """The outputs are `X @ coefficients + intercept` plus noise."""

    rank: int
    singular_values: Array
    """The singular values of the coefficients on the whitened inputs, after shrinkage."""
    noise_variance: float
    elbo: float
    coefficients: Array = field(repr=False)
    intercept: Array = field(repr=False)
    mean: Array = field(repr=False)
    """The fitted outputs."""
    inputs: list[object] | None = field(repr=False)
    """The names of the columns, if X was a table."""

    def predict(self, X: Any) -> Array:
        """The mean outputs at new inputs. The columns of a table are matched by name."""
        matrix, names = matrix_of(X, "X"), columns_of(X)
        if self.inputs and names:
            if set(names) != set(self.inputs):
                raise DataError(f"X must have the columns {listed(self.inputs)}, but has {listed(names)}.")
            matrix = matrix[:, list(map(names.index, self.inputs))]
        if matrix.shape[1] != len(self.coefficients):
            raise DataError(f"X must have {len(self.coefficients)} columns, as it had, but has {matrix.shape[1]}.")
        return matrix @ self.coefficients + self.intercept


def reduced_rank_regression(
    X: Any,
    Y: Any,
    *,
    noise_variance: float | None = None,
    prior_variance: float | None = None,
    max_rank: int | None = None,
) -> Regression:
    """Regress many outputs on many inputs through a few directions, whose number is found.

    X and Y have a row for each observation. The options are those of `factorize`. The prior is on the whitened
    inputs, so their units do not matter. The outputs share one noise variance, so theirs do.
    """
    x, y = matrix_of(X, "X"), matrix_of(Y, "Y")
    require_same_rows(X, Y)
    noise, prior = check_variance("noise_variance", noise_variance), check_variance("prior_variance", prior_variance)
    basis, whitening = _whitened(x)
    if noise is None and basis.shape[1] >= len(x) - 1:
        raise DataError(
            f"With {len(x)} rows, the {x.shape[1]} columns of X can fit any Y, so the noise cannot be learned. "
            "Give more rows, fewer inputs or `noise_variance=`."
        )
    centred, root = y - y.mean(0), math.sqrt(len(x))
    projected = basis.T @ centred
    leftover = length(centred - basis @ projected)
    # The basis has unit length where whitened inputs have unit variance, which makes the coefficients larger.
    found = solve(projected, noise, prior and prior * root, check_rank(max_rank), leftover, y.size)
    coefficients = whitening @ found.mean
    return Regression(
        found.rank,
        found.singular_values / root,
        found.noise_variance,
        found.elbo,
        coefficients,
        y.mean(0) - x.mean(0) @ coefficients,
        y.mean(0) + basis @ found.mean,
        columns_of(X),
    )


def _whitened(x: Array) -> tuple[Array, Array]:
    """An orthonormal basis of the centred inputs, and the map to it. Inputs that repeat others add nothing to it."""
    varies = np.ptp(x, axis=0) > 0
    if not varies.any():
        raise DataError("No column of X varies, so there is nothing to regress on. The intercept is always fitted.")
    spread = np.where(varies, np.ptp(x, axis=0), np.inf)
    basis, values, directions = np.linalg.svd((x - x.mean(0)) / spread, full_matrices=False)
    rounding = np.finfo(float).eps * (max(x.shape) * values[0] + math.sqrt(x.size) * np.abs(x / spread).max())
    kept = values > min(rounding, values[0] / 2)
    return basis[:, kept], directions[kept].T / values[kept] / spread[:, None]
