"""Reading the objects that users hold: arrays, lists, dicts, and the series and tables of any dataframe library."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
from narwhals import dependencies
from narwhals.exceptions import DuplicateError

from ppl.data.cells import Cells, Span, side_by_side
from ppl.data.labels import Array, as_labels, simplified
from ppl.errors import DataError


def is_table(value: object) -> bool:
    return dependencies.is_into_dataframe(value)


def is_lazy(value: object) -> bool:
    """Whether it is a Dask collection."""
    return hasattr(type(value), "__dask_graph__")


def has_lazy(data: object) -> bool:
    """Whether it is a Dask collection, or a mapping that holds one."""
    return any(map(is_lazy, data.values())) if isinstance(data, Mapping) else is_lazy(data)


def is_series(value: object) -> bool:
    return dependencies.is_into_series(value) or dependencies.is_pandas_index(value)


def read(value: Any, title: str) -> Cells:
    """Anything with a regular shape."""
    if is_table(value):
        table = Table(value, title)
        return table.matrix(table.names)
    if dependencies.is_pandas_series(value):
        return _read_series(value, title).along(index_span(value.index))
    if is_series(value):
        return _read_series(value, title)
    if isinstance(value, Mapping):
        return read(list(value.values()), title).along(Span.of(as_labels(value)))
    if isinstance(value, list | tuple) and value and _has_labels(value[0]):
        parts = [read(item, title) for item in value]
        whole = read([part.plain() for part in parts], title)
        return whole.along(Span(len(parts)), *shared_spans([part.spans for part in parts], title))
    array = _as_array(value, title)
    if array.dtype.kind in "cV":
        raise DataError(f"{title} must hold real numbers or labels, but has the type {array.dtype}.")
    try:
        if not np.ma.is_masked(array):
            return Cells.of(np.asarray(array))
        mask, array = np.ma.getmaskarray(array), np.asarray(array)
        if array.dtype.kind == "f":
            return Cells.of(np.where(mask, np.nan, array))
        return _with_gaps(Cells.of(array[~mask]), mask)
    except TypeError:
        raise _irregular(title) from None


def _has_labels(value: object) -> bool:
    return is_table(value) or dependencies.is_pandas_series(value) or isinstance(value, Mapping)


def shared_spans(parts: Sequence[tuple[Span, ...]], title: str) -> tuple[Span, ...]:
    """The axes that the parts of a list have in common, which are stacked by position."""
    for position, spans in enumerate(parts):
        for span, first in zip(spans, parts[0], strict=False):
            if not np.array_equal(np.asarray(span.labels), np.asarray(first.labels)):
                raise DataError(
                    f"The parts of {title} must have the same labels in the same order, but parts 0 and {position} "
                    "differ. Reorder them, or give one table."
                )
    return parts[0]


def _as_array(value: Any, title: str) -> Array:
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, set | frozenset) or hasattr(value, "__next__"):
        raise DataError(f"{title} is a {type(value).__name__}. Give a list or an array, which has an order and a size.")
    masked = isinstance(value, list | tuple) and np.ma.MaskedArray in set(map(type, value))
    try:
        array = np.ma.asarray(value) if masked else np.asarray(value)
    except ValueError:
        raise _irregular(title) from None
    # Among text, NumPy would turn numbers and NaN into text too.
    return np.array(value, dtype=object) if array.dtype.kind in "US" else array


def _irregular(title: str) -> DataError:
    return DataError(
        f"{title} must hold single numbers or labels in a regular shape. "
        "Rows of different lengths need a ragged plate: Plate(name, within=...)."
    )


def _with_gaps(present: Cells, gaps: Array) -> Cells:
    present = present.coded()
    codes = np.full(gaps.shape, -1, np.intp)
    codes[~gaps] = present.array
    return Cells(codes, tuple(map(Span, gaps.shape)), present.levels)


def _read_series(native: Any, title: str) -> Cells:
    if dependencies.is_pandas_series(native) or dependencies.is_pandas_index(native):
        return _read_pandas(native, title)
    series = nw.from_native(native, series_only=True)
    if series.dtype.is_float() or (series.dtype.is_integer() and not series.null_count()):
        return Cells.of(series.to_numpy())
    if series.null_count():
        # Nulls go first: Arrow would convert a null in a dictionary column to a real label.
        return _with_gaps(_read_series(series.drop_nulls().to_native(), title), series.is_null().to_numpy())
    if series.dtype in (nw.Categorical, nw.Enum) and len(series) and isinstance(series[0], str):
        series = series.cast(nw.String)
    if series.dtype == nw.String and len(series):
        labels = series.unique().to_list()
        codes = series.replace_strict(labels, list(range(len(labels))), return_dtype=nw.Int64).to_numpy()
        return Cells(codes, (Span(len(codes)),), Span.of(as_labels(labels), partial=True))
    zoned = isinstance(series.dtype, nw.Datetime) and series.dtype.time_zone
    return read(series.to_list() if zoned or series.dtype.is_nested() else series.to_numpy(), title)


def _read_pandas(series: Any, title: str) -> Cells:
    """Through pandas' own `factorize`, which narwhals lacks, and which knows each of its types and gaps."""
    if isinstance(series.dtype, np.dtype) and series.dtype.kind != "O":
        return read(series.to_numpy(), title)
    if series.dtype.kind == "f":
        return Cells.of(series.to_numpy(float, na_value=np.nan))
    try:
        codes, labels = series.factorize()
    except (TypeError, NotImplementedError):  # its entries are vectors
        return read(series.tolist(), title)
    return Cells(codes, (Span(len(codes)),), Span.of(as_labels(labels.to_numpy()), partial=True))


def index_span(index: Any) -> Span:
    """The rows of a pandas object."""
    labels = as_labels(index.to_numpy())
    numbered = index.name is None and index.dtype.kind in "iu"
    if numbered and isinstance(simplified(labels), range):
        return Span(len(index), numbered=True)
    return Span(len(index), labels, numbered=numbered, repeats=not index.is_unique)


class Table:
    """A dataframe. The named levels of a pandas index can be asked for as columns too."""

    def __init__(self, native: Any, title: str) -> None:
        try:
            self.frame = nw.from_native(native, eager_only=True)
        except DuplicateError:
            raise DataError(f"{title} has two columns with the same name. Rename or drop one.") from None
        self.title = title
        self.names: list[Hashable] = list(self.frame.columns)
        self.index = nw.maybe_get_index(self.frame)
        self._columns = set(self.names)
        self._read: dict[Hashable, Cells] = {}

    def __contains__(self, name: Hashable) -> bool:
        return name in self._columns or (self.index is not None and name in self.index.names)

    @cached_property
    def rows(self) -> Span:
        return Span(len(self.frame)) if self.index is None else index_span(self.index)

    @property
    def unread(self) -> list[Hashable]:
        return [name for name in self.names if name not in self._read]

    @property
    def has_default_names(self) -> bool:
        return self.names == list(range(len(self.names)))

    def native(self, name: Any) -> Any:
        if name not in self._columns and self.index is not None:
            return self.index.get_level_values(name)
        return self.frame.get_column(name).to_native()

    def column(self, name: Hashable) -> Cells:
        if name not in self._read:
            self._read[name] = _read_series(self.native(name), f"Column {name!r}").along(self.rows)
        return self._read[name]

    def matrix(self, names: Sequence[Hashable]) -> Cells:
        columns = [self.column(name) for name in names]
        if not columns or any(column.array.ndim > 1 for column in columns):
            raise DataError(f"{self.title} must have at least one column, and a single value in each cell.")
        span = Span(len(names)) if names == self.names and self.has_default_names else Span.of(as_labels(names))
        return side_by_side(columns, span)
