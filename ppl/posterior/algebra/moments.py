"""Means and covariances of expressions under a posterior, as expressions in its arrays.

Sums are linear, independent factors multiply, and a variable with no factor is averaged over its parents. Covariances
are never differences of raw moments, so they lose no digits to a large offset.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import reduce

from ppl.blocks.base.algebra import (
    Entry,
    MarginalMean,
)
from ppl.conjugacy.terms import Term, collect, sum_of
from ppl.distributions import Distribution, MvNormal
from ppl.distributions.constraints import BINARY, MEMBER
from ppl.graph.model import Variable
from ppl.ir import nodes
from ppl.ir.nodes import ONE, Apply, Axis, Binder, Delta, Expr, Ref, mul, same, total, where
from ppl.ir.plates import BIT
from ppl.ir.rewrite import fresh_axes, fresh_axis, substitute
from ppl.ir.statistics import Statistic
from ppl.ir.variational import ExpectedStatistic, Residual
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
            *earlier, last = ((piece, self._mean_in(entry, piece)) for piece in self.posterior.cases(entry.ref))
            return reduce(lambda rest, each: where(each[0].applies, each[1], rest), reversed(earlier), last[1])
        if not self.sources(expr) or self._is_linear(expr):
            return expr.rebuild(tuple(map(self.mean, expr.children)))
        if isinstance(expr, nodes.Pow) and expr.exponent == 2:
            return self._mean_of_dependent([expr.base] * 2)
        if isinstance(expr, nodes.Mul):
            return mul(*(self._mean_of_dependent(group) for group, _ in self._independent(expr, ONE)))
        return mean_of_function(self, expr)

    def _is_linear(self, expr: Expr) -> bool:
        is_choice = isinstance(expr, Apply) and expr.function == "where" and not self.sources(expr.arguments[0])
        return is_choice or isinstance(expr, nodes.Add | nodes.Sum | nodes.SumWithin | Residual)

    def _mean_of_dependent(self, factors: list[Expr]) -> Expr:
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

    def selectors(self, expr: Expr, bound: frozenset[Axis] = frozenset()) -> Iterator[Ref]:
        """The random selectors that have one value throughout `expr` and act other than as numbers, innermost first."""
        if not self.sources(expr) or self.entry(expr):
            return
        inner = bound | set(expr.bound) if isinstance(expr, Binder) else bound
        for child in expr.children:
            variable, entry = self.posterior.graph.read_by(child), self.entry(child)
            if not (variable and variable.distribution and entry):
                yield from self.selectors(child, inner)
            elif variable.distribution.support in (MEMBER, BINARY) and not child.axes & inner:
                yield from [] if isinstance(expr, nodes.Add | nodes.Mul | Binder) else [entry.ref]

    def states(self, selector: Ref) -> str:
        return self.posterior.graph[selector.name].ranges_over or BIT

    def _gated(self, expr: Expr, centre: Expr = nodes.ZERO) -> Expr:
        """f(z) as the sum over k of 1[z = k] (f(k) - centre)."""
        selector = next(self.selectors(expr), None)
        if selector is None:
            return expr
        state = fresh_axis(self.states(selector), expr.axes)
        return total(Delta(selector, state) * (substitute(expr, {selector: state}) - centre), [state])

    def _mean_in(self, entry: Entry, piece: Case) -> Expr:
        name, state = entry.ref.name, entry.state
        is_category = self.posterior.graph[name].ranges_over is not None
        if piece.origin == "data":
            value = Ref(name, piece.at, "given")
            return value if state is None else Delta(state, value)
        if piece.origin == "prior" and self._is_chain(entry):
            mean = recursions.mean_of_step(self, entry)
        elif piece.origin == "prior":
            mean = self.mean(self._declared(entry)[0])
        else:
            mean = ExpectedStatistic(
                str(piece.origin), MarginalMean(name), (*piece.at, *([state] if is_category and state else []))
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

    def _independent(self, a: Expr, b: Expr) -> list[tuple[list[Expr], list[Expr]]]:
        """The factors of two products, in groups that share no source."""
        groups: list[tuple[frozenset[int | str], list[Expr], list[Expr]]] = []
        for left, right in [*(([f], []) for f in nodes.factors_of(a)), *(([], [f]) for f in nodes.factors_of(b))]:
            sources = self.sources(mul(*left, *right))
            for met in [group for group in groups if group[0] & sources]:
                groups.remove(met)
                sources, left, right = sources | met[0], met[1] + left, met[2] + right
            groups.append((sources, left, right))
        return [(left, right) for _, left, right in groups if left or b != ONE]

    def _covariance(self, a: Expr, b: Expr) -> list[Term]:
        if self.sources(a).isdisjoint(self.sources(b)):
            return []
        for x, y in ((a, b), (b, a)):
            if any(self.selectors(x)):
                return self._covariance(self._gated(x, self.mean(x)), y)
            if self._is_linear(x):
                return self._covariance_of_linear(x, y)
        groups = self._independent(a, b)
        if len([group for group in groups if group != ([], [ONE])]) > 1:
            return self._covariance_of_products([(mul(*left), mul(*right)) for left, right in groups])
        left, right = self.entry(a), self.entry(b)
        return self._covariance_of_entries(left, right) if left and right else covariance_of_functions(self, a, b)

    def _covariance_of_linear(self, x: Expr, y: Expr) -> list[Term]:
        if isinstance(x, Apply):
            condition, yes, no = x.arguments
            chosen = where(self.mean(condition), 1, 0)
            return self._covariance(chosen * yes, y) + self._covariance((1 - chosen) * no, y)
        if not isinstance(x, Binder):
            return [term for child in x.children for term in self._covariance(child, y)]
        names = fresh_axes(x.bound, x.axes | y.axes)
        body = substitute(x.body, names)
        terms = collect(self._covariance(body, y), body.axes | y.axes)
        if isinstance(x, nodes.Sum):
            return collect((term.over(names.values()) for term in terms), x.axes | y.axes)
        return [_within(term, names[x.bound[0]], x.at[0]) for term in terms]

    def _covariance_of_products(self, pairs: list[tuple[Expr, Expr]]) -> list[Term]:
        """E[ab] - E[a]E[b] telescopes, one independent pair at a time."""
        means, terms = Term(), list[Term]()
        for a, b in pairs:
            product, own = Term.of(self.mean(a), self.mean(b)), self._covariance(a, b)
            terms = [earlier * each for earlier in terms for each in (product, *own)] + [means * each for each in own]
            means *= product
        return terms

    def _covariance_of_entries(self, a: Entry, b: Entry) -> list[Term]:
        """The later variable goes first, so that the other is never its descendant."""
        for later, earlier in ((a, b), (b, a)) if self.defining else ():
            if recursions.follows(self.posterior, later, earlier):
                return recursions.covariance_with_previous(self, later, earlier)
        order = list(self.posterior.graph.variables)
        a, b = sorted((a, b), key=lambda entry: -order.index(entry.ref.name))
        terms = []
        for weight, piece in self.weighted(a):
            if piece.origin == "prior" and self._is_chain(a):
                terms += [Term.of(weight) * term for term in recursions.covariance_of_step(self, a, b)]
                continue
            if piece.origin == "prior" and a.ref.name != b.ref.name:
                terms += [Term.of(weight) * term for term in self._covariance(self.regressed(a), b.expr)]
                continue
            for other_weight, other in self.weighted(b) if piece.origin != "data" else ():
                terms += [Term.of(weight, other_weight) * t for t in self.covariance_in(a, piece, b, other, weight)]
        return terms

    def covariance_in(self, a: Entry, piece: Case, b: Entry, other: Case, weight: Expr) -> list[Term]:
        if piece.origin == other.origin == "prior":
            return self._covariance(self.regressed(a), self.regressed(b)) + self.noise(a, b, weight)
        if "prior" in (piece.origin, other.origin) and other.origin != "data":
            fresh, fitted = (a, b) if piece.origin == "prior" else (b, a)
            if self._is_chain(fresh):
                return recursions.covariance_with_fitted(self, fresh, fitted)
            return self._covariance(self.regressed(fresh), fitted.expr)
        if piece.origin != other.origin or self.posterior.is_point(a.ref.name, piece.origin):
            return []
        assert isinstance(piece.origin, int)
        block = self.posterior.factors[piece.origin].block
        terms = block.covariance(a.moved(piece.at), b.moved(other.at), _Reader(self, piece.origin))
        if terms is None:
            raise Inexact
        return terms

    def weighted(self, entry: Entry) -> Iterator[tuple[Expr, Case]]:
        """Each piece, with 1 where it is the one that applies."""
        rest: Expr = ONE
        for piece in self.posterior.cases(entry.ref):
            yield rest * piece.applies, piece
            rest *= 1 - piece.applies

    def regressed(self, entry: Entry) -> Expr:
        mean = self._declared(entry)[0]
        is_number = entry.state is None or self.posterior.graph[entry.ref.name].ranges_over
        return mean if is_number or entry.state is None else where(entry.state, mean, 1 - mean)

    def noise(self, a: Entry, b: Entry, weight: Expr = ONE) -> list[Term]:
        variable = self.posterior.graph[a.ref.name]
        batch_axes = len(variable.batch_axes)
        together = Term.of(*map(same, a.ref.at[:batch_axes], b.ref.at[:batch_axes]))
        b = b.moved((*a.ref.at[:batch_axes], *b.ref.at[batch_axes:]))
        if variable.ranges_over:
            assert a.state and b.state
            left, right = self.regressed(a), self.regressed(b)
            parts = [Term.of(same(a.state, b.state), self.mean(left)), Term.of(-self.mean(left), self.mean(right))]
            return [together * term for term in parts + [Term(-1.0) * t for t in self._covariance(left, right)]]
        if a.ref.at == b.ref.at:
            variance = self._declared(a)[1] * a.sign * b.sign
        else:
            variance = self._at(a, _covariance_matrix(self._distribution(variable)), b.ref.at[-1])
        # A variance may be infinite where the piece does not apply.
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
