"""How a pass cuts the data into tiles, and which blocks can be solved inside them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from ppl.blocks.base.block import Block
from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.nonzeros import on_nonzeros
from ppl.conjugacy.terms import Term, each
from ppl.ir.nodes import Axis, Delta, Expr, Ref
from ppl.ir.rewrite import substitute, walk
from ppl.ir.variational import ExpectedStatistic


@dataclass(frozen=True)
class Tiling:
    """A `Tiling` puts a run of members of `plate` in each tile, with the rows of other plates that they own."""

    plate: str
    owners: tuple[tuple[str, Expr], ...] = ()
    """Each of those other plates has a subscript that gives a row's member."""

    @property
    def plates(self) -> tuple[str, ...]:
        return (self.plate, *(plate for plate, _ in self.owners))

    def owner(self, row: Axis) -> Expr:
        """Give the member that a row belongs to."""
        return substitute(dict(self.owners).get(row.plate, Axis(row.plate)), {Axis(row.plate): row})

    def cut(self, term: Term) -> frozenset[Axis]:
        """Give the axes of a term that run over just the tile."""
        targets = sends(term)
        rows = {axis for axis in term.axes if axis.plate in self.plates and axis not in targets}
        return frozenset(rows | {axis for axis, at in targets.items() if at in map(self.owner, rows)})


def sends(term: Term, rows: Iterable[Axis] | None = None) -> dict[Axis, Expr]:
    """Give the axes to whose members a term sends its summed rows, or these of them, each with its map."""
    rows = set(term.summed if rows is None else rows)
    deltas = (atom for atom in term.atoms if isinstance(atom, Delta) and isinstance(atom.right, Ref))
    # A row that a map takes to itself is only picked out.
    deltas = (delta for delta in deltas if delta.left not in delta.right.axes)
    return {delta.left: delta.right for delta in deltas if isinstance(delta.left, Axis) and delta.right.axes & rows}


def lies_in_tiles(term: Term, tiling: Tiling, local: Collection[str]) -> bool:
    """Say whether a term sums over the rows that tiles own, and reads the `local` blocks at just those rows' owners."""
    rows = [axis for axis in term.axes if axis.plate in tiling.plates]
    if len(rows) != 1 or rows[0] not in term.summed or rows[0].plate == tiling.plate or sends(term):
        return False
    nodes = (node for atom in term.atoms for node in walk(atom))
    reads = [node for node in nodes if isinstance(node, ExpectedStatistic) and node.block in local]
    return bool(reads) and all(tiling.owner(rows[0]) in read.at for read in reads)


def local_tiling(blocks: Sequence[Block], plate: str, analysis: Analysis) -> Tiling | None:
    """Find the tiling, if any, in which each member of these blocks shares a tile with all the rows that touch it."""
    owned: dict[str, tuple[int, Expr]] = {}
    for block in blocks:
        ancestors = analysis.graph.ancestors_of_rows(block.batch_axes) | {axis: axis for axis in block.batch_axes}
        if Axis(plate) not in ancestors:
            return None
        (row,) = ancestors[Axis(plate)].axes
        # A factor for a whole ragged member has no axis of its own to be cut along.
        if any(row not in unknown.axes for unknown in block.unknowns):
            return None
        owned |= {unknown.name: (unknown.axes.index(row), ancestors[Axis(plate)]) for unknown in block.unknowns}
    owners: dict[str, Expr] = {}
    transient = {name for block in blocks if block.transient for name in block.variables}
    terms = [
        on_nonzeros(term, analysis.sizes) for _, term in analysis.joint.products if not term.names.isdisjoint(owned)
    ]
    for term in terms:
        for ref in (node for atom in term.atoms for node in walk(atom) if isinstance(node, Ref)):
            if ref.role == "value" and ref.name in owned:
                position, path = owned[ref.name]
                at = ref.at[position]
                # A ragged block's rows are read in place, never through a map.
                if (
                    len(at.axes) != 1
                    or not at.axes <= term.axes
                    or not (isinstance(at, Axis) or isinstance(path, Axis))
                ):
                    return None
                # A map of a map is followed one step at a time, and the first step reads every member.
                if ref.name in transient and any(isinstance(inner, Ref) for inner in at.children):
                    return None
                (row,) = at.axes
                owner = substitute(substitute(path, dict.fromkeys(path.axes, at)), {row: Axis(row.plate)})
                if owners.setdefault(row.plate, owner) != owner:
                    return None
    if owners.pop(plate, Axis(plate)) != Axis(plate) or any(isinstance(owner, Axis) for owner in owners.values()):
        return None
    tiling = Tiling(plate, tuple(sorted(owners.items())))
    unknowns = analysis.joint.unknowns
    # An unknown that every row reads at one fixed member gets sums from all tiles, not just from that member's.
    for ref in (node for term in terms for atom in term.atoms for node in walk(atom) if isinstance(node, Ref)):
        axes = unknowns[ref.name].axes if ref.role == "value" and ref.name in unknowns else ()
        if any(axis.plate in tiling.plates and not at.axes for axis, at in zip(axes, ref.at, strict=False)):
            return None
    for block in analysis.blocks:
        terms = each(terms, block.rewritten)
    return tiling if all(sum(axis.plate in tiling.plates for axis in term.axes) == 1 for term in terms) else None
