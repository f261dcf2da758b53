"""Stochastic variational inference (Hoffman et al., 2013): natural-gradient steps on minibatches."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.blocks.base.factor import Natural, Score
from ppl.codegen.plan.sweep import Plan
from ppl.codegen.runtime.updates import adjusting
from ppl.conjugacy.batches import Batching
from ppl.data.dataset import Dataset
from ppl.data.subsets import Subsets
from ppl.inference.cavi import FRESH_STEPS
from ppl.inference.damping import blended
from ppl.inference.init import Starter
from ppl.inference.init.centres import centres
from ppl.inference.journal import State
from ppl.inference.options import Options
from ppl.inference.problem import Factors, Problem, Solution
from ppl.inference.run import Run, ascents, check_bound, until_done
from ppl.numerics.arrays import Array

# A pass has stalled when it gains less than this for each observation, plus this for each shared number.
STALLED_OBSERVATION, STALLED_PARAMETER = 1e-4, 1e-3
# The start is found on this many members, or on a batch if that is more.
STARTING_MEMBERS = 4096
# The estimate from all of the data, with which the running average opens, counts as this many steps.
OPENING_STEPS = 8
SHRINKING = 4

Adjust = Callable[[str, Natural], Natural]


class Batch(NamedTuple):
    problem: Problem
    local: Factors
    """Where its own blocks start, with no state favoured."""


class Batches(ABC):
    """The data a batch at a time. Local blocks are never kept: each batch solves its own."""

    def __init__(self, problem: Problem, batching: Batching, members: int, options: Options) -> None:
        self.problem, self.batching, self.members, self.options = problem, batching, members, options
        analysis, size = problem.analysis, options.batch_size
        self.count = math.ceil(members / size) if size else batching.batches(analysis.sizes)
        self.shared = frozenset(block.name for block in batching.shared)
        self.plan = plan = problem.compiler.plan_of_step(batching, self.count)
        in_tiles = {*plan.transient, *(block.name for step in plan.steps if step.alternates for block in step.local)}
        pairs = ((a, b) for a in batching.local if a.name not in in_tiles for b in batching.local)
        self._is_iterated = any(analysis.reads_itself(a) or analysis.coupled(a, b) for a, b in pairs)
        """Whether one sweep is too few to solve the local blocks."""

    @abstractmethod
    def everything(self) -> Batch: ...

    @abstractmethod
    def shuffled(self, rng: np.random.Generator) -> Iterator[Batch]:
        """One pass."""

    @abstractmethod
    def starter(self, rng: np.random.Generator) -> Starter: ...

    def step(self, batch: Batch, plan: Plan, shared: Factors, adjust: Adjust, local_steps: int) -> Factors:
        """The shared factors after one step, whose estimates of the natural parameters pass through `adjust`."""
        q = self._nearly_solved(batch, shared, local_steps)
        q = batch.problem.runner(plan)(q, adjusting(shared, adjust), local_steps)
        return {name: q[name] for name in shared}

    def score(self, shared: Factors) -> Score:
        """The bound on all of the data, with the local blocks solved."""
        whole = self.everything()
        q = self._nearly_solved(whole, shared, FRESH_STEPS)
        steps = whole.problem.compiler.plan(whole.problem.analysis, self.shared).steps
        if not self._is_iterated and any(step.scores == "before" for step in steps) and any(s.shared for s in steps):
            q = whole.problem.sweep(q, self.shared, local_steps=FRESH_STEPS)[
                0
            ]  # the bound is taken before those blocks are solved
        return whole.problem.sweep(q, self.shared, local_steps=FRESH_STEPS)[1]

    def _nearly_solved(self, batch: Batch, shared: Factors, local_steps: int) -> Factors:
        """One more sweep finishes the local blocks."""
        q: Factors = {**shared, **batch.local}
        for _ in range(local_steps - 1 if self._is_iterated else 0):
            q = batch.problem.sweep(q, self.shared, local_steps=local_steps)[0]
        return q


class DrawnBatches(Batches):
    """Of data in memory, drawn afresh in each pass."""

    def __init__(self, problem: Problem, options: Options) -> None:
        batching = problem.compiler.batching(problem.analysis)
        super().__init__(problem, batching, problem.data.size(batching.plate), options)
        self._subsets = Subsets(problem.graph, problem.data.dataset, batching.plate, batching.owners)
        self._centres = centres(problem).of

    def everything(self) -> Batch:
        return self._whole

    @cached_property
    def _whole(self) -> Batch:
        return self._batch(self.problem.data.dataset, {})

    def shuffled(self, rng: np.random.Generator) -> Iterator[Batch]:
        return map(self._of, np.array_split(rng.permutation(self.members), self.count))

    def starter(self, rng: np.random.Generator) -> Starter:
        if self.options.init is not None:
            return Starter(self.problem, self.options)
        sample = rng.permutation(self.members)[: max(STARTING_MEMBERS, self.members // self.count)]
        return Starter(self._of(sample).problem, self.options)

    def _of(self, members: Array) -> Batch:
        return self._batch(*self._subsets.of(np.sort(members)))

    def _batch(self, dataset: Dataset, rows: Mapping[str, Array]) -> Batch:
        labels = {**dataset.labels, self.batching.population: range(self.members)}
        problem = self.problem.on(replace(dataset, labels=labels))
        local = {block.name: block.prepare(problem.data) for block in self.batching.local}
        for block in (block for block in self.batching.local if block.name not in self.plan.transient):
            values = {name: self._subsets.taken(name, self._centres[name], rows) for name in block.variables}
            local[block.name] = local[block.name].at(values)
        return Batch(problem, local)


class Average:
    """The shared factors, whose natural parameters are a running average of the batches' estimates.

    It opens with an estimate from all of the data. From one batch, whatever that batch lacked would be ruled out so
    firmly that no later one could bring it back.
    """

    def __init__(self, batches: Batches, start: Factors) -> None:
        self.batches, self.q = batches, {name: start[name] for name in sorted(batches.shared)}
        self._naturals: dict[str, Natural] = {}
        self._steps, self._scale = OPENING_STEPS, 1.0
        self._most = 2 * max(batches.problem.observations / batches.batching.parameters, 1.5) / batches.count
        """The average must span enough data for all of the shared numbers."""

    def opened(self, local_steps: int) -> Average:
        batches = self.batches
        self._step(batches.everything(), batches.problem.compiler.plan_of_step(batches.batching, 1), 1.0, local_steps)
        return self

    def state(self) -> State:
        return {"q": self.batches.problem.packed(self.q), "rest": [self._naturals, self._steps, self._scale]}

    @staticmethod
    def at(batches: Batches, state: State) -> Average:
        average = Average(batches, batches.problem.unpacked(state["q"]))
        average._naturals, average._steps, average._scale = state["rest"]
        return average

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
        for batch in self.batches.shuffled(rng):
            self._step(batch, self.batches.plan, self.rate)
            self._steps += 1

    def _step(self, batch: Batch, plan: Plan, rate: float, local_steps: int = FRESH_STEPS) -> None:
        def blend(name: str, estimate: Natural) -> Natural:
            self._naturals[name] = blended(self._naturals.get(name), estimate, rate)
            return self._naturals[name]

        before, self.q = self.q, dict(self.batches.step(batch, plan, self.q, blend, local_steps))
        self._naturals = {name: self.q[name].recentred(self._naturals[name], before[name]) for name in self.q}


def stochastic_runs(problem: Problem, options: Options) -> Run:
    return runs_on(DrawnBatches(problem, options), ascents)


def runs_on(batches: Batches, ordinary: Callable[[Problem, Options], Run]) -> Run:
    """One batch has no noise to average away, so it takes the `ordinary` ascent."""
    if batches.count == 1:
        return ordinary(batches.problem, batches.options)

    def run(rng: np.random.Generator) -> Iterator[Solution]:
        passes = _Passes(batches, rng)
        return until_done(passes.step, passes.so_far, passes.state, batches.options)

    return run


class _Passes:
    """One run. A sweep is a pass over the data in random batches, and then one more for the bound."""

    def __init__(self, batches: Batches, rng: np.random.Generator) -> None:
        problem, options, self.batches, self.rng = batches.problem, batches.options, batches, rng
        self.stalled = STALLED_OBSERVATION * problem.observations + STALLED_PARAMETER * batches.batching.parameters
        self.tolerance = self.stalled if options.tol is None else options.tol
        if state := options.journal and options.journal.resumed():
            self.average, rng.bit_generator.state = Average.at(batches, state["average"]), state["rng"]
            self.history, self.converged = list[float](state["history"]), state["converged"]
            self.q = batches.score(self.average.q).q
        else:
            # Local blocks that settled on the start's noise would hand it on as if it were evidence.
            local_steps = 1 if options.init is None else FRESH_STEPS
            self.average = Average(batches, batches.starter(rng).unswept(rng)).opened(local_steps)
            self.history, self.converged, self.q = [], False, {}

    def step(self) -> None:
        self.average.one_pass(self.rng)
        bound, self.q = self.batches.score(self.average.q)
        check_bound(bound)
        if self.history and bound - self.history[-1] < (self.tolerance or self.stalled):
            self.converged = self.tolerance > 0 and self.average.is_quiet
            self.average.quieten()
        self.history.append(bound)

    def so_far(self) -> Solution:
        return Solution(self.batches.problem, self.q, tuple(self.history), self.converged)

    def state(self) -> State:
        own = {"rng": self.rng.bit_generator.state, "history": self.history, "converged": self.converged}
        return {"average": self.average.state(), **own}
