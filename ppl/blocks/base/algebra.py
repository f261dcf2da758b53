"""What a fitted block can say in closed form: covariances, its exponential family, and sites for sequential updates.

Every method has a sound default. Where a kind overrides none, its marginals give means and variances, whatever needs
more comes from joint draws, and `fit.update` refuses the model by name.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias

from ppl.blocks.base.factor import Factor
from ppl.blocks.base.marginals import Marginal
from ppl.conjugacy.terms import Term
from ppl.conjugacy.unknown import Unknown
from ppl.distributions import Family
from ppl.ir.nodes import ONE, Axis, Delta, Expr, Ref, same, where
from ppl.ir.statistics import Statistic
from ppl.ir.variational import ExpectedStatistic
from ppl.numerics.arrays import Array

Site: TypeAlias = dict[Statistic, Array]
"""The natural parameters that some densities give a block: the coefficient of each of its sufficient statistics."""


@dataclass(frozen=True)
class Entry:
    """An entry x[i] of a variable, or the indicator 1[x[i] = state]."""

    ref: Ref
    state: Expr | None = None

    @property
    def name(self) -> str:
        return self.ref.name

    @property
    def expr(self) -> Expr:
        return self.ref if self.state is None else Delta(self.ref, self.state)

    @property
    def sign(self) -> Expr:
        """The slope, 1 or -1, of a binary variable's indicator in the variable."""
        return ONE if self.state is None else 2 * self.state - 1

    def moved(self, at: tuple[Expr, ...]) -> Entry:
        return replace(self, ref=replace(self.ref, at=at))


class OfMarginal(Statistic, ABC):
    """An array that is read from one variable's marginal, so that every kind of factor has it."""

    __slots__ = ()

    @abstractmethod
    def of(self, marginal: Marginal) -> Any: ...


class MarginalMean(OfMarginal):
    """`MarginalMean(x)` is E[x]. A category has the probability of each state instead, on one more axis."""

    __slots__ = ()
    tag = ("marginal mean",)

    def of(self, marginal: Marginal) -> Array:
        return marginal.mean()


class MarginalVariance(OfMarginal):
    """`MarginalVariance(x)` is Var[x]."""

    __slots__ = ()
    tag = ("marginal variance",)

    def of(self, marginal: Marginal) -> Array:
        return marginal.var()


class MarginalCovariance(OfMarginal):
    """`MarginalCovariance(x)` is Cov(x[..., i], x[..., j]), over the axes of x and then j."""

    __slots__ = ()
    tag = ("marginal covariance",)

    def of(self, marginal: Marginal) -> Array | None:
        return marginal.cov()


class MarginalParameter(OfMarginal):
    """`MarginalParameter(x, name)` is the parameter of that name in the family of x's marginal."""

    __slots__ = ()
    tag = ("marginal parameter",)

    def of(self, marginal: Marginal) -> Array:
        return marginal.params[self[2]]


class FactorReader(Protocol):
    """How a formula reads the fitted factor of the block that writes it."""

    def read(self, statistic: Statistic, *at: Expr) -> Expr:
        """Return an entry of an `OfMarginal` array, or of whatever the factor's `expect` gives."""

    def mean(self, expr: Expr) -> Expr:
        """Return the mean of a function of the block's variables."""


class ExponentialFamily(Protocol):
    """One variable whose marginal posterior is in the declared family `kind`."""

    @property
    def kind(self) -> type[Family]: ...
    @property
    def unknowns(self) -> tuple[Unknown, ...]: ...
    @property
    def batch_axes(self) -> tuple[Axis, ...]: ...
    @property
    def statistics(self) -> Mapping[str, Expr]: ...

    def find(self, atoms: tuple[Expr, ...]) -> ExpectedStatistic | None:
        """Return the sufficient statistic that is the product of these atoms, if there is one."""


class PosteriorAlgebra:
    """The half of a block's protocol that is used after the fit."""

    unknowns: tuple[Unknown, ...]
    batch_axes: tuple[Axis, ...]

    def unknown(self, name: str) -> Unknown:
        return next(unknown for unknown in self.unknowns if unknown.name == name)

    def working_numbers(self, sizes: Mapping[str, int]) -> float:
        """The size of any array that solving a transient factor makes beyond its natural parameters."""
        return 0.0

    def covariance(self, a: Entry, b: Entry, q: FactorReader) -> list[Term] | None:
        """Return the terms of Cov(a, b), or `None` if only draws can tell. It is 0 across the batch axes."""
        left, right = self.subscripts_of(a), self.subscripts_of(b)
        together = Term.of(*(same(left[axis], right[axis]) for axis in self.batch_axes if axis in left))
        b = b.moved(tuple(left[axis] if axis in self.batch_axes else at for axis, at in right.items()))
        terms = self.covariance_within(a, b, q)
        return None if terms is None else [together * term for term in terms]

    def covariance_within(self, a: Entry, b: Entry, q: FactorReader) -> list[Term] | None:
        """Return `covariance` for entries that agree along the batch axes. The default knows what marginals do."""
        unknown = self.unknown(a.name)
        if a.ref == b.ref and not unknown.states:
            return [Term.of(q.read(MarginalVariance(a.name), *a.ref.at), a.sign, b.sign)]
        if a.ref == b.ref and a.state and b.state:
            left, right = self.probability(a, q), self.probability(b, q)
            return [Term.of(same(a.state, b.state), left), Term.of(-left, right)]
        if a.name == b.name and a.ref.at[:-1] == b.ref.at[:-1] and unknown.is_real and unknown.support.rank:
            return [Term.of(q.read(MarginalCovariance(a.name), *a.ref.at, b.ref.at[-1]))]
        return None

    def probability(self, entry: Entry, q: FactorReader) -> Expr:
        """Return the probability that a selector is in the entry's state. With no state, that a binary one is 1."""
        if self.unknown(entry.name).states and entry.state:
            return q.read(MarginalMean(entry.name), *entry.ref.at, entry.state)
        p = q.read(MarginalMean(entry.name), *entry.ref.at)
        return where(entry.state or ONE, p, 1 - p)

    def subscripts_of(self, entry: Entry) -> dict[Axis, Expr]:
        """Return the entry's subscript on each axis of its variable."""
        return dict(zip(self.unknown(entry.name).axes, entry.ref.at, strict=True))

    def exponential_family(self, name: str) -> ExponentialFamily | None:
        """Return the family of a variable's marginal, if it has one, which gives closed forms by conjugacy."""
        return None

    def scale_of(self, name: str) -> str | None:
        """Return the block's variable, if any, given which this one is normal with a covariance that it scales."""
        return None

    @property
    def fixed_points(self) -> tuple[str, ...]:
        """The point estimates that have no conjugate complete conditional, such as Params. New data leaves them be."""
        return tuple(unknown.name for unknown in self.unknowns if unknown.is_point)

    def has_site(self, kept: Collection[str]) -> bool:
        """Whether a `Site` can sum up what earlier rows say of these variables, as `fit.update` needs."""
        return False

    def site_term(self, statistic: Statistic, coefficient: Ref, anchors: Mapping[str, str]) -> Expr:
        """Return a sufficient statistic times its coefficient, as a log density over the batch axes and any others.

        `anchors` names the array that holds each anchored variable's earlier mean.
        """
        raise NotImplementedError

    def marginal_site(self, factor: Factor, kept: Collection[str], site: Site, prior: Site) -> tuple[Site, Array]:
        """Return the site of the `kept` variables with the rest integrated out, and their entropy for each member.

        `site` comes from the densities that an update puts away, and `prior` from those that stay. It is called where
        some variables go or are `fixed_points`. Where none goes, the entropy is given as 0.
        """
        raise NotImplementedError
