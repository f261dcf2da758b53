"""Many sparse symmetric systems that share one pattern. The last axis of each array of numbers runs over the systems.

Column k of the lower triangle lies at `starts[k]:starts[k + 1]`, diagonal first, and `rows` has the row of each entry.
The pattern includes its fill, so where column k has an entry in row j, column j has all of k's later rows.
"""

from ppl.numerics.arrays import Array
from ppl.numerics.kernels.compile import kernel


@kernel
def factorise(starts: Array, rows: Array, values: Array) -> None:
    """Overwrite A with L and D, where A = L D L' and L has a unit diagonal."""
    for k in range(len(starts) - 1):
        pivot = starts[k]
        for a in range(pivot + 1, starts[k + 1]):
            target = starts[rows[a]]
            for p in range(values.shape[1]):
                ratio = values[a, p] / values[pivot, p]
                values[target, p] -= ratio * values[a, p]
                values[a, p] = ratio
            for b in range(a + 1, starts[k + 1]):
                while rows[target] != rows[b]:
                    target += 1
                for p in range(values.shape[1]):
                    values[target, p] -= values[a, p] * values[b, p]


@kernel
def substitute(starts: Array, rows: Array, factors: Array, sides: Array, forwards: bool) -> None:
    """Overwrite b with the solution of L x = b if `forwards`, and otherwise of L' x = b."""
    size = len(starts) - 1
    for step in range(size):
        k = step if forwards else size - 1 - step
        for a in range(starts[k] + 1, starts[k + 1]):
            target, source = (rows[a], k) if forwards else (k, rows[a])
            for p in range(sides.shape[1]):
                sides[target, p] -= factors[a, p] * sides[source, p]


@kernel
def invert(starts: Array, rows: Array, factors: Array, inverse: Array) -> None:
    """Fill an array of zeros with the entries of the inverse that lie on the pattern (Takahashi's recursion)."""
    for k in range(len(starts) - 2, -1, -1):
        pivot = starts[k]
        for a in range(pivot + 1, starts[k + 1]):
            source = starts[rows[a]]
            for p in range(factors.shape[1]):
                inverse[a, p] -= factors[a, p] * inverse[source, p]
            for b in range(a + 1, starts[k + 1]):
                while rows[source] != rows[b]:
                    source += 1
                for p in range(factors.shape[1]):
                    inverse[a, p] -= factors[b, p] * inverse[source, p]
                    inverse[b, p] -= factors[a, p] * inverse[source, p]
        for p in range(factors.shape[1]):
            inverse[pivot, p] = 1 / factors[pivot, p]
        for a in range(pivot + 1, starts[k + 1]):
            for p in range(factors.shape[1]):
                inverse[pivot, p] -= factors[a, p] * inverse[a, p]
