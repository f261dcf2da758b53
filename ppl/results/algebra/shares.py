"""The part of the bound that belongs to some variables, member by member."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.terms import Term
from ppl.factors.base import ENTROPY, Array
from ppl.graph.model import Graph
from ppl.inference.problem import Solution
from ppl.ir.nodes import Axis, Expr, Moment, Ref, cells_of
from ppl.ir.rewrite import transform
from ppl.results.algebra.covariances import Inexact
from ppl.results.beliefs.belief import Belief, parts_of
from ppl.results.beliefs.scene import Scene


def share(solution: Solution, names: Collection[str], plates: Sequence[str] = ()) -> Array:
    """The expected log densities of these variables, and the entropies of the blocks that hold only them.

    It has an axis for each of the plates, and is summed over all others. Raises `Inexact` if a term has no one member.
    """
    problem, graph, names = solution.problem, solution.problem.graph, frozenset(names)
    terms = problem.compiler.once((problem.analysis, "share", names), lambda: _terms(problem.analysis, names))
    scene = Scene(Belief(graph, problem.data.dataset, parts_of(solution)))
    total = np.zeros([scene.size(plate) for plate in plates])
    for term in terms:
        owners = [_owner(graph, term, plate) for plate in plates]
        longest = sorted(term.summed, key=lambda axis: scene.size(axis.plate))[-1:]
        kept = sorted({axis for owner in owners for axis in owner.axes}) or longest
        values = scene.value(replace(term, summed=tuple(a for a in term.summed if a not in kept)).expr, kept)
        if plates:
            np.add.at(total, tuple(scene.whole(owner, kept) for owner in owners), values)
        else:
            total += values.sum()
    return total


def _owner(graph: Graph, term: Term, plate: str) -> Expr:
    """The member of a plate that each entry of a term belongs to."""
    owners: list[Expr] = []
    for axis in term.summed:
        if axis.plate in graph.plates and plate in graph.lineage(axis.plate):
            owners.append(graph.ancestors_of_rows([axis]).get(Axis(plate), axis))
        for matrix in (
            v for v in graph.of_kind("observed") if cells_of(v.name) == axis.plate and Axis(plate) in v.axes
        ):
            owners.append(Ref(matrix.name, (axis,), "column" if matrix.axes.index(Axis(plate)) else "row"))
    if len(owners) != 1:
        raise Inexact
    return owners[0]


def _terms(analysis: Analysis, names: Collection[str]) -> list[Term]:
    numbers = {block.name: str(number) for number, block in enumerate(analysis.blocks)}

    def from_table(node: Expr) -> Expr:
        return Moment(numbers[node.block], ("expect", *node.what), node.at) if isinstance(node, Moment) else node

    densities = (term for name, terms in analysis.joint.factors.items() if name in names for term in terms)
    terms = [part for term in densities for part in analysis.expectation.of(term)]
    for block in (block for block in analysis.blocks if set(block.variables) <= set(names)):
        terms.append(analysis.weights(block).times(Moment(block.name, ENTROPY, block.copies)))
    return [replace(term, atoms=tuple(transform(atom, from_table) for atom in term.atoms)) for term in terms]
