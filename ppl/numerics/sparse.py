"""Gather, multiply and sum over rows that pick entries from tables.

`codes` is a tuple of integer arrays, one for each leading axis of a table. They broadcast to the shape of the rows.
"""

import math
from typing import Any

import numpy as np

from ppl.numerics.arrays import Array
from ppl.numerics.dense import plain
from ppl.thresholds import thresholds

Codes = tuple[Array, ...]


def gather(table: Array, codes: Codes) -> Array:
    """Give each row its entry of the table: out[r] = table[codes[r]]."""
    return table.take(codes[0], axis=0) if len(codes) == 1 else table[codes]


def row_dot(left: Array, left_codes: Codes, right: Array, right_codes: Codes) -> Array:
    """Give each row the dot of its entries in two tables: out[r] = left[left_codes[r]] . right[right_codes[r]]."""
    rows = np.broadcast(*left_codes, *right_codes).shape
    left, i = _flattened(left, left_codes, rows)
    right, j = _flattened(right, right_codes, rows)
    if i.size * left.shape[1] < thresholds.least_for_kernel:
        return np.einsum("rk,rk->r", left.take(i, 0), right.take(j, 0)).reshape(rows)
    from ppl.numerics.kernels import sparse

    out = np.empty(i.size)
    sparse.row_dot(left, i, right, j, out)
    return out.reshape(rows)


def triple_dot(a: Array, a_codes: Codes, b: Array, b_codes: Codes, c: Array, c_codes: Codes) -> Array:
    """Give each row the sum of the product of its entries in three tables, as in a CP decomposition."""
    from ppl.numerics.kernels import sparse

    rows = np.broadcast(*a_codes, *b_codes, *c_codes).shape
    out = np.empty(math.prod(rows))
    sparse.triple_dot(*_flattened(a, a_codes, rows), *_flattened(b, b_codes, rows), *_flattened(c, c_codes, rows), out)
    return out.reshape(rows)


def sum_into(
    sizes: tuple[int, ...], out_codes: Codes, weights: Any, table: Any = None, codes: Codes = (), over: Any = None
) -> Array:
    """Sum rows into the members of an output: out[out_codes[r]] += weights[r], times table[codes[r]] if given.

    `over` has an entry for each member. A weight is divided by its dot with the row's, while that is in cache.
    """
    rows = np.broadcast(*out_codes, *codes, weights).shape
    if table is None and not np.ndim(weights):
        return float(weights) * np.bincount(_flat_codes(out_codes, sizes, rows), None, math.prod(sizes)).reshape(sizes)
    members, weights = _flat_codes(out_codes, sizes, rows), plain(weights, rows).ravel()
    if table is None or (over is None and table.size and not any(table.strides[: len(codes)])):
        totals = np.bincount(members, weights, math.prod(sizes)).reshape(sizes).astype(float, copy=False)
        return totals if table is None else np.multiply.outer(totals, table[(0,) * len(codes)])
    entry = table.shape[len(codes) :]
    table, picks = _flattened(table, codes, rows)
    out = np.zeros((math.prod(sizes), table.shape[1]))
    divisors = out[:0] if over is None else plain(over).reshape(out.shape)
    if picks.size * table.shape[1] < thresholds.least_for_kernel:
        picked, places = table.take(picks, 0), members[:, None] * out.shape[1] + np.arange(out.shape[1])
        weights = weights if over is None else weights / np.einsum("rk,rk->r", divisors.take(members, 0), picked)
        out += np.bincount(places.ravel(), (weights[:, None] * picked).ravel(), out.size).reshape(out.shape)
    else:
        from ppl.numerics.kernels import sparse

        sparse.sparse_dense(members, weights, table, picks, divisors, out)
    return out.reshape(sizes + entry)


def products_into(
    sizes: tuple[int, ...], out_codes: Codes, weights: Any, a: Array, a_codes: Codes, b: Array, b_codes: Codes
) -> Array:
    """Sum entry-wise products into members: out[out_codes[r]] += weights[r] a[a_codes[r]] b[b_codes[r]]."""
    from ppl.numerics.kernels.sparse import sum_products

    rows, entry = np.broadcast(*out_codes, *a_codes, *b_codes, weights).shape, a.shape[len(a_codes) :]
    members, out = _flat_codes(out_codes, sizes, rows), np.zeros((math.prod(sizes), math.prod(entry)))
    tables = (*_flattened(a, a_codes, rows), *_flattened(b, b_codes, rows))
    sum_products(members, plain(weights, rows).ravel(), *tables, out)
    return out.reshape(sizes + entry)


def outer_into(
    sizes: tuple[int, ...], out_codes: Codes, weights: Any, left: Array, right: Array, codes: Codes
) -> Array:
    """Sum outer products into members: out[out_codes[r], a, b] += weights[r] left[codes[r], a] right[codes[r], b]."""
    from ppl.numerics.kernels.outer import sum_outer_products

    rows = np.broadcast(*out_codes, *codes, weights).shape
    (left, picks), (right, _) = _flattened(left, codes, rows), _flattened(right, codes, rows)
    out = np.zeros((math.prod(sizes), left.shape[1], right.shape[1]))
    sum_outer_products(_flat_codes(out_codes, sizes, rows), plain(weights, rows).ravel(), left, right, picks, out)
    return out.reshape(sizes + out.shape[1:])


def _flattened(table: Array, codes: Codes, rows: tuple[int, ...]) -> tuple[Array, Array]:
    if table.ndim == 2 and len(codes) == 1 and len(rows) == 1:
        return plain(table), plain(codes[0], rows, np.intp)
    sizes, entry = table.shape[: len(codes)], table.shape[len(codes) :]
    return plain(table).reshape(math.prod(sizes), math.prod(entry)), _flat_codes(codes, sizes, rows)


def _flat_codes(codes: Codes, sizes: tuple[int, ...], rows: tuple[int, ...]) -> Array:
    flat = codes[0] if codes else 0
    for more, size in zip(codes[1:], sizes[1:], strict=True):
        flat = flat * size + more
    return plain(flat, rows, np.intp).ravel()
