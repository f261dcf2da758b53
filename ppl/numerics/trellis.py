"""Distributions over the paths of discrete chains: marginals, the best path and draws."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppl.numerics.arrays import Array
from ppl.numerics.kernels import forward_backward
from ppl.numerics.kernels.lazy import for_work
from ppl.numerics.sequences import Sequences
from ppl.numerics.softmax import softmax

# Up to this many states, a table with this many entries repays compiling the loops for its own number of states.
MOST_FIXED, LEAST_FOR_FIXED = 6, 2**17


class Smoothed(NamedTuple):
    """`Smoothed` holds the marginals of a chain given all of its steps."""

    p: Array
    pairs: Array
    """The probabilities of (previous state, state): for each row, or else summed into one."""
    log_normaliser: Array
    """Each row has its share of the log normaliser."""


@dataclass(frozen=True)
class Trellis:
    """A path's log weight is the sum of its entries in two contiguous tables. First steps make no move."""

    sequences: Sequences
    unary: Array
    """The log weights of the states have shape (states, chains, rows)."""
    log_moves: Array
    """The log weights of the transitions have shape (chains or 1, rows or 1, from, to)."""

    def _run(self, kernel: Callable[..., Any], *arguments: Any, times: int = 1) -> Any:
        return for_work(kernel, times * self.unary.size * len(self.unary))(self.sequences.previous, *arguments)

    def smoothed(self, each_row: bool) -> Smoothed:
        """Run the forward-backward algorithm. Scaled probabilities are several times faster than logs, so they go
        first.
        """
        states, chains, rows = self.unary.shape
        shape = (chains, rows if each_row else 1, states, states)
        return self._scaled(np.zeros(shape)) or self._in_logs(np.zeros(shape))

    def _scaled(self, pairs: Array) -> Smoothed | None:
        states, (p, log_scales), last = len(self.unary), softmax(self.unary, 0), self.sequences.last
        with np.errstate(over="ignore"):
            moves = np.exp(self.log_moves)
        arrivals = moves.swapaxes(-1, -2).copy()
        each_state = (0,) * states if states <= MOST_FIXED and p.size >= LEAST_FOR_FIXED else np.empty(states)
        if not self._run(forward_backward.filter_scaled, p, arrivals, log_scales, each_state):
            return None
        totals = p[..., last].sum(0)
        p[..., last] /= totals
        log_scales[:, last] += np.log(totals)
        self._run(forward_backward.smooth_scaled, p, moves, arrivals, pairs, each_state)
        return Smoothed(p, np.multiply(pairs, moves, out=pairs), log_scales)

    def _in_logs(self, pairs: Array) -> Smoothed:
        (logs, log_scales), last = self._forward(maximise=False), self.sequences.last
        p, log_totals = softmax(logs, 0)
        log_scales[:, last] += log_totals[:, last]
        self._run(forward_backward.smooth_in_logs, logs, self.log_moves, p, pairs)
        return Smoothed(p, pairs, log_scales)

    def _forward(self, maximise: bool) -> tuple[Array, Array]:
        logs, highest = self.unary.copy(), np.empty(self.unary.shape[1:])
        self._run(forward_backward.filter_in_logs, logs, self.log_moves, highest, maximise)
        return logs, highest

    def filtered(self) -> Array:
        """Give the probabilities of each step's states, given the steps up to it."""
        return softmax(self._forward(maximise=False)[0], 0)[0]

    def best_path(self) -> Array:
        """Give the most probable path, by Viterbi's algorithm."""
        path = np.empty(self.unary.shape[1:], np.intp)
        scores = self._forward(maximise=True)[0]
        self._run(forward_backward.trace_back, scores, self.log_moves, path)
        return path

    def draw(self, rng: np.random.Generator, n: int) -> Array:
        """Filter forward and sample backward: with Gumbel noise on its score, the best state is a draw."""
        paths = np.empty((n, *self.unary.shape[1:]), np.intp)
        logs = self._forward(maximise=False)[0]
        for path in paths:
            scores = logs - np.log(rng.standard_exponential(logs.shape))
            self._run(forward_backward.trace_back, scores, self.log_moves, path, times=n)
        return paths
