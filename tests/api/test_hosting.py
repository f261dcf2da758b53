"""The library as a guest: among threads, in child processes, and where nothing can be written."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from helpers.hard_data import hard_case
from threadpoolctl import threadpool_info, threadpool_limits

import ppl
from ppl.examples import gmm

NAMES = ["gmm", "lda", "mf", "hmm", "kalman", "clinics"]
ROWS = np.random.default_rng(0).normal(size=(60_000, 2)) + 4 * (np.arange(60_000) % 2)[:, None]


def python(script, **options):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120, **options)


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


@pytest.fixture
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("eager_switching")
@pytest.mark.parametrize("is_shared", [False, True], ids=["models of their own", "one model"])
def test_fits_in_threads_are_those_made_alone(is_shared):
    shared = hard_case("gmm", "as it is")

    def history(seed):
        model, data, _ = shared if is_shared else hard_case(NAMES[seed], "as it is")
        fit = model.fit(data, seed=seed, max_sweeps=5, tol=0)
        return fit.history, str(fit.summary())

    with threadpool_limits(2, "blas"):
        before = blas_threads()
        with ThreadPoolExecutor(len(NAMES)) as pool:
            together = list(pool.map(history, range(len(NAMES))))
        assert blas_threads() == before
    for seed, (bounds, summary) in enumerate(together):
        alone = history(seed)
        assert bounds == pytest.approx(alone[0], rel=1e-12) and summary == alone[1]


@pytest.mark.parametrize("is_limited_here", [False, True], ids=["no limit", "within the caller's own limit"])
def test_blas_gets_its_threads_back_when_the_first_fit_ends_before_the_second(is_limited_here):
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def fit(reached, until):
        gmm.model(2).fit({"x": ROWS[:20]}, callback=lambda _: (reached.set(), until.wait(10)))

    with threadpool_limits(3, "blas") if is_limited_here else nullcontext(), ThreadPoolExecutor(1) as pool:
        before = blas_threads()
        second = pool.submit(lambda: (first_in.wait(10), fit(second_in, first_out)))
        fit(first_in, second_in)
        first_out.set()
        second.result()
        assert blas_threads() == before
    with ThreadPoolExecutor(1) as pool:  # no thread has kept control of the setting
        assert set(pool.submit(threadpool_limits.wrap(5, "blas")(blas_threads)).result()) == {5}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("start", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_a_child_process_takes_a_model_and_gives_back_the_same_fit(start):
    """The parent has run its kernels and its threads before the child starts."""
    model, options = gmm.model(2), {"max_sweeps": 3, "tol": 0, "threads": 2}
    here = model.fit({"x": ROWS}, **options)
    with multiprocessing.get_context(start).Pool(1) as pool:
        there = pool.apply_async(model.fit, [{"x": ROWS}], options).get(120)
    assert np.array_equal(there.history, here.history) and np.array_equal(there["mu"].mean, here["mu"].mean)


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    """A file stands where each folder would go, which stops the superuser too."""
    shutil.copytree(Path(ppl.__file__).parent, tmp_path / "ppl", ignore=shutil.ignore_patterns("__pycache__"))
    (blocked := tmp_path / "ppl" / "numerics" / "kernels" / "__pycache__").touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "LOCALAPPDATA", "NUMBA_CACHE_DIR"], str(blocked))
    script = "import numpy, ppl.ir.functions as f; print(f.__file__, f.digamma(numpy.ones(f.LARGE))[0], sep='\\n')"
    done = python(script, cwd=tmp_path, env=os.environ | homes | {"PYTHONPATH": str(tmp_path)})
    assert done.stderr == ""
    file, value = done.stdout.splitlines()
    assert Path(file).is_relative_to(tmp_path) and float(value) == pytest.approx(-np.euler_gamma)


SETTINGS = """
import os, random, sys, threading, warnings
from concurrent.futures import ThreadPoolExecutor
import matplotlib.figure, networkx, numba, numpy as np, pandas, scipy.optimize, scipy.sparse, scipy.stats
from threadpoolctl import threadpool_info

def settings():
    return {
        "generators": (str(np.random.get_state()), random.getstate()),
        "warnings": list(warnings.filters),
        "numpy": (np.geterr(), np.get_printoptions()),
        "blas": [pool["num_threads"] for pool in threadpool_info()],
        "matplotlib": dict(dict.items(matplotlib.rcParams)),
        "process": (dict(os.environ), sys.getrecursionlimit(), threading.active_count(), list(sys.path)),
    }

before = settings()
import ppl
from ppl.examples import gmm

data = {"x": np.random.default_rng(0).normal(size=(40, 1))}
fit = gmm.model(2).fit(data, threads=2)
gmm.model(2).fit(data, method="gibbs", draws=5, warmup=0)
fit.sample(3), fit.linear_response(), fit.log_predictive(data), fit.save("fit.ppl"), ppl.load("fit.ppl")
with ThreadPoolExecutor(2) as pool:
    list(pool.map(fit.report, ["a.html", "b.html"]))
    list(pool.map(gmm.model().diagram().save, ["a.pdf", "b.pdf"]))
print([name for name, value in settings().items() if value != before[name]])
"""


@pytest.mark.slow
def test_no_global_setting_is_left_changed(tmp_path):
    done = python(SETTINGS, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(Path(ppl.__file__).parents[1])})
    assert done.stdout == "[]\n", done.stderr
