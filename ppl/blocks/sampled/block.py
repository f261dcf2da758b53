"""The blocks of a Gibbs sampler: a draw from a conjugate conditional, or else a Hamiltonian move."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from ppl.blocks.base.block import Block, Cost, Refusal, Sizes, volume
from ppl.blocks.base.patterns import patterns_of
from ppl.blocks.point.block import PointBlock
from ppl.blocks.point_mass.block import PointMassBlock
from ppl.blocks.sampled.factor import AtDraw, AtPosition
from ppl.conjugacy.log_joint import LogJoint, weights_of
from ppl.conjugacy.markov_blanket import Occurrence
from ppl.conjugacy.unknown import Unknown
from ppl.distributions import BetaSticks
from ppl.ir.bindings import Environment
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import ONE, Axis, Expr, mul
from ppl.ir.rewrite import walk


@dataclass(frozen=True)
class SampledBlock(PointMassBlock):
    """A point mass at a draw from the complete conditional, which the `inner` block gives."""

    repeats: Expr = ONE
    """Each member's weight: the number of identical members that it stands for."""

    tag = "Drawn"
    transient = False

    @classmethod
    def match(
        cls, unknowns: tuple[Unknown, ...], occurrences: list[Occurrence], joint: LogJoint, sizes: Sizes
    ) -> Self | Refusal | None:
        block = super().match(unknowns, occurrences, joint, sizes)
        if block is None or isinstance(block, Refusal) or not block.inner.is_enumerated:
            return block
        return replace(block, repeats=mul(*weights_of(block.batch_axes, joint.graph, joint.weighted)))

    @staticmethod
    def takes(unknown: Unknown) -> bool:
        return unknown.is_drawn

    @property
    def family(self) -> str:
        return self.inner.family

    @property
    def conditional(self) -> Block:
        return self.inner

    @property
    def repeats_drawn(self) -> Expr:
        return self.repeats

    def prepare(self, data: Environment) -> AtDraw:
        repeats = np.maximum(evaluate(self.repeats, self.batch_axes, data), 1).astype(np.int64)
        layout = self.layout(data)
        sequences = self.shape(data)[len(layout["shape"]) :]
        return AtDraw(**layout, repeats=repeats if (repeats > 1).any() else None, sequences=sequences)


@dataclass(frozen=True)
class HamiltonianBlock(PointBlock):
    """Continuous variables whose complete conditional is in no family. The sampler moves them between its sweeps."""

    tag = "Slice"
    presenter = "ppl.blocks.sampled.equations:HamiltonianPresenter"

    @classmethod
    def match(
        cls, unknowns: tuple[Unknown, ...], occurrences: list[Occurrence], joint: LogJoint, sizes: Sizes
    ) -> Self | Refusal | None:
        if not all(unknown.is_drawn and not unknown.support.discrete for unknown in unknowns):
            return None
        if any(unknown.prior and BetaSticks in unknown.prior.posteriors() for unknown in unknowns):
            return Refusal("sticks can be drawn only from a conjugate conditional")
        statistics = patterns_of(unknowns, occurrences, joint)
        return statistics if isinstance(statistics, Refusal) else cls(unknowns, (), statistics, None, {})

    @property
    def family(self) -> str:
        return "Hamiltonian"

    def joins(self, parts: tuple[Block, ...], occurrences: list[Occurrence], joint: LogJoint) -> Refusal:
        return Refusal("no family has their statistics together")

    def cost(self, sizes: Sizes) -> Cost:
        """A move takes some tens of gradients, each a few passes over the block's statistics."""
        inner = ({node for node in walk(pattern) if isinstance(node, Axis)} for pattern, _ in self.statistics.values())
        entries = sum(volume(axes, sizes) for _, axes in self.statistics.values())
        return Cost(100 * sum(volume(axes, sizes) for axes in inner), 16 * entries)

    def prepare(self, data: Environment) -> AtPosition:
        point = super().prepare(data)
        return AtPosition(**{field.name: getattr(point, field.name) for field in fields(point) if field.init})
