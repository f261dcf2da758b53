"""The key columns of a long table, which say to which member of a plate each row belongs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppl.data.cells import Cells, Span
from ppl.data.labels import first_appearances, label_at
from ppl.errors import DataError


def complete_key(column: Cells, plate: str) -> Cells:
    """A key column as codes, checked to have no gap."""
    if column.array.ndim != 1:
        raise DataError(f"Column {plate!r} must hold one label for each row, but has shape {column.array.shape}.")
    if len(gaps := np.flatnonzero(column.gaps())):
        labels = column.spans[0].labels
        row = gaps[0] if labels is None else repr(label_at(labels, gaps[0]))
        raise DataError(f"Row {row} does not say to which {plate!r} it belongs. Fill that gap, or drop the row.")
    return column.coded()


def nested_keys(columns: Sequence[Cells], plates: Sequence[str]) -> dict[str, Cells]:
    """Each row's member of some plates, each ragged within the last, from a column for each.

    A member of a ragged plate is a pair of a parent and a label, so the label need only be unique within its parent.
    """
    keys = {plates[0]: complete_key(columns[0], plates[0])}
    for plate, parent, column in zip(plates[1:], plates, columns[1:], strict=False):
        outer, inner = keys[parent], complete_key(column, plate)
        assert inner.levels
        codes, firsts = first_appearances(outer.array * inner.levels.size + inner.array)
        within = Cells(outer.array[firsts], (Span(len(firsts)),), outer.levels)
        labels = inner.level_labels[inner.array[firsts]]
        keys[plate] = Cells(codes, inner.spans, replace(inner.levels, size=len(firsts), labels=labels, within=within))
    return keys


def labelled_rows(key: Cells, name: object, parents: Cells | None, rows: Span) -> Span:
    """The rows of a table as the members of a plate, with the labels of a complete key."""
    assert key.levels
    pairs = key.array if parents is None else parents.array * key.levels.size + key.array
    distinct = key.levels.size if parents is None else 1 + np.count_nonzero(np.diff(np.sort(pairs)))
    return replace(
        key.levels,
        size=len(pairs),
        labels=key.level_labels[key.array],
        partial=False,
        repeats=bool(distinct < len(pairs)),
        name=name,
        within=parents,
        index=rows.labels,
    )


def from_tuples(span: Span, lineage: Sequence[str]) -> Span:
    """Read labels such as (school, class) as members of a ragged plate. Any other span stays as it is."""
    labels = span.labels
    if labels is None or len(lineage) < 2 or not len(labels):
        return span
    if not all(isinstance(label, tuple) and len(label) == len(lineage) for label in labels):
        return span
    columns = [Cells.of(np.fromiter(parts, object, len(labels))) for parts in zip(*labels, strict=True)]
    parents = nested_keys(columns[:-1], lineage[:-1])[lineage[-2]]
    key = complete_key(columns[-1], lineage[-1])
    return replace(labelled_rows(key, lineage[-1], parents, Span(span.size)), partial=span.partial)
