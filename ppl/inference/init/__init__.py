"""Where a fit starts. The start is part of the answer: prior means leave mixtures symmetric and products at zero.

Each rule is stated on terms and axes. Several starts are raced where that is cheap.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppl.distributions.constraints import SIMPLEX
from ppl.errors import ModelError
from ppl.inference.cavi import FRESH_STEPS, CoordinateAscent
from ppl.inference.init.base import JITTER, Candidate, InitContext, Rule
from ppl.inference.init.emptying import with_states_emptied
from ppl.inference.init.gaussians import Gaussians
from ppl.inference.init.moving import with_states_moved
from ppl.inference.init.racing import MOST_RACERS, race
from ppl.inference.init.selectors import Selectors
from ppl.inference.init.tables import Tables
from ppl.inference.options import Options
from ppl.inference.problem import Factors, Problem, Solution

RULES: tuple[type[Rule], ...] = (Selectors, Gaussians, Tables)
# What the racers' sweeps may cost between them.
RACE_FLOPS = 5e7


class Starter(InitContext):
    def __init__(self, problem: Problem, options: Options) -> None:
        self.init = options.init
        super().__init__(
            problem, {} if self.init is None or isinstance(self.init, Solution) else self.init, options.seed
        )
        self.rules = [rule(self) for rule in RULES]
        self.racers = min(max(rule.racers for rule in self.rules), int(RACE_FLOPS / (1 + problem.analysis.flops)))

    def start(self, rng: np.random.Generator) -> CoordinateAscent:
        if isinstance(self.init, Solution):
            return CoordinateAscent(self.problem, self._resumed(self.init, rng))
        if self.racers <= 1:
            return self._formed(Candidate(rng))
        best = race(lambda attempt: self._formed(Candidate(rng, attempt, is_alone=False)), self.racers)
        for selector in self.tied:
            best = with_states_emptied(self, best, selector)
            if self.racers >= MOST_RACERS:
                best = with_states_moved(self, best, selector, self._formed, rng)
        return CoordinateAscent(self.problem, best.q, self.held, best.fresh)

    def unswept(self, rng: np.random.Generator, jitter: float = JITTER) -> Factors:
        """A start for a method with steps of its own. Jittered tables come as they are: a sweep would harden them."""
        is_tables = all(u.is_selector or (u.support is SIMPLEX and not u.is_point) for u in self.unknowns)
        is_seeded = any(isinstance(rule, Selectors) and rule.features for rule in self.rules)
        if self.init is not None or not is_tables or is_seeded or 2 * self.problem.analysis.flops < RACE_FLOPS:
            return self.start(rng).q
        return self._placed(Candidate(rng, jitter=jitter)).q

    def _placed(self, candidate: Candidate) -> Candidate:
        candidate.values, candidate.waiting = dict(self.values.of), set(self.problem.plan.transient)
        for rule in self.rules:
            rule.place(candidate)
        candidate.values |= self.given | self.certain
        candidate.q = self.points(candidate.values)
        return candidate

    def _formed(self, candidate: Candidate) -> CoordinateAscent:
        self._placed(candidate)
        for rule in self.rules:
            rule.form(candidate)
        return CoordinateAscent(self.problem, candidate.q, self.held, self.unbiased())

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
        return self.problem.sweep(self._placed(Candidate(rng)).q | kept, frozenset(kept), local_steps=FRESH_STEPS)[0]
