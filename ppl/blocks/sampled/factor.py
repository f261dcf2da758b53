"""The factors of a Gibbs sampler. Each holds one value, and its update is a draw."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ppl.blocks.base.drawing import DrawingFactor
from ppl.blocks.base.factor import Natural
from ppl.blocks.enumerated.factor import EnumeratedFactor
from ppl.blocks.gaussian.factor import GaussianFactor
from ppl.blocks.gaussian.packed import precisions_in_lanes
from ppl.blocks.point.factor import PointFactor
from ppl.blocks.point_mass.factor import PointMassFactor
from ppl.ir.statistics import ENTROPY, IndicatorOf, Statistic
from ppl.numerics.arrays import Array
from ppl.numerics.dense import plain
from ppl.numerics.linalg import LARGEST_FOR_KERNEL
from ppl.thresholds import thresholds

FEW_REPEATS = 8


@dataclass(frozen=True, kw_only=True)
class AtDraw(DrawingFactor, PointMassFactor):
    """A point mass whose update moves it to a draw from its complete conditional."""

    repeats: Array | None = field(default=None, repr=False)
    """Each member's weight. Every repeat draws its own state, and the factor holds their shares."""
    sequences: tuple[int, ...] = ()
    """How many sequences lie end to end in each member, if it is a ragged chain."""
    first_member: int = 0
    turn: int = 0

    @property
    def turns(self) -> int:
        return 1 + max((int(colours.max()) for colours in self.colours.values()), default=0)

    def turns_of(self, name: str) -> Array | None:
        return self.colours.get(name)

    def at_turn(self, turn: int) -> Self:
        return self if self.turn % self.turns == turn else replace(self, turn=turn)

    def updated(self, natural: Natural) -> Self:
        inner, rng = self.inner, self.streams.of(min(self.supports), self.first_member)
        if self.repeats is not None:
            assert isinstance(inner, EnumeratedFactor)
            return self.having(**_shares(inner.updated(natural), self.repeats, rng))
        values = _from_precisions(inner, natural, rng) if isinstance(inner, GaussianFactor) else None
        values = values or {name: draws[0] for name, draws in inner.updated(natural).draw(rng, 1).items()}
        values = self._only(self.turn % self.turns, values) if self.colours else values
        following = replace(self, arrays=inner.at(values).arrays, turn=self.turn + 1)
        vars(following)["values"] = values  # or they would be read back from the arrays
        return following

    def compute(self, statistic: Statistic) -> Array:
        return np.broadcast_to(0.0, self.shape + self.sequences) if statistic == ENTROPY else super().compute(statistic)

    def draw(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        """The current draw. A member that stands for several gives that of any one of them."""
        return super().draw(rng, n) if self.repeats is None else self.inner.draw(rng, n)

    def take(self, plate: str, members: slice | Array) -> Self:
        first = members.start if isinstance(members, slice) else int(members.min(initial=np.iinfo(np.intp).max))
        along = (slice(None),) * self.batch_axes.index(plate)
        repeats = None if self.repeats is None else self.repeats[(*along, members)]
        return replace(super().take(plate, members), first_member=first, repeats=repeats)

    def joined(self, plate: str, others: Sequence[Self]) -> Self:
        parts = [part.repeats for part in (self, *others) if part.repeats is not None]
        repeats = np.concatenate(parts, self.batch_axes.index(plate)) if parts else None
        return replace(super().joined(plate, others), repeats=repeats)


@dataclass(frozen=True, kw_only=True)
class AtPosition(DrawingFactor, PointFactor):
    """The values of variables that only a Hamiltonian move changes. A sweep leaves them where they are."""

    def updated(self, natural: Natural) -> Self:
        return self


def _from_precisions(factor: GaussianFactor, natural: Natural, rng: np.random.Generator) -> dict[str, Array] | None:
    """A draw of many small members that inverts nothing. `None` if they are not such, or some precision has no root."""
    layout, count, size = factor.layout, math.prod(factor.shape), factor.layout.widths["C"]
    if layout.eliminated or factor.flat:
        return None
    if count < thresholds.fewest_matrices_for_kernel or not 1 < size <= LARGEST_FOR_KERNEL:
        return None
    from ppl.numerics.kernels.normals import draw_batch

    noise = rng.standard_normal((count, size))
    draw_batch(*precisions_in_lanes(factor, natural), noise)
    drawn = {"C": factor.arrays["mean C"] + noise.reshape(*factor.shape, size)}
    values = {name: plain(layout.entries(drawn, name, factor.batch_axes)) for name in layout.axes}
    return values if np.isfinite(noise).all() else None


def _multinomial(totals: Array, p: Array, rng: np.random.Generator) -> Array:
    """NumPy takes a binomial draw for each state. Where totals are small, a uniform one for each repeat is quicker."""
    totals, states = np.broadcast_to(totals, p.shape[:-1]), p.shape[-1]
    if totals.sum() > FEW_REPEATS * totals.size:
        return rng.multinomial(totals, p.clip(max=1))
    rows = np.repeat(np.arange(totals.size), totals.ravel())
    below, cells, levels = np.zeros(totals.size), rows * states, rng.random(len(rows))
    for share in np.moveaxis(p, -1, 0)[:-1]:
        below += share.ravel()
        cells += below[rows] <= levels
    return np.bincount(cells, minlength=p.size).reshape(p.shape)


def _shares(conditional: EnumeratedFactor, repeats: Array, rng: np.random.Generator) -> dict[str, Array]:
    """Multinomial counts for each clique, given those of the variables that it is conditional on."""
    arrays, lead = dict(conditional.arrays), len(conditional.shape)
    for name, clique in reversed(list(conditional.cliques.items())):
        totals = repeats
        if clique[1:]:
            shares = conditional.having(**arrays).expect(IndicatorOf(*clique[1:]))
            totals = np.rint(shares * repeats.reshape(repeats.shape + (1,) * len(clique[1:]))).astype(np.int64)
        counts = _multinomial(totals, np.moveaxis(arrays[f"p {name}"], lead, -1), rng)
        arrays[f"p {name}"] = np.moveaxis(counts / np.maximum(totals, 1)[..., None], -1, lead)
    return arrays
