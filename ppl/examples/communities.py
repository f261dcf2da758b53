"""Communities in a graph, by a stochastic block model: a term that reads two members of one plate."""

import numpy as np
import pandas as pd

import ppl

GROUPS, INSIDE, BETWEEN = np.repeat([0, 1, 2], 20), 0.6, 0.05


def model(communities: int = 3) -> ppl.Model:
    """The chance of an edge depends only on the communities of its two ends."""
    with ppl.Model("Stochastic block model") as blocks:
        node, k = ppl.Plate("node"), ppl.Plate("k", communities)
        pi = ppl.Dirichlet("pi", 5.0, over=k)
        with k, ppl.Plate("l", like=k):
            p = ppl.Beta("p", 1.0, 1.0)
        with node:
            z = ppl.Categorical("z", pi)
        with ppl.Plate("pair"):
            i, j = ppl.Index("i", node), ppl.Index("j", node)
            ppl.Bernoulli("edge", p[z[i], z[j]], observed=True)
    return blocks


def data() -> pd.DataFrame:
    """A directed graph, with a row for each ordered pair of nodes."""
    i, j = np.nonzero(~np.eye(len(GROUPS), dtype=bool))
    chance = np.where(GROUPS[i] == GROUPS[j], INSIDE, BETWEEN)
    return pd.DataFrame({"i": i, "j": j, "edge": np.random.default_rng(0).random(len(i)) < chance})


def demo() -> ppl.Fit:
    """Find the communities from the edges alone."""
    fit = model().fit(data())
    print(pd.crosstab(pd.Series(fit["z"].mode, name="found"), pd.Series(GROUPS, name="simulated")))
    print(f"\nChances of an edge, simulated as {INSIDE} inside a community and {BETWEEN} between two:")
    print(fit["p"].mean.round(2))
    return fit
