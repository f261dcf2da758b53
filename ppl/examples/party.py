"""Ordinal regression: seven levels of party identification, cut from one latent scale."""

import pandas as pd

import ppl
from ppl.examples import datasets

INPUTS = ["self", "age", "education", "income"]


def model() -> ppl.Model:
    """The proportional odds model of McCullagh (1980). The cuts take the place of an intercept."""
    with ppl.Model("Ordinal regression") as party:
        term, level = ppl.Plate("term", INPUTS), ppl.Plate("level", 7)
        cuts = ppl.Ordered("cuts", ppl.Normal.dist(0.0, sd=5.0), over=ppl.Plate("cut", 6))
        with term:
            b = ppl.Normal("b", 0.0, sd=2.5)
        with ppl.Plate("voter"):
            ppl.Ordinal("party", cuts, logits=ppl.Data("x", over=term) @ b, over=level, observed=True)
    return party


def data() -> pd.DataFrame:
    """The voters, with standardised inputs."""
    voters = datasets.voters()
    inputs = voters[INPUTS]
    return ((inputs - inputs.mean()) / inputs.std()).assign(party=voters["party"])


def demo() -> ppl.Fit:
    """Find what goes with being more Republican in 1996."""
    fit = model().fit(data())
    for name, mean, sd in zip(INPUTS, fit["b"].mean, fit["b"].sd, strict=True):
        print(f"One sd of {name} adds {mean:.2f} ± {sd:.2f} to the log odds of a more Republican answer")
    return fit
