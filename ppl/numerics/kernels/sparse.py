"""Products in which each row picks its entries from tables."""

import numpy as np

from ppl.numerics.arrays import Array
from ppl.numerics.kernels.compile import kernel
from ppl.numerics.kernels.lanes import WIDTH, load_rest, prefetch, spread, store

# Rows pick at random, so in a table too large to be cached, entries are asked for this many numbers ahead.
CACHED, AHEAD = 2**17, 768


@kernel
def row_dot(left: Array, left_codes: Array, right: Array, right_codes: Array, out: Array) -> None:
    """out[r] = left[left_codes[r]] . right[right_codes[r]]"""
    last = len(out) - 1
    # Four rows at a time wait for memory together. At the end, the last row stands in for those that are lacking.
    for r in range(0, len(out), 4):
        s, t, u = min(r + 1, last), min(r + 2, last), min(r + 3, last)
        i, j, k, m = left_codes[r], left_codes[s], left_codes[t], left_codes[u]
        a, b, c, d = right_codes[r], right_codes[s], right_codes[t], right_codes[u]
        w = x = y = z = 0.0
        for n in range(left.shape[1]):
            w += left[i, n] * right[a, n]
            x += left[j, n] * right[b, n]
            y += left[k, n] * right[c, n]
            z += left[m, n] * right[d, n]
        out[r], out[s], out[t], out[u] = w, x, y, z


@kernel
def sparse_dense(out_codes: Array, weights: Array, table: Array, codes: Array, divisors: Array, out: Array) -> None:
    """out[out_codes[r]] += weights[r] * table[codes[r]]

    If `divisors` has rows, each weight is first divided by divisors[out_codes[r]] . table[codes[r]].
    """
    rows, width, row = len(weights), table.shape[1], 0
    ahead = 4 + AHEAD // (WIDTH + width)
    while row < rows:
        i = np.uintp(out_codes[row])
        # Sorted rows come in runs. Four at a time spares three reads and writes of the output.
        if row + 3 < rows and out_codes[row + 1] == out_codes[row + 2] == out_codes[row + 3] == out_codes[row]:
            (a, b, c, d), later = _four(codes, row), _four(codes, min(row + ahead, rows - 4))
            u, v, w, x = weights[row], weights[row + 1], weights[row + 2], weights[row + 3]
            if len(divisors):
                p = q = r = s = spread(0.0)
                for k in range(0, width, WIDTH):
                    own = load_rest(divisors, (i, k))
                    p, q = p + own * load_rest(table, (a, k)), q + own * load_rest(table, (b, k))
                    r, s = r + own * load_rest(table, (c, k)), s + own * load_rest(table, (d, k))
                u, v, w, x = u / sum(p), v / sum(q), w / sum(r), x / sum(s)
            for k in range(0, width, WIDTH):
                if table.size > CACHED:
                    for code in later:
                        prefetch(table, (code, k))
                first = u * load_rest(table, (a, k)) + v * load_rest(table, (b, k))
                second = w * load_rest(table, (c, k)) + x * load_rest(table, (d, k))
                store(out, (i, k), load_rest(out, (i, k)) + (first + second))
            row += 4
        else:
            a, u = np.uintp(codes[row]), weights[row]
            if len(divisors):
                p = 0.0
                for k in range(table.shape[1]):
                    p += divisors[i, k] * table[a, k]
                u /= p
            for k in range(table.shape[1]):
                out[i, k] += u * table[a, k]
            row += 1


@kernel
def triple_dot(a: Array, i: Array, b: Array, j: Array, c: Array, k: Array, out: Array) -> None:
    """out[r] = sum of a[i[r]] * b[j[r]] * c[k[r]]"""
    for r in range(len(out)):
        x, y, z, total = np.uintp(i[r]), np.uintp(j[r]), np.uintp(k[r]), spread(0.0)
        for n in range(0, a.shape[1], WIDTH):
            total += load_rest(a, (x, n)) * load_rest(b, (y, n)) * load_rest(c, (z, n))
        out[r] = sum(total)


@kernel
def sum_products(out_codes: Array, weights: Array, a: Array, i: Array, b: Array, j: Array, out: Array) -> None:
    """out[out_codes[r]] += weights[r] * a[i[r]] * b[j[r]]"""
    for r in range(len(weights)):
        member, x, y = np.uintp(out_codes[r]), np.uintp(i[r]), np.uintp(j[r])
        for n in range(0, a.shape[1], WIDTH):
            product = weights[r] * load_rest(a, (x, n)) * load_rest(b, (y, n))
            store(out, (member, n), load_rest(out, (member, n)) + product)


@kernel
def _four(codes: Array, row: int) -> tuple[np.uintp, ...]:
    """Give the codes of four rows. Unsigned ones need no check for wrapping round."""
    return np.uintp(codes[row]), np.uintp(codes[row + 1]), np.uintp(codes[row + 2]), np.uintp(codes[row + 3])


@kernel
def pick_columns(table: Array, columns: Array, out: Array) -> None:
    """out[r, c] = table[r, columns[c]]"""
    for r in range(len(out)):
        row, target = table[r], out[r]
        for c in range(len(columns)):
            target[c] = row[columns[c]]
