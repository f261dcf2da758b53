"""A mixed model with correlated random slopes: `Param`s make the fit maximum likelihood."""

import numpy as np
import pandas as pd

import ppl

LINE, COVARIANCE, NOISE = np.array([10.0, 2.0]), np.array([[4.0, 0.6], [0.6, 0.25]]), 1.0


def model() -> ppl.Model:
    """The model that a formula writes as y ~ day + (day | subject)."""
    with ppl.Model("Random slopes") as slopes:
        subject, term = ppl.Plate("subject"), ppl.Plate("term", ["intercept", "day"])
        beta, sigma = ppl.Param("beta", over=term), ppl.Param("sigma")
        covariance = ppl.Param("Sigma", over=(term, term))
        with subject:
            b = ppl.MvNormal("b", 0.0, covariance=covariance)
        with ppl.Plate("n"):
            line = beta + b[ppl.Index("subject", subject)]
            ppl.Normal("y", line["intercept"] + line["day"] * ppl.Data("day"), sd=sigma, observed=True)
    return slopes


def data(subjects: int = 200, days: int = 8) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    subject, day = np.divmod(np.arange(subjects * days), days)
    intercept, slope = rng.multivariate_normal(LINE, COVARIANCE, subjects, method="cholesky")[subject].T
    return pd.DataFrame({"subject": subject, "day": day, "y": rng.normal(intercept + slope * day, NOISE)})


def demo() -> ppl.Fit:
    """Estimate the common line, and how the subjects' own lines vary about it."""
    fit = model().fit(data())
    for name, truth in {"beta": LINE, "Sigma": COVARIANCE, "sigma": np.array(NOISE)}.items():
        print(f"{name} is {np.round(fit[name].mean, 2).tolist()}, simulated as {truth.tolist()}")
    print(f"The log-likelihood is {fit.elbo:.2f}")
    return fit
