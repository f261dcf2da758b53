"""The held-out error of the factorization's default fit, against myFM's variational regressor of the same rank."""

import contextlib
import io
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

RANK = 10
# myFM has no stopping rule, so it gets the better of its default and a long run.
PEER_SWEEPS = (100, 500)


def myfm(train: pd.DataFrame, test: pd.DataFrame, sweeps: int) -> np.ndarray:
    """Its predictions. Users and items have priors of their own, and one that training lacks gets the prior mean."""
    pairs = ["user", "item"]
    encoder = OneHotEncoder().fit(pd.concat([train, test])[pairs])
    groups = [len(members) for members in encoder.categories_]
    peer = VariationalFMRegressor(RANK, random_seed=0)
    with contextlib.redirect_stderr(io.StringIO()):  # its progress bar has no switch
        peer.fit(encoder.transform(train[pairs]), train["rating"].to_numpy(float), n_iter=sweeps, group_shapes=groups)
    return peer.predict(encoder.transform(test[pairs]))


def rows(folder: Path) -> Iterator[Row]:
    for name in ("movietweetings100k", "jester5k"):
        train, test = inputs.split_ratings(inputs.ratings(folder, name))
        theirs, best = min((rmse(myfm(train, test, sweeps), test["rating"]), sweeps) for sweeps in PEER_SWEEPS)
        start = perf_counter()
        fit = mf.model(RANK).fit(train, progress=False)
        quality = f"{len(fit.history)} sweeps in {perf_counter() - start:.1f} s; myFM at {best} sweeps"
        ours = rmse(fit.predict("rating", test).mean, test["rating"])
        yield within(f"Held-out RMSE, {name}, rank {RANK}", ours, theirs, slack=0.003, quality=quality)
