"""Where a fit starts. The start is part of the answer: prior means leave mixtures symmetric and products at zero.

Each rule is stated on terms and axes. Several starts are raced where that is cheap.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppl.distributions.constraints import SIMPLEX
from ppl.errors import ModelError
from ppl.inference.ascent import FRESH_STEPS, Ascent
from ppl.inference.options import Options
from ppl.inference.problem import Factors, Problem, Solution
from ppl.inference.start.base import JITTER, Draft, Ground, Rule
from ppl.inference.start.emptying import with_states_emptied
from ppl.inference.start.gaussians import Gaussians
from ppl.inference.start.moving import with_states_moved
from ppl.inference.start.racing import MOST_RACERS, race
from ppl.inference.start.selectors import Selectors
from ppl.inference.start.tables import Tables

RULES: tuple[type[Rule], ...] = (Selectors, Gaussians, Tables)
# What the racers' sweeps may cost between them.
RACE_FLOPS = 5e7


class Starter(Ground):
    def __init__(self, problem: Problem, options: Options) -> None:
        self.init = options.init
        super().__init__(
            problem, {} if self.init is None or isinstance(self.init, Solution) else self.init, options.seed
        )
        self.rules = [rule(self) for rule in RULES]
        self.racers = min(max(rule.racers for rule in self.rules), int(RACE_FLOPS / (1 + problem.analysis.flops)))

    def start(self, rng: np.random.Generator) -> Ascent:
        self.problem.data.local_steps = FRESH_STEPS
        if isinstance(self.init, Solution):
            return Ascent(self.problem, self._resumed(self.init, rng))
        if self.racers <= 1:
            return self._formed(Draft(rng))
        best = race(lambda attempt: self._formed(Draft(rng, attempt, is_alone=False)), self.racers)
        for selector in self.tied:
            best = with_states_emptied(self, best, selector)
            if self.racers >= MOST_RACERS:
                best = with_states_moved(self, best, selector, self._formed, rng)
        return Ascent(self.problem, best.q, self.held, best.fresh)

    def unswept(self, rng: np.random.Generator, jitter: float = JITTER) -> Factors:
        """A start for a method with steps of its own. Jittered tables come as they are: a sweep would harden them."""
        is_tables = all(u.is_selector or (u.support is SIMPLEX and not u.is_point) for u in self.unknowns)
        is_seeded = any(isinstance(rule, Selectors) and rule.features for rule in self.rules)
        if self.init is not None or not is_tables or is_seeded or 2 * self.problem.analysis.flops < RACE_FLOPS:
            return self.start(rng).q
        return self._placed(Draft(rng, jitter=jitter)).q

    def _placed(self, draft: Draft) -> Draft:
        draft.values, draft.waiting = dict(self.values.of), set(self.problem.plan.transient)
        for rule in self.rules:
            rule.place(draft)
        draft.values |= self.given | self.certain
        draft.q = self.points(draft.values)
        return draft

    def _formed(self, draft: Draft) -> Ascent:
        self._placed(draft)
        for rule in self.rules:
            rule.form(draft)
        return Ascent(self.problem, draft.q, self.held, self.unbiased())

    def _resumed(self, earlier: Solution, rng: np.random.Generator) -> Factors:
        """Blocks that are as they were go on from their factors. Any others are solved from those."""
        kept = {}
        for block in (block for block in self.blocks if block in earlier.problem.analysis.blocks):
            plates = {axis.plate for unknown in block.unknowns for axis in unknown.axes}
            now, then = self.problem.dataset.labels, earlier.problem.dataset.labels
            is_kept = block.name not in self.problem.plan.transient and earlier.factors[block.name].arrays
            if is_kept and all(np.array_equal(now.get(plate, ()), then.get(plate, ())) for plate in plates):
                kept[block.name] = replace(self.blanks[block.name], arrays=earlier.factors[block.name].arrays)
        if len(self.blocks) > 1 and not kept:
            raise ModelError("The fit given as `init=` has no block in common with this one. Give values by name.")
        return self.problem.sweep(self._placed(Draft(rng)).q | kept, frozenset(kept))[0]
