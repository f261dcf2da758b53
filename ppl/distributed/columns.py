"""One Dask collection as a list of runs of rows, which can be measured and cut again at other places."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any

import dask.array
import numpy as np
import pandas as pd
from dask.delayed import Delayed, delayed
from dask.optimization import cull
from scipy import sparse

from ppl.data.reading import Table, is_table, read
from ppl.distributed.per_partition import Partitions, TaskResults
from ppl.distributed.scheduler import Scheduler
from ppl.errors import DataError

# Rows are moved to keep a parent whole while no partition grows past this many times the largest, or this many rows.
MOST_GROWTH, MOST_ROWS = 4, 2**20


@dataclass(frozen=True)
class Column:
    partitions: Sequence[Delayed]
    known_lengths: tuple[int, ...] | None

    @staticmethod
    def of(value: Any, title: str) -> Column:
        if not hasattr(value, "npartitions") or getattr(value, "ndim", 1) == 0:
            raise DataError(f"{title} has no rows. Give a Dask array, series, table or bag.")
        if not isinstance(value, dask.array.Array):
            return Column(value.to_delayed(), None)
        whole_rows = value.rechunk(dict.fromkeys(range(1, value.ndim), -1))
        return Column(list(whole_rows.to_delayed().flat), None if np.isnan(value.shape[0]) else value.chunks[0])

    @property
    def source(self) -> TaskResults:
        tasks, keys = dict(delayed(list(self.partitions)).dask), [partition.key for partition in self.partitions]
        return TaskResults(cull(tasks, keys)[0], dict(enumerate(keys)))

    def _each(self, scheduler: Scheduler, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return Partitions(scheduler, range(len(self.partitions))).each(function, self.source, *arguments).collected()

    def lengths(self, scheduler: Scheduler) -> tuple[int, ...]:
        return self.known_lengths or tuple(self._each(scheduler, length_of))

    def cut(self, own: Sequence[int], lengths: Sequence[int]) -> Column:
        """The same rows in the same order."""
        if tuple(own) == tuple(lengths):
            return self
        ends, old, partitions = np.cumsum(own), runs_of(own), []
        for run in runs_of(lengths):
            overlap = range(np.searchsorted(ends, run.start, "right"), np.searchsorted(ends, run.stop) + 1)
            held = [number for number in overlap if run.stop > run.start and own[number]]
            rows = [slice(max(run.start - old[n].start, 0), run.stop - old[n].start) for n in held]
            partitions.append(delayed(partial(_stitched, rows))(*(self.partitions[number] for number in held)))
        return Column(partitions, tuple(lengths))

    def lengths_by_key(self, key: str, scheduler: Scheduler) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Its lengths, and those with which no run of equal keys is cut, unless such partitions would be too large."""
        edges: list[_Edges] = self._each(scheduler, _Edges.of, key)
        own = tuple(each.length for each in edges)
        lengths, held = list(own), [number for number, length in enumerate(own) if length]
        holder = next(iter(held), 0)
        for before, number in pairwise(held):
            if edges[number].first == edges[before].last:
                lengths[holder] += edges[number].opening
                lengths[number] -= edges[number].opening
            holder = number if lengths[number] else holder
        return own, tuple(lengths) if max(lengths) <= max(MOST_GROWTH * max(own), MOST_ROWS) else own


@dataclass(frozen=True)
class _Edges:
    length: int
    first: object = None
    last: object = None
    opening: int = 0
    """How many leading rows have the first key."""

    @staticmethod
    def of(partition: Any, key: str) -> _Edges:
        if not (length := length_of(partition) or 0):
            return _Edges(0)
        cells = (
            Table(partition, "The table").column(key) if is_table(partition) else read(partition, repr(key))
        ).coded()
        if cells.array.ndim != 1 or cells.gaps().any():  # binding says what is wrong
            return _Edges(length)
        opening = int(np.argmax(cells.array != cells.array[0])) or length
        return _Edges(length, cells.label_of(0), cells.label_of(-1), opening)


def runs_of(lengths: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(lengths, initial=0))]


def length_of(value: Any) -> int | None:
    """How many rows it has. A mapping has labels instead, and a single value has none."""
    if shape := getattr(value, "shape", None):
        return int(shape[0])
    return len(value) if shape is None and isinstance(value, Sized) and not isinstance(value, str | Mapping) else None


def rows_of(value: Any, run: slice) -> Any:
    return sparse.csr_array(value)[run] if sparse.issparse(value) else getattr(value, "iloc", value)[run]


def _stitched(runs: Sequence[slice], *partitions: Any) -> Any:
    rows = [rows_of(partition, run) for partition, run in zip(partitions, runs, strict=True)]
    if len(rows) == 1:
        return rows[0]
    if not rows or isinstance(rows[0], list):
        return list(chain.from_iterable(rows))
    if isinstance(rows[0], np.ndarray):
        module: Any = np.ma if any(map(np.ma.isMaskedArray, rows)) else np
        return module.concatenate(rows)
    return sparse.vstack(rows, format="csr") if sparse.issparse(rows[0]) else pd.concat(rows)
