"""The sets that values and arguments must lie in."""

from collections.abc import Callable
from dataclasses import dataclass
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

    def __repr__(self) -> str:
        return self.description

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """The built-in sets are told apart by identity, so they pickle by name."""
        return next((name for name, value in globals().items() if value is self), None) or super().__reduce_ex__(
            protocol
        )


def _sums_to_one(x: Array) -> Array:
    return np.asarray(np.abs(x.sum(-1) - 1) <= 1e-6)


def _each_vector(holds: Array) -> Array:
    """NumPy is slow along a short last axis, so the usual answer is sought over the whole array first."""
    return np.ones(holds.shape[:-1], bool) if holds.all() else np.asarray(holds.all(-1))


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
