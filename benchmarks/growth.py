"""How each gallery model's cost grows with its rows, and falls with a second thread."""

import tracemalloc
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import median

from benchmarks import gallery
from benchmarks.report import Row, faster, within
from benchmarks.timing import trace
from ppl.examples import MAIN

ROWS, TIMES, SWEEPS = 100_000, 10, 8


def pass_seconds(case: gallery.Case, threads: int) -> float:
    """The median. A sweep that rejects a trial counts as two passes."""
    run = trace(case.fit, max_sweeps=SWEEPS, tol=0, threads=threads)
    return median((later.clock - earlier.clock) / (later.count - earlier.count) for earlier, later in pairwise(run))


def peak_megabytes(case: gallery.Case) -> float:
    """What a fit allocates, apart from its input and the loaded code."""
    tracemalloc.start()
    try:
        case.fit(max_sweeps=SWEEPS, tol=0, threads=2)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def model_rows(name: str) -> Iterator[Row]:
    small, large = gallery.case(name, ROWS), gallery.case(name, TIMES * ROWS)
    before, after, alone = pass_seconds(small, 2), pass_seconds(large, 2), pass_seconds(large, 1)
    held, now = peak_megabytes(small), peak_megabytes(large)
    quality = f"memory {now:.1f} MB, {now / held:.1f} times as much; two threads give {alone / after:.2f}x"
    work = f"Sweep, {name}, {TIMES * ROWS:,} rows against {ROWS:,}"
    row = within(work, 1000 * after, 1000 * before, unit="ms", slack=TIMES, quality=quality)
    yield replace(row, met=row.met and now <= (1 + TIMES) * held)
    if name in MAIN:
        yield faster(f"Two threads against one, {name}, {TIMES * ROWS:,} rows", after, alone, target=1.7, quality="")


def rows(folder: Path | None) -> Iterator[Row]:
    for name in gallery.swept():
        yield from model_rows(name)
