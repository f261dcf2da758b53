"""Where to begin the search for q(g), in a model that has no blocks' q to say where its mass lies."""

from __future__ import annotations

import numpy as np

from ppl.conjugacy.terms import sum_of
from ppl.inference.init.centres import centres
from ppl.inference.init.context import given_values
from ppl.inference.problem import Problem, Solution
from ppl.inference.refine.conditional import Values
from ppl.inference.refine.routes import exact_joint
from ppl.ir.bindings import Bindings
from ppl.ir.evaluate import evaluate
from ppl.numerics.arrays import Array

# A prior's mean is given up for 1 where that raises the log joint this many times over, on the scale of its size.
LEAST_FACTOR = 10.0


def first_values(problem: Problem, init: object, rng: np.random.Generator) -> Values:
    """One value of each unknown, with a first axis of length 1: from `init=` if it has one, or else from its prior."""
    earlier = init if isinstance(init, Solution) else None
    given = given_values(problem, {} if earlier or init is None else init)
    values = _tempered(problem, centres(problem).of | given, set(given))
    start = {name: np.asarray(value, float)[None] for name, value in values.items()}
    if earlier and (sample := earlier.refinement.sample if earlier.refinement else earlier.sample):
        start |= {n: x for n, x in sample.draw(rng, 1).items() if n in start and x.shape == start[n].shape}
    return start


def _tempered(problem: Problem, values: dict[str, Array], held: set[str]) -> dict[str, Array]:
    """The mean of a vague prior can be absurd, as a Weibull shape of 1000 is. Such a positive number starts at 1."""
    joint = exact_joint(problem)

    def depth(name: str, at: dict[str, Array]) -> float:
        terms = [term for own in joint.terms.values() for term in own if name in term.names]
        height = float(evaluate(sum_of(terms), (), Bindings(problem.data, values=at)))
        return abs(height) if np.isfinite(height) else np.inf

    for name, unknown in joint.unknowns.items():
        support = unknown.support
        is_positive = support.low == 0 and np.isinf(support.high) and not (support.rank or support.discrete)
        if is_positive and name not in held and np.max(values[name], initial=0) > 1:
            tried = values | {name: np.ones(np.shape(values[name]))}
            if depth(name, values) > LEAST_FACTOR * (depth(name, tried) + problem.observations):
                values = tried
    return values
