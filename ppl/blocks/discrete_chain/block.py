"""Discrete variables that depend on their previous values, as in a hidden Markov model."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Self

from ppl.blocks.base.block import Block, Cost, CoupledMembers, Refusal, Sizes, volume
from ppl.blocks.base.chain import ChainBlock, Timeline
from ppl.blocks.discrete_chain.branched import BranchedChainFactor
from ppl.blocks.discrete_chain.factor import DiscreteChainFactor
from ppl.blocks.enumerated.block import EnumeratedBlock
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.markov_blanket import Occurrence
from ppl.conjugacy.unknown import Unknown, states_of
from ppl.ir.bindings import Environment
from ppl.ir.nodes import Axis, Expr, Ref


@dataclass(frozen=True)
class DiscreteChainBlock(ChainBlock[EnumeratedBlock]):
    """Several variables on the same plates make one chain, whose state is all of theirs."""

    varies: bool
    """Whether each step needs its own table of transitions."""
    carried: tuple[str, ...]
    """The transitions read these variables. The others are summed out within each step."""

    tag = "DiscreteChain"
    presenter = "ppl.blocks.discrete_chain.equations:DiscreteChainPresenter"

    @classmethod
    def match(
        cls, unknowns: tuple[Unknown, ...], occurrences: list[Occurrence], joint: LogJoint, sizes: Sizes
    ) -> Self | Refusal | None:
        timeline = Timeline.of(unknowns, joint, sizes)
        if timeline is None or not all(unknown.is_selector for unknown in unknowns):
            return None
        renamed = timeline.in_one_step(occurrences)
        if renamed is not None and not timeline.is_first_order:
            return CoupledMembers("it couples steps of a discrete chain that are not neighbours", occurrences[0])
        if not isinstance(renamed, list):
            return renamed
        step = EnumeratedBlock.match(unknowns + timeline.previous_values, renamed, joint, sizes)
        if not isinstance(step, EnumeratedBlock):
            return step
        moves = [found for found in occurrences if timeline.renamed(found.atoms) != found.atoms]
        varies = any(_varies(atom, timeline, joint) for move in moves for atom in move.term.without(move.atoms).atoms)
        read = {name for move in moves for atom in move.atoms for name in atom.names}
        carried = tuple(unknown.name for unknown in unknowns if unknown.name in read or not read)
        return cls(unknowns, timeline.batch_axes(step.batch_axes), timeline, step, varies, carried)

    @property
    def family(self) -> str:
        return f"{'Categorical' if any(unknown.states for unknown in self.unknowns) else 'Bernoulli'} chain"

    def joins(
        self, parts: tuple[Block, ...], occurrences: list[Occurrence], joint: LogJoint
    ) -> tuple[int, str] | Refusal:
        return 2, "they are discrete, on the same plates, and their joint states form one chain"

    def _states(self, names: Iterable[str], sizes: Sizes) -> float:
        return volume((Axis(states_of(self.unknown(name))) for name in names), sizes)

    def cost(self, sizes: Sizes) -> Cost:
        rows, states = volume(self.step.batch_axes, sizes), self._states(self.variables, sizes)
        moves = self._states(self.carried, sizes) ** 2
        return Cost(
            rows * (30 * states + (30 if self.varies else 6) * moves), rows * (40 * states + 24 * moves * self.varies)
        )

    def least_numbers(self, sizes: Sizes) -> float:
        return self._states(self.carried, sizes) ** 2 + self._states(self.variables, sizes) * volume(
            self.step.batch_axes, sizes
        )

    def prepare(self, data: Environment) -> DiscreteChainFactor:
        *crossed, _ = self.step.plates
        is_branched = len(self.carried) < len(self.unknowns)
        return (partial(BranchedChainFactor, carried=self.carried) if is_branched else DiscreteChainFactor)(
            batch_axes=tuple(crossed),
            shape=tuple(map(data.size, crossed)),
            sequences=self.sequences(data),
            states={unknown.name: data.size(states_of(unknown)) for unknown in self.unknowns},
            lagged=self.timeline.lagged,
            binary=frozenset(unknown.name for unknown in self.unknowns if unknown.states is None),
        )


def _varies(atom: Expr, timeline: Timeline, joint: LogJoint) -> bool:
    """Whether a factor of a transition differs between steps. Unused steps lose their weights: they are summed out."""
    if isinstance(atom, Ref) and atom.role == "weight" and atom.name not in joint.weighted:
        return False
    return any(axis.plate == timeline.along.plate and atom != timeline.gate(axis) for axis in atom.axes)
