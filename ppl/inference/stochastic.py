"""Stochastic variational inference (Hoffman et al., 2013): natural-gradient steps on minibatches."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ppl.data.subsets import Subsets
from ppl.factors.adjusted import Adjusted, blended
from ppl.factors.base import Array, Natural, Score
from ppl.inference.ascent import FRESH_STEPS
from ppl.inference.options import Options
from ppl.inference.problem import Factors, Problem, Solution
from ppl.inference.run import Run, check_bound
from ppl.inference.start import Starter
from ppl.inference.start.centres import centres

# A pass has stalled when it gains less than this for each observation.
STALLED = 1e-4
# The start is found on this many members, or on a batch if that is more.
STARTING_MEMBERS = 4096
import os

P = lambda k, d: float(os.environ.get(k, d))


class Batches:
    """What all runs share: the batches' data, and local blocks with no state favoured."""

    def __init__(self, problem: Problem, batch_size: int | None) -> None:
        self.problem, self.batching = problem, problem.compiler.batching(problem.analysis)
        self.members = problem.data.size(self.batching.plate)
        self.count = (
            math.ceil(self.members / batch_size) if batch_size else self.batching.batches(problem.analysis.sizes)
        )
        self.held = frozenset(block.name for block in self.batching.shared)
        self._subsets = Subsets(problem.graph, problem.data.dataset, self.batching.plate, self.batching.owners)
        self._centres = centres(problem).of
        self._plan = problem.compiler.plan_of_step(problem.analysis, self.count)
        analysis, local = problem.analysis, self.batching.local
        in_tiles = {*self._plan.transient, *(b.name for s in self._plan.steps if s.alternates for b in s.local)}
        outside = [block for block in local if block.name not in in_tiles]
        is_coupled = any(analysis.reads_itself(a) or analysis.coupled(a, b) for a in outside for b in local)
        self._rounds = FRESH_STEPS if is_coupled else 1
        """How many sweeps solve the local blocks. Those that alternate inside a tile need only one."""

    def part(self, members: Array) -> tuple[Problem, dict[str, Array]]:
        dataset, rows = self._subsets.of(np.sort(members))
        labels = {**dataset.labels, self.batching.population: range(self.members)}
        return self.problem.on(replace(dataset, labels=labels)), rows

    def _solved(self, problem: Problem, rows: dict[str, Array], shared: Factors, rounds: int) -> Factors:
        q, problem.data.local_steps = dict(shared), int(P("LS", FRESH_STEPS))
        for block in self.batching.local:
            q[block.name] = block.prepare(problem.data)
            if block.name not in self._plan.transient:
                values = {name: self._subsets.taken(name, self._centres[name], rows) for name in block.variables}
                q[block.name] = q[block.name].at(values)
        for _ in range(rounds):
            q = dict(problem.sweep(q, self.held)[0])
        return q

    def step(self, members: Array, shared: Factors, adjust: Callable[[str, Natural], Natural]) -> Factors:
        """The shared factors after one step, whose estimates pass through `adjust`."""
        batch, rows = self.part(members)
        q = self._solved(batch, rows, shared, self._rounds - 1)
        q = batch.runner(self._plan)({**q, **{n: Adjusted.by(partial(adjust, n), q[n]) for n in shared}})
        return {name: q[name] for name in shared}

    def score(self, shared: Factors) -> Score:
        """The bound on all of the data, with the local blocks solved."""
        return self.problem.sweep(self._solved(self.problem, {}, shared, self._rounds - 1), self.held)[1]


class Averages:
    """The running natural parameters of the shared blocks."""

    def __init__(self, batches: Batches, start: Factors) -> None:
        self.batches, self.q = batches, {name: start[name] for name in sorted(batches.held)}
        self.steps, self.scale = 0, P("SC", 1.0)
        self._naturals: dict[str, Natural] = {}

    @property
    def rate(self) -> float:
        return min(1, self.scale / (self.steps + 1) ** P("KA", 0.5))

    def one_pass(self, rng: np.random.Generator) -> None:
        for members in np.array_split(rng.permutation(self.batches.members), self.batches.count):
            before, self.q = self.q, dict(self.batches.step(members, self.q, self._blend))
            self._naturals = {name: self.q[name].recentred(self._naturals[name], before[name]) for name in self.q}
            self.steps += 1

    def _blend(self, name: str, estimate: Natural) -> Natural:
        self._naturals[name] = blended(self._naturals.get(name), estimate, self.rate)
        return self._naturals[name]


def stochastic_runs(problem: Problem, options: Options) -> Run:
    batches = Batches(problem, options.batch_size)

    def run(rng: np.random.Generator) -> Iterator[Solution]:
        size = max(STARTING_MEMBERS, batches.members // batches.count)
        sample = problem if options.init is not None else batches.part(rng.permutation(batches.members)[:size])[0]
        averages, history = Averages(batches, Starter(sample, options).start(rng).q), list[float]()
        tolerance, converged = STALLED * problem.observations if options.tol is None else options.tol, False
        while not converged and len(history) < options.max_sweeps:
            averages.one_pass(rng)
            score = batches.score(averages.q)
            check_bound(score.bound)
            if history and score.bound - history[-1] < tolerance:
                converged = tolerance > 0 and averages.rate * batches.count <= 1
                averages.scale /= 4 if averages.rate * batches.count > 1 else 1
            history.append(score.bound)
            yield Solution(problem, score.q, tuple(history), converged)

    return run
