"""What the closed forms accept."""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse

from ppl.data.cells import Cells
from ppl.data.labels import label_at
from ppl.data.reading import Table, is_table, read
from ppl.data.values import first_true
from ppl.errors import DataError, ModelError
from ppl.numerics.arrays import Array


def matrix_of(value: Any, title: str) -> Array:
    """Finite float64 numbers in rows and columns."""
    if sparse.issparse(value):
        raise DataError(f"{title} is a sparse matrix. If what is not stored is zero, give {title}.toarray().")
    cells = read(value, title)
    if cells.array.ndim != 2 or not cells.array.size:
        raise DataError(f"{title} must be a matrix with rows and columns, but has the shape {cells.array.shape}.")
    if len(text := cells.text()):
        at = first_true(np.isin(cells.array, text))
        raise DataError(f"{title} must hold numbers, but has {cells.label_of(at)!r} {_place(cells, at)}.")
    matrix = cells.decoded(float)
    if not np.isfinite(matrix).all():
        at = first_true(~np.isfinite(matrix))
        if np.isinf(matrix[at]):
            raise DataError(f"{title} must hold finite numbers, but has {matrix[at]} {_place(cells, at)}.")
        raise DataError(
            f"{title} has a gap {_place(cells, at)}, and the closed form needs every entry. "
            "Write the model with ppl.Model, whose fit allows gaps."
        )
    return matrix


def _place(cells: Cells, at: tuple[int, ...]) -> str:
    row, column = (n if s.labels is None else label_at(s.labels, n) for s, n in zip(cells.spans, at, strict=True))
    return f"at row {row!r}, column {column!r}"


def columns_of(value: Any) -> list[object] | None:
    return list(Table(value, "X").names) if is_table(value) else None


def require_same_rows(X: Any, Y: Any) -> None:
    x, y = read(X, "X").spans[0], read(Y, "Y").spans[0]
    if x.size != y.size:
        raise DataError(f"X and Y must have a row for each observation, but X has {x.size} and Y has {y.size}.")
    if x.labels is not None and y.labels is not None and not np.array_equal(x.labels, y.labels):
        raise DataError("X and Y have different row labels. Put their rows in one order, or give plain arrays.")


def check_variance(name: str, value: object) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 < float(value) < math.inf:
        raise ModelError(f"`{name}=` must be a positive number, or None to learn it, but got {value!r}.")
    return float(value)


def check_rank(value: object) -> int | None:
    if value is None:
        return None
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise ModelError(f"`max_rank=` must be a whole number of at least 1, but got {value!r}.")
    return int(value)


def require_noise(noise: float | None, size: float) -> None:
    if noise is None and not size:
        raise DataError("All there is to explain is 0, so the noise cannot be learned. Give `noise_variance=`.")
