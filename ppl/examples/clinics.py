"""A logistic mixed model: quadrature for the link, and a HalfCauchy prior on the spread of the groups."""

import numpy as np
import pandas as pd

import ppl

BASE, EFFECT, SPREAD = -0.5, 1.0, 0.8


def model() -> ppl.Model:
    """The model that a formula writes as cured ~ treated + (1 | clinic)."""
    with ppl.Model("Logistic mixed model") as clinics:
        clinic = ppl.Plate("clinic")
        base, effect = ppl.Normal("base", 0.0, sd=5.0), ppl.Normal("effect", 0.0, sd=5.0)
        spread = ppl.HalfCauchy("spread", scale=2.5)
        with clinic:
            u = ppl.Normal("u", 0.0, sd=spread)
        with ppl.Plate("patient"):
            logits = base + effect * ppl.Data("treated") + u[ppl.Index("clinic", clinic)]
            ppl.Bernoulli("cured", logits=logits, observed=True)
    return clinics


def data(clinics: int = 60, patients: int = 3000) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    clinic, treated = rng.integers(clinics, size=patients), rng.integers(2, size=patients)
    logits = BASE + EFFECT * treated + rng.normal(0, SPREAD, clinics)[clinic]
    return pd.DataFrame({"clinic": clinic, "treated": treated, "cured": rng.logistic(logits) > 0})


def demo() -> ppl.Fit:
    """Estimate a treatment's effect across clinics whose rates of cure differ."""
    fit = model().fit(data())
    for name, truth in {"base": BASE, "effect": EFFECT, "spread": SPREAD}.items():
        print(f"{name} is {fit[name].mean:.2f} ± {fit[name].sd:.2f}, simulated as {truth}")
    return fit
