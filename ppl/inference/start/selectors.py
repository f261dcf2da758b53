"""Selectors are seeded from their rows, and the rest is solved from those seeds and from what the user gave."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from ppl.conjugacy.block import Block
from ppl.conjugacy.expand import Unknown
from ppl.conjugacy.kinds.enumerated import states_of
from ppl.distributions.constraints import SIMPLEX
from ppl.factors.base import Array, Factor
from ppl.factors.pinned import Pinned
from ppl.inference.start.base import Draft, Ground, Rule, picks
from ppl.inference.start.racing import MOST_RACERS, ODD_ONE
from ppl.inference.start.seeding import are_exchangeable, features, seeded

# How far a point estimate of a probability or a rate is drawn off 0, from where it could never return.
SOFTENING = 0.05
# Starts that race should differ. One that runs alone takes the best of this many clusterings.
CLUSTERINGS_ALONE = 6

Featured = dict[str, tuple[Unknown, list[Array]]]


class Selectors(Rule):
    def __init__(self, ground: Ground) -> None:
        super().__init__(ground)
        self.racers = MOST_RACERS if ground.tied else 1

    @cached_property
    def features(self) -> Featured:
        """Those of the selectors that have any. One that is partly seen has its states told apart already."""
        rng = np.random.default_rng(self.ground.seed)
        unseen = [selector for selector in self.ground.tied if selector.name not in self.problem.pattern.gappy]
        found = self._with_features(unseen, rng)
        leanings = {each.name: each for z in unseen if z.name not in found for each in self._leanings(z)}
        return found | self._with_features(leanings.values(), rng)

    def _with_features(self, selectors: Iterable[Unknown], rng: np.random.Generator) -> Featured:
        return {z.name: (z, arrays) for z in selectors if (arrays := features(self.problem, z, rng))}

    def _leanings(self, selector: Unknown) -> Iterator[Unknown]:
        """Members that rows point to may have their own shares of the states. They are seeded as selectors are."""
        local = self.ground.unbiased().keys() | self.ground.given.keys()
        for shares in self.ground.neighbours(selector):
            is_shares = shares.support is SIMPLEX and len(shares.axes) == 2 and shares.axes[1].plate == selector.states
            if is_shares and shares.name not in local and not any(picks(z, shares) for z in self.ground.tied):
                yield replace(selector, name=shares.name, axes=shares.copies)

    def place(self, draft: Draft) -> None:
        for u in (u for u in self.ground.unknowns if u.is_selector and u.name not in self.problem.dataset.values):
            if self.ground.block_of(u).name not in self.problem.plan.transient:
                draft.values[u.name] = draft.rng.integers(self._states(u), size=self.ground.values.shape(u))

    def form(self, draft: Draft) -> None:
        ground, seeds = self.ground, self._seeds(draft)
        fixed = seeds | ground.given | ground.certain
        is_tied = len(seeds) < len(ground.tied) and not draft.favoured
        held = [block for block in ground.blocks if fixed.keys() & block.variables]
        if not fixed and not is_tied:
            return
        values, pins = draft.values | seeds, {}
        for block in held:
            if block.name in self.problem.plan.transient:
                pins[block.name] = Pinned.to({name: values[name] for name in block.variables}, draft.q[block.name])
            else:
                draft.q[block.name] = ground.blanks[block.name].at(values)
        draft.take(ground.swept(draft.q | pins, frozenset(block.name for block in held).difference(pins)))
        draft.favoured.update(seeds)
        draft.q |= {block.name: self._softened(block, draft.q[block.name]) for block in ground.blocks if seeds}
        free = (block.name for block in ground.blocks if is_tied and block not in held)
        draft.q |= {name: _at_a_draw(draft.q[name], draft.rng) for name in free if name not in draft.waiting}

    def _states(self, selector: Unknown) -> int:
        return self.problem.data.size(states_of(selector))

    def _seeds(self, draft: Draft) -> dict[str, Array]:
        """Most attempts seed states that are exchangeable, and few seed those that are not."""
        seeds, tries = dict(draft.seeds), CLUSTERINGS_ALONE if draft.is_alone else 1
        for selector, arrays in (found for name, found in self.features.items() if name not in draft.seeds):
            if draft.attempt != ODD_ONE if are_exchangeable(self.problem, selector) else draft.attempt % 3 == ODD_ONE:
                shape, states = self.ground.values.shape(selector), self._states(selector)
                seed = seeded(arrays, shape, states, draft.rng, draft.attempt, tries)
                is_shares = self.problem.analysis.joint.unknowns[selector.name].support is SIMPLEX
                seeds[selector.name] = (
                    np.eye(states)[seed] * (1 - SOFTENING) + SOFTENING / states if is_shares else seed
                )
        whole = (b for b in self.ground.blocks if all(u.name in seeds for u in b.unknowns if u.is_selector))
        return {name: seeds[name] for block in whole for name in block.variables if name in seeds}

    def _softened(self, block: Block, factor: Factor) -> Factor:
        is_point = all(u.is_point and u.support.low == 0 and not u.is_selector for u in block.unknowns)
        if not is_point or self.ground.given.keys() & block.variables:
            return factor
        values, centres = factor.modes(), self.ground.values.of
        middles = {u.name: centres[u.name] if u.support.high == 1 else values[u.name].mean() for u in block.unknowns}
        return factor.at({name: value + SOFTENING * (middles[name] - value) for name, value in values.items()})


def _at_a_draw(factor: Factor, rng: np.random.Generator) -> Factor:
    """This breaks a tie on the posterior's own scale."""
    return factor.at({name: draws[0] for name, draws in factor.draw(rng, 1).items()})
