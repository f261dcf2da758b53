"""Variables that take one value from their conditional: its mode, or a draw.

The conditional is a block of a conjugate kind, so its update is the one that mean field uses. Other blocks read the
value, where they would have read expectations.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ppl.blocks.base.block import Block, Cost, Refusal, Sizes, Wrapper, first_match
from ppl.blocks.conjugate import CONJUGATE
from ppl.blocks.point_mass.factor import AtMode, PointMassFactor
from ppl.conjugacy.colouring import colours_of
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.markov_blanket import Occurrence
from ppl.conjugacy.terms import Term
from ppl.conjugacy.unknown import Unknown
from ppl.ir.bindings import Environment
from ppl.ir.nodes import Axis, Expr, Ref
from ppl.ir.statistics import Statistic, ValueOf
from ppl.ir.variational import ExpectedStatistic


@dataclass(frozen=True)
class PointMassBlock(Wrapper):
    """A point mass at the mode of the factor that the `inner` block would have had."""

    terms: tuple[Term, ...] = field(compare=False, repr=False)
    """The terms that the block is in. They tell which members meet, if it is split."""

    tag = "Settled"
    presenter = "ppl.blocks.point_mass.equations:PointMassPresenter"
    takes_points = True

    @classmethod
    def match(
        cls, unknowns: tuple[Unknown, ...], occurrences: list[Occurrence], joint: LogJoint, sizes: Sizes
    ) -> Self | Refusal | None:
        if not all(map(cls.takes, unknowns)):
            return None
        random = tuple(replace(unknown, is_point=False, is_drawn=False) for unknown in unknowns)
        inner = first_match(CONJUGATE, random, occurrences, joint, sizes)
        if isinstance(inner, Refusal):
            return inner
        terms = tuple(term for _, term in joint.products_of(inner.variables))
        return cls(unknowns, inner.batch_axes, inner, terms)

    @staticmethod
    def takes(unknown: Unknown) -> bool:
        """A Param has no prior to make its conditional a distribution."""
        return unknown.is_point and not unknown.is_drawn and unknown.prior is not None

    @property
    def transient(self) -> bool:  # type: ignore[override]
        return self.inner.transient

    @property
    def family(self) -> str:
        return "Point"

    def slot(self, atoms: tuple[Expr, ...]) -> ExpectedStatistic:
        """An anchor is the value itself, which has no axes but the variable's own."""
        slot = self.inner.slot(atoms)
        return (
            replace(slot, at=self.declared(Ref(slot.statistic.variable, slot.at)).at)
            if self._is_value(slot.statistic)
            else slot
        )

    def axes(self, statistic: Statistic) -> tuple[Axis, ...]:
        return self.unknown(statistic.variable).axes if self._is_value(statistic) else self.inner.axes(statistic)

    def _is_value(self, statistic: Statistic) -> bool:
        return isinstance(statistic, ValueOf) and statistic.variable in self.variables

    def mean(self, atoms: tuple[Expr, ...]) -> list[ExpectedStatistic]:
        return self.inner.mean(atoms)

    def with_own_bounds(self, term: Term) -> Term:
        return self.inner.with_own_bounds(term)

    def rewritten(self, term: Term) -> list[Term]:
        return self.inner.rewritten(term)

    def declared(self, ref: Ref) -> Ref:
        return self.inner.declared(ref)

    def implied(self, slot: ExpectedStatistic) -> tuple[Expr, ...]:
        return self.inner.implied(slot)

    def keeps_constraints(self, name: str) -> bool:
        return self.inner.keeps_constraints(name)

    def members(self, slot: ExpectedStatistic) -> list[Expr]:
        return self.inner.members(slot)

    def cost(self, sizes: Sizes) -> Cost:
        return self.inner.cost(sizes)

    def working_numbers(self, sizes: Sizes) -> float:
        return self.inner.working_numbers(sizes)

    def joins(
        self, parts: tuple[Block, ...], occurrences: list[Occurrence], joint: LogJoint
    ) -> tuple[int, str] | Refusal:
        inner = tuple(part.inner if isinstance(part, PointMassBlock) else part for part in parts)
        return self.inner.joins(inner, occurrences, joint)

    def layout(self, data: Environment) -> dict[str, Any]:
        """The fields of a `PointMassFactor` factor."""
        blank = self.inner.prepare(data)
        return {
            "batch_axes": blank.batch_axes,
            "shape": blank.shape,
            "blank": blank,
            "supports": {unknown.name: unknown.support for unknown in self.unknowns},
            "colours": colours_of(self.unknowns, self.split, self.terms, data),
        }

    def prepare(self, data: Environment) -> PointMassFactor:
        return AtMode(**self.layout(data), transient=self.transient, flat=self.improper)

    @property
    def fixed_points(self) -> tuple[str, ...]:
        return ()

    def has_site(self, kept: Collection[str]) -> bool:
        return len(kept) == len(self.variables) and self.inner.has_site(kept)

    def site_term(self, statistic: Statistic, coefficient: Ref, anchors: Mapping[str, str]) -> Expr:
        return self.inner.site_term(statistic, coefficient, anchors)
