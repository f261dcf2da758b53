"""What a user waits for in a new process: the import, the first derivation, and a first small fit."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from unittest import mock

from benchmarks import gallery
from benchmarks.report import Row, within
from benchmarks.timing import followed_by
from ppl.examples import MAIN
from ppl.inference.problem import Compiler

REPEATS = 3

DERIVE = """
import importlib, sys, time
model = importlib.import_module("ppl.examples." + sys.argv[1]).model()
start = time.perf_counter()
import networkx
imported = time.perf_counter()
model.derive()
print(time.perf_counter() - imported, imported - start)
"""

# Each run has other names and sizes, so that a cache of generated code could not help it.
FIT = """
import sys, numpy as np, ppl
run = int(sys.argv[1])
with ppl.Model() as model:
    d, k = ppl.Plate("d"), ppl.Plate("k", 3 + run)
    weights = ppl.Dirichlet(f"weights{run}", 0.01, over=k)
    with k:
        precision = ppl.Wishart(f"precision{run}", df=d.size + 1, scale=1.0, over=d)
        centre = ppl.MvNormal(f"centre{run}", 0.0, precision=0.01 * precision, over=d)
    with ppl.Plate("n"):
        z = ppl.Categorical("z", weights)
        ppl.MvNormal("x", centre[z], precision=precision[z], observed=True)
rng = np.random.default_rng(run)
print(model.fit({"x": rng.normal(size=(300, 2)) + 6 * rng.integers(2, size=(300, 1))}).converged)
"""


COLD_FIT = """
import sys
from benchmarks import gallery
print(gallery.case(sys.argv[1], 5000).fit().converged)
"""

IMPORT = """
import time
start = time.perf_counter()
import ppl
print(time.perf_counter() - start)
"""


def run(script: str, argument: object = "", **environment: str) -> tuple[float, list[str]]:
    """The seconds that a new process takes over a script, and the words that it prints."""
    command, root, start = [sys.executable, "-c", script, str(argument)], Path(__file__).parents[1], perf_counter()
    output = subprocess.check_output(command, text=True, cwd=root, env=os.environ | environment)
    return perf_counter() - start, output.split()


def cold_row(name: str) -> Row:
    with tempfile.TemporaryDirectory() as empty:
        seconds, (converged,) = run(COLD_FIT, name, NUMBA_CACHE_DIR=empty)
    work = f"The very first fit, compiling its kernels, {name}"
    return within(work, round(seconds, 2), 15, unit="s", quality=f"converged: {converged}")


def derives_again(name: str) -> bool:
    """Whether a second fit asks the compiler for anything that the first did not leave there."""
    case, once, made = gallery.case(name, 200), Compiler.once, mock.Mock()
    case.fit()
    with mock.patch.object(Compiler, "once", lambda self, key, make: once(self, key, followed_by(make, made))):
        case.fit()
    return made.called


def rows(folder: Path | None) -> Iterator[Row]:
    run(FIT, 0)  # fills the caches of kernels and bytecode
    yield within("import ppl", round(min(float(run(IMPORT)[1][0]) for _ in range(REPEATS)), 3), 0.6, unit="s")
    for name in MAIN:
        seconds, imports = min(tuple(map(float, run(DERIVE, name)[1])) for _ in range(REPEATS))
        quality = f"after {imports:.2f} s to import NetworkX"
        yield within(f"First derive(), {name}", round(seconds, 3), 0.5, unit="s", quality=quality)
    seconds, (converged,) = min(run(FIT, 1 + repeat) for repeat in range(REPEATS))
    work = "New process: import, fit a new model"
    yield within(work, round(seconds, 2), 3, unit="s", quality=f"converged: {converged}")
    yield from map(cold_row, (*MAIN, "hmm", "kalman"))
    again = list(filter(derives_again, gallery.SIMULATORS))
    work = "Gallery models whose second fit derives anything"
    yield Row(work, str(len(again)), f"of {len(gallery.SIMULATORS)}", "", "0", not again, ", ".join(again))
