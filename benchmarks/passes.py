"""Passes over the data, against plain coordinate ascent from the same seed. The start and rejected trials count."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean
from unittest import mock

from benchmarks import gallery
from benchmarks.report import Row, faster
from benchmarks.timing import Pass, trace

ROWS, MOST_SWEEPS = 2_000, 5_000
CLOSE_NATS = 0.01
# A model that plain ascent fits in this many passes is left out of the mean.
FEW = 20


def passes_to(bound: float, run: list[Pass]) -> int:
    return next(each.count for each in run if each.bound >= bound)


def rows(folder: Path | None) -> Iterator[Row]:
    counts = []
    for name in gallery.swept():
        case = gallery.case(name, ROWS)
        fast = trace(case.fit, max_sweeps=MOST_SWEEPS)
        with mock.patch("ppl.inference.cavi.ACCELERATORS", ()):
            plain = trace(case.fit, max_sweeps=MOST_SWEEPS)
        goal = min(fast[-1].bound, plain[-1].bound) - CLOSE_NATS
        ours, theirs = passes_to(goal, fast), passes_to(goal, plain)
        if theirs > FEW:
            counts.append((ours, theirs))
            quality = (
                f"the start takes {fast[0].count - 1}; stops after {fast[-1].count} at {fast[-1].bound:.2f}, "
                f"plain after {plain[-1].count} at {plain[-1].bound:.2f}"
            )
            row = faster(f"Passes, {name}, {ROWS:,} rows", ours, theirs, target=1, quality=quality, unit="")
            yield replace(row, target="", met=None)
    ours, theirs = map(geometric_mean, zip(*counts, strict=True))
    quality = f"the {len(counts)} gallery models that need over {FEW}, to within {CLOSE_NATS} of the lower final bound"
    yield faster("Passes, geometric mean", ours, theirs, target=3, quality=quality, unit="")
