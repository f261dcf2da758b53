"""The three forms of ragged data, each as flat rows that know their parents."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from narwhals import dependencies
from scipy import sparse

from ppl.data.cells import Cells, Span
from ppl.data.labels import Array, as_labels, factorize, label_at
from ppl.data.reading import index_span, is_series, is_table, read, shared_spans
from ppl.distributions.constraints import COUNT
from ppl.errors import DataError


def depth(value: Any) -> int:
    """How many levels of lists lead to a single value."""
    if isinstance(value, np.ndarray) and (value.dtype.kind != "O" or value.ndim == 0):
        return value.ndim
    if is_table(value):
        return 2
    if not _is_list(value):
        return 0
    items = value.values() if isinstance(value, Mapping) else value
    first = next((item for item in map(_plain, items) if not _is_list(item) or len(item)), None)
    return 1 + (depth(first) if first is not None else any(map(_is_list, map(_plain, items))))


def _is_list(value: object) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0


def _plain(item: Any) -> Any:
    return item.as_py() if dependencies.is_pyarrow_scalar(item) else item


def from_lists(
    value: Any, lineage: Sequence[str], title: str, span: Span | None = None
) -> tuple[Cells, dict[str, Cells]]:
    """The rows of nested lists, and the parent of each member of each ragged plate."""
    if isinstance(value, Mapping):
        span, value = Span.of(as_labels(value)), value.values()
    elif dependencies.is_pandas_series(value):
        span = span or index_span(value.index)
    span = span or Span(len(value))
    items, parents, columns = list(value), {}, list[tuple[Span, ...]]()
    for plate in lineage[1:]:
        groups = []
        for position, item in enumerate(map(_plain, items)):
            if not isinstance(item, list | np.ndarray) and (is_table(item) or is_series(item)):
                cells = read(item, title)
                columns.append(cells.spans[1:])
                item = cells.plain()
            elif not _is_list(item) or isinstance(item, Mapping):
                raise DataError(
                    f"Entry {position} of {title} must be a list with a value for each {plate!r}, perhaps empty, "
                    f"but is {item!r}."
                )
            groups.append(item)
        parents[plate] = from_lengths([len(group) for group in groups], span)
        span = parents[plate].spans[0]
        items = _end_to_end([group for group in groups if len(group)])
    cells = read(items, title)
    return cells.along(span, *shared_spans(columns, title)) if columns else cells, parents


def _end_to_end(groups: list[Any]) -> Any:
    forms = {(group.dtype, group.shape[1:]) if type(group) is np.ndarray else None for group in groups}
    if len(forms) == 1 and None not in forms:
        return np.concatenate(groups)
    return list(chain.from_iterable(group.tolist() if isinstance(group, np.ndarray) else group for group in groups))


def from_lengths(lengths: Sequence[int] | Array, parent: Span) -> Cells:
    codes = np.repeat(np.arange(parent.size), lengths)
    return Cells(codes, (Span(len(codes)),), parent)


def from_keys(keys: Sequence[Cells], lineage: Sequence[str]) -> tuple[dict[str, Cells], dict[str, Cells]]:
    """From a long table's column for each ancestor: each ragged plate's parents, and each row's ancestors.

    The label of a ragged ancestor need only be unique within its own parent.
    """
    parents, ancestors = {}, {lineage[0]: complete_key(keys[0], lineage[0])}
    for plate, parent, key in zip(lineage[1:-1], lineage, keys[1:], strict=False):
        outer, inner = ancestors[parent], complete_key(key, plate)
        pairs = outer.array * (inner.array.max(initial=0) + 1) + inner.array
        _, firsts, members = np.unique(pairs, return_index=True, return_inverse=True)
        span = Span(len(firsts))
        parents[plate] = Cells(outer.array[np.sort(firsts)], (span,), outer.levels)
        ancestors[plate] = Cells(factorize(firsts)[0][members], outer.spans, span)
    return parents | {lineage[-1]: ancestors[lineage[-2]]}, ancestors


def complete_key(column: Cells, plate: str) -> Cells:
    """A column that says to which member of a plate each row belongs."""
    if column.array.ndim != 1:
        raise DataError(f"Column {plate!r} must hold one label for each row, but has shape {column.array.shape}.")
    if len(gaps := np.flatnonzero(column.gaps())):
        labels = column.spans[0].labels
        row = gaps[0] if labels is None else repr(label_at(labels, gaps[0]))
        raise DataError(f"Row {row} does not say to which {plate!r} it belongs. Fill that gap, or drop the row.")
    return column.coded()


def from_counts(matrix: Any, title: str) -> tuple[Cells, Cells, Array]:
    """The column, the parent and the count of each stored cell that is not zero."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise DataError(f"{title} must be a matrix of counts, but has shape {matrix.shape} and type {matrix.dtype}.")
    counts = sparse.csr_array(matrix.astype(np.float64, copy=True))
    counts.sum_duplicates()
    counts.eliminate_zeros()
    parents = from_lengths(np.diff(counts.indptr), Span(counts.shape[0]))
    if len(wrong := np.flatnonzero(~COUNT.holds(counts.data))):
        raise DataError(
            f"Each count in {title} must be {COUNT.description}, but row {parents.array[wrong[0]]}, "
            f"column {counts.indices[wrong[0]]} has {counts.data[wrong[0]]}."
        )
    return replace(parents, array=counts.indices.astype(np.intp), levels=Span(counts.shape[1])), parents, counts.data
