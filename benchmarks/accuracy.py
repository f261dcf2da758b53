"""The held-out error of the factorization's default fit, against myFM's variational regressor of the same rank."""

from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from myfm import VariationalFMRegressor
from sklearn.preprocessing import OneHotEncoder

from benchmarks import inputs
from benchmarks.report import Row, within
from benchmarks.scoring import rmse
from ppl.examples import mf

RANK, PEER_SWEEPS = 10, 500


def myfm(train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    """Its predictions. Users and items have priors of their own, and one that training lacks gets the prior mean."""
    pairs = ["user", "item"]
    encoder = OneHotEncoder().fit(pd.concat([train, test])[pairs])
    peer = VariationalFMRegressor(RANK, random_seed=0).fit(
        encoder.transform(train[pairs]),
        train["rating"].to_numpy(float),
        n_iter=PEER_SWEEPS,
        group_shapes=[len(members) for members in encoder.categories_],
    )
    return peer.predict(encoder.transform(test[pairs]))


def rows(folder: Path) -> Iterator[Row]:
    for name in ("movietweetings100k", "jester5k"):
        train, test = inputs.split_ratings(inputs.ratings(folder, name))
        start = perf_counter()
        theirs = rmse(myfm(train, test), test["rating"])
        middle = perf_counter()
        fit = mf.model(RANK).fit(train, progress=False)
        ours = rmse(fit.predict("rating", test).mean, test["rating"])
        quality = f"{len(fit.history)} sweeps in {perf_counter() - middle:.1f} s, myFM {PEER_SWEEPS} in {middle - start:.1f} s"
        yield within(f"Held-out RMSE, {name}, rank {RANK}", ours, theirs, slack=0.003, quality=quality)
