"""Finding variables in the columns of a table, wide or long."""

import difflib
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from ppl.data import ragged
from ppl.data.cells import Cells, Span
from ppl.data.columns import key_names
from ppl.data.given import Given, plates_of
from ppl.data.keys import complete_key, labelled_rows
from ppl.data.labels import as_labels, label_at, locate
from ppl.data.placing import place, rows_of
from ppl.data.reading import Table
from ppl.errors import DataError, listed, suggestion, warn
from ppl.graph.model import Variable


def take_columns(given: Given, table: Table, variables: Sequence[Variable]) -> None:
    """Read each of these variables that has its columns in the one table."""
    found = {}
    for variable in variables:
        name, plates = variable.name, plates_of(variable)
        lineage = given.graph.lineage(plates[0]) if plates else ()
        if len(lineage) > 1 and name in table and ragged.depth(table.native(name)) > len(plates):
            rows = rows_of(given, table, lineage[0], None, labelled=False)
            keys = _listed_keys(given, table, lineage, rows)
            flat, parents = ragged.from_lists(table.native(name), lineage, repr(name), rows, keys)
            given.add_parents(parents, repr(name))
            given.add(variable, flat)
        elif cells := _columns(given, table, variable):
            found[name] = cells
    place(given, table, found)
    _warn_of_misspellings(given, table)


def _listed_keys(given: Given, table: Table, lineage: Sequence[str], rows: Span) -> dict[str, Cells]:
    """The labels of ragged rows, from each column of lists that is named after their plate."""
    named = key_names(given.graph, [plate for plate in lineage[1:] if plate in table])
    paths = {plate: lineage[: lineage.index(plate) + 1] for plate in named}
    return {
        plate: ragged.from_lists(table.native(plate), path, repr(plate), rows)[0]
        for plate, path in paths.items()
        if ragged.depth(table.native(plate)) == len(path)
    }


def _warn_of_misspellings(given: Given, table: Table) -> None:
    """Point out a column that is nearly the name of an observed variable, which may lawfully be left out."""
    observed = [variable.name for variable in given.graph.of_kind("observed")]
    absent = [name for name in observed if name not in given.values and name not in given.ignored]
    spare = {str(name).lower().strip(): name for name in table.unread if name not in given.graph.variables}
    for name in absent if len(absent) < len(observed) else ():
        if close := difflib.get_close_matches(name.lower(), spare, n=1, cutoff=0.8):
            message = f"The table has no column {name!r}, so it counts as missing. Did you mean {spare[close[0]]!r}?"
            warn(message)


def take_table(given: Given, table: Table, variable: Variable) -> None:
    """Read a table that is the value of one variable."""
    plates = plates_of(variable)
    lineages = [
        *map(given.graph.lineage, plates),
        given.graph.lineage(variable.ranges_over)[:-1] if variable.ranges_over else (),
    ]
    keys = [name for lineage in lineages for name in lineage if name in table and name != variable.name]
    others = [name for name in table.names if name not in keys]
    is_square = len(plates) == 2 and plates[0] == plates[1]  # one key cannot name the cells of a matrix
    if len(plates) != 2 or (set(plates) <= set(keys) and not is_square):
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
        if plates[1] in keys and variable.name not in table and not (labels or is_square):
            raise DataError(
                f"The table given for {variable.name!r} has a row for each {plates[1]!r}, but needs one for each "
                f"{plates[0]!r}. Transpose it, or give a long table with columns {listed([*plates, variable.name])}."
            )
        if variable.name in table and table.column(variable.name).array.ndim == 2:
            cells = table.column(variable.name)
        elif labels and not table.has_default_names:
            cells = _picked(table, variable, labels)
        else:
            cells = table.matrix([name for name in table.names if name not in keys])
    place(given, table, {variable.name: cells}, labelled=keys)


def _columns(given: Given, table: Table, variable: Variable) -> Cells | None:
    plates = plates_of(variable)
    if variable.name in given.ignored:
        return Cells(np.zeros(table.rows.size), (table.rows,))
    if variable.name in table and (
        len(plates) != 2 or plates[1] in table or table.column(variable.name).array.ndim > 1
    ):
        return _with_listed_labels(given, table, variable)
    labels = (given.graph.plates[plates[1]].labels or given.columns.get(plates[1], ())) if len(plates) == 2 else ()
    if len(labels) and (locate(as_labels(labels), as_labels(table.names)) >= 0).any():
        return _picked(table, variable, labels)
    return table.column(variable.name) if variable.name in table else None


def _with_listed_labels(given: Given, table: Table, variable: Variable) -> Cells:
    """A variable's column. Its lists are labelled by a column of lists that is named after their plate."""
    cells, inner = table.column(variable.name), plates_of(variable)[1:2]
    if cells.array.ndim != 2 or not key_names(given.graph, [plate for plate in inner if plate in table]):
        return cells
    if (keys := table.column(inner[0]).coded()).array.shape != cells.array.shape or not keys.array.size:
        return cells
    if (keys.array != keys.array[0]).any():
        raise DataError(
            f"The lists in column {inner[0]!r} differ from row to row, so they cannot label {variable.name!r}. "
            f"Give a long table, as from table.explode({[inner[0], variable.name]})."
        )
    key = complete_key(Cells(keys.array[0], cells.spans[1:], keys.levels), inner[0])
    return cells.along(cells.spans[0], labelled_rows(key, inner[0], None, cells.spans[1]))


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
