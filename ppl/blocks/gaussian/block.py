"""Real variables in which the log joint is quadratic."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ppl.blocks.base.affine import BeginChanges
from ppl.blocks.base.algebra import Entry, FactorReader, Site
from ppl.blocks.base.block import Block, Cost, Refusal, Sizes, by_name, subscripts, volume
from ppl.blocks.base.factor import Factor
from ppl.blocks.base.layout import StoredLayout, read_axes, read_optional_axis, write_axes
from ppl.blocks.gaussian.affine import Affine
from ppl.blocks.gaussian.factor import GaussianFactor, RegressionOn
from ppl.blocks.gaussian.layout import Layout
from ppl.blocks.gaussian.packed import PackedGaussianFactor
from ppl.blocks.gaussian.scalar import ScalarGaussianFactor
from ppl.blocks.gaussian.sites import marginalised_site, restricted_site
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.markov_blanket import Occurrence
from ppl.conjugacy.terms import Term
from ppl.conjugacy.unknown import Unknown
from ppl.errors import listed
from ppl.ir.bindings import Environment
from ppl.ir.cached import cached
from ppl.ir.nodes import Axis, Expr, Ref, mul, same
from ppl.ir.rewrite import fresh_axes
from ppl.ir.statistics import DeviationOf, ProductOfDeviations, Statistic, ValueOf
from ppl.ir.variational import Deviation, ExpectedStatistic, Residual
from ppl.numerics.arrays import Array
from ppl.numerics.linalg import LARGEST_FOR_KERNEL
from ppl.thresholds import thresholds


@dataclass(frozen=True)
class GaussianBlock(Block):
    """Real unknowns with log q(x) = h'x - x'Λx / 2 + const, so that q(x) = N(Λ⁻¹h, Λ⁻¹) for each member."""

    eliminated: Axis | None = None
    """The axis along which the precision is block diagonal, apart from the variables that lack it."""
    crossed: tuple[Axis, ...] = ()
    """Further axes of the variables that have it, along which the same holds."""

    tag = "Gaussian"
    presenter = "ppl.blocks.gaussian.equations:GaussianPresenter"
    takes_points = True

    @classmethod
    def match(
        cls, unknowns: tuple[Unknown, ...], occurrences: list[Occurrence], joint: LogJoint, sizes: Sizes
    ) -> Self | Refusal | None:
        if not all(unknown.is_real for unknown in unknowns):
            return None
        named, coupled = by_name(unknowns), set[Axis]()
        for found in occurrences:
            if len(found.atoms) > 2 or not all(isinstance(atom, Ref) for atom in found.atoms):
                reason = "they multiply each other" if len(unknowns) > 1 else "it is neither linear nor quadratic"
                return Refusal(reason, found)
            if len(found.atoms) == 2:
                (_, left), (_, right) = (subscripts(atom, named) for atom in found.atoms)
                coupled |= {axis for axis in left if axis in right and left[axis] != right[axis]}
        axes = dict.fromkeys(axis for unknown in unknowns for axis in unknown.axes)
        batch_axes = tuple(axis for axis in axes if axis not in coupled and all(axis in u.axes for u in unknowns))
        coupled |= {axis for unknown in unknowns if unknown.is_point for axis in unknown.axes}
        dense = cls(unknowns, batch_axes)
        arrows = [replace(dense, eliminated=axis) for axis in axes if axis not in coupled and axis not in batch_axes]
        # Eliminating has overheads that a small matrix does not repay.
        return min([dense, *arrows], key=lambda block: block.flops_each(sizes) + 20_000 * bool(block.eliminated))

    @property
    def changes_of_variables(self) -> BeginChanges:
        return Affine

    def dense_axes(self, name: str) -> list[Axis] | None:
        if self.eliminated or any(unknown.is_point for unknown in self.unknowns):
            return None
        return [axis for axis in self.unknown(name).axes if axis not in self.batch_axes]

    @property
    def family(self) -> str:
        if all(unknown.is_point for unknown in self.unknowns):
            return "Point"
        is_scalar = len(self.unknowns) == 1 and len(self.unknowns[0].axes) == len(self.batch_axes)
        return "Normal" if is_scalar else "MvNormal"

    @cached
    def anchored(self) -> frozenset[str]:
        return frozenset(self.variables)

    def joins(
        self, parts: tuple[Block, ...], occurrences: list[Occurrence], joint: LogJoint
    ) -> tuple[int, str] | Refusal:
        if all(set(part.batch_axes) == set(self.batch_axes) for part in parts):
            return 1, "they are Gaussians that repeat along the same plates and share a term"
        for found in occurrences:
            rest = found.term.without(found.atoms).names
            partners = sorted(name for name in rest if name in joint.unknowns and joint.unknowns[name].is_real)
            if len(found.atoms) == 2 and partners:
                return Refusal(f"they repeat along different plates, and one multiplies {listed(partners)}", found)
        return 3, "they are Gaussians that share a term, and solving them together across plates is affordable"

    def _widths(self, sizes: Sizes) -> tuple[float, float, float]:
        """The number of groups, the width of each, and that of the dense part."""
        widths = [0.0, 0.0]
        for unknown in self.unknowns:
            widths[self.eliminated not in unknown.axes] += volume(self._inner(unknown.name), sizes)
        groups = volume((*self.crossed, self.eliminated), sizes) if self.eliminated else 0
        return groups, widths[0] / (groups or 1), widths[1]

    def flops_each(self, sizes: Sizes) -> float:
        groups, each, dense = self._widths(sizes)
        return groups * each * (each + dense) ** 2 + dense**3

    def cost(self, sizes: Sizes) -> Cost:
        groups, each, dense = self._widths(sizes)
        members = volume(self.batch_axes, sizes)
        return Cost(members * self.flops_each(sizes), 32 * members * (groups * each * (each + dense) + dense**2))

    def _inner(self, name: str) -> list[Axis]:
        return [axis for axis in self.unknown(name).axes if axis not in self.batch_axes]

    def slot(self, atoms: tuple[Expr, ...]) -> ExpectedStatistic:
        if len(atoms) == 1:
            unknown, at = self.subscripts(atoms[0])
            what = DeviationOf if isinstance(atoms[0], Deviation) else ValueOf
            return ExpectedStatistic(self.name, what(unknown.name), tuple(at.values()))
        (x, left), (y, right) = map(self.subscripts, sorted(atoms))
        shared = [axis for axis in self._inner(x.name) if left[axis] == right.get(axis)]
        subscripts = [left[axis] for axis in (*self.batch_axes, *shared)]
        for unknown, at in ((x, left), (y, right)):
            subscripts += [at[axis] for axis in self._inner(unknown.name) if axis not in shared]
        return ExpectedStatistic(self.name, ProductOfDeviations(x.name, y.name, *map(label, shared)), tuple(subscripts))

    def axes(self, statistic: Statistic) -> tuple[Axis, ...]:
        if not isinstance(statistic, ProductOfDeviations):
            return self.unknown(statistic.variable).axes
        shared = [axis for axis in self._inner(statistic.variable) if label(axis) in statistic.shared]
        left, right = ([axis for axis in self._inner(name) if axis not in shared] for name in statistic.variables)
        lead = (*self.batch_axes, *shared, *left)
        return (*lead, *fresh_axes(right, lead).values())

    def prepare(self, data: Environment) -> GaussianFactor:
        layout = Layout(
            {unknown.name: tuple(map(label, unknown.axes)) for unknown in self.unknowns},
            {label(axis): data.size(axis.plate) for name in self.variables for axis in self._inner(name)},
            label(self.eliminated) if self.eliminated else None,
            frozenset(unknown.name for unknown in self.unknowns if unknown.is_point),
            tuple(map(label, self.crossed)),
        )
        flat = any(unknown.prior and not unknown.prior.is_proper for unknown in self.unknowns)
        is_plain = not (self.eliminated or layout.points or flat)
        is_scalar = is_plain and len(self.unknowns) == 1 and self.unknowns[0].axes == self.batch_axes
        is_small = thresholds.narrowest_packed <= layout.widths["C"] <= LARGEST_FOR_KERNEL
        kind = PackedGaussianFactor if is_plain and self.batch_axes and is_small else GaussianFactor
        return (ScalarGaussianFactor if is_scalar else kind)(
            batch_axes=tuple(map(label, self.batch_axes)), shape=self.shape(data), layout=layout, flat=flat
        )

    def covariance_within(self, a: Entry, b: Entry, q: FactorReader) -> list[Term]:
        """The factor holds the covariances within a group. Different groups covary only through the dense part."""
        left, right = self.subscripts_of(a), self.subscripts_of(b)
        grouped = [axis for axis in (*self.crossed, self.eliminated) if axis and axis in left and axis in right]
        if all(left[axis] == right[axis] for axis in grouped):
            return [Term.of(self._pair(ProductOfDeviations, a.ref, b.ref, q))]
        together = Term.of(*(same(left[axis], right[axis]) for axis in grouped))
        own = b.moved(tuple(left[axis] if axis in grouped else at for axis, at in right.items()))
        return [
            *(together * term for term in self.covariance_within(a, own, q)),
            *(Term(-1.0) * together * term for term in self._through_dense(a, own, q)),
            *self._through_dense(a, b, q),
        ]

    def _through_dense(self, a: Entry, b: Entry, q: FactorReader) -> Iterator[Term]:
        """Cov(E[a | c], E[b | c]) is the sum, over the dense entries c, of Cov(a, c) times the slope of b in c."""
        for dense in (unknown for unknown in self.unknowns if self.eliminated not in unknown.axes):
            summed = fresh_axes(self._inner(dense.name), a.ref.axes | b.ref.axes)
            c = Ref(dense.name, tuple(map({**self.subscripts_of(a), **summed}.__getitem__, dense.axes)))
            product = Term.of(-self._pair(ProductOfDeviations, a.ref, c, q), self._pair(RegressionOn, b.ref, c, q))
            yield product.over(summed.values())

    def _pair(self, kind: type[ProductOfDeviations], x: Ref, y: Ref, q: FactorReader) -> Expr:
        slot = self.slot((Deviation(x), Deviation(y)))
        return q.read(kind(*slot.statistic.variables, *slot.statistic.shared), *slot.at)

    def has_site(self, kept: Collection[str]) -> bool:
        return True

    def site_term(self, statistic: Statistic, coefficient: Ref, anchors: Mapping[str, str]) -> Expr:
        return mul(coefficient, *self.deviations(statistic, anchors))

    def deviations(self, statistic: Statistic, anchors: Mapping[str, str]) -> Iterator[Expr]:
        """Yield x - anchor for each variable of a statistic, over the statistic's own axes."""
        (x, *others), axes = statistic.variables, self.axes(statistic)
        own = self.unknown(x).axes
        yield Residual(Ref(x, own) - Ref(anchors[x], own))
        for y in others:
            shared, unshared = axes[: len(self.batch_axes) + len(statistic.shared)], iter(axes[len(own) :])
            at = tuple(axis if axis in shared else next(unshared) for axis in self.unknown(y).axes)
            yield Residual(Ref(y, at) - Ref(anchors[y], at))

    def marginal_site(self, factor: Factor, kept: Collection[str], site: Site, prior: Site) -> tuple[Site, Array]:
        names = [unknown.name for unknown in self.unknowns if unknown.name in kept and not unknown.is_point]
        if len(kept) == len(self.variables):
            return restricted_site(site, names), np.zeros(())
        return marginalised_site(factor, names, site, prior)

    def stored_layout(self) -> StoredLayout:
        return super().stored_layout() | {
            "crossed": write_axes(*self.crossed),
            "eliminated": write_axes(self.eliminated),
        }

    def with_layout(self, stored: StoredLayout) -> Self:
        return replace(
            super().with_layout(stored),
            crossed=read_axes(stored["crossed"]),
            eliminated=read_optional_axis(stored["eliminated"]),
        )


def label(axis: Axis) -> str:
    return axis.plate + "′" * axis.copy
