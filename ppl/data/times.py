"""Labels that stand for times: dates, durations and periods, as objects or as ISO 8601 text."""

import re
from contextlib import suppress
from datetime import date, time

import numpy as np

from ppl.data.labels import Array, Labels, instants


def times_of(labels: Labels) -> Array | None:
    """An array that sorts as the labels do in time, if they are dates, times, durations or periods."""
    if isinstance(labels, range) or labels.dtype.kind != "O" or not len(labels):
        return labels if not isinstance(labels, range) and labels.dtype.kind in "Mm" else None
    if all(isinstance(label, str) and re.match(r"\d{4}-\d\d(-\d\d|$)", label) for label in labels):
        import pandas as pd

        with suppress(ValueError):
            return np.asarray(pd.to_datetime(labels, format="ISO8601", utc=True).tz_localize(None))
    if all(isinstance(label, str) and re.fullmatch(r"\d{4}-?(Q[1-4]|W\d\d)", label) for label in labels):
        with suppress(ValueError):
            return np.array([_first_day(label) for label in labels], "M8[D]")
    if all(hasattr(label, "start_time") for label in labels):  # pandas Periods
        return np.array([label.start_time.asm8 for label in labels])
    if all(isinstance(label, time) for label in labels):
        return np.array([((t.hour * 60 + t.minute) * 60 + t.second) * 10**6 + t.microsecond for t in labels], "m8[us]")
    return instants(labels)


def _first_day(period: str) -> date:
    """The first day of a quarter such as 2024Q1, or of an ISO week such as 2024-W05."""
    year = int(period[:4])
    return date(year, 3 * int(period[-1]) - 2, 1) if "Q" in period else date.fromisocalendar(year, int(period[-2:]), 1)
