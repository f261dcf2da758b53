"""Refusing values that go by position on a plate whose members could be taken in another order."""

from dataclasses import replace

import numpy as np

from ppl.data.given import Given, plates_of
from ppl.data.labels import Array, are_text, as_array, equal, first_appearances, in_order, label_at
from ppl.data.members import Claims, PlateMembers
from ppl.errors import DataError, listed


def with_doubt(members: PlateMembers, claims: Claims) -> PlateMembers:
    """The same members, with the reason to doubt the order of any data that goes by position."""
    sizes = [span.size for _, span in claims if members.goes_by_position(span)]
    if not sizes or isinstance(members.labels, range):
        return members
    labels, columns = members.labels, [span for _, span in claims if span.partial]
    if 0 < members.inherited < len(labels) and (min(sizes) < len(labels) or not _are_sorted(labels)):
        return replace(members, doubt="has new members among the fit's")
    if not columns or not are_text(labels) or any(span.categories is not None for span in columns):
        return members
    codes = np.concatenate([as_array(range(len(labels))) if c is None else c for c in map(members.find, columns)])
    if (np.diff(codes[first_appearances(codes)[1]]) > 0).all():
        return members
    return replace(members, doubt="has labels that sort otherwise than they appear")


def _are_sorted(labels: Array) -> bool:
    try:
        return equal(in_order(labels), labels)
    except TypeError:
        return False


def require_sure_positions(given: Given, members: PlateMembers) -> None:
    """Refuse values by position on a plate whose order is in doubt, unless they are the same for every member."""
    if members.doubt is None:
        return
    titles = {title for title, span in given.spans_on(members.plate) if members.goes_by_position(span)}
    arrays = [(repr(name), plates_of(given.graph[name]), cells) for name, cells in given.values.items()]
    arrays += [("`weights`", (plate,), cells) for plate, cells in given.weights.items()]
    for title, plates, cells in arrays:
        for axis, (plate, span) in enumerate(zip(plates, cells.spans, strict=False)):
            is_positional = given.graph.plates[plate].members == members.plate and members.goes_by_position(span)
            if title in titles and is_positional and _varies(cells.array, axis):
                raise DataError(
                    f"{title} goes by position along plate {members.plate!r}, which {members.doubt}. "
                    + _labelled_form(
                        members,
                        is_bare=any(repr(v.name) == title and v.anonymous for v in given.graph.variables.values()),
                    )
                )


def _labelled_form(members: PlateMembers, is_bare: bool) -> str:
    shown = [label_at(members.labels, code) for code in range(min(len(members.labels), 3))]
    more = ", ..." * (len(members.labels) > len(shown))
    declaration = f"Plate({members.plate!r}, [{listed(shown)}{more}])"
    if is_bare:
        return f"Declare the order of its members, as in {declaration}."
    form = "{" + ", ".join(f"{label!r}: ..." for label in shown) + more + "}"
    or_declare = "" if members.inherited else f", or declare the order, as in {declaration}"
    return f"Give it with labels, as {form} or a Series{or_declare}."


def _varies(array: Array, axis: int) -> bool:
    if not isinstance(array, np.ndarray):  # the nonzeros of a matrix
        return True
    return not np.array_equal(array, np.broadcast_to(array.take([0], axis), array.shape), equal_nan=True)
