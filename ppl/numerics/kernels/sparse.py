"""Products in which each row picks its entries from tables."""

from ppl.numerics.arrays import Array
from ppl.numerics.kernels.compile import kernel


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
    rows, row = len(weights), 0
    while row < rows:
        i = out_codes[row]
        # Sorted rows come in runs. Four at a time spares three reads and writes of the output.
        if row + 3 < rows and out_codes[row + 1] == i and out_codes[row + 2] == i and out_codes[row + 3] == i:
            a, b, c, d = codes[row], codes[row + 1], codes[row + 2], codes[row + 3]
            u, v, w, x = weights[row], weights[row + 1], weights[row + 2], weights[row + 3]
            if len(divisors):
                p = q = r = s = 0.0
                for k in range(table.shape[1]):
                    p += divisors[i, k] * table[a, k]
                    q += divisors[i, k] * table[b, k]
                    r += divisors[i, k] * table[c, k]
                    s += divisors[i, k] * table[d, k]
                u, v, w, x = u / p, v / q, w / r, x / s
            for k in range(table.shape[1]):
                out[i, k] += u * table[a, k] + v * table[b, k] + w * table[c, k] + x * table[d, k]
            row += 4
        else:
            a, u = codes[row], weights[row]
            if len(divisors):
                p = 0.0
                for k in range(table.shape[1]):
                    p += divisors[i, k] * table[a, k]
                u /= p
            for k in range(table.shape[1]):
                out[i, k] += u * table[a, k]
            row += 1
