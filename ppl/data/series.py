"""Reading one column of pandas, Polars or Arrow, with its gaps, its categories and its exact labels."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
from narwhals import dependencies

from ppl.data.cells import Cells, Span
from ppl.data.labels import Array, as_labels, first_appearances, simplified

Reader = Callable[[Any], Cells]
"""Reads a list or an array, for a column whose entries are vectors or Python objects."""


def is_series(value: object) -> bool:
    return dependencies.is_into_series(value) or _is_pandas(value) or _is_arrow(value)


def _is_pandas(value: object) -> bool:
    pandas = dependencies.get_pandas()
    return pandas is not None and isinstance(value, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray)


def _is_arrow(value: object) -> bool:
    arrow = dependencies.get_pyarrow()
    return arrow is not None and isinstance(value, arrow.Array | arrow.ChunkedArray)


def read_series(native: Any, read: Reader) -> Cells:
    """The values of a column, without its index."""
    if _is_pandas(native):
        return _read_pandas(native, read)
    if _is_arrow(native):
        return _read_arrow(native, read)
    return _read_narwhals(nw.from_native(native, series_only=True), read)


def index_span(index: Any) -> Span:
    """The rows of a pandas object."""
    numbered = index.name is None and index.dtype.kind in "iu"
    if numbered and (getattr(index, "start", None), getattr(index, "step", None)) == (0, 1):
        return Span(len(index), numbered=True)
    labels = as_labels(index.to_numpy(copy=True))
    if numbered and isinstance(simplified(labels), range):
        return Span(len(index), numbered=True)
    span = Span(len(index), labels, numbered=numbered, repeats=not index.is_unique, name=index.name)
    return _with_categories(span, index.dtype)


def with_gaps(present: Cells, gaps: Array) -> Cells:
    """Spread the values that are present among the gaps."""
    present = present.coded()
    codes = np.full((*gaps.shape, *present.array.shape[1:]), -1, np.intp)
    codes[~gaps] = present.array
    return Cells(codes, tuple(map(Span, codes.shape)), present.levels)


def _coded(codes: Array, labels: Any) -> Cells:
    return Cells(codes, (Span(len(codes)),), Span.of(as_labels(labels), partial=True))


def _with_categories(span: Span, dtype: Any) -> Span:
    """Add the categories of a pandas type, if it has them."""
    if not hasattr(dtype, "categories"):
        return span
    return replace(span, categories=as_labels(dtype.categories.to_numpy(copy=True)), ordered=bool(dtype.ordered))


def _read_pandas(series: Any, read: Reader) -> Cells:
    """Read a pandas column through its own `factorize`, which knows each of its types and gaps."""
    if hasattr(series.dtype, "pyarrow_dtype"):
        return _read_arrow(dependencies.get_pyarrow().array(getattr(series, "array", series)), read)
    if isinstance(series.dtype, np.dtype) and series.dtype.kind != "O":
        return read(series.to_numpy())
    if series.dtype.kind == "f":
        return Cells.of(series.to_numpy(float, na_value=np.nan))
    try:
        codes, labels = series.factorize()
    except (TypeError, NotImplementedError):  # its entries are vectors
        return read(series.tolist())
    if series.dtype == object and not all(type(label) is str for label in labels):
        return read(series.to_numpy())  # pandas hashes zoned times and enums as Python does
    cells = _coded(codes, labels.to_numpy())
    assert cells.levels
    return replace(cells, levels=_with_categories(cells.levels, series.dtype))


def _read_arrow(array: Any, read: Reader) -> Cells:
    """Read an Arrow column. Narwhals knows neither its views nor the order of a dictionary."""
    arrow = dependencies.get_pyarrow()
    column = array if isinstance(array, arrow.ChunkedArray) else arrow.chunked_array([array])
    if arrow.types.is_dictionary(column.type):
        return _read_dictionary(column, read)
    if arrow.types.is_string_view(column.type):
        column = column.cast(arrow.large_string())
    series = nw.from_native(column, series_only=True)
    return read(column.to_pylist()) if series.dtype == nw.Unknown else _read_narwhals(series, read)


def _read_dictionary(column: Any, read: Reader) -> Cells:
    """Read an Arrow dictionary column. The categories are the dictionaries of its chunks, end to end."""
    arrow, chunks = dependencies.get_pyarrow(), column.chunks
    dictionary = _read_arrow(arrow.chunked_array([c.dictionary for c in chunks], column.type.value_type), read).coded()
    starts = np.cumsum([0, *(len(chunk.dictionary) for chunk in chunks)])
    entries = [chunk.indices.cast("int64").fill_null(-1).to_numpy() for chunk in chunks]
    shifted = [np.where(each < 0, -1, each + start) for each, start in zip(entries, starts, strict=False)]
    codes = np.append(dictionary.array, -1)[np.concatenate([np.zeros(0, np.intp), *shifted])]
    labels, listed, used = dictionary.level_labels, dictionary.array[~dictionary.gaps()], codes[codes >= 0]
    numbers, firsts = first_appearances(used)
    cells = with_gaps(_coded(numbers, labels[used[firsts]]), codes < 0)
    assert cells.levels
    categories = labels[listed[first_appearances(listed)[1]]]
    return replace(cells, levels=replace(cells.levels, categories=categories, ordered=column.type.ordered))


def _read_narwhals(series: nw.Series[Any], read: Reader) -> Cells:
    dtype = series.dtype
    if dtype.is_float():
        return Cells.of(series.to_numpy())
    if series.null_count():
        return with_gaps(_read_narwhals(series.drop_nulls(), read), series.is_null().to_numpy())
    if dtype in (nw.String, nw.Categorical, nw.Enum) and len(series):
        # The categories of a Polars Categorical are those of every column in the process, so only an Enum's count.
        text = series.cast(nw.String)
        labels = text.unique(maintain_order=True).to_list()
        cells = _coded(text.replace_strict(labels, list(range(len(labels))), return_dtype=nw.Int64).to_numpy(), labels)
        if isinstance(dtype, nw.Enum) and cells.levels:
            return replace(cells, levels=replace(cells.levels, categories=as_labels(dtype.categories), ordered=True))
        return cells
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        import pandas as pd

        utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return _read_pandas(pd.DatetimeIndex(utc, tz="UTC").tz_convert(dtype.time_zone), read)
    return read(series.to_list() if dtype.is_nested() or dtype in (nw.Int128, nw.UInt128) else series.to_numpy())
