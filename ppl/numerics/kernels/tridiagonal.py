"""Block-banded systems. They are plain Python until `for_work` compiles them.

`previous[t]` is the row before row t, which is an earlier one, or t itself at a first step. Each row has a matrix and
right-hand sides over a window of entries. The leading ones, its state, are also in the next row's window, at the
positions `onward`. The trailing ones are in no later row. The system is the sum over the rows.

For a chain of order 1 the window is a pair, the step's own vector and then the previous one, and the system is block
tridiagonal.
"""

from ppl.numerics.arrays import Array


def eliminate(previous: Array, onward: Array, matrices: Array, sides: Array, pivots: Array) -> None:
    """Going forward, sweep the trailing entries out of each row (Gauss-Jordan, in place).

    The upper part of a row is then the system for its state, from the rows so far. The lower part gives the trailing
    entries in terms of the state: the negated slopes and the inverse in `matrices`, the offsets in `sides`.
    """
    chains, rows, width, columns = sides.shape
    state = len(onward)
    for chain in range(chains):
        for t in range(rows):
            before = previous[t]
            if before == t:
                for i in range(state, width):
                    for j in range(width):
                        matrices[chain, t, i, j] = 0.0
                    for j in range(columns):
                        sides[chain, t, i, j] = 0.0
                continue
            for i in range(state):
                for j in range(state):
                    matrices[chain, t, onward[i], onward[j]] += matrices[chain, before, i, j]
                for j in range(columns):
                    sides[chain, t, onward[i], j] += sides[chain, before, i, j]
            for k in range(state, width):
                pivot = pivots[chain, t, k - state, 0] = matrices[chain, t, k, k]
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


def substitute(previous: Array, onward: Array, swept: Array, solution: Array) -> None:
    """Going back, complete a `solution` that holds the offsets, and the state of each last step."""
    chains, rows, width, columns = solution.shape
    state = len(onward)
    for chain in range(chains):
        for t in range(rows - 1, -1, -1):
            before = previous[t]
            if before == t:
                continue
            for j in range(columns):
                for i in range(state, width):
                    total = solution[chain, t, i, j]
                    for k in range(state):
                        total -= swept[chain, t, i, k] * solution[chain, t, k, j]
                    solution[chain, t, i, j] = total
                for i in range(state):
                    solution[chain, before, i, j] = solution[chain, t, onward[i], j]


def invert_windows(previous: Array, onward: Array, swept: Array, inverse: Array) -> None:
    """Going back, fill in the inverse over each row's window. It comes with that of the state of each last step."""
    chains, rows, width, _ = inverse.shape
    state = len(onward)
    for chain in range(chains):
        for t in range(rows - 1, -1, -1):
            before = previous[t]
            if before == t:
                continue
            for i in range(state, width):
                for j in range(i + 1):
                    total = swept[chain, t, i, j] if j >= state else 0.0
                    for k in range(state):
                        total -= swept[chain, t, i, k] * inverse[chain, t, j, k]
                    inverse[chain, t, i, j] = inverse[chain, t, j, i] = total
            for i in range(state):
                for j in range(state):
                    inverse[chain, before, i, j] = inverse[chain, t, onward[i], onward[j]]
