"""Sums and maxima over the paths of discrete chains. They are plain Python until `for_work` compiles them.

`previous[t]` is the row before row t, which is an earlier one, or t itself at a first step. Unary tables are
(states, chains, rows). Tables of transitions are (chains, rows, from, to), where either leading axis may have length 1.
"""

from collections.abc import Sized

import numpy as np

from ppl.numerics.arrays import Array

# While every predicted probability is above this, whatever has underflowed is too small to matter.
LEAST_PREDICTED = 1e-100
# A message is left as it is until its sum falls this low, which keeps division out of most steps.
LEAST_UNSCALED = 1e-20
# A term this far below the largest in a sum changes none of its digits.
NEGLIGIBLE_LOG = -45.0


def filter_scaled(previous: Array, p: Array, arrivals: Array, log_scales: Array, each_state: Sized) -> bool:
    """Turn the weights `p` into forward messages. False if scaling cannot hold the numbers.

    `arrivals` is the transitions transposed. What a message is divided by is added to `log_scales`. A tuple for
    `each_state` compiles loops of that fixed length.
    """
    states, (_, chains, rows) = len(each_state), p.shape
    earlier = np.empty(states)
    for chain in range(chains):
        own = min(chain, len(arrivals) - 1)
        for t in range(rows):
            # Unsigned subscripts need no check for wrapping round.
            before, when, total = np.uintp(previous[t]), np.uintp(min(t, arrivals.shape[1] - 1)), 0.0
            for i in range(states):
                earlier[i] = p[i, chain, before]
            for j in range(states):
                predicted = 0.0
                for i in range(states):
                    predicted += earlier[i] * arrivals[own, when, j, i]
                if before != t:
                    if not LEAST_PREDICTED < predicted < 1 / LEAST_PREDICTED:
                        return False
                    p[j, chain, t] *= predicted
                total += p[j, chain, t]
            if not LEAST_UNSCALED < total < 1 / LEAST_UNSCALED:
                log_scales[chain, t] += np.log(total)
                for j in range(states):
                    p[j, chain, t] /= total
    return True


def smooth_scaled(previous: Array, p: Array, moves: Array, arrivals: Array, pairs: Array, each_state: Sized) -> None:
    """Turn forward messages `p`, normalised at each last step, into marginals.

    `pairs` adds up the probabilities of moves, which are still to be multiplied by `moves`.
    """
    states, (_, chains, rows) = len(each_state), p.shape
    earlier, ratios = np.empty(states), np.empty(states)
    for chain in range(chains):
        own = min(chain, len(moves) - 1)
        for t in range(rows - 1, -1, -1):
            before, when = np.uintp(previous[t]), np.uintp(min(t, moves.shape[1] - 1))
            into = np.uintp(min(t, pairs.shape[1] - 1))
            if before == t:
                continue
            for i in range(states):
                earlier[i] = p[i, chain, before]
            # Predicting again is quicker than keeping the predictions.
            for j in range(states):
                predicted = 0.0
                for i in range(states):
                    predicted += earlier[i] * arrivals[own, when, j, i]
                ratios[j] = p[j, chain, t] * (1 / predicted)
            for i in range(states):
                weight = earlier[i]
                for j in range(states):
                    pairs[chain, into, i, j] += weight * ratios[j]
            for i in range(states):
                total = 0.0
                for j in range(states):
                    total += moves[own, when, i, j] * ratios[j]
                p[i, chain, before] = earlier[i] * total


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


def smooth_in_logs(previous: Array, logs: Array, log_moves: Array, p: Array, pairs: Array) -> None:
    """Turn the filtered probabilities `p` into marginals, from the forward messages, and add up `pairs`."""
    states, chains, rows = p.shape
    weights = np.empty(states)
    for chain in range(chains):
        own = min(chain, len(log_moves) - 1)
        for t in range(rows - 1, -1, -1):
            before, when, into = previous[t], min(t, log_moves.shape[1] - 1), min(t, pairs.shape[1] - 1)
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
