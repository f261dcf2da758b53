"""A sweep of the matrix factorization, against the same model and priors in BayesPy."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from bayespy import nodes
from bayespy.inference import VB

from benchmarks import inputs
from benchmarks.report import Row, faster
from benchmarks.scoring import rmse
from benchmarks.timing import Laps, time_sweeps
from ppl.examples import mf

RANK, VAGUE, SWEEPS = 10, 1e-3, 30


def bayespy(train: pd.DataFrame, test: pd.DataFrame) -> tuple[float, np.ndarray]:
    """The seconds that a sweep takes, and the predictions. `Take` is several times faster than a masked matrix."""
    rng, priors = np.random.default_rng(0), []

    def side(column: str) -> tuple[nodes.GaussianARD, nodes.GaussianARD]:
        members = 1 + int(max(train[column].max(), test[column].max()))
        bias_precision, relevance = nodes.Gamma(VAGUE, VAGUE), nodes.Gamma(VAGUE, VAGUE, plates=(RANK,))
        mean = nodes.GaussianARD(0, 1, shape=(RANK,))
        priors.extend([bias_precision, mean, relevance])
        factors = nodes.GaussianARD(mean, relevance, shape=(RANK,), plates=(members,))
        factors.initialize_from_value(rng.normal(0, 0.3, (members, RANK)))
        return nodes.GaussianARD(0, bias_precision, shape=(), plates=(members,)), factors

    (a, u), (b, v) = side("user"), side("item")
    mu, tau = nodes.GaussianARD(0, 1e-6, shape=()), nodes.Gamma(VAGUE, VAGUE)

    def cells(table: pd.DataFrame) -> nodes.Add:
        i, j = table["user"].to_numpy(), table["item"].to_numpy()
        return nodes.Add(mu, nodes.Take(a, i), nodes.Take(b, j), nodes.Dot(nodes.Take(u, i), nodes.Take(v, j)))

    rating = nodes.GaussianARD(cells(train), tau)
    rating.observe(train["rating"].to_numpy())
    laps = Laps()
    VB(rating, mu, a, b, u, v, *priors, tau, callback=laps).update(repeat=SWEEPS, tol=-np.inf, verbose=False)
    return laps.sweep, cells(test).get_moments()[0]


def rows(folder: Path) -> Iterator[Row]:
    train, test = inputs.split_ratings(inputs.ratings(folder, "filmtrust"))
    theirs, predicted = bayespy(train, test)
    ours, fit = time_sweeps(mf.model(RANK, VAGUE), train, SWEEPS)
    errors = [rmse(guess, test["rating"]) for guess in (fit.predict("rating", test).mean, predicted)]
    quality = "held-out RMSE {:.4f}, BayesPy {:.4f}".format(*errors)
    yield faster(f"Factorization sweep, filmtrust, rank {RANK}", ours, theirs, target=30, quality=quality)
