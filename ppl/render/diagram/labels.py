"""Choosing where each label goes: try its other places in turn, and keep what leaves the drawing clearest."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, permutations

import numpy as np

from ppl.render.diagram.drawing import Drawing
from ppl.render.diagram.geometry import Array, pierced
from ppl.render.diagram.grid import CoarseLayout
from ppl.render.diagram.routing import blocked, obstacles
from ppl.render.diagram.scene import Scene
from ppl.render.diagram.spacing import STEP, Corner, LabelPlaces, space

# Both in order of preference.
_CORNERS = [Corner(right, top, jut) for jut in range(3) for top in (False, True) for right in (True, False)]
_SIDES = [1j, -1 + 0j, 1 + 0j, -1j]
_BENT_EDGE, _TIGHT_EDGE, _STRUCK_LABEL, _FOREIGN_LABEL, _LATER_CHOICE = 3.0, 0.4, 5.0, 0.8, 0.1


def clearest(scene: Scene, grids: Iterable[CoarseLayout]) -> Drawing:
    """The first layout whose edges can all be straight once it is spaced and labelled, or else the nearest to that."""
    tried = []
    for grid in islice(grids, max(1, 60 // (len(scene.nodes) + len(scene.plates)))):
        drawing = _labelled(scene, grid)
        tried.append((blocked(scene, drawing, obstacles(drawing)).sum(), drawing))
        if tried[-1][0] == 0:
            break
    return min(tried, key=lambda trial: trial[0])[1]


def _labelled(scene: Scene, grid: CoarseLayout) -> Drawing:
    places = LabelPlaces((_CORNERS[0],) * len(grid.frames), tuple(_free_sides(scene, grid)))
    best = space(scene, grid, places)
    least = _clutter(scene, best, places)
    trials = min(400, 4_000_000 // (len(scene.nodes) + len(grid.frames)) ** 2)
    for _ in range(2):
        for item in range(len(grid.frames) + len(scene.nodes)):
            for other in islice(_alternatives(places, item), trials):
                trials -= 1
                drawing = space(scene, grid, other)
                if (clutter := _clutter(scene, drawing, other)) < least - 1e-9:
                    best, least, places = drawing, clutter, other
    return best


def _free_sides(scene: Scene, grid: CoarseLayout) -> Iterator[tuple[complex, ...]]:
    """The sides for each node's tags that are furthest from its edges."""
    for number, node in enumerate(scene.nodes):
        rays = [grid.cells[a + b - number] - grid.cells[number] for a, b in scene.edges if number in (a, b)]
        crowding = {side: max([0.3, *((ray / side).real / abs(ray) for ray in rays)]) for side in _SIDES}
        yield tuple(sorted(_SIDES, key=crowding.__getitem__)[: len(node.tags)])


def _alternatives(places: LabelPlaces, item: int) -> list[LabelPlaces]:
    corners, sides, node = places.corners, places.sides, item - len(places.corners)
    if node < 0:
        others = [replace(places, corners=(*corners[:item], new, *corners[item + 1 :])) for new in _CORNERS]
    else:
        options = permutations(_SIDES, len(sides[node]))
        others = [replace(places, sides=(*sides[:node], new, *sides[node + 1 :])) for new in options]
    return [other for other in others if other != places]


def _clutter(scene: Scene, drawing: Drawing, places: LabelPlaces) -> float:
    rects = obstacles(drawing)
    labels, page = rects[len(drawing.discs) :], drawing.page
    corners = np.array([box.rect.corners for box in drawing.boxes], complex).reshape(-1, 4)
    preference = sum(2 * corner.top + (not corner.right) + corner.jut for corner in places.corners)
    preference += sum(_SIDES.index(side) for sides in places.sides for side in sides) // 2
    return float(
        _BENT_EDGE * blocked(scene, drawing, rects).sum()
        + _TIGHT_EDGE * blocked(scene, drawing, rects + [-2, -2, 2, 2]).sum()
        + _STRUCK_LABEL * pierced(corners, np.roll(corners, 1, axis=1), labels).sum()
        + _STRUCK_LABEL * _overlaps(labels)
        + _FOREIGN_LABEL * sum(box.rect.holds(other.label.centre) for box in drawing.boxes for other in drawing.boxes)
        + _LATER_CHOICE * preference
        + (page.width + page.height + sum(box.rect.width for box in drawing.boxes) / 2) / STEP
    )


def _overlaps(rects: Array) -> int:
    before = (rects[:, None, :2] < rects[:, 2:]).all(-1)
    return int(np.triu(before & before.T, 1).sum())
