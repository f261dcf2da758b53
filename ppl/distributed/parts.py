"""The partitions as checked data, all in the one form that the whole would have."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppl.blocks.base.block import Sizes, volume
from ppl.conjugacy.batches import plates_within
from ppl.conjugacy.log_joint import Pattern
from ppl.data.bind import require_evidence
from ppl.data.dataset import Dataset
from ppl.data.digest import digest
from ppl.data.given import plates_of, support_of
from ppl.data.labels import Array
from ppl.data.nonzeros import Nonzeros, is_count_matrix, is_mostly_zeros
from ppl.distributed.columns import runs_of
from ppl.distributed.pieces import Piece
from ppl.distributed.roster import Roster
from ppl.distributed.scattered import Partitions, Scattered
from ppl.errors import DataError
from ppl.graph.model import Graph, PlateInfo
from ppl.inference.pattern import counting, gaps_of, used_members
from ppl.inference.problem import Outline, Problem
from ppl.ir.nodes import cells_of


class Part:
    """A partition's data, with what has been computed from that alone."""

    def __init__(self, number: int, dataset: Dataset, counted: Dataset) -> None:
        self.number, self.dataset, self.counted = number, dataset, counted
        self.known: dict[str, Any] = {}
        """What `prepare` gave, for each generated source."""
        self._problem: Problem | None = None

    @staticmethod
    def of(piece: Piece, roster: Roster) -> Part:
        dataset = roster.bound(piece)
        return Part(piece.number, dataset, dataset)

    def problem(self, outline: Outline) -> Problem:
        self._problem = self._problem or outline.on(self.dataset, self.counted)
        return self._problem

    def fingerprint(self) -> str:
        return digest(self.dataset)

    def __reduce__(self) -> tuple[Any, ...]:
        return Part, (self.number, self.dataset, self.counted)

    def __sizeof__(self) -> int:
        """Dask moves tasks to large data, and spills it, by this."""
        arrays = (*self.counted.values.values(), *self.counted.seen.values(), *self.counted.parents.values())
        return 8 * sum(map(_numbers, (*arrays, *self.counted.weights.values())))


def _numbers(array: Array | Nonzeros) -> int:
    return 3 * len(array.counts) if isinstance(array, Nonzeros) else array.size


@dataclass(frozen=True)
class Cut:
    """A plate that the partitions divide among them, with its ragged rows."""

    graph: Graph
    plate: str

    @property
    def plates(self) -> tuple[str, ...]:
        return (self.plate, *plates_within(self.graph, self.plate))

    def divides(self, name: str) -> bool:
        return not set(self.plates).isdisjoint(plates_of(self.graph[name]))


@dataclass(frozen=True)
class Rows:
    """Where the rows are."""

    parts: Scattered
    sizes: Mapping[int, Sizes]
    """Those of the plates in each partition that is not empty."""
    count: int
    """Of all the partitions."""
    cut: Cut
    is_keyed: bool
    """Whether a column names the members of the cut plate, which otherwise go by position."""

    @property
    def where(self) -> Partitions:
        return self.parts.where

    def lengths(self, plate: str) -> tuple[int, ...]:
        return tuple(self.sizes[number][plate] if number in self.sizes else 0 for number in range(self.count))

    def runs(self, plate: str) -> list[slice]:
        """Where each partition's members lie among them all."""
        return runs_of(self.lengths(plate))


@dataclass(frozen=True)
class Note:
    """What the driver learns of a part."""

    number: int
    sizes: Mapping[str, int]
    """With how many cells of each matrix of counts are not 0."""
    pattern: Pattern
    observations: float
    numbers: int
    """How many it holds on the cut plates."""
    weightless: frozenset[str]

    @staticmethod
    def of(part: Part, cut: Cut) -> Note:
        dataset, graph = part.dataset, cut.graph
        own = {name: array for name, array in dataset.values.items() if cut.divides(name)}
        counts = {name: array for name, array in dataset.values.items() if is_count_matrix(graph[name])}
        by_plate = (a for each in (dataset.parents, dataset.weights) for p, a in each.items() if p in cut.plates)
        return Note(
            part.number,
            dataset.sizes | {cells_of(name): _nonzeros(array) for name, array in counts.items()},
            gaps_of(graph, dataset),
            dataset.count(name for name in own if graph[name].kind == "observed"),
            sum(map(_numbers, (*own.values(), *by_plate))),
            frozenset(plate for plate, weights in dataset.weights.items() if not weights.any()),
        )


def _nonzeros(array: Array | Nonzeros) -> int:
    return len(array.counts) if isinstance(array, Nonzeros) else int(np.count_nonzero(array))


@dataclass(frozen=True)
class Form:
    """That of the whole data, but for its idle members."""

    cut: Cut
    pattern: Pattern
    sizes: Mapping[str, int]
    """With the hidden plate of each matrix that is stored by its nonzeros."""

    @staticmethod
    def of(notes: Sequence[Note], cut: Cut, is_keyed: bool) -> Form:
        """If a column names the members of the cut plate, it need not name all that were declared."""
        graph, patterns = cut.graph, [note.pattern for note in notes]
        absent = frozenset.intersection(*(pattern.absent for pattern in patterns))
        missing = frozenset[str]().union(*(pattern.missing | pattern.absent for pattern in patterns)) - absent
        partly_missing = frozenset[str]().union(*(pattern.partly_missing for pattern in patterns))
        weightless = frozenset.intersection(*(note.weightless for note in notes))
        require_evidence(graph, graph.variables.keys() - absent, sorted(weightless))
        sizes = {plate: size for plate, size in notes[0].sizes.items() if plate in graph.plates}
        sizes |= {plate: sum(note.sizes[plate] for note in notes) for plate in cut.plates if plate in sizes}
        for plate in (plate for plate in cut.plates if plate in sizes):
            _check_size(graph.plates[plate], sizes[plate], is_keyed and plate == cut.plate)
        for matrix in (v for v in graph.variables.values() if is_count_matrix(v) and v.name not in absent | missing):
            cells = sum(note.sizes[cells_of(matrix.name)] for note in notes[: None if cut.divides(matrix.name) else 1])
            if is_mostly_zeros(cells, int(volume(matrix.axes, sizes))):
                sizes[cells_of(matrix.name)] = cells
        return Form(cut, Pattern(absent, missing, partly_missing, patterns[0].weighted), sizes)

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

    def finished(self, part: Part, used: Mapping[str, Array | None]) -> Part:
        """`used` has each plate with idle members: with the mask of the others, unless the plate is cut."""
        dataset = self.imposed(part.dataset)
        own = self.used(dataset) if any(mask is None for mask in used.values()) else {}
        masks = {plate: own[plate] if mask is None else mask for plate, mask in used.items()}
        return Part(part.number, dataset, counting(dataset, masks))


def _check_size(plate: PlateInfo, size: int, may_be_fewer: bool) -> None:
    if not size:
        raise DataError(f"Plate {plate.name!r} has no members, because there is nothing in any partition.")
    if plate.size not in (None, size) and not may_be_fewer:
        raise DataError(
            f"The data has {size} entries along plate {plate.name!r}, "
            f"which has {plate.size} members in its declaration."
        )


def with_population(dataset: Dataset, plate: str, population: str) -> Dataset:
    """A stochastic step scales its rows up to a population. This data stands for itself alone."""
    return replace(dataset, labels={**dataset.labels, population: range(dataset.size(plate))})
