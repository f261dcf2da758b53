"""What a user waits for in a new process: the first derivation, and a first small fit."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

from benchmarks.report import Row, within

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


def run(script: str, argument: object) -> tuple[float, list[str]]:
    """The seconds that a new process takes over a script, and the words that it prints."""
    start = perf_counter()
    output = subprocess.check_output([sys.executable, "-c", script, str(argument)], text=True)
    return perf_counter() - start, output.split()


def rows(folder: Path | None) -> Iterator[Row]:
    run(FIT, 0)  # fills the caches of kernels and bytecode
    for name in ("lda", "gmm", "mf"):
        seconds, imports = min(tuple(map(float, run(DERIVE, name)[1])) for _ in range(REPEATS))
        quality = f"after {imports:.2f} s to import NetworkX"
        yield within(f"First derive(), {name}", round(seconds, 3), 0.5, unit="s", quality=quality)
    seconds, (converged,) = min(run(FIT, 1 + repeat) for repeat in range(REPEATS))
    yield within(
        "New process: import, fit a new model", round(seconds, 2), 3, unit="s", quality=f"converged: {converged}"
    )
