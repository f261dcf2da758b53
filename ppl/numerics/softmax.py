"""Normalising in logs."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ppl.numerics.arrays import Array
from ppl.numerics.dense import plain
from ppl.thresholds import thresholds

# Below this a probability is taken as 0. Arithmetic on the denormal numbers beyond it is many times slower.
LOWEST_LOGIT = -600.0
SMALLEST = float(np.exp(LOWEST_LOGIT))
TINY = float(np.finfo(float).tiny)
# NumPy reduces an innermost axis this short so slowly that it pays to turn the array round.
SHORT_AXIS = 16
# Along an innermost axis longer than this, NumPy is as fast as a kernel.
LONG_AXIS = 128


def softmax(logits: Array, axis: int) -> tuple[Array, Array]:
    """Give exp(logits) / Z along an axis, and the log normaliser log Z."""
    return softmax_with_entropy(logits, axis)[:2]


def softmax_with_entropy(logits: Array, axis: int) -> tuple[Array, Array, Callable[[], Array]]:
    """Give the softmax, its log normaliser, and a function for its entropy, which a kernel has all but found."""
    if logits.size >= thresholds.least_for_kernel and logits.ndim > 1:
        columns, rows = np.moveaxis(logits, axis, 0), np.moveaxis(logits, axis, -1)
        if columns.flags.carray or len(columns) <= SHORT_AXIS:
            return _by_kernel(columns, 0, axis)
        if rows.flags.carray and len(columns) <= LONG_AXIS:
            return _by_kernel(rows, -1, axis)
    highest = logits.max(axis, keepdims=True)
    weights = logits - highest
    np.exp(weights.clip(LOWEST_LOGIT, 0.0, out=weights), out=weights)  # several times faster than np.maximum
    weights -= SMALLEST
    normaliser = weights.sum(axis, keepdims=True)
    weights *= 1 / normaliser
    states_last = np.moveaxis(weights, axis, -1) if (axis + 1) % weights.ndim else weights
    entropy = partial(cross_entropy, states_last, states_last, weights.ndim - 1)
    return weights, (np.log(normaliser) + highest).squeeze(axis), entropy


def _by_kernel(logits: Array, states: int, axis: int) -> tuple[Array, Array, Callable[[], Array]]:
    """Take the softmax along the first axis or the last, and then move that to `axis`."""
    from ppl.numerics.kernels.softmax import softmax_columns, softmax_rows

    count, others = logits.shape[states], logits.shape[:-1] if states else logits.shape[1:]
    flat = plain(logits).reshape((-1, count) if states else (count, -1))
    weights, totals = np.empty_like(flat), np.empty((3, flat.size // count))
    (softmax_rows if states else softmax_columns)(flat, LOWEST_LOGIT, weights, totals)
    highest, logs, gaps = totals.reshape(3, *others)
    np.log(logs, out=logs)
    return np.moveaxis(weights.reshape(logits.shape), states, axis), highest + logs, partial(np.subtract, logs, gaps)


def cross_entropy(p: Array, q: Array, leading: int) -> Array:
    """Give -sum p log q over all but the `leading` axes, with 0 log 0 = 0."""
    logs = q + TINY
    np.log(logs, out=logs)
    axes = list(range(logs.ndim))
    return np.asarray(-np.einsum(p, axes, logs, axes, axes[:leading]))


def one_hot(codes: Array, size: int) -> Array:
    """Give the indicators of the codes, with the states on the last axis."""
    return np.moveaxis(np.equal.outer(np.arange(size), codes).astype(float), 0, -1)
