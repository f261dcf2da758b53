"""A sweep of exact draws in every chain: one chain after another, or all at once along the batch axis."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.errors import ModelError, NotConjugateError
from ppl.inference.batch import BatchOfProblems
from ppl.inference.mcmc.chain import Chain, Stretch
from ppl.thresholds import thresholds

# A sweep that takes turns makes many small passes, so it may be this many times larger and still gain from a batch.
LARGER_WITH_TURNS = 20


class Sweeps:
    """The chains are swept one after another, which is as quick as any way once the arrays are large."""

    def __init__(self, chains: Sequence[Chain]) -> None:
        self.chains = chains

    def step(self) -> None:
        for chain in self.chains:
            chain.step()

    def present(self) -> Stretch:
        """Return the latest draw of each chain."""
        runs = [{name: np.asarray(value)[None] for name, value in chain.values().items()} for chain in self.chains]
        return Stretch(runs, np.array([[chain.log_joint for chain in self.chains]]))

    def hand_back(self) -> None:
        """Leave each of the `chains` at its latest draw."""


class BatchedSweeps(Sweeps):
    """The chains are the instances of one batch, so that a sweep of them all costs one pass of Python."""

    def __init__(self, chains: Sequence[Chain]) -> None:
        super().__init__(chains)
        one, starts = chains[0].problem, [chain.values() for chain in chains]
        self._batch = BatchOfProblems(one.compiler, one.dataset, len(chains), {}, one.analysis.choices)
        problem = self._batch.problem(len(chains), {})
        values = {name: np.stack([start[name] for start in starts]) for name in starts[0]}
        q = {block.name: block.prepare(problem.data).at(values) for block in problem.analysis.blocks}
        self.all = Chain(problem, q, [*chains[0].streams.seed, 5])
        """The one chain of the batch, whose every variable has the chains along its first axis."""

    def step(self) -> None:
        self.all.step()

    def present(self) -> Stretch:
        values = self.all.values()
        runs = [{name: value[n : n + 1] for name, value in values.items()} for n in range(len(self.chains))]
        return Stretch(runs, self._batch.elbos(self.all.problem, self.all.q)[None])

    def hand_back(self) -> None:
        values = self.all.values()
        for n, chain in enumerate(self.chains):
            chain.put({name: value[n] for name, value in values.items()})


def sweeps_of(chains: Sequence[Chain]) -> Sweeps:
    """Choose a batch for several chains of a small problem in which every block has an exact draw."""
    analysis = chains[0].problem.analysis
    takes_turns = any(factor.turns > 1 for factor in chains[0].q.values())
    is_small = analysis.flops <= thresholds.most_for_batch_of_chains * (LARGER_WITH_TURNS if takes_turns else 1)
    if len(chains) == 1 or not is_small or analysis.choices.method.collapses:
        return Sweeps(chains)
    try:
        batched = BatchedSweeps(chains)
    except (ModelError, NotConjugateError):  # A limit of size that one chain is within may refuse them all.
        return Sweeps(chains)
    return batched if all(block.is_conjugate for block in batched.all.problem.analysis.blocks) else Sweeps(chains)
