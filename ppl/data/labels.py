"""Arrays of labels: making them, merging them, and finding some among others."""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from datetime import date
from itertools import repeat
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Codes: TypeAlias = NDArray[np.intp]
Labels: TypeAlias = Array | range


def as_labels(labels: Iterable[Hashable]) -> Array:
    """One array type for each kind of label, so that the same labels from different libraries compare equal."""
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
    if types <= {bool, np.bool_}:
        return objects.astype(bool)
    if types == {np.timedelta64}:
        return np.array(objects.tolist())
    if all(issubclass(kind, Integral | float | np.floating) for kind in types):
        numbers = np.array(objects.tolist())
        return numbers if numbers.tolist() == objects.tolist() else objects
    dates = all(issubclass(kind, date | np.datetime64) for kind in types)
    if dates and not any(getattr(label, "tzinfo", None) for label in objects):
        return objects.astype("datetime64[us]")
    return objects


def as_array(labels: Labels) -> Array:
    return np.arange(len(labels)) if isinstance(labels, range) else labels


def are_integers(labels: Labels) -> bool:
    return isinstance(labels, range) or labels.dtype.kind == "i"


def simplified(labels: Array) -> Labels:
    """A range, if the labels are just the positions."""
    return range(len(labels)) if are_integers(labels) and equal(labels, range(len(labels))) else labels


def equal(left: Labels, right: Labels) -> bool:
    return left is right or np.array_equal(as_array(left), as_array(right))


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
    among = as_array(among)
    comparable = len(among) > 0 and labels.dtype.kind == among.dtype.kind
    if comparable and labels.dtype.kind != "O":
        return _bisect(labels, among, np.argsort(among, kind="stable"))
    if comparable and 20 * len(labels) < len(among):
        # Members are most often sorted, and then a few labels are found without reading them all.
        with suppress(TypeError):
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
    return as_labels(np.concatenate([part.astype(object) for part in parts]))


def sorted_union(parts: Sequence[Array]) -> Array:
    """Raises TypeError if the labels have no order."""
    labels = joined(parts)
    return as_labels(sorted(set(labels.tolist()))) if labels.dtype.kind == "O" else np.unique(labels)


def factorize(values: Array) -> tuple[Codes, Array]:
    """A code for each value, -1 for a gap, and the distinct labels that the codes stand for."""
    if values.dtype.kind in "iu" and values.size and values.min() >= 0 and values.max() <= 4 * values.size:
        codes = values.astype(np.intp, copy=False)
        present = np.bincount(codes.ravel()) > 0
        return codes if present.all() else np.asarray((present.cumsum() - 1)[codes]), np.flatnonzero(present)
    if values.dtype.kind in "biufMm":
        distinct, codes = np.unique(values.ravel(), return_inverse=True)
        kept = distinct == distinct
    else:
        entries = values.ravel().tolist()
        positions = {label: position for position, label in enumerate(dict.fromkeys(entries))}
        codes = np.fromiter(map(positions.__getitem__, entries), np.intp, len(entries))
        distinct = np.fromiter(positions, object)
        kept = np.fromiter(map(_is_value, positions), bool)
    if not kept.all():
        codes = np.where(kept, kept.cumsum() - 1, -1)[codes]
    return codes.reshape(values.shape), as_labels(distinct[kept])


def _is_value(entry: object) -> bool:
    """Every library's mark for a gap is None, or fails to equal itself."""
    same: object = entry == entry
    return entry is not None and isinstance(same, bool | np.bool_) and bool(same)
