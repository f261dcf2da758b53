"""Draws from the prior times a power of the likelihood.

A power of the joint density of an observation and its latents is not that power of the observation's density. So Gibbs
sampling serves only where observations have no latents. Elsewhere those are summed out, and the parameters are sliced.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from ppl.blocks.base.factor import Improper
from ppl.blocks.base.slicing import SliceSampler
from ppl.conjugacy.choices import Choices
from ppl.data.given import support_of
from ppl.distributions import BetaSticks
from ppl.errors import ModelError
from ppl.graph.model import Variable
from ppl.inference.gibbs import GIBBS, start_chains
from ppl.inference.gibbs.chain import Chain
from ppl.inference.init import Starter
from ppl.inference.likelihood import Likelihood, Values
from ppl.inference.options import Options
from ppl.inference.problem import Problem
from ppl.inference.run import running
from ppl.numerics.arrays import Array

# Each costs about six passes over the data for one draw.
MOST_SLICED = 200
STARTING_SWEEPS = 20


def tempered(likelihood: Likelihood, power: float, options: Options) -> Array:
    """The log likelihood at each draw of each chain."""
    if likelihood.latents:
        _require_sliceable(likelihood)
    choices = Choices() if likelihood.latents else Choices(GIBBS.method, likelihood_power=power)
    problem, logs = Problem(likelihood.graph, likelihood.dataset, choices), np.empty((options.draws, options.chains))
    with running(problem, options.threads):
        steps: list[Callable[[bool], Values]]
        if likelihood.latents:
            steps = [walker.step for walker in _walkers(problem, likelihood, power, options)]
        else:
            steps = [partial(_gibbs_step, chain) for chain in start_chains(problem, options)]
        for chain, step in enumerate(steps):
            for _ in range(options.warmup):
                step(True)
            logs[:, chain] = [likelihood(step(False)) for _ in range(options.draws)]
    return logs


def _gibbs_step(chain: Chain, tunes: bool) -> Values:
    chain.streams.is_warming_up = tunes
    chain.step()
    return chain.values()


def _walkers(problem: Problem, likelihood: Likelihood, power: float, options: Options) -> Iterator[Walker]:
    """Each starts at the means of a short variational fit of its own."""

    def log_density(values: Values) -> float:
        return likelihood.log_prior(values) + power * likelihood(values)

    starter, block_of = Starter(problem, options), problem.analysis.expectation.block_of
    for seed in np.random.SeedSequence(options.seed).spawn(options.chains):
        q = starter.start(np.random.default_rng(seed)).run(STARTING_SWEEPS).q
        means = {v.name: q[block_of[v.name].name].marginal(v.name).mean() for v in likelihood.parameters}
        yield Walker(likelihood.parameters, log_density, means, seed)


class Walker:
    """A Markov chain on any density of some variables, which slice samples each of them in turn."""

    def __init__(
        self,
        variables: Iterable[Variable],
        log_density: Callable[[Values], float],
        start: Values,
        seed: int | np.random.SeedSequence,
    ) -> None:
        self.log_density, self.values, self.rng = log_density, dict(start), np.random.default_rng(seed)
        self.supports = {variable.name: support_of(variable) for variable in variables}
        self.widths: dict[str, Array] = {name: np.ones(np.shape(value)) for name, value in start.items()}

    def step(self, tunes: bool) -> Values:
        for name, support in self.supports.items():
            sampler = SliceSampler(support, partial(self._with, name))
            self.values[name], tuned = sampler.step(self.values[name], self.widths[name], self.rng)
            if tunes:
                self.widths[name] = tuned
        return dict(self.values)

    def _with(self, name: str, value: Array) -> Array:
        try:
            return np.asarray(self.log_density({**self.values, name: value}))
        except Improper:
            return np.asarray(-math.inf)


def _require_sliceable(likelihood: Likelihood) -> None:
    opening = f"With the latents of each member of {likelihood.plate!r} summed out, the rest is drawn by slice sampling"
    for variable in likelihood.parameters:
        prior = variable.distribution
        if prior and (prior.support.discrete or BetaSticks in prior.posteriors()):
            raise ModelError(f"{opening}, which cannot move {variable.name!r}, a {type(prior).__name__}.")
    entries = sum(math.prod(likelihood.dataset.size(axis.plate) for axis in v.axes) for v in likelihood.parameters)
    if entries > MOST_SLICED:
        raise ModelError(
            f"{opening}, which takes at most {MOST_SLICED} parameters, and the model has {entries:,}. Use "
            "fit.waic() or ppl.compare."
        )
