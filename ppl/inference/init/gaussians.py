"""Gaussians start on the data's scale. Those that multiply one another start off zero, which would hold them."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from ppl.inference.cavi import FRESH_STEPS
from ppl.inference.damping import Damper
from ppl.inference.init.base import JITTER, Candidate, InitContext, Rule
from ppl.inference.init.scales import Scales
from ppl.inference.init.spectral import Crossing, crossings
from ppl.ir.nodes import Apply
from ppl.numerics.arrays import Array

# From a random start, products form for so many sweeps with every precision held.
RANDOM_SWEEPS = 8
# Then the noise is learned. The priors would prune weak factors that it hides, so they wait until a sweep gains only so
# much for each value.
FORMED_GAIN, MOST_SWEEPS = 0.02, 24


class Gaussians(Rule):
    def __init__(self, context: InitContext) -> None:
        super().__init__(context)
        self.crossings = list(crossings(context.values, context.given.keys()))
        self.racers = 2 if self.crossings else 1
        spreads = {name: spread for crossing in self.crossings for name, spread in crossing.spreads.items()}
        self.spectral = Scales(context.values, spreads, {crossing.name: crossing.noise for crossing in self.crossings})

    @cached_property
    def random(self) -> Scales:
        return Scales(self.context.values, {}, {})

    def _way(self, candidate: Candidate) -> tuple[list[Crossing], Scales]:
        """Every other racer starts at random, which can do better on very few rows."""
        return ([], self.random) if self.crossings and candidate.attempt % 2 else (self.crossings, self.spectral)

    def place(self, candidate: Candidate) -> None:
        (crossings, scales), values, directions = self._way(candidate), self.context.values, dict[str, Array]()
        for crossing in crossings:
            candidate.values |= crossing.effects
            directions |= crossing.directions(candidate.rng)
        moved = scales.multiplied | self._on_cusps()
        for unknown in (unknown for unknown in self.context.unknowns if unknown.name in moved):
            name, plates = unknown.name, [axis.plate for axis in unknown.axes]
            sd = np.sqrt(scales.spreads[name].along(plates)) if name in scales.spreads else JITTER
            unit = directions[name] if name in directions else candidate.rng.standard_normal(values.shape(unknown))
            candidate.values[name] = values.of[name] + sd * unit
        candidate.values |= scales.precisions
        free = (block for block in self.context.blocks if not block.anchored)
        candidate.waiting.update(block.name for block in free if scales.precisions.keys() & block.variables)

    def _on_cusps(self) -> set[str]:
        """The unknowns inside an absolute value. The parabola that touches it at 0 is too steep to leave."""
        joint = self.problem.analysis.joint
        exact = (bound.exact for bound in self.problem.analysis.bounds)
        cusps = (e for e in exact if isinstance(e, Apply) and e.function == "minus_sqrt")
        return {name for cusp in cusps for name in cusp.names & joint.unknowns.keys() if joint.unknowns[name].is_real}

    def form(self, candidate: Candidate) -> None:
        crossings, scales = self._way(candidate)
        if not (unformed := scales.multiplied - self.context.given.keys()):
            return
        for _ in range(RANDOM_SWEEPS if unformed - {ref.name for c in crossings for ref in c.product.refs} else 0):
            candidate.take(self.context.swept(candidate.q))
        factors, transient, bound = self.problem.analysis.joint.factors, self.problem.plan.transient.keys(), -math.inf
        terms = [term for name in factors.keys() & self.problem.dataset.values.keys() for term in factors[name]]
        candidate.waiting -= {block.name for block in self.context.blocks if any(map(block.is_in, terms))} - transient
        for _ in range(MOST_SWEEPS if candidate.waiting - transient else 0):
            before, (swept, (bound, _)) = bound, Damper(self.problem).first_sweep(candidate.q, FRESH_STEPS)
            if not bound - before > FORMED_GAIN * self.problem.observations:
                candidate.q = dict(swept)
                break
            candidate.take(swept)
