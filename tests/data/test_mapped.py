import tracemalloc

import numpy as np
import pytest

import ppl
from ppl.examples import gmm, regression

ROWS, COLUMNS = 100_000, 16


def means():
    with ppl.Model() as model:
        n, d = ppl.Plate("n"), ppl.Plate("d")
        with d:
            mu = ppl.Normal("mu", 0.0, sd=10.0)
        with n, d:
            ppl.Normal("x", mu, sd=1.0, observed=True)
    return model


@pytest.mark.parametrize(
    ("model", "dtype", "gaps"),
    [(gmm.model(2), "f8", False), (gmm.model(2), "f4", False), (means(), "f8", True), (None, "f8", False)],
)
def test_a_memmap_is_never_copied_into_memory(tmp_path, model, dtype, gaps):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(ROWS, COLUMNS)) + 3 * rng.integers(2, size=(ROWS, 1))).astype(dtype)
    x[::9, 1] = np.nan if gaps else 0
    np.save(tmp_path / "x.npy", x)
    others = {} if model else {"y": rng.normal(x.mean(1))}
    model = model or regression.model(tuple("abcdefghijklmnop"))
    expected = model.fit({"x": x, **others}, max_sweeps=2, tol=0, threads=1).elbo
    tracemalloc.start()
    try:
        fit = model.fit({"x": np.load(tmp_path / "x.npy", mmap_mode="r"), **others}, max_sweeps=2, tol=0, threads=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert fit.elbo == expected
    assert peak < 0.6 * 8 * x.size
