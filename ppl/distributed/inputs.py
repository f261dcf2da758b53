"""What the user passed, divided by partition into ordinary data in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from dask.base import compute

from ppl.data.bind import by_plate
from ppl.data.gather import check_keys
from ppl.data.given import plates_of
from ppl.data.reading import is_lazy
from ppl.distributed.columns import Column, length_of, rows_of, runs_of
from ppl.distributed.per_partition import NUMBER, Partitions, PerPartition, TaskResults
from ppl.distributed.reading import RowsChanged, fingerprint, is_dask_frame, shuffles_in, snapshot, tasks_together
from ppl.distributed.scheduler import Scheduler
from ppl.errors import DataError, listed
from ppl.graph.model import Graph, Variable

T = TypeVar("T")
Key = tuple[str, str]
"""Where a value was given, as "table", "data", "declared" or "weights", and under what name."""
TABLE: Key = ("table", "")


@dataclass(frozen=True)
class PartitionInput:
    """The data, weights and declared values of one partition, as a user could have given them."""

    number: int
    graph: Graph
    """The model, with this partition's rows of the values that were declared."""
    data: Any
    weights: Mapping[str, Any]

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            raise DataError(f"In partition {self.number}: {error}") from None


@dataclass(frozen=True)
class PartitionedInput:
    """The inputs of all the partitions."""

    each: PerPartition
    """A `PartitionInput`, or None where a partition is empty."""
    plate: str
    """The plate of the first axis of the data, which may be ragged."""
    table: Any
    """The Dask table, if the data is one."""
    is_shuffled: bool
    """Whether the user's collections give their rows in another order each time that they are computed."""

    @property
    def all_empty(self) -> DataError:
        return DataError(f"Plate {self.plate!r} has no members, because every partition of the data is empty.")


def with_partitioned_input(
    use: Callable[[PartitionedInput], T],
    graph: Graph,
    data: Any,
    weights: Mapping[str, Any] | None,
    scheduler: Scheduler,
) -> T:
    """Divide the data by partition, and give it to `use`. If the rows prove to change order, do so from a snapshot."""
    if not isinstance(data, Mapping) and not hasattr(data, "columns"):
        raise DataError(
            f"The data must be a mapping from names to values, or a table, but got a Dask {type(data).__name__}."
        )
    check_keys(graph, data if isinstance(data, Mapping) else {})
    values: dict[Key, Any] = {("declared", v.name): v.value for v in graph.of_kind("data", "index")}
    values |= {("weights", plate): value for plate, value in by_plate(graph, weights, "weights").items()}
    values |= {("data", name): value for name, value in data.items()} if isinstance(data, Mapping) else {TABLE: data}
    try:
        return use(_divided(graph, values, scheduler, changes_order=False))
    except RowsChanged:
        return use(_divided(graph, values, scheduler, changes_order=True))


def _divided(graph: Graph, values: Mapping[Key, Any], scheduler: Scheduler, changes_order: bool) -> PartitionedInput:
    """Cut whatever has the rows of the Dask collections as they are cut. The rest goes whole to every partition."""
    plate, lead = _lead(graph, values)
    lineage = graph.lineage(plate)
    keys = [("data", name) for name in lineage[:-1] if ("data", name) in values]
    along = [lead, *(k for k in values if k in keys or _first_plate(graph, k) in lineage[len(keys) :])]
    apart = {key: value for key, value in values.items() if is_lazy(value) and key not in along}
    values = {**values, **compute(apart, scheduler=scheduler.get)[0]}
    collections = {key: _with_rows(key, values[key]) for key in along if is_lazy(values[key])}
    eager = {key: values[key] for key in along if key not in collections and length_of(values[key]) is not None}

    sources = tasks_together(collections)
    is_shuffled = changes_order or any(map(shuffles_in, sources.values()))
    kept = snapshot(sources, scheduler) if is_shuffled else sources
    lazy = {key: Column.of(collections[key], source) for key, source in kept.items()}
    where = Partitions(scheduler, range(len(lazy[lead].source.keys)))

    parents = next((key for key in lazy if key in keys[:1] or _has_column(values[key], lineage[0])), None)
    if parents or len(lazy) + len(eager) > 1:
        own = {key: column.lengths(scheduler) for key, column in lazy.items() if key != parents}
        if parents:
            own[parents], lengths = lazy[parents].lengths_by_key(lineage[0], scheduler)
        else:
            lengths = own[lead]
        # Whatever lies on an outer plate may have a length of its own.
        strict = {key: length_of(eager[key]) for key in eager if _first_plate(graph, key) == plate or key in keys}
        _require_rows(sum(lengths), {key: sum(each) for key, each in own.items()} | strict)
        eager = {key: value for key, value in eager.items() if length_of(value) == sum(lengths)}
        for key in (key for key in lazy if changes_order or shuffles_in(sources[key])):
            strangers = [*eager, *(other for other in lazy if not _are_paired(sources[key], sources[other]))]
            if strangers and not (_is_sorted(collections[key]) and lazy[key].has_unique_index(scheduler)):
                raise _unpaired(key, strangers[0])
        lazy = {key: column.cut(own[key], lengths) for key, column in lazy.items()}
        runs = runs_of(lengths)

    whole = {key: value for key, value in values.items() if key not in lazy.keys() | eager.keys()}
    sliced = {key: where.sent([rows_of(value, run) for run in runs].__getitem__) for key, value in eager.items()}
    read = where.together({key: column.source for key, column in lazy.items()})
    read = where.each(_unchanged, NUMBER, read, read.then(_fingerprint).collected())
    shared = where.constant((_declaring(graph, dict.fromkeys(values.keys() - whole.keys())), whole))
    inputs = where.each(_partition_input, NUMBER, read, where.together(sliced), shared)
    return PartitionedInput(inputs, plate, values.get(TABLE), is_shuffled)


def _with_rows(key: Key, collection: Any) -> Any:
    if not hasattr(collection, "npartitions") or getattr(collection, "ndim", 1) == 0:
        raise DataError(f"{_title(key)} has no rows. Give a Dask array, series, table or bag.")
    return collection


def _require_rows(expected: int, lengths: Mapping[Key, int | None]) -> None:
    for key, rows in lengths.items():
        if rows != expected:
            raise DataError(f"{_title(key)} has {rows:,} rows, but the data in partitions has {expected:,}.")


def _are_paired(first: TaskResults, second: TaskResults) -> bool:
    """Whether two collections come from one computation, so that their rows change order together."""
    return shuffles_in(first) == shuffles_in(second) and not first.tasks.keys().isdisjoint(second.tasks)


def _is_sorted(collection: Any) -> bool:
    """Whether it is a table that a shuffle has put in the order of its index."""
    return is_dask_frame(collection) and collection.known_divisions


def _unpaired(shuffled: Key, other: Key) -> DataError:
    return DataError(
        f"{_title(shuffled)} has its rows in another order each time it is computed, as after a merge or a sort, so "
        f"they cannot be paired with those of {_title(other).replace('The ', 'the ', 1)}. Give both as columns of one "
        "Dask table, or call .persist() on the table before taking anything from it."
    )


def _fingerprint(read: Mapping[Key, Any]) -> list[str]:
    return list(map(fingerprint, read.values()))


def _unchanged(number: int, read: Mapping[Key, Any], fingerprints: Sequence[list[str]]) -> Mapping[Key, Any]:
    if _fingerprint(read) != fingerprints[number]:
        raise RowsChanged(
            f"Partition {number} of the data was read again, and its rows or their order have changed. Keep its files "
            "as they are while the fit is in use, or write the data to Parquet and read it from there."
        )
    return read


def _partition_input(
    number: int, read: Mapping[Key, Any], sliced: Mapping[Key, Any], shared: tuple[Graph, Mapping[Key, Any]]
) -> PartitionInput | None:
    if not length_of(next(iter(read.values()))):
        return None
    own = {**read, **sliced}
    graph, values = shared[0], {**shared[1], **own}
    data, weights = ({name: v for (kind, name), v in values.items() if kind == k} for k in ("data", "weights"))
    return PartitionInput(number, _declaring(graph, own), values.get(TABLE, data), weights)


def undeclared(graph: Graph) -> Graph:
    """The model without its declared values, whose rows are not those of new data."""
    return _declaring(graph, {("declared", variable.name): None for variable in graph.of_kind("data", "index")})


def _declaring(graph: Graph, values: Mapping[Key, Any]) -> Graph:
    changed = {name: replace(graph[name], value=value) for (kind, name), value in values.items() if kind == "declared"}
    return replace(graph, variables=graph.variables | changed) if changed else graph


def _first_plate(graph: Graph, key: Key) -> str | None:
    kind, name = key
    plates = (name,) if kind == "weights" else plates_of(graph[name]) if name in graph.variables else ()
    return plates[0] if plates else None


def _lead(graph: Graph, values: Mapping[Key, Any]) -> tuple[str, Key]:
    """The plate that the partitions cut, and the collection whose partitions the others follow."""
    takers = [variable for variable in graph.of_kind("observed", "data", "index") if variable.axes]
    if TABLE in values:
        takers = [variable for variable in takers if variable.value is None]
        givers = [(v, TABLE) for v in [v for v in takers if _is_in(values[TABLE], v, graph)] or takers]
    else:
        givers = [(v, ("data", v.name)) for v in takers if is_lazy(values.get(("data", v.name)))]
    plates = dict.fromkeys(variable.axes[0].plate for variable, _ in givers)
    outer = {p for v, _ in givers for p in (*graph.lineage(v.axes[0].plate)[:-1], v.kind == "index" and v.ranges_over)}
    inner = [plate for plate in plates if plate not in outer] or list(plates)
    if len(inner) != 1:
        names = [name for key, value in values.items() if is_lazy(value) for name in key[1:] if name]
        raise DataError(
            f"Dask data must hold the rows of one plate of the model, but {listed(names) if names else 'the table'} "
            f"lies on {listed(inner)}. Give whatever is not a variable of the rows in memory, with .compute()."
        )
    return inner[0], next(key for variable, key in givers if variable.axes[0].plate == inner[0])


def _is_in(table: Any, variable: Variable, graph: Graph) -> bool:
    return any(
        _has_column(table, name) for name in (variable.name, *(graph.plates[variable.axes[-1].plate].labels or ()))
    )


def _has_column(value: Any, name: object) -> bool:
    return hasattr(value, "columns") and name in [*value.columns, value.index.name]


def _title(key: Key) -> str:
    return f"The weight of {key[1]!r}" if key[0] == "weights" else repr(key[1]) if key[1] else "The table"
