"""The protocol of a factor q_j(z_j) of the posterior. Generated code and the driver use nothing else."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from ppl.blocks.base.marginals import Marginal
from ppl.ir.statistics import ENTROPY, LOG_NORMALISER, Statistic
from ppl.numerics.arrays import Array, summed_to
from ppl.numerics.dense import sum_over
from ppl.numerics.sparse import Codes, sum_into

Natural: TypeAlias = Mapping[Statistic, Any]
"""The coefficient of each statistic in the expected log joint. An axis may have length 1 where it does not vary."""

Tilter: TypeAlias = Callable[[Array], Natural]
"""A map from a weight for each entry of a variable to the natural parameters that best imitate their weighted sum."""

PER_MEMBER = (ENTROPY, LOG_NORMALISER)


@dataclass(frozen=True, kw_only=True)
class Factor(ABC):
    """A factor q_j(z_j), as arrays over its independent members. It never changes: an update gives a new factor."""

    batch_axes: tuple[str, ...]
    """The plates along which it is independent. They are the leading axes of each array."""
    shape: tuple[int, ...]
    arrays: Mapping[str, Array] = field(default_factory=dict, repr=False)
    _expected: dict[object, Array] = field(default_factory=dict, init=False, repr=False, compare=False)

    @abstractmethod
    def updated(self, natural: Natural) -> Factor:
        """The posterior with these natural parameters, which are about this factor's means where it has anchors."""

    @abstractmethod
    def compute(self, statistic: Statistic) -> Array:
        """The mean of a statistic, or the `ENTROPY`, for each member."""

    @abstractmethod
    def at(self, values: Mapping[str, Array]) -> Factor:
        """All mass at these values. Its entropy counts as 0."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        """Joint draws of the block's variables, draws first."""

    @abstractmethod
    def marginal(self, name: str) -> Marginal: ...

    @abstractmethod
    def modes(self) -> dict[str, Array]:
        """The jointly most probable values."""

    @property
    def is_resolved(self) -> bool:
        """Whether it holds its block's optimum faithfully. A factor that is found numerically may be too coarse."""
        return self.is_well_conditioned

    @property
    def is_well_conditioned(self) -> bool:
        """Whether rounding has left its covariance a few digits in every direction."""
        return True

    def stream(self, rng: np.random.Generator, n: int, size: int, names: Collection[str]) -> Iterator[dict[str, Array]]:
        """Joint draws of at least these variables, `size` at a time."""
        return (self.draw(rng, min(size, n - start)) for start in range(0, n, size))

    def restricted(self, name: str) -> Factor:
        """A factor that has this variable's marginal, and as little else as the kind allows."""
        return self

    def log_normaliser(self, natural: Natural, previous: Factor) -> Array:
        """The ELBO's terms in this block at their maximum, for a factor that `previous.updated(natural)` gave."""
        total, batch_rank = self.expect(ENTROPY), len(self.shape)
        for statistic, coefficient in natural.items():
            products = np.moveaxis(
                coefficient * self.about(previous, statistic), self.batch_positions(statistic), range(batch_rank)
            )
            total = total + summed_to(products, batch_rank)
        return total

    def batch_positions(self, statistic: Statistic) -> Sequence[int]:
        """The positions of the batch axes among a statistic's axes."""
        return range(len(self.shape))

    def about(self, previous: Factor, statistic: Statistic) -> Array:
        """The mean of a statistic whose deviations, if it has any, are from another factor's anchors."""
        return self.expect(statistic)

    def recentred(self, natural: Natural, previous: Factor) -> Natural:
        """The naturals that updated `previous` to this factor, about this one's anchors, but for the gradients."""
        return natural

    def tilter(self, name: str) -> Tilter | None:
        """The way to add a multiple of a variable to the log joint, as linear response does, if the kind has one."""
        return None

    def coordinates(self) -> dict[str, Array]:
        """Unconstrained numbers that locate the factor, along which an accelerator may extrapolate."""
        return {}

    def moved(self, coordinates: Mapping[str, Array]) -> Factor:
        """The factor at other `coordinates`."""
        return self

    def expect(self, statistic: Statistic, summed: tuple[int, ...] = ()) -> Array:
        """The mean of a statistic, summed over these of its axes."""
        if statistic not in self._expected:
            self._expected[statistic] = self.compute(statistic)
        mean = self._expected[statistic]
        if not summed:
            return mean
        if (key := (statistic, summed)) not in self._expected:  # a held factor is asked every sweep
            repeats = math.prod(mean.shape[axis] for axis in summed if not mean.strides[axis])
            once = tuple(slice(1 if axis in summed and not step else None) for axis, step in enumerate(mean.strides))
            self._expected[key] = sum_over(mean[once], summed) * repeats
        return self._expected[key]

    def arrays_from_marginals(self, marginal: Callable[[tuple[str, ...]], Array]) -> dict[str, Array]:
        """The arrays of the enumerated factor that has these joint probabilities of selectors."""
        raise NotImplementedError

    def pooled(self, sizes: tuple[int, ...], out_codes: Codes, weights: Any, codes: Codes) -> Callable[..., Array]:
        """Give the function that sums a statistic's mean at the members that rows pick, as `sum_into` does."""
        return lambda statistic: sum_into(sizes, out_codes, weights, self.expect(statistic), codes)

    def having(self, **arrays: Array) -> Self:
        return replace(self, arrays=arrays)

    def take(self, plate: str, members: slice | Array) -> Self:
        """Some of the members."""
        axis = self.batch_axes.index(plate)
        size = len(range(self.shape[axis])[members]) if isinstance(members, slice) else len(members)
        arrays = {name: array[(slice(None),) * axis + (members,)] for name, array in self.arrays.items()}
        return replace(self, shape=(*self.shape[:axis], size, *self.shape[axis + 1 :]), arrays=arrays)

    def at_steps(self, plate: str, rows: Array, axis_of: Mapping[str, int]) -> Factor | None:
        """The marginal on these rows of a chain's plate, which are the last few of each sequence, in order.

        `axis_of` says which axis of each variable on the plate that is. A kind that cannot do it gives `None`.
        """
        return self.take(plate, rows) if plate in self.batch_axes else None

    def without(self, names: Collection[str]) -> Factor | None:
        """The marginal of the other variables, in arrays of the same shapes that hold nothing of these ones.

        It can be read, but not updated. A kind that cannot do it gives `None`.
        """
        return None

    def joined(self, plate: str, others: Sequence[Self]) -> Self:
        """The factor whose members are this one's, followed by those of the others."""
        axis, parts = self.batch_axes.index(plate), [self, *others]
        size = sum(part.shape[axis] for part in parts)
        arrays = {name: _concatenate([part.arrays[name] for part in parts], axis, size) for name in self.arrays}
        return replace(self, shape=(*self.shape[:axis], size, *self.shape[axis + 1 :]), arrays=arrays)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_expected": {}}


class Score(NamedTuple):
    """The ELBO, and the factors that it was taken at."""

    elbo: float
    q: Mapping[str, Factor]


def _concatenate(parts: list[Array], axis: int, size: int) -> Array:
    """Members that all share one value, such as a covariance, go on sharing it. Parts of one array are not copied."""
    if len(parts) > 1 and all(part.shape[axis] == 1 or part.strides[axis] == 0 for part in parts):
        first, *others = (part[(slice(None),) * axis + (slice(1),)] for part in parts)
        if all(np.array_equal(first, other) for other in others):
            return np.broadcast_to(first, (*first.shape[:axis], size, *first.shape[axis + 1 :]))
    whole, starts = parts[0].base, np.cumsum([0, *(part.shape[axis] for part in parts)])
    if isinstance(whole, np.ndarray) and whole.ndim == parts[0].ndim and whole.shape[axis] == size:
        in_place = zip(parts, np.split(whole, starts[1:-1], axis), strict=True)
        if all(part.__array_interface__ == place.__array_interface__ for part, place in in_place):
            return whole
    return np.concatenate(parts, axis)


class Improper(ArithmeticError):
    """The natural parameters give no distribution."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(tuple(names))
        self.names = tuple(names)


class NoMaximum(Improper):
    """The density of a point estimate grows without limit."""


class Collapsed(NoMaximum):
    """The ELBO grows without limit, because a spread has shrunk to nothing about data that is fitted exactly."""
