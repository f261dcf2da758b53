"""A mixture's components can trade their labels, so q(g) has a mode for each labelling. Refinement keeps to one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import combinations

import numpy as np

from ppl.conjugacy.log_joint import weights_of
from ppl.conjugacy.unknown import Unknown
from ppl.inference.problem import Factors, Problem
from ppl.inference.refine.density import Density
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Ref, mul
from ppl.numerics.arrays import Array

# A component with fewer members than this follows its prior, and can take the place of any other.
FEWEST_MEMBERS = 3.0


def has_empty_component(problem: Problem, factors: Factors) -> bool:
    """Whether a categorical latent of many members has a state that almost none of them is in."""
    pattern = problem.pattern
    for block in problem.analysis.blocks:
        for unknown in (unknown for unknown in block.unknowns if unknown.states):
            shares = factors[block.name].marginal(unknown.name).mean()
            counted = weights_of(unknown.axes, problem.graph, pattern.weighted | pattern.unused)
            counted += [Ref(unknown.name, unknown.axes, "needed")] * (unknown.name in pattern.partly_needed)
            weights = evaluate(mul(*counted), unknown.axes, problem.data)
            if np.tensordot(weights, shares, weights.ndim).min() < FEWEST_MEMBERS:
                return True
    return False


def one_labelling(density: Density, unknowns: Mapping[str, Unknown], draws: Array) -> Callable[[Array], Array]:
    """Return the test of whether points have the same labels as some draws of the coordinates.

    Where trading two labels leaves L(g) as it is, only the nearer to the draws of each such pair of points is kept.
    """
    coordinates, centre, sd = density.coordinates, draws.mean(0), draws.std(0) if len(draws) > 1 else 1.0
    own = [unknowns[name] for name in coordinates.names]

    def traded(points: Array, plate: str, pair: tuple[int, int]) -> Array:
        values = coordinates.values(points)[0]
        for unknown in own:
            for place in (place for place, axis in enumerate(unknown.axes, 1) if axis.plate == plate):
                order = np.arange(values[unknown.name].shape[place])
                order[[*pair]] = pair[::-1]
                values[unknown.name] = values[unknown.name].take(order, place)
        return coordinates.vectors(values, (len(points),))

    def distances(points: Array) -> Array:
        return np.asarray((((points - centre) / sd) ** 2).sum(1))

    picked = {unknown.states for unknown in unknowns.values()}
    sizes = {
        axis.plate: length
        for unknown in own
        for axis, length in zip(unknown.axes, coordinates.entries[unknown.name].shape, strict=True)
        if axis.plate in picked
    }
    trades = [(plate, pair) for plate, size in sizes.items() for pair in combinations(range(size), 2)]
    if trades:
        logs = density.logs(np.concatenate([centre[None], *(traded(centre[None], *each) for each in trades)]))
        trades = [each for each, log in zip(trades, logs[1:], strict=True) if abs(log - logs[0]) < 1e-3]
    return lambda points: np.all([~(distances(traded(points, *each)) < distances(points)) for each in trades], 0)
