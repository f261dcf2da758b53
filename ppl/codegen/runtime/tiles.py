"""Tiles of the data, and results that are placed side by side where others are added."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from ppl.blocks.base.factor import Factor
from ppl.numerics.arrays import Array

Rows = slice | Array

# Rows that come in runs this long fill whole cache lines.
LONG_RUN = 16


@dataclass(frozen=True)
class Placed:
    """`Placed` holds one block's factors, each for a tile's members of a plate."""

    parts: list[Factor]
    plate: str

    def __add__(self, other: Placed) -> Placed:
        return Placed(self.parts + other.parts, self.plate)

    def moved_into(self, wholes: dict[object, Rowwise], tile: Tile, size: int) -> Placed:
        """Move a tile's arrays into those for all `size` members, so that no member is ever held twice."""
        (factor,), arrays = self.parts, {}
        axis = factor.batch_axes.index(self.plate)
        for key, part in factor.arrays.items():
            if part.shape[: len(factor.shape)] == factor.shape and part.size and all(part.strides):
                kind = (key, part.shape[axis + 1 :], part.dtype)
                part = wholes.setdefault(kind, Rowwise(self.plate, size, axis)).write(tile, part).rows(tile)
            arrays[key] = part
        return Placed([factor.having(**arrays)], self.plate)

    def whole(self) -> Factor:
        first, *others = self.parts
        return first.joined(self.plate, others) if others else first


class Rowwise:
    """A `Rowwise` is an array of which each tile writes its own rows, while they are still in cache."""

    def __init__(self, plate: str, size: int, axis: int) -> None:
        self.plate, self.size, self.axis = plate, size, axis
        self._arrays: dict[None, Array] = {}

    def write(self, tile: Tile, part: Array) -> Rowwise:
        if not self._arrays:
            shape = (*part.shape[: self.axis], self.size, *part.shape[self.axis + 1 :])
            self._arrays.setdefault(None, np.empty_like(part, shape=shape))  # the first thread's is the one
        self.whole()[(slice(None),) * self.axis + (tile.rows(self.plate),)] = part
        return self

    def rows(self, tile: Tile) -> Array:
        return tile.part(self.whole(), self.plate, self.axis)

    def __add__(self, other: Rowwise) -> Rowwise:
        return self

    def whole(self) -> Array:
        return self._arrays[None]


@dataclass(frozen=True)
class Tile:
    """A `Tile` is a run of members of one plate, with the rows of other plates that belong to them."""

    members: Mapping[str, Rows]
    local_owners: Mapping[str, Array]
    unchanging: Mapping[int, Array]
    """The data's own arrays, by identity. Where their rows must be picked out, that is done once."""
    _picked: dict[tuple[int, str, int], Array] = field(default_factory=dict)

    @cached_property
    def _in_runs(self) -> set[str]:
        """The plates whose rows mostly follow one another, and so are as quick to pick out again as to keep."""
        listed = ((plate, rows) for plate, rows in self.members.items() if not isinstance(rows, slice))
        return {plate for plate, rows in listed if np.count_nonzero(np.diff(rows) != 1) * LONG_RUN < len(rows)}

    def rows(self, plate: str) -> Rows:
        return self.members[plate]

    def size(self, plate: str) -> int:
        rows = self.members[plate]
        return rows.stop - rows.start if isinstance(rows, slice) else len(rows)

    def owners(self, plate: str) -> Array:
        """Give, for each row of a plate, the position in this tile of the member that it belongs to."""
        return self.local_owners[plate].astype(np.intp)

    def part(self, array: Array, plate: str, axis: int = 0) -> Array:
        """Give the tile's rows of an array that lies along a plate."""
        rows, key = self.members[plate], (id(array), plate, axis)
        if isinstance(rows, slice):
            return array[(slice(None),) * axis + (rows,)]
        if id(array) not in self.unchanging or plate in self._in_runs:
            return array.take(rows, axis)
        if key not in self._picked:
            self._picked[key] = _narrowed(array.take(rows, axis))
        return self._picked[key].astype(array.dtype, copy=False)

    def placed(self, factor: Factor, plate: str) -> Placed:
        return Placed([factor], plate)


def cut(
    plate: str, size: int, count: int, owners: Mapping[str, Array], unchanging: Mapping[int, Array]
) -> Sequence[Tile]:
    """Cut a plate into about `count` tiles of whole members, with much the same number of rows in each."""
    ends = {name: np.concatenate([[0], np.bincount(codes, minlength=size).cumsum()]) for name, codes in owners.items()}
    if owners:
        load = sum(ends.values(), np.arange(size + 1))
        edges = np.searchsorted(load, np.linspace(0, load[-1], count + 1))
    else:
        edges = np.linspace(0, size, count + 1).astype(int)
    orders = {name: None if (codes[1:] >= codes[:-1]).all() else _order(codes, size) for name, codes in owners.items()}
    tiles = []
    for start, stop in list(pairwise(np.unique(edges).tolist())) or [(0, 0)]:
        members: dict[str, Rows] = {plate: slice(start, stop)}
        for name, order in orders.items():
            run = slice(int(ends[name][start]), int(ends[name][stop]))
            members[name] = run if order is None else order[run]
        local_owners = {name: _narrowed(codes[members[name]] - start) for name, codes in owners.items()}
        tiles.append(Tile(members, local_owners, unchanging))
    return tiles


def _order(codes: Array, size: int) -> Array:
    # NumPy sorts narrow integers by radix, many times faster.
    return _narrowed(np.argsort(codes.astype(np.min_scalar_type(size)), kind="stable"))


def _narrowed(array: Array) -> Array:
    """Give codes in the fewest bytes that hold them, since a fit keeps several for each row."""
    is_codes = array.dtype.kind == "i" and array.size and array.min() >= 0
    return array.astype(np.min_scalar_type(array.max())) if is_codes else array
