"""Gaussians start on the data's scale. Those that multiply one another start off zero, which would hold them."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from ppl.factors.base import Array
from ppl.inference.damping import Damper
from ppl.inference.start.base import JITTER, Draft, Ground, Rule
from ppl.inference.start.scales import Scales
from ppl.inference.start.spectral import Crossing, crossings
from ppl.ir.nodes import Apply

# From a random start, products form for so many sweeps with every precision held.
RANDOM_SWEEPS = 8
# Then the noise is learned. The priors would prune weak factors that it hides, so they wait until a sweep gains only so
# much for each value.
FORMED_GAIN, MOST_SWEEPS = 0.02, 24


class Gaussians(Rule):
    def __init__(self, ground: Ground) -> None:
        super().__init__(ground)
        self.crossings = list(crossings(ground.values, ground.given.keys()))
        self.racers = 2 if self.crossings else 1
        spreads = {name: spread for crossing in self.crossings for name, spread in crossing.spreads.items()}
        self.spectral = Scales(ground.values, spreads, {crossing.name: crossing.noise for crossing in self.crossings})

    @cached_property
    def random(self) -> Scales:
        return Scales(self.ground.values, {}, {})

    def _way(self, draft: Draft) -> tuple[list[Crossing], Scales]:
        """Every other racer starts at random, which can do better on very few rows."""
        return ([], self.random) if self.crossings and draft.attempt % 2 else (self.crossings, self.spectral)

    def place(self, draft: Draft) -> None:
        (crossings, scales), values, directions = self._way(draft), self.ground.values, dict[str, Array]()
        for crossing in crossings:
            draft.values |= crossing.effects
            directions |= crossing.directions(draft.rng)
        moved = scales.multiplied | self._on_cusps()
        for unknown in (unknown for unknown in self.ground.unknowns if unknown.name in moved):
            name, plates = unknown.name, [axis.plate for axis in unknown.axes]
            sd = np.sqrt(scales.spreads[name].along(plates)) if name in scales.spreads else JITTER
            unit = directions[name] if name in directions else draft.rng.standard_normal(values.shape(unknown))
            draft.values[name] = values.of[name] + sd * unit
        draft.values |= scales.precisions
        free = (block for block in self.ground.blocks if not block.anchored)
        draft.waiting.update(block.name for block in free if scales.precisions.keys() & block.variables)

    def _on_cusps(self) -> set[str]:
        """The unknowns inside an absolute value. The parabola that touches it at 0 is too steep to leave."""
        joint = self.problem.analysis.joint
        exact = (bound.exact for bound in self.problem.analysis.bounds)
        cusps = (e for e in exact if isinstance(e, Apply) and e.function == "minus_sqrt")
        return {name for cusp in cusps for name in cusp.names & joint.unknowns.keys() if joint.unknowns[name].is_real}

    def form(self, draft: Draft) -> None:
        crossings, scales = self._way(draft)
        if not (unformed := scales.multiplied - self.ground.given.keys()):
            return
        for _ in range(RANDOM_SWEEPS if unformed - {ref.name for c in crossings for ref in c.product.refs} else 0):
            draft.take(self.ground.swept(draft.q))
        factors, transient, bound = self.problem.analysis.joint.factors, self.problem.plan.transient.keys(), -math.inf
        terms = [term for name in factors.keys() & self.problem.dataset.values.keys() for term in factors[name]]
        draft.waiting -= {block.name for block in self.ground.blocks if any(map(block.is_in, terms))} - transient
        for _ in range(MOST_SWEEPS if draft.waiting - transient else 0):
            before, (swept, (bound, _)) = bound, Damper(self.problem).first_sweep(draft.q)
            if not bound - before > FORMED_GAIN * self.problem.observations:
                draft.q = dict(swept)
                break
            draft.take(swept)
