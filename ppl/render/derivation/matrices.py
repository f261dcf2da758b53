"""Reading a sum over repeated indices as a product of vectors and matrices."""

from collections.abc import Sequence
from dataclasses import dataclass

from ppl.ir.nodes import Axis, Delta, Expr


class NoMatrixForm(Exception):
    """The expression needs its indices."""


@dataclass(frozen=True)
class Link:
    """A factor with the axes of its rows and its columns. A vector lacks one, and a diagonal has the same for both."""

    factor: Expr
    row: Axis | None
    column: Axis | None


def chains(factors: Sequence[Expr], free: Sequence[Axis], summed: Sequence[Axis]) -> list[list[Link]]:
    """Order the factors so that neighbours share an axis. Scalar chains come first, and last that of the free axes.

    A chain whose ends have the same summed axis is a trace.
    """
    hidden = {*free, *summed}
    pending = list(factors)

    def rank(factor: Expr) -> int:
        return len(factor.axes & hidden)

    if any(rank(factor) > 2 for factor in pending):
        raise NoMatrixForm

    def follow(axis: Axis | None, goal: Axis | None = None) -> list[Link]:
        links: list[Link] = []
        while axis is not None and (met := [factor for factor in pending if axis in factor.axes]):
            # Of several factors on one axis, all but the last act as diagonal matrices.
            factor = min(met, key=rank)
            if len(met) > 1 and rank(factor) == 2:
                raise NoMatrixForm
            pending.remove(factor)
            onward = next(iter(factor.axes & hidden - {axis}), axis if len(met) > 1 or axis == goal else None)
            links.append(Link(factor, axis, onward))
            axis = onward
        return links

    main = follow(free[0], free[1] if len(free) == 2 else None) if free else []
    if len(free) == 2 and main and main[-1].column is None:
        main += [Link(link.factor, link.column, link.row) for link in reversed(follow(free[1]))]
    if free and (not main or main[-1].column != (free[1] if len(free) == 2 else None)):
        raise NoMatrixForm
    scalars = []
    while pending:
        first = min(pending, key=rank)
        pending.remove(first)
        *start, end = sorted(first.axes & hidden)
        chain = [Link(first, start[0] if start else None, end), *follow(end)]
        if chain[-1].column != chain[0].row:
            raise NoMatrixForm
        scalars.append(chain)
    return [*scalars, main] if free else scalars


def is_identity(link: Link) -> bool:
    return isinstance(link.factor, Delta) and {link.factor.left, link.factor.right} == {link.row, link.column}
