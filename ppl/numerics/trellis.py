"""Distributions over the paths of discrete chains: marginals, the best path and draws."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.kernels import forward_backward
from ppl.kernels.lazy import for_work
from ppl.numerics.softmax import softmax

Array = NDArray[Any]


class Smoothed(NamedTuple):
    p: Array
    pairs: Array
    """The probabilities of (previous state, state): for each row, or else summed into one."""
    log_normaliser: Array
    entropy: Array
    """Like the log normaliser, it is spread over the rows, and adds up to that of each sequence."""


@dataclass(frozen=True)
class Trellis:
    """A path's log weight is the sum of its entries in two contiguous tables. First steps make no move."""

    previous: Array
    unary: Array
    """(states, chains, rows)"""
    log_moves: Array
    """(chains or 1, rows or 1, from, to)"""

    @property
    def _work(self) -> int:
        return self.unary.size * len(self.unary)

    def smoothed(self, each_row: bool) -> Smoothed:
        """Scaled probabilities are several times faster than logs, so they are tried first."""
        states, chains, rows = self.unary.shape
        pairs = np.zeros((chains, rows if each_row else 1, states, states))
        scales, energies = np.empty((2, chains, rows))
        p, log_normaliser = softmax(self.unary, 0)
        highest = self.log_moves.max((-1, -2))
        moves = np.exp(self.log_moves - highest[..., None, None])
        smooth = for_work(forward_backward.smooth_scaled, self._work)
        if smooth(self.previous, p, moves, self.log_moves, pairs, scales, energies):
            log_normaliser += np.log(scales, out=scales)
            log_normaliser += highest * (self.previous != np.arange(rows))
        else:
            logs, log_normaliser = self._forward(maximise=False)
            p, left_over = softmax(logs, 0)
            # Each message is passed on as it is, so only a last step's is left to normalise.
            left_over[:, self.previous[self.previous != np.arange(rows)]] = 0
            log_normaliser += left_over
            pairs[...] = 0
            for_work(forward_backward.smooth_in_logs, self._work)(
                self.previous, logs, self.log_moves, p, pairs, energies
            )
        energies += np.einsum("sct,sct->ct", p, self.unary)
        return Smoothed(p, pairs, log_normaliser, log_normaliser - energies)

    def _forward(self, maximise: bool) -> tuple[Array, Array]:
        logs, highest = self.unary.copy(), np.empty(self.unary.shape[1:])
        for_work(forward_backward.filter_in_logs, self._work)(self.previous, logs, self.log_moves, highest, maximise)
        return logs, highest

    def filtered(self) -> Array:
        return softmax(self._forward(maximise=False)[0], 0)[0]

    def best_path(self) -> Array:
        """Viterbi's."""
        path = np.empty(self.unary.shape[1:], np.intp)
        scores = self._forward(maximise=True)[0]
        for_work(forward_backward.trace_back, scores.size)(self.previous, scores, self.log_moves, path)
        return path

    def draw(self, rng: np.random.Generator, n: int) -> Array:
        """Filter forward and sample backward: with Gumbel noise on its score, the best state is a draw."""
        paths = np.empty((n, *self.unary.shape[1:]), np.intp)
        logs = self._forward(maximise=False)[0]
        trace_back = for_work(forward_backward.trace_back, n * logs.size)
        for path in paths:
            trace_back(self.previous, logs - np.log(rng.standard_exponential(logs.shape)), self.log_moves, path)
        return paths
