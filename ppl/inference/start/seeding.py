"""Seeding a selector's exchangeable states from rows that lie far apart."""

from __future__ import annotations

import math

import numpy as np

from ppl.conjugacy.expand import Unknown
from ppl.factors.base import Array
from ppl.inference.problem import Problem
from ppl.ir.nodes import Ref
from ppl.ir.rewrite import walk

ROWS_CLUSTERED, LLOYD_STEPS = 4096, 8
UNASSIGNED = -1


def known_reads(problem: Problem, selector: Unknown) -> list[Ref]:
    """The data in the terms that the selector gates."""
    terms = (term for term in problem.analysis.terms if selector.name in term.names)
    refs = {node for term in terms for atom in term.atoms for node in walk(atom) if isinstance(node, Ref)}
    unknowns = problem.analysis.joint.unknowns
    return sorted(ref for ref in refs if ref.role == "given" or (ref.role == "value" and ref.name not in unknowns))


def features(problem: Problem, selector: Unknown) -> list[Array]:
    """The numbers that lie on each of the selector's copies, copies first."""
    found = {}
    for variable in (problem.graph[ref.name] for ref in known_reads(problem, selector)):
        if selector.axes and set(selector.axes) <= set(variable.axes) and not variable.ranges_over:
            positions = [variable.axes.index(axis) for axis in selector.axes]
            found[variable.name] = np.moveaxis(problem.dataset.values[variable.name], positions, range(len(positions)))
    return [array for array in found.values() if array.size]


def seeded(arrays: list[Array], shape: tuple[int, ...], states: int, rng: np.random.Generator, attempt: int) -> Array:
    """A state for each of a sample of the copies. Attempts differ in the scaling of the columns, and in refinement."""
    count = math.prod(shape)
    rows = np.sort(rng.choice(count, min(count, max(ROWS_CLUSTERED, 32 * states)), replace=False))
    points = np.hstack([array[np.unravel_index(rows, shape)].reshape(len(rows), -1) for array in arrays])
    points = points - points.mean(axis=0)
    sd = points.std(axis=0)
    points /= np.where(sd > 0, sd, 1.0) if attempt % 2 == 0 else sd.max() or 1.0
    codes = np.full(count, UNASSIGNED, np.min_scalar_type(-states))
    codes[rows] = _cluster(points, states, rng, LLOYD_STEPS if attempt % 4 < 2 else 0)
    return codes.reshape(shape)


def _cluster(points: Array, count: int, rng: np.random.Generator, steps: int) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007), and then Lloyd's steps."""
    norms = np.einsum("nd,nd->n", points, points)

    def distances(centres: Array) -> Array:
        return np.maximum(np.einsum("kd,kd->k", centres, centres)[:, None] - 2 * centres @ points.T + norms, 0)

    chosen = [rng.integers(len(points))]
    nearest = distances(points[chosen])[0]
    while len(chosen) < count and nearest.sum() > 0:
        trials = rng.choice(len(points), 4 + 2 * int(math.log(count)), p=nearest / nearest.sum())
        options = np.minimum(distances(points[trials]), nearest)
        best = options.sum(axis=1).argmin()
        nearest = options[best]
        chosen.append(trials[best])
    codes = distances(points[chosen]).argmin(axis=0)
    for _ in range(steps):
        members = (codes == np.unique(codes)[:, None]).astype(float)
        codes, before = distances(members @ points / members.sum(axis=1, keepdims=True)).argmin(axis=0), codes
        if np.array_equal(codes, before):
            break
    return codes
