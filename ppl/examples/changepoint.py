"""A change point: one discrete unknown that ranges over the rows themselves."""

import numpy as np
import pandas as pd

import ppl

YEARS, CHANGE, EARLY, LATE = np.arange(1900, 2000), 1940, 6.0, 1.5


def model() -> ppl.Model:
    """Counts have one rate before the year `when`, and another from then on."""
    with ppl.Model("Change point") as changepoint:
        n = ppl.Plate("n")
        early, late = ppl.Gamma("early", 1.0, rate=0.2), ppl.Gamma("late", 1.0, rate=0.2)
        when = ppl.Categorical("when", 1 / n.size, over=n)
        with n:
            year = ppl.Data("year")
            ppl.Poisson("count", ppl.where(year >= year[when], late, early), observed=True)
    return changepoint


def data() -> pd.DataFrame:
    return pd.DataFrame(
        {"year": YEARS, "count": np.random.default_rng(0).poisson(np.where(YEARS < CHANGE, EARLY, LATE))}
    )


def demo() -> ppl.Fit:
    """Date the change."""
    fit = model().fit(data())
    print(f"Simulated with a fall from {EARLY} to {LATE} in {CHANGE}\n")
    print(f"The rate falls from {fit['early'].mean:.1f} to {fit['late'].mean:.1f}")
    for row in np.flatnonzero(fit["when"].mean > 0.02):
        print(f"  in {YEARS[row]} with probability {fit['when'].mean[row]:.2f}")
    return fit
