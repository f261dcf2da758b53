"""Copies that depend on one another are drawn a colour at a time. Each turn needs only the rows that read its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from ppl.conjugacy.block import Block
from ppl.data.subsets import Subsets
from ppl.factors.base import Array, Factor
from ppl.factors.drawn import AtDraw, Drawing
from ppl.inference.problem import Problem
from ppl.ir.nodes import Axis, Ref, Same, Size
from ppl.ir.rewrite import walk


def turns_of(problem: Problem, q: Mapping[str, Factor]) -> dict[str, list[Problem]]:
    """For each block, the problem to solve it in at each turn but the last, which is the sweep's."""
    found = {}
    for block in problem.analysis.blocks:
        factor = q[block.name]
        assert isinstance(factor, Drawing)
        found[block.name] = [problem] * (factor.turns - 1)
        if factor.turns > 1 and isinstance(factor, AtDraw) and (links := _links(problem, block)):
            plate, colours = links[0].at[0].plate, factor.colours[block.variables[0]]  # type: ignore[attr-defined]
            subsets = Subsets(problem.graph, problem.data.dataset, plate, {})
            rows = _rows_by_colour([colours[problem.data.array(link)] for link in links], factor.turns)
            found[block.name] = [problem.on(subsets.of(own)[0]) for own in rows[:-1]]
    return found


def _links(problem: Problem, block: Block) -> list[Ref]:
    """The indices through which one plate of plain rows reads selectors of one axis. Empty if there is none."""
    graph, links = problem.graph, defaultdict[Axis, set[Ref]](set)
    terms = [term for own in problem.analysis.updates[block.name].values() for term in own]
    if any(not unknown.is_selector or unknown.axes != block.unknowns[0].axes[:1] for unknown in block.unknowns):
        return []
    for term in terms:
        picks = (atom.children for atom in term.atoms if isinstance(atom, Same) and not atom.axes <= {*term.summed})
        own = {at for each in picks for at in each if (v := graph.read_by(at)) and v.kind == "index" and v.ref == at}
        for row in term.summed:
            links[row] |= {at for at in own if isinstance(at, Ref) and at.at == (row,)}
    rows = [row for row, own in links.items() if own]
    if len(rows) != 1 or graph.lineage(plate := rows[0].plate) != (plate,):
        return []
    reading = (t for t in terms if any(axis.plate == plate for axis in t.axes))
    is_linked = all(any(isinstance(a, Same) and links[rows[0]] & {*a.children} for a in t.atoms) for t in reading)
    is_counted = any(node == Size(plate) for term in terms for node in walk(term.expr))
    is_plain = all(axis.plate != plate for u in problem.analysis.joint.unknowns.values() for axis in u.axes)
    is_alone = all(plate not in (other.within, other.like) for other in graph.plates.values())
    is_picked = any(variable.ranges_over == plate for variable in graph.variables.values())
    return sorted(links[rows[0]]) if is_linked and is_plain and is_alone and not (is_counted or is_picked) else []


def _rows_by_colour(colours: list[Array], count: int) -> list[Array]:
    """`colours` has those of each row's member, for each index."""
    size = len(colours[0])
    colour, row = np.divmod(np.unique(np.stack(colours).astype(np.intp) * size + np.arange(size)), size)
    return np.split(row, np.searchsorted(colour, np.arange(1, count)))
