"""Values as they came, with their own labels, before they meet the model's plates."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import Enum, Flag
from numbers import Real
from typing import Any

import numpy as np

from ppl.data.labels import LARGEST_EXACT, Array, as_array, as_labels, equal, factorize, joined, label_at


@dataclass(frozen=True, eq=False)
class Span:
    """Members of a plate, as one piece of data lists them. Every kind of table and list is read into these."""

    size: int
    labels: Array | None = None
    partial: bool = False
    """The labels are values that happened to occur, so the plate may have others. Text is in order of appearance."""
    numbered: bool = False
    """The labels are an unnamed integer index: row numbers, which filtering or sorting may have left behind. A default
    index has no `labels`."""
    repeats: bool = False
    """Some label occurs twice."""
    name: Hashable = None
    """The name of the column or the index that holds the labels."""
    categories: Array | None = None
    """The levels of a categorical column in their own order, with those that are unused."""
    ordered: bool = False
    """The `categories` were declared to have an order."""
    within: Cells | None = None
    """The parent of each member of a ragged plate. A label then need only be unique within its parent."""
    index: Array | None = None
    """The index of a table whose rows take their labels from a column."""

    @staticmethod
    def of(labels: Array, *, partial: bool = False) -> Span:
        return Span(len(labels), labels, partial)

    def merged(self, other: Span) -> Span:
        """The members that either of two spans of one column lists."""
        if self.labels is None or other.labels is None:
            return self
        labels, within = joined([self.labels, other.labels]), None
        if self.within and other.within:
            within = self.within.followed_by(other.within)
        else:
            labels = factorize(labels)[1]
        agree = (
            self.categories is not None and other.categories is not None and equal(self.categories, other.categories)
        )
        merged = replace(self, size=len(labels), labels=labels, within=within)
        return merged if agree else replace(merged, categories=None, ordered=False)


@dataclass(frozen=True, eq=False)
class Cells:
    """Numbers with NaN for a gap or, if there are `levels`, codes into those with -1 for a gap."""

    array: Array
    spans: tuple[Span, ...]
    levels: Span | None = None
    is_copy: bool = False
    """The array shares no memory with the user's data."""

    @staticmethod
    def of(array: Array) -> Cells:
        """Read an array of any type, with no labels on its axes."""
        cells = Cells(array, tuple(map(Span, array.shape)))
        return cells if array.dtype.kind in "biuf" else cells.coded()

    def along(self, *spans: Span) -> Cells:
        """The same cells with these spans as their leading axes."""
        return replace(self, spans=(*spans, *self.spans[len(spans) :]))

    def coded(self) -> Cells:
        """The same cells as codes into their distinct values."""
        if self.levels:
            return self
        codes, labels = factorize(self.array)
        levels = Span.of(labels, partial=True)
        kind: Any = type(labels[0]) if len(labels) else object
        if issubclass(kind, Enum) and not issubclass(kind, Flag) and all(type(label) is kind for label in labels):
            levels = replace(levels, categories=as_labels(list(kind)), ordered=True)
        return Cells(codes, self.spans, levels)

    def followed_by(self, other: Cells) -> Cells:
        """Two coded columns end to end. A level that both have is listed twice."""
        first, second = self.levels, other.levels
        assert first and second
        within = first.within and second.within and first.within.followed_by(second.within)
        labels = joined([self.level_labels, other.level_labels])
        codes = np.concatenate([self.array, other.array + first.size])
        return Cells(codes, (Span(len(codes)),), Span(len(labels), labels, partial=True, within=within))

    @property
    def level_labels(self) -> Array:
        """The label that each code stands for."""
        assert self.levels
        return as_array(range(self.levels.size) if self.levels.labels is None else self.levels.labels)

    def gaps(self) -> Array:
        return np.asarray(self.array < 0 if self.levels else np.isnan(self.array))

    def label_of(self, at: int | tuple[int, ...]) -> Any:
        """The label that a coded cell stands for, for a message."""
        return label_at(self.level_labels, self.array[at])

    def text(self) -> Array:
        """The codes of the levels that are not numbers."""
        if self.levels is None or self.levels.labels is None or self.levels.labels.dtype.kind in "bif":
            return np.zeros(0, np.intp)
        labels = self.levels.labels
        return np.flatnonzero(
            [labels.dtype.kind != "O" or not isinstance(label, Real | Decimal | np.bool_) for label in labels]
        )

    def plain(self) -> Array:
        """The values themselves: numbers, or objects if the cells are coded."""
        return self.decoded(object) if self.levels else self.array

    def decoded(self, dtype: type) -> Array:
        """The values themselves in one type, with NaN for a gap."""
        if self.levels is None:
            return self.array.astype(dtype, copy=False)
        # Iterating keeps a time as a time, where `astype` may give a count of nanoseconds.
        return np.asarray(np.fromiter([*self.level_labels, np.nan], dtype)[self.array], dtype)

    @property
    def are_floats(self) -> bool:
        """Whether float64 holds every value exactly."""
        values = self.level_labels if self.levels else self.array
        if values.dtype.kind in "iu":
            return bool(values.min(initial=0) >= -LARGEST_EXACT and values.max(initial=0) <= LARGEST_EXACT)
        return values.dtype.kind in "bf"


def side_by_side(columns: Sequence[Cells], span: Span) -> Cells:
    """Columns as one matrix. It keeps the categories that they all have."""
    if all(column.are_floats for column in columns) and not _shared_categories(columns):
        arrays = [column.decoded(float) if column.levels else column.array for column in columns]
    else:
        arrays = [column.decoded(object) for column in columns]
    cells = Cells.of(np.stack(arrays, axis=1)).along(columns[0].spans[0], span)
    return replace(with_categories_of(cells, columns), is_copy=True)


def with_categories_of(cells: Cells, parts: Sequence[Cells]) -> Cells:
    """Give cells that were put together from some parts the categories that those all have."""
    if cells.levels and (shared := _shared_categories(parts)):
        return replace(cells, levels=replace(cells.levels, categories=shared.categories, ordered=shared.ordered))
    return cells


def _shared_categories(columns: Sequence[Cells]) -> Span | None:
    first = columns[0].levels
    if first is None or first.categories is None:
        return None
    others = (column.levels.categories if column.levels else None for column in columns)
    return first if all(other is not None and equal(other, first.categories) for other in others) else None
