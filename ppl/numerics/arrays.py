"""The type of an array, and two changes of its shape."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def summed_to(array: Array, leading: int) -> Array:
    """Sum an array over all of its axes but the `leading` ones."""
    return np.asarray(array if array.ndim == leading else array.sum(tuple(range(leading, array.ndim))))


def spread_to(array: Any, shape: tuple[int, ...]) -> Array:
    """Broadcast without copying, and leave an array that already has the shape writable and contiguous."""
    array = np.asarray(array)
    return array if array.shape == shape else np.broadcast_to(array, shape)
