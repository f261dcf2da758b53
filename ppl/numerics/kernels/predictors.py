"""Predictors that are sparse linear functions of a Gaussian vector x, for many Gaussians at once.

Each row has the same number of entries. Entry e of row r adds `coefficients[p, r, e] * x[columns[r, e]]` to the row's
predictor `owners[e]`, for Gaussian p. Coefficients that all the Gaussians share have a first axis of length 1.
`places[r]` says where a symmetric matrix over x keeps each pair of the row's entries, in the order of `tril_indices`.
"""

from ppl.numerics.arrays import Array
from ppl.numerics.kernels.compile import kernel


@kernel
def gather_means(owners: Array, columns: Array, coefficients: Array, x: Array, means: Array) -> None:
    """Add A x to `means`, which has the shape (predictors, Gaussians, rows)."""
    for p in range(len(x)):
        own = coefficients[p % len(coefficients)]
        for r in range(len(columns)):
            for e in range(len(owners)):
                means[owners[e], p, r] += own[r, e] * x[p, columns[r, e]]


@kernel
def gather_covariances(owners: Array, places: Array, coefficients: Array, matrix: Array, halves: Array) -> None:
    """Add to `halves` a matrix H for each row, such that H + H' is A C A' for the covariance C of x."""
    for p in range(len(matrix)):
        own, entries = coefficients[p % len(coefficients)], matrix[p]
        for r in range(len(places)):
            pair = 0
            for e in range(len(owners)):
                total = 0.0
                for f in range(e + 1):
                    total += own[r, f] * entries[places[r, pair + f]] * (0.5 if f == e else 1.0)
                    if f == e or owners[f + 1] != owners[f]:
                        halves[owners[e], owners[f], p, r] += own[r, e] * total
                        total = 0.0
                pair += e + 1


@kernel
def scatter(
    owners: Array,
    columns: Array,
    places: Array,
    coefficients: Array,
    slopes: Array,
    precisions: Array,
    vector: Array,
    matrix: Array,
) -> None:
    """Add A' b to `vector` and A' W A to `matrix`, for the `slopes` b and the `precisions` W of each row."""
    for p in range(len(matrix)):
        own, entries = coefficients[p % len(coefficients)], matrix[p]
        for r in range(len(places)):
            pair = 0
            for e in range(len(owners)):
                vector[p, columns[r, e]] += own[r, e] * slopes[owners[e], p, r]
                for f in range(e + 1):
                    twice = 2.0 if f != e and columns[r, f] == columns[r, e] else 1.0
                    entries[places[r, pair + f]] += (
                        twice * own[r, e] * own[r, f] * precisions[owners[e], owners[f], p, r]
                    )
                pair += e + 1
