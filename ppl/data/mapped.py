"""Arrays that are mapped from a file, such as a `numpy.memmap`. They may not fit in memory, so no copy goes there."""

import mmap
import tempfile
from typing import Any

import numpy as np

from ppl.data.labels import Array


def is_mapped(array: Any) -> bool:
    return isinstance(array, mmap.mmap) or (isinstance(array, np.ndarray) and is_mapped(array.base))


def copied(array: Array, dtype: Any, like: Array) -> Array:
    """A copy in C order, which is in a temporary file if `like` is in a file."""
    if not is_mapped(like) or not array.size:
        return np.array(array, dtype, order="C")
    with tempfile.TemporaryFile() as file:
        copy = np.asarray(np.memmap(file, dtype, "w+", shape=array.shape))
    np.copyto(copy, array)
    return copy


def owned(array: Array, dtype: Any, is_copy: bool) -> Array:
    """An array of this type, in C order, that no later edit of the user's data can change.

    It is the array itself if that is a copy already, or is mapped from a file for reading only.
    """
    is_ready = isinstance(array, np.ndarray) and array.dtype == dtype and array.flags.c_contiguous
    if is_ready and (is_copy or _is_read_only_map(array)):
        return array
    return copied(np.asarray(array), dtype, array)


def _is_read_only_map(array: Any) -> bool:
    if isinstance(array, mmap.mmap):
        with memoryview(array) as view:
            return view.readonly
    return isinstance(array, np.ndarray) and _is_read_only_map(array.base)
