"""Survival analysis: Weibull lifetimes, some of them censored, and a survival curve for each group."""

import numpy as np

import ppl
from ppl.examples import datasets

DAYS = [20, 40, 60]


def model() -> ppl.Model:
    """Each genotype has its own scale, and all share a shape, so their hazards are proportional."""
    with ppl.Model("Weibull survival") as lifetimes:
        genotype, shape = ppl.Plate("genotype"), ppl.Gamma("shape", 2.0, rate=0.5)
        with genotype:
            scale = ppl.LogNormal("scale", np.log(40), sd=1.0)
        with ppl.Plate("fly"):
            own = scale[ppl.Index("genotype", genotype)]
            ppl.Weibull("days", shape, scale=own, censored=ppl.Data("lost"), observed=True)
        day = ppl.Data("day", DAYS, over=ppl.Plate("age", DAYS))
        with genotype:
            # A fly yet to be born has no data, so it takes no part in the fit.
            unborn = ppl.Weibull("lifetime", shape, scale=scale)
            ppl.Deterministic("alive", ppl.survival(unborn, day))
    return lifetimes


def demo() -> ppl.Fit:
    """Compare how long two genotypes of fruit fly live."""
    flies = datasets.flies()
    fit = model().fit(flies)
    for genotype, curve in zip(fit.coords["genotype"], fit["alive"].mean, strict=True):
        print(f"{genotype}: " + ", ".join(f"{p:.0%} live past day {day}" for p, day in zip(curve, DAYS, strict=True)))
    lost = flies["lost"].to_numpy() == 1
    print(f"The {lost.sum()} lost flies had {np.mean((fit['days'].mean - flies['days'])[lost]):.0f} more days to live")
    return fit
