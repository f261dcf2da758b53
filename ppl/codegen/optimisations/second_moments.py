"""Second moments that rows read through a map are summed without a table of them.

The sum of E[x x'] over a member's rows is the sum of the covariances, which their factor takes from its own storage,
plus the Gram matrix of the means. The noise precision and the ELBO then need just those two sums again.
"""

from __future__ import annotations

from collections.abc import Sequence

from ppl.codegen.emit.program import Value, named
from ppl.codegen.lower.reader import Reader
from ppl.codegen.lower.terms import axes_of
from ppl.ir.nodes import Axis, Expr, factors_of, mul, terms_of
from ppl.ir.statistics import ProductOfDeviations
from ppl.ir.variational import ExpectedStatistic
from ppl.thresholds import thresholds


def second_moments(lower: Reader, atoms: Sequence[Expr], row: Axis) -> list[list[ExpectedStatistic]] | None:
    """Write a product as a sum of covariances and of outer products of vectors, all read through one map, if it is."""
    pieces = [list(factors_of(piece)) for piece in terms_of(mul(*atoms))]
    statistics = [[atom for atom in piece if isinstance(atom, ExpectedStatistic) and atom.at] for piece in pieces]
    entry = axes_of(atoms) - {row}
    if pieces != statistics or not entry or lower.volume([row, *entry]) < thresholds.least_for_kernel:
        return None
    for piece in statistics:
        if any(len(_entries([statistic], row)) != len(statistic.at) - 1 for statistic in piece):
            return None
        own = _entries(piece, row)
        is_covariance = len(piece) == 1 and isinstance(piece[0].statistic, ProductOfDeviations)
        is_covariance = is_covariance and row in piece[0].at[0].axes
        is_outer = [len(statistic.at) for statistic in piece] == [2, 2]
        if not (is_covariance or is_outer) or sorted(own) != sorted(entry) or not lower.cut.isdisjoint(entry):
            return None
    maps = {at for piece in statistics for statistic in piece for at in statistic.at if row in at.axes}
    is_kept = all(name in lower.plan.blocks and not lower.solved_in_tile(name) for name in mul(*atoms).blocks)
    is_mapped = len(maps) == 1 and row not in maps and axes_of(maps) == {row} and not lower.tiled_plate(min(maps))
    return statistics if is_kept and is_mapped else None


def summed_second_moments(
    lower: Reader, pieces: list[list[ExpectedStatistic]], row: Axis, members: Sequence[Axis], into: Sequence[Value]
) -> Value:
    """Sum the pieces into members. `into` holds the first arguments of `sum_into`: sizes, codes and weights."""
    (through,) = (at for at in pieces[0][0].at if row in at.axes)
    sums, picks = [], lower.picks([through], [row])
    for piece in pieces:
        dims = [*members, *_entries(piece, row)]
        arguments, work = ", ".join(map(str, into)), lower.volume([row, *dims[len(members) :]])
        if len(piece) == 2:
            left, right = (lower.arranged(lower.value(mean), [through, *_entries([mean], row)]) for mean in piece)
            code = f"outer_into({arguments}, {left}, {right}, {picks})"
            sums.append(lower.assign(named("gram", left), code, dims, *into, left, right, picks, work=work / 8))
        else:
            name, what = piece[0].block, piece[0].statistic
            factor = Value(f"q[{name!r}]", reads=frozenset([name]))
            code = f"{factor}.pooled({arguments}, {picks})"
            pooled = lower.assign(f"pooled {name}", code, [], *into, factor, picks, work=work / 2)
            sums.append(lower.assign(" ".join(["sum cov", *what.variables]), f"{pooled}({what!r})", dims, pooled))
    return lower.total([(1, each) for each in sums])


def _entries(piece: Sequence[ExpectedStatistic], row: Axis) -> list[Expr]:
    """List the subscripts of some statistics, but for the map through which the rows read them."""
    return [at for statistic in piece for at in statistic.at if row not in at.axes]
