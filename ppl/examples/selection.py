"""Variable selection with a spike and a slab: choosing the blocks of q yourself (Carbonetto and Stephens, 2012)."""

import numpy as np

import ppl

INPUTS, WEIGHTS = 40, {3: 1.5, 17: -1.0, 28: 0.8}


def model() -> ppl.Model:
    """Each weight is either exactly 0 or normal."""
    with ppl.Model("Spike and slab") as selection:
        n, d = ppl.Plate("n"), ppl.Plate("d")
        rho, tau = ppl.Beta("rho", 1.0, 1.0), ppl.Gamma("tau", 1.0, rate=1.0)
        with d:
            used, slab = ppl.Bernoulli("s", rho), ppl.Normal("slab", 0.0, sd=1.0)
            w = ppl.Deterministic("w", ppl.where(used, slab, 0.0))
        with n:
            ppl.Normal("y", ppl.Data("x", over=d) @ w, precision=tau, observed=True)
    return selection


def data() -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(120, INPUTS))
    return {"x": x, "y": rng.normal(x[:, list(WEIGHTS)] @ list(WEIGHTS.values()))}


def demo() -> ppl.Fit:
    """Find the few inputs that matter. Each switch shares a factor with its own slab, and with no other."""
    fit = model().fit(data(), blocks=[["s", "slab"]], independent={"s": ["d"], "slab": ["d"]})
    print(f"Simulated with {INPUTS} inputs, whose weights are 0 but for {WEIGHTS}\n")
    for d in np.flatnonzero(fit["s"].mean > 0.1):
        print(f"Input {d:2} is used with probability {fit['s'].mean[d]:.2f}; its weight is {fit['w'].mean[d]:5.2f}")
    return fit
