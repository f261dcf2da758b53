"""Normalising in logs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Below this a probability is taken as 0. Arithmetic on the denormal numbers beyond it is many times slower.
LOWEST_LOGIT = -600.0
SMALLEST = float(np.exp(LOWEST_LOGIT))


def softmax(logits: NDArray[Any], axis: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The probabilities along an axis, and the log normaliser."""
    highest = logits.max(axis, keepdims=True)
    weights = logits - highest
    np.exp(weights.clip(LOWEST_LOGIT, 0.0, out=weights), out=weights)  # several times faster than np.maximum
    weights -= SMALLEST
    normaliser = weights.sum(axis, keepdims=True)
    weights *= 1 / normaliser
    return weights, (np.log(normaliser) + highest).squeeze(axis)


def one_hot(codes: NDArray[Any], size: int) -> NDArray[Any]:
    """States last."""
    return np.moveaxis(np.equal.outer(np.arange(size), codes).astype(float), 0, -1)
