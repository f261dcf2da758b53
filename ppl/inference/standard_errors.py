"""Standard errors of point estimates, from the curvature of the ELBO once every posterior has followed them.

Where q is exact given the points, that is the observed information of the marginal likelihood (Louis, 1982).
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.blocks.base.factor import Improper
from ppl.errors import ModelError, listed
from ppl.inference.coordinates import Coordinates
from ppl.inference.problem import Factors, Solution
from ppl.inference.refine.laplace import differences, stencil
from ppl.inference.run import running
from ppl.numerics.arrays import Array

# The curvature takes a solve for each pair of numbers.
MOST_NUMBERS = 120
# A difference spans this many standard errors, given the other numbers.
SPACING = 0.1
LEAST_GAIN, MOST_SWEEPS, MOST_RESCALINGS = 1e-9, 300, 12
# A direction that has less than this share of the curvature of the axes is one that the data leaves open.
LEAST_BEND = 1e-7


class Curvature(NamedTuple):
    """The points are about normal in their `coordinates`: `centre` plus a standard normal times each of the `axes`."""

    coordinates: Coordinates
    centre: Array
    axes: Array
    """One row for each direction in which the ELBO falls."""
    flat: Array
    """One row for each direction in which it does not."""


def curvature(solution: Solution) -> Curvature:
    """Measure the curvature in all the continuous point estimates together, by central differences."""
    solution = _with_points_apart(solution)
    problem, q = solution.problem, solution.factors
    blocks = [block for block in problem.analysis.blocks if any(unknown.is_point for unknown in block.unknowns)]
    unknowns = [unknown for block in blocks for unknown in block.unknowns]
    coordinates = Coordinates([u for u in unknowns if not u.support.discrete], problem.data)
    held = frozenset(block.name for block in blocks)
    if coordinates.size > MOST_NUMBERS or not held.isdisjoint(problem.plan.transient):
        raise ModelError(
            f"Standard errors are found for at most {MOST_NUMBERS} estimated numbers, which all the rows share, and "
            f"{listed(u.name for u in unknowns)} are more. Give the larger ones a posterior instead."
        )
    with running(problem):
        estimates = {name: x for block in blocks for name, x in q[block.name].modes().items()}
        centre = coordinates.vectors(estimates)

        def profile(steps: Array) -> Array:
            values = (estimates | coordinates.values(centre + step)[0] for step in steps)
            return np.array([_highest(solution, {n: q[n].at(each) for n in held}) for each in values])

        units, height = 1e-3 * np.maximum(np.abs(centre), 1.0), profile(np.zeros((1, len(centre))))
        for _ in range(MOST_RESCALINGS):
            falls = 2 * height - profile(np.diag(SPACING * units)) - profile(-np.diag(SPACING * units))
            ratios = np.nan_to_num(SPACING / np.sqrt(np.maximum(falls, 0.0)), nan=0.0).clip(0.01, 30.0)
            before, units = units, np.minimum(units * ratios, np.where(coordinates.is_log, 10.0, np.inf))
            if np.abs(np.log(units / before)).max() < 0.5:
                break
        logs = profile(SPACING * stencil(len(centre)) * units)
    bends, turn = np.linalg.eigh(np.nan_to_num(differences(logs, len(centre), SPACING)[1], posinf=0.0, neginf=0.0))
    is_bent, directions = bends > LEAST_BEND, turn.T * units
    return Curvature(coordinates, centre, directions[is_bent] / np.sqrt(bends[is_bent, None]), directions[~is_bent])


def _with_points_apart(solution: Solution) -> Solution:
    """A point that is solved jointly with a posterior cannot be held, so it is given a block of its own."""
    problem, choices = solution.problem, solution.problem.analysis.choices
    mixed = [block for block in problem.analysis.blocks if len({u.is_point for u in block.unknowns}) > 1]
    if not (points := [u.name for block in mixed for u in block.unknowns if u.is_point]):
        return solution
    others = (tuple(name for name in group if name not in points) for group in choices.blocks)
    apart = problem.with_choices(replace(choices, blocks=(*filter(None, others), *((name,) for name in points))))
    with running(problem):
        values = {name: x for q in problem.completed(solution.factors).values() for name, x in q.modes().items()}
        starts = {block.name: block.prepare(apart.data) for block in apart.analysis.blocks}
        starts = {name: q if name in apart.plan.transient else q.at(values) for name, q in starts.items()}
        kept = (name for name in starts if name in solution.factors and name not in apart.plan.transient)
        starts |= {name: solution.factors[name] for name in kept if solution.factors[name].arrays}
    return replace(solution, problem=apart, factors=starts)


def _highest(solution: Solution, points: Factors) -> float:
    """The ELBO at its maximum over the other factors."""
    q: Factors = {**solution.factors, **points}
    elbo = -np.inf
    try:
        for _ in range(MOST_SWEEPS):
            before, (q, score) = elbo, solution.problem.sweep(q, frozenset(points))
            if not (elbo := score.elbo) - before > LEAST_GAIN + 1e-15 * abs(elbo):
                break
    except Improper:
        return -np.inf
    return elbo
