"""Telling whether a product is a table: whether many rows of a block read each of its entries."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ppl.ir.nodes import Axis, Expr, Ref
from ppl.ir.rewrite import walk
from ppl.ir.variational import ExpectedStatistic

Key = frozenset[Expr]
"""A key holds the subscripts through which rows read a table: some maps, or some of several crossed axes."""


def key_of(atoms: Sequence[Expr], rows: tuple[Axis, ...]) -> Key | None:
    """Give the key of a product, or None if it may differ at every entry of the `rows`."""
    if len(rows) == 1:
        arrays = [node for atom in atoms for node in walk(atom) if isinstance(node, ExpectedStatistic)]
        maps = frozenset(at for atom in atoms for at in subscripts_along(atom, rows[0]))
        # Several maps make a table only if one array has them all. Otherwise it could have more entries than the rows.
        is_table = len(maps) <= 1 or any(maps <= set(array.at) for array in arrays)
        return maps if is_table and rows[0] not in maps else None
    axes = frozenset(axis for atom in atoms for axis in atom.axes if axis in rows)
    return None if len(axes) == len(rows) else axes


def widest(keys: Iterable[Key]) -> list[Key]:
    """List the distinct keys that lie within no other."""
    keys = list(dict.fromkeys(keys))
    return [key for key in keys if not any(key < other for other in keys)]


def subscripts_along(expr: Expr, row: Axis) -> Iterator[Expr]:
    """Give the subscripts through which an expression depends on a row."""
    if isinstance(expr, Ref | ExpectedStatistic):
        yield from (at for at in expr.at if row in at.axes)
    elif expr == row:
        yield row
    elif row in expr.axes:
        for child in expr.children:
            yield from subscripts_along(child, row)
