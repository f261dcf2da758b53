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

# A pass has stalled when it gains less than this for each observation, plus this for each shared number.
STALLED_OBSERVATION, STALLED_PARAMETER = 1e-4, 1e-3
# The start is found on this many members, or on a batch if that is more.
STARTING_MEMBERS = 4096
# The estimate from all of the data, with which the running average opens, counts as this many steps.
OPENING_STEPS = 8
SHRINKING = 4

Rows = dict[str, Array]
Adjust = Callable[[str, Natural], Natural]


class Batches:
    """The data a batch at a time. Local blocks are never kept: each batch solves its own, with no state favoured."""

    def __init__(self, problem: Problem, batch_size: int | None) -> None:
        analysis, self.problem, self.batching = problem.analysis, problem, problem.compiler.batching(problem.analysis)
        self.members = problem.data.size(self.batching.plate)
        self.count = math.ceil(self.members / batch_size) if batch_size else self.batching.batches(analysis.sizes)
        self.shared = frozenset(block.name for block in self.batching.shared)
        self._subsets = Subsets(problem.graph, problem.data.dataset, self.batching.plate, self.batching.owners)
        self._centres = centres(problem).of
        plan, local = problem.compiler.plan_of_step(analysis, self.count), self.batching.local
        self._transient = plan.transient
        in_tiles = {*plan.transient, *(block.name for step in plan.steps if step.alternates for block in step.local)}
        outside = (block for block in local if block.name not in in_tiles)
        self._is_iterated = any(analysis.reads_itself(a) or analysis.coupled(a, b) for a in outside for b in local)
        """Whether one sweep is too few to solve the local blocks."""

    def part(self, members: Array | None) -> tuple[Problem, Rows]:
        """The problem of these members, or of all of them, and where its rows are in the whole."""
        dataset, rows = (self.problem.data.dataset, {}) if members is None else self._subsets.of(np.sort(members))
        labels = {**dataset.labels, self.batching.population: range(self.members)}
        return self.problem.on(replace(dataset, labels=labels)), rows

    def step(self, members: Array | None, shared: Factors, adjust: Adjust, local_steps: int = FRESH_STEPS) -> Factors:
        """The shared factors after one step, whose estimates of the natural parameters pass through `adjust`."""
        batch, rows = self.part(members)
        plan = batch.compiler.plan_of_step(batch.analysis, 1 if members is None else self.count)
        q = self._nearly_solved(batch, rows, shared, local_steps)
        q = batch.runner(plan)({**q, **{name: Adjusted.by(partial(adjust, name), q[name]) for name in shared}})
        return {name: q[name] for name in shared}

    def score(self, shared: Factors) -> Score:
        """The bound on all of the data, with the local blocks solved."""
        return self.problem.sweep(self._nearly_solved(self.problem, {}, shared, FRESH_STEPS), self.shared)[1]

    def _nearly_solved(self, problem: Problem, rows: Rows, shared: Factors, local_steps: int) -> Factors:
        """One more sweep finishes the local blocks."""
        q, problem.data.local_steps = dict(shared), local_steps
        for block in self.batching.local:
            q[block.name] = block.prepare(problem.data)
            if block.name not in self._transient:
                values = {name: self._subsets.taken(name, self._centres[name], rows) for name in block.variables}
                q[block.name] = q[block.name].at(values)
        for _ in range(local_steps - 1 if self._is_iterated else 0):
            q = dict(problem.sweep(q, self.shared)[0])
        return q


class Average:
    """The shared factors, whose natural parameters are a running average of the batches' estimates.

    It opens with an estimate from all of the data. From one batch, whatever that batch lacked would be ruled out so
    firmly that no later one could bring it back.
    """

    def __init__(self, batches: Batches, start: Factors, local_steps: int) -> None:
        self.batches, self.q = batches, {name: start[name] for name in sorted(batches.shared)}
        self._naturals: dict[str, Natural] = {}
        self._step(None, 1.0, local_steps)
        self._steps, self._scale = OPENING_STEPS, 1.0
        self._most = 2 * max(batches.problem.observations / batches.batching.parameters, 1.5) / batches.count
        """The average must span enough data for all of the shared numbers."""

    @property
    def rate(self) -> float:
        """The share of the way that the next step goes."""
        return 1.0 if self.batches.count == 1 else self._scale * min(self._most, self._steps**-0.5)

    @property
    def is_quiet(self) -> bool:
        """Whether it spans a whole pass, so that its noise is below the posterior's own spread."""
        return self.rate * self.batches.count <= 1

    def quieten(self) -> None:
        self._scale /= min(SHRINKING, max(self.rate * self.batches.count, 1.0))

    def one_pass(self, rng: np.random.Generator) -> None:
        for members in np.array_split(rng.permutation(self.batches.members), self.batches.count):
            self._step(members, self.rate)
            self._steps += 1

    def _step(self, members: Array | None, rate: float, local_steps: int = FRESH_STEPS) -> None:
        def blend(name: str, estimate: Natural) -> Natural:
            self._naturals[name] = blended(self._naturals.get(name), estimate, rate)
            return self._naturals[name]

        before, self.q = self.q, dict(self.batches.step(members, self.q, blend, local_steps))
        self._naturals = {name: self.q[name].recentred(self._naturals[name], before[name]) for name in self.q}


def stochastic_runs(problem: Problem, options: Options) -> Run:
    """A sweep is a pass over the data in random batches, and then one more for the bound."""
    batches = Batches(problem, options.batch_size)
    stalled = STALLED_OBSERVATION * problem.observations + STALLED_PARAMETER * batches.batching.parameters
    tolerance = stalled if options.tol is None else options.tol

    def started(rng: np.random.Generator) -> Average:
        if options.init is not None:
            return Average(batches, Starter(problem, options).start(rng).q, FRESH_STEPS)
        sample = rng.permutation(batches.members)[: max(STARTING_MEMBERS, batches.members // batches.count)]
        # Local blocks that settled on the start's noise would hand it on as if it were evidence.
        return Average(batches, Starter(batches.part(sample)[0], options).unswept(rng), local_steps=1)

    def run(rng: np.random.Generator) -> Iterator[Solution]:
        average, history, converged = started(rng), list[float](), False
        while not converged and len(history) < options.max_sweeps:
            average.one_pass(rng)
            score = batches.score(average.q)
            check_bound(score.bound)
            if history and score.bound - history[-1] < (tolerance or stalled):
                converged = tolerance > 0 and average.is_quiet
                average.quieten()
            history.append(score.bound)
            yield Solution(problem, score.q, tuple(history), converged)

    return run
