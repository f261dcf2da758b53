"""Sums and maxima over the paths of discrete chains. They are plain Python until `for_work` compiles them.

`previous[t]` is the row before row t, which is an earlier one, or t itself at a first step. Unary tables are
(states, chains, rows). Tables of transitions are (chains, rows, from, to), where either leading axis may have length 1.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# While every predicted probability is above this, whatever has underflowed is too small to matter.
LEAST_PREDICTED = 1e-100
# A term this far below the largest in a sum changes none of its digits.
NEGLIGIBLE_LOG = -45.0


def smooth_scaled(
    previous: Array, p: Array, moves: Array, log_moves: Array, pairs: Array, scales: Array, energies: Array
) -> bool:
    """Turn the weights `p` into marginals, and add up `pairs`. False if scaling cannot hold the numbers.

    `scales` gets each row's factor of the normaliser, and `energies` the mean of its `log_moves`.
    """
    states, chains, rows = p.shape
    filtered, predicted = np.empty((rows, states)), np.empty((rows, states))
    ratios = np.empty(states)
    for chain in range(chains):
        own = min(chain, len(moves) - 1)
        for t in range(rows):
            before, when = previous[t], min(t, moves.shape[1] - 1)
            for j in range(states):
                predicted[t, j] = 1.0 if before == t else 0.0
            if before != t:
                for i in range(states):
                    weight = filtered[before, i]
                    for j in range(states):
                        predicted[t, j] += weight * moves[own, when, i, j]
            total = 0.0
            for j in range(states):
                if predicted[t, j] < LEAST_PREDICTED:
                    return False
                total += predicted[t, j] * p[j, chain, t]
            scales[chain, t], inverse = total, 1 / total
            for j in range(states):
                p[j, chain, t] = filtered[t, j] = predicted[t, j] * p[j, chain, t] * inverse
        for t in range(rows - 1, -1, -1):
            before, when, into = previous[t], min(t, moves.shape[1] - 1), min(t, pairs.shape[1] - 1)
            energy = 0.0
            if before != t:
                for j in range(states):
                    ratios[j] = p[j, chain, t] / predicted[t, j]
                for i in range(states):
                    weight, total = filtered[before, i], 0.0
                    for j in range(states):
                        pair = weight * moves[own, when, i, j] * ratios[j]
                        pairs[chain, into, i, j] += pair
                        total += pair
                        energy += pair * log_moves[own, when, i, j]
                    p[i, chain, before] = total
            energies[chain, t] = energy
    return True


def filter_in_logs(previous: Array, logs: Array, log_moves: Array, highest: Array, maximise: bool) -> None:
    """Turn unary `logs` into forward messages, each less its `highest` entry. They sum over paths, or `maximise`."""
    states, chains, rows = logs.shape
    for chain in range(chains):
        own = min(chain, len(log_moves) - 1)
        for t in range(rows):
            before, when, top = previous[t], min(t, log_moves.shape[1] - 1), -np.inf
            for j in range(states):
                if before != t:
                    best, total = -np.inf, 0.0
                    for i in range(states):
                        best = max(best, logs[i, chain, before] + log_moves[own, when, i, j])
                    for i in range(0 if maximise else states):
                        gap = logs[i, chain, before] + log_moves[own, when, i, j] - best
                        if gap > NEGLIGIBLE_LOG:
                            total += np.exp(gap)
                    logs[j, chain, t] += best + np.log(total) if total > 1 else best
                top = max(top, logs[j, chain, t])
            highest[chain, t] = top
            for j in range(states):
                logs[j, chain, t] -= top


def smooth_in_logs(previous: Array, logs: Array, log_moves: Array, p: Array, pairs: Array, energies: Array) -> None:
    """From forward messages, turn the filtered probabilities `p` into marginals, as `smooth_scaled` does."""
    states, chains, rows = p.shape
    weights = np.empty(states)
    for chain in range(chains):
        own = min(chain, len(log_moves) - 1)
        for t in range(rows - 1, -1, -1):
            before, when, into = previous[t], min(t, log_moves.shape[1] - 1), min(t, pairs.shape[1] - 1)
            energies[chain, t] = 0.0
            if before == t:
                continue
            for i in range(states):
                p[i, chain, before] = 0.0
            for j in range(states):
                if p[j, chain, t] == 0:
                    continue
                best, total = -np.inf, 0.0
                for i in range(states):
                    weights[i] = logs[i, chain, before] + log_moves[own, when, i, j]
                    best = max(best, weights[i])
                for i in range(states):
                    weights[i] = np.exp(weights[i] - best) if weights[i] - best > NEGLIGIBLE_LOG else 0.0
                    total += weights[i]
                for i in range(states):
                    pair = p[j, chain, t] * weights[i] / total
                    pairs[chain, into, i, j] += pair
                    p[i, chain, before] += pair
                    energies[chain, t] += pair * log_moves[own, when, i, j]


def trace_back(previous: Array, scores: Array, log_moves: Array, path: Array) -> None:
    """Fill `path` from the end, with the state whose score is best given the state that follows. Uses up `scores`."""
    states, chains, rows = scores.shape
    for chain in range(chains):
        own = min(chain, len(log_moves) - 1)
        for t in range(rows - 1, -1, -1):
            before, when, best = previous[t], min(t, log_moves.shape[1] - 1), 0
            for j in range(1, states):
                if scores[j, chain, t] > scores[best, chain, t]:
                    best = j
            path[chain, t] = best
            for i in range(0 if before == t else states):
                scores[i, chain, before] += log_moves[own, when, i, best]
