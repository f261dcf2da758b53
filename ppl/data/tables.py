"""Finding variables in the columns of a table, wide or long."""

import difflib
import warnings
from collections.abc import Hashable, Iterable, Sequence
from math import prod

import numpy as np

from ppl.data import ragged
from ppl.data.cells import Cells, Span
from ppl.data.given import Given, plates_of
from ppl.data.labels import are_integers, as_labels, label_at, locate
from ppl.data.reading import Table
from ppl.data.values import require_room
from ppl.errors import DataError, listed, suggestion
from ppl.graph.model import Variable


def take_columns(given: Given, table: Table, variables: Sequence[Variable]) -> None:
    """Read each of these variables that has its columns in the one table."""
    found = {}
    for variable in variables:
        name, plates = variable.name, plates_of(variable)
        lineage = given.graph.lineage(plates[0]) if plates else ()
        if len(lineage) > 1 and name in table and ragged.depth(table.native(name)) > len(plates):
            rows = _rows(given, table, lineage[0], labelled=False)
            flat, parents = ragged.from_lists(table.native(name), lineage, repr(name), rows)
            given.add_parents(parents, repr(name))
            given.add(variable, flat)
        elif cells := _columns(given, table, variable):
            found[name] = cells
    _place(given, table, found)
    _warn_of_misspellings(given, table)


def _warn_of_misspellings(given: Given, table: Table) -> None:
    """An observed variable may be left out, so a column that is nearly its name can only be pointed out."""
    observed = [variable.name for variable in given.graph.of_kind("observed")]
    absent = [name for name in observed if name not in given.values and name not in given.ignored]
    spare = {str(name).lower().strip(): name for name in table.unread if name not in given.graph.variables}
    for name in absent if len(absent) < len(observed) else ():
        if close := difflib.get_close_matches(name.lower(), spare, n=1, cutoff=0.8):
            message = f"The table has no column {name!r}, so it counts as missing. Did you mean {spare[close[0]]!r}?"
            warnings.warn(message, stacklevel=2)


def take_table(given: Given, table: Table, variable: Variable) -> None:
    """Read a table that is the value of one variable."""
    plates = plates_of(variable)
    keys = [name for plate in plates for name in given.graph.lineage(plate) if name in table and name != variable.name]
    others = [name for name in table.names if name not in keys]
    if len(plates) != 2 or set(plates) <= set(keys):
        if variable.name not in table and len(others) != 1:
            raise DataError(
                f"The table given for {variable.name!r} needs a column of that name, but has {listed(table.names)}."
            )
        cells = table.column(variable.name if variable.name in table else others[0])
    else:
        # A column of numbers that has a plate's name may well be one of the values.
        ancestors = given.graph.lineage(plates[0])[:-1]
        keys = [key for key in keys if key in ancestors or len(table.column(key).text())]
        labels = given.graph.plates[plates[1]].labels
        if variable.name in table and table.column(variable.name).array.ndim == 2:
            cells = table.column(variable.name)
        elif labels and not table.has_default_names:
            cells = _picked(table, variable, labels)
        else:
            cells = table.matrix([name for name in table.names if name not in keys])
    _place(given, table, {variable.name: cells}, labelled=keys)


def _columns(given: Given, table: Table, variable: Variable) -> Cells | None:
    plates = plates_of(variable)
    if variable.name in given.ignored:
        return Cells(np.zeros(table.rows.size), (table.rows,))
    if variable.name in table and (
        len(plates) != 2 or plates[1] in table or table.column(variable.name).array.ndim > 1
    ):
        return table.column(variable.name)
    labels = (given.graph.plates[plates[1]].labels or given.columns.get(plates[1], ())) if len(plates) == 2 else ()
    if len(labels) and (locate(as_labels(labels), as_labels(table.names)) >= 0).any():
        return _picked(table, variable, labels)
    return table.column(variable.name) if variable.name in table else None


def _picked(table: Table, variable: Variable, labels: Iterable[Hashable]) -> Cells:
    wanted = as_labels(labels)
    positions = locate(wanted, as_labels(table.names))
    if positions.min() < 0:
        absent = label_at(wanted, int(positions.argmin()))
        spare = [name for position, name in enumerate(table.names) if position not in positions]
        raise DataError(
            f"{variable.name!r} needs a column for each label of plate {variable.axes[1].plate!r}, but the table "
            f"has no column {absent!r}. {suggestion(absent, spare or table.names)}"
        )
    return table.matrix([table.names[position] for position in positions]).along(table.rows, Span.of(wanted))


def _place(given: Given, table: Table, found: dict[str, Cells], labelled: Sequence[str] = ()) -> None:
    """Decide for each variable whether it runs down the table's rows, or has axes that columns name."""
    keys = _keys(given, table, found)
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
            spans = [table.rows if plate in found else _rows(given, table, plate, plate in labelled), *cells.spans[1:]]
        if name in given.ignored:
            given.spans += [(plate, "the table", span) for plate, span in zip(plates_of(variable), spans, strict=False)]
        elif name in keyed:
            may_repeat = len(spans) < finest or variable.kind != "observed"
            given.add(variable, _spread(variable, cells, keyed[name], spans, may_repeat))
        else:
            given.add(variable, cells.along(*spans))


def _keys(given: Given, table: Table, found: dict[str, Cells]) -> dict[str, Cells]:
    """Each row's member of every plate that the table names: by a parent's column, an axis's, or an Index."""
    variables, keys = [given.graph[name] for name in found], dict[str, Cells]()
    first_plates = dict.fromkeys(variable.axes[0].plate for variable in variables if variable.axes)
    for lineage in sorted(map(given.graph.lineage, first_plates), key=len, reverse=True):
        if len(lineage) > 1 and lineage[-1] not in keys and all(plate in table for plate in lineage[:-1]):
            parents, ancestors = ragged.from_keys([table.column(plate) for plate in lineage[:-1]], lineage)
            given.add_parents(parents, f"column {lineage[-2]!r}")
            keys |= ancestors
    for variable in variables:
        plates, target = plates_of(variable), variable.ranges_over
        if found[variable.name].array.ndim == 1 < len(plates) and all(plate in table for plate in plates):
            keys |= {plate: ragged.complete_key(table.column(plate), plate) for plate in plates}
        alone = sum(other.ranges_over == target for other in variables) == 1
        if variable.kind == "index" and target in first_plates and target not in plates and alone:
            keys[target] = ragged.complete_key(found[variable.name], target)
    return keys


def _rows(given: Given, table: Table, plate: str, labelled: bool) -> Span:
    """The rows, labelled by the plate's own column where the plate is known to have such labels."""
    named = plate in given.columns and not are_integers(given.columns[plate])
    if plate not in table or not (labelled or named or given.graph.plates[plate].labels):
        return table.rows
    key = ragged.complete_key(table.column(plate), plate)
    assert key.levels and key.levels.labels is not None
    return Span(len(key.array), key.levels.labels[key.array], repeats=key.levels.size < len(key.array))


def _spread(variable: Variable, cells: Cells, keys: dict[str, Cells], spans: list[Span], may_repeat: bool) -> Cells:
    """Put each row where its keys say. What no row fills is a gap."""
    shape, places = tuple(span.size for span in spans), np.zeros(len(cells.array), np.intp)
    for key, size in zip(keys.values(), shape, strict=True):
        places = places * size + key.array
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
    return Cells(array.reshape(shape + array.shape[1:]), (*spans, *cells.spans[1:]), cells.levels)
