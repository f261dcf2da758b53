"""What the rules for nonlinear functions and for chains ask of the algebra of moments, which calls them in turn."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from ppl.blocks.base.algebra import Entry
from ppl.conjugacy.terms import Term
from ppl.ir.nodes import ONE, Expr
from ppl.posterior.joint.posterior import JointPosterior


@dataclass(frozen=True)
class Moments(ABC):
    """The methods take inlined expressions, and raise `Inexact` where only draws can tell."""

    posterior: JointPosterior
    given: frozenset[str] = frozenset()
    """Variables that are conditioned on. They stay in the result."""
    matched: bool = False
    """Whether a sum of products of real variables may be taken as normal, with its exact mean and variance."""
    defining: tuple[str, ...] = ()
    """The tables of `recursions` whose definitions are being derived, outermost first."""
    at_first_step: bool = False
    """Whether the innermost of those is being derived for the first step of a sequence."""

    def sources(self, expr: Expr) -> frozenset[int | str]:
        """The independent random things that an expression is made of."""
        return self.posterior.sources(expr.names, self.given)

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
