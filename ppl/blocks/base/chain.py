"""What the kinds of chain share.

Give each variable's previous value a name of its own, and no term couples two steps any more. One step is then a block
of a simpler kind, which finds the slots. Only the factor knows that a step's previous value is the last step's own.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

import numpy as np

from ppl.blocks.base.algebra import Entry, FactorReader
from ppl.blocks.base.block import Block, CoupledMembers, Refusal, Sizes, by_name, subscripts
from ppl.blocks.base.layout import StoredLayout
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.markov_blanket import Occurrence, reading
from ppl.conjugacy.terms import Term
from ppl.conjugacy.unknown import Unknown
from ppl.errors import ModelError
from ppl.ir.bindings import Environment
from ppl.ir.nodes import Axis, Expr, Ref
from ppl.ir.rewrite import transform
from ppl.ir.statistics import Statistic
from ppl.ir.variational import ExpectedStatistic
from ppl.numerics.sequences import Sequences

Step = TypeVar("Step", bound=Block)


@dataclass(frozen=True)
class Timeline:
    """The plate that some Markov chains run along, and where they restart."""

    along: Axis
    parent: Axis | None
    """The plate in whose members the chain restarts, if it is ragged."""
    unknowns: tuple[Unknown, ...]
    """The block's variables that have a value at each step."""
    lagged: Mapping[str, str]
    """The name of each one's previous value, and of the one before that, as far back as its order."""

    @staticmethod
    def of(unknowns: tuple[Unknown, ...], joint: LogJoint, sizes: Sizes) -> Timeline | None:
        """The steps of the longest chain among these variables, if there is one."""
        graph = joint.graph
        plates = [graph[unknown.name].plates[-1] for unknown in unknowns if graph[unknown.name].first]
        if not plates:
            return None
        along, prefix = Axis(max(plates, key=sizes.__getitem__)), "previous "
        if along.plate in joint.weighted:
            raise ModelError(
                f"A chain runs along {along.plate!r}, so a step cannot be repeated: only whole sequences take "
                "`weights=`. Give them for a plate around the chain."
            )
        while any(name.startswith(prefix) for name in graph.variables):
            prefix += "_"
        stepping, parent = tuple(u for u in unknowns if along in u.axes), graph.plates[along.plate].within
        orders = {u.name: graph[u.name].order if graph[u.name].plates[-1:] == (along.plate,) else 1 for u in stepping}
        names = (prefix * lag + name for name, order in orders.items() for lag in range(order))
        return Timeline(along, Axis(parent) if parent else None, stepping, {name: prefix + name for name in names})

    def history(self, name: str) -> list[str]:
        """The names of a variable at each lag, from 0 up."""
        return [name, *self.history(self.lagged[name])] if name in self.lagged else [name]

    @property
    def is_first_order(self) -> bool:
        return len(self.lagged) == len(self.unknowns)

    @property
    def previous_values(self) -> tuple[Unknown, ...]:
        """The earlier values that a step reads. The oldest come last, since no later step reads them."""
        values = (replace(unknown, name=name) for unknown in self.unknowns for name in self.history(unknown.name)[1:])
        return tuple(sorted(values, key=lambda unknown: unknown.name not in self.lagged))

    def renamed(self, atoms: tuple[Expr, ...]) -> tuple[Expr, ...]:
        """x[previous[t]] as (previous x)[t]."""

        def rename(node: Expr) -> Expr:
            if isinstance(node, Ref) and node.role == "value" and node.name in self.lagged:
                while node.name in self.lagged and any(map(self._is_previous, node.at)):
                    node = Ref(
                        self.lagged[node.name], tuple(a.children[0] if self._is_previous(a) else a for a in node.at)
                    )
            return node

        return tuple(transform(atom, rename) for atom in atoms)

    def _is_previous(self, at: Expr) -> bool:
        return isinstance(at, Ref) and (at.name, at.role) == (self.along.plate, "previous")

    def stepping(self, atoms: tuple[Expr, ...]) -> tuple[Expr, ...]:
        """The atoms, among some renamed ones, that read a value at a step."""
        return reading(atoms, {*self.lagged, *self.lagged.values()})

    def in_one_step(self, occurrences: list[Occurrence]) -> list[Occurrence] | Refusal | None:
        """The occurrences with previous values renamed. `None` if q is split between the steps, and so is no chain."""
        renamed = [replace(found, atoms=self.renamed(found.atoms)) for found in occurrences]
        named, reads = by_name(self.unknowns + self.previous_values), []
        for found, atoms in zip(occurrences, (self.stepping(found.atoms) for found in renamed), strict=True):
            read = [subscripts(atom, named) for atom in atoms]
            if len({at[self.along] for _, at in read}) > 1:
                return CoupledMembers("it couples steps of a chain that need not be neighbours", found)
            reads.append({"previous" if unknown.name in self.lagged.values() else "own" for unknown, _ in read})
        return None if {"previous"} in reads and {"own", "previous"} not in reads else renamed

    def batch_axes(self, of_step: tuple[Axis, ...]) -> tuple[Axis, ...]:
        """A block's batch axes, given those of its step. Sequences are independent if their steps were."""
        restarts = (self.parent,) if self.parent and self.along in of_step else ()
        return (*(axis for axis in of_step if axis != self.along), *restarts)

    def gate(self, row: Expr) -> Expr:
        """1 where a row has a previous one."""
        return 1 - Ref(self.along.plate, (row,), "first")


@dataclass(frozen=True)
class ChainBlock(Block, Generic[Step]):
    """Unknowns whose factor is a Markov chain along a plate: q(z) = ∏_t q(z_t | earlier steps)."""

    timeline: Timeline
    step: Step
    """The block's variables and their previous values, as if the steps were unrelated."""

    @property
    def anchored(self) -> frozenset[str]:
        return self.step.anchored.intersection(self.variables)

    def slot(self, atoms: tuple[Expr, ...]) -> ExpectedStatistic:
        return replace(self.step.slot(self.timeline.renamed(atoms)), block=self.name)

    def axes(self, statistic: Statistic) -> tuple[Axis, ...]:
        return self.step.axes(statistic)

    def implied(self, slot: ExpectedStatistic) -> tuple[Expr, ...]:
        """A statistic of a previous value is 0 at a first step."""
        if set(slot.statistic).isdisjoint(self.timeline.lagged.values()):
            return ()
        return tuple(map(self.timeline.gate, self._rows(slot)))

    def members(self, slot: ExpectedStatistic) -> list[Expr]:
        rows = self._rows(slot) if self.timeline.parent in self.batch_axes else []
        return [*super().members(slot), *(Ref(self.timeline.along.plate, (row,), "parent") for row in rows)]

    def _rows(self, slot: ExpectedStatistic) -> list[Expr]:
        """The slot's subscript along the chain, unless it is the border's."""
        return [at for axis, at in zip(self.axes(slot.statistic), slot.at, strict=True) if axis == self.timeline.along]

    def sequences(self, data: Environment) -> Sequences:
        plate, parent = self.timeline.along.plate, self.timeline.parent
        previous = np.array(data.array(Ref(plate, role="previous")), np.intp)
        if parent is None or parent not in self.batch_axes:
            return Sequences(previous)
        return Sequences(previous, data.array(Ref(plate, role="parent")), data.size(parent.plate))

    def covariance_within(self, a: Entry, b: Entry, q: FactorReader) -> list[Term] | None:
        """One step's block has the covariances within a step, and those with the variables that take no steps."""
        steps = {at[self.timeline.along] for at in map(self.subscripts_of, (a, b)) if self.timeline.along in at}
        return self.step.covariance(a, b, q) if len(steps) < 2 else None

    def stored_layout(self) -> StoredLayout:
        return super().stored_layout() | {"step": self.step.stored_layout()}

    def with_layout(self, stored: StoredLayout) -> Self:
        return replace(super().with_layout(stored), step=self.step.with_layout(stored["step"]))
