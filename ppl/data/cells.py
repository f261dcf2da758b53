"""Values as they came, with their own labels, before they meet the model's plates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from ppl.data.labels import Array, factorize, label_at


@dataclass(frozen=True, eq=False)
class Span:
    """Members of a plate, as one piece of data lists them."""

    size: int
    labels: Array | None = None
    partial: bool = False
    """The labels are values that happened to occur, so the plate may have others, and their order means nothing."""
    numbered: bool = False
    """An unnamed integer index: row numbers, which filtering or sorting may have left behind. A default one has
    no `labels`."""
    repeats: bool = False
    """Some label occurs twice."""

    @staticmethod
    def of(labels: Array, *, partial: bool = False) -> "Span":
        return Span(len(labels), labels, partial)


@dataclass(frozen=True, eq=False)
class Cells:
    """Numbers with NaN for a gap or, if there are `levels`, codes into those with -1 for a gap."""

    array: Array
    spans: tuple[Span, ...]
    levels: Span | None = None

    @staticmethod
    def of(array: Array) -> "Cells":
        """From an array of any type, with no labels on its axes."""
        cells = Cells(array, tuple(map(Span, array.shape)))
        return cells if array.dtype.kind in "biuf" else cells.coded()

    def along(self, *spans: Span) -> "Cells":
        """With these as its leading axes."""
        return replace(self, spans=(*spans, *self.spans[len(spans) :]))

    def coded(self) -> "Cells":
        if self.levels:
            return self
        codes, labels = factorize(self.array)
        return Cells(codes, self.spans, Span.of(labels, partial=True))

    def gaps(self) -> Array:
        return np.asarray(self.array < 0 if self.levels else np.isnan(self.array))

    def label_of(self, at: int | tuple[int, ...]) -> Any:
        """What a coded cell stands for, for a message."""
        assert self.levels
        return label_at(range(self.levels.size) if self.levels.labels is None else self.levels.labels, self.array[at])

    def text(self) -> Array:
        """The codes of the levels that are not numbers."""
        if self.levels is None or self.levels.labels is None or self.levels.labels.dtype.kind in "bif":
            return np.zeros(0, np.intp)
        labels = self.levels.labels
        return np.flatnonzero(
            [labels.dtype.kind != "O" or not isinstance(label, Real | Decimal | np.bool_) for label in labels]
        )

    def plain(self) -> Array:
        return self.decoded(object) if self.levels else self.array

    def decoded(self, dtype: type) -> Array:
        """The values themselves, with NaN for a gap."""
        if self.levels is None:
            return self.array.astype(dtype, copy=False)
        assert self.levels.labels is not None
        labels = self.levels.labels
        # Iterating keeps a time as a time, where `astype` may give a count of nanoseconds.
        return np.asarray(np.fromiter([*labels, np.nan], dtype)[self.array], dtype)


def side_by_side(columns: Sequence[Cells], span: Span) -> Cells:
    """Columns as one matrix."""
    if any(len(column.text()) for column in columns):
        arrays = [column.decoded(object) for column in columns]
    else:
        arrays = [column.decoded(float) if column.levels else column.array for column in columns]
    return Cells.of(np.stack(arrays, axis=1)).along(columns[0].spans[0], span)
