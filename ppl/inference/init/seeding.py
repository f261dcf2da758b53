"""Seeding a selector's exchangeable states from rows that lie far apart."""

from __future__ import annotations

import math
from itertools import product
from typing import Any

import numpy as np

from ppl.conjugacy.unknown import Unknown, states_of
from ppl.data.nonzeros import Nonzeros
from ppl.graph.model import Variable
from ppl.inference.problem import Problem
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Ref
from ppl.ir.rewrite import walk
from ppl.numerics.arrays import Array
from ppl.numerics.spectral import leading

ROWS_CLUSTERED, ENTRIES_CLUSTERED, LLOYD_STEPS, POWER_STEPS = 4096, 2**23, 8, 6


def known_reads(problem: Problem, selector: Unknown) -> list[Ref]:
    """The data in the terms that the selector gates."""
    terms = (term for term in problem.analysis.terms if selector.name in term.names)
    refs = {node for term in terms for atom in term.atoms for node in walk(atom) if isinstance(node, Ref)}
    unknowns = problem.analysis.joint.unknowns
    return sorted(ref for ref in refs if ref.role == "given" or (ref.role == "value" and ref.name not in unknowns))


def are_exchangeable(problem: Problem, selector: Unknown) -> bool:
    """Whether nothing known tells the states apart, so that any may go with any row."""
    if selector.states is None:
        return True
    plates = problem.graph.plates
    reads = (problem.graph[ref.name] for ref in known_reads(problem, selector))
    axes = (axis for variable in reads if not variable.ranges_over for axis in variable.axes)
    return all(plates[axis.plate].members != plates[selector.states].members for axis in axes)


def features(problem: Problem, selector: Unknown, rng: np.random.Generator) -> list[Array]:
    """The numbers that lie on each of the selector's copies, copies first; or else a summary of its rows."""
    found = {}
    for variable in (problem.graph[ref.name] for ref in known_reads(problem, selector)):
        if selector.axes and set(selector.axes) <= set(variable.axes) and not variable.ranges_over:
            positions = [variable.axes.index(axis) for axis in selector.axes]
            values = problem.dataset.values[variable.name]
            if isinstance(values, Nonzeros) and len(positions) == 1:
                table = values.matrix.T if positions[0] else values.matrix
                found[variable.name] = _leading_directions(table, problem, selector, rng)
            else:
                found[variable.name] = np.moveaxis(np.asarray(values), positions, range(len(positions)))
    arrays = list(found.values()) or [
        _leading_directions(table, problem, selector, rng) for table in _tables(problem, selector)
    ]
    arrays = [array for array in arrays if array.size]
    # One yes or no for each row cannot be clustered: it would only be copied into the states.
    is_one_bit = len(arrays) == len(found) == 1 and arrays[0].ndim == 1 and np.isin(arrays[0], (0, 1)).all()
    return [] if is_one_bit else arrays


def _tables(problem: Problem, selector: Unknown) -> list[Any]:
    """Where rows point to a copy and also to a member of another plate: their values, summed by copy and member."""
    from scipy.sparse import coo_array

    tables: dict[str, Any] = {}
    for variable in problem.graph.of_kind("observed") if len(selector.axes) == 1 else ():
        if len(variable.axes) != 1 or variable.name not in problem.dataset.values:
            continue
        refs = _reads(variable, problem)
        parents = (problem.graph[ref.name] for ref in refs if ref.name in problem.analysis.joint.unknowns)
        refs = refs.union(
            *[_reads(parent, problem) for parent in parents if parent.axes == variable.axes and parent.distribution]
        )
        owners = sorted({ref.at[0] for ref in refs if ref.name == selector.name and isinstance(ref.at[0], Ref)})
        maps = [
            ref for ref in sorted(refs) if ref.name in problem.dataset.values and problem.graph[ref.name].ranges_over
        ]
        weights = problem.data.weights(variable.axes[0].plate) * problem.dataset.seen.get(variable.name, True)
        values = weights if variable.ranges_over else weights * problem.dataset.values[variable.name]
        for owner, other in product(owners, [variable.ref] if variable.ranges_over else maps):
            if (
                owner != other
                and owner.names | other.names <= problem.dataset.values.keys()
                and other.axes == set(variable.axes)
            ):
                plate = problem.graph[other.name].ranges_over or ""
                codes = [evaluate(at, variable.axes, problem.data) for at in (owner, other)]
                shape = (problem.data.size(selector.axes[0].plate), problem.data.size(plate))
                tables[plate] = coo_array((values, codes), shape).tocsr() + tables.get(plate, 0)
    return list(tables.values())


def _reads(variable: Variable, problem: Problem) -> set[Ref]:
    return {node for node in walk(problem.graph.inline(variable.log_density())) if isinstance(node, Ref)}


def _leading_directions(table: Any, problem: Problem, selector: Unknown, rng: np.random.Generator) -> Array:
    """Each row's direction in the span of the top singular vectors."""
    left, singular, _ = leading(table, problem.data.size(states_of(selector)), rng, POWER_STEPS)
    scores = left * singular
    return scores / np.maximum(np.linalg.norm(scores, axis=1, keepdims=True), np.finfo(float).tiny)


def seeded(
    arrays: list[Array], shape: tuple[int, ...], states: int, rng: np.random.Generator, attempt: int, tries: int
) -> Array:
    """A state for each copy, from the tightest of `tries` clusterings of a sample.

    Attempts differ in scaling, and in refinement.
    """
    count = math.prod(shape)
    step = 1 + min(count, ROWS_CLUSTERED) * sum(array.size for array in arrays) // (count * ENTRIES_CLUSTERED)
    columns = [(array[..., ::step] if array.ndim > len(shape) else array).reshape(count, -1) for array in arrays]

    def points(rows: Array | slice) -> Array:
        return np.hstack([array[rows] for array in columns])

    sample = points(np.sort(rng.choice(count, min(count, max(ROWS_CLUSTERED, 32 * states)), replace=False)))
    middle, sd = sample.mean(axis=0), sample.std(axis=0)
    unit = np.where(sd > 0, sd, 1.0) if attempt % 2 == 0 else sd.max() or 1.0
    sample, steps = (sample - middle) / unit, LLOYD_STEPS if attempt % 4 < 2 else 0
    clusterings = [_centres(sample, states, rng, steps) for _ in range(tries)]
    centres = min(clusterings, key=lambda found: np.square(sample - found[_nearest(sample, found)]).sum())
    runs = (points(slice(start, start + ROWS_CLUSTERED)) for start in range(0, count, ROWS_CLUSTERED))
    return np.concatenate([_nearest((run - middle) / unit, centres) for run in runs]).reshape(shape)


def _nearest(points: Array, centres: Array) -> Array:
    scores = points @ centres.T
    scores -= np.einsum("kd,kd->k", centres, centres) / 2
    return scores.argmax(axis=1).astype(np.min_scalar_type(len(centres)))


def _centres(points: Array, count: int, rng: np.random.Generator, steps: int) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007), and then Lloyd's steps."""
    norms = np.einsum("nd,nd->n", points, points)

    def distances(rows: Array) -> Array:
        return np.maximum(norms[rows, None] - 2 * points[rows] @ points.T + norms, 0)

    chosen = [rng.integers(len(points))]
    nearest = distances(np.array(chosen))[0]
    while len(chosen) < count and nearest.sum() > 0:
        trials = rng.choice(len(points), 4 + 2 * int(math.log(count)), p=nearest / nearest.sum())
        options = np.minimum(distances(trials), nearest)
        best = options.sum(axis=1).argmin()
        nearest = options[best]
        chosen.append(trials[best])
    centres = points[chosen]
    for _ in range(steps):
        codes = _nearest(points, centres)
        members = (codes == np.unique(codes)[:, None]).astype(float)
        centres, before = members @ points / members.sum(axis=1, keepdims=True), centres
        if np.array_equal(centres, before):
            break
    return centres
