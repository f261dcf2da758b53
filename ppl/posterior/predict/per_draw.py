"""New members after a sampler: they are solved for with the rest held at each of its draws, and the results pooled.

Holding the rest at its means would lose its uncertainty, and the means of factors that rotate say nothing at all.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ppl.inference.draws.record import Recorder
from ppl.inference.problem import Problem, Solution
from ppl.posterior.joint.draws import sample
from ppl.posterior.joint.given import with_factor
from ppl.posterior.joint.groups import SampledGroup
from ppl.posterior.joint.posterior import JointPosterior, fitted_factors
from ppl.posterior.predict.local_problem import variational

# How many of the sampler's draws are held in turn: fewer once they would come to more than this many numbers.
MOST_HELD, FEWEST_HELD, MOST_NUMBERS = 200, 25, 2**23
DRAWS_FOR_EACH = 8


def _count(posterior: JointPosterior) -> int:
    return min(MOST_HELD, max(FEWEST_HELD, MOST_NUMBERS // posterior.factors[0].entries))


def at_each_draw(fitted: Problem, posterior: JointPosterior) -> Iterator[tuple[Problem, JointPosterior]]:
    """A variational problem and a carried posterior, as if a fit had put all its mass on one draw."""
    (part,), problem = posterior.factors, variational(fitted)
    blocks = [block for block in problem.analysis.blocks if {*block.variables} & {*part.names}]
    blanks = [block.prepare(fitted.data) for block in blocks]
    unread = {
        unknown.name: unknown.support.example(fitted.data.size(unknown.axes[-1].plate) if unknown.axes else 1)
        + np.zeros([fitted.data.size(axis.plate) for axis in unknown.axes])
        for block in blocks
        for unknown in block.unknowns
        if unknown.name not in part.names
    }
    for drawn in part.factor.stream(np.random.default_rng(0), _count(posterior), 1, part.names):
        values = unread | {name: draws[0] for name, draws in drawn.items()}
        points = (with_factor(block, blank.at(values)) for block, blank in zip(blocks, blanks, strict=True))
        parts = (replace(point, covered=part.covered, needed=part.needed).only(part.names) for point in points)
        yield problem, replace(posterior, factors=tuple(parts))


def pooled(
    posterior: JointPosterior, inferred: Iterator[tuple[Solution, JointPosterior]]
) -> tuple[Solution, JointPosterior]:
    """Joint draws of what was held and what is new, from what each held draw gave."""
    recorder, converged = None, True
    for seed, (solution, each) in enumerate(inferred):
        names = {name for part in each.factors for name in part.names}
        block = SampledGroup.of(posterior.graph, [name for name in posterior.graph.variables if name in names])
        recorder = recorder or Recorder(solution.problem, _count(posterior), DRAWS_FOR_EACH, block.unknowns)
        draws = sample(each, [(unknown.ref, unknown.axes) for unknown in block.unknowns], DRAWS_FOR_EACH, seed)
        states = [dict(zip(block.variables, values, strict=True)) for values in zip(*draws, strict=True)]
        recorder.add(states, [solution.history[-1]] * DRAWS_FOR_EACH)
        converged &= solution.converged
    assert recorder
    solution = replace(solution, history=(), converged=converged, sample=recorder.sample())
    return solution, replace(
        posterior, factors=tuple(replace(part, covered={}, needed={}) for part in fitted_factors(solution))
    )
