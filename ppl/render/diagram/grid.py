"""The coarse layout: a cell for each node, and for each plate the blocks of cells that hold exactly its members."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

import numpy as np

from ppl.errors import ModelError
from ppl.render.diagram.geometry import Rect
from ppl.render.diagram.scene import Scene
from ppl.render.diagram.search import place
from ppl.render.diagram.symmetry import Ties
from ppl.render.diagram.text import Text

_AXES = (attrgetter("real"), attrgetter("imag"))


@dataclass(frozen=True)
class Frame:
    """One box of a plate, as the bounds of its members' cells."""

    plate: str
    text: Text
    bounds: Rect


@dataclass(frozen=True)
class CoarseLayout:
    """Cells are in steps, before columns and rows are pushed apart. A frame comes before any that it lies in."""

    cells: tuple[complex, ...]
    frames: tuple[Frame, ...]
    nudges: Mapping[int, complex]
    """The offset of each pinned node's pin from the centre of its cell."""
    ties: Ties


def arrange(scene: Scene, pins: Mapping[str, complex]) -> Iterator[CoarseLayout]:
    """Good coarse layouts, best first."""
    line_x, line_y = (_aligned(sorted({along(pin) for pin in pins.values()})) for along in _AXES)
    columns, rows = _lines(line_x.values()), _lines(line_y.values())
    pinned, nudges, owners = {}, {}, dict[complex, str]()
    names = [node.name for node in scene.nodes]
    for name, pin in pins.items():
        node, x, y = names.index(name), line_x[pin.real], line_y[pin.imag]
        pinned[node], nudges[node] = complex(columns.index(x), rows.index(y)), pin - complex(x, y)
        if (owner := owners.setdefault(pinned[node], name)) != name:
            raise ModelError(f"`positions` puts {owner!r} and {name!r} within half a step. Move them about 1 apart.")
    placements, ties = place(scene, pinned)
    for placement in placements:
        cells = tuple(complex(_at(columns, cell.real), _at(rows, cell.imag)) for cell in placement)
        yield CoarseLayout(cells, _frames(scene, cells), nudges, ties)


def _aligned(values: list[float]) -> dict[float, float]:
    """The line of each of these sorted coordinates. Those within half a step share one."""
    if not values:
        return {}
    if values[-1] - values[0] < 0.5:
        return dict.fromkeys(values, (values[0] + values[-1]) / 2)
    widest = 1 + int(np.diff(values).argmax())
    return _aligned(values[:widest]) | _aligned(values[widest:])


def _frames(scene: Scene, cells: tuple[complex, ...]) -> tuple[Frame, ...]:
    frames = []
    for plate in scene.plates:
        members = [cells[member] for member in plate.members]
        parts = sorted(map(Rect.around, _cover(members, list(set(cells) - set(members)))), key=_girth)
        for number, bounds in zip(range(len(parts), 0, -1), parts, strict=True):
            text = plate.text.followed_by(f", part {number}") if len(parts) > 1 else plate.text
            frames.append(Frame(plate.name, text, bounds))
    return tuple(sorted(frames, key=lambda frame: _girth(frame.bounds)))


def _girth(rect: Rect) -> float:
    return rect.width + rect.height


def _lines(pinned: Iterable[float]) -> list[float]:
    """Where the grid's lines lie: those given, and others about a step apart between them."""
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
        for along in _AXES
        for line in sorted(set(map(along, members)))[1:]
    ]
    best = min(cuts, key=lambda halves: sum(len(caught(half)) for half in halves))
    return [part for half in best for part in _cover(half, strangers)]
