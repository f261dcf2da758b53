"""Normalising in logs."""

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


def softmax(logits: Array, axis: int) -> tuple[Array, Array]:
    """Give exp(logits) / Z along an axis, and the log normaliser log Z."""
    is_large = logits.size >= thresholds.least_for_kernel and logits.ndim > 1
    if is_large and ((columns := np.moveaxis(logits, axis, 0)).flags.carray or len(columns) <= SHORT_AXIS):
        from ppl.numerics.kernels.softmax import softmax_columns

        flat = plain(columns).reshape(len(columns), -1)
        weights, (highest, normaliser) = np.empty_like(flat), np.empty((2, flat.shape[1]))
        softmax_columns(flat, LOWEST_LOGIT, weights, highest, normaliser)
        highest += np.log(normaliser, out=normaliser)
        return np.moveaxis(weights.reshape(columns.shape), 0, axis), highest.reshape(columns.shape[1:])
    highest = logits.max(axis, keepdims=True)
    weights = logits - highest
    np.exp(weights.clip(LOWEST_LOGIT, 0.0, out=weights), out=weights)  # several times faster than np.maximum
    weights -= SMALLEST
    normaliser = weights.sum(axis, keepdims=True)
    weights *= 1 / normaliser
    return weights, (np.log(normaliser) + highest).squeeze(axis)


def cross_entropy(p: Array, q: Array, leading: int) -> Array:
    """Give -sum p log q over all but the `leading` axes, with 0 log 0 = 0."""
    logs = q + TINY
    np.log(logs, out=logs)
    axes = list(range(logs.ndim))
    return np.asarray(-np.einsum(p, axes, logs, axes, axes[:leading]))


def one_hot(codes: Array, size: int) -> Array:
    """Give the indicators of the codes, with the states on the last axis."""
    return np.moveaxis(np.equal.outer(np.arange(size), codes).astype(float), 0, -1)
