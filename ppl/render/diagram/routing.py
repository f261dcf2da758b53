"""Edges that touch no other node and no label: straight if possible, else an arc, else a way between the obstacles."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.sparse.csgraph import dijkstra

from ppl.render.diagram.drawing import Arrow, Disc, Drawing
from ppl.render.diagram.geometry import Array, Rect, crossing, pierced
from ppl.render.diagram.scene import Scene

_CLEARANCE, _BULGE_PER_CROSSING = 1.5, 45.0
_BULGES = [sign * depth for depth in (20, 32, 46, 62, 80, 105, 135) for sign in (1, -1)]


def obstacles(drawing: Drawing) -> Array:
    """The rectangles that edges keep out of: those of the nodes, in order, then those of labels and loops."""
    rects = [disc.rect for disc in drawing.discs] + [label.rect for label in drawing.labels]
    rects += [Rect.around(loop.points).grown(-_CLEARANCE) for loop in drawing.arrows]
    return np.array(rects) + _CLEARANCE * np.array([-1, -1, 1, 1])


def blocked(scene: Scene, drawing: Drawing, rects: Array) -> Array:
    """Whether each edge would meet an obstacle if it were straight."""
    ends = np.array(scene.edges, dtype=int).reshape(-1, 2)
    tails, heads = np.array([disc.centre for disc in drawing.discs])[ends.T]
    hits = pierced(tails, heads, rects)
    np.put_along_axis(hits, ends, False, axis=1)
    return hits.sum(1) > 0


def connect(scene: Scene, drawing: Drawing) -> Drawing:
    """The drawing with its edges."""
    rects, ends = obstacles(drawing), [(drawing.discs[parent], drawing.discs[child]) for parent, child in scene.edges]
    bent = blocked(scene, drawing, rects)
    paths = [[parent.rim(child.centre), child.rim(parent.centre)] for parent, child in ends]
    drawn = np.array(paths).reshape(-1, 2)[~bent]
    for number in np.flatnonzero(bent).tolist():
        own, others = rects[list(scene.edges[number])], np.delete(rects, scene.edges[number], axis=0)
        # Detours keep different distances, so that two which round the same corner can be told apart.
        paths[number] = _arc(*ends[number], others, drawn) or _detour(*ends[number], own, others, 2.0 + number % 3)
        drawn = np.vstack([drawn, list(pairwise(paths[number][::4] + paths[number][-1:]))])
    arrows = (Arrow(a.node.name, b.node.name, tuple(path)) for (a, b), path in zip(ends, paths, strict=True))
    return replace(drawing, arrows=(*arrows, *drawing.arrows))


def _arc(parent: Disc, child: Disc, rects: Array, drawn: Array) -> list[complex] | None:
    """The clear arc that is best for being flat and for crossing few of the segments already drawn."""
    chord, clear = child.centre - parent.centre, []
    for bulge in _BULGES:
        control = parent.centre + chord / 2 + 1j * bulge * chord / abs(chord)
        points = _bezier(parent.rim(control), control, child.rim(control), 24)
        if not pierced(points[:-1], points[1:], rects).any():
            crossings = crossing(points[:-1], points[1:], drawn[:, 0], drawn[:, 1]).sum()
            clear.append((abs(bulge) + _BULGE_PER_CROSSING * crossings, points.tolist()))
    return min(clear, key=lambda arc: arc[0])[1] if clear else None


def _detour(parent: Disc, child: Disc, own: Array, rects: Array, distance: float) -> list[complex]:
    """The shortest way around the obstacles. Only those that have been run into are considered, as they are few."""
    path, met = np.array([parent.centre, child.centre]), np.zeros(len(rects), bool)
    while (hit := pierced(path[:-1], path[1:], rects).any(0)).any():
        met |= hit
        corners = [corner for rect in (*own, *rects[met]) for corner in Rect(*rect).grown(distance).corners]
        stops = np.array([parent.centre, child.centre, *corners])
        through_own = pierced(stops[:, None], stops, own)
        for end in (0, 1):  # Only the leg that starts at a node's centre may be inside it.
            through_own[end, :, end] = through_own[:, end, end] = False
        visible = ~(pierced(stops[:, None], stops, rects[met]).any(-1) | through_own.any(-1))
        _, onward = dijkstra(visible * (abs(stops[:, None] - stops) + 1), indices=1, return_predecessors=True)
        route = [0]
        while route[-1] != 1:
            route.append(onward[route[-1]])
        path = stops[route]
    path[0], path[-1] = parent.rim(path[1]), child.rim(path[-2])
    points = [path[0]]
    for before, corner, after in zip(path, path[1:], path[2:], strict=False):
        points += _rounded(before, corner, after, np.vstack([own, rects]))
    return np.array([*points, path[-1]]).tolist()


def _rounded(before: complex, corner: complex, after: complex, rects: Array) -> list[complex]:
    """The widest turn at a corner that stays clear."""
    for share in (0.5, 0.25, 0.1, 0.03):
        points = _bezier(corner + share * (before - corner), corner, corner + share * (after - corner), 8)
        if not pierced(points[:-1], points[1:], rects).any():
            return points.tolist()
    return [corner]


def _bezier(start: complex, control: complex, end: complex, pieces: int) -> Array:
    t = np.linspace(0, 1, pieces + 1)
    return (1 - t) ** 2 * start + 2 * t * (1 - t) * control + t**2 * end
