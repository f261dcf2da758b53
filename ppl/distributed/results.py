"""Results that have an entry for each row, as Dask collections. Each partition works out its own when asked."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn

import dask.array
import dask.dataframe
import numpy as np
from dask.delayed import Delayed, delayed

from ppl.distributed.datasets import PartitionedRows
from ppl.distributed.per_partition import PerPartition
from ppl.errors import DataError
from ppl.numerics.arrays import Array
from ppl.posterior.marginals.posterior import ROWS_SHOWN, Posterior

if TYPE_CHECKING:
    import pandas as pd


def lazy_array(arrays: PerPartition, rows: PartitionedRows, plate: str, axis: int = 0) -> Any:
    """A Dask array of the partitions' arrays, which have this plate on this axis."""
    (shape, dtype), lengths = arrays.then(attrgetter("shape", "dtype")).first(), rows.lengths(plate)
    if shape[axis : axis + 1] != (lengths[min(rows.sizes)],):
        raise DataError(f"This has no entry for each member of {plate!r}, so it needs the data in memory.")
    tasks, keys = arrays.source()
    name, nothing = f"{keys[min(keys)][0]}-array", np.empty((*shape[:axis], 0, *shape[axis + 1 :]), dtype)
    tasks |= {(name, *(n * (at == axis) for at in range(len(shape)))): keys.get(n, nothing) for n in range(rows.count)}
    chunks = tuple(lengths if at == axis else (size,) for at, size in enumerate(shape))
    return dask.array.Array(tasks, name, chunks, dtype)


def lazy_table(tables: PerPartition, rows: PartitionedRows) -> Any:
    """A Dask table of the partitions' tables."""
    nothing, (tasks, keys) = tables.then(lambda table: table.iloc[:0]).first(), tables.source()
    partitions = [Delayed(keys[n], tasks) if n in keys else delayed(nothing) for n in range(rows.count)]
    return dask.dataframe.from_delayed(partitions, nothing, verify_meta=False)


class LazyPosterior(Posterior):
    """The posterior of a variable on the rows. Its arrays and table are Dask collections, partitioned as the data."""

    def __init__(self, name: str, posteriors: PerPartition, rows: PartitionedRows) -> None:
        self.name, self._posteriors, self._rows = name, posteriors, rows
        self._dims, self._family = posteriors.then(attrgetter("dims", "family")).first()
        (self._plate,) = (plate for plate in self._dims if plate in rows.cut.plates)

    def _array(self, read: Callable[[Posterior], Array]) -> Any:
        return lazy_array(self._posteriors.then(read), self._rows, self._plate, self._dims.index(self._plate))

    @property
    def quantity(self) -> NoReturn:  # type: ignore[override]
        raise DataError(
            f"{self.name!r} lies in Dask partitions, so it gives only mean, var, sd, mode, interval, path, coords, "
            "head and to_frame. For anything else, give `predict` or `infer` some rows in memory."
        )

    @property
    def family(self) -> str:
        return str(self._family)

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(self._dims)

    @property
    def coords(self) -> dict[str, Any]:
        plate = self._plate
        others = self._posteriors.then(lambda posterior: {**posterior.coords, plate: None}).first()
        return {**others, plate: lazy_array(self._posteriors.then(lambda own: own.coords[plate]), self._rows, plate)}

    @cached_property
    def mean(self) -> Any:
        return self._array(attrgetter("mean"))

    @cached_property
    def var(self) -> Any:
        return self._array(attrgetter("var"))

    @cached_property
    def sd(self) -> Any:
        return self._array(attrgetter("sd"))

    @cached_property
    def mode(self) -> Any:
        return self._array(attrgetter("mode"))

    @property
    def path(self) -> Any:
        return self._array(attrgetter("path"))

    def interval(self, probability: float = 0.95) -> tuple[Any, Any]:
        ends = self._posteriors.then(lambda posterior: np.stack(posterior.interval(probability)))
        low, high = lazy_array(ends, self._rows, self._plate, 1 + self._dims.index(self._plate))
        return low, high

    def to_frame(self, probability: float = 0.95) -> Any:
        return lazy_table(self._posteriors.then(lambda posterior: posterior.to_frame(probability)), self._rows)

    def head(self, rows: int | None = ROWS_SHOWN, probability: float = 0.95) -> pd.DataFrame:
        """The first rows of the first partition."""
        return self._posteriors.then(lambda posterior: posterior.head(rows, probability)).first()

    def _title(self) -> str:
        return f"{self.name} [{self._plate}: {sum(self._rows.lengths(self._plate)):,}], {self.family}"

    def _more(self) -> str:
        return f"\n... and the rest of {self._rows.count:,} partitions in .to_frame()"
