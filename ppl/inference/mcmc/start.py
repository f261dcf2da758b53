"""The first state of each Markov chain: a start of its own, or a draw from an earlier fit."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.errors import ModelError
from ppl.inference.collapsed.counting import Counting
from ppl.inference.init import Starter
from ppl.inference.mcmc.chain import Chain, require_samplable
from ppl.inference.mcmc.collapsed import CollapsedChain
from ppl.inference.options import Options
from ppl.inference.problem import Problem, Solution


def start_chains(problem: Problem, options: Options) -> list[Chain]:
    earlier = options.init if isinstance(options.init, Solution) else None
    starter, seeds = Starter(problem, options), [(options.seed, number) for number in range(options.chains)]
    require_samplable(problem, starter.context.blanks)
    chains = [_resumed(earlier, starter, seed) if earlier else Chain.started(starter, seed) for seed in seeds]
    if not problem.analysis.choices.method.collapses:
        return chains
    counting = Counting(problem, chains[0].q)
    return [CollapsedChain(counting, chain.q, seed) for chain, seed in zip(chains, seeds, strict=True)]


def _resumed(earlier: Solution, starter: Starter, seed: Sequence[int]) -> Chain:
    """A chain that starts at a draw from a fit by any method."""
    problem, rng = starter.problem, np.random.default_rng([*seed, 3])
    factors = [earlier.sample] if earlier.sample else earlier.problem.completed(earlier.factors).values()
    values = {name: draws[0] for factor in factors for name, draws in factor.draw(rng, 1).items()}
    for name, unknown in problem.analysis.joint.unknowns.items():
        if name not in values or values[name].shape != starter.context.values.shape(unknown):
            raise ModelError(f"The fit given as `init=` has no {name!r} of this shape. Give values by name.")
    return Chain(problem, {name: blank.at(values) for name, blank in starter.context.blanks.items()}, seed)
