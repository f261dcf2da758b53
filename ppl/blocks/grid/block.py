"""A number whose conditional is in no family, on a grid."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

from ppl.blocks.base.block import Block, Cost, Refusal, Sizes, volume
from ppl.blocks.base.patterns import Patterns, known_parts, patterns_of, slot_of
from ppl.blocks.grid.factor import GridFactor
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.markov_blanket import Occurrence
from ppl.conjugacy.unknown import Unknown
from ppl.ir.bindings import Environment
from ppl.ir.nodes import Axis, Expr, Ref
from ppl.ir.plates import GRID
from ppl.ir.rewrite import walk
from ppl.ir.statistics import Statistic, ValueOf
from ppl.ir.variational import ExpectedStatistic


@dataclass(frozen=True)
class GridBlock(Block):
    """One number with q(x) ∝ exp{λ · t(x)} for any functions t, normalised numerically on a grid."""

    statistics: Patterns
    """Each function of the number that the log joint is linear in."""
    is_alone: bool = False
    """Whether the block that it is, or is part of, shares no term with another."""

    tag = "Grid"
    presenter = "ppl.blocks.grid.equations:GridPresenter"

    @classmethod
    def match(
        cls, unknowns: tuple[Unknown, ...], occurrences: list[Occurrence], joint: LogJoint, sizes: Sizes
    ) -> Self | Refusal | None:
        unknown, *others = unknowns
        if others or unknown.support.rank or unknown.support.discrete:
            return None
        for found in occurrences:
            reads = {
                node
                for atom in found.atoms
                for node in walk(atom)
                if isinstance(node, Ref) and node.name == unknown.name
            }
            if len(reads) > 1 or not all(read.axes <= found.term.axes for read in reads):
                return Refusal("it is a function of many of its entries at once", found)
        if isinstance(statistics := patterns_of(unknowns, occurrences, joint), Refusal):
            return statistics
        if not all(len(set(_own_axes(pattern, unknown))) == len(unknown.axes) for pattern, _ in statistics.values()):
            return Refusal("its terms differ from row to row in more than a coefficient", occurrences[0])
        return cls(unknowns, unknown.axes, statistics, is_alone(unknowns, occurrences, joint))

    @property
    def family(self) -> str:
        return "Grid"

    def cost(self, sizes: Sizes) -> Cost:
        entries = sizes[GRID] * sum(volume(axes, sizes) for _, axes in self.statistics.values())
        return Cost(30 * entries, 16 * entries)

    def slot(self, atoms: tuple[Expr, ...]) -> ExpectedStatistic:
        return slot_of(atoms, self, self.statistics)

    def axes(self, statistic: Statistic) -> tuple[Axis, ...]:
        return self.batch_axes if isinstance(statistic, ValueOf) else self.statistics[statistic.name][1]

    def members(self, slot: ExpectedStatistic) -> list[Expr]:
        pattern, axes = self.statistics[slot.statistic.name]
        return [slot.at[axes.index(axis)] for axis in _own_axes(pattern, self.unknowns[0])]

    def prepare(self, data: Environment) -> GridFactor:
        (unknown,) = self.unknowns
        patterns = {
            key: (pattern, axes, _own_axes(pattern, unknown)) for key, (pattern, axes) in self.statistics.items()
        }
        known, sizes = known_parts(self.statistics, self.unknowns, data)
        return GridFactor(
            batch_axes=self.plates,
            shape=self.shape(data),
            name=unknown.name,
            support=unknown.support,
            patterns=patterns,
            known=known,
            sizes=sizes,
            flat=unknown.is_flat,
            is_alone=self.is_alone,
        )


def is_alone(unknowns: tuple[Unknown, ...], occurrences: list[Occurrence], joint: LogJoint) -> bool:
    """Whether these unknowns share no term with any other that has a posterior."""
    others = {name for name, unknown in joint.unknowns.items() if not unknown.is_point} - {u.name for u in unknowns}
    return all(others.isdisjoint(found.term.names) for found in occurrences)


def _own_axes(pattern: Expr, unknown: Unknown) -> tuple[Axis, ...]:
    read = next(node for node in walk(pattern) if isinstance(node, Ref) and node.name == unknown.name)
    return tuple(at for at in read.at if isinstance(at, Axis))
