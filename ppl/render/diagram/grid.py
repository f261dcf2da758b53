"""The coarse layout: a cell for each node, and for each plate the blocks of cells that hold exactly its members."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

import numpy as np

from ppl.render.diagram.geometry import Rect
from ppl.render.diagram.scene import Scene
from ppl.render.diagram.search import place
from ppl.render.diagram.text import Text


@dataclass(frozen=True)
class Frame:
    """One box of a plate, as the bounds of its members' cells."""

    plate: str
    text: Text
    bounds: Rect


@dataclass(frozen=True)
class Grid:
    """Cells are in steps, before columns and rows are pushed apart. A frame comes before any that it lies in."""

    cells: tuple[complex, ...]
    frames: tuple[Frame, ...]
    pins: Mapping[str, complex]


def arrange(scene: Scene, pins: Mapping[str, complex]) -> Iterator[Grid]:
    """Good coarse layouts, best first."""
    columns, rows = _lines(pin.real for pin in pins.values()), _lines(pin.imag for pin in pins.values())
    pinned = {
        scene.number(name, "positions"): complex(columns.index(pin.real), rows.index(pin.imag))
        for name, pin in pins.items()
    }
    for placement in place(scene, pinned):
        cells = tuple(complex(_at(columns, cell.real), _at(rows, cell.imag)) for cell in placement)
        yield Grid(cells, _frames(scene, cells), pins)


def _frames(scene: Scene, cells: tuple[complex, ...]) -> tuple[Frame, ...]:
    frames = []
    for plate in scene.plates:
        members = [cells[member] for member in plate.members]
        parts = _cover(members, list(set(cells) - set(members)))
        for number, part in enumerate(parts, 1):
            text = plate.text.followed_by(f", part {number}") if len(parts) > 1 else plate.text
            frames.append(Frame(plate.name, text, Rect.around(part)))
    return tuple(sorted(frames, key=lambda frame: frame.bounds.width + frame.bounds.height))


def _lines(pinned: Iterable[float]) -> list[float]:
    """Where the grid's lines lie: through each pin, and about a step apart between them."""
    through = sorted(set(pinned)) or [0.0]
    between = (np.linspace(a, b, max(1, math.floor(b - a)), endpoint=False).tolist() for a, b in pairwise(through))
    return [line for lines in between for line in lines] + through[-1:]


def _at(lines: list[float], number: float) -> float:
    nearest = min(max(int(number), 0), len(lines) - 1)
    return lines[nearest] + (number - nearest)


def _cover(members: list[complex], strangers: list[complex]) -> list[list[complex]]:
    """Cut the members in two, again and again, until the bounds of no part hold a stranger."""

    def caught(part: list[complex]) -> list[complex]:
        return list(filter(Rect.around(part).holds, strangers))

    if not (strangers := caught(members)):
        return [members]
    cuts = [
        ([cell for cell in members if along(cell) < line], [cell for cell in members if along(cell) >= line])
        for along in (attrgetter("real"), attrgetter("imag"))
        for line in sorted(set(map(along, members)))[1:]
    ]
    best = min(cuts, key=lambda halves: sum(len(caught(half)) for half in halves))
    return [part for half in best for part in _cover(half, strangers)]
