"""Partial pooling of noisy estimates: a HalfCauchy scale, which is in no conjugate family, goes on a grid."""

import numpy as np
import pandas as pd

import ppl

MEAN, SPREAD = 5.0, 3.0
EFFECTS = np.random.default_rng(0).normal(MEAN, SPREAD, 50)


def model() -> ppl.Model:
    """Each study reports an estimate `y` of its own effect, with a known standard error."""
    with ppl.Model("Partial pooling") as pooling:
        mu, tau = ppl.Normal("mu", 0.0, sd=10.0), ppl.HalfCauchy("tau", scale=5.0)
        with ppl.Plate("study"):
            theta = ppl.Normal("theta", mu, sd=tau)
            ppl.Normal("y", theta, sd=ppl.Data("error"), observed=True)
    return pooling


def data() -> pd.DataFrame:
    error = np.linspace(1, 6, len(EFFECTS))
    return pd.DataFrame({"y": np.random.default_rng(1).normal(EFFECTS, error), "error": error})


def demo() -> ppl.Fit:
    """Draw each estimate towards the others, the more so the noisier it is."""
    studies = data()
    fit = model().fit(studies)
    for name, truth in {"mu": MEAN, "tau": SPREAD}.items():
        low, high = fit[name].interval(0.95)
        print(f"{name} is between {low:.1f} and {high:.1f} with probability 0.95, simulated as {truth}")
    alone, pooled = (np.sqrt(np.mean((guess - EFFECTS) ** 2)) for guess in (studies["y"], fit["theta"].mean))
    print(f"The studies' own estimates are off by {alone:.1f}, and the pooled ones by {pooled:.1f}")
    return fit
