"""Results that have an entry for each row, as Dask collections. Each partition works out its own when asked."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn

import dask.array
import dask.dataframe
import numpy as np

from ppl.distributed.datasets import PartitionedRows
from ppl.distributed.inputs import PartitionInput
from ppl.distributed.per_partition import PerPartition, new_keys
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
    spare = new_keys("empty", (number for number in range(rows.count) if number not in keys))
    graph = _Tasks(tasks | dict.fromkeys(spare.values(), nothing))
    ordered = [spare.get(number) or keys[number] for number in range(rows.count)]
    return dask.dataframe.from_graph(graph, nothing, (None,) * (rows.count + 1), ordered, "ppl-table")


class _Tasks(dict[Any, Any]):
    """A graph that Dask knows by its keys, which are unique. Dask would otherwise hash all the data in it."""

    def __dask_tokenize__(self) -> list[str]:
        return list(map(str, self))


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
        """A Dask table with a row for each entry.

        Rows that were shuffled and have no named index cannot be found again by position, so each entry then has the
        other columns of its own row beside it.
        """
        inputs = self._rows.inputs
        is_unnamed = inputs.table is not None and inputs.table.index.name is None
        is_spread = self._rows.is_keyed and self._plate == self._rows.cut.plate
        if inputs.is_shuffled and is_unnamed and self._plate == inputs.plate and not is_spread:
            return lazy_table(self._posteriors.then(_beside_rows, inputs.each, self._plate, probability), self._rows)
        return lazy_table(self._posteriors.then(lambda posterior: posterior.to_frame(probability)), self._rows)

    @property
    def rows(self) -> Any:
        """The Dask table that was given, in the partitions and the order in which the arrays of this result have it."""
        if self._rows.inputs.table is None:
            raise DataError("`.rows` is the table that was given, but the data was a mapping. Use `.coords`.")
        return lazy_table(self._rows.inputs.each.among(self._rows.sizes).then(attrgetter("data")), self._rows)

    def head(self, rows: int | None = ROWS_SHOWN, probability: float = 0.95) -> pd.DataFrame:
        """The first rows of the first partition."""
        return self._posteriors.then(lambda posterior: posterior.head(rows, probability)).first()

    def _title(self) -> str:
        return f"{self.name} [{self._plate}: {sum(self._rows.lengths(self._plate)):,}], {self.family}"

    def _more(self) -> str:
        return f"\n... and the rest of {self._rows.count:,} partitions in .to_frame()"


def _beside_rows(posterior: Posterior, given: PartitionInput, plate: str, probability: float) -> pd.DataFrame:
    """A partition's table of results, after the columns of the row that each entry belongs to."""
    results, shape = posterior.to_frame(probability), np.shape(posterior.sd)
    positions = np.unravel_index(np.arange(len(results)), shape)[posterior.dims.index(plate)]
    rows = given.data.iloc[positions].reset_index(drop=True)
    rows = rows.rename(columns=lambda name: f"{name} (data)" if name in results else name)
    return rows.join(results)
