"""Regression with a relevance precision for each input, against scikit-learn's `ARDRegression` with the same priors."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.linear_model import ARDRegression

import ppl
from benchmarks.report import Row, faster
from benchmarks.scoring import TIE, rmse
from benchmarks.timing import time_fit, timed

ROWS, INPUTS, RELEVANT = 10_000, 500, 25
# The peer's default shape and rate for every precision.
VAGUE = 1e-6


def model() -> ppl.Model:
    with ppl.Model("Relevance regression") as relevance:
        d = ppl.Plate("d")
        b, tau = ppl.Flat("b"), ppl.Gamma("tau", VAGUE, rate=VAGUE)
        with d:
            w = ppl.Normal("w", 0.0, precision=ppl.Gamma("alpha", VAGUE, rate=VAGUE))
        with ppl.Plate("n"):
            ppl.Normal("y", b + ppl.Data("x", over=d) @ w, precision=tau, observed=True)
    return relevance


def data(rows: int, seed: int) -> dict[str, np.ndarray]:
    """Correlated inputs, of which few matter."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, INPUTS)) + 0.5 * rng.normal(size=(rows, 1))
    return {"x": x, "y": rng.normal(1 + x[:, :RELEVANT] @ np.linspace(-1, 1.5, RELEVANT))}


def rows(folder: Path | None) -> Iterator[Row]:
    train, test = data(ROWS, 0), data(ROWS, 1)
    theirs, peer = timed(lambda: ARDRegression().fit(train["x"], train["y"]))
    ours, fit = time_fit(model, train)
    error, goal = rmse(fit["b"].mean + test["x"] @ fit["w"].mean, test["y"]), rmse(peer.predict(test["x"]), test["y"])
    quality = f"held-out RMSE {error:.4f} at sweep {fit.sweeps}, scikit-learn {goal:.4f} at {peer.n_iter_}"
    work = f"Relevance regression, {ROWS // 1000}k x {INPUTS}, whole fit"
    yield faster(work, ours, theirs, target=2, quality=quality, as_good=error <= goal * (1 + TIE))
