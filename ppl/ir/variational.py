"""The nodes that variational inference adds to a model's own: means under q, centred forms and local bounds."""

from dataclasses import dataclass

from ppl.ir.cached import cached
from ppl.ir.nodes import Expr, Ref
from ppl.ir.statistics import Statistic


@dataclass(frozen=True, eq=False, repr=False)
class ExpectedStatistic(Expr):
    """An entry of E_q[t(z_j)], the mean of a statistic under one block's factor, which supplies the array."""

    block: str
    statistic: Statistic
    at: tuple[Expr, ...]

    def rebuild(self, children: tuple[Expr, ...]) -> Expr:
        return ExpectedStatistic(self.block, self.statistic, children)

    @cached
    def blocks(self) -> frozenset[str]:
        return frozenset([self.block]).union(*[index.blocks for index in self.at])


@dataclass(frozen=True, eq=False, repr=False)
class Residual(Expr):
    """A difference that is kept whole, because multiplying it out would cancel digits."""

    body: Expr

    def rebuild(self, children: tuple[Expr, ...]) -> Expr:
        return Residual(children[0])


@dataclass(frozen=True, eq=False, repr=False)
class Deviation(Expr):
    """A variable less its anchor, which is its current posterior mean."""

    of: Ref

    def rebuild(self, children: tuple[Expr, ...]) -> Expr:
        assert isinstance(children[0], Ref)
        return Deviation(children[0])


@dataclass(frozen=True, eq=False, repr=False)
class Mean(Expr):
    """The mean under the current q. To an update it is a known number."""

    body: Expr

    def rebuild(self, children: tuple[Expr, ...]) -> Expr:
        return Mean(children[0])

    @cached
    def names(self) -> frozenset[str]:
        return frozenset()


@dataclass(frozen=True, eq=False, repr=False)
class LocalBound(Expr):
    """An `exact` expression that is not conjugate, the `value` taken for its mean, and the `surrogate` for updates."""

    rule: str
    exact: Expr
    value: Expr
    surrogate: Expr

    def rebuild(self, children: tuple[Expr, ...]) -> Expr:
        return LocalBound(self.rule, *children)
