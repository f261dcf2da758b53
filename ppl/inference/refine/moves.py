"""Points for a posterior whose shape weights cannot follow, such as a funnel, by the sampler's Hamiltonian moves.

All the unknowns are then g, and the points are the states of short chains that start where the weights were highest.
"""

from __future__ import annotations

from collections import deque
from dataclasses import replace

import numpy as np

from ppl.blocks.base.block import volume
from ppl.blocks.base.factor import Improper
from ppl.blocks.base.sample import Sample
from ppl.errors import Error
from ppl.inference.draws.mixing import complaint
from ppl.inference.draws.record import Recorder
from ppl.inference.gibbs import GIBBS, start_chains
from ppl.inference.gibbs.sampler import Sampler
from ppl.inference.options import Options
from ppl.inference.problem import Problem
from ppl.inference.refine.conditional import Values
from ppl.inference.refine.routes import exact_joint
from ppl.numerics.kernels.lazy import expecting

FULL, PILOT = Options(chains=2, warmup=300, draws=1000), Options(chains=1, warmup=150, draws=128)
# One draw takes about this many evaluations of the density of each row.
WORK_OF_DRAW = 40


def moved(problem: Problem, start: Values, seed: int, budget: float) -> tuple[Sample, float] | None:
    """Return the points and how many independent draws they are worth, if they are affordable and have mixed."""
    sample = _run(problem, replace(FULL, init=start, seed=seed), budget)
    if sample is None or complaint(sample, problem.analysis):
        return None
    sizes = np.concatenate([sample.diagnostics[name][1] for name in sample.variables])
    return sample, float(np.fmin.reduce(sizes, initial=sample.length * sample.chains))


def pilot_draws(problem: Problem, seed: int, budget: float) -> Values | None:
    """A few rough draws of each unknown, draws first, which show where the posterior lies."""
    sample = _run(problem, replace(PILOT, seed=seed), budget)
    return sample and sample.draw(np.random.default_rng(seed), PILOT.draws)


def _run(problem: Problem, options: Options, budget: float) -> Sample | None:
    """The draws, unless they would cost too much, or the sampler cannot take this model or complains of it."""
    analysis, length = problem.analysis, options.chains * (options.warmup + options.draws)
    rows = max(volume(term.summed, analysis.sizes) for terms in exact_joint(problem).terms.values() for term in terms)
    if WORK_OF_DRAW * rows * length > budget:
        return None
    try:
        drawing = problem.with_choices(replace(analysis.choices, method=GIBBS.method, governing=(), blocks=()))
        with expecting(length):
            sampler, recorder = (
                Sampler(start_chains(drawing, options)),
                Recorder(drawing, options.draws, options.chains),
            )
            deque(sampler.warm_up(options.warmup), 0)
            for batch in sampler.draws(options.draws):
                recorder.extend(*batch)
    except (Error, Improper):
        return None
    return None if options.chains > 1 and sampler.complaint() else recorder.sample()
