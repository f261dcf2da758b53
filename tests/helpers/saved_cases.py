"""Small fits with each kind of block. Run as a script, it writes the files of the current format that are missing.

    python tests/helpers/saved_cases.py

A file that a release has written is never written again: it is the proof that later releases can read it. Beside each
lie the answers that the fit gave before it was saved.
"""

import json
import warnings
from functools import cache
from pathlib import Path

import numpy as np

import ppl
from ppl.storage.archive import VERSION

VALUES = [-2.1, -1.7, -2.4, -1.9, 2.2, 1.8, 2.5, 1.6]
SERIES = [1.0, 1.4, np.nan, 2.3, 2.1, 3.0, 3.6, 3.1]
POINTS = np.column_stack([VALUES, [0.3, -0.2, 0.1, 0.4, 1.2, 0.7, 1.1, 0.8]])


def coin():
    with ppl.Model("Coin") as model:
        p = ppl.Beta("p", 2.0, 3.0)
        with ppl.Plate("toss"):
            ppl.Bernoulli("y", p, observed=True)
    return model.fit({"y": [1, 1, 0, 1]}), {"y": [1, 0]}


def normal_gamma(**options):
    with ppl.Model("Normal-Gamma") as model:
        tau = ppl.Gamma("tau", 1.0, rate=1.0)
        mu = ppl.Normal("mu", 0.0, precision=tau)
        with ppl.Plate("n"):
            ppl.Normal("y", mu, precision=tau, observed=True)
    return model.fit({"y": [1.0, 2.0, 3.0]}, **options), {"y": [0.5, 4.0]}


def mixture(**options):
    with ppl.Model("Mixture") as model:
        d, k = ppl.Plate("d", ["x", "y"]), ppl.Plate("k", 2)
        pi = ppl.Dirichlet("pi", 2.0, over=k)
        with k:
            precision = ppl.Wishart("Lambda", 4.0, scale=1.0, over=d)
            mu = ppl.MvNormal("mu", 0.0, precision=0.1 * precision, over=d)
        with ppl.Plate("n"):
            z = ppl.Categorical("z", pi)
            ppl.MvNormal("y", mu[z], precision=precision[z], observed=True)
    return model.fit({"y": POINTS}, **options), {"y": POINTS[[0, 5]] + 0.1}


def groups():
    """Enough of them for their plate to be eliminated. The last has no data."""
    with ppl.Model("Groups") as model:
        group, term = ppl.Plate("group", [f"g{i}" for i in range(41)]), ppl.Plate("term", ["level", "slope"])
        beta, sd, sigma = ppl.Param("beta", over=term), ppl.Param("sd"), ppl.Param("sigma")
        with group:
            u = ppl.Normal("u", 0.0, sd=sd)
        with ppl.Plate("n"):
            mean = beta["level"] + beta["slope"] * ppl.Data("x") + u[ppl.Index("g", group)]
            ppl.Normal("y", mean, sd=sigma, observed=True)
    codes, x = np.arange(80) // 2, np.cos(np.arange(80))
    data = {"g": [f"g{i}" for i in codes], "x": x, "y": 1 + 2 * x + np.sin(codes) + np.sin(7.0 * np.arange(80)) / 3}
    return model.fit(data), {"g": ["g3", "g40"], "x": [0.5, 1.0], "y": [2.0, 3.5]}


def topics(**options):
    with ppl.Model("Topics") as model:
        topic, word, doc = ppl.Plate("topic", 2), ppl.Plate("word"), ppl.Plate("doc")
        with topic:
            beta = ppl.Dirichlet("beta", 0.5, over=word)
        with doc:
            theta = ppl.Dirichlet("theta", 0.5, over=topic)
            with ppl.Plate("token", within=doc):
                ppl.Categorical("y", beta[ppl.Categorical("z", theta)], observed=True)
    return model.fit({"y": [list("aaba"), list("cddc"), list("abb"), list("dcd")]}, **options), {"y": [list("abd")]}


def hidden_states():
    with ppl.Model("Hidden states") as model:
        k = ppl.Plate("k", 2)
        with k:
            moves, rate = ppl.Dirichlet("A", 1.0, over=k), ppl.Gamma("rate", 2.0, rate=0.3)
        with ppl.Plate("t"):
            z = ppl.Chain("z", ppl.Categorical.dist(0.5, over=k), lambda prev: ppl.Categorical.dist(moves[prev]))
            ppl.Poisson("y", rate[z], observed=True)
    return model.fit({"y": [1, 0, 2, 11, 14, 12, 1, 2]}), {"y": [2, 13]}


def level():
    with ppl.Model("Level") as model:
        drift = ppl.Normal("drift", 0.0, sd=1.0)
        with ppl.Plate("t"):
            x = ppl.Chain("x", ppl.Normal.dist(0.0, sd=3.0), lambda prev: ppl.Normal.dist(prev + drift, sd=0.5))
            ppl.Normal("y", x, sd=0.4, observed=True)
    return model.fit({"y": SERIES}), {"y": [1.0, 1.5]}


def gated():
    with ppl.Model("Gated") as model:
        k = ppl.Plate("k", 2)
        with k:
            mu = ppl.Normal("mu", 0.0, sd=3.0)
        with ppl.Plate("n"):
            z = ppl.Categorical("z", 0.5, over=k)
            ppl.Normal("y", ppl.Normal("s", mu[z], sd=0.5), sd=0.3, observed=True)
    return model.fit({"y": VALUES}), {"y": [2.0, -1.0]}


def regression(link=False, **options):
    with ppl.Model("Regression") as model:
        d = ppl.Plate("d", 2)
        with d:
            w = ppl.Normal("w", 0.0, sd=2.0)
        tau = None if link else ppl.Gamma("tau", 2.0, rate=1.0)
        with ppl.Plate("n"):
            mean = ppl.Data("x", over=d) @ w
            if link:
                ppl.Bernoulli("y", logits=mean, observed=True)
            else:
                ppl.Normal("y", mean, precision=tau, observed=True)
    return model.fit({"x": POINTS, "y": [0, 0, 1, 0, 1, 1, 0, 1]}, **options), {"x": POINTS[:2] + 1, "y": [1, 0]}


def counts():
    """They are mostly zeros, and so are kept sparse."""
    with ppl.Model("Counts") as model:
        row, column = ppl.Plate("row"), ppl.Plate("column")
        with column:
            rate = ppl.Gamma("rate", 1.0, rate=1.0)
        with row, column:
            ppl.Poisson("y", rate, observed=True)
    return model.fit({"y": 3 * np.eye(4, 3)}), {"y": [[0, 2, 0]]}


def pumps():
    with ppl.Model("Pumps") as model:
        shape = ppl.Exponential("shape", rate=1.0)
        with ppl.Plate("pump"):
            ppl.Poisson("y", ppl.Gamma("rate", shape, rate=1.0), observed=True)
    return model.fit({"y": [5, 1, 4, 0]}), {"y": [2]}


def unix_times():
    with ppl.Model("Unix times") as model:
        a, b = ppl.Normal("a", 0.0, sd=1e12), ppl.Normal("b", 0.0, sd=1e3)
        with ppl.Plate("n"):
            ppl.Normal("y", a + b * ppl.Data("x"), sd=1.0, observed=True)
    return model.fit({"x": 1.7e9 + np.arange(8.0), "y": VALUES}), {"x": [1.7e9], "y": [0.0]}


def then(case, step):
    fit, new = case()
    return step(fit, new), new


CASES = {
    "coin": coin,
    "normal_gamma": normal_gamma,
    "mixture": mixture,
    "groups": groups,
    "topics": topics,
    "hidden_states": hidden_states,
    "level": level,
    "gated": gated,
    "counts": counts,
    "grid": pumps,
    "split": lambda: regression(independent={"w": ["d"]}),
    "deflated": unix_times,
    "refined": regression,
    "logistic": lambda: regression(link=True),
    "em": lambda: mixture(method="em"),
    "gibbs": lambda: mixture(method="gibbs", draws=20, warmup=10, chains=2),
    "collapsed": lambda: topics(collapse=True),
    "inferred": lambda: then(topics, lambda fit, new: fit.infer(new)),
    "updated": lambda: then(normal_gamma, lambda fit, new: fit.update(new)),
    "em_updated": lambda: then(lambda: mixture(method="em"), lambda fit, new: fit.update({"y": POINTS + 0.1})),
    "corrected": lambda: then(lambda: regression(independent={"w": ["d"]}), lambda fit, _: fit.linear_response()),
}


@cache
def made(name):
    """A fit, and new data for it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ppl.ConvergenceWarning)
        return CASES[name]()


def posteriors(fit):
    unknowns = [variable.name for variable in fit.posterior.graph.of_kind("latent", "param")]
    return {name: [np.asarray(fit[name].mean).tolist(), np.asarray(fit[name].var).tolist()] for name in unknowns}


if __name__ == "__main__":
    for case in CASES:
        path = Path(__file__).parents[1] / "storage" / f"version{VERSION}" / f"{case}.ppl"
        if not path.exists():
            saved, later = made(case)
            saved.save(path)
            record = {"elbo": saved.elbo, "posteriors": posteriors(saved), "new": later}
            path.with_suffix(".json").write_text(json.dumps(record, default=np.ndarray.tolist) + "\n")
