"""The gallery in BayesPy, with the examples' default priors and sizes.

Each function takes simulated data and gives an engine whose nodes are in the order of their updates. Where BayesPy's
manual starts at random, these start as a careful user would.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from bayespy import nodes
from bayespy.inference import VB
from bayespy.inference.vmp.transformations import RotateGaussianARD, RotationOptimizer
from scipy.cluster.vq import kmeans2

Arrays = dict[str, Any]

LACKING = {
    "softmax": "it has no softmax link",
    "clinics": "it has no logistic link",
    "nmf": "a Poisson rate cannot be a sum of products",
    "robust": "it has no Student-t, and no product of two Gamma precisions",
    "communities": "it refuses a term that reads one node twice",
    "slopes": "its point estimates have no updates, only gradients",
    "kalman": "it has no flat prior, and its point estimates have no updates",
}
VAGUE = 1e-3


def _rng() -> np.random.Generator:
    return np.random.default_rng(0)


def _seen(node: Any, values: Any, **options: Any) -> Any:
    node.observe(np.asarray(values), **options)
    return node


def _at(node: Any, values: np.ndarray) -> Any:
    node.initialize_from_value(values)
    return node


def _rotation(*sides: tuple[Any, ...]) -> Callable[[], None]:
    """A step between sweeps. Each side of a product is its factors, and their precisions if those are learned."""
    rank = sides[0][0].dims[0][0]
    return RotationOptimizer(*(RotateGaussianARD(*side) for side in sides), rank).rotate


def lda(data: Arrays, topics: int = 20) -> VB:
    cells, (docs, words) = data["w"].tocoo(), data["w"].shape
    doc, word = (np.repeat(index, cells.data.astype(int)) for index in cells.coords)
    theta = _at(nodes.Dirichlet(np.full(topics, 0.1), plates=(docs,)), np.full((docs, topics), 1 / topics))
    beta = _at(nodes.Dirichlet(np.full(words, 0.01), plates=(topics,)), _rng().dirichlet(np.full(words, 5.0), topics))
    z = nodes.Categorical(nodes.Take(theta, doc))
    return VB(_seen(nodes.Categorical(nodes.Gate(z, beta)), word), z, theta, beta)


def gmm(data: Arrays, components: int = 6) -> VB:
    """A mean that is given with a Gamma scale multiplies the precision by it, which makes the Normal-Wishart prior."""
    x = data["x"]
    dimensions = x.shape[1]
    origin = nodes.GaussianGamma(np.zeros(dimensions), np.eye(dimensions), 1, 1)
    origin.u = [np.zeros(dimensions), np.zeros((dimensions, dimensions)), np.array(0.01), np.log(0.01)]
    pi = nodes.Dirichlet(np.full(components, 0.01))
    precision = nodes.Wishart(dimensions + 1, np.eye(dimensions), plates=(components,))
    mu = nodes.Gaussian(origin, precision)
    z = _at(nodes.Categorical(pi, plates=(len(x),)), kmeans2(x, components, minit="++", seed=0)[1])
    return VB(_seen(nodes.Mixture(z, nodes.Gaussian, mu, precision), x), mu, precision, pi, z)


class Factorization:
    """`Take` is several times faster than a masked matrix."""

    def __init__(self, table: pd.DataFrame, users: int, items: int, rank: int = 10) -> None:
        rng = _rng()
        self.mu, tau = nodes.GaussianARD(0, 1e-6, shape=()), nodes.Gamma(VAGUE, VAGUE)
        self.biases, self.factors, priors, sides = [], [], [], []
        for members in (users, items):
            bias_precision, relevance = nodes.Gamma(VAGUE, VAGUE), nodes.Gamma(VAGUE, VAGUE, plates=(rank,))
            mean = nodes.GaussianARD(0, 1, shape=(rank,))
            factors = nodes.GaussianARD(mean, relevance, shape=(rank,), plates=(members,))
            self.biases.append(nodes.GaussianARD(0, bias_precision, shape=(), plates=(members,)))
            self.factors.append(_at(factors, rng.normal(0, 0.3, (members, rank))))
            priors += [bias_precision, mean, relevance]
            sides.append((factors, relevance))
        rating = _seen(nodes.GaussianARD(self.cells(table), tau), table["rating"])
        self.engine = VB(rating, self.mu, *self.biases, *self.factors, *priors, tau)
        self.rotate = _rotation(*sides)

    def cells(self, table: pd.DataFrame) -> nodes.Add:
        indices = [table[side].to_numpy() for side in ("user", "item")]
        return nodes.Add(
            self.mu, *map(nodes.Take, self.biases, indices), nodes.Dot(*map(nodes.Take, self.factors, indices))
        )


def mf(table: pd.DataFrame) -> VB:
    factorization = Factorization(table, table["user"].max() + 1, table["item"].max() + 1)
    factorization.engine.set_callback(factorization.rotate)
    return factorization.engine


def regression(table: pd.DataFrame) -> VB:
    x = table.drop(columns="y").to_numpy()
    w = nodes.GaussianGamma(np.zeros(x.shape[1]), 0.1 * np.eye(x.shape[1]), 1.0, 1.0)
    return VB(_seen(nodes.GaussianARD(nodes.SumMultiply("i,i", w, x), 1), table["y"]), w)


def selection(data: Arrays) -> VB:
    """It cannot sum over a plate, so each input has nodes of its own. Each switch starts on."""
    rho, tau, unknowns, terms = nodes.Dirichlet(np.ones(2)), nodes.Gamma(1.0, 1.0), [], []
    for column in data["x"].T:
        used, slab = _at(nodes.Categorical(rho), 1), nodes.GaussianARD(0, 1, shape=())
        weight = nodes.Gate(used, nodes.SumMultiply(",->", slab, np.array([0.0, 1.0])))
        terms.append(nodes.SumMultiply(",->", weight, column))
        unknowns += [slab, used]
    return VB(_seen(nodes.GaussianARD(reduce(nodes.Add, terms), tau), data["y"]), *unknowns, tau, rho)


def pooling(table: pd.DataFrame) -> VB:
    """A half-Cauchy scale is a Gamma precision whose rate is Gamma (Wand, Ormerod, Padoan and Frühwirth, 2011)."""
    mu, rate = nodes.GaussianARD(0, 10.0**-2, shape=()), nodes.Gamma(0.5, 5.0**-2)
    precision = nodes.Gamma(0.5, rate)
    theta = nodes.GaussianARD(mu, precision, shape=(), plates=(len(table),))
    y = _seen(nodes.GaussianARD(theta, table["error"].to_numpy() ** -2), table["y"])
    return VB(y, theta, mu, precision, rate)


def hmm(data: Arrays, states: int = 3) -> VB:
    counts = data["count"]
    start, moves = nodes.Dirichlet(np.ones(states)), nodes.Dirichlet(np.ones(states), plates=(states,))
    rate = _at(nodes.Gamma(1.0, 0.1, plates=(states,)), 0.5 + np.quantile(counts, (np.arange(states) + 0.5) / states))
    z = nodes.CategoricalMarkovChain(start, moves, states=len(counts))
    return VB(_seen(nodes.Mixture(z, nodes.Poisson, rate), counts), z, rate, start, moves)


def changepoint(table: pd.DataFrame) -> VB:
    year = table["year"].to_numpy()
    rates, when = nodes.Gamma(1.0, 0.2, plates=(2,)), nodes.Categorical(np.full(len(year), 1 / len(year)))
    count = nodes.Mixture(when, nodes.Mixture, (year[:, None] >= year).astype(int), nodes.Poisson, rates)
    return VB(_seen(count, table["count"]), rates, when)


def pca(data: Arrays, most: int = 6) -> VB:
    x = data["x"]
    tau, alpha = nodes.Gamma(VAGUE, VAGUE), nodes.Gamma(VAGUE, VAGUE, plates=(most,))
    w = _at(nodes.GaussianARD(0, alpha, shape=(most,), plates=(x.shape[1],)), _rng().normal(size=(x.shape[1], most)))
    z = nodes.GaussianARD(0, 1, shape=(most,), plates=(len(x), 1))
    seen = _seen(nodes.GaussianARD(nodes.Dot(w, z), tau), np.nan_to_num(x), mask=~np.isnan(x))
    return VB(seen, z, w, tau, alpha, callback=_rotation((z,), (w, alpha)))


def raters(table: pd.DataFrame, classes: int = 3) -> VB:
    item, rater = table["item"].to_numpy(), table["rater"].to_numpy()
    pi = nodes.Dirichlet(np.ones(classes))
    confusion = nodes.Dirichlet(1 + 2 * np.eye(classes), plates=(rater.max() + 1, classes))
    z = nodes.Categorical(pi, plates=(item.max() + 1,))
    answer = nodes.Mixture(nodes.Take(z, item), nodes.Categorical, nodes.Take(confusion, rater, plate_axis=-2))
    return VB(_seen(answer, table["answer"]), z, confusion, pi)


MODELS: dict[str, Callable[[Any], VB]] = {
    build.__name__: build for build in (regression, lda, gmm, mf, selection, pooling, hmm, changepoint, pca, raters)
}
