"""Finding point estimates that run off to infinity, where the ELBO has a supremum and no maximum.

The gains of such a fit shrink just as those of one that converges. What tells them apart is a direction of recession:
the ELBO does not fall as the estimate goes further out along it, and does fall as the estimate comes back. An estimate
that ends on an edge of its range, such as a variance of 0, is at a true maximum.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np

from ppl.blocks.base.factor import Improper
from ppl.conjugacy.precisions import is_squared_residual, noise_precisions, precision_powers
from ppl.inference.cavi import CoordinateAscent
from ppl.inference.problem import Factors, Solution
from ppl.ir.nodes import Apply
from ppl.ir.variational import LocalBound
from ppl.numerics.arrays import Array

Values = Mapping[str, Array]

# Going further out loses under the first of these many nats, and coming back loses over the second.
FLAT, FALLING = 1e-5, 0.05
# A direction that is found numerically is a little askew, and so may lose this much.
NEARLY_FLAT = 5e-3
# Positive estimates are multiplied by the first, and real ones by the second.
POSITIVE_PUSH, REAL_PUSH = 16.0, 1.25
# The other blocks follow a push for so many sweeps, unless the first sweep leaves the ELBO so many nats short.
FOLLOWING_SWEEPS, HOPELESS = 8, 10.0
RETURNING_SWEEPS = 40
# Further out than this, rounding may hide that the ELBO is flat, so the estimate is drawn in to see that.
FAR = 1e7


def running_off(solution: Solution) -> list[str]:
    """Return the names of the estimates that run off. Only one with no proper prior can."""
    probe = _Probe(solution)
    return sorted({*probe.real_runaways(), *probe.positive_runaways()})


class _Probe:
    """The profile of the ELBO, as a function of the point estimates that have no proper prior."""

    def __init__(self, solution: Solution) -> None:
        self.solution, self.problem, self.joint = solution, solution.problem, solution.problem.analysis.joint
        self.block_of = self.problem.analysis.expectation.block_names
        self.estimates = [u for u in self.joint.unknowns.values() if u.is_point and u.is_flat]

    def _values(self, q: Factors, names: list[str]) -> dict[str, Array]:
        return {name: q[self.block_of[name]].modes()[name] for name in names}

    def _at(self, values: Values) -> Factors:
        """Only the location moves, since a factor may hold the spread of other variables too."""
        q, blocks = self.solution.factors, {self.block_of[name] for name in values}
        points = {block: q[block].at({**q[block].modes(), **values}) for block in blocks}
        return {**q, **{block: q[block].moved(point.coordinates()) for block, point in points.items()}}

    def _loss(self, values: Values) -> float:
        """Return how many nats the ELBO loses with the estimates held at these values, and the rest following."""
        ascent = CoordinateAscent(self.problem, self._at(values), frozenset(self.block_of[name] for name in values))
        best = self.solution.history[-1]
        try:
            if ascent.run(1).score.elbo > best - HOPELESS:
                ascent.run(FOLLOWING_SWEEPS)
        except (Improper, np.linalg.LinAlgError):
            return math.inf
        return best - ascent.score.elbo if math.isfinite(ascent.score.elbo) else math.inf

    def real_runaways(self) -> list[str]:
        """Push out all that lie inside a link, and fit them again. What does not come back is the direction."""
        links = (atom for term in self.problem.analysis.terms for atom in term.atoms)
        linked = frozenset[str]().union(*(atom.names for atom in links if isinstance(atom, Apply | LocalBound)))
        if not (names := [u.name for u in self.estimates if u.is_real and u.name in linked]):
            return []
        here = self._values(self.solution.factors, names)
        others = frozenset(self.block_of.values()) - {self.block_of[name] for name in names}
        pushed = self._at({name: REAL_PUSH * x for name, x in here.items()})
        try:
            again = CoordinateAscent(self.problem, pushed, others.difference(self.problem.plan.transient))
            there = self._values(again.run(RETURNING_SWEEPS).score.q, names)
        except Improper as failure:  # so far out that the ELBO has no curvature left
            return [name for name in names if name in failure.names]
        except np.linalg.LinAlgError:
            return []
        moves = {name: there[name] - here[name] for name in names}
        stayed = [name for name, x in here.items() if (moves[name] * x > (REAL_PUSH - 1) / 2 * x * x).any()]
        if not stayed:
            return []
        # So many moves back take the estimate as near to 0 as this direction goes.
        length = sum(np.vdot(there[name], moves[name]) for name in names) / sum(np.vdot(d, d) for d in moves.values())
        further, back = ({name: there[name] + step * moves[name] for name in names} for step in (length, -length))
        return stayed if self._loss(further) < NEARLY_FLAT and self._loss(back) > FALLING else []

    def positive_runaways(self) -> Iterator[str]:
        """Scale them all together, then each variable alone: first whole, and then only the entry furthest out."""
        noises = frozenset[str]().union(*(precision.names for _, precision in noise_precisions(self.joint)))
        positive = (u for u in self.estimates if (u.support.low, u.support.high, u.support.rank) == (0, math.inf, 0))
        if not (names := [u.name for u in positive if u.name not in noises]):
            return
        # A precision runs off towards 0, where the variance is infinite.
        squares = filter(is_squared_residual, self.problem.analysis.terms)
        precisions = {ref.name for term in squares for ref, power in precision_powers(term, self.joint) if power > 0}
        here, outward = self._values(self.solution.factors, names), {n: -1 if n in precisions else 1 for n in names}
        for group in dict.fromkeys([tuple(names), *((name,) for name in names)]):
            whole = {name: np.full(here[name].shape, outward[name]) for name in group}
            furthest = {
                n: whole[n] * (whole[n] * here[n] == np.max(whole[n] * here[n], initial=-np.inf)) for n in group
            }
            for powers in (whole, furthest) if any(here[name].size > 1 for name in group) else (whole,):
                if self._recedes({name: here[name] for name in group}, powers):
                    yield from group
                    return

    def _recedes(self, here: Values, powers: Values) -> bool:
        """The ELBO must be flat over one push, and fall as the estimates come back to 1, or by one push at least."""

        def loss(factor: float) -> float:
            return self._loss({name: x * factor ** powers[name].astype(float) for name, x in here.items()})

        way = max(POSITIVE_PUSH, *(np.max(x ** powers[name].astype(float), initial=1.0) for name, x in here.items()))
        is_flat = loss(POSITIVE_PUSH) < FLAT or (way > FAR and loss(FAR / 10 / way) < NEARLY_FLAT)
        return is_flat and loss(1 / way) > FALLING
