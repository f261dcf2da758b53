"""Finding variables in the columns of a table, wide or long."""

import difflib
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from ppl.data import ragged
from ppl.data.cells import Cells, Span
from ppl.data.given import Given, plates_of
from ppl.data.labels import as_labels, label_at, locate
from ppl.data.reading import Table
from ppl.errors import DataError, listed, suggestion
from ppl.graph.model import Variable


def take_columns(given: Given, table: Table, variables: Sequence[Variable]) -> None:
    """Read each of these variables that has its columns in the one table."""
    found = {variable.name: cells for variable in variables if (cells := _columns(given, table, variable))}
    _place(given, table, found)
    unread = {str(name).lower().strip(): name for name in table.unread}
    for variable in variables:
        close = difflib.get_close_matches(variable.name.lower(), unread, 1, 0.8) if variable.name not in found else []
        if close and variable.kind == "observed" and found:
            message = f"The table has no column {variable.name!r}, so it is all missing. Is it {unread[close[0]]!r}?"
            warnings.warn(message, stacklevel=2)


def take_table(given: Given, table: Table, variable: Variable) -> None:
    """Read a table that is the value of one variable."""
    plates = plates_of(variable)
    keys = [name for plate in plates for name in given.graph.lineage(plate) if name in table and name != variable.name]
    others = [name for name in table.names if name not in keys]
    long = bool(keys) and (len(plates) == 1 or set(plates) <= set(keys))
    if len(plates) != 2 or long:
        if variable.name not in table and len(others) != 1:
            raise DataError(
                f"The table given for {variable.name!r} needs a column of that name, but has {listed(table.names)}."
            )
        cells = table.column(variable.name if variable.name in table else others[0])
    elif variable.name in table and table.column(variable.name).array.ndim == 2:
        cells = table.column(variable.name)
    elif (labels := given.graph.plates[plates[1]].labels) and not table.has_default_names:
        cells = _picked(table, variable, labels)
    else:
        # A column of numbers that has the plate's name may well be one of the values.
        keys = [key for key in keys if key in given.graph.lineage(plates[0])[:-1] or len(table.column(key).text())]
        cells = table.matrix([name for name in table.names if name not in keys])
    _place(given, table, {variable.name: cells}, labelled=keys if long or len(plates) == 2 else ())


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


def _picked(table: Table, variable: Variable, labels: Sequence[Hashable]) -> Cells:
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
    """Decide which axes are the table's rows, and which are named by a column of it."""
    graph = given.graph
    variables = [graph[name] for name in found]
    keys: dict[str, Cells] = {}
    first_plates = dict.fromkeys(variable.axes[0].plate for variable in variables if variable.axes)
    for lineage in sorted(map(graph.lineage, first_plates), key=len, reverse=True):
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

    def keyed(variable: Variable) -> tuple[str, ...] | None:
        plates = plates_of(variable)[: len(variable.axes) + 1 - found[variable.name].array.ndim]
        return plates if set(plates) <= keys.keys() else None

    finest = max((np.inf if (plates := keyed(variable)) is None else len(plates) for variable in variables), default=0)
    for variable in variables:
        cells, plates = found[variable.name], keyed(variable)
        if plates is None:
            plate = variable.axes[0].plate
            if plate in table and plate not in found and (plate in labelled or graph.plates[plate].labels):
                cells = cells.along(_row_labels(table, plate))
        elif variable.name not in given.ignored:
            may_repeat = len(plates) < finest or variable.kind != "observed"
            cells = _spread(variable, cells, {plate: keys[plate] for plate in plates}, may_repeat)
        if variable.name in given.ignored:
            spans = [keys[plate].levels for plate in plates] if plates is not None else cells.spans
            given.spans += [(a.plate, "the table", s) for a, s in zip(variable.axes, spans, strict=False) if s]
        else:
            given.add(variable, cells)


def _row_labels(table: Table, plate: str) -> Span:
    key = ragged.complete_key(table.column(plate), plate)
    assert key.levels and key.levels.labels is not None
    return replace(Span.of(key.levels.labels[key.array]), repeats=key.levels.size < len(key.array))


def _spread(variable: Variable, cells: Cells, keys: dict[str, Cells], may_repeat: bool) -> Cells:
    """Put each row where its keys say. What no row fills is a gap."""
    spans = tuple(key.levels for key in keys.values() if key.levels)
    shape = tuple(span.size for span in spans)
    places = (
        np.ravel_multi_index([key.array for key in keys.values()], shape) if keys else np.zeros(len(cells.array), int)
    )
    cells = cells.coded() if variable.ranges_over else cells
    array = np.full((np.prod(shape, dtype=int), *cells.array.shape[1:]), -1 if cells.levels else np.nan)
    array[places] = cells.array
    if may_repeat:
        kept = array[places]
        clashes = np.nonzero((kept != cells.array) & ~(np.isnan(kept) & np.isnan(cells.array)))[0]
    else:
        clashes = np.flatnonzero(np.bincount(places)[places] > 1)
    if len(clashes):
        codes = np.unravel_index(places[clashes[0]], shape) if keys else ()
        members = [
            label_at(range(s.size) if s.labels is None else s.labels, int(c)) for s, c in zip(spans, codes, strict=True)
        ]
        where = ", ".join(f"{plate} {member!r}" for plate, member in zip(keys, members, strict=True))
        raise DataError(
            f"{variable.name!r} takes one value for {where or 'the whole model'}, but the table has several. "
            "Keep one, or declare the variable in a plate of rows."
        )
    return Cells(array.reshape(shape + array.shape[1:]), (*spans, *cells.spans[1:]), cells.levels)
