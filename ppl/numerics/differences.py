"""Quadratic sums of rows[n] - table[k] over all pairs, as matrix products about one shared anchor.

Expanding about a shared anchor cancels digits for a member of the table that lies far from it, on its own scale.
Those members are found by an error bound, and done again from their own differences.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Cancellation may cost up to six of the sixteen digits.
MOST_CANCELLATION = 1e6


@cache
def _upper(size: int) -> tuple[Array, ...]:
    return np.triu_indices(size)


class Form(NamedTuple):
    weights: Array
    """A matrix, or a diagonal, for each member of the table."""
    coefficients: Array
    """Of a row's features."""
    unsafe: Array


class Centres:
    """The table."""

    def __init__(self, table: Array) -> None:
        self.table = table
        self.anchor = np.median(table, axis=0) if len(table) else np.zeros(table.shape[1])
        self.offsets = table - self.anchor

    def form(self, weights: Array) -> Form:
        """The quadratic forms with these matrices or diagonals."""
        size = self.table.shape[1]
        weights = np.broadcast_to(weights, self.table.shape + (size,) * (weights.ndim - 2))
        if weights.ndim == 2:
            pulled, quadratic, magnitude = weights * self.offsets, weights, np.abs(weights) * np.abs(self.offsets)
        else:
            symmetric, (i, j) = (weights + weights.swapaxes(1, 2)) / 2, _upper(size)
            pulled, quadratic = np.einsum("kde,ke->kd", symmetric, self.offsets), symmetric[:, i, j] * (2 - (i == j))
            magnitude = np.einsum("kde,ke->kd", np.abs(weights), np.abs(self.offsets))
        constant = (pulled * self.offsets).sum(1, keepdims=True)
        unsafe = np.flatnonzero((magnitude * np.abs(self.offsets)).sum(1) > MOST_CANCELLATION)
        return Form(weights, np.hstack([constant, -2 * pulled, quadratic]), unsafe)


class Differences:
    def __init__(self, rows: Array, centres: Centres) -> None:
        self.rows, self.centres = rows, centres
        self._features: dict[bool, Array] = {}

    def features(self, all_pairs: bool) -> Array:
        """For each row about the anchor: 1, its entries, and their squares or the products of all pairs. Rows last."""
        if all_pairs not in self._features:
            count, size = self.rows.shape
            features = np.empty((1 + size + (size * (size + 1) // 2 if all_pairs else size), count))
            features[0] = 1
            centred = np.subtract(self.rows.T, self.centres.anchor[:, None], out=features[1 : 1 + size])
            start = 1 + size
            for d in range(size if all_pairs else 0):
                np.multiply(centred[d], centred[d:], out=features[start : start + size - d])
                start += size - d
            if not all_pairs:
                np.square(centred, out=features[start:])
            self._features[all_pairs] = features
        return self._features[all_pairs]

    def _own(self, k: int) -> Array:
        return self.rows - self.centres.table[k]

    def distances(self, form: Form) -> Array:
        """The quadratic form of each difference, as (k, n)."""
        distances = form.coefficients @ self.features(form.weights.ndim == 3)
        for k in form.unsafe:
            own, weights = self._own(k), form.weights[k]
            distances[k] = np.einsum("nd,nd->n", own @ weights if weights.ndim == 2 else own * weights, own)
        return distances

    def _raw(self, weights: Array, features: Array) -> tuple[Array, Array, Array, Array]:
        weights = np.broadcast_to(weights, (len(self.centres.table), len(self.rows)))
        raw, size = weights @ features.T, self.rows.shape[1]
        return weights, raw[:, :1], raw[:, 1 : 1 + size], raw[:, 1 + size :]

    def sums(self, weights: Array) -> Array:
        """The weighted sum of the differences over the rows, for weights of shape (k, n)."""
        features = next(iter(self._features.values())) if self._features else self.features(False)
        _, count, first, _ = self._raw(weights, features[: 1 + self.rows.shape[1]])
        return first - count * self.centres.offsets

    def squares(self, weights: Array) -> Array:
        weights, count, first, second = self._raw(weights, self.features(False))
        squares = second - self.centres.offsets * (2 * first - count * self.centres.offsets)
        for k in _cancelled(second, squares):
            squares[k] = weights[k] @ self._own(k) ** 2
        return squares

    def products(self, weights: Array) -> Array:
        """The weighted sum of the differences' outer products."""
        weights, count, first, second = self._raw(weights, self.features(True))
        offsets, (i, j) = self.centres.offsets, _upper(self.rows.shape[1])
        upper = second - offsets[:, i] * (first - count * offsets)[:, j] - first[:, i] * offsets[:, j]
        products = np.empty((*offsets.shape, offsets.shape[1]))
        products[:, i, j] = products[:, j, i] = upper
        for k in _cancelled(second[:, i == j], upper[:, i == j]):
            own = self._own(k)
            products[k] = (own.T * weights[k]) @ own
        return products


def _cancelled(before: Array, after: Array) -> Array:
    return np.flatnonzero((np.abs(before) > MOST_CANCELLATION * np.abs(after)).any(1))
