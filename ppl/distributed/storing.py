"""How a partition's value waits between passes: in a worker, which may move or spill it, or in a temporary file."""

from __future__ import annotations

import io
import pickle
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any, SupportsIndex

import cloudpickle
import dask
import numpy as np
from dask.sizeof import sizeof

from ppl.blocks.base.factor import Factor
from ppl.numerics.linalg import compact

sizeof.register(Factor)(lambda factor: sizeof(dict(factor.arrays)))


class Opaque:
    """A value in a Dask graph that Dask does not search for tasks and keys."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def opened(self) -> Any:
        return self.value

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        """Arrays travel beside the pickle, with no copy, where the protocol allows."""
        file, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
        _Pickler(file, buffer_callback=buffers.append if int(protocol) >= 5 else None).dump(self.value)
        return _loaded, (file.getvalue(), buffers)

    def __sizeof__(self) -> int:
        return int(sizeof(self.value))


def _loaded(content: bytes, buffers: list[Any]) -> Opaque:
    return Opaque(pickle.loads(content, buffers=buffers))


class SpillFolder:
    """A temporary folder of partitions' values, which is removed with the last task that could read it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="ppl-", dir=dask.config.get("temporary-directory", None)))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def write(self, number: int, results: tuple[Any, ...]) -> Any:
        """Give back the first result, and write each of the others to a file."""
        for place, value in enumerate(results[1:], 1):
            with (self.path / f"{number}-{place}").open("wb") as file:
                _Pickler(file).dump(value)
        return results[0]

    def read(self, number: int, place: int) -> Any:
        with (self.path / f"{number}-{place}").open("rb") as file:
            return pickle.load(file)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that stores only once what the rows share, such as a covariance."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.ndim and (distinct := compact(value, value.ndim)).size < value.size:
            return np.broadcast_to, (distinct, value.shape)
        return super().reducer_override(value)
