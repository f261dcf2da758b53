"""What a plan means, said plainly: every term is evaluated on whole arrays, with no tile, kernel or shared work."""

from ppl.conjugacy.terms import sum_of
from ppl.ir.bindings import Bindings
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import add, terms_of
from ppl.ir.rewrite import walk
from ppl.ir.variational import ExpectedStatistic


def _blocks_read(expr):
    return {node.block for node in walk(expr) if isinstance(node, ExpectedStatistic)}


class Interpreter:
    def __init__(self, problem):
        self.problem, self.bound_terms = problem, sum_of(problem.analysis.elbo())
        self.updates = problem.analysis.updates

    def bound(self, q):
        """With the entropy of every block, where generated code uses log normalisers."""
        return float(evaluate(self.bound_terms, (), Bindings(self.problem.data, factors=q)))

    def bound_in(self, block, q):
        """The part of the bound that depends on one block, as a function of its factor."""
        part = add(*(term for term in terms_of(self.bound_terms) if block.name in _blocks_read(term)))
        return lambda factor: float(evaluate(part, (), Bindings(self.problem.data, factors={**q, block.name: factor})))

    def natural(self, block, q):
        terms, leaves = self.updates[block.name], Bindings(self.problem.data, factors=q)
        return {key: evaluate(sum_of(terms[key]), block.axes(key), leaves) for key in terms}

    def updated(self, blocks, q):
        """All at once, from the same factors."""
        return {**q, **{block.name: q[block.name].updated(self.natural(block, q)) for block in blocks}}

    def sweep(self, plan, q, local_steps):
        """The next factors, and the bound that is taken on the way."""
        transient = [plan.blocks[name] for name in plan.transient]
        for step in plan.steps:
            for block in step.local * (local_steps if step.alternates else 1):
                q = self.updated([block], self.updated(transient, q))
            before = self.updated(transient, q)
            q = self.updated(step.shared, before)
            if step.scores:
                bound = self.bound(before if step.scores == "before" else q)
        return q, bound
