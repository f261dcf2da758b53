"""Ranking fits of the same data by their bounds."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from ppl.conjugacy.log_joint import relevant, weights_of
from ppl.errors import DataError, ModelError, listed
from ppl.graph.model import Variable
from ppl.inference.problem import Problem, Solution
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import mul
from ppl.numerics.arrays import Array
from ppl.posterior.joint.posterior import JointPosterior

if TYPE_CHECKING:
    import pandas as pd


def ranked(solutions: Mapping[Hashable, Solution]) -> pd.DataFrame:
    import pandas as pd

    for name, solution in solutions.items():
        _require_evidence(name, solution)
    (first, reference), *others = ((name, _observations(s.problem)) for name, s in solutions.items())
    for name, observations in others:
        if not np.array_equal(observations, reference):
            raise DataError(
                f"Bounds compare only on the same observations, but those of {first!r} and {name!r} differ. Fit both "
                "to the same rows in the same order, on the same scale: LogNormal on y, not Normal on log y."
            )
    bounds = np.array([each.estimate if each.elbo is None else each.elbo for each in solutions.values()])
    columns = {
        "elbo": bounds,
        "difference": bounds - bounds.max(),
        "probability": special.softmax(bounds),
        "exact": [solution.is_exact for solution in solutions.values()],
        "converged": [solution.converged for solution in solutions.values()],
        "params": [_tuned(solution.problem) for solution in solutions.values()],
    }
    index = pd.Index(list(solutions), name="model", tupleize_cols=False)
    return pd.DataFrame(columns, index).sort_values("elbo", ascending=False, kind="stable")


def require_whole(solution: Solution, posterior: JointPosterior, subject: str) -> None:
    if not posterior.stems_from(solution) or posterior.graph is not solution.problem.graph:
        raise ModelError(
            f"{subject} needs a fit that holds all its rows, which one from `infer` or `update` does not. "
            "Fit the model to all the data at once."
        )


def require_proper(variables: Iterable[Variable], subject: str) -> None:
    if improper := [v.name for v in variables if not all(prior.is_proper for prior in v.distributions)]:
        raise ModelError(
            f"{subject} stands for the evidence, which an improper prior leaves with an arbitrary constant. Give "
            f"{listed(improper)} a proper prior, or use fit.waic()."
        )


def _require_evidence(name: Hashable, solution: Solution) -> None:
    problem = solution.problem
    if solution.elbo is None and solution.estimate is None:
        raise ModelError(f"{name!r} has no bound to compare. Fit it with method='vb', or use fit.waic().")
    require_proper(relevant(problem.graph, problem.pattern), f"The bound of {name!r}")
    if points := [u.name for u in problem.analysis.joint.unknowns.values() if u.is_point and u.prior]:
        raise ModelError(
            f"{name!r} has point estimates of {listed(points)}, so its bound is a density at those points and not on "
            "the evidence. Fit it with method='vb' and no `point=`."
        )


def _tuned(problem: Problem) -> int:
    points = (unknown for unknown in problem.analysis.joint.unknowns.values() if unknown.is_point)
    return sum(int(np.prod([problem.data.size(axis.plate) for axis in unknown.axes])) for unknown in points)


def _observations(problem: Problem) -> Array:
    """The seen values and their weights, whatever their names and shapes."""
    graph, dataset, found = problem.graph, problem.dataset, []
    for variable in (variable for variable in graph.of_kind("observed") if variable.name in dataset.values):
        counts = mul(*weights_of(variable.batch_axes, graph, frozenset(dataset.weights)))
        values = np.asarray(dataset.values[variable.name])
        weights = np.broadcast_to(evaluate(counts, variable.axes, dataset), values.shape)
        is_seen = dataset.seen.get(variable.name, True) & (weights > 0)
        found.append(np.stack([values[is_seen], weights[is_seen]]))
    pairs = np.hstack(sorted(found, key=lambda each: each.tobytes()))
    # Measurements identify a data set in any order. Whole numbers repeat so often that their order must count too.
    return pairs[:, np.lexsort(pairs)] if (pairs[0] % 1).any() else pairs
