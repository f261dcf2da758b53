"""Models from papers, at sizes that loops can evaluate. Each gives (model, data, options)."""

import numpy as np
from helpers.derivation_cases import vague

import ppl
from ppl import Bernoulli, Beta, Categorical, Chain, Data, Dirichlet, Index, MvNormal, Normal, Plate, Poisson, Wishart


def matrix_factorization(rng):
    """Lim and Teh (2007)."""
    with ppl.Model() as model:
        user, item, k, tau = Plate("user"), Plate("item"), Plate("factor", 2), vague("tau")
        with user, k:
            u = Normal("u", 0.0, sd=1.0)
        with item, k:
            v = Normal("v", 0.0, sd=1.0)
        with user, item:
            Normal("y", u @ v, precision=tau, observed=True)
    return model, {"y": np.where(np.eye(4, 3), np.nan, 4 * rng.normal(size=(4, 3)))}, {}


def parafac(rng):
    """Zhao, Zhang and Cichocki (2015), with one relevance for each component."""
    with ppl.Model() as model:
        modes, r, tau = [Plate(name) for name in "ijk"], Plate("r", 2), vague("tau")
        with r:
            relevance = vague("lambda")
        sides = []
        for name, mode in zip("abc", modes, strict=True):
            with mode, r:
                sides.append(Normal(name, 0.0, precision=relevance))
        with modes[0], modes[1], modes[2]:
            Normal("y", ppl.sum(sides[0] * sides[1] * sides[2], over=r), precision=tau, observed=True)
    return model, {"y": 5 + rng.normal(size=(3, 2, 2))}, {}


def tensor_with_a_core(rng):
    """Tucker's decomposition of a matrix of vectors."""
    with ppl.Model() as model:
        i, j, d, p, q = Plate("i"), Plate("j"), Plate("d"), Plate("p", 2), Plate("q", 2)
        with i, p:
            a = Normal("a", 0.0, sd=1.0)
        with j, q:
            b = Normal("b", 0.0, sd=1.0)
        with p, q, d:
            core = Normal("g", 0.0, sd=1.0)
        tau = vague("tau")
        with i, j, d:
            Normal("y", (core @ a) @ b, precision=tau, observed=True)
    return model, {"y": 5 + rng.normal(size=(3, 2, 2))}, {}


def logistic_normal_topics(rng):
    """Blei and Lafferty (2007), with a mean that is given."""
    with ppl.Model() as model:
        topic, doc = Plate("topic", 2), Plate("doc")
        precision = Wishart("Lambda", 4.0, scale=0.5, over=topic)
        with topic:
            beta = Dirichlet("beta", 0.5, over=Plate("word", 3))
        with doc:
            eta = MvNormal("eta", 0.0, precision=precision, over=topic)
            with Plate("token", within=doc):
                Categorical("w", beta[Categorical("z", logits=eta)], observed=True)
    return model, {"w": [list(rng.integers(3, size=length)) for length in (3, 2)]}, {}


def author_topics(rng):
    """Rosen-Zvi and others (2004), with one author for each document."""
    with ppl.Model() as model:
        topic, author, doc = Plate("topic", 2), Plate("author"), Plate("doc")
        with topic:
            phi = Dirichlet("phi", 0.5, over=Plate("word", 3))
        with author:
            theta = Dirichlet("theta", 0.5, over=topic)
        with doc:
            by = Index("by", author)
            with Plate("token", within=doc):
                Categorical("w", phi[Categorical("z", theta[by])], observed=True)
    return model, {"w": [list(rng.integers(3, size=length)) for length in (3, 2, 4)], "by": [0, 1, 0]}, {}


def mixed_membership_blocks(rng):
    """Airoldi, Blei, Fienberg and Xing (2008)."""
    with ppl.Model() as model:
        node, k = Plate("node", 3), Plate("k", 2)
        with k, Plate("l", like=k):
            rates = Beta("B", 1.0, 1.0)
        with node:
            pi = Dirichlet("pi", 0.5, over=k)
        with Plate("pair"):
            sender, receiver = (Categorical(z, pi[Index(end, node)]) for z, end in (("s", "i"), ("t", "j")))
            Bernoulli("y", rates[sender, receiver], observed=True)
    return model, {"i": [0, 0, 1, 1, 2, 2], "j": [1, 2, 0, 2, 0, 1], "y": rng.integers(2, size=6)}, {}


def blocks_without_loops(rng):
    """Latouche, Birmelé and Ambroise (2012)."""
    with ppl.Model() as model:
        node, k = Plate("node", 4), Plate("k", 2)
        pi = Dirichlet("pi", 1.0, over=k)
        with k, Plate("l", like=k):
            rates = Beta("B", 1.0, 1.0)
        with node:
            z = Categorical("z", pi)
        with node, Plate("other", like=node) as other:
            Bernoulli("y", rates[z, z[other]], observed=True)
    return model, {"y": np.where(np.eye(4), np.nan, rng.integers(2, size=(4, 4)))}, {}


def latent_features(rng):
    """Doshi-Velez, Miller, Van Gael and Teh (2009), with a known noise."""
    with ppl.Model() as model:
        n, k, d = Plate("n"), Plate("k", 3), Plate("d")
        with k:
            pi = Beta("pi", 0.5, 1.0)
            with d:
                features = Normal("A", 0.0, sd=2.0)
        with n, k:
            z = Bernoulli("z", pi)
        with n, d:
            Normal("x", z @ features, sd=0.5, observed=True)
    return model, {"x": rng.normal(size=(4, 2))}, {"independent": {"z": ["k"]}}


def parallel_chains(rng):
    """Ghahramani and Jordan (1997), with one output."""
    with ppl.Model() as model:
        m, k, t = Plate("m", 2), Plate("k", 2), Plate("t")
        with m, k:
            moves, w = Dirichlet("A", 1.0, over=k), Normal("w", 0.0, sd=2.0)
        with m, t:
            s = Chain("s", Categorical.dist(0.5, over=k), lambda before: Categorical.dist(moves[before]))
        with t:
            Normal("y", ppl.sum(w[s], over=m), sd=1.0, observed=True)
    return model, {"y": rng.normal([-6, -6, 0, 6, 6], 0.3)}, {"independent": {"s": ["m"]}}


def switching_regression(rng):
    """Hamilton (1989)."""
    with ppl.Model() as model:
        k, d = Plate("regime", 2), Plate("input")
        with k:
            moves, tau = Dirichlet("A", 1.0, over=k), vague("tau")
            with d:
                w = Normal("w", 0.0, sd=1.0)
        with Plate("time"):
            z = Chain("z", Categorical.dist(0.5, over=k), lambda before: Categorical.dist(moves[before]))
            Normal("y", w[z] @ Data("x", over=d), precision=tau[z], observed=True)
    return model, {"x": rng.normal(size=(5, 2)), "y": rng.normal(size=5)}, {}


def local_trend(rng):
    """Harvey (1989): a level, and a slope that drifts."""
    with ppl.Model() as model:
        tau = vague("tau")
        with Plate("t"):
            slope = Chain("slope", Normal.dist(0.0, sd=1.0), lambda before: Normal.dist(before, sd=0.5))
            level = Chain("level", Normal.dist(0.0, sd=2.0), lambda before: Normal.dist(before + slope, sd=1.0))
            Normal("y", level, precision=tau, observed=True)
    return model, {"y": rng.normal(size=4).cumsum()}, {}


def pairwise_interactions(rng):
    """Rendle (2010), with no linear part. A term reads `v` four times."""
    with ppl.Model() as model:
        p, k, tau = Plate("p", 4), Plate("k", 1), vague("tau")
        with p, k:
            v = Normal("v", 0.5, sd=1.0)
        with Plate("n"):
            x = Data("x", over=p)
            pairs = ppl.sum(ppl.sum(x * v, over=p) ** 2 - ppl.sum((x * v) ** 2, over=p), over=k) / 2
            Normal("y", pairs, precision=tau, observed=True)
    return model, {"x": rng.normal(size=(3, 4)), "y": rng.normal(size=3)}, {}


def hierarchical_poisson(rng):
    """Gopalan, Hofman and Blei (2015)."""
    with ppl.Model() as model:
        user, item, k = Plate("user"), Plate("item"), Plate("k", 2)
        with user:
            activity = vague("xi")
            with k:
                theta = ppl.Gamma("theta", 0.3, rate=activity)
        with item:
            popularity = vague("eta")
            with k:
                beta = ppl.Gamma("beta", 0.3, rate=popularity)
        with user, item:
            Poisson("y", theta @ beta, observed=True)
    return model, {"y": rng.poisson(2, size=(3, 4))}, {}


def crowd_labels(rng):
    """Dawid and Skene (1979), with the priors of Kim and Ghahramani (2012)."""
    with ppl.Model() as model:
        item, rater, k = Plate("item"), Plate("rater"), Plate("class", 2)
        kappa = Dirichlet("kappa", 1.0, over=k)
        with rater, k:
            confusion = Dirichlet("pi", 1.0, over=Plate("answer", 2))
        with item:
            truth = Categorical("z", kappa)
            with rater:
                Categorical("y", confusion[truth], observed=True)
    return model, {"y": rng.integers(2, size=(4, 3))}, {}


def mixture_of_factor_analysers(rng):
    """Ghahramani and Beal (2000)."""
    with ppl.Model() as model:
        n, d, k, q = Plate("n"), Plate("d"), Plate("k", 2), Plate("q", 2)
        pi = Dirichlet("pi", 1.0, over=k)
        with k, q:
            nu = vague("nu")
        with d:
            psi = vague("tau")
        with k, d:
            mu = Normal("mu", 0.0, sd=3.0)
            with q:
                loadings = Normal("W", 0.0, precision=nu)
        with n:
            z = Categorical("z", pi)
            with q:
                s = Normal("s", 0.0, sd=1.0)
            with d:
                Normal("x", mu[z] + loadings[z] @ s, precision=psi, observed=True)
    return model, {"x": 3 * rng.normal(size=(4, 2))}, {}


def item_responses(rng):
    """Albert (1992): the two-parameter normal ogive."""
    with ppl.Model() as model:
        person, item = Plate("person"), Plate("item")
        with person:
            theta = Normal("theta", 0.0, sd=1.0)
        with item:
            a, b = Normal("a", 1.0, sd=1.0), Normal("b", 0.0, sd=2.0)
        with person, item:
            Bernoulli("y", probit=a * theta - b, observed=True)
    return model, {"y": rng.integers(2, size=(4, 3))}, {}


def sparse_deviations(rng):
    """Eisenstein, Ahmed and Xing (2011): each class's words deviate from a background, with a variance each."""
    with ppl.Model() as model:
        label, word = Plate("label", 2), Plate("word", 3)
        background = Data("m", over=word)
        with label, word:
            eta = Normal("eta", 0.0, variance=ppl.InverseGamma("tau", 2.0, scale=1.0))
        with Plate("event"):
            Categorical("w", logits=background + eta[Index("c", label)], over=word, observed=True)
    return model, {"m": rng.normal(size=3), "c": [0, 1, 1, 0, 1], "w": [0, 2, 1, 0, 2]}, {}


PAPERS = [
    *(matrix_factorization, parafac, tensor_with_a_core, logistic_normal_topics, author_topics),
    *(mixed_membership_blocks, blocks_without_loops, latent_features, parallel_chains, switching_regression),
    *(pairwise_interactions, hierarchical_poisson, crowd_labels, mixture_of_factor_analysers),
    *(item_responses, sparse_deviations),
]
