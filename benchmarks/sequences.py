"""A hidden Markov model against hmmlearn, and a local level by maximum likelihood against statsmodels."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from hmmlearn.hmm import GaussianHMM
from sklearn.metrics import adjusted_rand_score
from statsmodels.tsa.statespace.structural import UnobservedComponents

import ppl
from benchmarks.report import Row, faster
from benchmarks.scoring import TIE
from benchmarks.timing import Laps, followed_by, time_fit, time_sweeps, timed

# (sequences, steps in each, states)
SWEEP_SIZES = [(1, 1_000_000, 4), (1, 1_000_000, 32), (10_000, 20, 4)]
FIT_SIZES = [(1, 500_000, 4), (1, 100_000, 12), (5_000, 20, 4)]
LEVEL_STEPS, SWEEPS, MOST_PEER_SWEEPS = 100_000, 5, 200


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


def regimes(sequences: int, steps: int, states: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Noisy readings of states that last ten steps on average, and those states."""
    rng, shape = np.random.default_rng(seed), (sequences, steps)
    jumps = rng.integers(states, size=shape) * ((rng.random(shape) < 0.1) | (np.arange(steps) == 0))
    planted = jumps.cumsum(1) % states
    return 4.0 * planted + rng.normal(size=shape), planted.ravel()


def hmmlearn(states: int, **options: Any) -> GaussianHMM:
    """Scaling is faster than its default of logs, and even chances find better optima than its random ones."""
    peer = GaussianHMM(states, implementation="scaling", init_params="mc", random_state=0, **options)
    peer.startprob_, peer.transmat_ = np.full(states, 1 / states), np.full((states, states), 1 / states)
    return peer


def stacked(y: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Sequences as hmmlearn takes them."""
    return y.reshape(-1, 1), [y.shape[1]] * len(y)


def sweep_row(sequences: int, steps: int, states: int) -> Row:
    y, planted = regimes(sequences, steps, states)
    peer, theirs = hmmlearn(states, n_iter=SWEEPS, tol=-np.inf), Laps()
    peer._do_mstep = followed_by(peer._do_mstep, theirs)
    path = peer.fit(*stacked(y)).predict(*stacked(y))
    ours, fit = time_sweeps(hidden_markov(states), {"y": list(y)}, SWEEPS)
    scores = [adjusted_rand_score(planted, found) for found in (fit.factors["z"].path("z"), path)]
    quality = "adjusted Rand index {:.3f}, hmmlearn {:.3f}".format(*scores)
    work = f"HMM sweep, {sequences:,} x {steps:,} steps, K={states}"
    return faster(work, ours, theirs.sweep, target=2, quality=quality)


def fit_row(sequences: int, steps: int, states: int) -> Row:
    """Each stops by its own default rule. hmmlearn's forward pass scores both, ours at its posterior means."""
    (y, _), (held, _) = (regimes(sequences, steps, states, seed) for seed in (0, 1))
    theirs, peer = timed(lambda: hmmlearn(states, n_iter=MOST_PEER_SWEEPS).fit(*stacked(y)))
    ours, fit = time_fit(partial(hidden_markov, states), {"y": list(y)})
    found = hmmlearn(states)
    found.startprob_, found.transmat_ = fit["start"].mean, fit["A"].mean
    found.means_, found.covars_ = fit["mu"].mean[:, None], 1 / fit["tau"].mean[:, None]
    score, goal = (each.score(*stacked(held)) / held.size for each in (found, peer))
    quality = f"held-out log density {score:.4f} at sweep {fit.sweeps}, hmmlearn {goal:.4f} at {peer.monitor_.iter}"
    work = f"HMM, whole fit, {sequences:,} x {steps:,} steps, K={states}"
    return faster(work, ours, theirs, target=4, quality=quality, as_good=score >= goal - TIE)


def level_row() -> Row:
    rng = np.random.default_rng(0)
    y = 1000 + 40 * rng.normal(size=LEVEL_STEPS).cumsum() + 120 * rng.normal(size=LEVEL_STEPS)
    ours, fit = time_fit(local_level, {"y": y})
    peer = UnobservedComponents(y, "local level")
    theirs, best = timed(lambda: peer.fit(disp=False, return_params=True))
    quality = f"log-likelihood {peer.loglike([fit['r'].mean, fit['q'].mean]):.2f}, statsmodels {peer.loglike(best):.2f}"
    return faster(f"Local level, {LEVEL_STEPS:,} steps, whole fit", ours, theirs, target=2, quality=quality)


def rows(folder: Path | None) -> Iterator[Row]:
    yield from (sweep_row(*size) for size in SWEEP_SIZES)
    yield from (fit_row(*size) for size in FIT_SIZES)
    yield level_row()
