"""Products of a large matrix with a few vectors, in one pass over the matrix.

BLAS first copies both operands into panels, which takes several times as long as so little arithmetic. The matrix may
be part of a wider one, but its rows must be contiguous. Vectors are taken four at a time, and the last stands in for
those that are lacking.
"""

from ppl.numerics.arrays import Array
from ppl.numerics.kernels.compile import kernel
from ppl.numerics.kernels.lanes import WIDTH, four_from, load, load_rest, prefetch, room, spread, store

# The matrix is taken in patches of this many rows and columns, each copied to where its lanes are aligned and cached.
BAND, SPAN = 32, 1024


@kernel
def combine_rows(weights: Array, matrix: Array, out: Array) -> None:
    """out[k] += sum over n of weights[k, n] * matrix[n]"""
    (rows, width), patch, own = matrix.shape, room(BAND, WIDTH, 0.0), room(len(out), BAND, 0.0)
    for start in range(0, rows, BAND):
        count = min(BAND, rows - start)
        for k in range(len(out)):
            for n in range(0, BAND, WIDTH):
                store(own, (k, n), load_rest(weights, (k, start + n)))
        for column in range(0, width, WIDTH):
            for n in range(count):
                prefetch(matrix, (start + n, column + 3 * WIDTH))
                store(patch, (n, 0), load_rest(matrix, (start + n, column)))
            for first in range(0, len(out), 4):
                p, q, r, s = four_from(first, len(out) - 1)
                a, b = load_rest(out, (p, column)), load_rest(out, (q, column))
                c, d = load_rest(out, (r, column)), load_rest(out, (s, column))
                for n in range(count):
                    x = load(patch, (n, 0))
                    a, b, c, d = a + own[p, n] * x, b + own[q, n] * x, c + own[r, n] * x, d + own[s, n] * x
                store(out, (p, column), a)
                store(out, (q, column), b)
                store(out, (r, column), c)
                store(out, (s, column), d)


@kernel
def dot_rows(vectors: Array, matrix: Array, out: Array) -> None:
    """out[k, n] += vectors[k] . matrix[n]"""
    (rows, width), own = matrix.shape, room(len(out), SPAN + 8, 0.0)
    for start in range(0, width, SPAN):
        count = min(SPAN, width - start)
        for k in range(len(out)):
            for column in range(0, count, WIDTH):
                store(own, (k, column), load_rest(vectors, (k, start + column)))
        for row in range(0, rows, 2):
            m, n, later, latest = four_from(row, rows - 1)
            for first in range(0, len(out), 4):
                p, q, r, s = four_from(first, len(out) - 1)
                a = b = c = d = e = f = g = h = spread(0.0)
                for column in range(0, count, WIDTH):
                    if not first:
                        prefetch(matrix, (later, start + column))
                        prefetch(matrix, (latest, start + column))
                    x, y = load_rest(matrix, (m, start + column)), load_rest(matrix, (n, start + column))
                    t, u = load(own, (p, column)), load(own, (q, column))
                    v, w = load(own, (r, column)), load(own, (s, column))
                    a, b, c, d = a + t * x, b + u * x, c + v * x, d + w * x
                    e, f, g, h = e + t * y, f + u * y, g + v * y, h + w * y
                for k, (left, right) in enumerate(((a, e), (b, f), (c, g), (d, h))):
                    if first + k < len(out):
                        out[first + k, m] += sum(left)
                        out[first + k, n] += sum(right) if n != m else 0.0
