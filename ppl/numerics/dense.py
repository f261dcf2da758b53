"""Contractions of dense arrays, lowered to matrix products."""

import math
from functools import cache, lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ppl.numerics.arrays import Array
from ppl.numerics.order import Operand, Order, cheapest_order, operands_in
from ppl.thresholds import thresholds

# A kernel beats BLAS for up to this many vectors, if their sums and the matrix's rows are at least this long.
MOST_THIN, SHORTEST_THIN = 24, 48
# From this many rows on, a table's sum is taken as a matrix product.
LONG_TABLE = 1000


class _Roles(NamedTuple):
    left: tuple[int, ...]
    """The left operand's axes in the order batch, own, shared."""
    right: tuple[int, ...]
    """The right operand's axes in the order batch, shared, own."""
    batch: int
    shared: int
    out: tuple[int, ...]


@cache
def _roles(spec: str) -> _Roles | None:
    left, right, out = spec.replace("->", ",").split(",")
    batch = [axis for axis in left if axis in right and axis in out]
    shared = [axis for axis in left if axis in right and axis not in out]
    rows, columns = [axis for axis in left if axis not in right], [axis for axis in right if axis not in left]
    if not shared or not {*rows, *columns} <= set(out):
        return None
    product = batch + rows + columns
    left_order, right_order = (
        tuple(map(left.index, batch + rows + shared)),
        tuple(map(right.index, batch + shared + columns)),
    )
    return _Roles(left_order, right_order, len(batch), len(shared), tuple(map(product.index, out)))


def contract(spec: str, left: Array, right: Array) -> Array:
    """Compute `np.einsum` of two operands through BLAS, with no work along an axis that an operand only repeats."""
    if 0 in left.strides or 0 in right.strides:
        return _contract_repeated(spec, left, right)
    roles = _roles(spec)
    if roles is None:
        return np.einsum(spec, left, right)
    a, b = left.transpose(roles.left), right.transpose(roles.right)
    batch, rows = a.shape[: roles.batch], a.shape[roles.batch : a.ndim - roles.shared]
    columns, length = b.shape[roles.batch + roles.shared :], math.prod(a.shape[a.ndim - roles.shared :])
    m, n = math.prod(rows), math.prod(columns)
    if batch and (m * n == 1 or m * n * length < thresholds.smallest_matrix_product):
        return np.einsum(spec, left, right)
    a, b = a.reshape(*batch, m, length), b.reshape(*batch, length, n)
    product = a @ b if batch else _matrix_product(a, b) if m <= n else _matrix_product(b.T, a.T).T
    return product.reshape(batch + rows + columns).transpose(roles.out)


def contract_all(spec: str, *arrays: Array) -> Array:
    """Compute `np.einsum` of any number of operands, two at a time and in the cheapest order."""
    operands = list(arrays)
    for pair, left, right in _pairs(spec, *map(np.shape, arrays)):
        operands.append(contract(pair, operands[left], operands[right]))
    return operands[-1]


@lru_cache(maxsize=1024)
def _pairs(spec: str, *shapes: tuple[int, ...]) -> list[tuple[str, int, int]]:
    """List each contraction, with the positions of its two operands. Its result takes the next position."""
    *inputs, out = spec.replace("->", ",").split(",")
    lengths = dict(zip("".join(inputs), chain(*shapes), strict=True))
    pairs: list[tuple[str, int, int]] = []

    def position(order: Order) -> int:
        if isinstance(order, int):
            return order
        left, right = map(position, order)
        later = out + "".join(inputs[n] for n in set(range(len(shapes))).difference(operands_in(order)))
        kept = "".join(axis for axis in dict.fromkeys(inputs[left] + inputs[right]) if axis in later)
        inputs.append(out if len(pairs) + 2 == len(shapes) else kept)
        pairs.append((f"{inputs[left]},{inputs[right]}->{inputs[-1]}", left, right))
        return len(inputs) - 1

    position(
        cheapest_order([Operand(frozenset(axes), True) for axes in inputs], frozenset(out), lengths.__getitem__)[1]
    )
    return pairs


def _matrix_product(left: Array, right: Array) -> Array:
    """Give `left @ right`, by a kernel where the left has few rows and the right is large."""
    by_rows = right.strides[1] == right.itemsize
    matrix = right if by_rows else right.T
    is_thin = (
        1 < len(left) <= (MOST_THIN if by_rows else MOST_THIN // 2) and right.size >= thresholds.least_for_thin_product
    )
    if (
        not is_thin
        or matrix.dtype != float
        or matrix.strides[1] != matrix.itemsize
        or min(len(right), matrix.shape[1]) < SHORTEST_THIN
    ):
        return left @ right
    from ppl.numerics.kernels.thin import combine_rows, dot_rows

    out = np.zeros((len(left), right.shape[1]))
    (combine_rows if by_rows else dot_rows)(plain(left), read_only(matrix), out)
    return out


def _contract_repeated(spec: str, *operands: Array) -> Array:
    *inputs, out = spec.replace("->", ",").split(",")
    sizes = {
        axis: size for axes, x in zip(inputs, operands, strict=True) for axis, size in zip(axes, x.shape, strict=True)
    }
    if 0 in sizes.values():
        return np.einsum(spec, *operands)
    varying = [
        "".join(a for a, step in zip(axes, x.strides, strict=True) if step)
        for axes, x in zip(inputs, operands, strict=True)
    ]
    left, right = (x[(*(slice(None) if step else 0 for step in x.strides), ...)] for x in operands)
    present = set("".join(varying))
    result = contract(f"{varying[0]},{varying[1]}->{''.join(axis for axis in out if axis in present)}", left, right)
    result = result * math.prod(size for axis, size in sizes.items() if axis not in present and axis not in out)
    result = np.asarray(result)[(*(slice(None) if axis in present else None for axis in out), ...)]
    return result if present >= set(out) else np.broadcast_to(result, [sizes[axis] for axis in out])


def sum_over(array: Array, axes: tuple[int, ...]) -> Array:
    """Give `array.sum(axes)`. BLAS adds up the rows of a long table several times faster than NumPy does."""
    is_long_table = axes == (0,) and array.ndim == 2 and len(array) >= LONG_TABLE and array.dtype == float
    return np.ones(len(array)) @ array if is_long_table and array.flags.forc else array.sum(axes)


def read_only(array: Array) -> Array:
    """Give a view that cannot be written, so that a kernel compiles one signature for memory and for mapped files."""
    view = array.view()
    view.flags.writeable = False
    return view


def plain(array: Any, shape: tuple[int, ...] | None = None, dtype: type = float) -> Array:
    """Give an array as a contiguous and writable one, so that each kernel compiles one signature."""
    shape = array.shape if shape is None else shape
    if isinstance(array, np.ndarray) and array.shape == shape and array.flags.carray and array.dtype == dtype:
        return array
    copy: Array = np.empty(shape, dtype)
    copy[...] = array
    return copy
