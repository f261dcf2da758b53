"""Nested lists and count matrices, as flat rows that know their parents."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from narwhals import dependencies
from scipy import sparse

from ppl.data.cells import Cells, Span, with_categories_of
from ppl.data.keys import complete_key, labelled_rows
from ppl.data.labels import Array, as_labels, as_objects, joined
from ppl.data.reading import is_table, is_xarray, read, shared_spans
from ppl.data.series import index_span, is_series
from ppl.data.times import times_of
from ppl.distributions.constraints import COUNT
from ppl.errors import DataError

UNTOKENISED = " Split each text into its tokens first, as in [text.split() for text in texts]."


def depth(value: Any) -> int:
    """How many levels of lists lead to a single value."""
    if isinstance(value, np.ndarray) and (value.dtype.kind != "O" or value.ndim == 0):
        return value.ndim
    if is_xarray(value) and value.dtype.kind != "O":
        return int(value.ndim)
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
    value: Any, lineage: Sequence[str], title: str, span: Span | None = None, keys: Mapping[str, Cells] | None = None
) -> tuple[Cells, dict[str, Cells]]:
    """The rows of nested lists, and the parent of each member of each ragged plate. `keys` may label those."""
    if isinstance(value, Mapping):
        span, value = Span.of(as_labels(value)), value.values()
    elif dependencies.is_pandas_series(value):
        span = span or index_span(value.index)
    elif is_xarray(value) and value.dims[0] in value.indexes:
        span = index_span(value.indexes[value.dims[0]])
    span = span or Span(len(value))
    items, parents, parts = list(value), {}, list[Cells]()
    for plate in lineage[1:]:
        groups, indexes = [], list[Span]()
        for position, item in enumerate(map(_plain, items)):
            if isinstance(item, Mapping):
                indexes.append(replace(Span.of(as_labels(item)), name=plate))
                item = list(item.values())
            elif not isinstance(item, list | np.ndarray) and (is_table(item) or is_series(item) or is_xarray(item)):
                parts.append(read(item, title))
                indexes.append(parts[-1].spans[0])
                item = parts[-1].plain()
            elif not _is_list(item):
                raise DataError(
                    f"Entry {position} of {title} must be a list with a value for each {plate!r}, perhaps empty, "
                    f"but is {item!r}.{UNTOKENISED * isinstance(item, str)}"
                )
            groups.append(item)
        codes = from_lengths([len(group) for group in groups], span)
        span = _inner_members(indexes, codes, plate)
        if keys and (key := keys.get(plate)):
            if len(key.array) != len(codes.array):
                raise DataError(f"The lists of {plate!r} and of {title} must be equally long.")
            span = labelled_rows(complete_key(key, plate), plate, codes, codes.spans[0])
        parents[plate] = codes.along(span)
        items = _end_to_end([group for group in groups if len(group)])
    cells = read(items, title)
    if parts:
        cells = with_categories_of(cells, parts).along(span, *shared_spans([part.spans[1:] for part in parts], title))
    return cells.along(span), parents


def _inner_members(indexes: Sequence[Span], parents: Cells, plate: str) -> Span:
    """The entries of the inner lists. They keep the keys of dicts, and an index of dates or of the plate's name."""
    indexes = [index for index in indexes if index.size]
    labels = [index.labels for index in indexes if index.labels is not None]
    if not labels or sum(map(len, labels)) < len(parents.array):
        return parents.spans[0]
    key, is_named = Cells.of(joined(labels)).coded(), all(index.name == plate for index in indexes)
    if not is_named and times_of(key.level_labels) is None:
        return parents.spans[0]
    span = labelled_rows(complete_key(key, plate), plate, parents, parents.spans[0])
    return replace(span, categories=indexes[0].categories, ordered=indexes[0].ordered)


def _end_to_end(groups: list[Any]) -> Any:
    forms = {(group.dtype, group.shape[1:]) if type(group) is np.ndarray else None for group in groups}
    if len(forms) == 1 and None not in forms:
        return np.concatenate(groups)
    return list(chain.from_iterable(_entries(group) for group in groups))


def _entries(group: Any) -> Any:
    if not isinstance(group, np.ndarray):
        return group
    return (as_objects(group) if group.ndim == 1 else group).tolist()


def from_lengths(lengths: Sequence[int] | Array, parent: Span) -> Cells:
    codes = np.repeat(np.arange(parent.size), lengths)
    return Cells(codes, (Span(len(codes)),), parent)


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
