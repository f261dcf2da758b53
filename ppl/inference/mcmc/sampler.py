"""All the chains of a fit: exact draws of conjugate blocks, and a Hamiltonian move wherever those are not enough."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from ppl.errors import DataError, listed
from ppl.inference.hamiltonian.adaptation import Adaptation
from ppl.inference.hamiltonian.nuts import NoUTurnChain, PathPlan
from ppl.inference.hamiltonian.scope import MoveScope, scope_of
from ppl.inference.hamiltonian.target import Records, Target, Watched
from ppl.inference.mcmc.chain import Chain, Stretch
from ppl.inference.mcmc.marginal import MarginalSampler, paths_to_integrate
from ppl.inference.mcmc.sweeping import Sweeps, sweeps_of
from ppl.numerics.arrays import Array

# A conjugate model is tried with exact draws alone, for this share of a warm-up that is at least so long,
# and up to so many times.
TRIAL, SHORTEST_TRIED, MOST_TRIALS = 0.1, 200, 5
# The exact draws are too slow if some variable's autocorrelation at lag 1 is above this.
SLOW = 0.55
# A higher share of diverging paths than this shows a region that the chains cannot enter.
MOST_DIVERGENT = 0.05


class Sampler:
    """Several chains, which warm up and draw side by side."""

    def __init__(self, chains: Sequence[Chain]) -> None:
        self.chains, self.problem = chains, chains[0].problem
        self.adaptation: Adaptation | None = None
        self.marginal: MarginalSampler | None = None

    @cached_property
    def _sweeps(self) -> Sweeps:
        return sweeps_of(self.chains)

    def warm_up(self, length: int) -> Iterator[int]:
        """Take and drop so many draws, and yield how many each batch had."""
        scope = scope_of(self.problem.analysis)
        if length >= SHORTEST_TRIED and (paths := paths_to_integrate(self.problem)):
            yield from self._tuned(scope, tried := round(TRIAL * length))
            length, self.marginal = length - tried, MarginalSampler.of(self.chains, paths)
        if self.marginal:
            self.adaptation = None
            self.marginal.warm_up()
            yield length
        else:
            yield from self._tuned(scope, length)

    def _tuned(self, scope: MoveScope, length: int) -> Iterator[int]:
        """Warm up by sweeps, and by a Hamiltonian move if one is needed."""
        analysis = self.problem.analysis
        is_needed = not all(block.is_conjugate for block in analysis.blocks)
        if not is_needed and not scope.held and len(analysis.blocks) > 1 and length >= SHORTEST_TRIED:
            trial, stage = list[list[dict[str, Array]]](), round(TRIAL * length)
            # Chains may start where they mix well, such as the mouth of a funnel, so they are judged several times.
            while not is_needed and len(trial) < MOST_TRIALS * stage:
                for batch in self.draws(stage):
                    trial.append([{unknown.name: run[unknown.name] for unknown in scope.moving} for run in batch.runs])
                    yield 1
                is_needed = _are_slow(trial[len(trial) // 5 :])
            length -= len(trial)
        if is_needed:
            self.adaptation = self._adaptation(scope)
            yield from self.adaptation.warm_up(length)
            self.adaptation.forget()
            for chain, nuts in zip(self.chains, self.adaptation.chains if not scope.held else (), strict=False):
                chain.put({name: draws[0] for name, draws in nuts.target.values(nuts.here()).items()})
            return
        for _ in range(length):
            self._sweeps.step()
            yield 1
        self._sweeps.hand_back()

    def complaint(self) -> str | None:
        """Return what the Hamiltonian moves show to be wrong, if anything."""
        if (adapted := self.adaptation) is None or adapted.divergent_share <= MOST_DIVERGENT:
            return None
        return (
            f"{adapted.divergent_share:.0%} of the Hamiltonian moves of {listed(adapted.target.inputs)} "
            "diverged, so the draws may miss a narrow part of the posterior. Raise `warmup=`, or narrow a prior."
        )

    def _adaptation(self, scope: MoveScope) -> Adaptation:
        target = Target(scope, self.problem.data)
        nuts_chains = [(_Interleaved if scope.held else _Alone)(target, chain) for chain in self.chains]
        if not all(nuts.find_start() for nuts in nuts_chains):
            raise DataError(
                f"The sampler found no values of {listed(target.inputs)} at which the data is possible. Check the "
                "bounds in the model, or give values with `init=`."
            )
        # A sweep may need the threads for itself.
        return Adaptation(nuts_chains, map if scope.held else self.problem.data.map)

    def draws(self, count: int, most: float = math.inf) -> Iterator[Stretch]:
        """Yield so many draws of each chain, at `most` so many at a time."""
        if self.marginal:
            yield from self.marginal.draws(count, most)
            return
        if self.adaptation is None:
            for _ in range(count):
                self._sweeps.step()
                yield self._sweeps.present()
            self._sweeps.hand_back()
            return
        target, is_alone = self.adaptation.target, not self.adaptation.target.scope.held
        for records in self.adaptation.batches(count, self.adaptation.plan, most=most if is_alone else 1):
            if not is_alone:
                yield Sweeps(self.chains).present()
                continue
            runs = []
            for chain, table in zip(self.chains, records.table, strict=True):
                own = Records(records.columns, table)
                runs.append(target.values(own) | target.selectors(own, chain.rng))
                chain.put({name: draws[-1] for name, draws in runs[-1].items()})
            yield Stretch(runs, records[Watched.LOG_JOINT][..., 0].T)


class _Alone(NoUTurnChain):
    """A NUTS chain that starts where a chain stands, and needs no sweeps."""

    def __init__(self, target: Target, chain: Chain) -> None:
        super().__init__(target, np.random.default_rng([*chain.streams.seed, 4]))
        self.chain = chain
        self.place(chain.values(), chain.q)


class _Interleaved(_Alone):
    """A NUTS chain that draws every conjugate block after each move."""

    def advance(self, count: int, plan: PathPlan, gains: Array) -> Records:
        chain, tables = self.chain, []
        for own in gains.reshape(count, -1):
            records = self.move(1, plan, own)
            chain.put({name: draws[0] for name, draws in self.target.values(records).items()})
            chain.step()
            self.place(chain.values(), chain.q)
            tables.append(records.table)
        return Records(self.target.columns, np.vstack(tables))


def _are_slow(trial: Sequence[Sequence[Mapping[str, Array]]]) -> bool:
    """Judge draws x chains of values by their ranks, which heavy tails do not upset. Entries are pooled."""
    for name in trial[0][0]:
        draws = np.array([[run[name].ravel() for run in runs] for runs in trial])
        ranks = draws.reshape(len(trial) * len(trial[0]), -1).argsort(0).argsort(0).reshape(draws.shape)
        ranks = ranks - ranks.mean()
        if ranks.size and np.mean(ranks[1:] * ranks[:-1]) > SLOW * np.mean(ranks**2):
            return True
    return False
