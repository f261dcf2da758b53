"""What a sampler asks of the factors of its blocks. Each holds one value, and its update is a draw."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self
from zlib import crc32

import numpy as np

from ppl.blocks.base.factor import Factor
from ppl.numerics.arrays import Array


class Streams:
    """A generator for each block in each tile, so that no draw depends on the order in which threads run."""

    def __init__(self, seed: Sequence[int] = (0,)) -> None:
        self.seed = tuple(seed)
        self._generators: dict[tuple[str, int], np.random.Generator] = {}

    def of(self, name: str, first_member: int = 0) -> np.random.Generator:
        if (name, first_member) not in self._generators:
            key = [crc32(name.encode("utf-8", "surrogatepass")), first_member, *self.seed]
            self._generators[name, first_member] = np.random.default_rng(key)
        return self._generators[name, first_member]


@dataclass(frozen=True, kw_only=True)
class DrawingFactor(Factor):
    """A factor whose update is a draw from the complete conditional, with random numbers from its `streams`."""

    streams: Streams = field(default_factory=Streams, repr=False, compare=False)

    @property
    def turns(self) -> int:
        """How many updates it takes for every entry to be drawn."""
        return 1

    def turns_of(self, name: str) -> Array | None:
        """Return the turn at which each entry of a variable is drawn, if its entries take turns."""
        return None

    def at_turn(self, turn: int) -> Self:
        """Return the same factor, whose next update draws the entries that have this turn."""
        return self

    def drawing_from(self, streams: Streams) -> Self:
        return replace(self, streams=streams)

    def coordinates(self) -> dict[str, Array]:
        """A draw is heading nowhere."""
        return {}

    def moved(self, coordinates: object) -> Self:
        return self
