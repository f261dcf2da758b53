"""A fingerprint by which data is known again."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ppl.data.dataset import Dataset
from ppl.data.nonzeros import Nonzeros


def digest(*values: object) -> str:
    """The hash of datasets, arrays and plain values, in any lists and mappings. It is the same in every process."""
    total = hashlib.sha256()
    for chunk in _chunks(values):
        total.update(chunk)
    return total.hexdigest()


def _chunks(value: object) -> Iterator[Any]:
    match value:
        case Dataset():
            yield from _chunks((value.labels, value.values, value.seen, value.parents, value.weights))
        case Nonzeros():
            yield from _chunks((value.shape, value.counts, value.rows, value.columns))
        case Mapping():
            yield from _chunks(sorted(value.items()))
        case list() | tuple():
            yield b"[%d" % len(value)
            for item in value:
                yield from _chunks(item)
        case np.ndarray() if value.dtype.kind != "O":
            yield f"{value.dtype.str}{value.shape}".encode()
            yield value.ravel().view(np.uint8)
        case _:
            yield ascii(value.tolist() if isinstance(value, np.ndarray) else value).encode() + b","
