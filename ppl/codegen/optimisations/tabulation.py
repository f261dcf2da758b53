"""Rows that only pick entries of tables are counted once, and the sweeps then run over the table of counts.

    sum_r y[r] f(i(r), j(r))  =  sum_ij N[i, j] f(i, j),  where N[i, j] is the sum of y over the rows that pick (i, j)

A long table in which most pairs occur then costs what the same data costs as a matrix.
"""

from __future__ import annotations

from collections.abc import Collection

from ppl.blocks.base.block import Sizes, volume
from ppl.codegen.optimisations.members import target_of
from ppl.codegen.plan.tiling import Tiling, sends
from ppl.conjugacy.tables import subscripts_along
from ppl.conjugacy.terms import Term, canonical_binders
from ppl.graph.model import Graph
from ppl.ir.nodes import Axis, Delta, Expr, Ref, mul, total
from ppl.ir.rewrite import fresh_axis, substitute, walk
from ppl.thresholds import thresholds

# A matrix product visits this many cells in the time that a row takes to pick its entries.
CELLS_FOR_A_ROW = 3
# The counts are kept in memory, even where the rows lie on disk.
MOST_CELLS = 2**22
# Past this many rows, they may lie in many partitions. Each has a table of its own, which must then be small.
MANY_ROWS, FEW_CELLS = 2**23, 2**16


def tabulated(term: Term, graph: Graph, sizes: Sizes, tilings: Collection[Tiling]) -> Term:
    """Give an equal term that sums over cells and not over rows, if the cells are few and the tiles can cut them."""
    for row in term.summed if term.expr.blocks else ():
        members = _members(term, row, graph) if sizes[row.plate] >= thresholds.least_tabulated else None
        most = min(CELLS_FOR_A_ROW * sizes[row.plate], FEW_CELLS if sizes[row.plate] > MANY_ROWS else MOST_CELLS)
        if not members or volume(members.values(), sizes) > most:
            continue
        picks = [Delta(axis, at) for at, axis in members.items()]
        numbers = [atom for atom in term.atoms if _is_number_of(atom, row)]
        others = [substitute(atom, members) for atom in term.atoms if atom not in (*numbers, *picks)]
        summed = (*(axis for axis in term.summed if axis != row), *(a for a in members.values() if a not in term.axes))
        cells = Term(term.coefficient, (), summed).times(
            *others, canonical_binders(total(mul(*numbers, *picks), [row]))
        )
        if row not in cells.axes and all(_can_cut(tiling, cells, row, members) for tiling in tilings):
            return cells
    return term


def _is_number_of(atom: Expr, row: Axis) -> bool:
    return atom.axes == {row} and not atom.blocks


def _members(term: Term, row: Axis, graph: Graph) -> dict[Expr, Axis] | None:
    """Give an axis for each map through which the rows read tables, or None if they read anything else."""
    members = {at: axis for axis, at in sends(term, [row]).items()}
    taken = {*term.axes, *(node for atom in term.atoms for node in walk(atom) if isinstance(node, Axis))}
    readers = term.without(Delta(axis, at) for at, axis in members.items()).atoms
    reads = {at for atom in readers if not _is_number_of(atom, row) for at in subscripts_along(atom, row)}
    for at in sorted(reads | members.keys()):
        if not (isinstance(at, Ref) and at.at == (row,) and (plate := target_of(at, graph))):
            return None
        members.setdefault(at, fresh_axis(plate, [*taken, *members.values()]))
    return members


def _can_cut(tiling: Tiling, cells: Term, row: Axis, members: dict[Expr, Axis]) -> bool:
    """Say whether the cells have at most one axis that a tiling cuts, which stands for the rows' owners."""
    cut = [axis for axis in cells.axes if axis.plate in tiling.plates]
    if row.plate not in tiling.plates:
        return set(cut).isdisjoint(members.values()) or len(cut) == 1
    owner = members.get(tiling.owner(row))
    return cut == [owner] if owner else not cut and len(tiling.owners) <= 1
