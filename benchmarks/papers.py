"""Models from papers that the gallery lacks, on data simulated with planted structure.

Each function declares a model, and returns its data and the planted values of some unknowns. A fit that starts at
those values shows how high the ELBO can go, and so how far short a default fit ends.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.special import softmax

import ppl
from ppl import Bernoulli, Beta, Categorical, Chain, Data, Dirichlet, Gamma, Normal, Plate, Poisson

Planted = tuple[dict[str, Any], dict[str, Any]]
"""The data, and the planted values."""

MODELS: dict[str, Callable[..., Planted]] = {}


def paper(declare: Callable[..., Planted]) -> Callable[..., Planted]:
    return MODELS.setdefault(declare.__name__, declare)


def build(name: str, seed: int = 0, **sizes: int) -> tuple[ppl.Model, dict[str, Any], dict[str, Any]]:
    """Return a model, its data and its planted values."""
    with ppl.Model(name) as model:
        return model, *MODELS[name](np.random.default_rng(seed), **sizes)


def pick(rng: Generator, probabilities: Any) -> Any:
    """Draw a category along the last axis."""
    return rng.gumbel(np.log(probabilities + 1e-300)).argmax(-1)


@paper
def factor_analysers(rng: Generator, rows: int = 600, width: int = 10, groups: int = 4, rank: int = 2) -> Planted:
    """A mixture of factor analysers (Ghahramani and Beal, 2000)."""
    k, d, q = Plate("k", groups), Plate("d"), Plate("q", rank)
    pi, tau = Dirichlet("pi", 1.0, over=k), Gamma("tau", 1.0, rate=1.0)
    with k, d:
        mu = Normal("mu", 0.0, sd=5.0)
        with q:
            w = Normal("w", 0.0, sd=1.0)
    with Plate("n"):
        z = Categorical("z", pi)
        with q:
            s = Normal("s", 0.0, sd=1.0)
        with d:
            Normal("x", mu[z] + w[z] @ s, precision=tau, observed=True)

    means, loadings = rng.normal(size=(groups, width)), rng.normal(size=(groups, width, rank))
    labels, scores = rng.integers(groups, size=rows), rng.normal(size=(rows, rank))
    x = rng.normal(means[labels] + np.einsum("ndq,nq->nd", loadings[labels], scores), 0.4)
    return {"x": x}, {"z": labels, "s": scores, "mu": means, "w": loadings, "tau": 6.0}


@paper
def mixed_membership(rng: Generator, nodes: int = 80, groups: int = 4) -> Planted:
    """The mixed-membership block model (Airoldi, Blei, Fienberg and Xing, 2008)."""
    node, k = Plate("node", nodes), Plate("k", groups)
    with k, Plate("l", like=k):
        b = Beta("B", 1.0, 1.0)
    with node:
        theta = Dirichlet("theta", 0.1, over=k)
    with Plate("pair"):
        i, j = ppl.Index("i", node), ppl.Index("j", node)
        Bernoulli("edge", b[Categorical("sender", theta[i]), Categorical("receiver", theta[j])], observed=True)

    shares, chances = rng.dirichlet([0.1] * groups, nodes), 0.03 + 0.6 * np.eye(groups)
    first, second = np.nonzero(~np.eye(nodes, dtype=bool))
    edges = rng.random(len(first)) < (shares @ chances @ shares.T)[first, second]
    return {"i": first, "j": second, "edge": edges}, {"theta": 0.98 * shares + 0.02 / groups, "B": chances}


@paper
def experts(rng: Generator, rows: int = 800, inputs: int = 3, groups: int = 4) -> Planted:
    """A mixture of linear experts with a softmax gate (Waterhouse, MacKay and Robinson, 1996)."""
    k, p = Plate("k", groups), Plate("p")
    with k:
        tau = Gamma("tau", 1.0, rate=0.1)
        with p:
            gate, w = Normal("gate", 0.0, sd=2.0), Normal("w", 0.0, sd=3.0)
    with Plate("n"):
        x = Data("x", over=p)
        z = Categorical("z", logits=gate @ x, over=k)
        Normal("y", w[z] @ x, precision=tau[z], observed=True)

    table = np.column_stack([np.ones(rows), rng.normal(size=(rows, inputs - 1))])
    gates, slopes = rng.normal(size=(groups, inputs)), rng.normal(0, 2, (groups, inputs))
    labels = pick(rng, softmax(table @ gates.T, 1))
    y = rng.normal((table * slopes[labels]).sum(1), 0.3)
    return {"x": table, "y": y}, {"z": labels, "gate": gates, "w": slopes, "tau": np.full(groups, 11.0)}


@paper
def switching_autoregression(rng: Generator, steps: int = 1500, regimes: int = 4) -> Planted:
    """An autoregression whose coefficients follow a Markov chain (Hamilton, 1989)."""
    k = Plate("k", regimes)
    with k:
        moves, tau = Dirichlet("moves", 1.0, over=k), Gamma("tau", 1.0, rate=0.1)
        level, slope = Normal("level", 0.0, sd=3.0), Normal("slope", 0.0, sd=1.0)
    with Plate("t"):
        z = Chain("z", Categorical.dist(1 / regimes, over=k), lambda last: Categorical.dist(moves[last]))
        Normal("y", level[z] + slope[z] * Data("before"), precision=tau[z], observed=True)

    levels, slopes = rng.normal(0, 0.5, regimes), np.linspace(-0.8, 0.9, regimes)
    sds, y = rng.uniform(0.3, 1.0, regimes), np.zeros(steps + 1)
    path = np.repeat(rng.integers(regimes, size=steps), rng.geometric(0.04, steps))[:steps]
    for t, state in enumerate(path):
        y[t + 1] = rng.normal(levels[state] + slopes[state] * y[t], sds[state])
    return {"y": y[1:], "before": y[:-1]}, {"z": path, "level": levels, "slope": slopes, "tau": sds**-2}


@paper
def poisson_tensor(rng: Generator, side: int = 30, times: int = 12, rank: int = 6) -> Planted:
    """Bayesian Poisson tensor factorization (Schein, Paisley, Blei and Wallach, 2015)."""
    modes, k, sides = [Plate(name) for name in ("sender", "receiver", "time")], Plate("k", rank), []
    for name, mode in zip("abc", modes, strict=True):
        with mode, k:
            sides.append(Gamma(name, 0.3, rate=0.5))
    with modes[0], modes[1], modes[2]:
        Poisson("y", ppl.sum(sides[0] * sides[1] * sides[2], over=k), observed=True)

    parts = [rng.gamma(0.3, 2.0, (size, rank)) + 1e-3 for size in (side, side, times)]
    return {"y": rng.poisson(np.einsum("ik,jk,tk->ijt", *parts))}, dict(zip("abc", parts, strict=True))


@paper
def latent_blocks(rng: Generator, rows: int = 150, columns: int = 100, groups: int = 5, kinds: int = 4) -> Planted:
    """The latent block model, which clusters rows and columns at once (Govaert and Nadif, 2008)."""
    k, m, row, column = Plate("k", groups), Plate("m", kinds), Plate("row"), Plate("column")
    pi, rho = Dirichlet("pi", 1.0, over=k), Dirichlet("rho", 1.0, over=m)
    with k, m:
        p = Beta("p", 1.0, 1.0)
    with row:
        z = Categorical("z", pi)
    with column:
        w = Categorical("w", rho)
    with row, column:
        Bernoulli("x", p[z, w], observed=True)

    chances = rng.uniform(0.1, 0.9, (groups, kinds))
    of_rows, of_columns = rng.integers(groups, size=rows), rng.integers(kinds, size=columns)
    x = rng.random((rows, columns)) < chances[of_rows][:, of_columns]
    return {"x": x}, {"z": of_rows, "w": of_columns, "p": chances}


@paper
def independent_factors(rng: Generator, rows: int = 500, width: int = 8, sources: int = 3) -> Planted:
    """Independent factor analysis, in which each source is a mixture of two normals (Attias, 1999)."""
    j, d, c = Plate("j", sources), Plate("d"), Plate("c", 2)
    tau = Gamma("tau", 1.0, rate=1.0)
    with j:
        pi = Dirichlet("pi", 2.0, over=c)
        with c:
            centre = Normal("centre", 0.0, sd=1.0)
        with d:
            a = Normal("A", 0.0, sd=1.0)
    with Plate("n"):
        with j:
            s = Normal("s", centre[Categorical("z", pi)], sd=0.4)
        with d:
            Normal("x", a @ s, precision=tau, observed=True)

    labels, mixing = rng.integers(2, size=(rows, sources)), rng.normal(size=(sources, width))
    signals = rng.normal(2.0 * labels - 1, 0.4)
    planted = {"z": labels, "s": signals, "A": mixing, "centre": np.tile([-1.0, 1.0], (sources, 1)), "tau": 4.0}
    return {"x": rng.normal(signals @ mixing, 0.5)}, planted


@paper
def markov_mixture(rng: Generator, visitors: int = 500, pages: int = 8, groups: int = 6, length: int = 25) -> Planted:
    """A mixture of Markov chains over the pages that visitors click (Cadez, Heckerman, Meek, Smyth and White, 2000)."""
    k, page, visitor = Plate("k", groups), Plate("page", pages), Plate("visitor", visitors)
    pi = Dirichlet("pi", 1.0, over=k)
    with k, page:
        moves = Dirichlet("moves", 0.5, over=Plate("next", pages))
    with visitor:
        z = Categorical("z", pi)
    with Plate("click"):
        who, here = ppl.Index("who", visitor), ppl.Index("here", page)
        Categorical("there", moves[z[who], here], observed=True)

    tables, labels = (
        rng.dirichlet([1.0] * pages, (groups, pages)),
        pick(rng, np.tile(1 + np.arange(groups), (visitors, 1))),
    )
    paths = [rng.integers(pages, size=visitors)]
    for _ in range(length):
        paths.append(pick(rng, tables[labels, paths[-1]]))
    data = {"who": np.tile(np.arange(visitors), length), "here": np.ravel(paths[:-1]), "there": np.ravel(paths[1:])}
    return data, {"z": labels, "moves": tables}
