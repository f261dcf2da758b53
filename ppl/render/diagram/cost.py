"""How bad a placement of nodes on the grid looks. The unit is about one grid step of edge."""

from collections import defaultdict
from itertools import pairwise

import numpy as np

from ppl.render.diagram.geometry import Array, crossing
from ppl.render.diagram.scene import Scene
from ppl.render.diagram.symmetry import Ties

SAME_CELL = 60.0
STRANGER = 16.0  # A node within the bounds of a plate that it is not in, which splits the plate.
FALSE_OVERLAP = 8.0  # Two plates that meet although they share no node.
THROUGH_NODE = 7.0
CROSSING = 3.0
TRESPASS = 1.5  # An edge across a plate that holds neither end.
LOPSIDED = 1.8  # Parents that play the same part, but do not mirror each other about their child.
OFF_CENTRE = 1.2  # In a symmetric layout, a node with no mirror image that is not on the axis.
OUT_OF_STEP = 12.0  # Two variables of one step of an unrolled chain that are not in one column.
SHALLOW = 2.5  # An edge that leaves a row at so low an angle that it skirts the others.
OUT_OF_ORDER = 0.04  # Breaks ties, so that parents read from left to right as they were declared.
UPWARDS, LEFTWARDS, SLANTED = 1.6, 0.2, 0.2
PLATE_AREA, WIDTH, HEIGHT = 0.3, 0.15, 0.4


class LayoutCost:
    """Scores many placements at once. Cells are complex numbers, in an array of nodes by placements."""

    def __init__(self, scene: Scene, ties: Ties) -> None:
        count = len(scene.nodes)
        self.tails, self.heads = np.array(scene.edges, dtype=int).reshape(-1, 2).T
        self.member = np.array([np.isin(range(count), plate.members) for plate in scene.plates], bool)
        self.member = self.member.reshape(-1, count)
        is_tied = np.isin(range(count), ties.tied)
        self.off_centre = np.float32(OFF_CENTRE) * (ties.is_mirror & ~is_tied) * (1 + self.member.sum(0, np.float32))
        self.fanned = np.float32(SHALLOW) * (bool(ties.offsets) & is_tied[self.tails] & ~is_tied[self.heads])
        places = np.array([node.place for node in scene.nodes], float)
        self.upright = np.float32(OUT_OF_STEP) * (places[self.tails] == places[self.heads])
        # A row is spread as widely as its longest name needs, and an edge that bends over it spoils it.
        self.clearance, self.through = (0.55, 2 * THROUGH_NODE) if ties.offsets else (0.4, THROUGH_NODE)
        self.twins = np.array(_twins(scene), dtype=int).reshape(-1, 3).T
        by_child = pairwise(sorted((child, parent) for parent, child in scene.edges))
        successive = [(a[1], b[1]) for a, b in by_child if a[0] == b[0]]
        self.successive = np.array([*successive, *(ties.groups if ties.is_mirror else ())], dtype=int).reshape(-1, 2).T
        self.groups = [np.array(plate.members) for plate in scene.plates]
        # Edges are long in a large model, and would tear plates apart if these costs did not grow with it.
        firmness = np.float32(max(1, count / 12))
        self.strangers = firmness * STRANGER * ~self.member
        self.same_cell = firmness * SAME_CELL
        self.apart = firmness * FALSE_OVERLAP / 2 * ~(self.member @ self.member.T)
        self.foreign = np.float32(TRESPASS) * ~(self.member[:, self.tails] | self.member[:, self.heads])

    def __call__(self, cells: Array, moved: Array) -> Array:
        """The cost, less terms that do not depend on the nodes in the mask `moved`."""
        touched = moved[self.tails] | moved[self.heads]
        tails, heads = cells[self.tails], cells[self.heads]
        starts, steps = tails[touched], heads[touched] - tails[touched]
        one, other, child = cells[self.twins]
        # A pair of things that have both moved is met twice, and so counts half each time.
        return (
            _shape(steps)
            + self.upright[touched] @ abs(steps.real)
            + OUT_OF_ORDER * np.greater(*cells.real[self.successive]).sum(0)
            + LOPSIDED * (one - child != (child - other).conj()).sum(0)
            + self.off_centre @ (cells.real != 0)
            + self.fanned[touched] @ np.maximum(abs(steps.real) - 1.4 * abs(steps.imag), 0)
            + self.same_cell * _weighted(too_near(cells[moved], cells).sum(0) - moved[:, None], 1 - moved / 2)
            + CROSSING * _weighted(crossing(starts, starts + steps, tails, heads).sum(0), 1 - touched / 2)
            + self.through * _grazed(starts, steps, cells, self.clearance)
            + self.through * _grazed(tails[~touched], (heads - tails)[~touched], cells[moved], self.clearance)
            + self._plates(cells.real.copy(), cells.imag.copy())
        )

    def _plates(self, x: Array, y: Array) -> Array:
        cost = WIDTH * (x.max(0) - x.min(0)) + HEIGHT * (y.max(0) - y.min(0))
        if not self.groups:
            return cost
        inside, meeting, crossed, area = (np.ones((), bool),) * 4
        for along in (x, y):
            held = [along[group] for group in self.groups]
            low, high = np.array([[part.min(0) for part in held], [part.max(0) for part in held]])[:, :, None]
            middles = (along[self.tails] + along[self.heads]) / 2
            inside = inside & (low <= along) & (along <= high)
            meeting = meeting & (low <= high[:, 0]) & (low[:, 0] <= high)
            crossed = crossed & (low <= middles) & (middles <= high)
            area = area * (high - low + 1)
        penalties = ((inside, self.strangers), (meeting, self.apart), (crossed, self.foreign))
        return cost + PLATE_AREA * np.sum(area, (0, 1)) + sum(_weighted(*penalty) for penalty in penalties)


def too_near(some: Array, others: Array) -> Array:
    """Whether each of some cells is less than a step from each of the others, which is no room for two nodes."""
    offsets = some[:, None] - others
    return offsets.real**2 + offsets.imag**2 < 0.9


def _twins(scene: Scene) -> list[tuple[int, int, int]]:
    """Two latent parents and their child, whose plates the parents share alike, as a row and a column share a cell."""
    plates = [{plate.name for plate in scene.plates if node in plate.members} for node in range(len(scene.nodes))]
    alike = defaultdict(list)
    for parent, child in scene.edges:
        if scene.nodes[parent].kind == "latent" and plates[parent] & plates[child]:
            alike[child, len(plates[parent]), len(plates[parent] & plates[child])].append(parent)
    pairs = [(pair[0], pair[1], key[0]) for key, pair in alike.items() if len(pair) == 2]
    return [(one, other, child) for one, other, child in pairs if plates[one] != plates[other]]


def _weighted(counts: Array, weights: Array) -> Array:
    return np.einsum("i,ij->j", weights.ravel(), counts.reshape(weights.size, counts.shape[-1]).astype(weights.dtype))


def _shape(steps: Array) -> Array:
    length, across, down = abs(steps), steps.real, -steps.imag
    slanted = across * down != 0
    skewed = slanted & (abs(across) != abs(down))
    return (length + UPWARDS * (down < 0) + LEFTWARDS * (across < 0) + SLANTED * slanted + SLANTED * skewed).sum(0)


def _grazed(starts: Array, steps: Array, cells: Array, clearance: float) -> Array:
    """How often an edge passes within the clearance of a node that lies between its ends."""
    turned = steps.conj()
    squared, seen = (steps * turned).real[:, None], (cells - starts[:, None]) * turned[:, None]
    return ((seen.imag**2 < clearance**2 * squared) & (seen.real * (squared - seen.real) > 0)).sum((0, 1))
