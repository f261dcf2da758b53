"""Lowering one term. Maps form a sparse operand, so gather-multiply-sum becomes a row dot or a sparse-dense product."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from ppl.codegen.emit.program import Value, maps, named, tupled
from ppl.codegen.lower.reader import Reader
from ppl.codegen.lower.terms import axes_of, split
from ppl.codegen.optimisations.differences import through_differences
from ppl.codegen.optimisations.running import through_running_sums
from ppl.codegen.optimisations.second_moments import second_moments, summed_second_moments
from ppl.codegen.plan.tiling import sends
from ppl.conjugacy.terms import Term
from ppl.ir.nodes import Axis, Delta, Expr, Ref, Size
from ppl.ir.rewrite import fresh_axis
from ppl.ir.variational import ExpectedStatistic
from ppl.thresholds import thresholds

MOST_CONSTANTS_BY_ROW = 2**15


def contract(lower: Reader, term: Term, given: Sequence[Value] = ()) -> Value:
    """Lower a term, multiplied inside its sum by any `given` values."""
    # No part of the term may sum over an axis that a given value has too.
    shared = frozenset[Axis]().union(*map(_axes, given)) & set(term.summed)
    if found := _data_summed(lower, term, shared):
        return contract(lower, found[0], [*given, found[1]])
    if (rows := axes_of(sends(term).values())) and shared.isdisjoint(rows):
        inside, outside = split(term, rows, shared)
        sums = lower.remembered(inside, partial(_scattered, lower, inside, sorted(rows)))
        return contract(lower, outside, [*given, lower.summed(sums, set(sums.dims) - set(inside.summed))])
    if running := through_running_sums(lower, term, given, partial(contract, lower)):
        return running
    if (found := _joined(lower, term) or through_differences(lower, term)) and shared <= set(found[0].summed):
        return contract(lower, found[0], [*given, found[1]])
    used = [*(atom.axes for atom in term.atoms), *(_axes(value) for value in given)]
    values = [Value(repr(term.coefficient)), *given]
    values += [lower.size(axis) for axis in term.summed if not any(axis in axes for axes in used)]
    for atom in term.atoms:
        # A factor may be able to sum a statistic without ever building it.
        alone = [a for a in term.summed if atom.children.count(a) == 1 and sum(a in axes for axes in used) == 1]
        alone = [a for a in alone if sum(a in at.axes for at in atom.children) == 1]
        if isinstance(atom, ExpectedStatistic) and (lower.solved_in_tile(atom.block) or lower.cut.isdisjoint(alone)):
            values.append(lower.moment(atom, alone))
        else:
            values.append(lower.value(atom))
    return _reduced(lower, values, frozenset[Axis]().union(*used) - set(term.summed))


def _data_summed(lower: Reader, term: Term, shared: frozenset[Axis]) -> tuple[Term, Value] | None:
    """Take a sum that only the data is in out of the tiles, and so out of the sweeps. Give the rest, and that sum."""
    data = [atom for atom in term.atoms if not atom.blocks]
    # The rows that belong to a tile's members are all of those members' rows.
    owned = axes_of(at for axis, at in sends(term).items() if axis in lower.cut - set(term.summed))
    inner = (axes_of(data) & set(term.summed)) - axes_of(term.without(data).atoms) - shared - (lower.cut - owned)
    inside = [atom for atom in data if atom.axes & inner]
    kept = axes_of(inside) - inner
    # A number for each of many rows would make memory grow with data that may lie on disk.
    is_by_row = len(kept) == 1 and not owned and lower.volume(kept) > MOST_CONSTANTS_BY_ROW
    if kept.isdisjoint(lower.cut) or is_by_row or not any(kept <= atom.axes for atom in inside):
        return None
    rest = Term(term.coefficient, term.without(inside).atoms, tuple(axis for axis in term.summed if axis not in inner))
    return rest, lower.constant(Term.of(*inside).over(sorted(inner)))


def _joined(lower: Reader, term: Term) -> tuple[Term, Value] | None:
    """Join two rows that must have the same parent: sum one into the parents, and read that sum from the other."""
    for atom in (atom for atom in term.atoms if isinstance(atom, Delta)):
        for row, other in ((atom.right, atom.left), (atom.left, atom.right)):
            if isinstance(row, Ref) and row.role == "parent" and row.axes <= set(term.summed) - other.axes:
                member = fresh_axis(lower.parent_of(row.name), term.axes)
                inside, outside = split(term.without([atom]), row.axes)
                is_apart = other.axes.isdisjoint(inside.summed)
                if is_apart and (set(inside.summed) >= row.axes or row.axes.isdisjoint(inside.axes)):
                    summed = tuple({*inside.summed, *row.axes})
                    sums = contract(lower, Term(1.0, (*inside.atoms, Delta(member, row)), summed))
                    rest = tuple(axis for axis in outside.summed if axis not in summed)
                    if isinstance(other, Ref) and other.axes <= set(rest) - lower.cut:
                        return Term(outside.coefficient, (*outside.atoms, Delta(member, other)), (*rest, member)), sums
                    return Term(outside.coefficient, outside.atoms, rest), lower.read_at(sums, {member: other})
    return None


def _axes(value: Value) -> frozenset[Axis]:
    return frozenset[Axis]().union(*(dim.axes for dim in value.dims))


def _by_rows(
    lower: Reader, values: Sequence[Value], rows: Sequence[Axis], keep: set[Expr]
) -> tuple[list[Value], list[Value]]:
    """Give one table for each way that the rows pick entries, and the operands that are no such table."""
    groups, others = defaultdict[tuple[Expr, ...], list[Value]](list), []
    for value in values:
        key, entry = lower.keyed(value, rows)
        if maps(value) and entry and set(maps(value)) <= set(key):
            groups[tuple(key)].append(value)
        else:
            others.append(lower.gathered(value))
    # A small operand that is summed against a table is cheaper to fold into it.
    for other in [other for other in others if other.dims and _axes(other).isdisjoint([*rows, *keep])]:
        for group in groups.values():
            if set(other.dims) <= {dim for table in group for dim in table.dims}:
                group.append(others.pop(others.index(other)))
                break
    tables = []
    for own, group in groups.items():
        elsewhere = [*others, *(table for other, members in groups.items() if other != own for table in members)]
        table = lower.dense(group, keep.union(own, *(value.dims for value in elsewhere)))
        table = lower.arranged(table, [*own, *sorted(lower.keyed(table, rows)[1], key=_entry_order(groups))])
        if len(table.dims) > len(own):
            tables.append(table)
        else:
            others.append(lower.gathered(table))
    return tables, others


def _entry_order(groups: dict[tuple[Expr, ...], list[Value]]) -> Callable[[Expr], int]:
    """Order entries as the operand with the most dimensions does, so that it at least need not be copied."""
    widest_first = sorted((value for group in groups.values() for value in group), key=lambda value: -len(value.dims))
    return [dim for value in widest_first for dim in value.dims].index


def _reduced(lower: Reader, values: Sequence[Value], keep: frozenset[Axis]) -> Value:
    mapped = {dim for value in values for dim in maps(value)}
    rows = sorted(max((dim.axes for dim in sorted(mapped)), key=lower.volume, default=()))
    if all(dim.axes <= keep for dim in mapped) and lower.are_compatible(values):
        return lower.dense(values, keep | mapped)
    tables, others = _by_rows(lower, values, rows, set(keep))
    keys, entry = [lower.keyed(table, rows)[0] for table in tables], _common_entry(lower, tables, rows)
    is_dot = entry and set(entry).isdisjoint(keep.union(*(other.dims for other in others)))
    is_large = lower.volume([*rows, *entry]) >= thresholds.least_for_kernel
    is_by_row = axes_of(dim for key in keys for dim in key) >= set(rows)
    if is_dot and is_by_row and (len(tables) == 2 or (len(tables) == 3 and is_large)):
        picks = [lower.picks(key, rows) for key in keys]
        arguments = ", ".join(f"{table}, {own}" for table, own in zip(tables, picks, strict=True))
        code, work = f"{'row_dot' if len(tables) == 2 else 'triple_dot'}({arguments})", lower.volume([*rows, *entry])
        dots = lower.assign(named("dot", *tables), code, rows, *tables, *picks, work=work)
        if len(tables) == 2:
            lower.program.dots[dots.code] = {picks[0].code: tables[0], picks[1].code: tables[1]}
        return lower.dense([*others, dots], keep)
    return lower.dense([*others, *map(lower.gathered, tables)], keep)


def _common_entry(lower: Reader, tables: Sequence[Value], rows: Sequence[Axis]) -> list[Expr]:
    """Give the dimensions of the entries that rows pick, if all the tables have the same ones in the same order."""
    entries = [lower.keyed(table, rows)[1] for table in tables]
    return entries[0] if entries and all(entry == entries[0] for entry in entries) else []


def _scattered(lower: Reader, term: Term, rows: list[Axis]) -> Value:
    """Sum rows into the members that their maps give."""
    sent = {axis: at for axis, at in sends(term).items() if at.axes <= set(rows)}
    atoms = term.without(Delta(axis, at) for axis, at in sent.items()).atoms
    free = term.axes - set(term.summed)
    members: dict[Axis, Expr] = {**sent, **{axis: axis for axis in rows if axis in free}}
    # Rows that the tile does not cut reach every member, and the tile's own are taken afterwards.
    whole = {axis: axis for axis, at in sent.items() if axis in lower.cut and at.axes.isdisjoint(lower.cut)}
    sizes = [lower.value(Size(axis.plate)) if axis in whole else lower.size(axis) for axis in members]
    shape = Value(tupled(map(str, sizes)), tiled=any(size.tiled for size in sizes))
    out = lower.picks(list(members.values()), rows)
    wide = [atom for atom in atoms if not atom.axes <= set(rows)]
    if [*term.summed] == rows and len(rows) == 1 and (pieces := second_moments(lower, wide, rows[0])):
        weights = lower.product([lower.gathered(lower.value(atom)) for atom in atoms if atom not in wide])
        sums = summed_second_moments(lower, pieces, rows[0], list(members), [shape, out, weights])
        return lower.read_at(sums, dict(whole))
    tables, others = _by_rows(lower, list(map(lower.value, atoms)), rows, set(free))
    factors = [value for value in others if set(value.dims) <= set(rows)]
    others = [value for value in others if not set(value.dims) <= set(rows)]
    picked, divisor, entry = list[Value](), list[Value](), list[Expr]()
    function, common = "sum_into", _common_entry(lower, tables, rows) if len(tables) == 2 and not others else []
    if common and set(common) <= free and lower.volume([*rows, *common]) >= thresholds.least_for_kernel:
        function, entry = "products_into", common
        picked = [each for table in tables for each in (table, lower.picks(lower.keyed(table, rows)[0], rows))]
    elif tables or others:
        table = (
            tables[0]
            if len(tables) == 1 and not others
            else lower.gathered(_reduced(lower, tables + others, free | set(rows)))
        )
        key, entry = lower.keyed(table, rows)
        picked = [lower.arranged(table, key + entry), lower.picks(key, rows)]
        factors, divisor = (
            _normalised(lower, factors, picked[0], picked[1], out) if sent.keys() <= lower.cut else (factors, [])
        )
    weights = lower.product(factors)
    arguments = [
        str(shape),
        str(out),
        lower.aligned(weights, rows),
        *map(str, picked),
        *(f"over={each}" for each in divisor),
    ]
    code = f"{function}({', '.join(arguments)})"
    sums = lower.assign(
        named("sum", picked[0] if entry else weights) if entry or weights.dims else "count",
        code,
        [*members, *entry],
        *(shape, out, weights, *picked, *divisor),
        work=lower.volume([*rows, *entry]) * (1 + len(divisor)),
    )
    return lower.read_at(sums, dict(whole))


def _normalised(
    lower: Reader, factors: list[Value], table: Value, picks: Value, out: Value
) -> tuple[list[Value], list[Value]]:
    """Find a multiplier 1 / (the table's entry . the member's own). Give the others, and the members' table."""
    for factor in factors:
        sides = lower.program.dots.get(str(lower.program.inverses.get(factor.code)), {})
        if sides.keys() == {picks.code, out.code} and len(sides) == 2 and sides[picks.code].code == table.code:
            return [other for other in factors if other is not factor], [sides[out.code]]
    return factors, []
