"""Bayesian principal components (Bishop, 1999): priors that switch spare dimensions off, on a matrix with gaps."""

import numpy as np

import ppl

RANK, NOISE, MISSING = 3, 0.3, 0.2


def model(most: int = 6) -> ppl.Model:
    """Each dimension has its own precision `alpha`, which grows large unless the data needs that dimension."""
    with ppl.Model("Bayesian PCA") as pca:
        n, d, k = ppl.Plate("n"), ppl.Plate("d"), ppl.Plate("k", most)
        tau = ppl.Gamma("tau", 1e-3, rate=1e-3)
        with k:
            alpha = ppl.Gamma("alpha", 1e-3, rate=1e-3)
        with d, k:
            w = ppl.Normal("w", 0.0, precision=alpha)
        with n, k:
            z = ppl.Normal("z", 0.0, sd=1.0)
        with n, d:
            ppl.Normal("x", w @ z, precision=tau, observed=True)
    return pca


def data() -> tuple[np.ndarray, np.ndarray]:
    """A matrix of low rank, and a noisy copy with NaN in its gaps."""
    rng = np.random.default_rng(0)
    clean = rng.normal(size=(150, RANK)) @ rng.normal(size=(RANK, 15))
    return clean, np.where(rng.random(clean.shape) < MISSING, np.nan, rng.normal(clean, NOISE))


def demo() -> ppl.Fit:
    """Find the rank, and fill in the gaps."""
    clean, x = data()
    fit = model().fit({"x": x})
    error = (fit["x"].mean - clean)[np.isnan(x)]
    print(f"Simulated with rank {RANK}, noise {NOISE} and {MISSING:.0%} of the values missing\n")
    print(f"The dimensions have the sizes {np.sort(np.linalg.norm(fit['w'].mean, axis=0))[::-1].round(2)}")
    print(f"The gaps are filled in to ± {error.std():.2f}, where the values spread by ± {clean.std():.2f}")
    return fit
