"""Members that depend on one another are drawn a colour at a time. Each turn needs only the rows that read its own."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ppl.blocks.base.block import Block
from ppl.blocks.base.drawing import DrawingFactor
from ppl.data.subsets import Subsets
from ppl.inference.problem import Problem
from ppl.ir.nodes import Delta, Ref, Size
from ppl.ir.rewrite import walk
from ppl.numerics.arrays import Array


def turns_of(problem: Problem, q: Mapping[str, DrawingFactor]) -> dict[str, list[Problem]]:
    """The problem to solve each block in, at each turn but the last, which is the sweep's."""
    found = {}
    for block in problem.analysis.blocks:
        factor = q[block.name]
        found[block.name] = [problem] * (factor.turns - 1)
        colours = factor.turns_of(block.variables[0])
        if factor.turns > 1 and colours is not None and (links := _links(problem, block)):
            (row,) = links[0].axes
            subsets = Subsets(problem.graph, problem.data.dataset, row.plate, {})
            rows = _rows_by_colour([colours[problem.data.array(link)] for link in links], factor.turns)
            found[block.name] = [problem.on(subsets.of(own)[0]) for own in rows[:-1]]
    return found


def _links(problem: Problem, block: Block) -> list[Ref]:
    """The indices through which the rows of one plate reach a block of selectors. Empty unless that is the only way."""
    graph, axes = problem.graph, block.unknowns[0].axes
    if len(axes) != 1 or any(not unknown.is_selector or unknown.axes != axes for unknown in block.unknowns):
        return []
    indices = [variable.ref for variable in graph.of_kind("index") if len(variable.axes) == 1]
    terms = [term for own in problem.analysis.updates[block.name].values() for term in own]
    linked = {term: {index for index in indices if Delta(axes[0], index) in term.atoms} for term in terms}
    links = sorted(set[Ref]().union(*linked.values()))
    plates = {axis.plate for link in links for axis in link.axes}
    if len(plates) != 1 or not _are_plain_rows(plate := plates.pop(), problem):
        return []
    unlinked = (term for term in terms if not linked[term])
    is_summed_whole = any(axis.plate == plate for term in unlinked for axis in term.axes)
    return [] if is_summed_whole or any(Size(plate) in walk(term.expr) for term in terms) else links


def _are_plain_rows(plate: str, problem: Problem) -> bool:
    """Whether some may be dropped: no unknown lies on them, and nothing refers to them."""
    graph, unknowns = problem.graph, problem.analysis.joint.unknowns.values()
    tied = {axis.plate for unknown in unknowns for axis in unknown.axes}
    tied |= {name for other in graph.plates.values() for name in (other.within, other.like) if name}
    is_picked = any(variable.ranges_over == plate for variable in graph.variables.values())
    return plate not in tied and not is_picked and not graph.plates[plate].within


def _rows_by_colour(colours: list[Array], count: int) -> list[Array]:
    """`colours` has those of each row's member, for each index."""
    size = len(colours[0])
    colour, row = np.divmod(np.unique(np.stack(colours).astype(np.intp) * size + np.arange(size)), size)
    return np.split(row, np.searchsorted(colour, np.arange(1, count)))
