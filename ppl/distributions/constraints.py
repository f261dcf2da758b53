"""The sets that values and arguments must lie in."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Constraint:
    """A set of scalars, vectors or matrices."""

    description: str
    holds: Callable[[Array], Any]
    """Entry-wise; the last `rank` axes are one value, and are reduced."""
    example: Callable[[int], Any]
    """A member of the set, given the length of its axes."""
    rank: int = 0
    low: float = -np.inf
    high: float = np.inf
    """Bounds on each entry."""
    discrete: bool = False
    increasing: bool = False
    """Whether each entry of a vector is above the one before."""
    recipe: tuple[Any, ...] | None = field(default=None, compare=False)
    """The function and the arguments that made a set which has no name."""

    @property
    def is_unbounded(self) -> bool:
        """Whether an entry has no edge, as a real number and an angle have none."""
        return self is ANGLE or (self.low == -np.inf and self.high == np.inf)

    def __repr__(self) -> str:
        return self.description

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """The built-in sets are told apart by identity, so they pickle by name."""
        name = next((name for name, value in globals().items() if value is self), None)
        return name or self.recipe or super().__reduce_ex__(protocol)


def _sums_to_one(x: Array) -> Array:
    return np.asarray(np.abs(x.sum(-1) - 1) <= 1e-6)


def _each_vector(holds: Array) -> Array:
    """NumPy is slow along a short last axis, so the usual answer is sought over the whole array first."""
    return np.ones(holds.shape[:-1], bool) if holds.all() else np.asarray(holds.all(-1))


def _semidefinite(x: Array) -> Array:
    diagonal = np.einsum("...ii->...i", x)
    return _positive_definite(x + np.eye(x.shape[-1]) * np.where(diagonal == 0, 1e-100, 1e-10 * diagonal)[..., None])


def _positive_definite(x: Array) -> Array:
    diagonal = np.einsum("...ii->...i", x)
    usable = np.isfinite(x).all((-1, -2)) & (diagonal > 0).all(-1)
    # Judged as a correlation matrix, so that the units of each axis do not matter.
    sd = np.sqrt(np.where(usable[..., None], diagonal, 1.0))
    scaled = np.where(usable[..., None, None], x / sd[..., None] / sd[..., None, :], 0.0)
    symmetric = (np.abs(scaled - scaled.swapaxes(-1, -2)) <= 1e-6).all((-1, -2))
    return np.asarray(usable & symmetric & (np.linalg.eigvalsh(scaled) > 0).all(-1))


REAL = Constraint("a finite number", np.isfinite, lambda _: 0.0)
POSITIVE = Constraint("a positive number", lambda x: np.isfinite(x) & (x > 0), lambda _: 1.0, low=0)
NONNEGATIVE = Constraint("a number that is not negative", lambda x: np.isfinite(x) & (x >= 0), lambda _: 1.0, low=0)
PROBABILITY = Constraint("a number from 0 to 1", lambda x: (x >= 0) & (x <= 1), lambda _: 0.5, low=0, high=1)
PROPORTION = Constraint("a number strictly between 0 and 1", lambda x: (x > 0) & (x < 1), lambda _: 0.5, low=0, high=1)
ANGLE = Constraint(
    "an angle in radians, from -2 pi to 2 pi",
    lambda x: np.abs(x) <= 2 * np.pi + 1e-3,  # a whole turn may have been rounded up
    lambda _: 0.0,
    low=-2 * np.pi,
    high=2 * np.pi,
)
BINARY = Constraint("0 or 1", lambda x: (x == 0) | (x == 1), lambda _: 0.0, low=0, high=1, discrete=True)
COUNT = Constraint(
    "a whole number that is not negative",
    lambda x: np.isfinite(x) & (x >= 0) & (x == np.floor(x)),
    lambda _: 0.0,
    low=0,
    discrete=True,
)
MEMBER = Constraint("a member of its plate", lambda x: x >= 0, lambda _: 0, low=0, discrete=True)

REAL_VECTOR = Constraint("a vector of finite numbers", lambda x: _each_vector(np.isfinite(x)), np.zeros, rank=1)
POSITIVE_VECTOR = Constraint("positive numbers", lambda x: _each_vector(POSITIVE.holds(x)), np.ones, rank=1, low=0)
COUNTS = Constraint(
    "whole numbers that are not negative",
    lambda x: _each_vector(COUNT.holds(x)),
    np.zeros,
    rank=1,
    low=0,
    discrete=True,
)
CONCENTRATION = Constraint(
    "a vector with no negative entry and at least one positive",
    lambda x: (np.isfinite(x) & (x >= 0)).all(-1) & (x > 0).any(-1),
    np.ones,
    rank=1,
    low=0,
)
PROBABILITIES = Constraint(
    "probabilities that sum to 1",
    lambda x: (x >= 0).all(-1) & _sums_to_one(x),
    lambda size: np.ones(size) / size,
    rank=1,
    low=0,
    high=1,
)
SIMPLEX = Constraint(
    "positive numbers that sum to 1",
    lambda x: (x > 0).all(-1) & _sums_to_one(x),
    lambda size: np.ones(size) / size,
    rank=1,
    low=0,
    high=1,
)
POSITIVE_DEFINITE = Constraint("a symmetric positive definite matrix", _positive_definite, np.eye, rank=2)
SEMIDEFINITE = Constraint("a symmetric positive semidefinite matrix", _semidefinite, np.eye, rank=2)
CORRELATION = Constraint(
    "a correlation matrix",
    lambda x: _positive_definite(x) & (np.abs(np.einsum("...ii->...i", x) - 1) <= 1e-6).all(-1),
    np.eye,
    rank=2,
    low=-1,
    high=1,
)


@cache
def interval(low: float, high: float, whole: Constraint, is_closed: bool, holds_edges: bool = False) -> Constraint:
    """The members of a scalar set from `low` to `high`.

    Unless it `is_closed`, a range that the built-in families share is their open set. With `holds_edges` it has both
    ends, even if the whole set does not.
    """
    if (low, high) == (whole.low, whole.high) and not (holds_edges and whole in (POSITIVE, PROPORTION)):
        return whole
    if not is_closed and not whole.discrete and (low, high) in ((0, np.inf), (0, 1)):
        return PROPORTION if high == 1 else POSITIVE
    ends = [f"at least {low:.10g}"] * (low > -np.inf) + [f"at most {high:.10g}"] * (high < np.inf)
    middle = (low + high) / 2 if len(ends) == 2 else low + 1 if low > -np.inf else high - 1
    return Constraint(
        f"a {'whole ' * whole.discrete}number that is {' and '.join(ends)}",
        lambda x: (np.isfinite(x) if holds_edges and not whole.discrete else whole.holds(x)) & (x >= low) & (x <= high),
        lambda _: float(np.ceil(low)) if whole.discrete else middle,
        low=low,
        high=high,
        discrete=whole.discrete,
        recipe=(interval, (low, high, whole, is_closed, holds_edges)),
    )


@cache
def vectors_of(entry: Constraint) -> Constraint:
    """The vectors whose entries all lie in a scalar set."""
    return replace(
        entry,
        holds=lambda x: _each_vector(np.asarray(entry.holds(x))),
        example=lambda size: np.full(size, entry.example(1)),
        rank=1,
        recipe=(vectors_of, (entry,)),
    )


@cache
def increasing_in(entry: Constraint) -> Constraint:
    """The increasing vectors whose entries all lie in a scalar set."""
    middle = entry.example(1)
    reach = min(1.0, middle - entry.low, entry.high - middle)
    return replace(
        entry,
        description=f"an increasing vector, with each entry {entry.description}",
        holds=lambda x: _each_vector(np.asarray(entry.holds(x))) & (np.diff(x) > 0).all(-1),
        example=lambda size: middle + reach * np.linspace(-1, 1, size + 2)[1:-1],
        rank=1,
        increasing=True,
        recipe=(increasing_in, (entry,)),
    )


INCREASING = increasing_in(REAL)
