"""A sweep of a hidden Markov model against hmmlearn, and a local level by maximum likelihood against statsmodels."""

from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import numpy as np
from hmmlearn.hmm import GaussianHMM
from sklearn.metrics import adjusted_rand_score
from statsmodels.tsa.statespace.structural import UnobservedComponents

import ppl
from benchmarks.report import Row, faster
from benchmarks.timing import Laps, time_sweeps

# (sequences, steps in each, states)
SIZES = [(1, 1_000_000, 4), (1, 1_000_000, 32), (10_000, 20, 4)]
LEVEL_STEPS, SWEEPS, TARGET = 100_000, 5, 2


def hidden_markov(states: int) -> ppl.Model:
    with ppl.Model("HMM") as model:
        sequence, k = ppl.Plate("sequence"), ppl.Plate("k", states)
        start = ppl.Dirichlet("start", 1.0, over=k)
        with k:
            a, tau = ppl.Dirichlet("A", 1.0, over=k), ppl.Gamma("tau", 1.0, rate=1.0)
            mu = ppl.Normal("mu", 0.0, precision=1e-4 * tau)
        with sequence, ppl.Plate("step", within=sequence):
            z = ppl.Chain("z", ppl.Categorical.dist(start), lambda prev: ppl.Categorical.dist(a[prev]))
            ppl.Normal("y", mu[z], precision=tau[z], observed=True)
    return model


def local_level() -> ppl.Model:
    with ppl.Model("Local level") as model:
        q, r = ppl.Param("q"), ppl.Param("r")
        with ppl.Plate("t"):
            level = ppl.Chain("level", ppl.Flat.dist(), lambda prev: ppl.Normal.dist(prev, variance=q))
            ppl.Normal("y", level, variance=r, observed=True)
    return model


def regimes(sequences: int, steps: int, states: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy readings of states that last ten steps on average, and those states."""
    rng, shape = np.random.default_rng(0), (sequences, steps)
    jumps = rng.integers(states, size=shape) * ((rng.random(shape) < 0.1) | (np.arange(steps) == 0))
    planted = jumps.cumsum(1) % states
    return 4.0 * planted + rng.normal(size=shape), planted.ravel()


def hmmlearn(y: np.ndarray, states: int) -> tuple[float, np.ndarray]:
    """The seconds that a sweep takes with scaling, which is faster than its logs, and the best path."""
    peer = GaussianHMM(states, n_iter=SWEEPS, tol=-np.inf, implementation="scaling", random_state=0)
    laps, rows, lengths = Laps(), y.reshape(-1, 1), [y.shape[1]] * len(y)
    peer._do_mstep = laps.after(peer._do_mstep)
    peer.fit(rows, lengths)
    return laps.sweep, peer.predict(rows, lengths)


def level_row() -> Row:
    rng = np.random.default_rng(0)
    y = 1000 + 40 * rng.normal(size=LEVEL_STEPS).cumsum() + 120 * rng.normal(size=LEVEL_STEPS)
    local_level().fit({"y": y[:1000]})  # loads the kernels
    began = perf_counter()
    fit = local_level().fit({"y": y}, progress=False)
    between = perf_counter()
    peer = UnobservedComponents(y, "local level")
    best = peer.fit(disp=False, return_params=True)
    ended = perf_counter()
    quality = f"log-likelihood {peer.loglike([fit['r'].mean, fit['q'].mean]):.2f}, statsmodels {peer.loglike(best):.2f}"
    work = f"Local level, {LEVEL_STEPS:,} steps, whole fit"
    return faster(work, between - began, ended - between, target=TARGET, quality=quality)


def rows(folder: Path | None) -> Iterator[Row]:
    for sequences, steps, states in SIZES:
        y, planted = regimes(sequences, steps, states)
        theirs, path = hmmlearn(y, states)
        ours, fit = time_sweeps(hidden_markov(states), {"y": list(y)}, SWEEPS)
        scores = [adjusted_rand_score(planted, found) for found in (fit.factors["z"].path("z"), path)]
        quality = "adjusted Rand index {:.3f}, hmmlearn {:.3f}".format(*scores)
        yield faster(
            f"HMM sweep, {sequences:,} x {steps:,} steps, K={states}", ours, theirs, target=TARGET, quality=quality
        )
    yield level_row()
