"""Block-tridiagonal systems. They are plain Python until `for_work` compiles them.

`previous[t]` is the row before row t, which is an earlier one, or t itself at a first step. Each row has a matrix and
right-hand sides over a pair of vectors: its own, and then the previous row's. The system is the sum of these.
"""

from ppl.numerics.arrays import Array


def eliminate(previous: Array, matrices: Array, sides: Array, pivots: Array) -> None:
    """Going forward, sweep the previous vector out of each row (Gauss-Jordan, in place).

    The upper half of a row is then the system for its own vector, from the rows so far. The lower half gives the
    previous vector in terms of that one: the negated slopes and the inverse in `matrices`, the offsets in `sides`.
    """
    chains, rows, width, columns = sides.shape
    half = width // 2
    for chain in range(chains):
        for t in range(rows):
            before = previous[t]
            if before == t:
                for i in range(half):
                    pivots[chain, t, i, 0] = 1.0
                    for j in range(width):
                        matrices[chain, t, half + i, j] = 0.0
                    for j in range(columns):
                        sides[chain, t, half + i, j] = 0.0
                continue
            for i in range(half):
                for j in range(half):
                    matrices[chain, t, half + i, half + j] += matrices[chain, before, i, j]
                for j in range(columns):
                    sides[chain, t, half + i, j] += sides[chain, before, i, j]
            for k in range(half, width):
                pivot = pivots[chain, t, k - half, 0] = matrices[chain, t, k, k]
                matrices[chain, t, k, k], inverse = 1.0, 1 / pivot
                for j in range(width):
                    matrices[chain, t, k, j] *= inverse
                for j in range(columns):
                    sides[chain, t, k, j] *= inverse
                for i in range(width):
                    if i != k:
                        factor, matrices[chain, t, i, k] = matrices[chain, t, i, k], 0.0
                        for j in range(width):
                            matrices[chain, t, i, j] -= factor * matrices[chain, t, k, j]
                        for j in range(columns):
                            sides[chain, t, i, j] -= factor * sides[chain, t, k, j]


def substitute(previous: Array, swept: Array, solution: Array) -> None:
    """Going back, complete a `solution` that holds the offsets, and the own vector of each last step."""
    chains, rows, width, columns = solution.shape
    half = width // 2
    for chain in range(chains):
        for t in range(rows - 1, -1, -1):
            before = previous[t]
            for i in range(0 if before == t else half):
                for j in range(columns):
                    total = solution[chain, t, half + i, j]
                    for k in range(half):
                        total -= swept[chain, t, half + i, k] * solution[chain, t, k, j]
                    solution[chain, t, half + i, j] = solution[chain, before, i, j] = total


def invert_pairs(previous: Array, swept: Array, inverse: Array) -> None:
    """Going back, fill in the inverse over each row's pair. It comes with the own block of each last step."""
    chains, rows, width, _ = inverse.shape
    half = width // 2
    for chain in range(chains):
        for t in range(rows - 1, -1, -1):
            before = previous[t]
            for i in range(0 if before == t else half):
                for j in range(half):
                    total = 0.0
                    for k in range(half):
                        total -= swept[chain, t, half + i, k] * inverse[chain, t, k, j]
                    inverse[chain, t, half + i, j] = inverse[chain, t, j, half + i] = total
                for j in range(i + 1):
                    total = swept[chain, t, half + i, half + j]
                    for k in range(half):
                        total -= inverse[chain, t, half + i, k] * swept[chain, t, half + j, k]
                    inverse[chain, t, half + i, half + j] = inverse[chain, t, half + j, half + i] = total
                    inverse[chain, before, i, j] = inverse[chain, before, j, i] = total
