"""Finding point estimates that have no maximum."""

from __future__ import annotations

import numpy as np

from ppl.inference.problem import Solution

# Only a positive estimate above this is suspected. Doubling one that has a maximum costs more than `FLAT` nats.
LARGE, FLAT = 1e5, 1e-5


def running_off(solution: Solution) -> list[str]:
    """The Params for which the bound does not fall when they are pushed further out."""
    problem, found = solution.problem, []
    for block in problem.analysis.blocks:
        if block.anchored or not all(unknown.is_point for unknown in block.unknowns):
            continue
        values = solution.factors[block.name].modes()
        far = {u.name: values[u.name] != 0 if u.is_real else values[u.name] > LARGE for u in block.unknowns}
        if names := [
            unknown.name for unknown in block.unknowns if far[unknown.name].any() and not unknown.support.rank
        ]:
            pushed = solution.factors[block.name].at(
                {name: np.where(far[name], 2, 1) * values[name] for name in values}
            )
            _, score = problem.sweep({**solution.factors, block.name: pushed}, frozenset([block.name]))
            is_real_and_small = all(block.unknown(name).is_real and np.abs(values[name]).max() < 1 for name in names)
            if score.bound > solution.history[-1] - FLAT and not is_real_and_small:
                found += names
    return found
