"""The leaves of a document: arrays, which lie beside it, labels, classes of distribution, and plain values."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ppl.distributions import Distribution
from ppl.numerics.arrays import Array, spread_to
from ppl.numerics.linalg import compact
from ppl.storage.labels import imported, is_built_in, read_label, subclasses, write_label

Record = dict[str, Any]
MOST_REPEATS = 2**24


class ArrayStore:
    """The arrays of a saved file, to which its document refers."""

    def __init__(self, arrays: list[Array] | None = None) -> None:
        self.arrays = arrays or []
        self._records: dict[int, tuple[Any, Record]] = {}

    def put(self, array: Any) -> Record:
        """An array is stored once however often it is used, and with one entry along an axis that repeats it."""
        if id(array) not in self._records:
            whole = np.asarray(array)
            self._records[id(array)] = array, {"array": len(self.arrays), "shape": list(whole.shape)}
            self.arrays.append(compact(whole, whole.ndim))
        return self._records[id(array)][1]

    def get(self, record: Record) -> Any:
        return spread_to(self.arrays[record["array"]], tuple(record["shape"]))

    def require_backed(self, sizes: Iterable[int]) -> None:
        """Refuse to set memory aside for far more members than the file has numbers."""
        most = MOST_REPEATS + sum(array.size for array in self.arrays)
        require(all(size <= most for size in sizes), "a plate is too large for it")

    def put_label(self, label: Any) -> Any:
        return write_label(label)

    def get_label(self, record: Any) -> Any:
        return read_label(record)

    def put_family(self, kind: type[Distribution]) -> Any:
        return kind.tag if is_built_in(kind) else [kind.__module__, kind.__name__]

    def get_family(self, record: Any) -> type[Distribution]:
        base: Any = Distribution
        if isinstance(record, str):
            return {kind.tag: kind for kind in subclasses(base) if is_built_in(kind)}[record]
        return imported(base, "the distribution", *record)


class Pickled(ArrayStore):
    """Leaves labels and classes to pickle, which can carry any."""

    def put_label(self, label: Any) -> Any:
        return label

    get_label = put_family = get_family = put_label  # type: ignore[assignment]


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise ValueError(complaint)
