"""The two identities by which an expression in unknowns is opened, one step at a time.

    linearity   a sum, or a choice on a known condition, is ∑_i c_i f_i with known c_i
    gating      f(z) = ∑_k 1[z = k] f(k), for a selector z

The analyser repeats them until only terms are left (`expand`). The means and covariances of a fit's results take them
only as far as they must (`ppl.posterior.algebra.moments`), since multiplying out (x - 10⁹)² would cancel its digits.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ppl.conjugacy.terms import is_indicator
from ppl.ir.nodes import Add, Apply, Axis, Binder, Delta, Expr, Mul, Ref, Sum, SumWithin, is_comparison, is_mask, where
from ppl.ir.rewrite import fresh_axes, fresh_axis, substitute
from ppl.ir.variational import Residual


class Summand(NamedTuple):
    """One part of a sum, which may itself be summed `over` some axes."""

    body: Expr
    over: tuple[Axis, ...] = ()
    parent: Expr | None = None
    """Along a ragged plate, the member whose rows alone count, each as often as its weight says."""


class Gate(NamedTuple):
    """The event z = k, where the state k is a constant or an axis over all the states."""

    selector: Ref
    state: Expr

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The axis of k, if it has one."""
        return tuple(self.state.axes)

    @property
    def indicator(self) -> Expr:
        """1[z = k]."""
        return Delta(self.selector, self.state)

    def given(self, expr: Expr) -> Expr:
        """f(k), for the expression f(z)."""
        return substitute(expr, {self.selector: self.state})


class Identities(ABC):
    """Linearity and gating. A subclass says what is unknown: before a fit, or under a posterior."""

    @abstractmethod
    def mentions_unknown(self, expr: Expr) -> bool:
        """Whether an expression reads any variable that is not known."""

    @abstractmethod
    def is_selector(self, ref: Ref) -> bool:
        """Whether an entry is that of an unknown Categorical or Bernoulli."""

    @abstractmethod
    def states(self, selector: Ref) -> str:
        """The plate whose members are a selector's states."""

    def is_linear(self, expr: Expr) -> bool:
        """Whether the outermost operation is linear in its unknown operands."""
        if isinstance(expr, Apply):
            return expr.function == "where" and not self.mentions_unknown(expr.arguments[0])
        return isinstance(expr, Add | Sum | SumWithin | Residual)

    def summands(self, expr: Expr, taken: frozenset[Axis] = frozenset()) -> list[Summand]:
        """The parts of an expression that `is_linear`. They are summed over no axis that is `taken`."""
        if isinstance(expr, Binder):
            renamed = fresh_axes(expr.bound, expr.axes | taken)
            return [Summand(substitute(expr.body, renamed), tuple(renamed.values()), *expr.at)]
        if isinstance(expr, Apply):
            condition, yes, no = expr.arguments
            holds = condition if is_mask(condition) or is_comparison(condition) else where(condition, 1, 0)
            return [Summand(holds * yes), Summand((1 - holds) * no)]
        return [Summand(child) for child in expr.children]

    def selectors(self, expr: Expr, as_numbers: bool = True) -> Iterator[Ref]:
        """The selectors that have one value throughout an expression, innermost first. An indicator is gated already.

        Without `as_numbers`, a selector is passed over where it stands alone, or is only added or multiplied.
        """

        def within(node: Expr, bound: frozenset[Axis], is_number: bool) -> Iterator[Ref]:
            if not self.mentions_unknown(node):
                return
            inner = bound | set(node.bound) if isinstance(node, Binder) else bound
            for child in _ungated_children(node):
                yield from within(child, inner, isinstance(node, Add | Mul | Binder))
            if isinstance(node, Ref) and self.is_selector(node) and not node.axes & bound:
                yield from [node] if as_numbers or not is_number else []

        return within(expr, frozenset(), True)

    def gate(self, selector: Ref, taken: Iterable[Axis]) -> Gate:
        """The event z = k, where k is a new axis over the selector's states."""
        return Gate(selector, fresh_axis(self.states(selector), taken))


def _ungated_children(node: Expr) -> tuple[Expr, ...]:
    """A node's children. In 1[z[i] = k] the selector z is gated already, but i and k may hold others."""
    return (*node.children[0].children, node.children[1]) if is_indicator(node) else node.children
