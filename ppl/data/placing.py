"""Placing the columns of a table on the model's plates: down its rows, or where its key columns say."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from math import prod

import numpy as np

from ppl.data.cells import Cells, Span
from ppl.data.given import Given, plates_of
from ppl.data.keys import complete_key, labelled_rows, nested_keys
from ppl.data.labels import are_integers
from ppl.data.reading import Columns, Table
from ppl.data.steps import ranks_of, require_one_order
from ppl.data.times import times_of
from ppl.data.usage import has_chain, is_parent
from ppl.data.values import require_room
from ppl.errors import DataError
from ppl.graph.model import Variable


def place(given: Given, table: Table | Columns, found: Mapping[str, Cells], labelled: Collection[str] = ()) -> None:
    """Decide for each variable whether it runs down the table's rows, or has axes that key columns name.

    Args:
        given: Takes the variables.
        table: Holds their key columns.
        found: The cells of each variable, a row for each of the table's.
        labelled: The plates whose columns are known to hold their labels.
    """
    found = {name: _within_parents(given, table, found, name) for name in found}
    keys, rows = _keys(given, table, found, labelled)
    keyed: dict[str, dict[str, Cells]] = {}
    for name, cells in found.items():
        axes = plates_of(given.graph[name])
        plates = axes[: len(axes) + 1 - cells.array.ndim]  # the rest lie within a row
        if not axes or (plates and set(plates) <= keys.keys()):
            keyed[name] = {plate: keys[plate] for plate in plates}
    finest = max(map(len, keyed.values()), default=0) if len(keyed) == len(found) else np.inf
    for name, cells in found.items():
        variable = given.graph[name]
        if name in keyed:
            spans = [key.levels for key in keyed[name].values() if key.levels]
        else:
            plate = variable.axes[0].plate
            if plate not in rows:
                rows[plate] = rows_of(given, table, plate, None, plate in labelled)
            spans = [rows[plate], *cells.spans[1:]]
        if name in given.ignored:
            for plate, span in zip(plates_of(variable), spans, strict=False):
                given.add_span(plate, "the table", span)
        elif name in keyed:
            may_repeat = len(spans) < finest or variable.kind != "observed"
            given.add(variable, _spread(variable, cells, keyed[name], spans, may_repeat))
        else:
            given.add(variable, cells.along(*spans))


def _key_column(given: Given, table: Table | Columns, found: Mapping[str, Cells], plate: str) -> Cells | None:
    """The column that has a plate's name, or else the table's one `Index` into that plate."""
    if plate in table:
        return table.column(plate)
    indexes = [name for name in found if given.graph[name].kind == "index" and given.graph[name].ranges_over == plate]
    return found[indexes[0]] if len(indexes) == 1 else None


def _within_parents(given: Given, table: Table | Columns, found: Mapping[str, Cells], name: str) -> Cells:
    """A variable's cells. An `Index` into a ragged plate names a member of the parent that its row has."""
    variable, cells = given.graph[name], found[name]
    if variable.kind != "index" or not variable.ranges_over or cells.array.ndim != 1 or name in given.ignored:
        return cells
    lineage = given.graph.lineage(variable.ranges_over)
    if cells.levels and cells.levels.within:
        return cells
    ancestors = [column for plate in lineage[:-1] if (column := _key_column(given, table, found, plate))]
    if not ancestors or len(ancestors) < len(lineage) - 1:
        return cells
    return nested_keys([*ancestors, cells], lineage)[lineage[-1]]


def _keys(
    given: Given, table: Table | Columns, found: Mapping[str, Cells], labelled: Collection[str]
) -> tuple[dict[str, Cells], dict[str, Span]]:
    """Each row's member of the plates that have key columns, and the rows as the members of ragged plates."""
    graph, keys, rows = given.graph, dict[str, Cells](), dict[str, Span]()
    variables = [graph[name] for name in found]
    first_plates = dict.fromkeys(variable.axes[0].plate for variable in variables if variable.axes)
    for variable in (variable for variable in variables if variable.kind == "index"):
        target = variable.ranges_over
        assert target
        is_alone = sum(other.ranges_over == target for other in variables) == 1
        if is_alone and target not in plates_of(variable) and first_plates.keys() & {*graph.lineage(target)}:
            keys |= _with_ancestors(graph.lineage(target), complete_key(found[variable.name], target))
    for lineage in sorted(map(graph.lineage, first_plates), key=len, reverse=True):
        *ancestors, plate = lineage
        if ancestors and plate not in keys and all(ancestor in table for ancestor in ancestors):
            keys |= nested_keys([table.column(ancestor) for ancestor in ancestors], ancestors)
            rows[plate] = rows_of(given, table, plate, keys[ancestors[-1]], plate in labelled)
            if not rows[plate].within and plate in table and is_parent(graph, plate):  # its members span several rows
                keys |= nested_keys([table.column(each) for each in lineage], lineage)
                continue
            given.add_parents({plate: keys[ancestors[-1]].along(rows[plate])}, f"column {ancestors[-1]!r}")
    for variable in variables:
        plates = plates_of(variable)
        if found[variable.name].array.ndim == 1 < len(plates) and all(plate in table for plate in plates):
            keys |= {plate: complete_key(table.column(plate), plate) for plate in plates if plate not in keys}
            _require_orders(given, {plate: keys[plate] for plate in plates})
    return keys, rows


def _with_ancestors(lineage: tuple[str, ...], key: Cells) -> dict[str, Cells]:
    """A key, and the keys of the ancestors by which it knows its members."""
    within = key.levels.within if key.levels else None
    outer = _with_ancestors(lineage[:-1], replace(within, array=within.array[key.array])) if within else {}
    return outer | {lineage[-1]: key}


def _require_orders(given: Given, keys: Mapping[str, Cells]) -> None:
    """Where a chain runs along one of some crossed plates, the others tell its sequences apart."""
    for plate, key in keys.items():
        if has_chain(given.graph, plate) and not given.knows_order(plate) and key.levels:
            sequences = _places([other for name, other in keys.items() if name != plate], len(key.array))
            require_one_order(plate, f"column {plate!r}", key.array, key.levels, sequences)


def rows_of(given: Given, table: Table | Columns, plate: str, parents: Cells | None, labelled: bool) -> Span:
    """The rows as members of a plate: labelled by the column that has its name where that serves, or by the index."""
    graph, rows = given.graph, table.rows
    info, namesake, is_chain = graph.plates[plate], graph.variables.get(plate), has_chain(graph, plate)
    is_known = labelled or bool(info.labels) or (plate in given.columns and not are_integers(given.columns[plate]))
    # The column of a variable that lies on the plate holds its labels only as the known times of a chain's steps.
    is_taken = namesake is not None and plate in plates_of(namesake) and not (is_chain and namesake.kind == "data")
    has_column = plate in table and not is_taken
    own = table.column(plate) if has_column and table.column(plate).array.ndim == 1 else None
    if is_chain and not info.labels:
        if own and (key := own.coded()).levels and ranks_of(plate, key.level_labels, [key.levels]) is not None:
            return labelled_rows(complete_key(key, plate), plate, parents, rows)
        if not parents and rows.labels is not None and times_of(rows.labels) is not None:
            return rows
        if table.dates:
            return labelled_rows(complete_key(table.dates, plate), plate, parents, rows)
    if own and is_known and not parents:
        return labelled_rows(complete_key(own, plate), plate, None, rows)
    has_index = rows.labels is not None and not rows.numbered and rows.name != plate
    if own and not info.size and not own.gaps().any() and (parents or not has_index):
        span = labelled_rows(own.coded(), plate, parents, rows)
        return rows if span.repeats else span
    return rows


def _places(keys: Collection[Cells], rows: int) -> np.ndarray:
    """Each row's position in the flattened array that has an axis for each key."""
    places = np.zeros(rows, np.intp)
    for key in keys:
        assert key.levels
        places = places * key.levels.size + key.array
    return places


def _spread(variable: Variable, cells: Cells, keys: dict[str, Cells], spans: list[Span], may_repeat: bool) -> Cells:
    """Put each row where its keys say. What no row fills is a gap."""
    shape, places = tuple(span.size for span in spans), _places(keys.values(), len(cells.array))
    cells = cells.coded() if variable.ranges_over else cells
    require_room(repr(variable.name), list(keys), prod(shape))
    array = np.full((prod(shape), *cells.array.shape[1:]), -1 if cells.levels else np.nan)
    array[places] = cells.array
    if may_repeat:
        kept = array[places]
        clashes = np.nonzero((kept != cells.array) & ~(np.isnan(kept) & np.isnan(cells.array)))[0]
    else:
        clashes = np.flatnonzero(np.bincount(places)[places] > 1)
    if len(clashes):
        where = ", ".join(f"{plate} {key.label_of(int(clashes[0]))!r}" for plate, key in keys.items())
        raise DataError(
            f"{variable.name!r} takes one value for {where or 'the whole model'}, but the table has several. "
            "Keep one, or declare the variable in a plate of rows."
        )
    return Cells(array.reshape(shape + array.shape[1:]), (*spans, *cells.spans[1:]), cells.levels, is_copy=True)
