"""One Dask collection as a list of runs of rows, which can be measured and cut again at other places."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, pairwise
from operator import attrgetter
from typing import Any

import dask.array
import numpy as np
import pandas as pd
from scipy import sparse

from ppl.data.reading import Table, is_table, read
from ppl.distributed.per_partition import Partitions, TaskResults, new_keys
from ppl.distributed.scheduler import Scheduler

# Rows are moved to keep a parent whole while no partition grows past this many times the largest, or this many rows.
MOST_GROWTH, MOST_ROWS = 4, 2**20


@dataclass(frozen=True)
class Column:
    """The partitions of one collection, which may be a whole table."""

    source: TaskResults
    known_lengths: tuple[int, ...] | None

    @staticmethod
    def of(value: Any, source: TaskResults) -> Column:
        is_known = isinstance(value, dask.array.Array) and not np.isnan(value.shape[0])
        return Column(source, value.chunks[0] if is_known else None)

    def _each(self, scheduler: Scheduler, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return Partitions(scheduler, list(self.source.keys)).each(function, self.source, *arguments).collected()

    def lengths(self, scheduler: Scheduler) -> tuple[int, ...]:
        return self.known_lengths or tuple(self._each(scheduler, length_of))

    def has_unique_index(self, scheduler: Scheduler) -> bool:
        return all(self._each(scheduler, attrgetter("index.is_unique")))

    def cut(self, own: Sequence[int], lengths: Sequence[int]) -> Column:
        """The same rows in the same order, in partitions of other `lengths` than their `own`."""
        if tuple(own) == tuple(lengths):
            return self
        ends, old, tasks = np.cumsum(own), runs_of(own), dict(self.source.tasks)
        keys = new_keys("cut", range(len(lengths)))
        for key, run in zip(keys.values(), runs_of(lengths), strict=True):
            overlap = range(np.searchsorted(ends, run.start, "right"), np.searchsorted(ends, run.stop) + 1)
            held = [number for number in overlap if run.stop > run.start and own[number]]
            rows = [slice(max(run.start - old[n].start, 0), run.stop - old[n].start) for n in held]
            tasks[key] = (partial(_stitched, rows), *(self.source.keys[number] for number in held))
        return Column(TaskResults(tasks, keys), tuple(lengths))

    def lengths_by_key(self, key: str, scheduler: Scheduler) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The partitions' lengths, and lengths that cut no run of equal keys unless those would be too large."""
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
    """The keys at the two ends of a partition."""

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
    """How many rows a value has. A mapping has labels instead, and a single value has none."""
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
