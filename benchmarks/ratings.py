"""The factorization against myFM's variational regressor of the same rank, which has only one thread."""

import contextlib
import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from myfm import VariationalFMRegressor
from sklearn.preprocessing import OneHotEncoder

import ppl
from benchmarks import inputs
from benchmarks.report import Row, faster, within
from benchmarks.scoring import TIE, rmse
from benchmarks.timing import Stopwatch, time_to_reach, timed
from ppl.examples import mf

RANKS = (10, 30)
# myFM has no stopping rule. These are its default, and a long run.
DEFAULT_SWEEPS, LONG_SWEEPS = 100, 500


def myfm(train: pd.DataFrame, test: pd.DataFrame, rank: int, sweeps: int = DEFAULT_SWEEPS, seed: int = 0) -> Stopwatch:
    """Its error after each sweep. Users and items have priors of their own, and unseen ones get the prior mean."""
    pairs = ["user", "item"]
    encoder = OneHotEncoder().fit(pd.concat([train, test])[pairs])
    known, held = (encoder.transform(table[pairs]) for table in (train, test))
    groups, watch = [len(members) for members in encoder.categories_], Stopwatch()

    def mark(sweep: int, machine: Any, *rest: object) -> tuple[bool, None]:
        watch.mark(lambda: rmse(machine.predict_score(held, []), test["rating"]))
        return False, None

    with contextlib.redirect_stderr(io.StringIO()):  # its progress bar has no switch
        peer = VariationalFMRegressor(rank, random_seed=seed)
        peer.fit(known, train["rating"].to_numpy(float), n_iter=sweeps, group_shapes=groups, callback=mark)
    return watch


def error(test: pd.DataFrame, fit: ppl.Fit) -> float:
    return rmse(fit.predict("rating", test).mean, test["rating"])


def race_rows(name: str, train: pd.DataFrame, test: pd.DataFrame, rank: int) -> Iterator[Row]:
    """To a tie with the peer's default run, and with its best point, where only held-out data could stop it."""
    peer = myfm(train, test, rank)
    for words, goal in (("default", peer.marks[-1].loss), ("best", peer.least)):
        goal *= 1 + TIE
        theirs = peer.reaching(goal) if words == "best" else peer.marks[-1]
        ours = time_to_reach(goal, partial(error, test), partial(mf.model, rank), train, most_sweeps=40)
        quality = f"held-out RMSE {ours.loss:.4f} at sweep {ours.sweeps}, myFM {theirs.loss:.4f} at {theirs.sweeps}"
        work = f"To myFM's {words} RMSE, {name}, rank {rank}"
        yield faster(work, ours.seconds, theirs.seconds, target=2, quality=quality, as_good=ours.loss <= goal)


def default_row(name: str, train: pd.DataFrame, test: pd.DataFrame, rank: int) -> Row:
    """Our default fit, against the better of the peer's default and its long run."""
    marks = myfm(train, test, rank, LONG_SWEEPS).marks
    theirs = min(marks[DEFAULT_SWEEPS - 1], marks[-1], key=lambda mark: mark.loss)
    seconds, fit = timed(lambda: mf.model(rank).fit(train, progress=False))
    quality = f"{fit.sweeps} sweeps in {seconds:.1f} s, myFM {theirs.sweeps} in {theirs.seconds:.1f} s"
    return within(f"Held-out RMSE, {name}, rank {rank}", error(test, fit), theirs.loss, slack=0.003, quality=quality)


def rows(folder: Path) -> Iterator[Row]:
    for name in ("movietweetings100k", "jester5k"):
        train, test = inputs.split_ratings(inputs.ratings(folder, name))
        yield from (row for rank in RANKS for row in race_rows(name, train, test, rank))
        yield default_row(name, train, test, RANKS[0])
