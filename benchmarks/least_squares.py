"""A sweep of a large factorization, against the exact alternating least squares of `implicit`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks import memory
from benchmarks.report import Row, faster, within
from benchmarks.timing import Laps, time_sweeps
from ppl.examples import mf

RATINGS, USERS, ITEMS, RANK, SWEEPS, MOST_MB = 2_000_000, 50_000, 8_000, 32, 6, 1500


def ratings() -> pd.DataFrame:
    """Every pair is as likely as any other, which is the worst case for a cache."""
    rng = np.random.default_rng(0)
    user, item = rng.integers(USERS, size=RATINGS), rng.integers(ITEMS, size=RATINGS)
    products = sum(rng.normal(0, 0.5, USERS)[user] * rng.normal(0, 0.5, ITEMS)[item] for _ in range(8))
    return pd.DataFrame({"user": user, "item": item, "rating": rng.normal(3 + products, 0.5)})


def sweep_row(table: pd.DataFrame) -> Row:
    matrix, theirs = sparse.csr_matrix((table["rating"].abs(), (table["user"], table["item"]))), Laps()
    with threadpool_limits(1, "blas"):  # as its documentation asks, since it has threads of its own
        peer = AlternatingLeastSquares(RANK, use_cg=False, dtype=np.float64, iterations=SWEEPS, random_state=0)
        peer.fit(matrix, show_progress=False, callback=theirs)
    ours, _ = time_sweeps(mf.model(RANK), table, SWEEPS, refine=False)
    work = f"Factorization sweep, {RATINGS:,} ratings, rank {RANK}"
    return faster(work, ours, theirs.sweep, target=1, quality=f"{USERS:,} users, {ITEMS:,} items")


def memory_row(table: pd.DataFrame) -> Row:
    peak, _, _ = memory.peak_bytes(partial(mf.model, RANK), table, ["u", "v"])
    return within("Its memory", round(peak / memory.MB), MOST_MB, unit="MB")


def rows(folder: Path | None) -> Iterator[Row]:
    yield sweep_row(table := ratings())
    yield memory_row(table)
