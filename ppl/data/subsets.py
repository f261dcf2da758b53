"""The data of some members of a plate, with all the rows that belong to them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ppl.data.dataset import Dataset
from ppl.data.given import plates_of
from ppl.data.nonzeros import Nonzeros
from ppl.graph.model import Graph
from ppl.ir.nodes import Ref

Array = NDArray[Any]


def with_population(dataset: Dataset, population: str, size: int) -> Dataset:
    """The data as a sample of so many members, to which a stochastic step scales its sums up."""
    return replace(dataset, labels={**dataset.labels, population: range(size)})


class Subsets:
    """A source of subsets. Rows are sorted by their owners once, so that a subset costs only its own rows."""

    def __init__(self, graph: Graph, dataset: Dataset, plate: str, owners: Mapping[str, Ref]) -> None:
        """`owners` has the other plates to cut, outermost first, each with its parents or an `Index` on it."""
        self.graph, self.dataset, self.plate = graph, dataset, plate
        self._links = {}
        for inner, link in ((inner, link) for inner, link in owners.items() if inner in dataset.labels):
            outer = graph.plates[inner].within if link.role == "parent" else graph[link.name].ranges_over
            assert outer is not None
            codes = dataset.array(link)
            lengths = np.bincount(codes, minlength=dataset.size(outer))
            self._links[inner] = (link, outer, np.argsort(codes, kind="stable"), lengths, lengths.cumsum())

    def of(self, members: Array) -> tuple[Dataset, dict[str, Array]]:
        """The subset, and where each cut plate's rows were in the whole."""
        rows, recoded = {self.plate: members}, dict[str, dict[str, Array]](parent={}, value={})
        for inner, (link, outer, order, lengths, ends) in self._links.items():
            own = lengths[rows[outer]]
            codes = recoded[link.role][link.name] = np.repeat(np.arange(len(own)), own)
            rows[inner] = order[np.arange(len(codes)) + (ends[rows[outer]] - own.cumsum())[codes]]
        whole = self.dataset
        values, seen = ({n: self.taken(n, a, rows) for n, a in each.items()} for each in (whole.values, whole.seen))

        def by_plate(arrays: Mapping[str, Array]) -> dict[str, Array]:
            return {plate: array[rows.get(plate, slice(None))] for plate, array in arrays.items()}

        return replace(
            whole,
            labels={**whole.labels, **{plate: range(len(kept)) for plate, kept in rows.items()}},
            values=values | recoded["value"],
            seen=seen,
            needed={name: self.taken(name, mask, rows) for name, mask in whole.needed.items()},
            parents=by_plate(whole.parents) | recoded["parent"],
            weights=by_plate(whole.weights),
        ), rows

    def taken(self, name: str, array: Array, rows: Mapping[str, Array]) -> Array:
        """An array with a variable's axes, at these rows."""
        for axis, plate in enumerate(plates_of(self.graph[name])[: array.ndim]):
            array = array.take(rows[plate], axis) if plate in rows else array
        return array


def end_to_end(graph: Graph, cut: Collection[str], subsets: Sequence[Dataset]) -> Dataset:
    """Subsets that differ in the members of a plate and its ragged rows, as one dataset."""
    first = subsets[0]

    def joined(plates: Sequence[str], arrays: list[Any]) -> Any:
        axis = next((axis for axis, plate in enumerate(plates) if plate in cut), None)
        if axis is not None and isinstance(arrays[0], Nonzeros):
            return Nonzeros(sparse.vstack([array.matrix for array in arrays], format="csr"))
        return arrays[0] if axis is None else np.concatenate(arrays, axis)

    def parents(plate: str) -> list[Array]:
        outer = graph.lineage(plate)[-2]
        starts = np.cumsum([0, *(each.size(outer) * (outer in cut) for each in subsets)])
        return [each.parents[plate] + start for each, start in zip(subsets, starts, strict=False)]

    return Dataset(
        {**first.labels, **{plate: range(sum(each.size(plate) for each in subsets)) for plate in cut}},
        {name: joined(plates_of(graph[name]), [each.values[name] for each in subsets]) for name in first.values},
        {name: joined(plates_of(graph[name]), [each.seen[name] for each in subsets]) for name in first.seen},
        {plate: joined([plate], parents(plate)) for plate in first.parents},
        {plate: joined([plate], [each.weights[plate] for each in subsets]) for plate in first.weights},
        {plate: labels for plate, labels in first.aliases.items() if plate not in cut},
        {
            name: joined(plates_of(graph[name])[: mask.ndim], [each.needed[name] for each in subsets])
            for name, mask in first.needed.items()
        },
    )
