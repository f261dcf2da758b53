"""Reading Dask collections so that their rows stay paired, and come in one order in every pass.

A merge, a sort or a new index shuffles rows between partitions, and they arrive in another order each time that it is
computed. So the columns of a table must share one computation of it, and its result must be kept as a snapshot.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence, Sized
from datetime import date
from numbers import Number
from typing import Any, TypeVar

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
from dask.base import collections_to_expr
from dask.core import flatten
from dask.optimization import cull
from scipy import sparse

from ppl.data.digest import digest
from ppl.distributed.per_partition import Partitions, TaskResults
from ppl.distributed.scheduler import Scheduler
from ppl.errors import DataError

Name = TypeVar("Name", bound=Hashable)

FINGERPRINT_ROWS = 256
# Dask's shuffles that take rows as they arrive, on disk or between workers, each wait at a task of this name.
_BARRIER = re.compile(r"barrier-[0-9a-f]{32}")


class RowsChanged(DataError):
    """A partition was read again, and had other rows or another order."""


def is_dask_frame(value: object) -> bool:
    return isinstance(value, dask.dataframe.DataFrame | dask.dataframe.Series | dask.dataframe.Index)


def tasks_together(collections: Mapping[Name, Any]) -> dict[Name, TaskResults]:
    """The tasks that give each collection's partitions, in which whatever they have in common is computed once."""
    frames = {name: value for name, value in collections.items() if is_dask_frame(value)}
    others = {name: _with_whole_rows(value) for name, value in collections.items() if name not in frames}
    found = _tasks_of(frames, is_optimised=True)
    if len(set(map(shuffles_in, found.values()))) > 1:  # to read fewer columns, Dask may give each its own shuffle
        found = _tasks_of(frames, is_optimised=False)
    found |= _tasks_of(others, is_optimised=True)
    return {name: found[name] for name in collections}


def _with_whole_rows(value: Any) -> Any:
    return value.rechunk(dict.fromkeys(range(1, value.ndim), -1)) if isinstance(value, dask.array.Array) else value


def _tasks_of(collections: Mapping[Name, Any], is_optimised: bool) -> dict[Name, TaskResults]:
    if not collections:
        return {}
    whole = collections_to_expr(list(collections.values()))
    whole = whole.optimize() if is_optimised else whole.lower_completely()
    tasks, keys = dict(whole.__dask_graph__()), (list(flatten(own)) for own in whole.__dask_keys__())
    return {
        name: TaskResults(cull(tasks, own)[0], dict(enumerate(own)))
        for name, own in zip(collections, keys, strict=True)
    }


def shuffles_in(source: TaskResults) -> frozenset[Any]:
    """A key for each shuffle among these tasks. An array's change of chunks is none, since it keeps the order."""
    barriers = (key for key in source.tasks if _BARRIER.search(str(key)))
    return frozenset(key for key in barriers if "rechunk" not in str(getattr(source.tasks[key], "dependencies", "")))


def snapshot(sources: Mapping[Name, TaskResults], scheduler: Scheduler) -> dict[Name, TaskResults]:
    """Compute all the partitions in one run, and keep them: on a client's workers, or else in temporary files."""
    places = [(name, number) for name, source in sources.items() for number in source.keys]
    tasks = {key: task for source in sources.values() for key, task in source.tasks.items()}
    flat = TaskResults(tasks, {place: sources[name].keys[number] for place, (name, number) in enumerate(places)})
    where = Partitions(scheduler.spilling(), range(len(places)))
    kept = where.each(lambda rows: rows, flat).computed().source()
    keys = dict(zip(places, kept.keys.values(), strict=True))
    return {name: TaskResults(kept.tasks, {n: keys[name, n] for n in source.keys}) for name, source in sources.items()}


def fingerprint(rows: Any) -> str:
    """A digest of a partition's length and of evenly spaced rows, which tells one order of them from another."""
    length = rows.shape[0] if hasattr(rows, "shape") else len(rows)
    picked = np.linspace(0, length - 1, min(length, FINGERPRINT_ROWS)).astype(np.intp)
    return digest(length, _plain(_taken(rows, picked)))[:16]


def _taken(rows: Any, picked: Any) -> Sequence[Any]:
    if isinstance(rows, pd.DataFrame | pd.Series):
        table = pd.DataFrame(rows.iloc[picked])
        return [table.index.to_numpy(), *(column.to_numpy() for _, column in table.items())]
    if sparse.issparse(rows):
        matrix = sparse.csr_array(rows)[picked]
        return [matrix.indptr, matrix.indices, matrix.data]
    return [np.ma.filled(np.asanyarray(rows[picked]))] if hasattr(rows, "shape") else [rows[row] for row in picked]


def _plain(value: Any) -> Any:
    """The value without whatever may print otherwise in another process, such as a set or an object's address."""
    if isinstance(value, np.ndarray):
        return _plain(value.tolist()) if value.dtype.kind == "O" else value
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, str | bytes | Number | date):
        return value
    return len(value) if isinstance(value, Sized) else None
