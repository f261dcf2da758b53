"""The time to posterior means within 0.1 sd, for two logistic models, against NumPyro's NUTS.

Each stops the first time that all of its means are that close to a reference. Neither is charged for compiling.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import jax
import numpy as np
import numpyro
from numpyro import distributions as dist

import ppl
from benchmarks import logistic_posteriors
from benchmarks.report import Row, faster
from benchmarks.timing import time_to_reach
from ppl.examples import clinics

CLOSE, WARMUP, MOST_DRAWS = 0.1, 150, 20_000
ROWS, INPUTS, PRIOR_SD = 100_000, 50, 2.5
CLINICS, PATIENTS = 100, 20_000


def regression() -> ppl.Model:
    with ppl.Model("Logistic regression") as model:
        d = ppl.Plate("d")
        with d:
            w = ppl.Normal("w", 0.0, sd=PRIOR_SD)
        with ppl.Plate("n"):
            ppl.Bernoulli("y", logits=ppl.Data("x", over=d) @ w, observed=True)
    return model


def peer_regression(x: Any, y: Any) -> None:
    w = numpyro.sample("w", dist.Normal(0, PRIOR_SD).expand([INPUTS]))
    numpyro.sample("y", dist.Bernoulli(logits=x @ w), obs=y)


def peer_clinics(clinic: Any, treated: Any, cured: Any) -> None:
    """With this many patients in a clinic, the centred form mixes best."""
    base, effect = (numpyro.sample(name, dist.Normal(0, 5)) for name in ("base", "effect"))
    u = numpyro.sample("u", dist.Normal(0, numpyro.sample("spread", dist.HalfCauchy(2.5))).expand([CLINICS]))
    numpyro.sample("cured", dist.Bernoulli(logits=base + effect * treated + u[clinic]), obs=cured)


def nuts(peer: Callable[..., None], data: Mapping[str, Any]) -> Iterator[tuple[float, dict[str, np.ndarray]]]:
    """After each draw, the seconds spent in the sampler, its warm-up included, and the means so far."""
    kernel, arrays = numpyro.infer.NUTS(peer), jax.tree.map(jax.numpy.asarray, dict(data))
    state = kernel.init(jax.random.key(0), WARMUP, model_kwargs=arrays)
    step = jax.jit(lambda state, arrays: kernel.sample(state, (), arrays))
    values = jax.jit(kernel.postprocess_fn((), arrays))
    jax.block_until_ready(step(step(state, arrays), arrays))
    seconds, totals = 0.0, defaultdict(float)
    for draws in range(1 - WARMUP, MOST_DRAWS + 1):
        start = perf_counter()
        state = jax.block_until_ready(step(state, arrays))
        seconds += perf_counter() - start
        if draws > 0:
            for name, value in values(state.z).items():
                totals[name] += np.asarray(value, float)
            yield seconds, {name: total / draws for name, total in totals.items()}


def race(
    work: str,
    declare: Callable[[], ppl.Model],
    peer: Callable[..., None],
    data: Mapping[str, Any],
    names: Sequence[str],
    reference: logistic_posteriors.Moments,
) -> Row:
    def error(means: Mapping[str, np.ndarray]) -> float:
        return float(np.max(np.abs(np.hstack([means[name] for name in names]) - reference[0]) / reference[1]))

    def loss(fit: ppl.Fit) -> float:
        return error({name: fit[name].mean for name in names})

    ours = time_to_reach(CLOSE, loss, declare, data).seconds
    close = ((draws, seconds) for draws, (seconds, means) in enumerate(nuts(peer, data), 1) if error(means) <= CLOSE)
    draws, theirs = next(close, (math.inf, math.nan))
    quality = f"in the end, off by {loss(declare().fit(data, progress=False)):.3f} sd at most; NUTS needs {draws} draws"
    return faster(work, ours, theirs, target=30, quality=quality)


def rows(folder: Path | None) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, INPUTS))
    y = 1.0 * (rng.logistic(x @ rng.normal(0, 0.3, INPUTS)) > 0)
    work = f"Logistic regression, {ROWS // 1000}k x {INPUTS}"
    yield race(
        work, regression, peer_regression, {"x": x, "y": y}, ["w"], logistic_posteriors.regression(x, y, PRIOR_SD)
    )
    data = {name: column.to_numpy(int) for name, column in clinics.data(CLINICS, PATIENTS).items()}
    work = f"Logistic mixed model, {PATIENTS // 1000}k in {CLINICS} groups"
    yield race(
        work, clinics.model, peer_clinics, data, ["base", "effect", "spread", "u"], logistic_posteriors.clinics(data)
    )
