"""Gaussians that depend on their previous values, as in a state-space model."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from ppl.blocks.base.algebra import Entry, FactorReader, Site
from ppl.blocks.base.block import Block, Cost, Refusal, Sizes
from ppl.blocks.base.chain import ChainBlock, Timeline
from ppl.blocks.base.factor import Factor
from ppl.blocks.gaussian.block import GaussianBlock
from ppl.blocks.gaussian_chain.constraints import Constraints
from ppl.blocks.gaussian_chain.factor import GaussianChainFactor
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.markov_blanket import Occurrence
from ppl.conjugacy.terms import Term
from ppl.conjugacy.unknown import Unknown
from ppl.errors import DataError
from ppl.graph.model import steps_back
from ppl.ir.bindings import Environment
from ppl.ir.nodes import Expr, Ref
from ppl.ir.statistics import Statistic
from ppl.numerics.arrays import Array


@dataclass(frozen=True)
class GaussianChainBlock(ChainBlock[GaussianBlock]):
    """The variables that have a value at each step make one state. Any others are a dense border."""

    flat: bool
    """Whether a prior is improper."""
    constraints: Constraints | None = None

    tag = "GaussianChain"
    presenter = "ppl.blocks.gaussian_chain.equations:GaussianChainPresenter"
    takes_points = True

    @classmethod
    def match(
        cls, unknowns: tuple[Unknown, ...], occurrences: list[Occurrence], joint: LogJoint, sizes: Sizes
    ) -> Self | Refusal | None:
        timeline = Timeline.of(unknowns, joint, sizes)
        if timeline is None or not all(unknown.is_real for unknown in unknowns):
            return None
        if any(unknown.is_point for unknown in timeline.unknowns):
            return Refusal("a point estimate for each step cannot join a chain")
        renamed = timeline.in_one_step(occurrences)
        if not isinstance(renamed, list):
            return renamed
        step = GaussianBlock.match(unknowns + timeline.previous_values, renamed, joint, sizes)
        if not isinstance(step, GaussianBlock):
            return step
        # Chains that only the border ties together are eliminated end to end, as if they were ragged sequences.
        stepping = timeline.unknowns + timeline.previous_values
        alone = [replace(found, atoms=timeline.stepping(found.atoms)) for found in renamed]
        unbordered = GaussianBlock.match(stepping, alone, joint, sizes)
        assert isinstance(unbordered, GaussianBlock)
        batch_axes = tuple(axis for axis in step.batch_axes if axis != timeline.along)
        crossed = tuple(axis for axis in unbordered.batch_axes if axis not in (*batch_axes, timeline.along))
        flat = not all(prior.is_proper for unknown in unknowns for prior in joint.graph[unknown.name].distributions)
        arrow = replace(step, batch_axes=batch_axes, eliminated=timeline.along, crossed=crossed)
        chains = (unknown for unknown in timeline.unknowns if unknown.name in joint.constraints)
        fixed = tuple((chain, timeline.renamed((joint.constraints[chain.name],))[0]) for chain in chains)
        read = frozenset[str]().union(*(residual.names for _, residual in fixed))
        others = tuple(u for name, u in joint.unknowns.items() if name in read and u not in unknowns)
        constraints = Constraints(fixed, others) if fixed else None
        return cls(unknowns, timeline.batch_axes(step.batch_axes), timeline, arrow, flat, constraints)

    def keeps_constraints(self, name: str) -> bool:
        return name in self.timeline.lagged

    def covariance_within(self, a: Entry, b: Entry, q: FactorReader) -> list[Term] | None:
        """A step's window also has the covariances with earlier values, as far back as each variable's order."""
        along, rows = self.timeline.along, [self.subscripts_of(each).get(self.timeline.along) for each in (a, b)]
        for (later, earlier), (row, other) in (((a, b), rows), ((b, a), rows[::-1])):
            for lag, name in enumerate(self.timeline.history(earlier.name)) if row and other and row != other else ():
                if row and other == steps_back(row, lag, along.plate):
                    at = tuple(row if axis == along else at for axis, at in self.subscripts_of(earlier).items())
                    return self.step.covariance(later, Entry(Ref(name, at)), q)
        return super().covariance_within(a, b, q)

    @property
    def family(self) -> str:
        return "Gaussian chain"

    def joins(
        self, parts: tuple[Block, ...], occurrences: list[Occurrence], joint: LogJoint
    ) -> tuple[int, str] | Refusal:
        return replace(self.step, batch_axes=self.batch_axes).joins(parts, occurrences, joint)

    def cost(self, sizes: Sizes) -> Cost:
        return self.step.cost(sizes)

    def has_site(self, kept: Collection[str]) -> bool:
        """The border is Gaussian once the chains are integrated out."""
        return self.timeline.lagged.keys().isdisjoint(kept) and self.batch_axes == self.step.batch_axes

    def site_term(self, statistic: Statistic, coefficient: Ref, anchors: Mapping[str, str]) -> Expr:
        return self.step.site_term(statistic, coefficient, anchors)

    def marginal_site(self, factor: Factor, kept: Collection[str], site: Site, prior: Site) -> tuple[Site, Array]:
        return self.step.marginal_site(factor, kept, site, prior)

    def prepare(self, data: Environment) -> GaussianChainFactor:
        step = self.step.prepare(data)
        blank = GaussianChainFactor(
            batch_axes=step.batch_axes,
            shape=step.shape,
            layout=step.layout,
            flat=self.flat,
            sequences=self.sequences(data).repeated(math.prod(data.size(axis.plate) for axis in self.step.crossed)),
            lagged=self.timeline.lagged,
        )
        with suppress(DataError):  # a fit that was saved without its rows is read, and never updated
            return blank.having(constraints=self.constraints.coefficients(blank, data)) if self.constraints else blank
        return blank
