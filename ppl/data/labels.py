"""Arrays of labels: making them, merging them, and finding some among others. No step rounds or merges a label."""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from datetime import date, timedelta
from itertools import repeat
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Codes: TypeAlias = NDArray[np.intp]
Labels: TypeAlias = Array | range

LARGEST_EXACT = 2**53
"""A float64 holds every whole number up to this one."""


def as_labels(labels: Iterable[Hashable]) -> Array:
    """Give each kind of label one array type, so that the same labels from different libraries compare equal.

    Whole numbers are int64, or Python's own where they are larger. Times are in microseconds, or in nanoseconds where
    they need them. Zoned times and text are objects.
    """
    array = labels if isinstance(labels, np.ndarray) else np.fromiter(labels, object)
    if array.dtype.kind == "O" and len(array):
        array = _typed(array)
    if array.dtype.kind == "f" and (np.abs(array) < 2.0**63).all() and (array == np.floor(array)).all():
        return array.astype(np.int64)
    if array.dtype.kind in "iu" and array.max(initial=0) <= np.iinfo(np.int64).max:
        return array.astype(np.int64, copy=False)
    if array.dtype.kind in "Mm" and (array == (coarse := array.astype(f"{array.dtype.kind}8[us]"))).all():
        return coarse
    return array if array.dtype.kind in "bfMm" else array.astype(object, copy=False)


def _typed(objects: Array) -> Array:
    types = set(map(type, objects))

    def all_are(kinds: Any) -> bool:
        return all(issubclass(kind, kinds) for kind in types)

    if all_are(bool | np.bool_):
        return objects.astype(bool)
    if all_are(timedelta | np.timedelta64):
        return np.array([np.timedelta64(getattr(label, "asm8", label)) for label in objects])
    if all_are(Integral):
        whole = list(map(int, objects))
        return np.array(whole, np.int64 if min(whole) >= -(2**63) and max(whole) < 2**63 else object)
    if all_are(Integral | float | np.floating):
        numbers = np.array(objects.tolist())
        exact = [int(label) if isinstance(label, Integral) else label for label in objects]
        return numbers if numbers.tolist() == exact else objects
    if all_are(date | np.datetime64) and not any(map(_is_zoned, objects)):
        return np.array([np.datetime64(getattr(label, "asm8", label)) for label in objects])
    return objects


def _is_zoned(label: object) -> bool:
    return isinstance(label, date) and getattr(label, "tzinfo", None) is not None


def instants(labels: Labels) -> Array | None:
    """The times in UTC, if the labels are zoned times. Python takes the two 1:30s of a clock change for the same."""
    if isinstance(labels, range) or not len(labels) or not all(map(_is_zoned, labels)):
        return None
    import pandas as pd

    return np.asarray(pd.to_datetime(labels, utc=True).tz_localize(None))


def as_array(labels: Labels) -> Array:
    return np.arange(len(labels)) if isinstance(labels, range) else labels


def for_tables(labels: Labels) -> Array:
    """The labels with any lone surrogate escaped. A wrong encoding leaves those, and no table or file can hold one."""
    if not are_text(labels):
        return as_array(labels)
    texts = (x.encode(errors="backslashreplace").decode() if type(x) is str else x for x in labels)
    return np.fromiter(texts, object, len(labels))


def as_objects(labels: Array) -> Array:
    """The labels as objects. A time stays a time, where `astype` may give a count of nanoseconds."""
    return np.fromiter(labels, object, len(labels)) if labels.dtype.kind in "Mm" else labels.astype(object, copy=False)


def are_integers(labels: Labels) -> bool:
    return isinstance(labels, range) or labels.dtype.kind == "i"


def are_text(labels: Labels) -> bool:
    return not isinstance(labels, range) and labels.dtype.kind == "O" and any(isinstance(x, str) for x in labels)


def simplified(labels: Array) -> Labels:
    """A range, if the labels are just the positions, and otherwise the labels."""
    return range(len(labels)) if are_integers(labels) and equal(labels, range(len(labels))) else labels


def equal(left: Labels, right: Labels) -> bool:
    if left is right or len(left) != len(right):
        return left is right
    left, right = _comparable(as_array(left), as_array(right))
    return np.array_equal(left, right)


def _comparable(left: Array, right: Array) -> tuple[Array, Array]:
    """Two arrays of one kind, whose entries are equal just where the labels are."""
    if (times := instants(left)) is not None and (others := instants(right)) is not None:
        return times, others
    return (left, right) if left.dtype.kind == right.dtype.kind else (as_objects(left), as_objects(right))


def label_at(labels: Labels, position: int) -> Any:
    """A label as a plain Python value, for a message."""
    label = labels[position]
    if isinstance(label, np.datetime64):
        return np.datetime_as_string(label, unit="auto").item()
    return label.item() if isinstance(label, np.generic) else label


def locate(labels: Array, among: Labels) -> Codes:
    """The position of each label, or -1 where it is absent."""
    if isinstance(among, range) and labels.dtype.kind in "bi":
        return np.where((labels >= 0) & (labels < len(among)), labels, -1).astype(np.intp, copy=False)
    labels, among = _comparable(labels, as_array(among))
    if len(among) and labels.dtype.kind != "O":
        return _bisect(labels, among, np.argsort(among, kind="stable"))
    if 20 * len(labels) < len(among):
        # Members are most often sorted, and then a few labels are found without reading them all.
        with suppress(TypeError, ValueError):
            if (codes := _bisect(labels, among, np.arange(len(among)))).min(initial=0) >= 0:
                return codes
    positions = dict(zip(among.tolist(), range(len(among)), strict=True))
    return np.fromiter(map(positions.get, labels.tolist(), repeat(-1)), np.intp, len(labels))


def _bisect(labels: Array, among: Array, order: Codes) -> Codes:
    nearest = order[np.searchsorted(among, labels, sorter=order).clip(max=len(among) - 1)]
    return np.where(among[nearest] == labels, nearest, -1)


def joined(parts: Sequence[Array]) -> Array:
    """The labels end to end, with numbers never turned into text."""
    parts = [part for part in parts if len(part)] or parts[:1]
    if len({part.dtype.kind for part in parts}) == 1:
        return np.concatenate(parts)
    return as_labels(np.concatenate([as_objects(part) for part in parts]))


def in_order(labels: Array) -> Array:
    """Distinct labels, sorted. Raises TypeError if they have no order."""
    if (times := instants(labels)) is not None:
        return labels[np.argsort(times)]
    return np.fromiter(sorted(labels), object, len(labels)) if labels.dtype.kind == "O" else np.sort(labels)


def first_appearances(codes: Array) -> tuple[Codes, Codes]:
    """Number the distinct codes as they first appear. Gives each entry's number, and where each number first is."""
    _, firsts, inverse = np.unique(codes, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return np.argsort(order)[inverse], firsts[order]


def factorize(values: Array) -> tuple[Codes, Array]:
    """A code for each value, -1 for a gap, and the distinct labels that the codes stand for.

    An array of numbers or times gives sorted labels. Any other gives them in the order of their first appearance.
    """
    if values.dtype.kind in "iu" and values.size and values.min() >= 0 and values.max() <= 4 * values.size:
        codes = values.astype(np.intp, copy=False)
        present = np.bincount(codes.ravel()) > 0
        return codes if present.all() else np.asarray((present.cumsum() - 1)[codes]), np.flatnonzero(present)
    if values.dtype.kind in "biufMm":
        distinct, codes = np.unique(values.ravel(), return_inverse=True)
        kept = distinct == distinct
    else:
        codes, distinct = _hashed(values.ravel().tolist())
        if any(map(_is_zoned, distinct)):
            offsets = [(entry, _is_zoned(entry) and entry.utcoffset()) for entry in values.ravel()]
            codes, distinct = _hashed(offsets)
            distinct = np.fromiter((entry for entry, _ in distinct), object)
        kept = np.fromiter(map(_is_value, distinct), bool)
    if not kept.all():
        codes = np.where(kept, kept.cumsum() - 1, -1)[codes]
    labels = as_labels(distinct[kept])
    if values.dtype.kind == "O" and (times := labels if labels.dtype.kind == "M" else instants(labels)) is not None:
        # One time may have come in several types or zones.
        merged, firsts = first_appearances(times)
        codes, labels = np.append(merged, -1)[codes], labels[firsts]
    return codes.reshape(values.shape), labels


def _hashed(entries: list[Any]) -> tuple[Codes, Array]:
    positions = {label: position for position, label in enumerate(dict.fromkeys(entries))}
    return np.fromiter(map(positions.__getitem__, entries), np.intp, len(entries)), np.fromiter(positions, object)


def _is_value(entry: object) -> bool:
    """Whether an entry is no gap. Every library's mark for a gap is None, or fails to equal itself."""
    same: object = entry == entry
    return entry is not None and isinstance(same, bool | np.bool_) and bool(same)
