"""Points for a posterior whose shape weights cannot follow, such as a funnel, by the sampler's Hamiltonian moves.

All the unknowns are then g, and the points are the states of short chains that start at the mean of the weighted ones.
"""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from ppl.blocks.base.factor import Improper
from ppl.blocks.base.sample import Sample
from ppl.conjugacy.method import Method
from ppl.errors import Error
from ppl.inference.draws.mixing import complaint
from ppl.inference.draws.record import Recorder
from ppl.inference.hamiltonian.scope import scope_of
from ppl.inference.hamiltonian.target import Target
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.mcmc.start import start_chains
from ppl.inference.options import Options
from ppl.inference.problem import Problem
from ppl.inference.refine.conditional import Values
from ppl.inference.run import running

DRAWING = Method("Hamiltonian moves", draws=True)
FULL, PILOT = Options(chains=2, warmup=300, draws=1000), Options(chains=1, warmup=150, draws=128)
# A draw takes about this many gradients, and the density of one row about this many nanoseconds.
GRADIENTS_A_DRAW, NANOSECONDS_OF_WORK = 64, 10


class HamiltonianMoves:
    """Short runs of the sampler, if its compiled move covers the whole model within a budget of work."""

    def __init__(self, problem: Problem, options: Options, budget: float) -> None:
        self._problem, self._budget, self._has_failed = problem, budget, False
        self._seed, self._threads = options.seed, options.threads

    @cached_property
    def _drawing(self) -> tuple[Problem, float] | None:
        """The problem as the sampler sees it, and the work of one draw."""
        choices = replace(self._problem.analysis.choices, method=DRAWING, governing=(), blocks=())
        with suppress(Error):
            if not (scope := scope_of((problem := self._problem.with_choices(choices)).analysis)).held:
                return problem, GRADIENTS_A_DRAW * Target(scope, problem.data).program.work / NANOSECONDS_OF_WORK
        return None

    def can_afford(self, options: Options = FULL) -> bool:
        length = options.chains * (options.warmup + options.draws)
        return not self._has_failed and self._drawing is not None and self._drawing[1] * length <= self._budget

    def points(self, start: Values) -> tuple[Sample, float] | None:
        """Return the points and how many independent draws they are worth, if they are affordable and have mixed."""
        sample = self._run(replace(FULL, init=start, seed=self._seed))
        if sample is None or complaint(sample, self._problem.analysis):
            self._has_failed = True
            return None
        sizes = np.concatenate([sample.diagnostics[name][1] for name in sample.variables])
        return sample, float(np.fmin.reduce(sizes, initial=sample.length * sample.chains))

    def pilot(self) -> Values | None:
        """A few rough draws of each unknown, draws first, which show where the posterior lies."""
        sample = self._run(replace(PILOT, seed=self._seed))
        return sample.draw(np.random.default_rng(self._seed), PILOT.draws) if sample else None

    def _run(self, options: Options) -> Sample | None:
        if not self._drawing or not self.can_afford(options):
            return None
        with suppress(Error, Improper), running(problem := self._drawing[0], self._threads):
            sampler = Sampler(start_chains(problem, options))
            recorder = Recorder(problem, options.draws, options.chains)
            deque(sampler.warm_up(options.warmup), 0)
            for batch in sampler.draws(options.draws):
                recorder.extend(*batch)
            return None if options.chains > 1 and sampler.complaint() else recorder.sample()
        return None
