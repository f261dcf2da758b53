"""The part of the ELBO that belongs to some variables, member by member."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.complete_conditional import constant_terms
from ppl.conjugacy.elbo import sum_over_members
from ppl.conjugacy.terms import Term
from ppl.graph.model import Graph
from ppl.inference.problem import Solution
from ppl.ir.nodes import Axis, Expr, Ref
from ppl.ir.plates import cells_of
from ppl.ir.rewrite import transform
from ppl.ir.statistics import ENTROPY, LOG_NORMALISER
from ppl.ir.variational import ExpectedStatistic
from ppl.numerics.arrays import Array
from ppl.posterior.algebra.inexact import Inexact
from ppl.posterior.joint.evaluator import Evaluator
from ppl.posterior.joint.posterior import JointPosterior, fitted_factors


def share(solution: Solution, names: Collection[str], plates: Sequence[str] = ()) -> Array:
    """The expected log densities of these variables, and the entropies of the blocks that hold only them.

    It has an axis for each of the plates, and is summed over all others. Raises `Inexact` if a term has no one member.
    """
    problem, graph, names = solution.problem, solution.problem.graph, frozenset(names)
    analysis, transient = problem.analysis, frozenset(name for name, q in solution.factors.items() if not q.arrays)
    terms = problem.compiler.once((analysis, "share", names, transient), lambda: _terms(analysis, names, transient))
    evaluator = Evaluator(JointPosterior(graph, problem.data.dataset, fitted_factors(solution)))
    total = np.zeros([evaluator.size(plate) for plate in plates])
    for term in terms:
        owners = [_owner(graph, term, plate) for plate in plates]
        longest = sorted(term.summed, key=lambda axis: evaluator.size(axis.plate))[-1:]
        kept = sorted({axis for owner in owners for axis in owner.axes}) or longest
        values = evaluator.value(replace(term, summed=tuple(a for a in term.summed if a not in kept)).expr, kept)
        if plates and owners == kept:
            total += values
        elif plates:
            np.add.at(total, tuple(evaluator.value(owner, kept) for owner in owners), values)
        else:
            total += values.sum()
    return total


def _owner(graph: Graph, term: Term, plate: str) -> Expr:
    """The member of a plate that each entry of a term belongs to."""
    owners: list[Expr] = []
    for axis in term.summed:
        if axis.plate in graph.plates and plate in graph.lineage(axis.plate):
            owners.append(graph.ancestors_of_rows([axis]).get(Axis(plate), axis))
        for matrix in graph.of_kind("observed"):
            if cells_of(matrix.name) == axis.plate and Axis(plate) in matrix.axes:
                owners.append(Ref(matrix.name, (axis,), "column" if matrix.axes.index(Axis(plate)) else "row"))
    if len(owners) != 1:
        raise Inexact
    return owners[0]


def _terms(analysis: Analysis, names: frozenset[str], transient: frozenset[str]) -> list[Term]:
    """A transient block is at its optimum, so its log normaliser stands for its entropy and all its terms."""
    numbers = {block.name: str(number) for number, block in enumerate(analysis.blocks)}

    def from_table(node: Expr) -> Expr:
        return (
            ExpectedStatistic(numbers[node.block], node.statistic, node.at)
            if isinstance(node, ExpectedStatistic)
            else node
        )

    others = {n for name, own in analysis.joint.terms.items() if name not in names for t in own for n in t.names}
    blocks = [block for block in analysis.blocks if names >= {*block.variables}]
    solved = [block for block in blocks if block.name in transient and others.isdisjoint(block.variables)]
    densities = [term for name, own in analysis.joint.terms.items() if name in names for term in own]
    for block in solved:
        densities = constant_terms(block, densities, analysis.expectation)
    terms = [part for term in densities for part in analysis.expectation.of(term)]
    for block in blocks:
        statistic = LOG_NORMALISER if block in solved else ENTROPY
        terms.append(
            sum_over_members(block, analysis.joint).times(ExpectedStatistic(block.name, statistic, block.batch_axes))
        )
    return [replace(term, atoms=tuple(transform(atom, from_table) for atom in term.atoms)) for term in terms]
