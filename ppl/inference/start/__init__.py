"""Where a fit starts. The start is part of the answer: prior means leave mixtures symmetric and products at zero.

Each rule is stated on terms and axes. Several starts are raced for a few sweeps where that is cheap.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ppl.conjugacy.block import Block
from ppl.conjugacy.expand import Unknown
from ppl.conjugacy.kinds.enumerated import states_of
from ppl.data.bind import bind_value
from ppl.distributions.constraints import SIMPLEX
from ppl.errors import ModelError
from ppl.factors.base import Array, Factor
from ppl.factors.pinned import Pinned
from ppl.inference.ascent import FRESH_STEPS, Ascent
from ppl.inference.options import Options
from ppl.inference.problem import Factors, Problem, Solution
from ppl.inference.start.centres import centres
from ppl.inference.start.scales import Scales
from ppl.inference.start.seeding import features, known_reads, seeded

# Sweeps for which precisions are held while products form, and for which each racing start runs.
FORMING_SWEEPS, RACE_SWEEPS = 8, 12
MOST_RACERS, RACE_FLOPS = 8, 5e7


class Starter:
    def __init__(self, problem: Problem, options: Options) -> None:
        self.problem, self.options = problem, options
        self.blocks, self.values = problem.analysis.blocks, centres(problem)
        self.blanks = {block.name: block.prepare(problem.data) for block in self.blocks}
        self.given = self._given({} if options.init is None or isinstance(options.init, Solution) else options.init)
        self.scales = Scales(self.values)
        unknowns = problem.analysis.joint.unknowns.values()
        self.selectors = [u for u in unknowns if u.is_selector and not problem.analysis.is_exact]
        self.features = {u.name: features(problem, u) for u in self.selectors if u.name not in problem.pattern.gappy}

    def _given(self, init: Mapping[str, object]) -> dict[str, Array]:
        if not isinstance(init, Mapping):
            raise ModelError(f"`init=` takes a mapping from names to values, or a Fit, but got {type(init).__name__}.")
        declared = {v.name: v.value for v in self.problem.graph.of_kind("param") if v.value is not None}
        given = {
            name: bind_value(self.problem.graph, name, value, self.problem.dataset)
            for name, value in {**declared, **init}.items()
        }
        return {name: value for name, value in given.items() if name in self.values.of}

    def start(self, rng: np.random.Generator) -> Ascent:
        if isinstance(self.options.init, Solution):
            return self._resumed(self.options.init, rng)
        racers = int(min(MOST_RACERS, RACE_FLOPS / (1 + self.problem.analysis.flops)))
        if not self.selectors or self.options.init or racers < 2:
            return self._ascent(self._one(rng, 0))
        ascents = [self._ascent(self._one(rng, attempt)) for attempt in range(racers)]
        for ascent in ascents:
            while len(ascent.history) < RACE_SWEEPS and ascent.remaining > 0:
                ascent.step()
        best = max(ascents, key=lambda ascent: np.nan_to_num(ascent.score.bound, nan=-np.inf))
        return Ascent(self.problem, best.q, fresh=best.fresh)

    def _resumed(self, earlier: Solution, rng: np.random.Generator) -> Ascent:
        """Blocks that are as they were go on from their factors. Any others are solved from those."""
        kept = {}
        for block in (block for block in self.blocks if block in earlier.problem.analysis.blocks):
            plates = {axis.plate for unknown in block.unknowns for axis in unknown.axes}
            labels = (self.problem.dataset.labels, earlier.problem.dataset.labels)
            if not block.transient and all(np.array_equal(labels[0][plate], labels[1][plate]) for plate in plates):
                kept[block.name] = earlier.factors[block.name]
        if self.blocks and not kept and not self.problem.analysis.is_exact:
            raise ModelError("The fit given as `init=` has no block in common with this one. Give values by name.")
        values = self.values.of | self.scales.precisions | self.scales.drawn(rng)
        q = {block.name: self._point(block, values) for block in self.blocks} | kept
        self.problem.data.local_steps = FRESH_STEPS
        return Ascent(self.problem, self.problem.sweep(q, frozenset(kept))[0])

    def _ascent(self, q: Factors) -> Ascent:
        return Ascent(self.problem, q, fresh=self._at_centres())

    def _at_centres(self) -> dict[str, Factor]:
        """The blocks that alternate with a selector inside each tile, with no state favoured."""
        local = (block for step in self.problem.plan.steps if step.alternates for block in step.local)
        return {block.name: self._point(block, self.values.of) for block in local if not block.anchored}

    def _point(self, block: Block, values: Mapping[str, Array]) -> Factor:
        blank = self.blanks[block.name]
        return blank if block.name in self.problem.plan.transient else blank.at(values)

    def _one(self, rng: np.random.Generator, attempt: int) -> Factors:
        values = self.values.of | self.scales.precisions | self.scales.drawn(rng) | self._jittered(rng) | self.given
        q: Factors = {block.name: self._point(block, values) for block in self.blocks} | self._at_centres()
        precisions = {
            b.name: q[b.name] for b in self.blocks if not b.anchored and self.scales.precisions.keys() & b.variables
        }
        pins = self._pins(rng, attempt)
        self.problem.data.local_steps = FRESH_STEPS
        if held := frozenset(b.name for b in self.blocks if self.given.keys() & b.variables and b.name not in pins):
            q = self.problem.sweep({**q, **pins}, held)[0]
            return {**q, **{name: self.blanks[name] for name in pins if name in self.problem.plan.transient}}
        if pins or self.selectors:
            q = {**self.problem.sweep({**q, **pins})[0], **precisions}
            q |= {name: self.blanks[name] for name in pins if name in self.problem.plan.transient}
            q |= {} if pins or self._jittered(rng) else self._nudged(q, rng, precisions)
        for _ in range(FORMING_SWEEPS if self.scales.multiplied else 0):
            q = {**self.problem.sweep(q)[0], **precisions}
        return q

    def _pins(self, rng: np.random.Generator, attempt: int) -> dict[str, Factor]:
        """Selectors at the states that were given, or at seeded ones."""
        pins: dict[str, Factor] = {}
        for block in self.blocks:
            states = {}
            for selector in (unknown for unknown in block.unknowns if unknown.is_selector):
                if selector.name in self.given:
                    states[selector.name] = self.given[selector.name]
                elif not self.options.init and self.features.get(selector.name) and self._seeds(selector, attempt):
                    count = self.problem.data.size(states_of(selector))
                    states[selector.name] = seeded(
                        self.features[selector.name], self.values.shape(selector), count, rng, attempt
                    )
            if len(states) == len(block.unknowns):
                pins[block.name] = Pinned.to(states, self.blanks[block.name])
        return pins

    def _seeds(self, selector: Unknown, attempt: int) -> bool:
        """Seeds pair rows with states at random, which suits states that nothing known tells apart."""
        plates = self.problem.graph.plates
        axes = (axis for ref in known_reads(self.problem, selector) for axis in self.problem.graph[ref.name].axes)
        exchangeable = not selector.states or all(
            plates[a.plate].members != plates[selector.states].members for a in axes
        )
        return attempt % MOST_RACERS < MOST_RACERS - 1 if exchangeable else attempt % 3 == 2

    def _jittered(self, rng: np.random.Generator) -> dict[str, Array]:
        """Tables of probabilities that a selector picks among, each a little off its centre."""
        jittered = {}
        for unknown in self.problem.analysis.joint.unknowns.values():
            is_picked = any(selector.states == axis.plate for selector in self.selectors for axis in unknown.copies)
            if unknown.support is SIMPLEX and is_picked:
                weights = self.values.of[unknown.name] * rng.gamma(100.0, size=self.values.shape(unknown))
                jittered[unknown.name] = weights / weights.sum(-1, keepdims=True)
        return jittered

    def _nudged(self, q: Factors, rng: np.random.Generator, precisions: Factors) -> dict[str, Factor]:
        """Each block at a draw from its own posterior, which breaks a tie on the posterior's own scale."""
        blocks = (b for b in self.blocks if b.name not in precisions and not any(u.is_selector for u in b.unknowns))
        return {
            b.name: q[b.name].at({name: draws[0] for name, draws in q[b.name].draw(rng, 1).items()}) for b in blocks
        }
