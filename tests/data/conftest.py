"""Small models that the tests of binding share."""

import pytest

import ppl


@pytest.fixture
def regression():
    def build(rows=None, columns=("a", "b")):
        with ppl.Model() as model:
            n, d = ppl.Plate("n", rows), ppl.Plate("d", columns)
            with d:
                w = ppl.Normal("w", 0.0, sd=1.0)
            with n:
                ppl.Normal("y", ppl.Data("x", over=d) @ w, sd=1.0, observed=True)
        return model.graph

    return build


@pytest.fixture
def grouped():
    """Rows that each name a group, which may have a known `level`."""

    def build(groups=None, level=False):
        with ppl.Model() as model:
            group = ppl.Plate("group", groups)
            with group:
                effect = ppl.Normal("effect", ppl.Data("level") if level else 0.0, sd=1.0)
            with ppl.Plate("row"):
                ppl.Normal("y", effect[ppl.Index("g", group)], sd=1.0, observed=True)
        return model.graph

    return build


@pytest.fixture
def documents():
    def build(words=None, chain=False):
        with ppl.Model() as model:
            k, word, doc = ppl.Plate("k", 2), ppl.Plate("word", words), ppl.Plate("doc")
            with k:
                beta = ppl.Dirichlet("beta", 1.0, over=word)
            with doc:
                theta = ppl.Dirichlet("theta", 1.0, over=k)
                ppl.Normal("year", 0.0, sd=1.0, observed=True)
                with ppl.Plate("token", within=doc):
                    draw = ppl.Categorical.dist(theta)
                    z = ppl.Chain("z", draw, lambda _: draw) if chain else ppl.Categorical("z", theta)
                    ppl.Categorical("w", beta[z], observed=True)
                    ppl.Normal("pause", 0.0, sd=1.0, observed=True)
        return model.graph

    return build


@pytest.fixture
def matrix():
    def build(counts=False):
        with ppl.Model() as model:
            user, item = ppl.Plate("user"), ppl.Plate("item")
            with user:
                u = ppl.Gamma("u", 1.0, rate=1.0)
            with item:
                v = ppl.Gamma("v", 1.0, rate=1.0)
            with user, item:
                ppl.Poisson("r", u * v, observed=True) if counts else ppl.Normal("r", u * v, sd=1.0, observed=True)
        return model.graph

    return build


@pytest.fixture
def exposure():
    with ppl.Model() as model, ppl.Plate("pump"):
        ppl.Poisson("x", ppl.Gamma("theta", 1.0, rate=1.0) * ppl.Data("t"), observed=True)
    return model.graph
