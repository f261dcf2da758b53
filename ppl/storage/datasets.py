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
from ppl.posterior.joint.withheld import Withheld
from ppl.storage.array_store import ArrayStore, Record, require
from ppl.storage.forms import typed

WEIGHTS = "the weights of plate {!r}"


def write_dataset(dataset: Dataset, store: ArrayStore) -> Record:
    return {
        "labels": {plate: _write_labels(labels, store) for plate, labels in dataset.labels.items()},
        "aliases": {plate: _write_labels(labels, store) for plate, labels in dataset.aliases.items()},
        "values": {name: _write_values(values, store) for name, values in dataset.values.items()},
        "seen": store.put_all(dataset.seen),
        "parents": store.put_all(dataset.parents),
        "weights": store.put_all(dataset.weights),
        "reordered": list(dataset.reordered),
    }


def read_dataset(record: Record, graph: Graph, store: ArrayStore) -> Dataset:
    dataset = Dataset(
        {plate: _read_labels(labels, store) for plate, labels in record["labels"].items()},
        {name: _read_values(values, name, store) for name, values in record["values"].items()},
        store.get_all(record["seen"], "the data of {!r}"),
        store.get_all(record["parents"], "the rows of plate {!r}"),
        store.get_all(record["weights"], WEIGHTS),
        {plate: _read_labels(labels, store) for plate, labels in record["aliases"].items()},
        reordered=tuple(typed(plate, str) for plate in record.get("reordered", ())),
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


def _write_values(values: Any, store: ArrayStore) -> Record | None:
    if not isinstance(values, Nonzeros):
        return store.put(values)
    return {"nonzeros": list(map(store.put, (values.counts, values.rows, values.columns))), "shape": list(values.shape)}


def _read_values(record: Record | None, name: str, store: ArrayStore) -> Any:
    if record is None or "nonzeros" not in record:
        return store.get(record, f"the data of {name!r}")
    counts, rows, columns = map(store.get, record["nonzeros"])
    store.require_backed([counts.size, rows.size, columns.size, record["shape"][0]])
    return Nonzeros.of(coo_array((counts, (rows, columns)), tuple(record["shape"])))


def _write_labels(labels: Labels, store: ArrayStore) -> Any:
    if isinstance(labels, range):
        return len(labels)
    return list(map(store.put_label, labels)) if labels.dtype.kind in "OU" else store.put(labels)


def _read_labels(record: Any, store: ArrayStore) -> Any:
    if isinstance(record, list):
        return np.fromiter(map(store.get_label, record), object, len(record))
    return store.get(record) if isinstance(record, dict) else range(typed(record, int))
