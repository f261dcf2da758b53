"""The first sweeps from a start, in which components form.

Plain coordinate ascent from a rough start decides too early. Three changes to its updates keep the choices open:

- A learned prior waits at its first value, or it would prune what it governs before that has taken shape.
- Probabilities and rates stand at their posterior means. Under a sparse prior, exp E[log p] all but rules out an entry
  with a small count, and the entry never recovers (Asuncion, Welling, Smyth and Teh, 2009).
- Selectors may be annealed: q(z) is raised to a power that grows to 1 (Ueda and Nakano, 1998).
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ppl.blocks.base.block import Block
from ppl.blocks.base.factor import Factor, Natural
from ppl.codegen.runtime.tiles import Tile
from ppl.codegen.runtime.updates import Update, pinning
from ppl.conjugacy.bounds.convex import SPLIT_COUNT
from ppl.distributions.constraints import SIMPLEX
from ppl.inference.cavi import FRESH_STEPS, CoordinateAscent
from ppl.inference.damping import Damper
from ppl.inference.init.context import InitContext
from ppl.inference.init.racing import resolution
from ppl.inference.problem import Factors
from ppl.numerics.arrays import Array

# How often local blocks alternate in a forming sweep.
STEPS = 2
# Priors wait until a sweep gains no more than this for each observed value.
FORMED_GAIN, MOST_SWEEPS = 0.02, 24
# The power at which annealing begins.
FIRST_POWER = 0.2
# A forming step is not cut to less than this.
SHORTEST_STEP = 0.3
# How far a point estimate is drawn off the edge of its range.
SOFTENING = 0.05


@dataclass(frozen=True)
class FormingUpdate:
    """The update of a forming sweep. Each field names blocks."""

    waiting: frozenset[str] = frozenset()
    pinned: Mapping[str, Mapping[str, Array]] = field(default_factory=dict)
    """Transient blocks have no factor to wait at, so they are given values."""
    at_means: frozenset[str] = frozenset()
    doubled: frozenset[str] = frozenset()
    """The vectors of probabilities that take twice their step, in logs."""
    annealed: frozenset[str] = frozenset()
    power: float = 1.0

    def __call__(self, name: str, factor: Factor, natural: Natural, tile: Tile | None = None) -> Factor:
        if name in self.pinned:
            return pinning(self.pinned)(name, factor, natural, tile)
        if name in self.waiting:
            return factor
        if name in self.annealed and self.power < 1:
            natural = {statistic: self.power * np.asarray(value) for statistic, value in natural.items()}
        solved = factor.updated(natural)
        if name not in self.at_means:
            return solved
        mean = solved.marginal(name).mean()
        return solved.at({name: _doubled(factor.marginal(name).mean(), mean) if name in self.doubled else mean})


def _doubled(before: Array, after: Array) -> Array:
    table = after / np.maximum(before, 1e-150)
    table *= after
    table /= table.sum(-1, keepdims=True)
    return table


class Forming:
    """Runs the forming sweeps of one problem, and counts them in `passes`."""

    def __init__(self, context: InitContext) -> None:
        self.context, self.problem, self.passes = context, context.problem, 0
        factors = self.problem.analysis.joint.terms
        of_data = (term for name in factors.keys() & self.problem.dataset.values.keys() for term in factors[name])
        self._read_by_data = frozenset[str]().union(*(term.names for term in of_data))

    @cached_property
    def priors(self) -> frozenset[str]:
        """The blocks of the learned priors of components and products."""
        context = self.context
        forming = context.scales.multiplied.union(*((*each.parameters, *each.shares) for each in context.components))
        return self._priors_of(forming) | self._able_to_wait(context.scales.precisions.keys() - self._read_by_data)

    @cached_property
    def noise(self) -> frozenset[str]:
        """The blocks that set the precision of the data."""
        return self._able_to_wait(self.context.scales.precisions.keys() & self._read_by_data)

    def _priors_of(self, names: Set[str]) -> frozenset[str]:
        graph = self.problem.graph
        densities = (graph.inline(graph[name].log_density()) for name in names if graph[name].distribution)
        return self._able_to_wait({name for each in densities for name in each.names} - names - self._read_by_data)

    def _able_to_wait(self, names: Set[str]) -> frozenset[str]:
        """Name the blocks of these variables, but for selectors, and Gaussians that a precision may share one with."""
        blocks = (b for b in self.context.blocks if not b.anchored and not any(u.is_selector for u in b.unknowns))
        return frozenset(b.name for b in blocks if not names.isdisjoint(b.variables))

    @cached_property
    def tables(self) -> frozenset[str]:
        """The blocks of the probabilities that selectors pick or are drawn from, and of rates that share a count."""
        context, bounds = self.context, self.problem.analysis.bounds
        rates = {name for bound in bounds if bound.rule == SPLIT_COUNT for name in bound.names}
        picked = {name for each in context.components for name in each.parameters if each.selectors}
        picked |= {name for each in context.components for name in each.shares if name not in context.fresh}
        alone = (u for block in context.blocks for u in block.unknowns if block.name == u.name)
        free = (u for u in alone if not u.is_point and not u.is_selector)
        return frozenset(u.name for u in free if u.name in rates or (u.name in picked and u.support.high == 1))

    def solved_from(
        self,
        q: Factors,
        values: Mapping[str, Array],
        names: Set[str],
        waiting: frozenset[str] = frozenset(),
        at_means: bool = False,
    ) -> Factors:
        """Put the blocks of the named variables at their `values`, and solve the others once from there."""
        context, held = self.context, self.context.blocks_of(names)
        blocks = [block for block in context.blocks if block.name in held]
        # A pinned block's terms are missing from the ELBO, so where that must judge a step the block is kept instead.
        transient = held.intersection(self.problem.plan.transient)
        kept = transient if self.problem.analysis.overshooting else frozenset[str]()
        pinned = {b.name: {n: values[n] for n in b.variables} for b in blocks if b.name in transient - kept}
        q = {**q, **{name: context.blanks[name].at(values) for name in held - pinned.keys()}}
        # A variable that is held only for sharing a block would look to its prior as if it had no spread.
        waiting |= self._priors_of({u.name for b in blocks for u in b.unknowns if not u.is_selector} - names)
        update = FormingUpdate(waiting | held, pinned, self.tables if at_means else frozenset())
        self.passes += 1
        q = Damper(self.problem, context.held | kept).first_sweep(q, FRESH_STEPS, update)[0]
        q = {**q, **{name: context.blanks[name] for name in self.problem.plan.transient}}
        is_labelled = any(context.unknowns[name].is_selector for name in names - context.given.keys())
        return {b.name: self._softened(b, q[b.name]) for b in context.blocks} if is_labelled else q

    def _softened(self, block: Block, factor: Factor) -> Factor:
        """Hard labels may put a point estimate of a probability or a rate at 0, from where it could never return."""
        if not all(u.is_point and u.support.low == 0 and not u.is_selector for u in block.unknowns):
            return factor
        values, centres = factor.modes(), self.context.values.of
        middles = {u.name: centres[u.name] if u.support.high == 1 else values[u.name].mean() for u in block.unknowns}
        return factor.at({name: value + SOFTENING * (middles[name] - value) for name, value in values.items()})

    def settled(self, q: Factors, held: frozenset[str]) -> Factors:
        """Go on solving the blocks that are not `held`, if one update takes them only part of the way."""
        held = (held | self.context.held).difference(self.problem.plan.transient)
        free = (b for b in self.context.blocks if b.name not in held and not any(u.is_selector for u in b.unknowns))
        if not any(map(self.problem.analysis.reads_itself, free)):
            return q
        ascent = CoordinateAscent(self.problem, q, held).run(MOST_SWEEPS, resolution(self.problem))
        self.passes += ascent.passes
        return ascent.q

    def formed(self, q: Factors, sweeps: int, waiting: frozenset[str], anneals: bool = False) -> Factors:
        """Take so many sweeps in which tables stand at their means and the `waiting` blocks do not move."""
        context, tables = self.context, self.tables
        selectors = context.blocks_of([z.name for z in context.tied if anneals])
        # Tables that only fresh blocks follow can take longer steps without setting those swinging.
        shared = tables - context.fresh.keys() if context.fresh else ()
        doubled = frozenset(name for name in shared if context.unknowns[name].support is SIMPLEX)
        damper, bound = Damper(self.problem, context.held), -math.inf
        for left, power in zip(reversed(range(sweeps)), np.geomspace(FIRST_POWER, 1, sweeps), strict=True):
            update = FormingUpdate(waiting, {}, tables, doubled if left else frozenset(), selectors, power)
            q, bound = self._step(damper, update, {**q, **context.fresh}, bound, STEPS)
        return q

    def released(self, q: Factors) -> Factors:
        """Learn the noise while the priors wait. Until then they would prune a weak component beside a strong one."""
        damper, bound = Damper(self.problem, self.context.held), -math.inf
        for _ in range(MOST_SWEEPS if self.priors else 0):
            before, (q, bound) = bound, self._step(damper, FormingUpdate(self.priors), q, bound, FRESH_STEPS)
            if not bound - before > FORMED_GAIN * self.problem.observations:
                break
        return q

    def _step(self, damper: Damper, update: Update, q: Factors, bound: float, steps: int) -> tuple[Factors, float]:
        """Take one sweep. These updates need not raise the ELBO, so a step that lowers it is cut only so far."""
        following, score = (damper.sweep if bound > -math.inf else damper.first_sweep)(q, steps, update)
        self.passes += 1
        while damper.can_overshoot and not score.elbo >= bound:
            if damper.step < SHORTEST_STEP and math.isfinite(score.elbo):
                break
            damper.shorten()
            following, score = damper.sweep(q, steps, update)
            self.passes += 1
        damper.keep()
        return following, score.elbo
