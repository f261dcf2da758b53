"""The order of a chain's steps.

Steps follow dates wherever they are labelled by dates. They follow numbers and ordered categories in a column that is
named after their plate, or in an `Index`. Otherwise they follow the rows. The members of the plate are put in that
order, so that the rest of the library finds each step after the one before it.
"""

import re
import warnings
from dataclasses import replace
from decimal import Decimal
from numbers import Real

import numpy as np

from ppl.data.cells import Span
from ppl.data.labels import Array, Codes, Labels, as_array, label_at, locate
from ppl.data.members import Claims, PlateMembers
from ppl.data.times import times_of
from ppl.errors import DataError

# Steps count as evenly spaced within this ratio, which lets in calendar months and the days of a clock change.
EVEN_RATIO = 1.15
ORDERABLE = "dates, numbers or ordered categories"


def _numbers_of(labels: Labels) -> Array | None:
    array = as_array(labels)
    are_objects = array.dtype.kind == "O" and all(isinstance(label, Real | Decimal) for label in array)
    return array if array.dtype.kind in "if" or are_objects else None


def ranks_of(plate: str, labels: Labels, spans: list[Span]) -> Array | None:
    """An array that sorts as the steps do, or None if they follow the rows."""
    for span in spans:
        if span.ordered and span.categories is not None:
            ranks = locate(as_array(labels), span.categories)
            if ranks.min(initial=0) >= 0:
                return ranks
    if (times := times_of(labels)) is not None:
        return times
    return _numbers_of(labels) if any(span.partial or span.name == plate for span in spans) else None


def previous_steps(parents: Codes) -> Codes:
    """The row before each one under the same parent. A first row is its own."""
    order = np.argsort(parents, kind="stable")
    follows = parents[order[1:]] == parents[order[:-1]]
    previous = np.arange(len(parents))
    previous[order[1:][follows]] = order[:-1][follows]
    return previous


def in_step_order(members: PlateMembers, claims: Claims) -> PlateMembers:
    """Sort the steps of each sequence among that sequence's own rows. Those of a fit stay where they are."""
    labels = members.aliases if isinstance(members.labels, range) and members.aliases is not None else members.labels
    ranks = ranks_of(members.plate, labels, [span for _, span in claims])
    if ranks is None:
        _require_spelled_dates_in_order(members, labels)
        if any(span.name == members.plate for _, span in claims):
            _require_numerals_in_order(members, labels)
        return members
    if (ranks != ranks).any():
        raise DataError(f"A step of plate {members.plate!r} has no time in {members.source}. Fill it, or drop the row.")
    first = members.inherited
    ranks, parents = ranks[first:], _parents(members.parents, len(ranks))[first:]
    if (ranks[previous_steps(parents)] <= ranks).all():
        return members
    by_step = np.argsort(parents * len(ranks) + np.unique(ranks, return_inverse=True)[1])
    tied = (ranks[by_step[1:]] == ranks[by_step[:-1]]) & (parents[by_step[1:]] == parents[by_step[:-1]])
    if tied.any():
        raise DataError(
            f"A chain runs along plate {members.plate!r}, but in {members.source} its rows are out of order and "
            f"{label_at(labels, first + by_step[tied.argmax()])!r} labels several. Give each step a label of its own; "
            "for several sequences, use Plate(name, within=...); to follow the rows as they are, drop these labels."
        )
    order = np.arange(len(labels))
    order[first + np.argsort(parents, kind="stable")] = first + by_step
    by_position = not first and any(not span.partial for _, span in claims)
    return (
        replace(members.taken(order), positions=np.argsort(order), listing=members.listing)
        if by_position
        else members.taken(order)
    )


def _require_spelled_dates_in_order(members: PlateMembers, labels: Labels) -> None:
    """Refuse dates in some local spelling, such as 13/01/2024, unless one reading of them agrees with the rows."""
    if isinstance(labels, range) or not isinstance(labels[0], str) or not re.search(r"\d{4}", labels[0]):
        return
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    with warnings.catch_warnings(action="ignore"):
        formats = {guess_datetime_format(labels[0], dayfirst=first) for first in (False, True)}
    readings = [pd.to_datetime(labels, format=each, errors="coerce", utc=True) for each in formats if each]
    readings, previous = (
        [times for times in readings if not times.hasnans],
        previous_steps(_parents(members.parents, len(labels))),
    )
    if readings and not any((times[previous] <= times).all() for times in readings):
        raise DataError(
            f"The steps of plate {members.plate!r} are labelled by text such as {labels[0]!r}, which looks like dates "
            "that are out of order. Convert it with pandas.to_datetime(column, format=...), and the steps follow them."
        )


def _require_numerals_in_order(members: PlateMembers, labels: Labels) -> None:
    """Refuse numbers that were read as text, unless the rows agree with them. Sorted as text, "10" precedes "2"."""
    if len(labels) and all(isinstance(label, str) and label.strip().isdecimal() for label in labels):
        numbers = np.array([int(label) for label in labels])
        if (numbers[previous_steps(_parents(members.parents, len(labels)))] > numbers).any():
            raise DataError(
                f"The steps of plate {members.plate!r} are labelled by text such as {labels[0]!r}, which looks like "
                "numbers that are out of order. Convert it with pandas.to_numeric(column), and the steps follow them."
            )


def _parents(parents: Codes | None, size: int) -> Codes:
    return np.zeros(size, np.intp) if parents is None else parents


def require_one_order(plate: str, title: str, steps: Codes, levels: Span, sequences: Codes | None = None) -> None:
    """Refuse rows that do not show the order of steps whose labels have none of their own.

    Args:
        plate: The plate of the steps.
        title: The column that names each row's step.
        steps: Each row's code into `levels`, which are in order of appearance.
        levels: The labels of the steps.
        sequences: Each row's sequence, if a step occurs once in each.
    """
    if levels.labels is None or ranks_of(plate, levels.labels, [levels]) is not None:
        return
    before = steps[previous_steps(_parents(sequences, len(steps)))]
    unlinked = np.setdiff1d(np.arange(1, levels.size), steps[before == steps - 1])
    wrong = np.append(steps[before > steps] if sequences is not None else [], unlinked).astype(np.intp)
    if len(wrong):
        raise DataError(
            f"A chain runs along plate {plate!r}, and the rows of {title} do not show where the step "
            f"{label_at(levels.labels, wrong[0])!r} belongs. Give {ORDERABLE}, or declare Plate({plate!r}, labels)."
        )


def require_later(plate: str, labels: Labels, parents: Codes | None, known: int, ranks: Array | None = None) -> None:
    """Refuse a step after the first `known` that does not come next in its sequence.

    Labels that are neither times nor numbers pass, unless `ranks` gives their order.
    """
    if ranks is None and (ranks := times_of(labels)) is None and (ranks := _numbers_of(labels)) is None:
        return
    sequences = _parents(parents, len(ranks))
    previous, rows = previous_steps(sequences), np.arange(len(ranks))
    follows = (previous != rows) & np.isin(sequences, sequences[:known])
    fitted, added = rows[follows & (rows < known)], rows[follows & (rows >= known)]
    spacings, gaps = ranks[fitted] - ranks[previous[fitted]], ranks[added] - ranks[previous[added]]

    def refuse(wrong: Array, problem: str, advice: str) -> None:
        for row in added[wrong][:1]:
            raise DataError(
                f"The step {label_at(labels, row)!r} of plate {plate!r} is not the fit's, and {problem} "
                f"{label_at(labels, previous[row])!r}. {advice}"
            )

    zero = ranks[0] - ranks[0]
    refit = "A chain gains steps only at its end. For others, fit again with a gap at each."
    refuse((gaps <= zero) | bool((spacings < zero).any()), "does not follow", refit)
    if len(spacings) > 1 and spacings.min() > zero and spacings.max() / spacings.min() <= EVEN_RATIO:
        refuse(gaps / spacings.max() > 1.5, "leaves out steps after", "Give a row for each step in between.")


def require_placed(members: PlateMembers, claims: Claims) -> None:
    """Refuse the unseen steps of a fitted chain, unless they are known to come after its own."""
    spans, known = [span for _, span in claims], members.inherited
    ranks = ranks_of(members.plate, members.labels, spans)
    if ranks is not None or _numbers_of(members.labels) is not None:
        require_later(members.plate, members.labels, members.parents, known, ranks)
        return
    previous = previous_steps(_parents(members.parents, len(members.labels)))
    for row in (known + np.flatnonzero(previous[known:] < known)).tolist():
        listings = (members.find(span) for span in spans if not members.goes_by_position(span))
        if not any(codes is None or _lists_in_turn(codes, previous[row], row) for codes in listings):
            raise DataError(
                f"The step {label_at(members.labels, row)!r} of plate {members.plate!r} is not the fit's, and nothing "
                f"says where it belongs. Label the steps with {ORDERABLE}, or put a row for the last one, "
                f"{label_at(members.labels, previous[row])!r}, before it."
            )


def _lists_in_turn(codes: Codes, first: int, second: int) -> bool:
    return codes[(codes == first) | (codes == second)].tolist() == [first, second]
