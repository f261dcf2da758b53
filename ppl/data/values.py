"""One variable's array: aligned to its plates, checked against its support, and with its gaps filled."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from ppl.data.cells import Cells
from ppl.data.dataset import Dataset
from ppl.data.labels import Array
from ppl.data.mapped import copied, owned
from ppl.data.members import PlateMembers
from ppl.data.nonzeros import Nonzeros
from ppl.distributions.constraints import COUNT, Constraint
from ppl.errors import DataError, listed
from ppl.graph.limits import check_room

TILE = 1 << 16
"""Entries checked at a time, so that a check needs little memory."""


def aligned(
    title: str,
    cells: Cells,
    plates: Sequence[str],
    target: str | None,
    members: Mapping[str, PlateMembers],
    frame: Dataset,
) -> Array:
    """Numbers with NaN for a gap, or codes of `target` with -1, in the order of the plates' members."""
    shape = tuple(map(frame.size, plates))
    places = [members[plate].place(title, span) for plate, span in zip(plates, cells.spans, strict=False)]
    array = cells.array
    if isinstance(array, Nonzeros) and array.shape == shape and all(place is None for place in places):
        return array
    if any(place is not None for place in places):
        require_room(title, plates, prod(shape))
        array = np.full(shape, -1 if cells.levels else np.nan)
        indices = [np.arange(size) if place is None else place for size, place in zip(shape, places, strict=True)]
        array[np.ix_(*indices)] = cells.array
    is_copy = cells.is_copy or array is not cells.array
    cells = replace(cells, array=np.broadcast_to(array, shape) if array.shape != shape else array, is_copy=is_copy)

    def first(codes: Array) -> tuple[str, object]:
        at = first_true(np.isin(cells.array, codes))
        return frame.describe(plates, at), cells.label_of(at)

    if target is not None:
        return _codes(title, cells, members[target], first)
    if len(text := cells.text()):
        where, label = first(_least_numeric(text, cells))
        kind = "the text " if isinstance(label, str) else ""
        raise DataError(f"{title} must hold numbers, but{where} it has {kind}{label!r}. Convert it to numbers.")
    return (
        owned(cells.decoded(np.float64), np.float64, True) if cells.levels else owned(cells.array, np.float64, is_copy)
    )


def _least_numeric(text: Array, cells: Cells) -> Array:
    """The codes of the text that is least like a number, since one stray word makes a whole column text."""
    assert cells.levels and cells.levels.labels is not None
    words = [code for code in text if not re.fullmatch(r"[-+.eE\d\s]*\d[.\s]*", str(cells.levels.labels[code]))]
    return np.array(words) if words else text


def _codes(title: str, cells: Cells, target: PlateMembers, first: Callable[[Array], tuple[str, object]]) -> Array:
    assert cells.levels
    lookup = target.find(cells.levels) if cells.levels.partial else target.place(title, cells.levels)
    if lookup is None or np.array_equal(lookup, np.arange(len(lookup))):
        return owned(cells.array, np.intp, cells.is_copy)
    if len(strangers := np.flatnonzero(lookup < 0)):
        where, label = first(strangers)
        raise DataError(f"{title}{where} has {target.stranger(label)}")
    return np.asarray(np.append(lookup, -1)[cells.array], np.intp, order="C")


def first_true(mask: Array | np.bool_) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(mask), np.shape(mask))))


def gaps_in(array: Array) -> Array | None:
    lowest = array.min(initial=0)
    if array.dtype.kind == "f":
        return np.asarray(np.isnan(array)) if np.isnan(lowest) else None
    return np.asarray(array < 0) if lowest < 0 else None


def first_outside(constraint: Constraint, array: Array) -> tuple[int, ...] | None:
    """Where the first value is that breaks a constraint."""
    if array.ndim == constraint.rank:
        return None if constraint.holds(array) else ()
    step = max(1, TILE * len(array) // max(array.size, 1))
    for start in range(0, len(array), step):
        holds = constraint.holds(array[start : start + step])
        if not holds.all():
            row, *rest = first_true(~holds)
            return (start + row, *rest)
    return None


def shown(value: Array) -> str:
    return np.array2string(np.asarray(value), threshold=12, separator=", ", formatter={"all": "{:.10g}".format})


def require_room(title: str, plates: Sequence[str], cells: int) -> None:
    remedy = "Declare it on one plate of rows, with a ppl.Index for each axis, and give only the cells that you have."
    check_room(f"{title}, with all the cells of {listed(plates)},", cells, remedy)


def require_within(title: str, constraint: Constraint, array: Array, plates: Sequence[str], frame: Dataset) -> None:
    at = first_outside(constraint, array)
    if at is not None:
        where = frame.describe(plates[: len(at)], at)
        raise DataError(f"{title} must be {constraint.description}, but{where} it is {shown(array[at])}.")


def require_counts(title: str, cells: Nonzeros, plates: Sequence[str], frame: Dataset) -> None:
    if (at := first_outside(COUNT, cells.counts)) is not None:
        where = frame.describe(plates, [cells.rows[at], cells.columns[at]])
        raise DataError(f"{title} must be {COUNT.description}, but{where} it is {shown(cells.counts[at])}.")


def require_whole(title: str, array: Array, plates: Sequence[str], frame: Dataset, advice: str) -> None:
    if (gaps := gaps_in(array)) is not None:
        others = f", nor at {gaps.sum() - 1:,} more" * bool(gaps.sum() > 1)
        raise DataError(f"{title} has no value{frame.describe(plates, first_true(gaps))}{others}. {advice}")


def refuse_two_words(title: str, cells: Cells) -> None:
    """Refuse text for a variable that is 0 or 1. Only the user knows which word means 1."""
    words = cells.level_labels[cells.text()].tolist() if cells.levels else []
    if words and len(words) == len(cells.level_labels) and all(isinstance(word, str) for word in words):
        one = next((word for word in words if word.strip().lower() in ("yes", "y", "true", "t", "1")), words[-1])
        mapping = ", ".join(f"{word!r}: {int(word.strip().lower() == one.strip().lower())}" for word in words[:6])
        raise DataError(
            f"{title} must be 0 or 1, or False or True, but holds the text {listed(words, 6)}. Say which is 1, as in "
            f"column.map({{{mapping}}}), which keeps gaps. To keep the words, declare it as a ppl.Categorical."
        )


def filled(title: str, support: Constraint, array: Array, gaps: Array, plates: Sequence[str], frame: Dataset) -> Array:
    """A checked copy with a valid value, of the data's own scale, in each gap."""
    event = tuple(range(array.ndim - support.rank, array.ndim))
    entries_are_tied = support.rank == 2 or (support.rank == 1 and support.high < np.inf)
    if entries_are_tied and (partly := gaps.any(event) & ~gaps.all(event)).any():
        where = frame.describe(plates[: event[0]], first_true(partly))
        raise DataError(
            f"{title} is {support.description}, so it must be whole or all missing, but{where} it is neither."
        )
    array = copied(array, array.dtype, array)
    np.copyto(array, support.example(array.shape[-1]), "unsafe", gaps)
    require_within(title, support, array, plates, frame)
    if not support.discrete:
        seen = ~gaps
        totals, counts = array.sum(0, where=seen), seen.sum(0)
        overall = array.mean(tuple(range(array.ndim - entries_are_tied * support.rank)), where=seen)
        np.copyto(array, np.where(counts > 0, totals / np.maximum(counts, 1), overall), where=gaps)
    return array
