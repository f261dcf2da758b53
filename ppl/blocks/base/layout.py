"""The layout of a block, as a saved file holds it: whatever decides where an entry lies in the factor's arrays.

A layout is plain JSON under literal keys, which never change. Each kind extends `Block.stored_layout` with its own
choices, and `Block.with_layout` imposes them again, so a release that would choose otherwise still reads the arrays.
"""

from typing import Any, TypeAlias

from ppl.ir.nodes import Axis

StoredLayout: TypeAlias = dict[str, Any]


def write_axes(*axes: Axis | None) -> list[list[Any]]:
    """Axes as pairs `[plate, copy]`. An optional axis that is absent gives an empty list."""
    return [[axis.plate, axis.copy] for axis in axes if axis]


def read_axes(stored: list[list[Any]]) -> tuple[Axis, ...]:
    return tuple(Axis(str(plate), int(copy)) for plate, copy in stored)


def read_optional_axis(stored: list[list[Any]]) -> Axis | None:
    return next(iter(read_axes(stored)), None)
