"""The data a minibatch at a time, and the step that updates the shared blocks from one minibatch."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.blocks.base.factor import Natural, Score
from ppl.codegen.plan.sweep import Plan, plan_sweep
from ppl.codegen.runtime.updates import adjusting
from ppl.conjugacy.batches import Batching
from ppl.data.dataset import Dataset
from ppl.data.subsets import Subsets, with_population
from ppl.inference.cavi import FRESH_STEPS
from ppl.inference.init import Starter
from ppl.inference.init.centres import centres
from ppl.inference.options import Options
from ppl.inference.problem import Compiler, Factors, Problem
from ppl.numerics.arrays import Array

# The start is found on this many members, or on a batch if that is more.
STARTING_MEMBERS = 4096

Adjust = Callable[[str, Natural], Natural]


def plan_of_step(compiler: Compiler, batching: Batching, batches: int) -> Plan:
    """Return the plan of a sweep on one of so many batches. It does not take the ELBO."""

    def planned() -> Plan:
        plan = plan_sweep(batching.sampled(batches))
        steps = tuple(replace(step, scores=None) for step in plan.steps if step.local or step.shared)
        return replace(plan, steps=steps, elbo=[])

    return compiler.once((batching, batches), planned)


class Minibatch(NamedTuple):
    """The problem on some members of the data."""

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
        self.plan = plan = plan_of_step(problem.compiler, batching, self.count)
        in_tiles = {*plan.transient, *(block.name for step in plan.steps if step.alternates for block in step.local)}
        pairs = ((a, b) for a in batching.local if a.name not in in_tiles for b in batching.local)
        self._is_iterated = any(analysis.reads_itself(a) or analysis.coupled(a, b) for a, b in pairs)
        """Whether one sweep is too few to solve the local blocks."""

    @abstractmethod
    def everything(self) -> Minibatch: ...

    @abstractmethod
    def shuffled(self, rng: np.random.Generator) -> Iterator[Minibatch]:
        """One pass."""

    @abstractmethod
    def starter(self, rng: np.random.Generator) -> Starter: ...

    def step(self, batch: Minibatch, plan: Plan, shared: Factors, adjust: Adjust, local_steps: int) -> Factors:
        """The shared factors after one step, whose estimates of the natural parameters pass through `adjust`."""
        q = self._nearly_solved(batch, shared, local_steps)
        q = batch.problem.runner(plan)(q, adjusting(shared, adjust), local_steps)
        return {name: q[name] for name in shared}

    def score(self, shared: Factors) -> Score:
        """The ELBO on all of the data, with the local blocks solved."""
        whole = self.everything()
        q = self._nearly_solved(whole, shared, FRESH_STEPS)
        steps = whole.problem.compiler.plan(whole.problem.analysis, self.shared).steps
        if not self._is_iterated and any(step.scores == "before" for step in steps) and any(s.shared for s in steps):
            # The ELBO is taken before the local blocks are solved, so they need a sweep of their own.
            q = whole.problem.sweep(q, self.shared, local_steps=FRESH_STEPS)[0]
        return whole.problem.sweep(q, self.shared, local_steps=FRESH_STEPS)[1]

    def _nearly_solved(self, batch: Minibatch, shared: Factors, local_steps: int) -> Factors:
        """The factors from which one more sweep finishes the local blocks."""
        q: Factors = {**shared, **batch.local}
        for _ in range(local_steps - 1 if self._is_iterated else 0):
            q = batch.problem.sweep(q, self.shared, local_steps=local_steps)[0]
        return q


class DrawnBatches(Batches):
    """Batches of data in memory, drawn afresh in each pass."""

    def __init__(self, problem: Problem, options: Options) -> None:
        batching = problem.compiler.batching(problem.analysis)
        super().__init__(problem, batching, problem.data.size(batching.plate), options)
        self._subsets = Subsets(problem.graph, problem.data.dataset, batching.plate, batching.owners)
        self._centres = centres(problem).of

    def everything(self) -> Minibatch:
        return self._whole

    @cached_property
    def _whole(self) -> Minibatch:
        return self._batch(self.problem.data.dataset, {})

    def shuffled(self, rng: np.random.Generator) -> Iterator[Minibatch]:
        return map(self._of, np.array_split(rng.permutation(self.members), self.count))

    def starter(self, rng: np.random.Generator) -> Starter:
        if self.options.init is not None:
            return Starter(self.problem, self.options)
        sample = rng.permutation(self.members)[: max(STARTING_MEMBERS, self.members // self.count)]
        return Starter(self._of(sample).problem, self.options)

    def _of(self, members: Array) -> Minibatch:
        return self._batch(*self._subsets.of(np.sort(members)))

    def _batch(self, dataset: Dataset, rows: Mapping[str, Array]) -> Minibatch:
        problem = self.problem.on(with_population(dataset, self.batching.population, self.members))
        local = {block.name: block.prepare(problem.data) for block in self.batching.local}
        for block in (block for block in self.batching.local if block.name not in self.plan.transient):
            values = {name: self._subsets.taken(name, self._centres[name], rows) for name in block.variables}
            local[block.name] = local[block.name].at(values)
        return Minibatch(problem, local)
