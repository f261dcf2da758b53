"""From cells to points: push columns and rows apart until every node, label and border has room.

Each side of a node or a box hangs on a line of the grid, and reaches some way out from it. Sides on one line are
stacked outwards. Sides on different lines keep the order of their lines, so every box keeps its members.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppl.errors import ModelError, listed
from ppl.render.diagram.drawing import Arrow, Box, Disc, Drawing, Label
from ppl.render.diagram.geometry import Array, Rect
from ppl.render.diagram.grid import Grid
from ppl.render.diagram.scene import INK, Node, Scene, Tag

STEP = 48.0
_PADDING, _BETWEEN_NODES, _INSET, _TAG_GAP = 8.0, 18.0, 4.0, 3.0
_LOOP_RADIUS, _LOOP_REACH = 8.0, 13.0
_STRETCHES = 1.04 ** np.arange(60)


class Corner(NamedTuple):
    """Where in its box a plate's label goes."""

    right: bool
    top: bool
    jut: int
    """How far the box widens for it: 0 not at all, 1 to clear the outermost column's centre, 2 to clear everything."""


@dataclass(frozen=True)
class Choices:
    corners: tuple[Corner, ...]
    """One for each frame."""
    sides: tuple[tuple[complex, ...], ...]
    """For each node, the direction of each of its tags."""


def space(scene: Scene, grid: Grid, choices: Choices) -> Drawing:
    """The drawing, without its edges."""
    count = len(scene.nodes)
    # These arrays are indexed by item (nodes, then frames), by end (low, high) and by axis.
    lines = np.array([Rect.centred(cell, 0, 0) for cell in grid.cells] + [frame.bounds for frame in grid.frames])
    lines = lines.reshape(-1, 2, 2)
    reach, band = np.zeros_like(lines), np.zeros_like(lines)
    reach[:count] = np.abs([_extent(*pair) for pair in zip(scene.nodes, choices.sides, strict=True)]).reshape(-1, 2, 2)
    gaps = np.maximum(lines[:, None, 0] - lines[:, 1], lines[:, 0] - lines[:, None, 1])
    meeting = (gaps <= 0).all(-1)
    for item, (frame, corner) in enumerate(zip(grid.frames, choices.corners, strict=True), count):
        beneath = meeting[item, :item, None, None] & (lines[:item] == lines[item])
        stacked = (reach[:item] * beneath).max(0)
        band[item, int(corner.top), 1] = frame.text.height
        reach[item] = stacked + _PADDING + band[item] * 0.75
        width, end = frame.text.width + 2 * _INSET, int(corner.right)
        reach[item, end, 0] = max(reach[item, end, 0], (0, width, stacked[end, 0] + width)[corner.jut])
        reach[item, :, 0] += max(0, width - STEP * frame.bounds.width - reach[item, :, 0].sum()) / 2
    padding = np.full(meeting.shape, _PADDING)
    padding[:count, :count] = _BETWEEN_NODES

    # Things that are apart both ways are kept apart along x if that gap is the wider, and else along y if need be.
    sideways = meeting | (gaps[..., 0] > np.maximum(gaps[..., 1], 0))
    x, across = _spread(lines[..., 0], reach[..., 0], band[..., 0], padding, sideways, _pinned(grid, 0))
    left, right = x[:, 0] - reach[:, 0, 0], x[:, 1] + reach[:, 1, 0]
    near = left[:, None] < right + padding - 1e-6
    y, up = _spread(lines[..., 1], reach[..., 1], band[..., 1], padding, near & near.T, _pinned(grid, 1))
    rects = np.array([left, y[:, 0] - reach[:, 0, 1], right, y[:, 1] + reach[:, 1, 1]]).T.tolist()

    discs = tuple(map(Disc, scene.nodes, (x + 1j * y)[:count, 0].tolist()))
    boxes = []
    for frame, corner, rect in zip(grid.frames, choices.corners, map(Rect._make, rects[count:]), strict=True):
        inward = complex(_INSET + frame.text.width / 2, _INSET * 0.75 + frame.text.height / 2)
        centre = complex(
            rect.x1 - inward.real if corner.right else rect.x0 + inward.real,
            rect.y1 - inward.imag if corner.top else rect.y0 + inward.imag,
        )
        boxes.append(Box(frame.plate, rect, Label(frame.text, centre, INK)))
    tagged = [
        (disc, tag, side)
        for disc, sides in zip(discs, choices.sides, strict=True)
        for tag, side in zip(disc.node.tags, sides, strict=True)
    ]
    loops = tuple(_loop(disc, side) for disc, tag, side in tagged if tag.role == "step")
    return Drawing(scene.title, discs, tuple(boxes), tuple(_beside(*each) for each in tagged), loops, (across, up))


def _pinned(grid: Grid, axis: int) -> dict[float, str]:
    return {(pin.real, pin.imag)[axis]: name for name, pin in grid.pins.items()}


def _spread(
    lines: Array, reach: Array, band: Array, padding: Array, related: Array, pinned: dict[float, str]
) -> tuple[Array, float]:
    """Along one axis: the position of each end's line, and the length of a step at which the pins leave room."""
    nominal, line = np.unique(lines.ravel(), return_inverse=True)
    line = line.reshape(lines.shape)
    # A side is as thick as the band that it keeps for a label.
    first = np.stack([-reach[:, 0], reach[:, 1] - band[:, 1]], axis=1)
    last = first + band
    a, b = np.nonzero(related & ~np.eye(len(lines), dtype=bool))
    needed = STEP * (nominal - nominal[:, None])
    room = last[a, :, None] + padding[a, b, None, None] - first[b, None, :]
    np.maximum.at(needed, (line[a, :, None], line[b, None, :]), room)
    for step in STEP * _STRETCHES:
        positions, origin = np.zeros(len(nominal)), None
        for number, value in enumerate(nominal.tolist()):
            positions[number] = (positions[:number] + needed[:number, number]).max(initial=0)
            if value in pinned:
                origin = positions[number] - step * value if origin is None else origin
                if positions[number] > origin + step * value + 1e-6:
                    break
                positions[number] = origin + step * value
        else:
            return (positions - (origin or 0))[line], float(step)
    crowded = [name for at, name in sorted(pinned.items()) if at <= value][-2:]
    raise ModelError(f"`positions` leaves no room near {listed(crowded)}. Line them up, or move them a step apart.")


def _extent(node: Node, sides: tuple[complex, ...]) -> Rect:
    disc = Disc(node, 0j)
    rects = [disc.rect, *(_beside(disc, tag, side).rect for tag, side in zip(node.tags, sides, strict=True))]
    return Rect.around(corner for rect in rects for corner in rect.corners) if node.tags else disc.rect


def _beside(disc: Disc, tag: Tag, side: complex) -> Label:
    depth = tag.text.width if side.real else tag.text.height
    distance = _TAG_GAP + depth / 2 + _LOOP_REACH * (tag.role == "step")
    return Label(tag.text, disc.rim(disc.centre + side) + side * distance, tag.colour)


def _loop(disc: Disc, side: complex) -> Arrow:
    """The part of a small circle that shows from behind the node."""
    centre = disc.rim(disc.centre + side) + side * (_LOOP_REACH - _LOOP_RADIUS)
    circle = (centre - side * _LOOP_RADIUS * np.exp(-2j * np.pi * np.arange(1, 48) / 48)).tolist()
    points = [point for point in circle if abs(point - disc.centre) > abs(disc.rim(point) - disc.centre)]
    return Arrow(disc.node.name, disc.node.name, (disc.rim(points[0]), *points[1:-1], disc.rim(points[-1])))
