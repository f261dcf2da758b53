"""Rows are summed into the members of a plate before they meet those members' own tables.

    sum_r A[i(r), a] B[r, b]  =  sum_m A[m, a] (sum over the r with i(r) = m of B[r, b])

That takes the axis `a` out of the loop over rows, and the inner sum is one that other terms need too.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ppl.blocks.base.block import Sizes, volume
from ppl.codegen.lower.terms import axes_of
from ppl.codegen.plan.tiling import Tiling, sends
from ppl.conjugacy.tables import subscripts_along
from ppl.conjugacy.terms import Term, canonical_binders
from ppl.graph.model import Graph
from ppl.ir.nodes import Axis, Delta, Expr, Ref, mul, total
from ppl.ir.rewrite import fresh_axis
from ppl.ir.variational import ExpectedStatistic, Residual
from ppl.thresholds import thresholds


class _Choice(NamedTuple):
    """A map that a term's rows could be sent through, with the atoms that would be outside and inside their sum."""

    map: Ref
    row: Axis
    outer: list[Expr]
    inner: list[Expr]
    """The inner atoms that are a single number for each row are left out."""


def sent_to_members(term: Term, graph: Graph, sizes: Sizes) -> Term:
    """Give an equal term that sends its rows to members, if many rows share each and that saves work."""
    options = []
    for choice in _choices(term):
        plate = target_of(choice.map, graph)
        if not plate or len(choice.inner) != 1 or sizes[plate] * thresholds.rows_for_a_member > sizes[choice.row.plate]:
            continue
        (inner,) = choice.inner
        elsewhere = axes_of(term.without(choice.outer).atoms) | term.expr.axes
        spared = (axes_of(choice.outer) & elsewhere) - inner.axes
        if spared or (isinstance(inner, Ref | ExpectedStatistic) and choice.row in inner.at):
            options.append((volume(spared, sizes), choice.map, plate))
    return _sent(term, *max(options)[1:]) if options else term


def sent_to_owners(term: Term, tiling: Tiling) -> Term:
    """Give an equal term that sends rows to the tile's own members, if the rows would multiply tables of both."""
    for choice in _choices(term):
        reads = {at for atom in choice.inner for at in subscripts_along(atom, choice.row)}
        is_one_table = len(reads) == 1 and choice.row not in reads
        if choice.map == tiling.owner(choice.row) and is_one_table and axes_of(choice.outer) != {choice.row}:
            return _sent(term, choice.map, tiling.plate)
    return term


def with_siblings_summed(term: Term) -> Term:
    """Give an equal term in which a sum over the rows that share a free row's parent is one atom, a table by parent."""
    for atom in term.atoms:
        is_join = isinstance(atom, Delta) and all(isinstance(c, Ref) and c.role == "parent" for c in atom.children)
        if is_join and len(rows := atom.axes & set(term.summed)) == 1 and len(atom.axes) == 2:
            inside = [other for other in term.atoms if other.axes & rows]
            if not any(atom.axes <= other.axes for other in inside if other != atom):
                rest = Term(
                    term.coefficient, term.without(inside).atoms, tuple(a for a in term.summed if a not in rows)
                )
                return rest.times(canonical_binders(total(mul(*inside), rows)))
    return term


def _sent(term: Term, through: Ref, plate: str) -> Term:
    member = fresh_axis(plate, term.axes)
    return Term(term.coefficient, (*term.atoms, Delta(member, through)), (*term.summed, member))


def _choices(term: Term) -> Iterator[_Choice]:
    is_joined = any(isinstance(atom, Delta) and isinstance(atom.right, Ref) for atom in term.atoms)
    for row in () if is_joined or sends(term) else term.summed:
        reads = {atom: set(subscripts_along(atom, row)) for atom in term.atoms if row in atom.axes}
        for through in sorted(set[Expr]().union(*reads.values())):
            outer = [atom for atom in term.atoms if reads.get(atom) == {through}]
            inner = [atom for atom in term.atoms if atom in reads and atom not in outer and atom.axes != {row}]
            is_map = isinstance(through, Ref) and through.at == (row,) and not through.blocks
            if is_map and outer and inner and not any(isinstance(atom, Residual) for atom in inner):
                assert isinstance(through, Ref)
                yield _Choice(through, row, outer, inner)


def target_of(through: Ref, graph: Graph) -> str | None:
    """Name the plate that a map leads to."""
    match through.role:
        case "parent":
            return graph.lineage(through.name)[-2]
        case "row" | "column":
            return graph[through.name].axes[through.role == "column"].plate
        case "value":
            return graph[through.name].ranges_over
    return None
