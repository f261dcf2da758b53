"""What the rules for nonlinear functions and for chains ask of the algebra of moments, which calls them in turn."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ppl.blocks.base.algebra import Entry
from ppl.conjugacy.identities import Identities
from ppl.conjugacy.terms import Term
from ppl.distributions.constraints import BINARY, MEMBER
from ppl.graph.model import Variable
from ppl.ir.nodes import ONE, Expr, Ref
from ppl.ir.plates import BIT
from ppl.ir.variational import ExpectedStatistic
from ppl.posterior.joint.posterior import Case, JointPosterior


@dataclass(frozen=True)
class MomentRules(Identities):
    """E[·] and Cov[·, ·] under a posterior. They take inlined expressions, and raise `Inexact` if only draws tell."""

    posterior: JointPosterior
    given: frozenset[str] = frozenset()
    """Variables that are conditioned on. They stay in the result."""
    matched: bool = False
    """Whether a sum of products of real variables may be taken as normal, with its exact mean and variance."""
    defining: Recursion | None = None
    """The tables of `recursions` whose definitions are being derived."""
    at_first_step: bool = False
    """Whether a definition is being derived for the first steps of a sequence."""

    def sources(self, expr: Expr) -> frozenset[int | str]:
        """The independent random things that an expression is made of."""
        return self.posterior.sources(expr.names, self.given)

    def mentions_unknown(self, expr: Expr) -> bool:
        return bool(self.sources(expr))

    def is_selector(self, ref: Ref) -> bool:
        variable = self.posterior.graph.read_by(ref)
        is_discrete = variable and variable.distribution and variable.distribution.support in (MEMBER, BINARY)
        return bool(is_discrete) and self.mentions_unknown(Ref(ref.name))

    def states(self, selector: Ref) -> str:
        return self.posterior.graph[selector.name].ranges_over or BIT

    @abstractmethod
    def mean(self, expr: Expr) -> Expr:
        """E[expr], in the posterior's arrays."""

    @abstractmethod
    def covariance(self, a: Expr, b: Expr) -> Expr:
        """Cov[a, b], in the posterior's arrays."""

    @abstractmethod
    def regressed(self, entry: Entry) -> Expr:
        """An entry's mean given its parents."""

    @abstractmethod
    def noise(self, a: Entry, b: Entry, weight: Expr = ONE) -> list[Term]:
        """The mean covariance of two entries of one variable, given its parents."""

    @abstractmethod
    def weighted(self, entry: Entry) -> Iterator[tuple[Expr, Case]]:
        """Each case of where an entry comes from, with 1 where it is the one that applies."""

    @abstractmethod
    def covariance_in(self, a: Entry, case: Case, b: Entry, other: Case, weight: Expr) -> list[Term]:
        """The covariance of two entries, wherever these are the cases that apply to them."""


class MomentTable(NamedTuple):
    """A moment of a chain's entries at each step, and how to derive its definition."""

    chain: Variable
    entry: ExpectedStatistic
    define: Callable[[MomentRules], Expr]


@dataclass(frozen=True, eq=False)
class Recursion:
    """Tables along one plate that are filled in together, since their definitions read one another."""

    along: str
    root: str
    """The number of the table that was asked for."""
    first_entries: tuple[Entry, ...]
    tables: dict[str, MomentTable]
