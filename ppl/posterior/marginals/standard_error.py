"""The standard error of a function of point estimates, by the delta method."""

from __future__ import annotations

import numpy as np

from ppl.errors import ModelError
from ppl.inference.standard_errors import Curvature, curvature
from ppl.ir.bindings import Bindings
from ppl.ir.evaluate import evaluate
from ppl.numerics.arrays import Array
from ppl.posterior.marginals.quantity import Quantity

STEP = 1e-4


def standard_error(quantity: Quantity, name: str) -> Array:
    """The standard error of a point estimate. It is infinite for an entry that the data does not determine."""
    posterior = quantity.posterior
    factors = [factor for factor in posterior.factors if not quantity.expr.names.isdisjoint(factor.names)]
    known = posterior.dataset.values.keys() - posterior.dataset.seen.keys()
    unknowns = (unknown for factor in factors if not factor.sample for unknown in factor.block.unknowns)
    points = {unknown.name for unknown in unknowns if unknown.is_point and not unknown.support.discrete}
    if not points or not quantity.expr.names <= points | known:
        raise ModelError(f"{name!r} is not a continuous point estimate, so it has no standard error. Read `.sd`.")
    solution = factors[0].source
    if not (solution and posterior.stems_from(solution) and posterior.graph is solution.problem.graph):
        raise ModelError("A standard error needs a fit that holds all its rows. Fit the model to all the data at once.")
    if not solution.converged or not solution.history:
        raise ModelError("A standard error needs a fit that has a bound, and has converged.")
    if not (found := solution.remembered.get(Curvature)):
        found = solution.remembered[Curvature] = curvature(solution)

    def slopes(directions: Array) -> Array:
        ends = (found.coordinates.values(found.centre + sign * STEP * d)[0] for d in directions for sign in (1, -1))
        values = [evaluate(quantity.expr, quantity.axes, Bindings(posterior.dataset, values=end)) for end in ends]
        shape = tuple(posterior.size(axis.plate) for axis in quantity.axes)
        return np.subtract(*np.reshape(values, (len(directions), 2, *shape)).swapaxes(0, 1)) / (2 * STEP)

    error, drift = (np.sqrt((slopes(directions) ** 2).sum(0)) for directions in (found.axes, found.flat))
    return np.where(drift > 1e-3 * error, np.inf, error)
