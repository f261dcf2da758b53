"""The blocks of a Gibbs sampler: a draw from a conjugate conditional, or else a slice step."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from ppl.blocks.base.block import Block, Cost, Refusal, Sizes, volume
from ppl.blocks.base.patterns import patterns_of
from ppl.blocks.point.block import PointBlock
from ppl.blocks.point_mass.block import PointMassBlock
from ppl.blocks.sampled.factor import AtDraw
from ppl.blocks.sampled.slice_factor import Conditional, Rows, SliceFactor
from ppl.conjugacy.log_joint import LogJoint, weights_of
from ppl.conjugacy.markov_blanket import Occurrence
from ppl.conjugacy.unknown import Unknown
from ppl.distributions import BetaSticks
from ppl.ir.bindings import Environment
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import ONE, Axis, ExpectedStatistic, Expr, Ref, add, mul, total
from ppl.ir.rewrite import walk
from ppl.ir.statistics import Statistic


@dataclass(frozen=True)
class SampledBlock(PointMassBlock):
    repeats: Expr = ONE
    """How many members each copy stands for."""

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
class SliceBlock(PointBlock):
    """Its statistics are whatever functions of it the log joint holds, and the step needs only to evaluate them."""

    tag = "Slice"
    presenter = "ppl.blocks.sampled.equations:SlicePresenter"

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
        return "Slice"

    def joins(self, parts: tuple[Block, ...], occurrences: list[Occurrence], joint: LogJoint) -> Refusal:
        return Refusal("no family has their statistics together")

    def cost(self, sizes: Sizes) -> Cost:
        """Each entry of a copy takes about six evaluations of all the variable's statistics."""
        flops = 0.0
        for unknown in self.unknowns:
            reads, independent = self._reads(unknown)
            entries = volume((axis for position, axis in enumerate(unknown.axes) if position not in independent), sizes)
            inner = ({node for node in walk(term) if isinstance(node, Axis)} for term in reads)
            flops += 60 * entries * sum(volume(axes, sizes) for axes in inner)
        return Cost(flops, 16 * sum(volume(axes, sizes) for _, axes in self.statistics.values()))

    def prepare(self, data: Environment) -> SliceFactor:
        point = super().prepare(data)
        layout = {field.name: getattr(point, field.name) for field in fields(point) if field.init}
        conditionals = {u.name: self._conditional(u, data) for u in self.unknowns}
        return SliceFactor(**layout, conditionals=conditionals, flat=self.improper)

    def _reads(self, unknown: Unknown) -> tuple[dict[Expr, set[tuple[Expr, ...]]], tuple[int, ...]]:
        """The subscripts at which each term reads a variable, and the axes on which every term reads one member."""
        reads = {
            ExpectedStatistic("", Statistic(key), axes) * pattern: {
                node.at
                for node in walk(pattern)
                if isinstance(node, Ref) and node.role == "value" and node.name == unknown.name
            }
            for key, (pattern, axes) in self.statistics.items()
            if unknown.name in pattern.names
        }
        independent = tuple(
            position
            for position in range(len(unknown.batch_axes))
            if all(_reads_one({at[position] for at in places}, term) for term, places in reads.items())
        )
        return reads, independent

    def _conditional(self, unknown: Unknown, data: Environment) -> Conditional:
        reads, independent = self._reads(unknown)
        groups: dict[tuple[Expr, ...], list[Expr]] = defaultdict(list)
        for term, places in reads.items():
            groups[tuple(min(places)[position] for position in independent)].append(term)
        shape, rows = [data.size(unknown.axes[position].plate) for position in independent], []
        for owner, terms in groups.items():
            axes = tuple(sorted(frozenset[Axis]().union(*(at.axes for at in owner))))
            codes = [evaluate(at, axes, data).astype(np.intp).ravel() for at in owner]
            density = add(*(total(term, sorted(term.axes - {*axes})) for term in terms))
            rows.append(Rows(density, axes, np.ravel_multi_index(codes, shape) if codes else np.zeros(1, np.intp)))
        return Conditional(independent, rows)


def _reads_one(subscripts: set[Expr], term: Expr) -> bool:
    return len(subscripts) == 1 and min(subscripts).axes <= term.axes
