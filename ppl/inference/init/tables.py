"""Tables of probabilities that a selector picks among, and rates that share counts, start a little off centre."""

from __future__ import annotations

import numpy as np

from ppl.conjugacy.bounds.convex import SPLIT_COUNT
from ppl.distributions.constraints import SIMPLEX
from ppl.distributions.transforms import constrain, unconstrain
from ppl.inference.init.base import Candidate, InitContext, Rule, picks
from ppl.numerics.arrays import Array

# Sweeps in which tables form, and how often local blocks alternate in each.
SWEEPS, STEPS = 14, 2


class Tables(Rule):
    def __init__(self, context: InitContext) -> None:
        super().__init__(context)
        simplices = (unknown for unknown in context.unknowns if unknown.support is SIMPLEX)
        self.picked = {u.name for u in simplices if any(z.states and picks(z, u) for z in context.tied)}
        splits = (bound.names for bound in self.problem.analysis.bounds if bound.rule == SPLIT_COUNT)
        self.jittered = self.picked.union(*splits)

    def place(self, candidate: Candidate) -> None:
        for unknown in (unknown for unknown in self.context.unknowns if unknown.name in self.jittered):
            free = unconstrain(self.context.values.of[unknown.name], unknown.support)
            candidate.values[unknown.name] = constrain(candidate.rng.normal(free, candidate.jitter), unknown.support)
            candidate.favoured.add(unknown.name)

    def form(self, candidate: Candidate) -> None:
        """Under a sparse prior, exp E[log p] all but rules out an entry with a small count, and it never recovers.

        So while tables take shape from a random start, they stand at their means, which forgive.
        """
        context, fresh = self.context, self.context.unbiased()
        names = [u.name for u in context.unknowns if u.name in self.picked - context.given.keys() and not u.is_point]
        tables = [block for block in context.blocks if len(block.variables) == 1 and block.variables[0] in names]
        is_seeded = any(selector.name in candidate.favoured for selector in context.tied)
        means = dict(candidate.values)
        for left in reversed(range(SWEEPS if tables and (fresh or context.held) and not is_seeded else 0)):
            candidate.q = context.swept(candidate.q | fresh, context.held, local_steps=STEPS)
            for block in tables:
                (name,) = block.variables
                mean = candidate.q[block.name].marginal(name).mean()
                means[name] = _doubled(means[name], mean) if left else mean
                candidate.q[block.name] = candidate.q[block.name].at(means)


def _doubled(before: Array, after: Array) -> Array:
    """Twice the step, in logs."""
    table = after / np.maximum(before, 1e-150)
    table *= after
    table /= table.sum(-1, keepdims=True)
    return table
