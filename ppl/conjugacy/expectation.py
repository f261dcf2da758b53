"""The expectation of a term under q.

The blocks of q are independent, so the expectation of a term is a product over them:

    E_q[c ∏_j t_j(z_j)] = c ∏_j E_q[t_j(z_j)]

It factors over blocks and never over variables: two variables of one block keep their covariance.
"""

from __future__ import annotations

from collections.abc import Iterable

from ppl.blocks.base.block import Block
from ppl.conjugacy.expand import Expander
from ppl.conjugacy.factorisation import Factorisation, without_statistic
from ppl.conjugacy.passes import local_bounds
from ppl.conjugacy.passes.centring import Centring, residual_of_means
from ppl.conjugacy.passes.self_coupling import untwinned
from ppl.conjugacy.passes.spelling import spelled_for
from ppl.conjugacy.terms import Term, collect, each, sum_of
from ppl.ir.nodes import Expr, Ref
from ppl.ir.statistics import ValueOf
from ppl.ir.variational import ExpectedStatistic, LocalBound, Mean, Residual


class Expectation(Factorisation):
    """The operator E_q. It replaces the unknowns of a term by `ExpectedStatistic`s, which the factors of q supply."""

    def __init__(self, expander: Expander, blocks: Iterable[Block]) -> None:
        super().__init__(expander, blocks)
        self.centring = Centring(self)
        self._evaluated: dict[Expr, Expr] = {}

    def of(self, term: Term) -> list[Term]:
        """E_q[term], as a sum of terms."""
        return [self._factorised(product) for product in self._products_of_statistics(term)]

    def _factorised(self, term: Term) -> Term:
        """E_q[c ∏_j t_j(z_j)] = c ∏_j E_q[t_j(z_j)]."""
        for statistic in self.independent_groups(self.unknown_atoms(term)):
            block = self.block_reading(statistic[0])
            term = without_statistic(term, statistic, block).times(*block.mean(tuple(map(untwinned, statistic))))
        return term

    def _products_of_statistics(self, term: Term) -> list[Term]:
        """The passes: terms with the same expectation in all, each of them a product of the blocks' statistics."""
        term = local_bounds.tightened(term, self)
        terms = local_bounds.disentangled(term, self)
        for block in self.blocks_in(term):
            terms = each(terms, spelled_for, block, self.expander)
            if not block.anchors_are_exact:
                terms = each(terms, self.centring.in_deviations, block, block.anchored)
        terms = [whole.without(whole.atoms).times(*map(self._with_constants, whole.atoms)) for whole in terms]
        return each(terms, self.centring.means_and_covariances)

    def _with_constants(self, expr: Expr) -> Expr:
        """An expression with a value in place of all that is constant under q: points, means and local bounds."""
        if expr not in self._evaluated:
            self._evaluated[expr] = self._constants_in(expr)
        return self._evaluated[expr]

    def _constants_in(self, expr: Expr) -> Expr:
        if isinstance(expr, LocalBound):
            return self._with_constants(expr.value)
        if isinstance(expr, Mean):
            return sum_of(collect(each(self.expander.expand(expr.body), self.of), expr.axes))
        node = expr.rebuild(tuple(map(self._with_constants, expr.children)))
        if isinstance(node, Residual):
            return residual_of_means(node.body)
        if isinstance(node, Ref) and node.role == "value" and self._is_continuous_point(node.name):
            block = self.block_of[node.name]
            return ExpectedStatistic(block.name, ValueOf(node.name), block.declared(node).at)
        return node

    def _is_continuous_point(self, name: str) -> bool:
        """Whether any function of the variable is simply evaluated at its value. A selector's are indicators."""
        return name in self.block_of and (unknown := self.expander.unknowns[name]).is_point and not unknown.is_selector
