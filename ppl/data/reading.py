"""Reading the objects that users hold: arrays, lists, dicts, xarray, and the tables of any dataframe library."""

import sys
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import narwhals as nw
import numpy as np
from narwhals import dependencies
from narwhals.exceptions import DuplicateError

from ppl.data.cells import Cells, Span, side_by_side
from ppl.data.labels import LARGEST_EXACT, Array, as_labels
from ppl.data.members import PlateMembers, is_shuffled, warn_of_alignment
from ppl.data.series import index_span, is_series, read_series, with_gaps
from ppl.data.times import times_of
from ppl.errors import DataError


def is_table(value: object) -> bool:
    return dependencies.is_into_dataframe(value)


def is_xarray(value: object) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(value, xarray.DataArray | xarray.Dataset)


def is_lazy(value: Any) -> bool:
    """Whether a value is a Dask collection."""
    return value.__dask_graph__() is not None if is_xarray(value) else hasattr(type(value), "__dask_graph__")


def has_lazy(data: object) -> bool:
    """Whether the data is a Dask collection, or a mapping that holds one."""
    return any(map(is_lazy, data.values())) if isinstance(data, Mapping) else is_lazy(data)


def read(value: Any, title: str) -> Cells:
    """Read anything that has a regular shape. The `title` names it in errors."""
    if is_table(value):
        table = Table(value, title)
        return table.matrix(table.names)
    if dependencies.is_pandas_series(value):
        return read_series(value, partial(read, title=title)).along(index_span(value.index))
    if is_series(value):
        return read_series(value, partial(read, title=title))
    if is_xarray(value):
        return _read_xarray(value, title)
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
        return with_gaps(Cells.of(array[~mask]), mask)
    except TypeError:
        raise _irregular(title) from None


def _read_xarray(array: Any, title: str) -> Cells:
    """The coordinates label the axes. xarray calls a pandas index that has no name "index"."""
    if not hasattr(array, "dtype"):
        raise DataError(f"{title} is an xarray Dataset. Give one of its arrays, or give it as the whole of the data.")
    indexes = (array.indexes.get(dim) for dim in array.dims)
    spans = (
        Span(size) if index is None else index_span(index.rename(None) if index.name == "index" else index)
        for size, index in zip(array.shape, indexes, strict=True)
    )
    return read(array.data, title).along(*spans)


def _has_labels(value: object) -> bool:
    return is_table(value) or is_xarray(value) or dependencies.is_pandas_series(value) or isinstance(value, Mapping)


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
    # NumPy would turn numbers and NaN among text into text, and round large whole numbers among others to floats.
    may_be_rounded = array.dtype.kind == "f" and not masked and (np.abs(array) >= LARGEST_EXACT).any()
    return np.array(value, dtype=object) if array.dtype.kind in "US" or may_be_rounded else array


def _irregular(title: str) -> DataError:
    return DataError(
        f"{title} must hold single numbers or labels in a regular shape. "
        "Rows of different lengths need a ragged plate: Plate(name, within=...)."
    )


def _is_dated(index: Any) -> bool:
    if index.dtype.kind != "O":
        return index.dtype.kind in "Mm"
    return times_of(as_labels(index.dropna().unique().to_numpy())) is not None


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

    @cached_property
    def dates(self) -> Cells | None:
        """The index, or its one level, that holds dates or times."""
        levels = [] if self.index is None else map(self.index.get_level_values, range(self.index.nlevels))
        dated = list(filter(_is_dated, levels))
        return read(dated[0], "The index").along(self.rows) if len(dated) == 1 else None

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
            cells = read_series(self.native(name), partial(read, title=f"Column {name!r}"))
            self._read[name] = cells.along(self.rows)
        return self._read[name]

    def matrix(self, names: Sequence[Hashable]) -> Cells:
        columns = [self.column(name) for name in names]
        if not columns or any(column.array.ndim > 1 for column in columns):
            raise DataError(f"{self.title} must have at least one column, and a single value in each cell.")
        span = Span(len(names)) if names == self.names and self.has_default_names else Span.of(as_labels(names))
        return side_by_side(
            columns, replace(span, name=None if self.index is None else self.frame.to_native().columns.name)
        )


class Columns:
    """Flat entries of a mapping that are as long as its key columns, read as one table."""

    def __init__(self, columns: Mapping[Any, Cells]) -> None:
        self._columns = columns
        spans = [cells.spans[0] for cells in columns.values()]
        self.rows = next((span for span in spans if span.labels is not None), spans[0])
        if self.rows.name is not None and self.rows.labels is not None:  # as in a table, a named index is a column
            self._columns = {self.rows.name: Cells.of(self.rows.labels).along(self.rows), **columns}
        default = next((span for span in spans if span.numbered and span.labels is None), None)
        if default and is_shuffled(self.rows.labels):
            warn_of_alignment("Two columns")
            self.rows = Span(default.size, np.arange(default.size), numbered=True)

    def __contains__(self, name: Hashable) -> bool:
        return name in self._columns

    @cached_property
    def dates(self) -> Cells | None:
        """The index of the columns, if it holds dates or times."""
        labels = self.rows.labels
        return None if labels is None or times_of(labels) is None else Cells.of(labels).along(self.rows)

    def column(self, name: Hashable) -> Cells:
        """A column in the order of `rows`, with which its own index is aligned."""
        cells, rows = self._columns[name], self.rows
        if rows.labels is not None and cells.spans[0].labels is not None:
            codes = PlateMembers("rows", rows.labels, "the other columns").place(repr(name), cells.spans[0])
            cells = cells if codes is None else replace(cells, array=cells.array[np.argsort(codes)])
        return cells.along(rows)
