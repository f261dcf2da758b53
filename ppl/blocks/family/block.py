"""One variable whose conditional is in a declared exponential family."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from ppl.blocks.base.algebra import Entry, ExponentialFamily, FactorReader, MarginalMean, MarginalParameter
from ppl.blocks.base.block import Block, Refusal, Sizes
from ppl.blocks.base.layout import StoredLayout
from ppl.blocks.family.factor import FamilyFactor
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.markov_blanket import Occurrence
from ppl.conjugacy.terms import REMEMBERED, Term, canonical_binders
from ppl.conjugacy.unknown import Unknown
from ppl.distributions import FAMILIES, Dirichlet, Family
from ppl.ir.bindings import Environment
from ppl.ir.nodes import Axis, Expr, Ref, same, total
from ppl.ir.rewrite import fresh_axis, substitute
from ppl.ir.statistics import Statistic
from ppl.ir.variational import ExpectedStatistic


@dataclass(frozen=True)
class FamilyBlock(Block):
    """One variable with q(x) = h(x) exp{λ · t(x) - A(λ)}, in the exponential family `kind`."""

    kind: type[Family]
    statistics: Mapping[str, Expr]
    """The sufficient statistics by name, over the variable's own axes, and then the functions in `base_measure`."""
    base_measure: frozenset[str] = frozenset()
    """The functions whose coefficients are fixed. They are in the prior and in q alike, and cancel in the ELBO."""

    tag = "Family"
    presenter = "ppl.blocks.family.equations:FamilyPresenter"

    @classmethod
    def match(
        cls, unknowns: tuple[Unknown, ...], occurrences: list[Occurrence], joint: LogJoint, sizes: Sizes
    ) -> Self | Refusal | None:
        if len(unknowns) > 1:
            return None
        (unknown,), refusal = unknowns, None
        for kind in _candidates(unknown):
            event = unknown.axes[len(unknown.batch_axes) :]
            family = kind({}, event)
            base = family.base_measure(unknown.ref) if isinstance(unknown.prior, kind) else {}
            statistics = {k: joint.expander.normal_form(s) for k, s in (family.statistics(unknown.ref) | base).items()}
            block = cls(unknowns, unknown.batch_axes, kind, statistics, frozenset(base))
            stranger = next((found for found in occurrences if not block._admits(found)), None)
            if stranger is None and (base or not family.base_measure(unknown.ref)):
                return block
            refusal = refusal or Refusal(f"it is not a statistic of the {kind.__name__} family", stranger)
        return refusal

    @property
    def family(self) -> str:
        return self.kind.__name__

    def find(self, atoms: tuple[Expr, ...]) -> ExpectedStatistic | None:
        if len(set(atoms)) == 1:
            for key, statistic in self.statistics.items():
                if (at := _subscripts(statistic, atoms[0] ** len(atoms))) is not None:
                    return ExpectedStatistic(
                        self.name, Statistic(key), tuple(at[axis] for axis in self.axes(Statistic(key)))
                    )
        return None

    def _admits(self, found: Occurrence) -> bool:
        """Whether a term is linear in a sufficient statistic, or is the prior's own base measure."""
        slot = self.find(found.atoms)
        return slot is not None and (slot.statistic.name not in self.base_measure or found.source in self.variables)

    def slot(self, atoms: tuple[Expr, ...]) -> ExpectedStatistic:
        slot = self.find(atoms)
        assert slot is not None
        return slot

    def axes(self, statistic: Statistic) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.unknowns[0].axes if axis in self.statistics[statistic.name].axes)

    def prepare(self, data: Environment) -> FamilyFactor:
        (unknown,) = self.unknowns
        event = data.size(unknown.axes[-1].plate) if unknown.support.rank else 1
        return FamilyFactor(
            batch_axes=self.plates,
            shape=self.shape(data),
            name=unknown.name,
            kind=self.kind,
            event=event,
            flat=unknown.is_flat,
        )

    def covariance_within(self, a: Entry, b: Entry, q: FactorReader) -> list[Term] | None:
        """A Dirichlet(c) with mean m has Cov(x[i], x[j]) = m[i] (1[i = j] - m[j]) / (1 + sum of c)."""
        if self.kind is not Dirichlet or a.ref == b.ref:
            return super().covariance_within(a, b, q)
        along = fresh_axis(self.unknowns[0].axes[-1].plate, a.ref.axes)
        count = total(q.read(MarginalParameter(a.name, "concentration"), *a.ref.at[:-1], along), [along])
        left, right = (q.read(MarginalMean(a.name), *entry.ref.at) for entry in (a, b))
        common = Term.of(left, 1 / (count + 1))
        return [common.times(same(a.ref.at[-1], b.ref.at[-1])), common.times(-right)]

    def exponential_family(self, name: str) -> ExponentialFamily | None:
        return None if self.unknown(name).is_point else self

    def has_site(self, kept: Collection[str]) -> bool:
        return True

    def site_term(self, statistic: Statistic, coefficient: Ref, anchors: Mapping[str, str]) -> Expr:
        return coefficient * self.statistics[statistic.name]

    def stored_layout(self) -> StoredLayout:
        return super().stored_layout() | {"family": self.kind.tag}


def _candidates(unknown: Unknown) -> tuple[type[Family], ...]:
    """The families that the prior names, or else the built-in ones with its support."""
    named = unknown.prior.posteriors() if unknown.prior else ()
    return named or tuple(kind for kind in FAMILIES if kind.support is unknown.support)


@lru_cache(maxsize=REMEMBERED)
def _subscripts(statistic: Expr, atom: Expr) -> Mapping[Axis, Expr] | None:
    """The subscripts at which the atom reads the statistic, if it does."""
    at = {axis: subscript for axis, subscript in _placed(statistic, atom) if axis in statistic.axes}
    is_same = at.keys() == statistic.axes and canonical_binders(substitute(statistic, at)) == canonical_binders(atom)
    return at if is_same else None


def _placed(statistic: Expr, atom: Expr) -> Iterator[tuple[Axis, Expr]]:
    """What stands in the atom where the statistic has each axis, as far as the two are built alike."""
    if isinstance(statistic, Axis):
        yield statistic, atom
    elif type(statistic) is type(atom):
        for own, other in zip(statistic.children, atom.children, strict=False):
            yield from _placed(own, other)
