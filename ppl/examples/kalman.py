"""A level that drifts: a Gaussian chain, which fills in missing values and forecasts."""

import numpy as np

import ppl

STEP, NOISE, GAP = 0.5, 1.0, slice(200, 220)
LEVEL = np.random.default_rng(0).normal(0, STEP, 400).cumsum()


def model() -> ppl.Model:
    """The two standard deviations are `Param`s, so they are set by maximum likelihood."""
    with ppl.Model("Local level") as kalman:
        step, noise = ppl.Param("step"), ppl.Param("noise")
        with ppl.Plate("t"):
            level = ppl.Chain("level", ppl.Flat.dist(), lambda before: ppl.Normal.dist(before, sd=step))
            ppl.Normal("y", level, sd=noise, observed=True)
    return kalman


def data() -> dict[str, np.ndarray]:
    y = np.random.default_rng(1).normal(LEVEL, NOISE)
    y[GAP] = np.nan
    return {"y": y}


def demo() -> ppl.Fit:
    """Smooth a series that has a gap, and look ahead."""
    fit = model().fit(data())
    sd = fit["level"].sd
    print(f"Step {fit['step'].mean:.2f} and noise {fit['noise'].mean:.2f}, simulated as {STEP} and {NOISE}")
    print(f"The level is known to ± {np.median(sd):.2f}, and to ± {sd[GAP].max():.2f} in the middle of the gap\n")
    for ahead, (low, high) in enumerate(zip(*fit.predict("y", ahead=5).interval(0.9), strict=True), 1):
        print(f"{ahead} ahead: between {low:.1f} and {high:.1f} with probability 0.9")
    return fit
