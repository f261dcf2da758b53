"""Robust regression: a Student-t likelihood gives outliers little weight."""

import numpy as np

import ppl

INTERCEPT, SLOPE, OUTLIERS = 1.0, 2.0, 6


def model(df: float = 3.0) -> ppl.Model:
    """A line with heavy-tailed noise. As `df` grows, the noise becomes normal."""
    with ppl.Model("Robust regression") as robust:
        a, b = ppl.Normal("a", 0.0, sd=10.0), ppl.Normal("b", 0.0, sd=10.0)
        tau = ppl.Gamma("tau", 1.0, rate=0.1)
        with ppl.Plate("n"):
            ppl.StudentT("y", df, a + b * ppl.Data("x"), precision=tau, observed=True)
    return robust


def data() -> dict[str, np.ndarray]:
    x = np.linspace(-2, 2, 60)
    y = np.random.default_rng(0).normal(INTERCEPT + SLOPE * x, 0.3)
    y[-OUTLIERS:] -= 10
    return {"x": x, "y": y}


def demo() -> ppl.Fit:
    """Fit a line whose last few values are far too low, with heavy tails and with light ones."""
    print(f"Simulated with slope {SLOPE} and {OUTLIERS} outliers\n")
    fits = {df: model(df).fit(data()) for df in (3, 1000)}
    for df, fit in fits.items():
        print(f"{df:4} degrees of freedom: slope {fit['b'].mean:.2f} ± {fit['b'].sd:.2f}, bound {fit.elbo:.1f}")
    return fits[3]
