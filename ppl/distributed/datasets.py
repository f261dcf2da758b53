"""The partitions as checked data, each stored as the whole data would be."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ppl.blocks.base.block import Sizes, volume
from ppl.conjugacy.batches import plates_within
from ppl.conjugacy.log_joint import Pattern, relevant
from ppl.data.bind import require_evidence
from ppl.data.dataset import Dataset
from ppl.data.digest import digest
from ppl.data.given import plates_of, support_of
from ppl.data.labels import Array
from ppl.data.nonzeros import Nonzeros, is_count_matrix, is_mostly_zeros
from ppl.distributed.columns import runs_of
from ppl.distributed.inputs import PartitionedInput, PartitionInput
from ppl.distributed.labels import SharedMembers
from ppl.distributed.per_partition import Partitions, PerPartition
from ppl.errors import DataError
from ppl.graph.model import Graph, PlateInfo
from ppl.inference.needed import needed_entries
from ppl.inference.pattern import counting, gaps_of, used_members
from ppl.inference.problem import Outline, Problem
from ppl.ir.plates import cells_of


class PartitionData:
    """A partition's data, with what has been computed from that alone."""

    def __init__(self, number: int, dataset: Dataset, counted: Dataset) -> None:
        self.number, self.dataset, self.counted = number, dataset, counted
        self.known: dict[str, Any] = {}
        """What `prepare` gave, for each generated source."""
        self._problem: Problem | None = None

    @staticmethod
    def of(partition: PartitionInput, shared_members: SharedMembers) -> PartitionData:
        dataset = shared_members.bound(partition)
        return PartitionData(partition.number, dataset, dataset)

    def problem(self, outline: Outline) -> Problem:
        self._problem = self._problem or outline.on(self.dataset, self.counted)
        return self._problem

    def fingerprint(self) -> str:
        return digest(self.dataset)

    def __reduce__(self) -> tuple[Any, ...]:
        return PartitionData, (self.number, self.dataset, self.counted)

    def __sizeof__(self) -> int:
        """The bytes of its arrays, by which Dask moves tasks to large data and spills it."""
        arrays = (*self.counted.values.values(), *self.counted.seen.values(), *self.counted.parents.values())
        return 8 * sum(map(_numbers, (*arrays, *self.counted.weights.values())))


def _numbers(array: Array | Nonzeros) -> int:
    return 3 * len(array.counts) if isinstance(array, Nonzeros) else array.size


@dataclass(frozen=True)
class CutPlate:
    """The plate that the partitions divide among them, with the ragged plates inside it."""

    graph: Graph
    plate: str

    @property
    def plates(self) -> tuple[str, ...]:
        return (self.plate, *plates_within(self.graph, self.plate))

    def divides(self, name: str) -> bool:
        """Whether a variable lies on these plates, so that each partition has its own entries of it."""
        return not set(self.plates).isdisjoint(plates_of(self.graph[name]))


@dataclass(frozen=True)
class PartitionedRows:
    """The partitions that hold the rows, and how many members each has."""

    partitions: PerPartition
    sizes: Mapping[int, Sizes]
    """The sizes of the plates in each partition that is not empty."""
    inputs: PartitionedInput
    cut: CutPlate
    is_keyed: bool
    """Whether a column names the members of the cut plate, which otherwise go by position."""

    @property
    def count(self) -> int:
        """The number of partitions, with the empty ones."""
        return len(self.inputs.each.where.numbers)

    @property
    def where(self) -> Partitions:
        return self.partitions.where

    def lengths(self, plate: str) -> tuple[int, ...]:
        return tuple(self.sizes[number][plate] if number in self.sizes else 0 for number in range(self.count))

    def runs(self, plate: str) -> list[slice]:
        """Where each partition's members lie among them all."""
        return runs_of(self.lengths(plate))


@dataclass(frozen=True)
class DataSummary:
    """What the driver learns of one partition."""

    number: int
    sizes: Mapping[str, int]
    """The sizes of the plates, and how many cells of each matrix of counts are not 0."""
    pattern: Pattern
    observations: float
    numbers: int
    """How many numbers the partition holds on the cut plates."""
    weightless: frozenset[str]

    @staticmethod
    def of(partition: PartitionData, cut: CutPlate) -> DataSummary:
        dataset, graph = partition.dataset, cut.graph
        own = {name: array for name, array in dataset.values.items() if cut.divides(name)}
        counts = {name: array for name, array in dataset.values.items() if is_count_matrix(graph[name])}
        by_plate = (a for each in (dataset.parents, dataset.weights) for p, a in each.items() if p in cut.plates)
        return DataSummary(
            partition.number,
            dataset.sizes | {cells_of(name): _nonzeros(array) for name, array in counts.items()},
            gaps_of(graph, dataset),
            dataset.count(name for name in own if graph[name].kind == "observed"),
            sum(map(_numbers, (*own.values(), *by_plate))),
            frozenset(plate for plate, weights in dataset.weights.items() if not weights.any()),
        )


def _nonzeros(array: Array | Nonzeros) -> int:
    return len(array.counts) if isinstance(array, Nonzeros) else int(np.count_nonzero(array))


@dataclass(frozen=True)
class WholeData:
    """The pattern and sizes of all the partitions together, before their unused members are known."""

    cut: CutPlate
    pattern: Pattern
    sizes: Mapping[str, int]
    """The sizes of the plates, with the hidden plate of each matrix that is stored by its nonzeros."""
    shared_steps: Mapping[str, Array] = field(default_factory=dict)
    """The steps of shared unknowns that an observation in any partition depends on, where those are not all."""

    @staticmethod
    def of(summaries: Sequence[DataSummary], cut: CutPlate, is_keyed: bool) -> WholeData:
        """If a column names the members of the cut plate, it need not name all that were declared."""
        graph, patterns = cut.graph, [summary.pattern for summary in summaries]
        absent = frozenset.intersection(*(pattern.absent for pattern in patterns))
        missing = frozenset[str]().union(*(pattern.missing | pattern.absent for pattern in patterns)) - absent
        partly_missing = frozenset[str]().union(*(pattern.partly_missing for pattern in patterns))
        weightless = frozenset.intersection(*(summary.weightless for summary in summaries))
        require_evidence(graph, graph.variables.keys() - absent, sorted(weightless))
        sizes = {plate: size for plate, size in summaries[0].sizes.items() if plate in graph.plates}
        sizes |= {plate: sum(summary.sizes[plate] for summary in summaries) for plate in cut.plates if plate in sizes}
        for plate in (plate for plate in cut.plates if plate in sizes):
            _check_size(graph.plates[plate], sizes[plate], is_keyed and plate == cut.plate)
        for matrix in (v for v in graph.variables.values() if is_count_matrix(v) and v.name not in absent | missing):
            cells = sum(
                summary.sizes[cells_of(matrix.name)] for summary in summaries[: None if cut.divides(matrix.name) else 1]
            )
            if is_mostly_zeros(cells, int(volume(matrix.axes, sizes))):
                sizes[cells_of(matrix.name)] = cells
        unmet = frozenset.intersection(*(pattern.unmet for pattern in patterns))
        return WholeData(cut, Pattern(absent, missing, partly_missing, patterns[0].weighted, unmet=unmet), sizes)

    def imposed(self, dataset: Dataset) -> Dataset:
        """Gaps are marked wherever any partition has one, and counts are stored as all of them are."""
        graph, values, seen = self.cut.graph, dict(dataset.values), dict(dataset.seen)
        for name in self.pattern.missing - seen.keys():
            shape = tuple(map(dataset.size, plates_of(graph[name])))
            seen[name] = np.full(shape, name in values)
            if name not in values:
                example = support_of(graph[name]).example(shape[-1])
                values[name] = np.full(shape, example, np.intp if graph[name].ranges_over else float)
        for name in (name for name in values if is_count_matrix(graph[name])):
            values[name] = Nonzeros.of(values[name]) if cells_of(name) in self.sizes else np.asarray(values[name])
        return replace(dataset, values=values, seen=seen)

    def used(self, dataset: Dataset) -> dict[str, Array]:
        return used_members(self.cut.graph, dataset, self.pattern)

    def needed(self, dataset: Dataset) -> dict[str, Array]:
        """The steps that some observation in this dataset depends on, for the unknowns that have others."""
        return needed_entries(self.cut.graph, dataset, relevant(self.cut.graph, self.pattern))

    def finished(self, partition: PartitionData, used: Mapping[str, Array | None]) -> PartitionData:
        """A partition that is ready to sweep. `used` masks each plate with unused members, or is None if it is cut."""
        dataset = self.imposed(partition.dataset)
        own = self.used(dataset) if any(mask is None for mask in used.values()) else {}
        masks = {plate: own[plate] if mask is None else mask for plate, mask in used.items()}
        graph, needed = self.cut.graph, self.needed(dataset) if self.pattern.partly_needed else {}
        shapes = {name: [dataset.size(a.plate) for a in graph[name].batch_axes] for name in self.pattern.partly_needed}
        needed = {name: needed.get(name, np.broadcast_to(True, shape)) for name, shape in shapes.items()}
        counted = replace(counting(dataset, masks), needed={**needed, **self.shared_steps})
        return PartitionData(partition.number, dataset, counted)


def _check_size(plate: PlateInfo, size: int, may_be_fewer: bool) -> None:
    if not size:
        raise DataError(f"Plate {plate.name!r} has no members, because there is nothing in any partition.")
    if plate.size not in (None, size) and not may_be_fewer:
        raise DataError(
            f"The data has {size} entries along plate {plate.name!r}, "
            f"which has {plate.size} members in its declaration."
        )
