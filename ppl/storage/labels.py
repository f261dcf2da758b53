"""Labels as JSON. Text, integers, booleans and null are themselves; anything else is [kind, parts...]."""

from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Any, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

from ppl.errors import StorageError

T = TypeVar("T")


def write_label(label: Any) -> Any:
    if label is None or type(label) in (str, int, bool):
        return label
    match label:
        case Enum():
            return ["enum", type(label).__module__, type(label).__name__, label.name]
        case np.datetime64() | np.timedelta64():
            return ["numpy time", label.dtype.name, int(label.astype(np.int64))]
        case np.number() | np.bool_() | np.character() if not isinstance(label.item(), np.generic):
            return write_label(label.item())
        case float():
            return ["float", str(label)]
        case Decimal():
            return ["decimal", str(label)]
        case UUID():
            return ["uuid", str(label)]
        case Fraction():
            return ["fraction", label.numerator, label.denominator]
        case bytes():
            return ["bytes", label.hex()]
        case tuple():
            return ["tuple", *map(write_label, label)]
        case frozenset():
            return ["set", *map(write_label, sorted(label, key=repr))]
    return _write_time(label)


def _write_time(label: Any) -> Any:
    import pandas as pd

    match label:
        case datetime():
            kind = "timestamp" if isinstance(label, pd.Timestamp) else "datetime"
            return [kind, label.isoformat(), getattr(label.tzinfo, "key", None)]
        case date() | time():
            return ["date" if isinstance(label, date) else "time", label.isoformat()]
        case pd.Timedelta():
            return ["duration", write_label(label.to_timedelta64())]
        case timedelta():
            return ["timedelta", label.days, label.seconds, label.microseconds]
        case pd.Period():
            return ["period", label.ordinal, label.freqstr]
        case pd.Interval():
            return ["interval", write_label(label.left), write_label(label.right), label.closed]
    raise StorageError(
        f"The label {label!r} is a {type(label).__name__}, which a file cannot hold. Use text, numbers or dates."
    )


def read_label(record: Any) -> Any:
    if record is None or type(record) in (str, int, bool):
        return record
    kind, *parts = record
    return _READERS[kind](*parts)


def _pandas() -> Any:
    import pandas as pd

    return pd


def _in_zone(moment: datetime, zone: str | None) -> datetime:
    return moment.astimezone(ZoneInfo(zone)) if zone else moment


_READERS: dict[str, Callable[..., Any]] = {
    "float": float,
    "decimal": Decimal,
    "uuid": UUID,
    "fraction": lambda above, below: Fraction(int(above), int(below)),
    "bytes": bytes.fromhex,
    "tuple": lambda *parts: tuple(map(read_label, parts)),
    "set": lambda *parts: frozenset(map(read_label, parts)),
    "enum": lambda module, name, member: imported(Enum, "labels of the class", module, name)[member],
    "numpy time": lambda dtype, count: np.int64(count).view(dtype),
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "datetime": lambda text, zone: _in_zone(datetime.fromisoformat(text), zone),
    "timedelta": timedelta,
    "timestamp": lambda text, zone: _in_zone(_pandas().Timestamp(text), zone),
    "duration": lambda length: _pandas().Timedelta(read_label(length)),
    "period": lambda ordinal, frequency: _pandas().Period(ordinal=ordinal, freq=frequency),
    "interval": lambda left, right, closed: _pandas().Interval(read_label(left), read_label(right), closed),
}


def imported(base: type[T], what: str, module: str, name: str) -> type[T]:
    """A user's class, among those that exist already. It may have moved to another module, if that is unambiguous."""
    named = [kind for kind in subclasses(base) if kind.__name__ == name and not is_built_in(kind)]
    found = [kind for kind in named if kind.__module__ == module] or named
    if len({kind.__module__ for kind in found}) != 1:
        raise StorageError(
            f"it uses {what} {name!r} from the module {module!r}. Loading runs no code, so import or define it first."
        )
    return found[-1]


def subclasses(base: type[T]) -> Iterator[type[T]]:
    """All subclasses of a class. Of those that were defined again, the latest comes last."""
    for kind in base.__subclasses__():
        yield kind
        yield from subclasses(kind)


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("ppl.")
