"""Where a fit starts. The start is part of the answer: prior means leave mixtures symmetric and products at zero.

Each rule is stated on terms and axes. Several starts are raced for a few sweeps where that is cheap.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from ppl.conjugacy.block import Block
from ppl.conjugacy.bounds.convex import SPLIT_COUNT
from ppl.conjugacy.expand import Unknown
from ppl.conjugacy.kinds.enumerated import states_of
from ppl.data.bind import bind_value
from ppl.distributions.constraints import SIMPLEX
from ppl.distributions.transforms import constrain, unconstrain
from ppl.errors import ModelError
from ppl.factors.base import Array, Factor
from ppl.factors.pinned import Pinned
from ppl.inference.ascent import FRESH_STEPS, Ascent
from ppl.inference.boundary import survivors
from ppl.inference.damping import Damper
from ppl.inference.options import Options
from ppl.inference.problem import Factors, Problem, Solution
from ppl.inference.start.centres import centres
from ppl.inference.start.certain import certain_states
from ppl.inference.start.emptying import with_states_emptied
from ppl.inference.start.scales import Scales
from ppl.inference.start.seeding import are_exchangeable, features, seeded

# Sweeps for which precisions are held while products form, and for which each racing start runs.
FORMING_SWEEPS, RACE_SWEEPS = 8, 12
MOST_RACERS, RACE_FLOPS = 8, 5e7
# How far a point estimate of a probability or a rate is drawn off 0, from where it could never return.
SOFTENING = 0.05
JITTER = 0.1
# Starts that race should differ. One that runs alone takes the best of this many clusterings.
CLUSTERINGS_ALONE = 6
# Sweeps in which tables of probabilities form, and how often local blocks alternate in each.
TABLE_SWEEPS, TABLE_STEPS = 24, 3


class Starter:
    def __init__(self, problem: Problem, options: Options) -> None:
        self.problem, self.init, self.seed = problem, options.init, options.seed
        self.blocks, self.values = problem.analysis.blocks, centres(problem)
        self.blanks = {block.name: block.prepare(problem.data) for block in self.blocks}
        self.given = self._given({} if self.init is None or isinstance(self.init, Solution) else self.init)
        self.scales = Scales(self.values)
        self.certain = certain_states(problem)
        self.held = frozenset(self.certain)
        self.tied = [u for u in problem.analysis.joint.unknowns.values() if u.is_selector and self._is_tied(u)]
        self.racers = int(min(MOST_RACERS, RACE_FLOPS / (1 + problem.analysis.flops))) if self.tied else 1

    def _given(self, init: Mapping[str, object]) -> dict[str, Array]:
        if not isinstance(init, Mapping):
            raise ModelError(f"`init=` takes a mapping from names to values, or a Fit, but got {type(init).__name__}.")
        graph = self.problem.graph
        values = {**{param.name: param.value for param in graph.of_kind("param") if param.value is not None}, **init}
        given = {name: bind_value(graph, name, value, self.problem.dataset) for name, value in values.items()}
        return {name: value for name, value in given.items() if name in self.values.of}

    def _is_tied(self, selector: Unknown) -> bool:
        """Whether the start must favour some of a selector's states for anything to tell them apart."""
        analysis = self.problem.analysis
        block = analysis.expectation.block_of[selector.name]
        picked = [u for other in self.blocks if analysis.coupled(block, other) for u in other.unknowns]
        is_given = any(u.name in self.given and _picks(selector, u) for u in picked)
        return selector.name not in self.given.keys() | self.held and not is_given and bool(picked or block.split)

    @cached_property
    def features(self) -> dict[str, list[Array]]:
        """Those of the selectors that have any. One that is partly seen has its states told apart already."""
        rng, seen = np.random.default_rng(self.seed), self.problem.pattern.gappy
        return {u.name: found for u in self.tied if u.name not in seen and (found := features(self.problem, u, rng))}

    def start(self, rng: np.random.Generator) -> Ascent:
        self.problem.data.local_steps = FRESH_STEPS
        if isinstance(self.init, Solution):
            return Ascent(self.problem, self._resumed(self.init, rng))

        def racer(attempt: int) -> Ascent:
            return Ascent(self.problem, self._one(rng, attempt), self.held, self._unbiased())

        if self.racers <= 1:
            return racer(0)
        ascents = survivors(lambda attempt: racer(attempt).run(RACE_SWEEPS), range(self.racers))
        best = max(ascents, key=lambda ascent: np.nan_to_num(ascent.score.bound, nan=-np.inf))
        for selector in filter(self._may_shrink, self.tied):
            best = with_states_emptied(best.run(2 * RACE_SWEEPS), selector, RACE_SWEEPS)
        return Ascent(self.problem, best.q, self.held, best.fresh)

    def unswept(self, rng: np.random.Generator, jitter: float = JITTER) -> Factors:
        """A start for a method with steps of its own. Jittered tables come as they are: a sweep would harden them."""
        unknowns = self.problem.analysis.joint.unknowns.values()
        is_tables = all(u.is_selector or (u.support is SIMPLEX and not u.is_point) for u in unknowns)
        if self.init is not None or not is_tables or self.features or 2 * self.problem.analysis.flops < RACE_FLOPS:
            return self.start(rng).q
        return self._points(self._first_values(rng) | self._jittered(rng, jitter))

    def _may_shrink(self, selector: Unknown) -> bool:
        """Whether the bound could prefer fewer states: it does not when only points tell them apart."""
        analysis = self.problem.analysis
        block = analysis.expectation.block_of[selector.name]
        picked = [
            u for other in self.blocks if analysis.coupled(block, other) for u in other.unknowns if _picks(selector, u)
        ]
        is_solved = (
            block.name not in self.problem.plan.factored and ("p", selector.name) in analysis.updates[block.name]
        )
        is_free = bool(selector.states and selector.axes) and selector.name not in self.problem.pattern.gappy
        return (
            is_free and is_solved and any(not u.is_point for u in picked) and are_exchangeable(self.problem, selector)
        )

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
        return self.problem.sweep(self._points(self._first_values(rng)) | kept, frozenset(kept))[0]

    def _first_values(self, rng: np.random.Generator) -> dict[str, Array]:
        kept = (u for block in self.blocks if block.name not in self.problem.plan.transient for u in block.unknowns)
        selectors = (u for u in kept if u.is_selector and u.name not in self.problem.dataset.values)
        states = {
            u.name: rng.integers(self.problem.data.size(states_of(u)), size=self.values.shape(u)) for u in selectors
        }
        return (
            self.values.of
            | states
            | self.certain
            | self.scales.precisions
            | self.scales.drawn(rng)
            | self._jittered(rng)
        )

    def _points(self, values: Mapping[str, Array]) -> dict[str, Factor]:
        transient = self.problem.plan.transient
        return {name: blank if name in transient else blank.at(values) for name, blank in self.blanks.items()}

    def _unbiased(self) -> dict[str, Factor]:
        """The blocks that alternate with a selector inside each tile, with no state favoured."""
        local = (block for step in self.problem.plan.steps if step.alternates for block in step.local)
        free = (block for block in local if not block.anchored and block.name not in self.held)
        return {block.name: self.blanks[block.name].at(self.values.of) for block in free}

    def _one(self, rng: np.random.Generator, attempt: int) -> Factors:
        seeds = self._seeds(rng, attempt)
        fixed, transient = seeds | self.given | self.certain, self.problem.plan.transient
        values = self._first_values(rng) | fixed
        q = self._points(values)
        scales = (b for b in self.blocks if not b.anchored and self.scales.precisions.keys() & b.variables)
        restored = {block.name: q[block.name] for block in scales} | {name: self.blanks[name] for name in transient}
        if fixed or self.tied:
            held = [block for block in self.blocks if fixed.keys() & block.variables]
            pins = {
                b.name: Pinned.to({name: values[name] for name in b.variables}, q[b.name])
                for b in held
                if b.name in transient
            }
            q = {
                **Damper(self.problem, frozenset(b.name for b in held).difference(pins)).first_sweep(q | pins)[0],
                **restored,
            }
            q |= {block.name: self._softened(block, q[block.name]) for block in self.blocks if seeds}
            if len(seeds) < len(self.tied) and not self._jittered(rng):
                q |= {
                    b.name: _at_a_draw(q[b.name], rng) for b in self.blocks if b.name not in restored and b not in held
                }
        for _ in range(FORMING_SWEEPS if self.scales.multiplied - self.given.keys() else 0):
            q = {**Damper(self.problem).first_sweep(q)[0], **restored}
        return q if seeds else self._with_tables_formed(q)

    def _with_tables_formed(self, q: Factors) -> Factors:
        """Under a sparse prior, exp E[log p] all but rules out an entry with a small count, and it never recovers.

        So while tables take shape from a random start, they stand at their means, which forgive.
        """
        tables = [b for b in self.blocks if all(self._is_picked_table(u) and not u.is_point for u in b.unknowns)]
        tables = [block for block in tables if self.given.keys().isdisjoint(block.variables)]
        fresh, self.problem.data.local_steps = self._unbiased(), TABLE_STEPS
        for _ in range(TABLE_SWEEPS if tables and (fresh or self.held) else 0):
            q = {**Damper(self.problem, self.held).first_sweep({**q, **fresh})[0]}
            for block in tables:
                q[block.name] = q[block.name].at(
                    {name: q[block.name].marginal(name).mean() for name in block.variables}
                )
        self.problem.data.local_steps = FRESH_STEPS
        return q

    def _is_picked_table(self, unknown: Unknown) -> bool:
        return unknown.support is SIMPLEX and any(z.states and _picks(z, unknown) for z in self.tied)

    def _seeds(self, rng: np.random.Generator, attempt: int) -> dict[str, Array]:
        """Most attempts seed states that are exchangeable, and few seed those that are not."""
        seeds, tries = {}, 1 if self.racers > 1 else CLUSTERINGS_ALONE
        for selector in (selector for selector in self.tied if selector.name in self.features):
            if (attempt + 1) % MOST_RACERS if are_exchangeable(self.problem, selector) else attempt % 3 == 2:
                shape, states = self.values.shape(selector), self.problem.data.size(states_of(selector))
                seeds[selector.name] = seeded(self.features[selector.name], shape, states, rng, attempt, tries)
        whole = (b for b in self.blocks if all(u.name in seeds for u in b.unknowns if u.is_selector))
        return {name: seeds[name] for block in whole for name in block.variables if name in seeds}

    def _jittered(self, rng: np.random.Generator, jitter: float = JITTER) -> dict[str, Array]:
        """Tables of probabilities that a selector picks among, and rates that share counts, a little off centre."""
        splits = (bound.names for bound in self.problem.analysis.bounds if bound.rule == SPLIT_COUNT)
        sharing, jittered = frozenset[str]().union(*splits), {}
        for unknown in self.problem.analysis.joint.unknowns.values():
            if self._is_picked_table(unknown) or unknown.name in sharing:
                free = unconstrain(self.values.of[unknown.name], unknown.support)
                jittered[unknown.name] = constrain(rng.normal(free, jitter), unknown.support)
        return jittered

    def _softened(self, block: Block, factor: Factor) -> Factor:
        if not all(
            u.is_point and u.support.low == 0 and not u.is_selector and u.name not in self.given for u in block.unknowns
        ):
            return factor
        values = factor.modes()
        middles = {
            u.name: self.values.of[u.name] if u.support.high == 1 else values[u.name].mean() for u in block.unknowns
        }
        return factor.at({name: value + SOFTENING * (middles[name] - value) for name, value in values.items()})


def _picks(selector: Unknown, unknown: Unknown) -> bool:
    return selector.states is None or any(axis.plate == selector.states for axis in unknown.copies)


def _at_a_draw(factor: Factor, rng: np.random.Generator) -> Factor:
    """This breaks a tie on the posterior's own scale."""
    return factor.at({name: draws[0] for name, draws in factor.draw(rng, 1).items()})
