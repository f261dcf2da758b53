"""Arrays that are mapped from a file, such as a `numpy.memmap`. They may not fit in memory, so no copy goes there."""

import mmap
import tempfile
from typing import Any

import numpy as np

from ppl.data.labels import Array


def is_mapped(array: Any) -> bool:
    return isinstance(array, mmap.mmap) or (isinstance(array, np.ndarray) and is_mapped(array.base))


def copied(array: Array, dtype: Any, like: Array) -> Array:
    """In C order, and in a temporary file if `like` is in a file."""
    if not is_mapped(like) or not array.size:
        return np.array(array, dtype, order="C")
    with tempfile.TemporaryFile() as file:
        copy = np.asarray(np.memmap(file, dtype, "w+", shape=array.shape))
    np.copyto(copy, array)
    return copy


def as_floats(array: Array) -> Array:
    """As C-ordered float64, with no copy where it is that already."""
    is_ready = isinstance(array, np.ndarray) and array.dtype == np.float64 and array.flags.c_contiguous
    return array if is_ready else copied(np.asarray(array), np.float64, array)
