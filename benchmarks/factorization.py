"""A sweep of the matrix factorization, against the same model and priors in BayesPy."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import inputs
from benchmarks.bayespy_models import Factorization
from benchmarks.report import Row, faster
from benchmarks.scoring import rmse
from benchmarks.timing import Laps, time_sweeps
from ppl.examples import mf

RANK, SWEEPS = 10, 30


def rows(folder: Path) -> Iterator[Row]:
    table = inputs.ratings(folder, "filmtrust")
    train, test = inputs.split_ratings(table)
    peer, theirs = Factorization(train, table["user"].nunique(), table["item"].nunique(), RANK), Laps()
    peer.engine.set_callback(theirs)
    peer.engine.update(repeat=SWEEPS, tol=-np.inf, verbose=False)
    ours, fit = time_sweeps(mf.model(RANK), train, SWEEPS)
    guesses = fit.predict("rating", test).mean, peer.cells(test).get_moments()[0]
    quality = "held-out RMSE {:.4f}, BayesPy {:.4f}".format(*(rmse(guess, test["rating"]) for guess in guesses))
    yield faster(f"Factorization sweep, filmtrust, rank {RANK}", ours, theirs.sweep, target=30, quality=quality)
