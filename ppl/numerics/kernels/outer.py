"""Sums of outer products of the entries that rows pick from two tables."""

from ppl.numerics.arrays import Array
from ppl.numerics.kernels.compile import kernel
from ppl.numerics.kernels.lanes import WIDTH, load, load_rest, prefetch, room, spread, store

RUN = 64
# A row's entries are asked for this many rows before they are needed.
AHEAD = 16


@kernel
def sum_outer_products(out_codes: Array, weights: Array, left: Array, right: Array, codes: Array, out: Array) -> None:
    """out[out_codes[r]] += weights[r] * outer(left[codes[r]], right[codes[r]])

    Sorted rows come in runs. A run's entries are copied side by side, and its sums are kept in registers.
    """
    height, width, start = left.shape[1], right.shape[1], 0
    xs, ys = room(RUN, height + WIDTH - height % WIDTH, 0.0), room(RUN, width + WIDTH - width % WIDTH, 0.0)
    while start < len(weights):
        member, count = out_codes[start], 0
        while count < RUN and start + count < len(weights) and out_codes[start + count] == member:
            code, later = codes[start + count], codes[min(start + count + AHEAD, len(codes) - 1)]
            for i in range(0, height, WIDTH):
                prefetch(left, (later, i))
                store(xs, (count, i), weights[start + count] * load_rest(left, (code, i)))
            for j in range(0, width, WIDTH):
                store(ys, (count, j), load_rest(right, (code, j)))
            count += 1
        for i in range(0, height, 4):
            for j in range(0, width, WIDTH):
                a = b = c = d = spread(0.0)
                for row in range(count):
                    y = load(ys, (row, j))
                    a, b = a + xs[row, i] * y, b + xs[row, i + 1] * y
                    c, d = c + xs[row, i + 2] * y, d + xs[row, i + 3] * y
                for k, total in enumerate((a, b, c, d)):
                    if i + k < height:
                        store(out, (member, i + k, j), load_rest(out, (member, i + k, j)) + total)
        start += count
