"""Symmetric block-tridiagonal systems, in time and memory that are linear in their length.

A system is a sum over rows. Each has a matrix and right-hand sides over its pair: its own vector, and then the previous
row's. Results are laid out by pairs too, with zeros for what comes before a first step.
"""

from collections.abc import Callable

import numpy as np

from ppl.numerics.arrays import Array
from ppl.numerics.kernels import tridiagonal
from ppl.numerics.kernels.lazy import for_work
from ppl.numerics.linalg import invert, square_root
from ppl.numerics.sequences import Sequences


def eliminate(sequences: Sequences, matrices: Array, sides: Array) -> tuple[Array, Array, Array]:
    """Give the system after the forward pass, and each row's share of its log determinant (NaN if indefinite)."""
    swept, sides, own = np.array(matrices, order="C"), np.array(sides, order="C"), _own(matrices)
    pivots = np.empty((*swept.shape[:-2], own.stop))
    _run(tridiagonal.eliminate, sequences, swept, sides, pivots[..., None])
    logdets = np.log(np.where(pivots > 0, pivots, np.nan)).sum(-1)
    logdets[..., sequences.last] += invert(swept[..., sequences.last, own, own])[1]
    return swept, sides, logdets


def solve(sequences: Sequences, swept: Array, sides: Array) -> tuple[Array, Array]:
    """Give the inverse over each pair of neighbouring steps, and the solution."""
    last, own = sequences.last, _own(swept)
    inverse, solution = np.zeros(swept.shape), sides.copy()
    inverse[..., last, own, own] = final = invert(swept[..., last, own, own])[0]
    solution[..., last, own, :] = final @ sides[..., last, own, :]
    _run(tridiagonal.invert_pairs, sequences, swept, inverse)
    _run(tridiagonal.substitute, sequences, swept, solution)
    return inverse, solution


def coloured(sequences: Sequences, swept: Array, noise: Array) -> Array:
    """Turn columns of standard normal noise, a vector for each row, into draws whose precision is the system."""
    last, own = sequences.last, _own(swept)
    before = slice(own.stop, None)
    draws = np.empty((*swept.shape[:-1], noise.shape[-1]))
    draws[..., before, :] = square_root(swept[..., before, before]) @ noise.take(sequences.previous, -3)
    draws[..., last, own, :] = square_root(invert(swept[..., last, own, own])[0]) @ noise[..., last, :, :]
    _run(tridiagonal.substitute, sequences, swept, draws)
    return draws


def _own(matrices: Array) -> slice:
    return slice(matrices.shape[-1] // 2)


def _run(kernel: Callable[..., None], sequences: Sequences, swept: Array, *results: Array) -> None:
    """The `results` are contiguous, and are filled in place."""
    arrays = (np.require(swept, float, ["C", "W"]), *results)
    chains = int(np.prod(swept.shape[:-3]))
    with np.errstate(all="ignore"):
        for_work(kernel, sum(array.size for array in arrays) * swept.shape[-1] // 2)(
            sequences.previous, *(array.reshape(chains, *array.shape[-3:]) for array in arrays)
        )
