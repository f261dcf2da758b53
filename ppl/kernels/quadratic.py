"""Matrix products with the monomials of rows, which are listed a block at a time so that they stay in cache.

A row's monomials are 1, its entries about an anchor, and then their squares or the products of all their pairs.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.kernels.compile import kernel

Array = NDArray[Any]


@kernel
def _room_for(monomials: int) -> Array:
    return np.ones((monomials, 32 * min(max(768 // monomials, 2), 8)))


@kernel
def _list_monomials(rows: Array, anchor: Array, centred: Array, out: Array) -> None:
    """As many as `out` has room for, rows last. Columns past the last row keep what they held."""
    count, size = rows.shape
    for d in range(size):
        for n in range(count):
            centred[d, n] = out[1 + d, n] = rows[n, d] - anchor[d]
    place, all_pairs = 1 + size, len(out) > 1 + 2 * size
    for d in range(size if len(out) > place else 0):
        for e in range(d, size if all_pairs else d + 1):
            for n in range(count):
                out[place, n] = centred[d, n] * centred[e, n]
            place += 1


@kernel
def polynomials(rows: Array, anchor: Array, coefficients: Array, out: Array) -> None:
    """out[k, n] = coefficients[k] . monomials(rows[n])"""
    monomials = _room_for(coefficients.shape[1])
    length = monomials.shape[1]
    centred, values = np.empty((len(anchor), length)), np.empty((len(out), length))
    for start in range(0, len(rows), length):
        _list_monomials(rows[start : start + length], anchor, centred, monomials)
        np.dot(coefficients, monomials, values)
        for k in range(len(out)):
            target = out[k, start : start + length]
            for n in range(len(target)):
                target[n] = values[k, n]


@kernel
def moments(rows: Array, anchor: Array, weights: Array, members: Array, out: Array) -> None:
    """out[:, j] += the sum over n of weights[members[j], n] * monomials(rows[n])"""
    monomials = _room_for(len(out))
    length = monomials.shape[1]
    centred, block, sums = np.empty((len(anchor), length)), np.empty((length, len(members))), np.empty_like(out)
    total, part = out.reshape(-1), sums.reshape(-1)
    for start in range(0, len(rows), length):
        _list_monomials(rows[start : start + length], anchor, centred, monomials)
        for j in range(len(members)):
            source = weights[members[j], start : start + length]
            for n in range(len(source)):
                block[n, j] = source[n]
            for n in range(len(source), length):
                block[n, j] = 0.0
        np.dot(monomials, block, sums)
        for i in range(len(total)):
            total[i] += part[i]


@kernel
def heard_from(weights: Array, share: float) -> Array:
    """The members with any weight above this share of the first row's largest."""
    least, members, count = 0.0, np.empty(len(weights), np.intp), 0
    for k in range(len(weights) if weights.size else 0):
        least = max(least, share * abs(weights[k, 0]))
    for k in range(len(weights)):
        for weight in weights[k]:
            if not abs(weight) <= least:
                members[count] = k
                count += 1
                break
    return members[:count]
