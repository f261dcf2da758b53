"""Cutting what the user passed into pieces, each of which is ordinary data in memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import dask
import dask.array
import dask.bag
import numpy as np
from scipy import sparse

from ppl.data.bind import by_plate
from ppl.data.given import plates_of
from ppl.data.reading import is_lazy
from ppl.errors import DataError, listed
from ppl.graph.model import Graph, Variable
from ppl.partitioned.scheduler import Bag, Scheduler, alone, bag_of, literal

Key = tuple[str, str]
"""Where a value was given, as "table", "data", "declared" or "weights", and under what name."""
TABLE: Key = ("table", "")


@dataclass(frozen=True)
class Piece:
    number: int
    graph: Graph
    """With its own rows of the values that were declared."""
    data: Any
    weights: Mapping[str, Any]

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            raise DataError(f"In partition {self.number}: {error}") from None


@dataclass(frozen=True)
class Pieces:
    bag: Bag
    plate: str
    """That of the first axis of the data, which may be ragged."""


def pieces_of(graph: Graph, data: Any, weights: Mapping[str, Any] | None, scheduler: Scheduler) -> Pieces:
    """Whatever has the rows of the Dask collections is cut as they are. The rest goes whole to every piece."""
    values: dict[Key, Any] = {("declared", v.name): v.value for v in graph.of_kind("data", "index")}
    values |= {("weights", plate): value for plate, value in by_plate(graph, weights, "weights").items()}
    values |= {("data", name): value for name, value in data.items()} if isinstance(data, Mapping) else {TABLE: data}
    if not isinstance(data, Mapping) and not (is_lazy(data) and hasattr(data, "columns")):
        raise DataError(f"The data must be a mapping from names to values, or a Dask table, but got {_kind(data)}.")
    plate, lead = _lead(graph, values)
    lineage = graph.lineage(plate)
    keys = [("data", name) for name in lineage[:-1] if ("data", name) in values]
    along = [key for key in values if key in (lead, *keys) or _first_plate(graph, key) in lineage[len(keys) :]]
    values |= {key: scheduler.compute(value) for key, value in values.items() if is_lazy(value) and key not in along}
    lazy = {key: _by_rows(key, values[key]) for key in dict.fromkeys([lead, *along]) if is_lazy(values[key])}
    eager = {key: values[key] for key in along if key not in lazy and _length(values[key]) is not None}
    slices: list[dict[Key, Any]] = [{}] * lazy[lead].npartitions
    if len(lazy) + len(eager) > 1:
        lengths = _lengths(lazy[lead], scheduler)
        lazy = {key: value if key == lead else _recut(key, value, lengths, scheduler) for key, value in lazy.items()}
        for key in (key for key in eager if _first_plate(graph, key) == plate or key in keys):
            _require_rows(key, _length(eager[key]) or 0, sum(lengths))
        eager = {key: value for key, value in eager.items() if _length(value) == sum(lengths)}
        runs = [slice(*ends) for ends in pairwise(accumulate(lengths, initial=0))]
        slices = [{key: _rows(value, run) for key, value in eager.items()} for run in runs]
    whole = {key: value for key, value in values.items() if key not in lazy.keys() | eager.keys()}
    bare = _declaring(graph, {key: None for key in values if key not in whole})
    numbered = bag_of([each] for each in enumerate(slices))
    recipe = literal((bare, whole, list(lazy)))
    return Pieces(dask.bag.map_partitions(_piece, numbered, recipe, *map(_partitions, lazy.values())), plate)


def _piece(numbered: Sequence[tuple[int, Mapping[Key, Any]]], recipe: Any, *partitions: Sequence[Any]) -> list[Piece]:
    ((number, slices),), (graph, whole, keys) = numbered, recipe
    own = {key: value for key, (value,) in zip(keys, partitions, strict=True)}
    if not _length(own[keys[0]]):
        return []
    values = {**whole, **slices, **own}
    data, weights = ({name: v for (kind, name), v in values.items() if kind == k} for k in ("data", "weights"))
    return [Piece(number, _declaring(graph, {**slices, **own}), values.get(TABLE, data), weights)]


def undeclared(graph: Graph) -> Graph:
    """For new data, whose rows are not those of the values that were declared."""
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
    # A dense array is the easiest to cut again.
    keys = (key for variable, key in givers if variable.axes[0].plate == inner[0])
    return inner[0], min(keys, key=lambda key: isinstance(getattr(values[key], "_meta", None), np.ndarray))


def _is_in(table: Any, variable: Variable, graph: Graph) -> bool:
    labels = graph.plates[variable.axes[-1].plate].labels or ()
    return not {variable.name, *labels}.isdisjoint([*table.columns, table.index.name])


def _kind(value: object) -> str:
    return f"a {'Dask ' * is_lazy(value)}{type(value).__name__}"


def _title(key: Key) -> str:
    return f"The weight of {key[1]!r}" if key[0] == "weights" else repr(key[1])


def _by_rows(key: Key, value: Any) -> Any:
    """The collection, with each of its rows whole in one partition."""
    if not hasattr(value, "npartitions") or getattr(value, "ndim", 1) == 0:
        raise DataError(f"{_title(key)} is {_kind(value)} with no rows. Give a Dask array, series, table or bag.")
    return value.rechunk(dict.fromkeys(range(1, value.ndim), -1)) if isinstance(value, dask.array.Array) else value


def _partitions(value: Any) -> Bag:
    parts = value.to_delayed()
    return dask.bag.from_delayed([dask.delayed(alone)(p) for p in (parts.flat if hasattr(parts, "flat") else parts)])


def _length(value: Any) -> int | None:
    """How many rows it has. A mapping has labels instead, and a single value has none."""
    if shape := getattr(value, "shape", None):
        return int(shape[0])
    return len(value) if shape is None and isinstance(value, Sized) and not isinstance(value, str | Mapping) else None


def _lengths(value: Any, scheduler: Scheduler) -> tuple[int, ...]:
    is_known = isinstance(value, dask.array.Array) and not np.isnan(value.shape[0])
    return tuple(value.chunks[0] if is_known else scheduler.compute(_partitions(value).map(_length)))


def _recut(key: Key, value: Any, lengths: tuple[int, ...], scheduler: Scheduler) -> Any:
    own = _lengths(value, scheduler)
    _require_rows(key, sum(own), sum(lengths))
    if own == lengths:
        return value
    if not isinstance(value, dask.array.Array):
        raise DataError(f"{_title(key)} is not partitioned as the other data is. Take them all from one Dask table.")
    known = dask.array.Array(value.dask, value.name, (own, *value.chunks[1:]), meta=value)
    return known.rechunk({0: lengths})


def _require_rows(key: Key, own: int, rows: int) -> None:
    if own != rows:
        raise DataError(f"{_title(key)} has {own:,} rows, but the data in partitions has {rows:,}.")


def _rows(value: Any, run: slice) -> Any:
    return sparse.csr_array(value)[run] if sparse.issparse(value) else getattr(value, "iloc", value)[run]
