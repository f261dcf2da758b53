"""A Gaussian mixture with a Normal-Wishart prior (Bishop, 2006, section 10.2)."""

import pandas as pd

import ppl
from ppl.examples import datasets


def model(components: int = 6, concentration: float = 0.01, strength: float = 0.01, scale: float = 1.0) -> ppl.Model:
    """Each row comes from one of several Gaussians. Components that the data does not need end up empty.

    Fit it to `{"x": rows}`. The default priors suit columns of mean 0 and variance 1.

    Args:
        components: The largest number of clusters.
        concentration: That of the weights. Smaller empties spare components sooner.
        strength: How many rows the prior mean of a centre is worth.
        scale: The Wishart's scale, as a multiple of the identity.
    """
    with ppl.Model("Gaussian mixture") as gmm:
        n, d, k = ppl.Plate("n"), ppl.Plate("d"), ppl.Plate("k", components)
        pi = ppl.Dirichlet("pi", concentration, over=k)
        with k:
            precision = ppl.Wishart("Lambda", df=d.size + 1, scale=scale, over=d)
            mu = ppl.MvNormal("mu", 0.0, precision=strength * precision, over=d)
        with n:
            z = ppl.Categorical("z", pi)
            ppl.MvNormal("x", mu[z], precision=precision[z], observed=True)
    return gmm


def demo() -> None:
    """Cluster penguins by their measurements, and print the clusters against the species."""
    body = datasets.penguins()
    species = body.pop("species")
    print(f"Clusters of {len(body)} penguins by four measurements, with the species hidden")
    print("Data: Kristen Gorman and Palmer Station LTER\n")

    fit = model().fit({"x": (body - body.mean()) / body.std()})

    table = pd.crosstab(pd.Series(fit["z"].mode, name="cluster"), species)
    print(table)
    print(f"\n{len(table)} of {len(fit.coords['k'])} components are in use")
    print(f"{table.max(axis=1).sum() / len(body):.1%} of the penguins are of their cluster's main species")
    print(f"Bound {fit.elbo:,.1f} after {fit.sweeps} sweeps")
