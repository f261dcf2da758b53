"""What the user passed, divided by partition into ordinary data in memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ppl.data.bind import by_plate
from ppl.data.gather import check_keys
from ppl.data.given import plates_of
from ppl.data.reading import is_lazy
from ppl.distributed.columns import Column, length_of, rows_of, runs_of
from ppl.distributed.per_partition import NUMBER, Partitions, PerPartition
from ppl.distributed.scheduler import Scheduler
from ppl.errors import DataError, listed
from ppl.graph.model import Graph, Variable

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

    @property
    def all_empty(self) -> DataError:
        return DataError(f"Plate {self.plate!r} has no members, because every partition of the data is empty.")


def partitioned_input(
    graph: Graph, data: Any, weights: Mapping[str, Any] | None, scheduler: Scheduler
) -> PartitionedInput:
    """Cut whatever has the rows of the Dask collections as they are cut. The rest goes whole to every partition."""
    if not isinstance(data, Mapping) and not hasattr(data, "columns"):
        raise DataError(
            f"The data must be a mapping from names to values, or a table, but got a Dask {type(data).__name__}."
        )
    check_keys(graph, data if isinstance(data, Mapping) else {})
    values: dict[Key, Any] = {("declared", v.name): v.value for v in graph.of_kind("data", "index")}
    values |= {("weights", plate): value for plate, value in by_plate(graph, weights, "weights").items()}
    values |= {("data", name): value for name, value in data.items()} if isinstance(data, Mapping) else {TABLE: data}
    plate, lead = _lead(graph, values)
    lineage = graph.lineage(plate)
    keys = [("data", name) for name in lineage[:-1] if ("data", name) in values]
    along = [lead, *(k for k in values if k in keys or _first_plate(graph, k) in lineage[len(keys) :])]
    values |= {
        key: value.compute(scheduler=scheduler.get)
        for key, value in values.items()
        if is_lazy(value) and key not in along
    }
    lazy = {key: Column.of(values[key], _title(key)) for key in dict.fromkeys(along) if is_lazy(values[key])}
    eager = {key: values[key] for key in along if key not in lazy and length_of(values[key]) is not None}

    parents = next((key for key in lazy if key in keys[:1] or _has_column(values[key], lineage[0])), None)
    where = Partitions(scheduler, range(len(lazy[lead].partitions)))
    if parents or len(lazy) + len(eager) > 1:
        own = {key: column.lengths(scheduler) for key, column in lazy.items() if key != parents}
        if parents:
            own[parents], lengths = lazy[parents].lengths_by_key(lineage[0], scheduler)
        else:
            lengths = own[lead]
        # Whatever lies on an outer plate may have a length of its own.
        strict = {key: length_of(eager[key]) for key in eager if _first_plate(graph, key) == plate or key in keys}
        for key, rows in ({key: sum(each) for key, each in own.items()} | strict).items():
            if rows != sum(lengths):
                raise DataError(f"{_title(key)} has {rows:,} rows, but the data in partitions has {sum(lengths):,}.")
        lazy = {key: column.cut(own[key], lengths) for key, column in lazy.items()}
        eager = {key: value for key, value in eager.items() if length_of(value) == sum(lengths)}
        runs = runs_of(lengths)

    whole = {key: value for key, value in values.items() if key not in lazy.keys() | eager.keys()}
    sliced = {key: where.sent([rows_of(value, run) for run in runs].__getitem__) for key, value in eager.items()}
    local = where.together({key: column.source for key, column in lazy.items()} | sliced)
    shared = where.constant((_declaring(graph, dict.fromkeys(values.keys() - whole.keys())), whole))
    return PartitionedInput(where.each(_partition_input, NUMBER, local, shared), plate)


def _partition_input(
    number: int, own: Mapping[Key, Any], shared: tuple[Graph, Mapping[Key, Any]]
) -> PartitionInput | None:
    if not length_of(next(iter(own.values()))):
        return None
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
