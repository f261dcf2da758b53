"""The closed-form factorization, against the one SVD that it needs."""

from collections.abc import Iterator
from pathlib import Path
from timeit import timeit

import numpy as np

import ppl
from benchmarks.report import Row, within

ROWS, COLUMNS, RANK, REPEATS = 2000, 1000, 20, 5


def rows(folder: Path | None) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(ROWS, RANK)) @ rng.normal(size=(RANK, COLUMNS)) + rng.normal(size=(ROWS, COLUMNS))
    works = (lambda: ppl.analytic.factorize(matrix).mean, lambda: np.linalg.svd(matrix, full_matrices=False))
    ours, svd = np.min([[timeit(work, number=1) for work in works] for _ in range(REPEATS)], axis=0)
    quality = f"rank {ppl.analytic.factorize(matrix).rank}, true rank {RANK}"
    yield within(f"Closed-form factorization, {ROWS} x {COLUMNS}", ours, svd, unit="s", slack=0.2, quality=quality)
