"""Means and covariances of expressions under a posterior, as expressions in its arrays.

Sums are opened and selectors are gated by the analyser's own `identities`. Independent factors multiply, and a variable
with no factor of q is averaged over its parents. Covariances are never differences of raw moments, so they lose no
digits to a large offset.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import reduce

from ppl.blocks.base.algebra import (
    Entry,
    MarginalMean,
)
from ppl.conjugacy.identities import Summand
from ppl.conjugacy.terms import Term, collect, sum_of
from ppl.distributions import Distribution, MvNormal
from ppl.graph.dependence import linked
from ppl.graph.model import Variable
from ppl.ir import nodes
from ppl.ir.nodes import ONE, Axis, Delta, Expr, Ref, mul, same, total, where
from ppl.ir.rewrite import substitute
from ppl.ir.statistics import Statistic
from ppl.ir.variational import ExpectedStatistic
from ppl.posterior.algebra import recursions
from ppl.posterior.algebra.base import MomentRules
from ppl.posterior.algebra.inexact import Inexact
from ppl.posterior.algebra.nonlinear import covariance_of_functions, mean_of_function
from ppl.posterior.joint.posterior import Case


@dataclass(frozen=True)
class MomentAlgebra(MomentRules):
    """The rules for sums, products, selections and single entries."""

    _means: dict[Expr, Expr] = field(default_factory=dict, init=False)

    def mean(self, expr: Expr) -> Expr:
        if expr not in self._means:
            self._means[expr] = self._mean(self._gated(expr))
        return self._means[expr]

    def covariance(self, a: Expr, b: Expr) -> Expr:
        return sum_of(collect(self._covariance(a, b), a.axes | b.axes))

    def _mean(self, expr: Expr) -> Expr:
        if entry := self.entry(expr):
            *earlier, last = ((case, self._mean_in(entry, case)) for case in self.posterior.cases(entry.ref))
            return reduce(lambda rest, each: where(each[0].applies, each[1], rest), reversed(earlier), last[1])
        if not self.sources(expr) or self.is_linear(expr):
            return expr.rebuild(tuple(map(self.mean, expr.children)))
        if isinstance(expr, nodes.Pow) and expr.exponent == 2:
            return self._mean_of_dependent([expr.base] * 2)
        if isinstance(expr, nodes.Mul):
            return mul(*(self._mean_of_dependent(group) for (group,) in self._independent(expr)))
        return mean_of_function(self, expr)

    def _mean_of_dependent(self, factors: list[Expr]) -> Expr:
        """The mean of a product of dependent factors. For two, E[ab] = E[a] E[b] + Cov[a, b]."""
        if len(factors) == 1:
            return self.mean(factors[0])
        if len(factors) > 2:
            return mean_of_function(self, mul(*factors))
        return mul(*map(self.mean, factors)) + self.covariance(*factors)

    def entry(self, expr: Expr) -> Entry | None:
        """A variable at known subscripts, or the indicator of one of its states, unless it is known."""
        ref, state = (expr.left, expr.right) if isinstance(expr, Delta) else (expr, None)
        variable = self.posterior.graph.read_by(ref)
        if not isinstance(ref, Ref) or variable is None or ref.name in self.given:
            return None
        is_known = self.posterior.origins(ref.name) == ["data"]
        return None if is_known or any(map(self.sources, ref.at)) else Entry(ref, state)

    def _gated(self, expr: Expr, centre: Expr = nodes.ZERO) -> Expr:
        """f(z) - centre, as the sum over k of 1[z = k] (f(k) - centre). With no selector z, it is just f."""
        for selector in self.selectors(expr, as_numbers=False):
            gate = self.gate(selector, expr.axes)
            return total(gate.indicator * (gate.given(expr) - centre), gate.axes)
        return expr

    def _mean_in(self, entry: Entry, case: Case) -> Expr:
        """An entry's mean in one case: its data, its prior mean averaged over its parents, or its factor's mean."""
        name, state = entry.ref.name, entry.state
        is_category = self.posterior.graph[name].ranges_over is not None
        if case.origin == "data":
            value = Ref(name, case.at, "given")
            return value if state is None else Delta(state, value)
        if case.origin == "prior" and self._is_chain(entry):
            mean = recursions.mean_of_step(self, entry)
        elif case.origin == "prior":
            mean = self.mean(self._declared(entry)[0])
        else:
            mean = ExpectedStatistic(
                str(case.origin), MarginalMean(name), (*case.at, *([state] if is_category and state else []))
            )
        if is_category and state is None:
            raise Inexact
        return mean if is_category or state is None else where(state, mean, 1 - mean)

    def _declared(self, entry: Entry) -> tuple[Expr, Expr]:
        """An entry's mean and variance given its parents."""
        variable = self.posterior.graph[entry.ref.name]
        state = (entry.state,) if variable.ranges_over and entry.state else ()
        mean, variance = self._distribution(variable).moments()
        return self._at(entry, mean, *state), self._at(entry, variance, *state)

    def _distribution(self, variable: Variable) -> Distribution:
        distribution = variable.first if variable.first and self.at_first_step else variable.distribution
        if not distribution or not (distribution.is_proper and distribution.has_moments):
            raise Inexact
        return distribution

    def _at(self, entry: Entry, formula: Expr, *last: Expr) -> Expr:
        """A formula in a variable's distribution, at an entry. `last` is a subscript for its last event axis."""
        variable = self.posterior.graph[entry.name]
        at = [*zip(variable.axes, entry.ref.at, strict=True)]
        event = self._distribution(variable).event
        at += zip(event[:1] if variable.ranges_over else event[-1:], last, strict=False)
        return substitute(self.posterior.graph.inline(formula), dict(at))

    def _is_chain(self, entry: Entry) -> bool:
        return self.posterior.graph[entry.ref.name].first is not None

    def _independent(self, *products: Expr) -> list[tuple[list[Expr], ...]]:
        """The factors of some products, in groups that are independent. A group has a list for each product."""
        factors = [(side, factor) for side, each in enumerate(products) for factor in nodes.factors_of(each)]
        groups = linked(factors, lambda pair: self.sources(pair[1]))
        return [
            tuple([factor for at, factor in group if at == side] for side in range(len(products))) for group in groups
        ]

    def _covariance(self, a: Expr, b: Expr) -> list[Term]:
        if self.sources(a).isdisjoint(self.sources(b)):
            return []
        for x, y in ((a, b), (b, a)):
            if any(self.selectors(x, as_numbers=False)):
                return self._covariance(self._gated(x, self.mean(x)), y)
            if self.is_linear(x):
                return [term for part in self.summands(x, y.axes) for term in self._covariance_of_summand(part, y)]
        if len(groups := self._independent(a, b)) > 1:
            return self._covariance_of_products([(mul(*left), mul(*right)) for left, right in groups])
        left, right = self.entry(a), self.entry(b)
        return self._covariance_of_entries(left, right) if left and right else covariance_of_functions(self, a, b)

    def _covariance_of_summand(self, summand: Summand, y: Expr) -> list[Term]:
        """Cov[∑_i x_i, y] = ∑_i Cov[x_i, y]."""
        body, over, parent = summand
        if not over:
            return self._covariance(body, y)
        terms = collect(self._covariance(body, y), body.axes | y.axes)
        if parent is None:
            return collect((term.over(over) for term in terms), body.axes.difference(over) | y.axes)
        return [_within(term, over[0], parent) for term in terms]

    def _covariance_of_products(self, pairs: list[tuple[Expr, Expr]]) -> list[Term]:
        """E[ab] - E[a]E[b] telescopes, one independent pair at a time."""
        means, terms = Term(), list[Term]()
        for a, b in pairs:
            product, own = Term.of(self.mean(a), self.mean(b)), self._covariance(a, b)
            terms = [earlier * each for earlier in terms for each in (product, *own)] + [means * each for each in own]
            means *= product
        return terms

    def _covariance_of_entries(self, a: Entry, b: Entry) -> list[Term]:
        """Cov[a, b], by the law of total covariance. The later variable is the one that is given its parents."""
        for later, earlier in ((a, b), (b, a)) if self.defining else ():
            if recursions.follows(self.posterior, later, earlier):
                return recursions.covariance_with_previous(self, later, earlier)
        order = list(self.posterior.graph.variables)
        a, b = sorted((a, b), key=lambda entry: -order.index(entry.ref.name))
        terms = []
        for weight, case in self.weighted(a):
            if case.origin == "prior" and self._is_chain(a):
                terms += [Term.of(weight) * term for term in recursions.covariance_of_step(self, a, b)]
                continue
            if case.origin == "prior" and a.ref.name != b.ref.name:
                terms += [Term.of(weight) * term for term in self._covariance(self.regressed(a), b.expr)]
                continue
            for other_weight, other in self.weighted(b) if case.origin != "data" else ():
                terms += [Term.of(weight, other_weight) * t for t in self.covariance_in(a, case, b, other, weight)]
        return terms

    def covariance_in(self, a: Entry, case: Case, b: Entry, other: Case, weight: Expr) -> list[Term]:
        if case.origin == other.origin == "prior":
            return self._covariance(self.regressed(a), self.regressed(b)) + self.noise(a, b, weight)
        if "prior" in (case.origin, other.origin) and other.origin != "data":
            fresh, fitted = (a, b) if case.origin == "prior" else (b, a)
            if self._is_chain(fresh):
                return recursions.covariance_with_fitted(self, fresh, fitted)
            return self._covariance(self.regressed(fresh), fitted.expr)
        if case.origin != other.origin or self.posterior.is_point(a.ref.name, case.origin):
            return []
        assert isinstance(case.origin, int)
        block = self.posterior.factors[case.origin].block
        terms = block.covariance(a.moved(case.at), b.moved(other.at), _Reader(self, case.origin))
        if terms is None:
            raise Inexact
        return terms

    def weighted(self, entry: Entry) -> Iterator[tuple[Expr, Case]]:
        rest: Expr = ONE
        for case in self.posterior.cases(entry.ref):
            yield rest * case.applies, case
            rest *= 1 - case.applies

    def regressed(self, entry: Entry) -> Expr:
        mean = self._declared(entry)[0]
        is_number = entry.state is None or self.posterior.graph[entry.ref.name].ranges_over
        return mean if is_number or entry.state is None else where(entry.state, mean, 1 - mean)

    def noise(self, a: Entry, b: Entry, weight: Expr = ONE) -> list[Term]:
        variable = self.posterior.graph[a.ref.name]
        batch_rank = len(variable.batch_axes)
        together = Term.of(*map(same, a.ref.at[:batch_rank], b.ref.at[:batch_rank]))
        b = b.moved((*a.ref.at[:batch_rank], *b.ref.at[batch_rank:]))
        if variable.ranges_over:
            assert a.state and b.state
            left, right = self.regressed(a), self.regressed(b)
            parts = [Term.of(same(a.state, b.state), self.mean(left)), Term.of(-self.mean(left), self.mean(right))]
            return [together * term for term in parts + [Term(-1.0) * t for t in self._covariance(left, right)]]
        if a.ref.at == b.ref.at:
            variance = self._declared(a)[1] * a.sign * b.sign
        else:
            variance = self._at(a, _covariance_matrix(self._distribution(variable)), b.ref.at[-1])
        # A variance may be infinite where the case does not apply.
        return [together.times(where(weight, self.mean(variance), 0))]


@dataclass(frozen=True)
class _Reader:
    """The `FactorReader` of the posterior's factor of this number."""

    algebra: MomentAlgebra
    number: int

    def read(self, statistic: Statistic, *at: Expr) -> Expr:
        return ExpectedStatistic(str(self.number), statistic, at)

    def mean(self, expr: Expr) -> Expr:
        return self.algebra.mean(expr)


def _covariance_matrix(distribution: Distribution) -> Expr:
    if not isinstance(distribution, MvNormal):
        raise Inexact
    return distribution.covariance


def _within(term: Term, row: Axis, parent: Expr) -> Term:
    """The sum of a term over a parent's rows. Rows that a weight stands for are independent of one another."""
    for atom in term.atoms:
        if isinstance(atom, Delta) and row in atom.children:
            (other,) = set(atom.children) - {row}
            if row not in other.axes:
                own = Ref(row.plate, (other,), "parent")
                return term.without([atom]).fixing(row, other).times(same(own, parent))
    inside = [atom for atom in term.atoms if row in atom.axes]
    return replace(term.without(inside), summed=term.summed).times(nodes.SumWithin((row,), mul(*inside), (parent,)))
