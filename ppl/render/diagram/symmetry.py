"""Nodes that play the same part, tied together so that the layout shows it: in a row, or as mirror images."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice

import networkx as nx
import numpy as np

from ppl.render.diagram.geometry import Array
from ppl.render.diagram.scene import Scene

_SHORTEST_ROW = 3
_MOST_NODES_MIRRORED, _MOST_AUTOMORPHISMS = 40, 200


@dataclass(frozen=True)
class Ties:
    """Groups of nodes that move as one. Each node stands at its offset from its group's anchor, or else mirrors it."""

    groups: tuple[tuple[int, ...], ...] = ()
    offsets: tuple[tuple[float, ...], ...] | None = None
    """How far right of its anchor each node of a row stands. Without them, each group is a pair about x = 0."""

    @property
    def is_mirror(self) -> bool:
        return bool(self.groups) and self.offsets is None

    @property
    def tied(self) -> list[int]:
        return [node for group in self.groups for node in group]

    def follow(self, cells: Array, moved: Sequence[int]) -> list[int]:
        """Move the rest of each moved node's group after it, in an array of cells by node. Return all that moved."""
        followers: list[int] = []
        for number, group in enumerate(self.groups):
            if (leader := next((node for node in moved if node in group), None)) is None:
                continue
            followers += group
            if self.offsets is None:
                cells[sum(group) - leader] = -cells[leader].conj()
            else:
                offsets = np.array(self.offsets[number]) - self.offsets[number][group.index(leader)]
                cells[list(group)] = cells[leader] + offsets.reshape(-1, *[1] * (cells.ndim - 1))
        return [*moved, *followers]


def ties_of(scene: Scene) -> Ties:
    """The rows of unrolled steps and of alike nodes or, if there are none, the pairs of the fullest mirror symmetry."""
    graph, steps = _coloured(scene), defaultdict[str, dict[int, float]](dict)
    for number, node in enumerate(scene.nodes):
        if node.place is not None:
            steps[node.variable][number] = node.place
    # A variable that is unrolled along two plates is no row.
    rows = [row for row in steps.values() if len(set(row.values())) == len(row) > 1]
    rows += [{node: float(place) for place, node in enumerate(alike)} for alike in _alike(scene, graph)]
    if rows:
        return Ties(tuple(map(tuple, rows)), tuple(tuple(row.values()) for row in rows))
    return Ties(_mirror(scene, graph) if len(scene.nodes) <= _MOST_NODES_MIRRORED else ())


def _coloured(scene: Scene) -> "nx.DiGraph[int]":
    """Nodes and then plates, coloured by their kinds and by all that surrounds them (Weisfeiler and Leman, 1968)."""
    graph: nx.DiGraph[int] = nx.DiGraph()
    colours: list[object] = [(node.kind, node.family, len(node.tags)) for node in scene.nodes]
    colours += ["plate"] * len(scene.plates)
    graph.add_nodes_from(range(len(colours)))
    graph.add_edges_from(scene.edges)
    graph.add_edges_from(
        (n, member) for n, plate in enumerate(scene.plates, len(scene.nodes)) for member in plate.members
    )
    while True:
        numbers = {colour: number for number, colour in enumerate(dict.fromkeys(colours))}
        own = [numbers[colour] for colour in colours]
        colours = [
            (own[n], *(tuple(sorted(own[m] for m in side[n])) for side in (graph.pred, graph.succ))) for n in graph
        ]
        if len(set(colours)) == len(numbers):
            nx.set_node_attributes(graph, dict(enumerate(own)), "colour")
            return graph


def _alike(scene: Scene, graph: "nx.DiGraph[int]") -> Iterator[list[int]]:
    """The sets of nodes of one colour that can stand side by side, since no plates of their own meet."""
    classes = defaultdict(list)
    for number in (number for number, node in enumerate(scene.nodes) if node.place is None):
        classes[graph.nodes[number]["colour"]].append(number)

    def can_line_up(alike: list[int]) -> bool:
        own = (set(plate.members) for plate in scene.plates if len(set(plate.members).intersection(alike)) == 1)
        return not any(a & b and not a & b & set(alike) for a, b in combinations(own, 2))

    # Sets of one size are parts of the same repeated branches, which line up together or not at all.
    barred = {len(alike) for alike in classes.values() if not can_line_up(alike)}
    return (alike for alike in classes.values() if len(alike) >= _SHORTEST_ROW and len(alike) not in barred)


def _mirror(scene: Scene, graph: "nx.DiGraph[int]") -> tuple[tuple[int, ...], ...]:
    """The pairs that an automorphism of order two swaps: as many as can be, and the first declared with the last."""
    automorphisms = islice(nx.vf2pp_all_isomorphisms(graph, graph, node_label="colour"), _MOST_AUTOMORPHISMS)
    mirrors = (
        tuple((node, image[node]) for node in range(len(scene.nodes)) if node < image[node])
        for image in automorphisms
        if all(image[image[node]] == node for node in image)
    )
    return max(mirrors, key=lambda pairs: (len(pairs), sum(b - a for a, b in pairs), pairs), default=())
