"""Linear regression: where the prior is conjugate, q is the exact posterior and the ELBO is the evidence."""

import numpy as np
import pandas as pd

import ppl

WEIGHTS, NOISE = {"rain": 2.0, "sun": 0.5, "wind": 0.0}, 0.7


def model(inputs: tuple[str, ...] = tuple(WEIGHTS)) -> ppl.Model:
    """The prior of the weights scales with the noise, so that the two form one Normal-Gamma block."""
    with ppl.Model("Linear regression") as regression:
        n, d = ppl.Plate("n"), ppl.Plate("d", inputs)
        tau = ppl.Gamma("tau", 1.0, rate=1.0)
        with d:
            w = ppl.Normal("w", 0.0, precision=0.1 * tau)
        with n:
            ppl.Normal("y", ppl.Data("x", over=d) @ w, precision=tau, observed=True)
    return regression


def data() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(100, len(WEIGHTS))), columns=list(WEIGHTS))
    return table.assign(y=rng.normal(table @ pd.Series(WEIGHTS), NOISE))


def demo() -> ppl.Fit:
    """Estimate the weights, and let the evidence say which inputs matter."""
    fit = model().fit(data())
    print(f"Simulated with the weights {WEIGHTS}. The posterior is {'exact' if fit.exact else 'approximate'}.\n")
    print(fit["w"].to_frame(), end="\n\n")
    fewer = {" + ".join(inputs): model(inputs).fit(data()) for inputs in [("rain",), ("rain", "sun")]}
    for name, each in (fewer | {"all three": fit}).items():
        print(f"Log evidence {each.elbo:7.1f} with {name}")
    return fit
