"""Intervals under default options: their coverage on data drawn from the prior, and their width on large data."""

from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import numpy as np
from scipy import sparse, special
from scipy.sparse.linalg import cg

import ppl
from benchmarks.report import Row, agrees, within
from ppl import Data, HalfNormal, Index, Normal, Plate

REPEATS = 600


def _regression(sizes):
    """A predictor with a slope and a crossed effect for each of these plates, and the names of its parameters."""
    b, slope = Normal("b", 0.0, sd=1.0), Normal("slope", 0.0, sd=1.0)
    plates, effects = {name: Plate(name, size) for name, size in sizes.items()}, {}
    for name, plate in plates.items():
        sd = HalfNormal(f"sd_{name}", scale=1.0)
        with plate:
            effects[name] = Normal(f"u_{name}", 0.0, sd=sd)
    with Plate("row") as row:
        predictor = sum((effects[name][Index(name, plate)] for name, plate in plates.items()), b + slope * Data("x"))
    return row, predictor, ["b", "slope", *(f"sd_{name}" for name in sizes)]


def logistic_with_4_rows_a_group(rng):
    row, predictor, names = _regression({"g": 50})
    with row:
        ppl.Bernoulli("y", logits=predictor, observed=True)
    return {"x": rng.normal(size=200), "g": np.arange(200) // 4}, names


def three_small_crossed_factors(rng):
    sizes, noise = {"f": 4, "g": 5, "h": 6}, HalfNormal("noise", scale=1.0)
    row, predictor, names = _regression(sizes)
    with row:
        Normal("y", predictor, sd=noise, observed=True)
    return {"x": rng.normal(size=60)} | {f: rng.integers(size, size=60) for f, size in sizes.items()}, [*names, "noise"]


def _components():
    with Plate("k", 2) as k:
        return k, Normal("mu", Data("centre", [-1.0, 1.0]), sd=0.5), ppl.Gamma("tau", 5.0, rate=5.0)


def overlapping_mixture(rng):
    k, mu, tau = _components()
    shares = ppl.Dirichlet("shares", 5.0, over=k)
    with Plate("row", 200):
        z = ppl.Categorical("z", shares)
        Normal("y", mu[z], precision=tau[z], observed=True)
    return {}, ["mu", "tau", "shares"]


def hidden_markov_model(rng):
    k, mu, tau = _components()
    with k:
        moves = ppl.Dirichlet("moves", 3.0, over=k)
    with Plate("t", 200):
        z = ppl.Chain("z", ppl.Categorical.dist([0.5, 0.5], over=k), lambda z: ppl.Categorical.dist(moves[z]))
        Normal("y", mu[z], precision=tau[z], observed=True)
    return {}, ["mu", "tau", "moves"]


MODELS = (logistic_with_4_rows_a_group, three_small_crossed_factors, overlapping_mixture, hidden_markov_model)


def coverage(declare, repeats=REPEATS) -> Row:
    with ppl.Model() as model:
        inputs, names = declare(np.random.default_rng(0))
    hits, refined = [], 0
    for seed in range(repeats):
        truth = model.simulate(inputs, seed=seed)
        fit = model.fit(inputs | {"y": truth["y"]}, progress=False)
        refined += fit[names[0]].accuracy == "refined"
        ends = {name: fit[name].interval(0.95) for name in names}
        hits.append(np.hstack([np.ravel((low < truth[n]) & (truth[n] < high)) for n, (low, high) in ends.items()]))
    error = np.mean(hits, 1).std() / repeats**0.5  # by fits, since the intervals of one fit miss together
    row = agrees(f"Coverage: {declare.__name__.replace('_', ' ')}", round(np.mean(hits), 4), 0.95, 0.02)
    return Row(**vars(row) | {"quality": f"standard error {error:.4f}; {refined} of {repeats} fits refined"})


def large_crossed_factors() -> Iterator[Row]:
    """The reference is Laplace's approximation at the fitted scales, by conjugate gradients on the whole Hessian."""
    rng, count, sizes = np.random.default_rng(0), 100_000, {"g": 4000, "h": 1500}
    with ppl.Model() as model:
        row, predictor, _ = _regression(sizes)
        with row:
            ppl.Bernoulli("y", logits=predictor, observed=True)
    data = {"x": rng.normal(size=count)} | {name: rng.integers(size, size=count) for name, size in sizes.items()}
    indicators = (sparse.eye_array(size, format="csr")[data[name]] for name, size in sizes.items())
    design = sparse.hstack([np.ones((count, 1)), data["x"][:, None], *indicators], format="csr")
    data["y"] = rng.random(count) < special.expit(design @ rng.normal(0, 0.7, design.shape[1]))
    began = perf_counter()
    fit = model.fit(data, progress=False)
    fitted = perf_counter()
    fit.summary()
    yield within("Summary of 100,000 rows, against their fit", perf_counter() - fitted, fitted - began, unit="s")
    p = special.expit(design @ np.hstack([fit[name].mean for name in ("b", "slope", "u_g", "u_h")]))
    priors = np.repeat([1.0, *(fit[f"sd_{name}"].mean ** -2 for name in sizes)], [2, *sizes.values()])
    hessian = design.T @ sparse.diags_array(p * (1 - p)) @ design + sparse.diags_array(priors)
    variance = cg(hessian, np.eye(1, len(priors))[0], rtol=1e-8, M=sparse.diags_array(1 / hessian.diagonal()))[0][0]
    yield agrees("The sd of their intercept", fit["b"].sd, variance**0.5, 0.1, relative=True)


def rows(folder: Path | None) -> Iterator[Row]:
    yield from map(coverage, MODELS)
    yield from large_crossed_factors()
