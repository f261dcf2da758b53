"""Effective draws a second of the worst quantity, against NumPyro's NUTS. Each runs four chains in turn on one thread.

NumPyro's compilation is left out. So is the loading of ppl's kernels, but its time includes deriving the model.
"""

from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import numpy as np
from scipy import stats

from benchmarks.applied_models import ANALYSES, Analysis, nuts
from benchmarks.report import Row
from ppl.numerics.diagnostics import effective_size

TARGET = 2
# The two samplers' means may differ by this many posterior standard deviations.
MOST_GAP = 0.25


def sampled(analysis: Analysis) -> tuple[float, dict[str, np.ndarray]]:
    began = perf_counter()
    sample = analysis.model().fit(analysis.data, method="gibbs", threads=1, progress=False).solution.sample
    seconds, shape = perf_counter() - began, (sample.length, sample.chains, -1)
    return seconds, {name: sample.arrays[f"draws {name}"].reshape(shape) for name in analysis.names}


def compared(name: str) -> tuple[float, Row]:
    """The ratio of the rates, which is 0 if the two posteriors disagree, and its row."""
    seconds, draws = zip(sampled(ANALYSES[name]), nuts(ANALYSES[name]), strict=True)
    ours, theirs = (np.concatenate(list(each.values()), -1) for each in draws)
    sizes = [float(effective_size(each).min()) for each in (ours, theirs)]
    rates = np.divide(sizes, seconds)
    gap = np.max(np.abs(ours.mean((0, 1)) - theirs.mean((0, 1))) / theirs.std((0, 1)))
    quality = f"{sizes[0]:.0f} in {seconds[0]:.2f} s against {sizes[1]:.0f} in {seconds[1]:.2f} s; {gap:.2f} sd apart"
    shown = (*(f"{rate:,.0f} /s" for rate in rates), f"{rates[0] / rates[1]:.1f}x")
    return rates[0] / rates[1] * (gap <= MOST_GAP), Row(f"Effective draws, {name}", *shown, "", None, quality)


def rows(folder: Path | None) -> Iterator[Row]:
    sampled(ANALYSES["eight schools"])
    ratios = []
    for name in ANALYSES:
        ratio, row = compared(name)
        ratios.append(ratio)
        yield row
    mean = stats.gmean(ratios)
    yield Row("Effective draws a second, geometric mean", "", "", f"{mean:.1f}x", f">= {TARGET}x", mean >= TARGET, "")
