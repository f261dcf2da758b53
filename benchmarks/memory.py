"""Peak memory of a new process, against 500 MB plus three times the input and the posterior asked for."""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from scipy import sparse

import ppl
from benchmarks import inputs, mixture
from benchmarks.report import Row, within
from ppl.examples import gmm, lda, mf

ALLOWANCE, MB = 500e6, 1e6

# Linux's VmHWM starts afresh in a new program, where getrusage would carry over the peak of this one.
CHILD = """
import pickle, sys
with open(sys.argv[1], "rb") as file:
    build, data, names = pickle.load(file)
fit = build().fit(data, max_sweeps=3, tol=0, progress=False)
means = [fit[name].mean for name in names]
with open("/proc/self/status") as status:
    peak = next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))
print(peak, sum(mean.nbytes for mean in means))
"""


def peak_bytes(build: Callable[[], ppl.Model], data: Any, names: list[str]) -> tuple[int, int, int]:
    """Fit `build()` in a new process and read the means of `names`. Give its peak, the data's size and the means'."""
    with tempfile.NamedTemporaryFile() as file:
        pickle.dump((build, data, names), file, protocol=5)  # which loads arrays without a copy
        file.flush()
        given = file.tell()
        output = subprocess.check_output([sys.executable, "-W", "ignore", "-c", CHILD, file.name])
    peak, asked = map(int, output.split())
    return peak, given, asked


def measure(work: str, build: Callable[[], ppl.Model], data: Any, names: list[str]) -> Row:
    peak, given, asked = peak_bytes(build, data, names)
    limit, quality = ALLOWANCE + 3 * (given + asked), f"input {given / MB:.0f} MB, posterior {asked / MB:.0f} MB"
    return within(f"Memory, {work}", round(peak / MB), round(limit / MB), unit="MB", quality=quality)


def rows(folder: Path) -> Iterator[Row]:
    for times in (1, 10):
        for size, dimensions, components in mixture.TARGETS:
            data = {"x": inputs.clusters(times * size, dimensions, components)[0]}
            work = f"mixture, N={times * size:,} D={dimensions} K={components}"
            yield measure(work, partial(gmm.model, components), data, ["pi", "mu", "Lambda"])
        for name in ("ap", "kos"):
            counts = sparse.vstack([inputs.corpus(folder, name)] * times, format="csr")
            yield measure(f"LDA, {times} x {name}", partial(lda.model, 50), {"w": counts}, ["beta", "theta"])
        for name in ("filmtrust", "movietweetings100k", "jester5k"):
            table = inputs.ratings(folder, name)
            copies = [table.assign(user=table["user"] * times + copy) for copy in range(times)]
            yield measure(f"MF, {times} x {name}", mf.model, pd.concat(copies, ignore_index=True), ["u", "v"])
