"""Tables of probabilities that a selector picks among, and rates that share counts, start a little off centre."""

from __future__ import annotations

import numpy as np

from ppl.conjugacy.bounds.convex import SPLIT_COUNT
from ppl.distributions.constraints import SIMPLEX
from ppl.distributions.transforms import constrain, unconstrain
from ppl.factors.base import Array
from ppl.inference.ascent import FRESH_STEPS
from ppl.inference.start.base import Draft, Ground, Rule, picks

# Sweeps in which tables form, and how often local blocks alternate in each.
SWEEPS, STEPS = 14, 2


class Tables(Rule):
    def __init__(self, ground: Ground) -> None:
        super().__init__(ground)
        simplices = (unknown for unknown in ground.unknowns if unknown.support is SIMPLEX)
        self.picked = {u.name for u in simplices if any(z.states and picks(z, u) for z in ground.tied)}
        splits = (bound.names for bound in self.problem.analysis.bounds if bound.rule == SPLIT_COUNT)
        self.jittered = self.picked.union(*splits)

    def place(self, draft: Draft) -> None:
        for unknown in (unknown for unknown in self.ground.unknowns if unknown.name in self.jittered):
            free = unconstrain(self.ground.values.of[unknown.name], unknown.support)
            draft.values[unknown.name] = constrain(draft.rng.normal(free, draft.jitter), unknown.support)
            draft.favoured.add(unknown.name)

    def form(self, draft: Draft) -> None:
        """Under a sparse prior, exp E[log p] all but rules out an entry with a small count, and it never recovers.

        So while tables take shape from a random start, they stand at their means, which forgive.
        """
        ground, fresh = self.ground, self.ground.unbiased()
        names = [u.name for u in ground.unknowns if u.name in self.picked - ground.given.keys() and not u.is_point]
        tables = [block for block in ground.blocks if len(block.variables) == 1 and block.variables[0] in names]
        is_seeded = any(selector.name in draft.favoured for selector in ground.tied)
        means, self.problem.data.local_steps = dict(draft.values), STEPS
        for left in reversed(range(SWEEPS if tables and (fresh or ground.held) and not is_seeded else 0)):
            draft.q = ground.swept(draft.q | fresh, ground.held)
            for block in tables:
                (name,) = block.variables
                mean = draft.q[block.name].marginal(name).mean()
                means[name] = _doubled(means[name], mean) if left else mean
                draft.q[block.name] = draft.q[block.name].at(means)
        self.problem.data.local_steps = FRESH_STEPS


def _doubled(before: Array, after: Array) -> Array:
    """Twice the step, in logs."""
    table = after / np.maximum(before, 1e-150)
    table *= after
    table /= table.sum(-1, keepdims=True)
    return table
