"""Quadratic sums of rows[n] - table[k] over all pairs, as matrix products about one shared anchor.

Expanding about a shared anchor cancels digits for a member of the table that lies far from it, on its own scale.
Those members are found by an error bound, and done again from their own differences.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ppl.numerics.arrays import Array
from ppl.numerics.dense import plain, read_only

# Cancellation may cost up to six of the sixteen digits.
MOST_CANCELLATION = 1e6
# A member whose weights are all under this share of another's has died, and is left out of the sums.
NEGLIGIBLE = 1e-30
# The logit of a member that has died.
LOG_ZERO = -1e30


@cache
def _upper(size: int) -> tuple[Array, ...]:
    return np.triu_indices(size)


class QuadraticForm(NamedTuple):
    """A `QuadraticForm` is (x - table[k])' weights[k] (x - table[k]) + plus[k], as a polynomial in x for each k."""

    weights: Array
    """Each member of the table has a matrix, or a diagonal."""
    plus: Array
    coefficients: Array
    """The coefficients multiply a row's monomials."""
    unsafe: Array
    faint: Array
    """This marks the members whose form is nowhere above its constant, which is far below another member's."""


class Moments(NamedTuple):
    """Weighted sums over the rows of 1, of x - anchor and of its squares or products, with a row for each member."""

    zeroth: Array
    first: Array
    second: Array


class Centres:
    """`Centres` holds the (k, d) table, as offsets from the median of its members."""

    def __init__(self, table: Array) -> None:
        self.table = table
        self.anchor = np.sort(table, axis=0)[len(table) // 2] if len(table) else np.zeros(table.shape[1])
        self.offsets = table - self.anchor

    def form(self, weights: Array, plus: Any = 0.0) -> QuadraticForm:
        """Give the quadratic forms with these matrices or diagonals, each plus a constant."""
        size = self.table.shape[1]
        weights = np.broadcast_to(weights, self.table.shape + (size,) * (weights.ndim - 2))
        if weights.ndim == 2:
            pulled, quadratic, magnitude = weights * self.offsets, weights, np.abs(weights) * np.abs(self.offsets)
        else:
            symmetric, (i, j) = (weights + weights.swapaxes(1, 2)) / 2, _upper(size)
            pulled, quadratic = np.einsum("kde,ke->kd", symmetric, self.offsets), symmetric[:, i, j] * (2 - (i == j))
            magnitude = np.einsum("kde,ke->kd", np.abs(weights), np.abs(self.offsets))
        plus = np.broadcast_to(plus, len(self.table))
        constant = (plus + (pulled * self.offsets).sum(1))[:, None]
        unsafe = np.flatnonzero((magnitude * np.abs(self.offsets)).sum(1) > MOST_CANCELLATION)
        faint = plus < plus.max(initial=-np.inf) + np.log(NEGLIGIBLE)
        curvatures = weights[faint] if weights.ndim == 2 else np.linalg.eigvalsh(np.nan_to_num(symmetric[faint]))
        faint[faint] = (curvatures <= 0).all(1)
        return QuadraticForm(weights, plus, plain(np.hstack([constant, -2 * pulled, quadratic])), unsafe, faint)


class Differences:
    """`Differences` stands for the (k, n, d) array rows[n] - table[k], which is never built."""

    def __init__(self, rows: Array, centres: Centres) -> None:
        self.rows, self.centres = read_only(np.ascontiguousarray(rows, float)), centres
        self.monomials = 0
        """A form has needed this many. Sums that follow are likely to need the same, and can then share one pass."""

    def own(self, k: int) -> Array:
        return self.rows - self.centres.table[k]

    def distances(self, form: QuadraticForm) -> Array:
        """Give the quadratic form of each difference, with shape (k, n)."""
        return self._filled(np.empty((len(form.weights), len(self.rows))), form, np.arange(len(form.weights)))

    def logits(self, form: QuadraticForm) -> Array:
        """Give distances that have the same softmax over k. Members that no row can choose are not worked out."""
        if not form.faint.any():
            return self.distances(form)
        logits = self._filled(np.empty((len(form.weights), len(self.rows))), form, np.flatnonzero(~form.faint))
        least = logits[~form.faint].max(0).min(initial=np.inf)
        is_dead = form.faint & (form.plus < least + np.log(NEGLIGIBLE))
        logits[is_dead] = LOG_ZERO
        return self._filled(logits, form, np.flatnonzero(form.faint & ~is_dead))

    def _filled(self, distances: Array, form: QuadraticForm, members: Array) -> Array:
        if len(members):
            self._expand(distances, form, members)
        for k in set(form.unsafe).intersection(members):
            own, weights = self.own(k), form.weights[k]
            pulled = own @ weights if weights.ndim == 2 else own * weights
            distances[k] = form.plus[k] + np.einsum("nd,nd->n", pulled, own)
        return distances

    def _expand(self, distances: Array, form: QuadraticForm, members: Array) -> None:
        from ppl.numerics.kernels.quadratic import polynomials

        self.monomials = form.coefficients.shape[1]
        polynomials(self.rows, self.centres.anchor, form.coefficients, members, distances)

    def weighed(self, weights: Array) -> "Weighed":
        return Weighed(self, plain(weights, (len(self.centres.table), len(self.rows))))

    def moments(self, weights: Array, quadratic: int) -> Moments:
        """Give each member's weighted count, sums and at least that many second moments, all about the anchor."""
        from ppl.numerics.kernels.quadratic import heard_from, moments

        linear, members = 1 + self.rows.shape[1], heard_from(weights, NEGLIGIBLE)
        sums = np.zeros((len(weights), linear + quadratic if quadratic else max(linear, self.monomials)))
        sums[members] = moments(self.rows, self.centres.anchor, weights, members, sums.shape[1])
        return Moments(sums[:, :1], sums[:, 1:linear], sums[:, linear:])


class DifferencesWithGaps(Differences):
    """The differences are 0 wherever an entry of a row is not `seen`. Only diagonal forms can be taken of them."""

    def __init__(self, rows: Array, centres: Centres, seen: Array) -> None:
        super().__init__(rows, centres)
        self.seen, self._powers = seen, np.empty((3 * rows.shape[1], len(rows)))
        ones, first, second = np.split(self._powers, 3)
        ones[:] = seen.T
        np.multiply(np.subtract(rows.T, centres.anchor[:, None], out=first), ones, out=first)
        np.square(first, out=second)

    def own(self, k: int) -> Array:
        return super().own(k) * self.seen

    def _expand(self, distances: Array, form: QuadraticForm, members: Array) -> None:
        weights, offsets = form.weights[members], self.centres.offsets[members]
        coefficients = np.hstack([weights * offsets**2, -2 * weights * offsets, weights])
        distances[members] = coefficients @ self._powers + form.plus[members, None]

    def moments(self, weights: Array, quadratic: int) -> Moments:
        return Moments(*np.split(weights @ self._powers.T, 3, axis=1))


class Weighed:
    """`Weighed` takes sums of the differences over the rows, with weights of shape (k, n)."""

    def __init__(self, differences: Differences, weights: Array) -> None:
        self.differences, self.weights, self.offsets = differences, weights, differences.centres.offsets
        self.size = self.offsets.shape[1]
        self._moments: Moments | None = None

    def _raw(self, quadratic: int) -> Moments:
        """Give the moments about the anchor, with that many second ones if any are wanted."""
        if self._moments is None or (quadratic and self._moments.second.shape[1] != quadratic):
            self._moments = self.differences.moments(self.weights, quadratic)
        return self._moments

    def sums(self) -> Array:
        """Give the weighted sum of the differences, with shape (k, d)."""
        count, first, _ = self._raw(0)
        return first - count * self.offsets

    def squares(self) -> Array:
        """Give the weighted sum of the squared differences, with shape (k, d)."""
        count, first, second = self._raw(self.size)
        squares = second - self.offsets * (2 * first - count * self.offsets)
        for k in _cancelled(second, squares):
            squares[k] = self.weights[k] @ self.differences.own(k) ** 2
        return squares

    def products(self) -> Array:
        """Give the weighted sum of the differences' outer products, with shape (k, d, d)."""
        offsets, (i, j) = self.offsets, _upper(self.size)
        count, first, second = self._raw(len(i))
        upper = second - offsets[:, i] * (first - count * offsets)[:, j] - first[:, i] * offsets[:, j]
        products = np.empty((*offsets.shape, self.size))
        products[:, i, j] = products[:, j, i] = upper
        for k in _cancelled(second[:, i == j], upper[:, i == j]):
            own = self.differences.own(k)
            products[k] = (own.T * self.weights[k]) @ own
        return products


def _cancelled(before: Array, after: Array) -> Array:
    return np.flatnonzero((np.abs(before) > MOST_CANCELLATION * np.abs(after)).any(1))
