"""The data as generated code reads it: arrays by name, and passes over tiles."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import Any

import numpy as np

from ppl.codegen.runtime.tiles import Placed, Rowwise, Tile, cut
from ppl.data.dataset import Dataset
from ppl.graph.model import Graph
from ppl.ir.nodes import Member, Ref, Role
from ppl.ir.plates import BUILT_IN_SIZES
from ppl.ir.rewrite import walk
from ppl.ir.variational import ExpectedStatistic
from ppl.numerics.arrays import Array

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""A mapper is a `map` that keeps order, and may use threads."""

# Tiles are added in this many runs, in a fixed order, so the sums do not depend on the number of threads.
LANES = 32


_mapper = ContextVar[Mapper]("mapper", default=map)


@contextmanager
def tiles_run_by(mapper: Mapper) -> Iterator[None]:
    """Until the block ends, this thread's passes over tiles go through `mapper`, such as the `map` of a pool."""
    token = _mapper.set(mapper)
    try:
        yield
    finally:
        _mapper.reset(token)


class Workspace:
    """A `Workspace` is the `data` of generated code."""

    def __init__(self, graph: Graph, dataset: Dataset) -> None:
        self.graph, self.dataset = graph, dataset
        self._hidden = BUILT_IN_SIZES | dataset.cell_sizes
        self._arrays: dict[tuple[Role, str], Array] = {}
        self._unchanging: dict[int, Array] = {}
        self._tiles: dict[object, Sequence[Sequence[Tile]]] = {}

    @property
    def map(self) -> Mapper:
        """The `map` that runs tiles keeps their order, and uses the threads of the fit that is running."""
        return _mapper.get()

    def size(self, plate: str) -> int:
        return self._hidden[plate] if plate in self._hidden else self.dataset.size(plate)

    def array(self, leaf: Ref | ExpectedStatistic | Member) -> Any:
        return self._read(leaf.name, leaf.role) if isinstance(leaf, Ref) else self.dataset.array(leaf)

    def _read(self, name: str, role: Role) -> Array:
        if (role, name) not in self._arrays:
            array = self._arrays[role, name] = self.dataset.array(Ref(name, role=role))
            self._unchanging[id(array)] = array
        return self._arrays[role, name]

    def values(self, name: str) -> Array:
        return self._read(name, "value")

    def seen(self, name: str) -> Array:
        return self._read(name, "seen")

    def needed(self, name: str) -> Array:
        return self._read(name, "needed")

    def parents(self, plate: str) -> Array:
        return self._read(plate, "parent")

    def weights(self, plate: str) -> Array:
        return self._read(plate, "weight")

    def previous(self, plate: str) -> Array:
        return self._read(plate, "previous")

    def first(self, plate: str) -> Array:
        return self._read(plate, "first")

    def count(self, name: str) -> Array:
        """Give the nonzeros of a count matrix. `row` and `column` say where each lies."""
        return self._read(name, "count")

    def row(self, name: str) -> Array:
        return self._read(name, "row")

    def column(self, name: str) -> Array:
        return self._read(name, "column")

    def diagonal(self, name: str) -> Array:
        """Give the diagonal of a square count matrix, from its nonzeros."""
        if ("diagonal", name) not in self._arrays:
            rows, size = self.row(name), self.size(self.graph[name].plates[0])
            self._arrays["diagonal", name] = np.bincount(rows, self.count(name) * (rows == self.column(name)), size)
        return self._arrays["diagonal", name]

    def code(self, plate: str, label: str) -> int:
        """Give the position of the member that the model selects with a label that prints like this."""
        densities = (self.graph.inline(v.log_density()) for v in self.graph.of_kind("latent", "observed"))
        members = (node for density in densities for node in walk(density) if isinstance(node, Member))
        return self.array(next(member for member in members if (member.plate, str(member.label)) == (plate, label)))

    def rowwise(self, plate: str, axis: int) -> Rowwise:
        return Rowwise(plate, self.size(plate), axis)

    def sum(
        self, function: Callable[[Tile], list[Any]], plate: str, members: int, owners: Mapping[str, Array] | None = None
    ) -> list[Any]:
        """Apply a function to each tile of about so many members, and add up the results.

        `owners` gives other plates' rows their members.
        """
        lanes, errors = self._lanes(plate, members, owners or {}), np.geterr()

        wholes = defaultdict[int, dict[object, Rowwise]](dict)

        def in_place(tile: Tile) -> list[Any]:
            results = enumerate(function(tile))
            return [r.moved_into(wholes[n], tile, self.size(plate)) if isinstance(r, Placed) else r for n, r in results]

        def run(lane: Sequence[Tile]) -> list[Any]:
            with np.errstate(**errors):
                return _added(map(in_place, lane))

        results = _added(self.map(run, lanes) if len(lanes) > 1 else map(function, lanes[0]))
        return [result.whole() if isinstance(result, Placed | Rowwise) else result for result in results]

    def _lanes(self, plate: str, members: int, owners: Mapping[str, Array]) -> Sequence[Sequence[Tile]]:
        key = (plate, members, *((name, id(codes)) for name, codes in owners.items()))
        if key not in self._tiles:
            self._unchanging.update((id(codes), codes) for codes in owners.values())
            codes = {name: np.asarray(array, np.intp) for name, array in owners.items()}
            wanted = self.size(plate) / members
            tiles = cut(plate, self.size(plate), 1 if wanted < 1.5 else 2 * round(wanted / 2), codes, self._unchanging)
            edges = np.linspace(0, len(tiles), min(len(tiles), LANES) + 1).astype(int)
            self._tiles[key] = [tiles[start:stop] for start, stop in pairwise(edges)]
        return self._tiles[key]


def _added(results: Iterable[list[Any]]) -> list[Any]:
    # The first sum is a new array, which the rest may then be added into.
    totals = next(rest := iter(results))
    for count, more in enumerate(rest):
        totals = list(map(_added_into if count else operator.add, totals, more))
    return totals


def _added_into(total: Any, more: Any) -> Any:
    is_alike = isinstance(total, np.ndarray) and (total.shape, total.dtype) == (np.shape(more), np.result_type(more))
    return np.add(total, more, out=total) if is_alike else total + more
