"""What refinement asks of q(rest | g), whichever way that is solved."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from ppl.numerics.arrays import Array

Values = Mapping[str, Array]


class Conditional(Protocol):
    """q(rest | g) at each of several points g. Every array has the points along its first axis."""

    @property
    def elbos(self) -> Array:
        """The ELBO of log p(data, g) at each point, with the prior of g in it."""

    def moments(self, name: str) -> tuple[Array, Array]:
        """The mean and the variance of each entry of a variable. The mean of a selector is its probabilities."""

    def draw(self, points: Array, rng: np.random.Generator) -> Values:
        """One joint draw of the rest at each of these points, which may repeat."""


class Solver(Protocol):
    """A way to find q(rest | g)."""

    @property
    def work(self) -> float:
        """The cost of one point, in evaluations of a density on one row."""

    @property
    def chunk(self) -> int:
        """How many points to solve at once."""

    def solve(self, governing: Values, count: int) -> Conditional:
        """Solve at `count` values of g."""

    def start_from(self, governing: Values) -> None:
        """Solve at one value of g, with a first axis of length 1, and start all later solves from that solution."""
