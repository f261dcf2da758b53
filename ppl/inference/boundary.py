"""Finding fits that only seem to have converged: estimates with no maximum, and sweeps lost in rounding."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from ppl.blocks.base.factor import Collapsed, Improper, NoMaximum
from ppl.conjugacy.precisions import noise_precisions
from ppl.errors import ModelError, listed
from ppl.graph.model import Graph
from ppl.inference.problem import Factors, Problem, Solution
from ppl.ir.bindings import Bindings
from ppl.ir.evaluate import evaluate_named
from ppl.ir.nodes import Expr
from ppl.ir.statistics import ValueOf
from ppl.numerics.arrays import Array

Seed = TypeVar("Seed")
Result = TypeVar("Result")

# A spread is only rounding below this share of the data's size, as is an eigenvalue of a correlation matrix.
FINEST_SPREAD, LEAST_EIGENVALUE = 1e-14, 1e-13
# Points have no digits of their own to judge by. Their precision has run away once it has grown this many times.
MOST_GROWTH = 1e12
LARGEST_FALL = 1e-4


class Resolution:
    """Tells when a spread has shrunk to the last digits of the data, where the likelihood has no maximum."""

    def __init__(self, problem: Problem, start: Factors, of_latents: bool = False) -> None:
        """Where latents take up the noise, its square meets their priors' in one matrix, which halves the digits."""
        self.problem, self.block_of = problem, problem.analysis.expectation.block_of
        self.limits: list[tuple[Expr, float]] = []
        for name, precision in noise_precisions(problem.analysis.joint):
            if (values := problem.dataset.values.get(name)) is None:
                self.limits.append((precision, MOST_GROWTH * self._largest(precision, start)))
            elif of_latents:
                self.limits.append((precision, 1 / (LEAST_EIGENVALUE * (values.max() - values.min() or 1.0) ** 2)))
            else:
                size = max(values.max(initial=0), -values.min(initial=0)) or 1.0
                self.limits.append((precision, np.float64(FINEST_SPREAD * size) ** -2))

    def _points(self, precision: Expr, q: Factors) -> dict[str, Array]:
        names = sorted(precision.names & self.block_of.keys())
        return {name: q[self.block_of[name].name].expect(ValueOf(name)) for name in names}

    def _largest(self, precision: Expr, q: Factors) -> float:
        at_points = Bindings(self.problem.data, values=self._points(precision, q))
        return float(evaluate_named(precision, at_points).array.max())

    def check(self, q: Factors) -> None:
        for precision, limit in self.limits:
            points = self._points(precision, q)
            matrices = (value for name, value in points.items() if self.block_of[name].unknown(name).support.rank == 2)
            if any(map(_is_flat, matrices)) or self._largest(precision, q) > limit:
                raise Collapsed(list(points))


def _is_flat(matrices: Array) -> bool:
    sd = np.sqrt(np.einsum("...ii->...i", matrices))
    correlations = np.nan_to_num(matrices / sd[..., None] / sd[..., None, :])
    return bool(np.linalg.eigvalsh(correlations).min() < LEAST_EIGENVALUE)


def survivors(attempt: Callable[[Seed], Result], seeds: Iterable[Seed]) -> list[Result]:
    """The attempts that keep to a proper posterior and a finite maximum. It is an error only if none does."""
    results, failures = [], []
    for seed in seeds:
        try:
            results.append(attempt(seed))
        except Improper as failure:
            failures.append(failure.with_traceback(None))
    if not results:
        raise failures[0]
    return results


def no_maximum(failure: NoMaximum, graph: Graph) -> ModelError:
    name, priors = failure.names[0], graph[failure.names[0]].distributions
    remedy = f"Change its {type(priors[0]).__name__} prior to one" if priors else "Give it a prior"
    if isinstance(failure, Collapsed):
        return ModelError(
            f"The spread that {listed(failure.names)} sets has collapsed to 0, where the density has no maximum: what "
            f"it governs is fitted exactly, as when a component sits on one point. {remedy} that keeps the spread "
            "away from 0. Fewer components, more `restarts=`, or fewer point estimates may also help."
        )
    return ModelError(
        f"{name!r} has no finite mode: its density grows without limit at the edge of its range, where the data says "
        f"too little. {remedy} that stays finite there (a concentration or shape of at least 1, or degrees of freedom "
        "above the size plus 1), or keep its posterior by leaving it out of `point=` with method='vb'."
    )


def lost_in_rounding(solution: Solution) -> bool:
    """Whether the ascent ended on a fall of the ELBO, which an exact sweep cannot make."""
    problem, fall = solution.problem, -np.diff(solution.history[-3:]).min(initial=0)
    if problem.analysis.choices.method.takes_minibatches or fall <= LARGEST_FALL + 1e-8 * problem.observations:
        return False
    Resolution(problem, solution.factors, of_latents=True).check(solution.factors)
    return True
