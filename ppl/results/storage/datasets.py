"""Checked data as JSON and arrays."""

from collections.abc import Collection
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from ppl.data.dataset import Dataset
from ppl.data.given import plates_of
from ppl.data.labels import Labels
from ppl.data.nonzeros import Nonzeros
from ppl.graph.model import Graph
from ppl.numerics.linalg import compact
from ppl.results.beliefs.withheld import Withheld
from ppl.results.storage.forms import typed
from ppl.results.storage.shelf import Record, Shelf, require

WEIGHTS = "the weights of plate {!r}"


def write_dataset(dataset: Dataset, shelf: Shelf) -> Record:
    return {
        "labels": {plate: _write_labels(labels, shelf) for plate, labels in dataset.labels.items()},
        "aliases": {plate: _write_labels(labels, shelf) for plate, labels in dataset.aliases.items()},
        "values": {name: _write_values(values, shelf) for name, values in dataset.values.items()},
        "seen": shelf.put_all(dataset.seen),
        "parents": shelf.put_all(dataset.parents),
        "weights": shelf.put_all(dataset.weights),
    }


def read_dataset(record: Record, graph: Graph, shelf: Shelf) -> Dataset:
    dataset = Dataset(
        {plate: _read_labels(labels, shelf) for plate, labels in record["labels"].items()},
        {name: _read_values(values, name, shelf) for name, values in record["values"].items()},
        shelf.get_all(record["seen"], "the data of {!r}"),
        shelf.get_all(record["parents"], "the rows of plate {!r}"),
        shelf.get_all(record["weights"], WEIGHTS),
        {plate: _read_labels(labels, shelf) for plate, labels in record["aliases"].items()},
    )
    for name, array in dataset.values.items():
        _check(array, dataset, plates_of(graph.variables[name]), graph.variables[name].ranges_over)
    for name, array in dataset.seen.items():
        _check(array, dataset, plates_of(graph.variables[name]))
    for plate, array in dataset.parents.items():
        _check(array, dataset, [plate], graph.plates[plate].within)
    for plate, array in dataset.weights.items():
        _check(array, dataset, [plate])
    return dataset


def _check(array: Any, dataset: Dataset, plates: Collection[str], members: str | None = None) -> None:
    """Compiled loops trust shapes and codes."""
    if not isinstance(array, Withheld):
        require(array.shape == tuple(map(dataset.size, plates)), "an array does not fit its plates")
        if members and array.size:
            codes = compact(array, array.ndim)
            require(codes.min() >= 0 and codes.max() < dataset.size(members), f"a code is no member of {members!r}")


def _write_values(values: Any, shelf: Shelf) -> Record | None:
    if not isinstance(values, Nonzeros):
        return shelf.put(values)
    return {"nonzeros": list(map(shelf.put, (values.counts, values.rows, values.columns))), "shape": list(values.shape)}


def _read_values(record: Record | None, name: str, shelf: Shelf) -> Any:
    if record is None or "nonzeros" not in record:
        return shelf.get(record, f"the data of {name!r}")
    counts, rows, columns = map(shelf.get, record["nonzeros"])
    shelf.require_backed([counts.size, rows.size, columns.size, record["shape"][0]])
    return Nonzeros.of(coo_array((counts, (rows, columns)), tuple(record["shape"])))


def _write_labels(labels: Labels, shelf: Shelf) -> Any:
    if isinstance(labels, range):
        return len(labels)
    return list(map(shelf.put_label, labels)) if labels.dtype.kind in "OU" else shelf.put(labels)


def _read_labels(record: Any, shelf: Shelf) -> Any:
    if isinstance(record, list):
        return np.fromiter(map(shelf.get_label, record), object, len(record))
    return shelf.get(record) if isinstance(record, dict) else range(typed(record, int))
