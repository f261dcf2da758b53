"""The ways to start a fit. Prior means would leave a mixture symmetric and a product at zero for ever.

| Strategy  | Components start                                                    | Then                               |
|-----------|---------------------------------------------------------------------|------------------------------------|
| FROM_DATA | from a clustering of the rows, or the residuals' singular vectors   | the rest is solved from them       |
| AT_RANDOM | at random, with the noise at a tenth of the data's variance         | they form with the noise held      |
| ANNEALED  | at random, with the noise at all of the data's variance             | they form as the selectors cool    |
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from ppl.blocks.base.factor import Factor
from ppl.conjugacy.bounds.convex import SPLIT_COUNT
from ppl.conjugacy.unknown import Unknown, states_of
from ppl.distributions.constraints import SIMPLEX
from ppl.distributions.transforms import constrain, unconstrain
from ppl.inference.init.components import ComponentPlate
from ppl.inference.init.context import InitContext, differs_along
from ppl.inference.init.forming import Forming
from ppl.inference.init.scales import Scales
from ppl.inference.init.seeding import Seeding
from ppl.inference.init.spectral import PickedProduct, picked_products
from ppl.inference.problem import Factors
from ppl.ir.nodes import Apply
from ppl.numerics.arrays import Array

# A start, and a restart that must differ, lie this far off centre in the coordinates of whatever has no units.
JITTER, DISPERSION = 0.1, 0.5
# How many forming sweeps each kind of start is given.
SEEDED_SWEEPS, PRODUCT_SWEEPS, ANNEALED_SWEEPS = 8, 8, 24
# A spectral start solves the rest in so many sweeps, and gives the products this share of the variance that is left.
SWEEPS_AT_ZERO, PRODUCT_SHARE = 2, 0.15

Strategy = Callable[[np.random.Generator, int], Factors]
"""A strategy makes a start from random numbers, and from the count of its own earlier starts."""


class Starts:
    """Makes the starts of one problem."""

    def __init__(self, context: InitContext, seed: int) -> None:
        self.context, self.problem = context, context.problem
        self.forming, self.seeding = Forming(context), Seeding(context, seed)
        self._tied = {name for each in context.components for name in each.positions}
        self._fixed = context.given.keys() - self._tied
        """The given values that the rest is solved from. One that is the same for all components is only a centre."""

    @cached_property
    def strategies(self) -> list[Strategy]:
        """The strategies that apply, in the order in which attempts take them."""
        context = self.context
        labelled = {z.name for each in context.components if each.is_labelled for z in each.selectors}
        if any(map(self._has_leaning_tables, context.components)):
            return [self.at_random, self.from_data, self.annealed]
        seeded = self.seeding.features.keys() | self.seeding.profiles.keys()
        if seeded - labelled or self._products:
            return [self.from_data, self.annealed, self.from_data, self.at_random]
        if context.tied and any(not each.selectors for each in context.components):
            return [self.annealed, self.at_random]
        return [self.at_random, self.annealed, *([self.from_data] if seeded else [])]

    def _has_leaning_tables(self, components: ComponentPlate) -> bool:
        """Say whether the priors of probabilities say which state is which, as for raters who are mostly right."""
        context = self.context
        tables = (name for name in components.parameters if context.unknowns[name].support is SIMPLEX)
        return bool(components.selectors) and any(
            differs_along(context.values.of[name], components.positions[name][:1]) for name in tables
        )

    def start(self, attempt: int, rng: np.random.Generator) -> Factors:
        """Return the factors that an attempt begins with."""
        if attempt and not (self.context.tied or self.context.components):
            return self.dispersed(rng)
        rounds, turn = divmod(attempt, len(self.strategies))
        strategy = self.strategies[turn]
        return strategy(rng, rounds * self.strategies.count(strategy) + self.strategies[:turn].count(strategy))

    def at_random(self, rng: np.random.Generator, repeat: int) -> Factors:
        values = self.placed(rng, self.context.scales)
        return self._formed(values, rng, PRODUCT_SWEEPS if self.context.scales.multiplied else 0)

    def annealed(self, rng: np.random.Generator, repeat: int) -> Factors:
        values = self.placed(rng, Scales(self.context.values, noise_share=1.0))
        return self._formed(values, rng, ANNEALED_SWEEPS, anneals=True)

    def from_data(self, rng: np.random.Generator, repeat: int) -> Factors:
        if self._products and (values := self._spectral(rng)):
            return self._formed(values, rng, 0)
        seeds = self.seeding.seeds(rng, repeat)
        return self._formed(self.placed(rng, self.context.scales) | seeds, rng, SEEDED_SWEEPS, frozenset(seeds))

    def dispersed(self, rng: np.random.Generator) -> Factors:
        """Start a model that has no components from anywhere within its spread, so that its restarts differ."""
        context, scales = self.context, self.context.scales
        values = self.placed(rng, scales)
        for u in (u for u in context.unknowns.values() if not u.support.discrete and u.name not in self._fixed):
            if u.name not in self.problem.dataset.values and u.support.rank < 2:
                sd = scales.sd(u) if u.is_real and u.name in scales.spreads else DISPERSION
                values[u.name] = perturbed(values[u.name], u, sd, rng)
        return self._formed(values, rng, PRODUCT_SWEEPS)

    def placed(self, rng: np.random.Generator, scales: Scales, jitter: float = JITTER) -> dict[str, Array]:
        """Return a value for each unknown: its centre on the data's scale, or a random one near that."""
        context = self.context
        values = context.values.of | scales.precisions | context.given
        known = context.given.keys() | self.problem.dataset.values.keys()
        for z in (u for u in context.unknowns.values() if u.is_selector and u.name not in known):
            if context.block_of(z.name).name not in self.problem.plan.transient:
                values[z.name] = rng.integers(context.values.size(states_of(z)), size=context.values.shape(z))
        for u in self._off_centre:
            is_scaled = u.is_real and u.name in scales.spreads
            values[u.name] = perturbed(values[u.name], u, scales.sd(u) if is_scaled else jitter, rng)
        return values | context.certain

    @cached_property
    def _off_centre(self) -> list[Unknown]:
        """The unknowns that start at random: products, tables, shares, and what an absolute value would hold at 0."""
        context = self.context
        names = set(context.scales.multiplied)
        for each in context.components:
            if each.shares or not each.selectors:
                names.update(each.parameters, each.shares)
            names.update(name for name in each.parameters if context.unknowns[name].support.high == 1)
        for bound in self.problem.analysis.bounds:
            is_cusp = isinstance(bound.exact, Apply) and bound.exact.function == "minus_sqrt"
            read = (context.unknowns[name] for name in bound.names & context.unknowns.keys())
            names.update(u.name for u in read if bound.rule == SPLIT_COUNT or (is_cusp and u.is_real))
        free = (u for u in context.unknowns.values() if u.name in names - self._fixed)
        return [u for u in free if not u.is_selector and u.support.rank < 2]

    def _formed(
        self,
        values: dict[str, Array],
        rng: np.random.Generator,
        sweeps: int,
        seeded: frozenset[str] = frozenset(),
        anneals: bool = False,
    ) -> Factors:
        """Solve the rest from whatever is given or seeded, and let whatever started at random form."""
        context, forming, fixed = self.context, self.forming, self._fixed | seeded
        random = {u.name for u in self._off_centre}
        has_products = bool(context.scales.multiplied - fixed)
        has_tables = bool(random & self._tied) and seeded <= self.seeding.profiles.keys()
        forms = has_products or has_tables or (anneals and bool(context.tied))
        waiting = forming.priors if forms else frozenset[str]()
        waiting |= forming.noise if forms and (has_products or anneals) else frozenset()
        beside = ({n for b in context.neighbours(z) for n in b.variables} for z in context.tied if z.name not in seeded)
        is_tied = any(random.isdisjoint(names) for names in beside)
        q: Factors = context.points(values)
        if fixed or is_tied:
            q = forming.solved_from(q, values, fixed, waiting, at_means=forms)
            q = forming.settled(q, context.blocks_of(fixed) | waiting) if seeded & self.seeding.profiles.keys() else q
        if is_tied:
            still = context.blocks_of(fixed) | waiting | context.held | self.problem.plan.transient.keys()
            q = {name: factor if name in still else _at_a_draw(factor, rng) for name, factor in q.items()}
        if not forms:
            return q
        q = forming.formed(q, sweeps, waiting, anneals)
        return forming.released(q) if has_products else q

    @cached_property
    def _products(self) -> list[PickedProduct]:
        settled = self.context.given.keys() | self.problem.dataset.values.keys()
        return list(picked_products(self.problem.analysis.joint, settled))

    def _spectral(self, rng: np.random.Generator) -> dict[str, Array]:
        """Solve the rest with the products at 0, and place those along the leading directions of what is left."""
        context, forming = self.context, self.forming
        factors = {name for each in self._products for name in each.names}
        values = self.placed(rng, Scales(context.values, noise_share=1.0))
        zeros = {name: np.zeros_like(values[name]) for name in factors}
        q = forming.formed(context.points(values | zeros), SWEEPS_AT_ZERO, forming.priors | forming.noise)
        rest = {name for each in self._products for name in each.residual.names & context.unknowns.keys()} - factors
        marginals = {name: q[context.block_of(name).name].marginal(name) for name in sorted(rest)}
        means = {name: marginal.mean() for name, marginal in marginals.items()}
        at_zero = replace(context.values, of=values | zeros | means)
        noises = {each.observed: each.noise(at_zero) for each in self._products}
        if not all(0 < noise < np.inf for noise in noises.values()):
            return {}
        spreads = {n: float(np.mean((means[n] - context.values.of[n]) ** 2 + m.var())) for n, m in marginals.items()}
        scales = Scales(context.values, spreads | {n: PRODUCT_SHARE * noise for n, noise in noises.items()}, noises)
        values = self.placed(rng, scales) | means
        for each in self._products:
            for name, unit in each.directions(at_zero, rng).items():
                values[name] = context.values.of[name] + scales.sd(context.unknowns[name]) * unit
        return values


def perturbed(value: Array, unknown: Unknown, sd: Array | float, rng: np.random.Generator) -> Array:
    """Add normal noise to a value in its unconstrained coordinates."""
    return constrain(rng.normal(unconstrain(value, unknown.support), sd), unknown.support)


def _at_a_draw(factor: Factor, rng: np.random.Generator) -> Factor:
    """A draw breaks a tie on the posterior's own scale."""
    return factor.at({name: draws[0] for name, draws in factor.draw(rng, 1).items()})
