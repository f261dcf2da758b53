"""What refinement asks of q(rest | g), whichever way that is solved."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Protocol

import numpy as np

from ppl.inference.batch import BATCH
from ppl.ir.nodes import Axis, Expr, Ref
from ppl.ir.rewrite import transform
from ppl.numerics.arrays import Array

Values = Mapping[str, Array]
NODE = Axis("\0node of a rule")


class Conditional(Protocol):
    """q(rest | g) at each of several points g. Every array has the points along its first axis."""

    @property
    def elbos(self) -> Array:
        """L(g) at each point: the ELBO of log p(data, g), with the prior of g in it."""

    @property
    def gaps(self) -> Array | float:
        """An estimate of how far each ELBO lies below log p(data, g). The weights of the points make up for it."""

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

    def is_rough(self, governing: Values, rng: np.random.Generator) -> bool:
        """Whether q(rest | g) is far from the true conditional at one value of g, with a first axis of length 1."""

    def gradient(self, governing: Values, count: int) -> tuple[Array, Values]:
        """L(g) and its gradient, which is the mean of that of the log joint. It may raise `NotDifferentiable`."""


def at_points(expr: Expr, names: Collection[str], axes: tuple[Axis, ...] = (BATCH,)) -> Expr:
    """Give these variables more subscripts, before their own."""

    def rule(node: Expr) -> Expr:
        is_read = isinstance(node, Ref) and node.role == "value" and node.name in names
        return node.rebuild((*axes, *node.children)) if is_read else node

    return transform(expr, rule)
