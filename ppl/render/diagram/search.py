"""Giving each node a cell of an integer grid, by seeded annealing from a layered start."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from ppl.render.diagram.cost import LayoutCost, too_near
from ppl.render.diagram.geometry import Array
from ppl.render.diagram.scene import Scene
from ppl.render.diagram.symmetry import Ties, ties_of

_HOT, _COLD = 2.0, 0.04
_CANDIDATES = 16
_CLOSE = 2.5  # How much more than the best a placement may cost and still be offered.
_WORTH_OF_A_TIE = 2.5  # How much more a placement may cost for each node that it puts in a row or mirrors.
_NEARBY = np.array(
    [complex(x, y) for x in range(-2, 3) for y in range(-2, 3) for _ in range(1 + 2 * (x * x + y * y < 3))]
)


def place(scene: Scene, pinned: Mapping[int, complex]) -> tuple[list[list[complex]], Ties]:
    """Good placements, best first, with the ties that they keep. A symmetry is shown unless it makes a tangle."""
    ties, cost = Ties() if pinned else ties_of(scene), LayoutCost(scene, Ties())
    tied = _annealed(scene, pinned, ties) if ties.groups else []
    if not (tied and any(node.place is not None for node in scene.nodes)):
        free = _annealed(scene, pinned, Ties())
        if not tied or _total(tied[0], cost) > _total(free[0], cost) + _WORTH_OF_A_TIE * len(ties.tied):
            tied, ties = free, Ties()
    return [placement.tolist() for placement in tied], ties


def _annealed(scene: Scene, pinned: Mapping[int, complex], ties: Ties) -> list[Array]:
    """The best placements that give each node a cell of its own. Effort is counted in moves, not time."""
    count, rng, cost = len(scene.nodes), np.random.default_rng(0), LayoutCost(scene, ties)
    start = _layered(scene) + 1 + max((cell.real for cell in pinned.values()), default=0)
    start[list(pinned)] = list(pinned.values())
    ties.follow(start, range(count))
    free, everything = ~np.isin(range(count), list(pinned)), np.ones(count, bool)
    size = count + len(scene.edges) + 4 * len(scene.plates)
    # A move of a small model is mostly overhead, so it gets many short chains.
    chains, affordable = int(np.clip(2400 / size**1.4, 1, 24)), min(5500, 800_000 // size)
    moves = min(10 * count + 6 * count**2, affordable)
    # A large model has too few moves for each node to recover from melting, so its start is only refined.
    hot = _HOT * min(1, max(0.15, affordable / (100 * count)))
    groups = _groups(scene)
    neighbours = [[a + b - node for a, b in scene.edges if node in (a, b)] or [node] for node in range(count)]
    cells = np.repeat(start[:, None], chains, axis=1).astype(np.complex64)
    seen = [start]
    for move, temperature in enumerate(np.geomspace(hot, _COLD, moves if free.any() else 0)):
        moved, candidates = _propose(cells, free, groups, neighbours, ties, rng)
        scores = cost(candidates.reshape(count, -1), moved).reshape(chains, _CANDIDATES)
        chosen = (scores / temperature - rng.gumbel(size=scores.shape)).argmin(1)  # A draw from the Boltzmann law.
        cells = candidates[:, np.arange(chains), chosen]
        if move > moves // 3 and move % (moves // 24 + 1) == 0:
            totals = cost(cells, everything)
            seen.append(cells[:, totals.argmin()].copy())
            cells[:, totals.argmax()] = cells[:, totals.argmin()]
    found = _ranked(
        [placement for placement in (*cells.T, *seen) if too_near(placement, placement).sum() == count], cost
    )
    if ties.groups:  # Rows and mirror images stay level.
        found += [each.real + 1j * _squeezed(each.imag) for each in found]
        found += [each.conj() for each in found]
        found += [_in_order(each, ties, cost) for each in found if ties.is_mirror]
    elif not pinned:
        found += [_squeezed(each.real) + 1j * _squeezed(each.imag) for each in found]
        found = [image * turn for each in found for image in (each, each.conj()) for turn in (1, 1j, -1, -1j)]
        found = [placement - complex(placement.real.min(), placement.imag.min()) for placement in found]
    return _ranked(found, cost)


def _squeezed(lines: Array) -> Array:
    """The same order, with no line left empty."""
    return np.unique(lines, return_inverse=True)[1]


def _in_order(placement: Array, ties: Ties, cost: LayoutCost) -> Array:
    """A symmetric placement, with each pair whichever way round reads better."""
    placement = min(placement, -placement.conj(), key=lambda each: _total(each, cost))
    for one, other in ties.groups:
        swapped = placement.copy()
        swapped[[one, other]] = placement[[other, one]]
        placement = min(placement, swapped, key=lambda each: _total(each, cost))
    return placement


def _total(placement: Array, cost: LayoutCost) -> float:
    return float(cost(placement[:, None], np.ones(len(placement), bool))[0])


def _ranked(placements: list[Array], cost: LayoutCost) -> list[Array]:
    """The best placement and those close to it, in order."""
    if not placements:
        return []
    distinct = np.unique(placements, axis=0)
    totals = np.array([_total(each, cost) for each in distinct]).round(3)
    return [distinct[rank] for rank in totals.argsort(kind="stable") if totals[rank] < totals.min() + _CLOSE]


def _propose(
    cells: Array,
    free: Array,
    groups: list[list[int]],
    neighbours: list[list[int]],
    ties: Ties,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """The nodes to move, and placements as nodes by chains by candidates. The first candidate changes nothing."""
    count, chains = cells.shape
    kind, node, shape = rng.random(), int(rng.integers(count)), (chains, _CANDIDATES)
    candidates = np.repeat(cells[:, :, None], _CANDIDATES, axis=2)
    shifts = _NEARBY[rng.integers(len(_NEARBY), size=shape)]
    if ties.offsets:  # Half a step centres a node on a row.
        shifts += rng.integers(-1, 2, size=shape) / 2
    other = neighbours[node][rng.integers(len(neighbours[node]))]
    if kind < 0.55:
        chosen = [node]
        candidates[node, :, _CANDIDATES // 2 :] = cells[other, :, None]
        candidates[node] += shifts
    elif kind < 0.7:
        partner = neighbours[other][rng.integers(len(neighbours[other]))]
        chosen = [node, other if partner == node else partner]
        candidates[chosen] = candidates[chosen[::-1]]
        candidates[chosen[1], :, 2:] += shifts[:, 2:]
    else:
        chosen = groups[rng.integers(len(groups))]
        pivot, half = candidates[chosen[rng.integers(len(chosen))], :, :1].copy(), _CANDIDATES // 2
        arms = candidates[chosen, :, half:] - pivot
        arms[..., ::2] = arms[..., ::2].conj()
        turns = rng.integers(4, size=half) * (2 if ties.offsets else 1)  # A quarter turn would put nodes between lines.
        candidates[chosen, :, half:] = pivot + arms * 1j**turns
        if outside := [(end, far) for end in chosen for far in neighbours[end] if far not in chosen]:
            end, far = outside[rng.integers(len(outside))]
            pull = (candidates[far] - candidates[end]) * rng.random(shape)
            shifts[:, 1::3] += pull[:, 1::3].round()
        candidates[chosen] += shifts
    chosen = ties.follow(candidates, chosen)
    candidates[:, :, 0] = cells
    candidates[~free] = cells[~free, :, None]
    moved = np.zeros(count, bool)
    moved[chosen] = True
    return moved, candidates


def _groups(scene: Scene) -> list[list[int]]:
    """Nodes that may slide or turn as one: a plate, a node with its ancestors, or either with its lone neighbours."""
    parents, adjacent = defaultdict(set), defaultdict(set)
    for parent, child in scene.edges:
        parents[child].add(parent)
        adjacent[child].add(parent)
        adjacent[parent].add(child)
    ancestry: list[set[int]] = []
    for node in range(len(scene.nodes)):
        ancestry.append({node}.union(*(ancestry[parent] for parent in parents[node])))
    cores = [*ancestry, *(set(plate.members) for plate in scene.plates), *map(set, scene.edges)]
    cores += [core | {node for node, near in adjacent.items() if near and near <= core} for core in cores]
    return [list(group) for group in sorted({tuple(sorted(core)) for core in cores if len(core) > 1})] or [[0]]


def _layered(scene: Scene) -> Array:
    """Each node a row above its children. Nodes with the same plates share columns, so plates that nest are whole."""
    count = len(scene.nodes)
    row = [0] * count
    for parent, child in reversed(scene.edges):
        row[parent] = max(row[parent], row[child] + 1)
    families = defaultdict(list)
    for node in range(count):
        families[tuple(-rank for rank, plate in enumerate(scene.plates) if node in plate.members)[::-1]].append(node)
    cells, left = np.zeros(count, complex), 0
    for _, family in sorted(families.items()):
        filled: dict[int, int] = defaultdict(int)
        for node in family:
            cells[node] = complex(left + filled[row[node]], row[node])
            filled[row[node]] += 1
        left += max(filled.values())
    return cells
