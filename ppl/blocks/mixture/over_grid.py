"""A number on a grid, jointly with a block that it governs: q(s) q(x | s)."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Self

from ppl.blocks.base.block import Block, Cost, Refusal, Sizes, Wrapper, first_match, slots_in
from ppl.blocks.base.layout import StoredLayout
from ppl.blocks.family.block import FamilyBlock
from ppl.blocks.gaussian.block import GaussianBlock
from ppl.blocks.grid.block import GridBlock, is_alone
from ppl.blocks.mixture.factor import GridMixtureFactor
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.markov_blanket import Occurrence, restricted
from ppl.conjugacy.unknown import Unknown
from ppl.ir.bindings import Environment
from ppl.ir.nodes import Axis, Expr
from ppl.ir.plates import GRID
from ppl.ir.rewrite import walk
from ppl.ir.statistics import Statistic, ValueOf
from ppl.ir.variational import ExpectedStatistic, Mean


@dataclass(frozen=True)
class GridMixture(Wrapper):
    """q(s) q(x | s). A statistic is one of s's, or one of x's, or a product of the two."""

    grid: GridBlock

    tag = "Governed"
    presenter = "ppl.blocks.mixture.equations:GridMixturePresenter"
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
                return cls(unknowns, (), inner, replace(grid, is_alone=is_alone(unknowns, occurrences, joint)))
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
            self.name, Statistic.spelled([word for slot in slots for word in slot.statistic]), slots[-1].at
        )

    def axes(self, statistic: Statistic) -> tuple[Axis, ...]:
        if statistic == ValueOf(*self.grid.variables):
            return ()
        rest = statistic[statistic.name in self.grid.statistics :]
        return self.inner.axes(Statistic.spelled(rest)) if rest else self.grid.axes(statistic)

    def prepare(self, data: Environment) -> GridMixtureFactor:
        widened = tuple(replace(unknown, axes=(Axis(GRID), *unknown.axes)) for unknown in self.inner.unknowns)
        inner = replace(self.inner, unknowns=widened, batch_axes=(Axis(GRID), *self.inner.batch_axes))
        blanks = {"grid": self.grid.prepare(data), "inner": inner.prepare(data)}
        orders = {unknown.name: tuple(range(len(unknown.axes))) for unknown in self.inner.unknowns}
        return GridMixtureFactor(batch_axes=(), shape=(), blanks=blanks, name=self.grid.variables[0], orders=orders)

    def stored_layout(self) -> StoredLayout:
        return super().stored_layout() | {"grid": self.grid.stored_layout()}

    def with_layout(self, stored: StoredLayout) -> Self:
        return replace(super().with_layout(stored), grid=self.grid.with_layout(stored["grid"]))
