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
from ppl.storage.forms import ARRAY, NAMES, Field, Form, by_name, or_withheld, record, typed

WEIGHTS = "the weights of plate {!r}"


def read_dataset(stored: Record, graph: Graph, store: ArrayStore) -> Dataset:
    """A `DATASET` whose arrays are checked against the model."""
    dataset: Dataset = DATASET.read(stored, store)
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


def _read_values(stored: Record, store: ArrayStore) -> Any:
    if "nonzeros" not in stored:
        return store.get(stored)
    counts, rows, columns = map(store.get, stored["nonzeros"])
    store.require_backed([counts.size, rows.size, columns.size, stored["shape"][0]])
    return Nonzeros.of(coo_array((counts, (rows, columns)), tuple(stored["shape"])))


def _write_labels(labels: Labels, store: ArrayStore) -> Any:
    if isinstance(labels, range):
        return len(labels)
    return list(map(store.put_label, labels)) if labels.dtype.kind in "OU" else store.put(labels)


def _read_labels(stored: Any, store: ArrayStore) -> Any:
    if isinstance(stored, list):
        return np.fromiter(map(store.get_label, stored), object, len(stored))
    return store.get(stored) if isinstance(stored, dict) else range(typed(stored, int))


LABELS = by_name(Form(_write_labels, _read_labels))
DATASET = record(
    Dataset,
    labels=Field("labels", LABELS),
    aliases=Field("aliases", LABELS),
    values=Field("values", or_withheld(Form(_write_values, _read_values), "the data of {!r}")),
    seen=Field("seen", or_withheld(ARRAY, "the data of {!r}")),
    parents=Field("parents", or_withheld(ARRAY, "the rows of plate {!r}")),
    weights=Field("weights", or_withheld(ARRAY, WEIGHTS)),
    reordered=Field("reordered", NAMES),
)
