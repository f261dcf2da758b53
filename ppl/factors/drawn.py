"""The factors of a Gibbs sampler. Each holds one value, and its update is a draw."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self
from zlib import crc32

import numpy as np

from ppl.factors.base import ENTROPY, Array, Factor, Natural, Statistic
from ppl.factors.enumerated import EnumeratedFactor
from ppl.factors.settled import Settled


class Streams:
    """A generator for each block in each tile, so that no draw depends on the order in which threads run."""

    def __init__(self, seed: Sequence[int] = (0,)) -> None:
        self.seed = tuple(seed)
        self.is_warming_up = True
        """Whether steps may still tune themselves, which would bias the draws that are kept."""
        self._generators: dict[tuple[str, int], np.random.Generator] = {}

    def of(self, name: str, first_member: int = 0) -> np.random.Generator:
        if (name, first_member) not in self._generators:
            key = [crc32(name.encode("utf-8", "surrogatepass")), first_member, *self.seed]
            self._generators[name, first_member] = np.random.default_rng(key)
        return self._generators[name, first_member]


@dataclass(frozen=True, kw_only=True)
class Drawing(Factor):
    streams: Streams = field(default_factory=Streams, repr=False, compare=False)

    @property
    def turns(self) -> int:
        """How many updates it takes for every entry to be drawn."""
        return 1

    def coordinates(self) -> dict[str, Array]:
        """A draw is heading nowhere."""
        return {}

    def moved(self, coordinates: object) -> Self:
        return self


@dataclass(frozen=True, kw_only=True)
class AtDraw(Drawing, Settled):
    repeats: Array | None = field(default=None, repr=False)
    """How many members each copy stands for. Each draws its own state, and the factor holds their shares."""
    sequences: tuple[int, ...] = ()
    """How many sequences lie end to end in each copy, if it is a ragged chain."""
    first_member: int = 0
    turn: int = 0

    @property
    def turns(self) -> int:
        return 1 + max((int(colours.max()) for colours in self.colours.values()), default=0)

    def updated(self, natural: Natural) -> Self:
        conditional, rng = self.inner.updated(natural), self.streams.of(min(self.supports), self.first_member)
        if self.repeats is not None:
            assert isinstance(conditional, EnumeratedFactor)
            return self.having(**_shares(conditional, self.repeats, rng))
        values = {name: draws[0] for name, draws in conditional.draw(rng, 1).items()}
        values = self._only(self.turn % self.turns, values) if self.colours else values
        return replace(self, arrays=conditional.at(values).arrays, turn=self.turn + 1)

    def compute(self, statistic: Statistic) -> Array:
        return np.broadcast_to(0.0, self.shape + self.sequences) if statistic == ENTROPY else super().compute(statistic)

    def draw(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        """Of a copy that stands for several members, that of any one of them."""
        return super().draw(rng, n) if self.repeats is None else self.inner.draw(rng, n)

    def take(self, plate: str, members: slice | Array) -> Self:
        first = members.start if isinstance(members, slice) else int(members.min(initial=np.iinfo(np.intp).max))
        along = (slice(None),) * self.copies.index(plate)
        repeats = None if self.repeats is None else self.repeats[(*along, members)]
        return replace(super().take(plate, members), first_member=first, repeats=repeats)

    def joined(self, plate: str, others: Sequence[Self]) -> Self:
        parts = [part.repeats for part in (self, *others) if part.repeats is not None]
        repeats = np.concatenate(parts, self.copies.index(plate)) if parts else None
        return replace(super().joined(plate, others), repeats=repeats)


def _shares(conditional: EnumeratedFactor, repeats: Array, rng: np.random.Generator) -> dict[str, Array]:
    """Multinomial counts for each clique, given those of the variables that it is conditional on."""
    arrays, lead = dict(conditional.arrays), len(conditional.shape)
    for name, clique in reversed(list(conditional.cliques.items())):
        totals = repeats
        if clique[1:]:
            shares = conditional.having(**arrays).expect("p", *clique[1:])
            totals = np.rint(shares * repeats.reshape(repeats.shape + (1,) * len(clique[1:]))).astype(np.int64)
        counts = rng.multinomial(totals, np.moveaxis(arrays[f"p {name}"], lead, -1).clip(max=1))
        arrays[f"p {name}"] = np.moveaxis(counts / np.maximum(totals, 1)[..., None], -1, lead)
    return arrays
