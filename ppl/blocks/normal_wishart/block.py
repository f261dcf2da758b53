"""Gaussians with a precision that multiplies every term they are in. It may be declared as its inverse, or a root."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ppl.blocks.base.algebra import Entry, ExponentialFamily, FactorReader, Site
from ppl.blocks.base.block import Block, Cost, CoupledMembers, Refusal, Sizes, by_name, subscripts
from ppl.blocks.base.factor import Factor
from ppl.blocks.base.layout import StoredLayout, read_optional_axis, write_axes
from ppl.blocks.family.block import FamilyBlock
from ppl.blocks.gaussian.block import GaussianBlock, label
from ppl.blocks.gaussian.sites import entries_for_each_member, marginalised_site
from ppl.blocks.normal_wishart.factor import NormalWishartFactor
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.markov_blanket import Occurrence, reading, restricted
from ppl.conjugacy.terms import Term
from ppl.conjugacy.unknown import Unknown
from ppl.distributions import ScaleFamily
from ppl.ir.bindings import Environment
from ppl.ir.matrices import inverse
from ppl.ir.nodes import ZERO, Axis, Expr, Ref, mul
from ppl.ir.rewrite import fresh_axis, substitute
from ppl.ir.statistics import ENTROPY, Statistic
from ppl.ir.variational import ExpectedStatistic
from ppl.numerics.arrays import Array


@dataclass(frozen=True)
class NormalWishartBlock(Block):
    """Gaussians and their precision, with q(x, Λ) = q(Λ) N(x | m, (βΛ)⁻¹) and a Gamma or Wishart q(Λ)."""

    scale: FamilyBlock
    unit: GaussianBlock
    """The Gaussians at a precision of 1."""
    event: Axis | None
    """The Gaussians' axis along which a matrix precision acts."""

    tag = "Scaled"
    presenter = "ppl.blocks.normal_wishart.equations:NormalWishartPresenter"

    @classmethod
    def match(
        cls, unknowns: tuple[Unknown, ...], occurrences: list[Occurrence], joint: LogJoint, sizes: Sizes
    ) -> Self | Refusal | None:
        real, other = (tuple(unknown for unknown in unknowns if unknown.is_real is kind) for kind in (True, False))
        gaussians = by_name(real)
        if len(other) != 1 or not real:
            return None
        if any(joint.graph[unknown.name].first for unknown in real):
            return Refusal("a chain keeps a block of its own, whose cost is linear in its length")
        (precision,) = other
        scale = FamilyBlock.match(other, restricted(occurrences, other), joint, sizes)
        if not isinstance(scale, FamilyBlock) or not issubclass(scale.kind, ScaleFamily):
            return None
        stripped = []
        for found in (found for found in occurrences if reading(found.atoms, gaussians.keys())):
            atoms = _at_unit_precision(found.atoms, scale)
            if atoms is None or not _scales(found, scale, gaussians):
                return Refusal(f"{precision.name!r} does not scale every term of the Gaussian", found)
            stripped.append(replace(found, atoms=atoms))
        unit = GaussianBlock.match(real, stripped, joint, sizes)
        if not isinstance(unit, GaussianBlock):
            return unit
        event = precision.axes[len(precision.batch_axes)] if precision.support.rank else None
        if not {*precision.batch_axes, *([event] if event else [])} <= set(unit.batch_axes):
            return CoupledMembers(f"the Gaussian is coupled along a plate that {precision.name!r} varies with")
        unit = replace(unit, batch_axes=tuple(dict.fromkeys((*precision.batch_axes, *unit.batch_axes))))
        return cls(unknowns, precision.batch_axes, scale, unit, event)

    @property
    def family(self) -> str:
        return f"Normal-{self.scale.family}"

    @property
    def power(self) -> int:
        """The power of the declared variable that is the precision."""
        return self._scale_family.power

    @property
    def anchored(self) -> frozenset[str]:
        return self.unit.anchored

    def joins(
        self, parts: tuple[Block, ...], occurrences: list[Occurrence], joint: LogJoint
    ) -> tuple[int, str] | Refusal:
        return 4, f"{self.scale.variables[0]!r} scales every term of the Gaussian"

    def cost(self, sizes: Sizes) -> Cost:
        return self.unit.cost(sizes)

    def slot(self, atoms: tuple[Expr, ...]) -> ExpectedStatistic:
        if not reading(atoms, self.anchored):
            return replace(self.scale.slot(atoms), block=self.name)
        return replace(self.unit.slot(_at_unit_precision(atoms, self.scale) or atoms), block=self.name)

    def axes(self, statistic: Statistic) -> tuple[Axis, ...]:
        return (self.scale if statistic.name in self.scale.statistics else self.unit).axes(statistic)

    def prepare(self, data: Environment) -> NormalWishartFactor:
        return NormalWishartFactor(
            batch_axes=tuple(map(label, self.batch_axes)),
            shape=self.shape(data),
            blanks={"scale": self.scale.prepare(data), "unit": self.unit.prepare(data)},
            event=label(self.event) if self.event else None,
        )

    @property
    def _scale_family(self) -> type[ScaleFamily]:
        assert issubclass(self.scale.kind, ScaleFamily)
        return self.scale.kind

    def covariance_within(self, a: Entry, b: Entry, q: FactorReader) -> list[Term] | None:
        """Two Gaussian entries have their covariance at a precision of 1, times the mean of the precision's inverse."""
        if not {a.name, b.name} <= self.anchored:
            return super().covariance_within(a, b, q)
        left, right, (scale,) = self.subscripts_of(a), self.subscripts_of(b), self.scale.unknowns
        member = {axis: left[axis] for axis in self.batch_axes}
        if self.event:
            row, column = scale.axes[-2:]
            matrix = inverse(scale.ref, row, column) if self.power > 0 else scale.ref
            variance = substitute(matrix, member | {row: left[self.event], column: right[self.event]})
            b = b.moved(tuple((right | {self.event: left[self.event]}).values()))
        else:
            variance = substitute(scale.ref, member) ** -self.power
        return [Term.of(q.mean(variance)) * term for term in self.unit.covariance(a, b, q) or ()]

    def exponential_family(self, name: str) -> ExponentialFamily | None:
        return None if name in self.anchored else self.scale.exponential_family(name)

    def scale_of(self, name: str) -> str | None:
        return self.scale.variables[0] if name in self.anchored else None

    def has_site(self, kept: Collection[str]) -> bool:
        return True

    def site_term(self, statistic: Statistic, coefficient: Ref, anchors: Mapping[str, str]) -> Expr:
        if statistic.name in self.scale.statistics:
            return self.scale.site_term(statistic, coefficient, anchors)
        *first, last = self.unit.deviations(statistic, anchors)
        precision = self.scale.statistics[self._scale_family.precision_key]
        if self.event is None:
            return mul(coefficient, precision, *first, last)
        # A matrix acts between two entries, and the coefficient of a product is the same for all.
        other = fresh_axis(self.event.plate, coefficient.axes)
        common = substitute(coefficient, {self.event: ZERO}) if first else coefficient
        matrix = substitute(precision, {self.scale.unknowns[0].axes[-1]: other})
        return mul(common, matrix, *first, substitute(last, {self.event: other}))

    def marginal_site(self, factor: Factor, kept: Collection[str], site: Site, prior: Site) -> tuple[Site, Array]:
        """Each Gaussian vector that is integrated out takes half a power of the precision with it."""
        assert isinstance(factor, NormalWishartFactor)
        staying = [name for name in self.unit.variables if name in kept]
        going = [name for name in self.unit.variables if name not in kept]
        site, entropy = marginalised_site(factor.unit, staying, site, prior)
        members = math.prod(factor.unit.shape) / math.prod(factor.shape) / factor.scale.event

        def power_of(names: list[str]) -> float:
            return self.power * members * sum(entries_for_each_member(factor.unit, name) for name in names) / 2

        log = Statistic(self._scale_family.log_key)
        site[log] = site.get(log, 0.0) - np.full(factor.shape, power_of(going))
        given_scale = entropy.reshape(*factor.shape, -1).sum(-1) - power_of(staying) * factor.expect(log)
        return site, given_scale + factor.scale.expect(ENTROPY)

    def stored_layout(self) -> StoredLayout:
        return super().stored_layout() | {
            "scale": self.scale.stored_layout(),
            "unit": self.unit.stored_layout(),
            "event": write_axes(self.event),
        }

    def with_layout(self, stored: StoredLayout) -> Self:
        return replace(
            super().with_layout(stored),
            scale=self.scale.with_layout(stored["scale"]),
            unit=self.unit.with_layout(stored["unit"]),
            event=read_optional_axis(stored["event"]),
        )


def _at_unit_precision(atoms: tuple[Expr, ...], scale: FamilyBlock) -> tuple[Expr, ...] | None:
    """The Gaussian atoms with the precision set to the identity, if the rest is the statistic that is a precision."""
    assert issubclass(scale.kind, ScaleFamily)
    own = reading(atoms, scale.named.keys())
    precision = scale.find(own)
    if precision is None or precision.statistic != (scale.kind.precision_key,):
        return None
    rest = tuple(atom for atom in atoms if atom not in own)
    if not scale.kind.support.rank:
        return rest
    row, column = precision.at[-2:]
    swap = {column: row} if any(column in atom.axes for atom in rest) else {row: column}
    return tuple(substitute(atom, swap) for atom in rest)


def _scales(found: Occurrence, scale: FamilyBlock, real: Mapping[str, Unknown]) -> bool:
    """Whether each Gaussian meets its own member of the precision, and nothing else along a matrix's axes."""
    (precision,) = scale.unknowns
    own = dict(zip(precision.axes, scale.slot(reading(found.atoms, {precision.name})).at, strict=True))
    gaussians = [subscripts(atom, real)[1] for atom in found.atoms if precision.name not in atom.names]
    if any(at.get(axis) != own[axis] for at in gaussians for axis in precision.batch_axes):
        return False
    if not precision.support.rank:
        return True
    row, column = precision.axes[-2:]
    along, matrix = [at.get(row) for at in gaussians], {own[row], own[column]}
    if len(matrix) < 2 or not all(isinstance(axis, Axis) for axis in matrix) or not set(along) <= matrix:
        return False
    # Each axis that a Gaussian takes from the matrix must meet nothing else.
    coefficient = found.term.without(found.atoms).atoms
    return len(set(along)) == len(along) and not any(axis in atom.axes for axis in along for atom in coefficient)
