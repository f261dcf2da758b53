"""Gaussians start on the data's scale. Those that multiply one another start off zero, which would hold them."""

from __future__ import annotations

import numpy as np

from ppl.factors.base import Array
from ppl.inference.start.base import JITTER, Draft, Ground, Rule
from ppl.inference.start.scales import Scales
from ppl.inference.start.spectral import crossings
from ppl.ir.nodes import Apply

# Sweeps for which precisions are held while products form from a random start.
FORMING_SWEEPS = 8


class Gaussians(Rule):
    def __init__(self, ground: Ground) -> None:
        super().__init__(ground)
        self.crossings = list(crossings(ground.values, ground.given.keys()))
        spreads = {name: spread for crossing in self.crossings for name, spread in crossing.spreads.items()}
        self.scales = Scales(ground.values, spreads, {crossing.name: crossing.noise for crossing in self.crossings})

    def place(self, draft: Draft) -> None:
        values, directions = self.ground.values, dict[str, Array]()
        for crossing in self.crossings:
            draft.values |= crossing.effects
            directions |= crossing.directions(draft.rng)
        moved = self.scales.multiplied | self._on_cusps()
        for unknown in (unknown for unknown in self.ground.unknowns if unknown.name in moved):
            name, plates = unknown.name, [axis.plate for axis in unknown.axes]
            sd = np.sqrt(self.scales.spreads[name].along(plates)) if name in self.scales.spreads else JITTER
            unit = directions[name] if name in directions else draft.rng.standard_normal(values.shape(unknown))
            draft.values[name] = values.of[name] + sd * unit
        draft.values |= self.scales.precisions
        free = (block for block in self.ground.blocks if not block.anchored)
        draft.waiting.update(block.name for block in free if self.scales.precisions.keys() & block.variables)

    def _on_cusps(self) -> set[str]:
        """The points inside an absolute value. The parabola that touches it at 0 is so steep that none could leave."""
        joint = self.problem.analysis.joint
        exact = (bound.exact for bound in self.problem.analysis.bounds)
        cusps = (
            e for e in exact if isinstance(e, Apply) and e.function == "minus_sqrt" and not joint.expander.uncertain(e)
        )
        return {name for cusp in cusps for name in cusp.names & joint.unknowns.keys() if joint.unknowns[name].is_real}

    def form(self, draft: Draft) -> None:
        formed = {ref.name for crossing in self.crossings for ref in crossing.product.refs}
        for _ in range(FORMING_SWEEPS if self.scales.multiplied - formed - self.ground.given.keys() else 0):
            draft.take(self.ground.swept(draft.q))
