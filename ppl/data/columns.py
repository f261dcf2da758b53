"""A mapping of flat columns as a long table, such as {"shop": [...], "day": [...], "sales": [...]}."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from ppl.data.cells import Cells, Span
from ppl.data.given import Given, plates_of
from ppl.data.keys import nested_keys
from ppl.data.labels import are_integers
from ppl.data.placing import place
from ppl.data.reading import Columns
from ppl.data.usage import has_chain, is_parent, plates_in_use
from ppl.errors import DataError, listed
from ppl.graph.model import Graph, Variable


def key_names(graph: Graph, names: Collection[str]) -> list[str]:
    """The entries that label the members of a plate. Of variables, only a parent or a chain's times can be such."""

    def is_key(plate: str) -> bool:
        if plate not in graph.variables:
            return True
        variable = graph[plate]
        is_time = variable.kind == "data" and plates_of(variable) == (plate,) and has_chain(graph, plate)
        return len(variable.axes) == 1 and (is_time or is_parent(graph, plate))

    keys = [plate for plate in graph.plates if plate in names and is_key(plate)]
    return [plate for plate in keys if plate in plates_in_use(graph)]


def may_be_column(graph: Graph, variable: Variable, keys: Collection[str]) -> bool:
    """Whether a variable has to be read together with other columns, if it is as long as they are."""
    if not variable.axes or variable.anonymous:
        return False
    if variable.kind == "index" and variable.ranges_over and len(variable.axes) == 1:
        target = variable.ranges_over
        if graph.plates[target].within or is_parent(graph, target):
            return True
    return any(plate in keys for plate in graph.lineage(variable.axes[0].plate))


def place_columns(
    given: Given, keys: Mapping[str, Cells], columns: Mapping[str, Cells], names: Collection[str]
) -> set[str]:
    """Place the columns of each length as one table, and give the names of those that were placed.

    Args:
        given: Takes the variables.
        keys: The key column of each plate that has one.
        columns: The variables that may go with the keys.
        names: All the entries of the mapping.
    """
    graph, placed, unused = given.graph, set[str](), set(keys)
    covered = {plate for name in names if name in graph.variables for plate in plates_of(graph[name])}
    for length in dict.fromkeys(len(cells.array) for cells in (*keys.values(), *columns.values())):
        own = {plate: key for plate, key in keys.items() if len(key.array) == length}
        found = {name: cells for name, cells in columns.items() if len(cells.array) == length}
        found = {name: cells for name, cells in found.items() if _runs_down(graph, graph[name], cells, own)}
        # The key columns list the rows of an observed variable that has no values, as when it is predicted.
        blank = Cells(np.zeros(length), (Span(length),))
        absent = [v for v in graph.of_kind("observed") if may_be_column(graph, v, own) and v.name not in names]
        absent = [v for v in absent if v.name in given.ignored or not (found or covered.issuperset(plates_of(v)))]
        blanks = {v.name: blank for v in absent if _runs_down(graph, v, blank, own)}
        if found or blanks:
            table = Columns({**found, **own})
            found = {name: table.column(name) for name in found}
            place(replace(given, ignored=[*given.ignored, *blanks]), table, found | blanks, labelled=own)
            placed, unused = placed | found.keys(), unused - own.keys()
    for plate in (plate for plate in keys if plate in unused - graph.variables.keys() and not is_parent(graph, plate)):
        raise DataError(
            f"The entry {plate!r} gives {len(keys[plate].array)} labels of that plate, one for each row, but no "
            "variable that lies on it is given as a flat column of that length."
        )
    return placed


def add_parent_keys(given: Given, keys: Mapping[str, Cells]) -> None:
    """Give parents to the ragged plates that have rows and no parents yet, as one that is no first axis has."""
    graph, divided = given.graph, {plate for plate, _, _ in given.parents}
    divided |= {plate for plate, _, span in given.spans if span.within}
    for plate in dict.fromkeys(plate for plate, _, span in given.spans if plate not in divided and not span.partial):
        ancestors = graph.lineage(plate)[:-1]
        if ancestors and keys.keys() >= {*ancestors}:
            if len({len(keys[ancestor].array) for ancestor in ancestors}) > 1:
                raise DataError(
                    f"The columns {listed(ancestors)} must have the same length, one entry for each {plate!r}."
                )
            parents = nested_keys([keys[ancestor] for ancestor in ancestors], ancestors)[ancestors[-1]]
            given.add_parents({plate: parents}, repr(ancestors[-1]))


def _runs_down(graph: Graph, variable: Variable, cells: Cells, keys: Mapping[str, Cells]) -> bool:
    """Whether a variable that is as long as some key columns has a value for each of their rows."""
    plates = plates_of(variable)
    *ancestors, plate = graph.lineage(plates[0])
    if ancestors:
        return all(ancestor in keys for ancestor in ancestors)
    if plate not in keys:
        return variable.kind == "index"
    if cells.array.ndim < len(plates):
        return {*plates} <= keys.keys()
    if not is_parent(graph, plate):
        return True
    # A parent's values go by its codes, or by their own labels, unless they can only be repeated down the rows.
    labels, span = keys[plate].coded().level_labels, cells.spans[0]
    is_labelled = span.labels is not None and not span.numbered and not span.repeats and len(labels) == span.size
    return not are_integers(labels) and not is_labelled
