"""Sums with the monomials of rows, which are made in registers and never listed.

A row is 1 and then its entries about an anchor. Its monomials are those, and then either the entries' squares or the
products of all their pairs. Four members of a table are done at a time, so that a row is loaded once for them all.
"""

import numpy as np

from ppl.numerics.arrays import Array
from ppl.numerics.kernels.compile import kernel
from ppl.numerics.kernels.lanes import WIDTH, load, load_rest, room, spread, store

RUN = 512
# Rows of a table that lie a power of two apart would compete for the same places in the cache.
PADDED = RUN + 8


@kernel
def _centre(rows: Array, anchor: Array, out: Array) -> None:
    """Write the rows less the anchor into `out`, rows last. Columns past the last row keep what they held."""
    for first in range(0, len(rows), WIDTH):
        part, target = rows[first : first + WIDTH], out[1:, first : first + WIDTH]
        for d in range(len(anchor)):
            for n in range(len(part)):
                target[d, n] = part[n, d] - anchor[d]


@kernel
def _partners(entry: int, size: int, monomials: int) -> range:
    """Give the entries that this one is multiplied with."""
    return range(entry, size if entry == 0 or monomials >= 2 * size else entry + (monomials > size))


@kernel
def polynomials(rows: Array, anchor: Array, coefficients: Array, members: Array, out: Array) -> None:
    """out[k, n] = coefficients[k] . monomials(rows[n]), for each of these members k."""
    x, last = room(1 + len(anchor), 4 * WIDTH, 1.0), len(members) - 1
    for start in range(0, len(rows), x.shape[1]):
        _centre(rows[start : start + x.shape[1]], anchor, x)
        for first in range(0, len(members), 4):
            # Unsigned subscripts need no check for wrapping round. The last member stands in for any that are lacking.
            i, j = np.uintp(members[first]), np.uintp(members[min(first + 1, last)])
            k, m = np.uintp(members[min(first + 2, last)]), np.uintp(members[min(first + 3, last)])
            for n in range(0, min(x.shape[1], len(rows) - start), WIDTH):
                a = b = c = d = spread(0.0)
                place = np.uintp(0)
                for entry in range(len(x)):
                    p = q = r = s = spread(0.0)
                    for partner in _partners(entry, len(x), coefficients.shape[1]):
                        y = load(x, (partner, n))
                        p, q = p + coefficients[i, place] * y, q + coefficients[j, place] * y
                        r, s = r + coefficients[k, place] * y, s + coefficients[m, place] * y
                        place += np.uintp(1)
                    y = load(x, (entry, n))
                    a, b, c, d = a + p * y, b + q * y, c + r * y, d + s * y
                for member, value in ((i, a), (j, b), (k, c), (m, d)):
                    store(out, (member, start + n), value)


@kernel
def moments(rows: Array, anchor: Array, weights: Array, members: Array, monomials: int) -> Array:
    """Give the sum over n of weights[k, n] * monomials(rows[n]), for each of these members k."""
    x, four = room(1 + len(anchor), PADDED, 1.0), room(4, PADDED, 0.0)
    pairs = [(entry, partner) for entry in range(len(x)) for partner in _partners(entry, len(x), monomials)]
    out = np.zeros((len(members) + 3, monomials + 1))
    for start in range(0, len(rows), RUN):
        _centre(rows[start : start + RUN], anchor, x)
        length = min(RUN, len(rows) - start)
        for first in range(0, len(members), 4):
            for k in range(min(4, len(members) - first)):
                for n in range(0, length, WIDTH):
                    store(four, (k, n), load_rest(weights, (members[first + k], start + n)))
            for place in range(0, monomials, 2):
                (e, f), (g, h) = pairs[place], pairs[min(place + 1, monomials - 1)]
                p = q = r = s = t = u = v = w = spread(0.0)
                for n in range(0, length, WIDTH):
                    y, z = load(x, (e, n)) * load(x, (f, n)), load(x, (g, n)) * load(x, (h, n))
                    a, b, c, d = load(four, (0, n)), load(four, (1, n)), load(four, (2, n)), load(four, (3, n))
                    p, q, r, s = p + a * y, q + b * y, r + c * y, s + d * y
                    t, u, v, w = t + a * z, u + b * z, v + c * z, w + d * z
                totals = (sum(p), sum(q), sum(r), sum(s), sum(t), sum(u), sum(v), sum(w))
                for k in range(8):
                    out[first + k % 4, place + k // 4] += totals[k]
    return out[: len(members), :monomials]


@kernel
def heard_from(weights: Array, share: float) -> Array:
    """List the members that have any weight above this share of the first row's largest."""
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
