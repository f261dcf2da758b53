"""The fine layout: columns and rows are pushed apart until every node, label and border has room.

Each side of a node or a box hangs on a line of the grid, and reaches some way out from it. Sides on one line are
stacked outwards. Sides on different lines keep the order of their lines, so every box keeps its members.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppl.render.diagram.drawing import Arrow, Box, Disc, Drawing, Label
from ppl.render.diagram.geometry import Array, Rect
from ppl.render.diagram.grid import CoarseLayout, Frame
from ppl.render.diagram.scene import INK, Scene, Tag

STEP = 48.0
_PADDING, _BETWEEN_NODES, _INSET, _TAG_GAP = 8.0, 18.0, 4.0, 3.0
_LOOP_RADIUS, _LOOP_REACH = 8.0, 13.0
_STRETCH = 1.12


class Corner(NamedTuple):
    """Where in its box a plate's label goes."""

    right: bool
    top: bool
    jut: int
    """How far the box widens for it: 0 not at all, 1 to clear the outermost column's centre, 2 to clear everything."""


@dataclass(frozen=True)
class LabelPlaces:
    corners: tuple[Corner, ...]
    """One for each frame."""
    sides: tuple[tuple[complex, ...], ...]
    """The direction of each tag of each node."""


def space(scene: Scene, grid: CoarseLayout, places: LabelPlaces, step: tuple[float, float] = (STEP, STEP)) -> Drawing:
    """The drawing, without its edges. The step grows until there is room between the pins, or in the rows."""
    count = len(scene.nodes)
    nudges = [grid.nudges.get(node, 0j) for node in range(count)]
    nudges = [complex(nudge.real * step[0], nudge.imag * step[1]) for nudge in nudges]
    # These arrays are indexed by item (nodes, then frames), by end (low, high) and by axis.
    lines = np.array([Rect.centred(cell, 0, 0) for cell in grid.cells] + [frame.bounds for frame in grid.frames])
    lines = lines.reshape(-1, 2, 2)
    gaps = np.maximum(lines[:, None, 0] - lines[:, 1], lines[:, 0] - lines[:, None, 1])
    meeting = (gaps <= 0).all(-1)
    extents = list(map(_extent, map(Disc, scene.nodes, nudges), places.sides))
    reach, band = _stack(extents, grid.frames, places.corners, lines, meeting)
    padding = np.full(meeting.shape, _PADDING)
    padding[:count, :count] = _BETWEEN_NODES

    def spread(axis: int, related: Array) -> tuple[Array, float]:
        is_mirrored = grid.ties.is_mirror and axis == 0
        nominal = np.unique([lines[..., axis], -lines[..., axis]] if is_mirrored else lines[..., axis])
        line = nominal.searchsorted(lines[..., axis])
        needed = _distances(nominal, line, reach[..., axis], band[..., axis], padding, related)
        if is_mirrored:
            needed = np.maximum(needed, needed[::-1, ::-1].T)
        even = grid.ties.tied if grid.ties.offsets and axis == 0 else []
        positions, stretched = _positions(nominal, needed, set(line[[*grid.nudges, *even], 0].tolist()), step[axis])
        # If the positions leave room, so do their mirror images, and so does the mean of the two.
        return ((positions - positions[::-1]) / 2 if is_mirrored else positions)[line], stretched

    # Things that are apart both ways are kept apart along x if that gap is the wider, and else along y if need be.
    x, across = spread(0, meeting | (gaps[..., 0] > np.maximum(gaps[..., 1], 0)))
    left, right = x[:, 0] - reach[:, 0, 0], x[:, 1] + reach[:, 1, 0]
    near = left[:, None] < right + padding - 1e-6
    y, up = spread(1, near & near.T)
    if (across, up) != step:
        return space(scene, grid, places, (across, up))

    discs = tuple(map(Disc, scene.nodes, ((x + 1j * y)[:count, 0] + nudges).tolist()))
    rects = np.array([left, y[:, 0] - reach[:, 0, 1], right, y[:, 1] + reach[:, 1, 1]]).T[count:].tolist()
    boxes = tuple(map(_box, grid.frames, places.corners, map(Rect._make, rects)))
    tagged = [
        (disc, tag, side)
        for disc, sides in zip(discs, places.sides, strict=True)
        for tag, side in zip(disc.node.tags, sides, strict=True)
    ]
    loops = tuple(_loop(disc, side) for disc, tag, side in tagged if tag.role == "step")
    return Drawing(scene.title, discs, boxes, tuple(_beside(*each) for each in tagged), loops, step)


def _stack(
    extents: list[Rect], frames: tuple[Frame, ...], corners: tuple[Corner, ...], lines: Array, meeting: Array
) -> tuple[Array, Array]:
    """How far out from its line each side reaches, and the depth of the band inside it that is kept for a label."""
    reach, band = np.zeros_like(lines), np.zeros_like(lines)
    reach[: len(extents)] = (np.array(extents) * [-1, -1, 1, 1]).reshape(-1, 2, 2)
    for item, (frame, corner) in enumerate(zip(frames, corners, strict=True), len(extents)):
        beneath = meeting[item, :item, None, None] & (lines[:item] == lines[item])
        stacked = (reach[:item] * beneath).max(0)
        band[item, int(corner.top), 1] = frame.text.height
        reach[item] = stacked + _PADDING + band[item] * 0.75
        width, end = frame.text.width + 2 * _INSET, int(corner.right)
        reach[item, end, 0] = max(reach[item, end, 0], (0, width, stacked[end, 0] + width)[corner.jut])
        reach[item, :, 0] += max(0, width - STEP * frame.bounds.width - reach[item, :, 0].sum()) / 2
    return reach, band


def _distances(nominal: Array, line: Array, reach: Array, band: Array, padding: Array, related: Array) -> Array:
    """Along one axis, the least distance from each line to each later one that keeps related items' sides in order."""
    begins = np.stack([-reach[:, 0], reach[:, 1] - band[:, 1]], axis=1)
    a, b = np.nonzero(related & ~np.eye(len(line), dtype=bool))
    needed = STEP * (nominal - nominal[:, None])
    room = (begins + band)[a, :, None] + padding[a, b, None, None] - begins[b, None, :]
    np.maximum.at(needed, (line[a, :, None], line[b, None, :]), room)
    return needed


def _positions(nominal: Array, needed: Array, pinned: set[int], step: float) -> tuple[Array, float]:
    """Each line as early as it can be, and the step, no less than the one given, at which pinned lines fit."""
    while True:
        positions, origin = np.zeros(len(nominal)), None
        for line, at in enumerate(step * nominal):
            positions[line] = (positions[:line] + needed[:line, line]).max(initial=0)
            if line in pinned:
                origin = positions[line] - at if origin is None else origin
                if positions[line] > origin + at + 1e-6:
                    break
                positions[line] = origin + at
        else:
            return positions - (origin or 0), step
        step *= _STRETCH


def _box(frame: Frame, corner: Corner, rect: Rect) -> Box:
    across, up = _INSET + frame.text.width / 2, _INSET * 0.75 + frame.text.height / 2
    centre = complex(
        rect.x1 - across if corner.right else rect.x0 + across, rect.y1 - up if corner.top else rect.y0 + up
    )
    return Box(frame.plate, rect, Label(frame.text, centre, INK))


def _extent(disc: Disc, sides: tuple[complex, ...]) -> Rect:
    rects = [disc.rect, *(_beside(disc, tag, side).rect for tag, side in zip(disc.node.tags, sides, strict=True))]
    return Rect.around(corner for rect in rects for corner in rect.corners) if sides else disc.rect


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
