"""Each method, and each call on a model or a fit, at three sizes: the slowest case, and the median model.

Times are those of the processor, on one thread. A call is cold, so it pays for its own algebra.
"""

import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from time import perf_counter, process_time

from threadpoolctl import threadpool_limits

import ppl
from benchmarks import gallery
from benchmarks.report import Row, within
from ppl.examples import lda

# Three take tables, two take arrays, and one takes a sparse matrix.
MODELS = ("regression", "mf", "raters", "gmm", "hmm", "lda")
SIZES = (200, 5_000, 50_000)
DRAWS = {"draws": 20, "warmup": 20, "chains": 1}
METHODS = {
    "VB": {},
    "EM": {"method": "em"},
    "SVI": {"method": "svi"},
    "40 Gibbs draws": {"method": "gibbs", **DRAWS},
    "collapsed VB": {"collapse": True},
    "40 collapsed draws": {"method": "gibbs", "collapse": True, **DRAWS},
}
# Seconds that anything here may take.
PATIENCE = 5.0

Calls = dict[str, Callable[[], object]]


def on_model(case: gallery.Case, folder: Path) -> Calls:
    return {
        "Diagram": lambda: case.declare().diagram().save(folder / "model.svg"),
        "Printed derivation": lambda: str(case.declare().derive()),
    }


def on_fit(case: gallery.Case, folder: Path) -> Calls:
    fit, data, graph = case.fit(threads=1), case.data, case.model.graph
    observed, latents = graph.of_kind("observed")[0].name, [variable.name for variable in graph.of_kind("latent")]
    return {
        "summary": lambda: repr(fit.summary()),
        "to_frame of each latent": lambda: [fit[name].to_frame() for name in latents],
        "sample(100)": lambda: fit.sample(100),
        "A replicate's interval": lambda: fit.predict(observed).interval(),
        "log_predictive": lambda: fit.log_predictive(data),
        "infer": lambda: fit.infer(data),
        "update": lambda: fit.update(data),
        "waic(draws=100)": lambda: fit.waic(draws=100),
        "save and load": lambda: (fit.save(folder / "fit.ppl"), ppl.load(folder / "fit.ppl")),
        "plot": lambda: fit.plot(latents[-1]).encoded("png"),
    }


def on_data(case: gallery.Case, folder: Path) -> Calls:
    return {f"Fit by {name}": partial(case.fit, threads=1, **options) for name, options in METHODS.items()}


def timed_rows(calls_of: Callable[[gallery.Case, Path], Calls], sizes: tuple[int, ...], folder: Path) -> Iterator[Row]:
    """A model that refuses a call is left out of it."""
    seconds = defaultdict[str, defaultdict[int, dict[str, float]]](lambda: defaultdict(dict))
    for size, name in product(sizes, MODELS):
        for work, call in calls_of(gallery.case(name, size), folder).items():
            with suppress(ppl.Error):
                start = process_time()
                call()
                seconds[work][size][name] = process_time() - start
    for work, by_size in seconds.items():
        most, name, size = max((time, name, size) for size, each in by_size.items() for name, time in each.items())
        medians = ", ".join(f"{median(each.values()):.3f} s at {size:,}" for size, each in by_size.items())
        yield within(work, round(most, 3), PATIENCE, unit="s", quality=f"{name} at {size:,} rows; median {medians}")


def command(*arguments: object) -> Row:
    start = perf_counter()
    subprocess.run([sys.executable, "-m", "ppl", *map(str, arguments)], check=True, capture_output=True)
    return within(
        f"The command `ppl {arguments[0]}`, by the clock", round(perf_counter() - start, 2), PATIENCE, unit="s"
    )


def rows(folder: Path | None) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name, threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        scratch = Path(name)
        yield command("derive", lda.__file__)
        yield command("draw", lda.__file__, "-o", scratch / "model.svg")
        yield from timed_rows(on_model, SIZES[:1], scratch)
        yield from timed_rows(on_data, SIZES, scratch)
        yield from timed_rows(on_fit, SIZES, scratch)
