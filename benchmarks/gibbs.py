"""A Gibbs draw of the matrix factorization, against myFM's Gibbs regressor of the same rank."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from myfm import MyFMRegressor
from sklearn.preprocessing import OneHotEncoder

import ppl
from benchmarks import inputs
from benchmarks.report import Row, faster
from benchmarks.scoring import rmse
from benchmarks.timing import Laps
from ppl.examples import mf

RANK, WARMUP, DRAWS = 10, 50, 150


def myfm(train: pd.DataFrame, test: pd.DataFrame) -> tuple[float, np.ndarray]:
    """The seconds that a draw takes, and the predictions. Users and items have priors of their own."""
    pairs, laps = ["user", "item"], Laps()
    encoder = OneHotEncoder().fit(pd.concat([train, test])[pairs])

    def lap(*state: object) -> tuple[bool, None]:
        laps()
        return False, None

    peer = MyFMRegressor(RANK, random_seed=0)
    with contextlib.redirect_stderr(io.StringIO()):  # its progress bar has no switch
        peer.fit(
            encoder.transform(train[pairs]),
            train["rating"].to_numpy(float),
            n_iter=WARMUP + DRAWS,
            n_kept_samples=DRAWS,
            group_shapes=[len(members) for members in encoder.categories_],
            callback=lap,
        )
    return laps.sweep, peer.predict(encoder.transform(test[pairs]))


def rows(folder: Path) -> Iterator[Row]:
    for name in ("movietweetings100k", "jester5k"):
        train, test = inputs.split_ratings(inputs.ratings(folder, name))
        (theirs, predicted), ours = myfm(train, test), Laps()
        with warnings.catch_warnings(action="ignore", category=ppl.ConvergenceWarning):
            fit = mf.model(RANK).fit(
                train, method="gibbs", draws=DRAWS, warmup=WARMUP, chains=1, callback=ours, progress=False
            )
        errors = [rmse(guess, test["rating"]) for guess in (fit.predict("rating", test).mean, predicted)]
        quality = "held-out RMSE {:.4f}, myFM {:.4f}".format(*errors)
        yield faster(f"Gibbs draw, {name}, rank {RANK}", ours.sweep, theirs, target=2, quality=quality)
