"""Draws from the prior times a power of the likelihood.

A power of the joint density of an observation and its latents is not that power of the observation's density. So Gibbs
sampling serves only where observations have no latents. Elsewhere those are summed out, and the parameters are sliced.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ppl.conjugacy.choices import Choices
from ppl.distributions import BetaSticks
from ppl.errors import ModelError
from ppl.inference.gibbs import GIBBS
from ppl.inference.init import Starter
from ppl.inference.likelihood import Likelihood, Values
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.mcmc.start import start_chains
from ppl.inference.options import Options
from ppl.inference.problem import Problem
from ppl.inference.run import running
from ppl.inference.slicing import SliceSampler
from ppl.numerics.arrays import Array

# Each costs about six passes over the data for one draw.
MOST_SLICED = 200
STARTING_SWEEPS = 20


def tempered(likelihood: Likelihood, power: float, options: Options) -> Array:
    """The log likelihood at each draw of each chain."""
    if likelihood.latents:
        _require_sliceable(likelihood)
    choices = Choices() if likelihood.latents else Choices(GIBBS.method, likelihood_power=power)
    problem = Problem(likelihood.graph, likelihood.dataset, choices)
    with running(problem, options.threads):
        draws = _sliced(problem, likelihood, power, options) if likelihood.latents else _drawn(problem, options)
        return np.array([[likelihood(values) for values in chains] for chains in draws])


def _drawn(problem: Problem, options: Options) -> Iterator[list[Values]]:
    """Yield the values in each chain, at each draw that is kept."""
    sampler = Sampler(start_chains(problem, options))
    sum(sampler.warm_up(options.warmup))
    for runs, _ in sampler.draws(options.draws, most=1):
        yield [{name: draws[0] for name, draws in run.items()} for run in runs]


def _sliced(problem: Problem, likelihood: Likelihood, power: float, options: Options) -> Iterator[list[Values]]:
    samplers = list(_slice_samplers(problem, likelihood, power, options))
    for sweep in range(-options.warmup, options.draws):
        chains: list[Values] = [sampler.step(tunes=sweep < 0) for sampler in samplers]
        if sweep >= 0:
            yield chains


def _slice_samplers(problem: Problem, likelihood: Likelihood, power: float, options: Options) -> Iterator[SliceSampler]:
    """Each starts at the means of a short variational fit of its own."""

    def log_density(values: Values) -> float:
        return likelihood.log_prior(values) + power * likelihood(values)

    starter, block_of = Starter(problem, options), problem.analysis.expectation.block_of
    for seed in np.random.SeedSequence(options.seed).spawn(options.chains):
        q = starter.start(np.random.default_rng(seed)).run(STARTING_SWEEPS).q
        means = {v.name: q[block_of[v.name].name].marginal(v.name).mean() for v in likelihood.parameters}
        yield SliceSampler(likelihood.parameters, log_density, means, seed)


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
