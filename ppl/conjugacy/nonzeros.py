"""Zero counts cost nothing: a term with a factor that is 0 wherever a count is 0 is summed over the other cells alone.

Those cells form a hidden plate, with a map to each axis of the matrix. The other terms stay on the whole crossing,
where they factorise. Only the plan of a sweep is written so: the algebra, and what is printed, keep the user's plates.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ppl.blocks.base.block import Sizes
from ppl.conjugacy.terms import Term, canonical_binders
from ppl.ir.nodes import ZERO, Delta, Expr, Ref, Sum
from ppl.ir.plates import cells_of
from ppl.ir.rewrite import fresh_axis, substitute, transform, walk


def on_nonzeros(term: Term, sizes: Sizes) -> Term:
    """An equal term. A matrix is stored by its nonzeros if `sizes` has the plate of its cells."""

    def inner_sum(node: Expr) -> Expr:
        if isinstance(node, Ref) and _counts_in(node, sizes) == [node] and len(set(node.at)) == 1:
            return Ref(node.name, node.at[:1], "diagonal")
        if isinstance(node, Sum) and (moved := _moved(replace(Term.of(node.body), summed=node.bound), sizes)):
            return canonical_binders(moved.expr)
        return node

    if not any(_counts_in(atom, sizes) for atom in term.atoms):
        return term
    term = _moved(term, sizes) or term
    return replace(term, atoms=()).times(*(transform(atom, inner_sum) for atom in term.atoms))


def _counts_in(expr: Expr, sizes: Sizes) -> list[Ref]:
    counts = {name for name in expr.names if cells_of(name) in sizes}
    nodes = walk(expr) if counts else ()
    return [node for node in nodes if isinstance(node, Ref) and node.role == "value" and node.name in counts]


def _vanishing(term: Term, sizes: Sizes) -> Iterator[Ref]:
    """The counts that the term sums over, and is 0 without."""
    for atom in term.atoms:
        for count in _counts_in(atom, sizes):
            is_crossing = set(count.at) == count.axes <= atom.axes and len(count.axes) == 2
            if is_crossing and count.axes & set(term.summed) and substitute(atom, {count: ZERO}) == ZERO:
                yield count


def _moved(term: Term, sizes: Sizes) -> Term | None:
    count = next(_vanishing(term, sizes), None)
    if count is None:
        return None
    cell = fresh_axis(cells_of(count.name), term.axes)
    maps = dict(zip(count.at, (Ref(count.name, (cell,), "row"), Ref(count.name, (cell,), "column")), strict=True))
    changes = {count: Ref(count.name, (cell,), "count"), **maps}
    sent = (Delta(axis, at) for axis, at in maps.items() if axis not in term.summed)
    summed = (*(axis for axis in term.summed if axis not in maps), cell)
    return Term(term.coefficient, (), summed).times(*(substitute(atom, changes) for atom in term.atoms), *sent)
