"""Finding a fit's label in new data that has it in another type, letter case or spacing.

Each label has readings, such as its text in lower case, or the number or the time that its text spells. An unseen label
is a known one if they share a reading that is sure, and no other known label shares any. Any other likeness is refused.
"""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from enum import Enum
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ppl.data.labels import LARGEST_EXACT, Array, Codes, as_objects, factorize, instants, label_at
from ppl.data.times import times_of
from ppl.errors import DataError, listed


class Reading(NamedTuple):
    """One thing that a label may mean."""

    meaning: Hashable
    is_sure: bool = True


def respelled(unseen: Array, known: Array, plate: str) -> Codes:
    """The position of the known label that each unseen one stands for, or -1 where it is like none."""
    codes, distinct = factorize(unseen)
    found = np.full(len(distinct) + 1, -1, np.intp)
    if _cannot_be_alike(distinct, known):
        return found[codes]
    labels, known_labels = as_objects(distinct), as_objects(known)
    kinds = set(map(type, labels)) | set(map(type, known_labels))
    parses_times = any(issubclass(kind, date | np.datetime64 | timedelta | np.timedelta64) for kind in kinds)
    parses_times |= any(times_of(each) is not None for each in (labels[:1], known_labels[:1]))  # dates as text
    asked: dict[Hashable, list[tuple[int, bool]]] = defaultdict(list)
    for position, label in enumerate(labels):
        for meaning, is_sure in _readings(label, parses_times):
            asked[meaning].append((position, is_sure))
    # Text against text is the usual case, and needs no parsing unless some of the new text spells a number or a time.
    is_plain = kinds == {str} and all(meaning[0] in ("text", "letters") for meaning in asked)  # type: ignore[index]
    alike: dict[int, dict[int, bool]] = defaultdict(dict)
    for code, label in enumerate(known_labels):
        for meaning, is_sure in _text_readings(label) if is_plain else _readings(label, parses_times):
            for position, also_sure in asked.get(meaning, ()):
                is_match = is_sure and also_sure and _is_decisive(meaning, label, labels[position])
                alike[position][code] = alike[position].get(code, False) or is_match
    case_matters = bool(alike) and _case_matters(known_labels)
    for position, matches in alike.items():
        if len(matches) > 1 or not all(matches.values()) or (case_matters and isinstance(labels[position], str)):
            label, others = label_at(distinct, position), (label_at(known, code) for code in matches)
            raise DataError(
                f"The data has the label {label!r} where the fit has {listed(others)} in plate {plate!r}, and they "
                "may or may not be the same. Give it as the fit has it, in the same type; or, if it really is a new "
                f"member, pass new={{{plate!r}: [label]}}."
            )
        (found[position],) = matches
    return found[codes]


def _cannot_be_alike(unseen: Array, known: Array) -> bool:
    """Whether the labels are of one type that has a single spelling."""
    if instants(unseen) is not None and instants(known) is not None:
        return True
    if unseen.dtype.kind == known.dtype.kind == "i":
        # A large id that has been through a float is rounded.
        large = unseen[np.abs(unseen) > LARGEST_EXACT]
        return not any(int(float(label)) == label for label in large.tolist())
    return unseen.dtype.kind == known.dtype.kind and known.dtype.kind in "bMm"


def _is_decisive(meaning: Any, known: object, unseen: object) -> bool:
    """Whether a shared reading settles the matter. As text, "1.10" and "1.1" may well be two things."""
    if meaning[0] in ("number", "clock"):
        return not (isinstance(known, str) and isinstance(unseen, str))
    return True


def _case_matters(known: Array) -> bool:
    """Whether the fit itself tells some labels apart by their case or spacing alone."""
    text = {label for label in known if isinstance(label, str)}
    return len(set(map(_folded, text))) < len(text)


def _folded(text: str) -> str:
    if not text.isascii():  # formatting marks, such as a byte order mark or a space of no width, cannot be seen
        text = "".join(each for each in unicodedata.normalize("NFKC", text) if unicodedata.category(each) != "Cf")
    return " ".join(text.casefold().split())


def _text_readings(text: str) -> tuple[tuple[Hashable, bool], ...]:
    folded = _folded(text)
    return (("text", folded), True), (("letters", folded.replace(" ", "")), False)


def _readings(label: Any, parses_times: bool) -> Iterator[tuple[Hashable, bool]]:
    if isinstance(label, Enum):
        yield from _text_readings(label.name)
        yield from _readings(label.value, parses_times)
    elif isinstance(label, str | bytes):
        text = label if isinstance(label, str) else label.decode(errors="replace")
        yield from _text_readings(text)
        with suppress(InvalidOperation):
            if (number := Decimal(text)).is_finite():
                yield from _number_readings(number)
        yield from _grouped_numbers(text.strip())
        yield from _times_in(text.strip(), parses_times)
    elif isinstance(label, date | np.datetime64):
        yield from _time_readings(label)
    elif isinstance(label, timedelta | np.timedelta64):
        yield Reading(("duration", _pandas().Timedelta(label)))
    elif isinstance(label, time):
        yield Reading(("clock", label.replace(tzinfo=None)))
    elif isinstance(label, Real | Decimal) and not isinstance(label, bool):
        yield from _number_readings(label)
        if parses_times and float(label).is_integer():
            yield from _times_counted(int(Decimal(str(label))))
    else:
        yield from _text_readings(str(label))
        if hasattr(label, "start_time"):  # a pandas Period
            yield from _time_readings(label.start_time)


def _number_readings(number: Any) -> Iterator[Reading]:
    exact = (
        number if isinstance(number, Decimal) else Decimal(str(number if isinstance(number, int) else float(number)))
    )
    yield Reading(("number", exact))
    rounded = float(exact)
    if abs(rounded) > LARGEST_EXACT:
        yield Reading(("rounded", rounded), is_sure=False)
    elif not rounded.is_integer():
        # The same fraction differs in its last digits after arithmetic, or in single precision.
        single = np.float32(rounded)
        yield Reading(("rounded", float(str(single) if float(single) == rounded else f"{rounded:.14g}")), is_sure=False)


def _grouped_numbers(text: str) -> Iterator[Reading]:
    """The numbers that text such as "1,234" may spell, where a comma may group thousands or begin the decimals."""
    if re.fullmatch(r"[-+]?\d[\d ,.'\xa0\u202f]*\d", text):
        digits = re.sub(r"[ '\xa0\u202f]", "", text)
        for spelling in {digits.replace(",", ""), digits.replace(".", "").replace(",", ".")} - {text}:
            with suppress(InvalidOperation):
                yield Reading(("number", Decimal(spelling)), is_sure=False)


def _times_counted(number: int) -> Iterator[Reading]:
    """The times that a whole number may stand for: a date as in 20240131, or a Unix time in any unit."""
    with suppress(ValueError):
        yield from _time_readings(date.fromisoformat(str(number)))
    for unit in ("D", "s", "ms", "us", "ns"):
        with suppress(ValueError, OverflowError):
            stamp = _pandas().Timestamp(number, unit=unit)
            if 1 <= stamp.year <= 9999:
                yield from _time_readings(stamp, is_sure=False)


def _time_readings(moment: Any, is_sure: bool = True) -> Iterator[Reading]:
    """The readings of a time. A zoned time surely means what its clock shows, and may mean its time in UTC."""
    stamp = _pandas().Timestamp(moment)
    yield Reading(("time", stamp.tz_localize(None).asm8.astype("M8[us]").item(), stamp.nanosecond), is_sure)
    if stamp.tzinfo is not None:
        utc = stamp.tz_convert(UTC)
        yield Reading(("time", utc.tz_localize(None).asm8.astype("M8[us]").item(), stamp.nanosecond), is_sure=False)
        yield Reading(("instant", utc), is_sure)


def _times_in(text: str, in_any_format: bool) -> Iterator[Reading]:
    """The times that some text may spell: in ISO 8601, or with the day or the month first."""
    if re.match(r"\d{4}-\d\d-\d\d", text):
        with suppress(ValueError):
            datetime.fromisoformat(text)
            yield from _time_readings(text)
            return
    if re.match(r"\d\d?:\d\d", text):
        with suppress(ValueError):
            yield Reading(("clock", time.fromisoformat(text if text[2] == ":" else f"0{text}")))
            return
    if in_any_format and re.search(r"\d", text):
        with warnings.catch_warnings(action="ignore"):
            orders = (False,) if re.match(r"\d{4}", text) else (False, True)  # after a year, the month comes first
            times = {_pandas().to_datetime(text, dayfirst=first, errors="coerce") for first in orders}
        for moment in times - {_pandas().NaT}:
            yield from _time_readings(moment, is_sure=len(times) == 1)
        with suppress(ValueError, OverflowError):
            yield Reading(("duration", _pandas().Timedelta(text)))


def _pandas() -> Any:
    import pandas as pd

    return pd
