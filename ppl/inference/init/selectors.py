"""Selectors are seeded from their rows, and the rest is solved from those seeds and from what the user gave."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from ppl.blocks.base.block import Block
from ppl.blocks.base.factor import Factor
from ppl.codegen.runtime.updates import pinning
from ppl.conjugacy.unknown import Unknown, states_of
from ppl.distributions.constraints import SIMPLEX
from ppl.inference.init.base import Candidate, InitContext, Rule, picks
from ppl.inference.init.racing import MOST_RACERS, ODD_ONE
from ppl.inference.init.seeding import are_exchangeable, features, seeded
from ppl.numerics.arrays import Array

# How far a point estimate of a probability or a rate is drawn off 0, from where it could never return.
SOFTENING = 0.05
# Starts that race should differ. One that runs alone takes the best of this many clusterings.
CLUSTERINGS_ALONE = 6

Featured = dict[str, tuple[Unknown, list[Array]]]


class Selectors(Rule):
    def __init__(self, context: InitContext) -> None:
        super().__init__(context)
        self.racers = MOST_RACERS if context.tied else 1

    @cached_property
    def features(self) -> Featured:
        """Those of the selectors that have any. One that is partly seen has its states told apart already."""
        rng = np.random.default_rng(self.context.seed)
        unseen = [selector for selector in self.context.tied if selector.name not in self.problem.pattern.missing]
        found = self._with_features(unseen, rng)
        leanings = {each.name: each for z in unseen if z.name not in found for each in self._leanings(z)}
        return found | self._with_features(leanings.values(), rng)

    def _with_features(self, selectors: Iterable[Unknown], rng: np.random.Generator) -> Featured:
        return {z.name: (z, arrays) for z in selectors if (arrays := features(self.problem, z, rng))}

    def _leanings(self, selector: Unknown) -> Iterator[Unknown]:
        """Members that rows point to may have their own shares of the states. They are seeded as selectors are."""
        local = self.context.unbiased().keys() | self.context.given.keys()
        for shares in self.context.neighbours(selector):
            is_shares = shares.support is SIMPLEX and len(shares.axes) == 2 and shares.axes[1].plate == selector.states
            if is_shares and shares.name not in local and not any(picks(z, shares) for z in self.context.tied):
                yield replace(selector, name=shares.name, axes=shares.batch_axes)

    def place(self, candidate: Candidate) -> None:
        for u in (u for u in self.context.unknowns if u.is_selector and u.name not in self.problem.dataset.values):
            if self.context.block_of(u).name not in self.problem.plan.transient:
                candidate.values[u.name] = candidate.rng.integers(self._states(u), size=self.context.values.shape(u))

    def form(self, candidate: Candidate) -> None:
        context, seeds = self.context, self._seeds(candidate)
        fixed = seeds | context.given | context.certain
        is_tied = len(seeds) < len(context.tied) and not candidate.favoured
        held = [block for block in context.blocks if fixed.keys() & block.variables]
        if not fixed and not is_tied:
            return
        values, pins = candidate.values | seeds, {}
        for block in held:
            if block.name in self.problem.plan.transient:
                pins[block.name] = {name: values[name] for name in block.variables}
            else:
                candidate.q[block.name] = context.blanks[block.name].at(values)
        candidate.take(
            context.swept(candidate.q, frozenset(block.name for block in held).difference(pins), pinning(pins))
        )
        candidate.favoured.update(seeds)
        candidate.q |= {block.name: self._softened(block, candidate.q[block.name]) for block in context.blocks if seeds}
        free = (block.name for block in context.blocks if is_tied and block not in held)
        candidate.q |= {
            name: _at_a_draw(candidate.q[name], candidate.rng) for name in free if name not in candidate.waiting
        }

    def _states(self, selector: Unknown) -> int:
        return self.problem.data.size(states_of(selector))

    def _seeds(self, candidate: Candidate) -> dict[str, Array]:
        """Most attempts seed states that are exchangeable, and few seed those that are not."""
        seeds, tries = dict(candidate.seeds), CLUSTERINGS_ALONE if candidate.is_alone else 1
        for selector, arrays in (found for name, found in self.features.items() if name not in candidate.seeds):
            if (
                candidate.attempt != ODD_ONE
                if are_exchangeable(self.problem, selector)
                else candidate.attempt % 3 == ODD_ONE
            ):
                shape, states = self.context.values.shape(selector), self._states(selector)
                seed = seeded(arrays, shape, states, candidate.rng, candidate.attempt, tries)
                is_shares = self.problem.analysis.joint.unknowns[selector.name].support is SIMPLEX
                seeds[selector.name] = (
                    np.eye(states)[seed] * (1 - SOFTENING) + SOFTENING / states if is_shares else seed
                )
        whole = (b for b in self.context.blocks if all(u.name in seeds for u in b.unknowns if u.is_selector))
        return {name: seeds[name] for block in whole for name in block.variables if name in seeds}

    def _softened(self, block: Block, factor: Factor) -> Factor:
        is_point = all(u.is_point and u.support.low == 0 and not u.is_selector for u in block.unknowns)
        if not is_point or self.context.given.keys() & block.variables:
            return factor
        values, centres = factor.modes(), self.context.values.of
        middles = {u.name: centres[u.name] if u.support.high == 1 else values[u.name].mean() for u in block.unknowns}
        return factor.at({name: value + SOFTENING * (middles[name] - value) for name, value in values.items()})


def _at_a_draw(factor: Factor, rng: np.random.Generator) -> Factor:
    """This breaks a tie on the posterior's own scale."""
    return factor.at({name: draws[0] for name, draws in factor.draw(rng, 1).items()})
