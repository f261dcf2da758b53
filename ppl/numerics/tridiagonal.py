"""Symmetric block-banded systems, in time and memory that are linear in their length.

A system is a sum over rows. Each has a matrix and right-hand sides over its window: its state, and then the entries
that no later row reads. Results are laid out by windows too, with zeros for the trailing entries of a first step.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ppl.numerics.arrays import Array
from ppl.numerics.kernels import tridiagonal
from ppl.numerics.kernels.lazy import for_work
from ppl.numerics.linalg import invert, square_root
from ppl.numerics.sequences import Sequences


@dataclass(frozen=True, eq=False)
class Band:
    """How the rows of a system overlap."""

    sequences: Sequences
    onward: Array
    """The position in the next row's window of each entry of a row's state."""

    @property
    def state(self) -> slice:
        return slice(len(self.onward))

    def eliminate(self, matrices: Array, sides: Array, multipliers: int = 0) -> tuple[Array, Array, Array]:
        """Give the system after the forward pass, and each row's share of its log determinant (NaN if indefinite).

        The last few entries of a window may be Lagrange `multipliers`, whose pivots must be negative.
        """
        swept, sides, last = np.array(matrices, order="C"), np.array(sides, order="C"), self.sequences.last
        trailing = swept.shape[-1] - len(self.onward)
        signs = np.where(np.arange(trailing) < trailing - multipliers, 1.0, -1.0)
        pivots = np.full((*swept.shape[:-2], trailing), signs)
        self._run(tridiagonal.eliminate, swept, sides, pivots[..., None])
        pivots *= signs
        logdets = np.log(np.where(pivots > 0, pivots, np.nan)).sum(-1)
        logdets[..., last] += invert(swept[..., last, self.state, self.state])[1]
        return swept, sides, logdets

    def solve(self, swept: Array, sides: Array) -> tuple[Array, Array]:
        """Give the inverse over each window, and the solution."""
        last, state = self.sequences.last, self.state
        inverse, solution = np.zeros(swept.shape), sides.copy()
        inverse[..., last, state, state] = final = invert(swept[..., last, state, state])[0]
        solution[..., last, state, :] = final @ sides[..., last, state, :]
        self._run(tridiagonal.invert_windows, swept, inverse)
        self._run(tridiagonal.substitute, swept, solution)
        return inverse, solution

    def coloured(self, swept: Array, noise: Array) -> Array:
        """Turn columns of standard normal noise, a state for each row, into draws whose precision is the system.

        A last row's noise is that of its state. The leading entries of any other's are that of the next row's trailing
        entries, given that row's state.
        """
        last, state, trailing = self.sequences.last, self.state, slice(len(self.onward), None)
        draws, count = np.zeros((*swept.shape[:-1], noise.shape[-1])), swept.shape[-1] - len(self.onward)
        earlier = noise[..., :count, :].take(self.sequences.previous, -3)
        draws[..., trailing, :] = square_root(swept[..., trailing, trailing]) @ earlier
        draws[..., last, state, :] = square_root(invert(swept[..., last, state, state])[0]) @ noise[..., last, :, :]
        self._run(tridiagonal.substitute, swept, draws)
        return draws

    def _run(self, kernel: Callable[..., None], swept: Array, *results: Array) -> None:
        """The `results` are contiguous, and are filled in place."""
        arrays = (np.require(swept, float, ["C", "W"]), *results)
        chains, trailing = int(np.prod(swept.shape[:-3])), swept.shape[-1] - len(self.onward)
        onward = self.onward.astype(np.uintp)  # so that compiled code need not allow for negative positions
        with np.errstate(all="ignore"):
            for_work(kernel, sum(array.size for array in arrays) * trailing)(
                self.sequences.previous, onward, *(array.reshape(chains, *array.shape[-3:]) for array in arrays)
            )
