"""The numbers g of q(g) q(rest | g), in a model whose blocks can be solved only given them.

To the other blocks they are known values. Their own posterior is held on weighted points, by `ppl.inference.refine`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ppl.blocks.base.block import Block, Refusal, Sizes
from ppl.blocks.base.factor import Factor, Natural
from ppl.blocks.base.marginals import Marginal, Point
from ppl.blocks.base.patterns import Patterns, patterns_of, slot_of
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.markov_blanket import Occurrence
from ppl.conjugacy.unknown import Unknown
from ppl.errors import ModelError, listed
from ppl.ir.bindings import Environment
from ppl.ir.nodes import Axis, Expr
from ppl.ir.statistics import ENTROPY, Statistic, ValueOf
from ppl.ir.variational import ExpectedStatistic
from ppl.numerics.arrays import Array, spread_to


@dataclass(frozen=True)
class GoverningBlock(Block):
    """A block with no update of its own."""

    statistics: Patterns
    """Each function of the numbers that the log joint is linear in."""

    tag = "Governing"
    presenter = "ppl.blocks.governing.equations:GoverningPresenter"
    takes_points = True

    @classmethod
    def match(
        cls, unknowns: tuple[Unknown, ...], occurrences: list[Occurrence], joint: LogJoint, sizes: Sizes
    ) -> Self | Refusal | None:
        if not all(unknown.is_governing for unknown in unknowns):
            return None
        statistics = patterns_of(unknowns, occurrences, joint)
        return statistics if isinstance(statistics, Refusal) else cls(unknowns, (), statistics)

    @property
    def family(self) -> str:
        return "Weighted points"

    def slot(self, atoms: tuple[Expr, ...]) -> ExpectedStatistic:
        return slot_of(atoms, self, self.statistics)

    def axes(self, statistic: Statistic) -> tuple[Axis, ...]:
        is_value = isinstance(statistic, ValueOf)
        return self.unknown(statistic.variable).axes if is_value else self.statistics[statistic.name][1]

    def prepare(self, data: Environment) -> GoverningFactor:
        shapes = {unknown.name: tuple(data.size(axis.plate) for axis in unknown.axes) for unknown in self.unknowns}
        return GoverningFactor(batch_axes=(), shape=(), shapes=shapes)


@dataclass(frozen=True, kw_only=True)
class GoverningFactor(Factor):
    """One value of the numbers, at which the other blocks read them. Its arrays are the values."""

    shapes: Mapping[str, tuple[int, ...]]

    def updated(self, natural: Natural) -> Factor:
        raise ModelError(
            f"{listed(self.shapes)} have no conjugate update, so they cannot learn from new data alone. Fit the "
            "model to all the rows together."
        )

    def compute(self, statistic: Statistic) -> Array:
        return np.zeros(()) if statistic == ENTROPY else self.arrays[statistic.variable]

    def at(self, values: Mapping[str, Array]) -> Self:
        return self.having(**{name: spread_to(values[name], shape) for name, shape in self.shapes.items()})

    def draw(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        return {name: np.broadcast_to(value, (n, *value.shape)) for name, value in self.arrays.items()}

    def marginal(self, name: str) -> Marginal:
        return Point(self.arrays[name])

    def modes(self) -> dict[str, Array]:
        return dict(self.arrays)
