"""A central value for each unknown, from its prior."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.conjugacy.unknown import Unknown
from ppl.distributions import Distribution
from ppl.inference.problem import Problem
from ppl.ir.bindings import Bindings, Leaf
from ppl.ir.evaluate import evaluate
from ppl.numerics.arrays import Array


@dataclass
class Values:
    """The data, with a value for each unknown."""

    problem: Problem
    of: dict[str, Array]

    def size(self, plate: str) -> int:
        return self.problem.data.size(plate)

    def shape(self, unknown: Unknown) -> tuple[int, ...]:
        return tuple(self.size(axis.plate) for axis in unknown.axes)

    def array(self, leaf: Leaf) -> Any:
        return Bindings(self.problem.data, values=self.of).array(leaf)


def centres(problem: Problem) -> Values:
    """Prior means given the parents' centres; any valid value where there is no mean. Gaps take the data's filling."""
    values = Values(problem, {})
    for unknown in problem.analysis.joint.unknowns.values():
        shape = values.shape(unknown)
        values.of[unknown.name] = np.broadcast_to(unknown.support.example(shape[-1] if shape else 1), shape)
    for unknown in problem.analysis.joint.unknowns.values():
        prior = next(iter(problem.graph[unknown.name].distributions), None)
        if unknown.name in problem.dataset.values:
            values.of[unknown.name] = problem.dataset.values[unknown.name]
        elif prior is not None and prior.is_proper and not unknown.is_selector:
            if not prior.has_moments:
                values.of[unknown.name] = _median(prior, unknown, values)
                continue
            mean = evaluate(problem.graph.inline(prior.moments()[0]), unknown.axes, values)
            if np.isfinite(mean).all() and (unknown.support.low < 0 or unknown.support.rank or (mean > 0).all()):
                values.of[unknown.name] = mean
    return values


def _median(prior: Distribution, unknown: Unknown, values: Values) -> Array:
    """The median of a few draws, entry by entry, which keeps any bounds and any order."""
    formulas = (values.problem.graph.inline(getattr(prior, name)) for name in prior.parameters())
    parameters = (np.broadcast_to(evaluate(x, unknown.axes, values), (9, *values.shape(unknown))) for x in formulas)
    return np.asarray(np.median(prior.draw(np.random.default_rng(0), *parameters), 0))
