"""Products in which each row picks its entries from tables."""

from typing import Any

from numpy.typing import NDArray

from ppl.kernels.compile import kernel

Array = NDArray[Any]


@kernel
def row_dot(left: Array, left_codes: Array, right: Array, right_codes: Array, out: Array) -> None:
    """out[r] = left[left_codes[r]] . right[right_codes[r]]"""
    for row in range(len(out)):
        i, j, total = left_codes[row], right_codes[row], 0.0
        for column in range(left.shape[1]):
            total += left[i, column] * right[j, column]
        out[row] = total


@kernel
def sparse_dense(out_codes: Array, weights: Array, table: Array, codes: Array, out: Array) -> None:
    """out[out_codes[r]] += weights[r] * table[codes[r]]"""
    rows, row = len(weights), 0
    while row < rows:
        i = out_codes[row]
        # Sorted rows come in runs. Four at a time spares three reads and writes of the output.
        if row + 3 < rows and out_codes[row + 1] == i and out_codes[row + 2] == i and out_codes[row + 3] == i:
            a, b, c, d = codes[row], codes[row + 1], codes[row + 2], codes[row + 3]
            u, v, w, x = weights[row], weights[row + 1], weights[row + 2], weights[row + 3]
            for k in range(table.shape[1]):
                out[i, k] += u * table[a, k] + v * table[b, k] + w * table[c, k] + x * table[d, k]
            row += 4
        else:
            a, u = codes[row], weights[row]
            for k in range(table.shape[1]):
                out[i, k] += u * table[a, k]
            row += 1
