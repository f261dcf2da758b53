"""A number whose conditional is in no family, on a grid; with the block that it governs, if that is affordable."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Self

from ppl.blocks.base.block import Block, Cost, Refusal, Sizes, Wrapper, first_match, slots_in, volume
from ppl.blocks.base.layout import StoredLayout
from ppl.blocks.base.patterns import Patterns, known_parts, patterns_of, slot_of
from ppl.blocks.family.block import FamilyBlock
from ppl.blocks.gaussian.block import GaussianBlock
from ppl.blocks.grid.factor import GovernedFactor, GridFactor
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.markov_blanket import Occurrence, restricted
from ppl.conjugacy.unknown import Unknown
from ppl.ir.bindings import Environment
from ppl.ir.nodes import GRID, Axis, ExpectedStatistic, Expr, Mean, Ref
from ppl.ir.rewrite import walk
from ppl.ir.statistics import Statistic


@dataclass(frozen=True)
class GridBlock(Block):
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
        return cls(unknowns, unknown.axes, statistics, _is_alone(unknowns, occurrences, joint))

    @property
    def family(self) -> str:
        return "Grid"

    def cost(self, sizes: Sizes) -> Cost:
        entries = sizes[GRID] * sum(volume(axes, sizes) for _, axes in self.statistics.values())
        return Cost(30 * entries, 16 * entries)

    def slot(self, atoms: tuple[Expr, ...]) -> ExpectedStatistic:
        return slot_of(atoms, self, self.statistics)

    def axes(self, statistic: Statistic) -> tuple[Axis, ...]:
        return self.statistics[statistic.name][1]

    def members(self, slot: ExpectedStatistic) -> list[Expr]:
        pattern, axes = self.statistics[slot.what.name]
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


def _is_alone(unknowns: tuple[Unknown, ...], occurrences: list[Occurrence], joint: LogJoint) -> bool:
    others = {name for name, unknown in joint.unknowns.items() if not unknown.is_point} - {u.name for u in unknowns}
    return all(others.isdisjoint(found.term.names) for found in occurrences)


def _own_axes(pattern: Expr, unknown: Unknown) -> tuple[Axis, ...]:
    read = next(node for node in walk(pattern) if isinstance(node, Ref) and node.name == unknown.name)
    return tuple(at for at in read.at if isinstance(at, Axis))


@dataclass(frozen=True)
class GovernedBlock(Wrapper):
    """q(s) q(x | s). A statistic is one of s's, or one of x's, or a product of the two."""

    grid: GridBlock

    tag = "Governed"
    presenter = "ppl.blocks.grid.equations:GovernedPresenter"
    anchors_are_exact = False

    @classmethod
    def match(
        cls, unknowns: tuple[Unknown, ...], occurrences: list[Occurrence], joint: LogJoint, sizes: Sizes
    ) -> Self | Refusal | None:
        by_reader = defaultdict(list)
        for found in occurrences:
            for name in found.term.names:
                by_reader[name].append(found)
        for number in (unknown for unknown in unknowns if not unknown.axes and len(unknowns) > 1):
            own = restricted(by_reader[number.name], (number,))
            if isinstance(first_match((GaussianBlock, FamilyBlock), (number,), own, joint, sizes), Block):
                continue
            rest = tuple(unknown for unknown in unknowns if unknown is not number)
            others = restricted(occurrences, rest)
            grid = GridBlock.match((number,), own, joint, sizes)
            inner = first_match((GaussianBlock, FamilyBlock), rest, others, joint, sizes)
            if isinstance(grid, GridBlock) and isinstance(inner, Block):
                if any(isinstance(node, Mean) for found in others for node in walk(found.term.expr)):
                    return Refusal("the rest is not conjugate given it")
                if any(grid.slot(found.atoms).at for found in own if not found.term.names.isdisjoint(inner.variables)):
                    return Refusal("it scales each row differently")
                return cls(unknowns, (), inner, replace(grid, is_alone=_is_alone(unknowns, occurrences, joint)))
        return None

    @property
    def family(self) -> str:
        return f"Grid-{self.inner.family}"

    def joins(
        self, parts: tuple[Block, ...], occurrences: list[Occurrence], joint: LogJoint
    ) -> tuple[int, str] | Refusal:
        (number,) = self.grid.variables
        # Data pins down its own noise far better than it does the spread of what it cannot see.
        is_prior = any(
            number in found.term.names and found.source in joint.unknowns.keys() - {number} for found in occurrences
        )
        return 5 if is_prior else 6, f"the rest can be solved once for each value of {number!r} on its grid"

    def cost(self, sizes: Sizes) -> Cost:
        return Cost(*(3 * sizes[GRID] * each for each in self.inner.cost(sizes)))

    def slot(self, atoms: tuple[Expr, ...]) -> ExpectedStatistic:
        slots = slots_in((self.grid, self.inner), atoms)
        return ExpectedStatistic(
            self.name, Statistic.spelled([word for slot in slots for word in slot.what]), slots[-1].at
        )

    def axes(self, statistic: Statistic) -> tuple[Axis, ...]:
        rest = statistic[statistic.name in self.grid.statistics :]
        return self.inner.axes(Statistic.spelled(rest)) if rest else self.grid.axes(statistic)

    def prepare(self, data: Environment) -> GovernedFactor:
        widened = tuple(replace(unknown, axes=(Axis(GRID), *unknown.axes)) for unknown in self.inner.unknowns)
        inner = replace(self.inner, unknowns=widened, batch_axes=(Axis(GRID), *self.inner.batch_axes))
        blanks = {"grid": self.grid.prepare(data), "inner": inner.prepare(data)}
        return GovernedFactor(batch_axes=(), shape=(), blanks=blanks, names=self.inner.variables)

    def stored_layout(self) -> StoredLayout:
        return super().stored_layout() | {"grid": self.grid.stored_layout()}

    def with_layout(self, stored: StoredLayout) -> Self:
        return replace(super().with_layout(stored), grid=self.grid.with_layout(stored["grid"]))
