"""The default fit beside NumPyro's default NUTS: the time to declare, fit and read, and how near the answers are."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from time import perf_counter

import jax
import numpy as np
from numpyro.infer import NUTS

import ppl
from benchmarks.analyses import ANALYSES
from benchmarks.report import Row, faster
from benchmarks.timing import timed

CHAINS, DRAWS = 4, 1000
MOST_ERROR, MOST_RATIO = 0.15, 0.15


def by_ppl(analysis):
    """The mean and sd of each quantity, and the analysis for NumPyro."""
    with ppl.Model() as model:
        data, read, twin = analysis()
    fit = model.fit(data, progress=False)
    return {name: (fit[each].mean, fit[each].sd) for name, each in read.items()}, twin


def by_nuts(twin, clock=perf_counter):
    """The seconds that the chains take, one after another, once they are compiled; and their draws."""
    kernel = NUTS(twin)
    start = kernel.init(jax.random.key(0), DRAWS, model_args=(), model_kwargs={})
    finish = kernel.postprocess_fn((), {})

    @jax.jit
    def chain(key):
        def step(state, _):
            state = kernel.sample(state, (), {})
            return state, state.z

        draws = jax.lax.scan(step, start._replace(rng_key=key), length=2 * DRAWS)[1]
        return jax.vmap(finish)(jax.tree.map(lambda x: x[DRAWS:], draws))

    keys = jax.random.split(jax.random.key(1), CHAINS)
    compiled, began = chain.lower(keys[0]).compile(), clock()
    chains = [jax.block_until_ready(compiled(key)) for key in keys]
    return clock() - began, {name: np.concatenate([each[name] for each in chains]) for name in chains[0]}


def distance(moments, draws):
    """The worst error of a mean, in the draws' sds, and the ratio of sds that is furthest from 1."""
    errors = [np.max(abs(mean - draws[name].mean(0)) / draws[name].std(0)) for name, (mean, _) in moments.items()]
    ratios = np.concatenate([np.ravel(sd / draws[name].std(0)) for name, (_, sd) in moments.items()])
    return max(errors), ratios[np.argmax(abs(np.log(ratios)))]


def rows(folder: Path | None) -> Iterator[Row]:
    jax.config.update("jax_enable_x64", True)
    times = []
    for analysis in ANALYSES:
        by_ppl(analysis)  # loads the kernels
        ours, (moments, twin) = timed(partial(by_ppl, analysis))
        theirs, draws = by_nuts(twin)
        error, ratio = distance(moments, draws)
        is_close = error <= MOST_ERROR and abs(ratio - 1) <= MOST_RATIO
        quality = f"means within {error:.2f} sd, sds x{ratio:.2f}"
        yield faster(
            f"{analysis.__name__.replace('_', ' ')}: NUTS", ours, theirs, target=1, quality=quality, as_good=is_close
        )
        times.append((ours, theirs))
    yield faster("Geometric mean", *np.exp(np.log(times).mean(0)), target=10, quality="")
