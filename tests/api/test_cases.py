"""Tiny inputs with exact answers, each of a kind that inference libraries get wrong. All use the default options."""

import numpy as np
import pytest
from scipy import sparse

import ppl
from ppl.examples import lda


def close(value):
    return pytest.approx(np.asarray(value), abs=1e-6)


def assert_evidence(fit, evidence):
    assert fit.exact and fit.converged
    assert fit.elbo == close(evidence)


def wet_grass(sprinkler=0.5, rain=0.2):
    with ppl.Model() as model:
        cloudy = ppl.Bernoulli("cloudy", 0.5)
        on = ppl.Bernoulli("sprinkler", ppl.where(cloudy, sprinkler / 5, sprinkler))
        raining = ppl.Bernoulli("rain", ppl.where(cloudy, 4 * rain, rain))
        ppl.Bernoulli("wet", ppl.where(on, ppl.where(raining, 0.99, 0.9), ppl.where(raining, 0.9, 0.0)), observed=True)
    return model


def test_two_causes_of_one_effect():
    fit = wet_grass().fit({"wet": 1})
    assert [fit["sprinkler"].mean, fit["rain"].mean] == close([0.429764, 0.707928])
    assert_evidence(fit, -0.435254)


def test_data_of_probability_zero_is_an_error():
    with pytest.raises(ppl.DataError, match="probability 0"):
        wet_grass(sprinkler=0.0, rain=0.0).fit({"wet": 1})


def test_a_noisy_copy():
    with ppl.Model() as model:
        ppl.Bernoulli("answer", ppl.where(ppl.Bernoulli("t", 0.3), 0.9, 0.2), observed=True)
    fit = model.fit({"answer": 0})
    assert fit["t"].mean == close(0.050847)
    assert_evidence(fit, -0.527633)


def test_a_vector_of_counts_in_a_mixture():
    with ppl.Model() as model:
        k, d = ppl.Plate("k", 2), ppl.Plate("d", 2)
        rates = ppl.Data("rates", [[1, 4], [3, 1]], over=(k, d))
        with ppl.Plate("n"):
            z = ppl.Categorical("z", 0.5, over=k)
            with d:
                ppl.Poisson("y", rates[z], observed=True)
    fit = model.fit({"y": [[2, 1]]})
    assert fit["z"].mean[0, 1] == close(0.859474)
    assert_evidence(fit, -3.037635)


@pytest.mark.filterwarnings("ignore::ppl.PriorWarning")
@pytest.mark.parametrize("dtype", [np.int16, np.float32, float])
@pytest.mark.parametrize(("y", "shape", "evidence"), [([0, 0, 0], 2, -2.772589), ([0, 3, 1000], 1005, -1367.376586)])
def test_zero_and_large_counts(y, shape, evidence, dtype):
    with ppl.Model() as model:
        rate = ppl.Gamma("rate", 2.0, rate=1.0)
        with ppl.Plate("n"):
            ppl.Poisson("y", rate, observed=True)
    fit = model.fit({"y": np.array(y, dtype)})
    assert [fit["rate"].params["shape"], fit["rate"].params["rate"]] == close([shape, 4])
    assert_evidence(fit, evidence)


def normal_gamma(shape, centre):
    with ppl.Model() as model:
        tau = ppl.Gamma("tau", shape, rate=1.0)
        mu = ppl.Normal("mu", centre, precision=tau)
        with ppl.Plate("n"):
            ppl.Normal("x", mu, precision=tau, observed=True)
    return model


def test_normal_gamma():
    assert_evidence(normal_gamma(1.0, 0.0).fit({"x": [1, 2, 3]}), -6.297187)


@pytest.mark.parametrize(("centre", "dtype"), [(0.0, float), (1e4, np.float32), (1e9, float)])
def test_far_from_zero(centre, dtype):
    fit = normal_gamma(2.0, centre).fit({"x": (centre + np.arange(3)).astype(dtype)})
    assert fit["mu"].mean - centre == close(0.75)
    assert [fit["tau"].params["shape"], fit["tau"].params["rate"]] == close([3.5, 2.375])
    assert_evidence(fit, -5.276480)


def test_normal_wishart():
    with ppl.Model() as model:
        precision = ppl.Wishart("Lambda", 3.0, scale=1.0, over=ppl.Plate("d", 2))
        mu = ppl.MvNormal("mu", 0.0, precision=precision)
        with ppl.Plate("n"):
            ppl.MvNormal("x", mu, precision=precision, observed=True)
    assert_evidence(model.fit({"x": [[1, 0], [0, 1], [2, 2]]}), -10.915558)


@pytest.mark.parametrize("y", [[1, 2, np.nan], [1, 2]])
def test_a_missing_leaf_is_as_no_row(y):
    with ppl.Model() as model:
        z = ppl.Normal("z", 3.0, variance=0.01)
        with ppl.Plate("n"):
            ppl.Normal("y", ppl.Normal("x", z, sd=1.0), sd=1.0, observed=True)
    fit = model.fit({"y": y})
    assert [fit["z"].mean, fit["z"].var] == close([2.985149, 0.009901])
    assert_evidence(fit, -3.774861)


@pytest.mark.parametrize(("x", "weights"), [([1, 4], {"n": [2, 1]}), ([1, 1, 4], None), ([1, 9, 4], {"n": [2, 0, 1]})])
def test_weights(x, weights):
    with ppl.Model() as model:
        mu = ppl.Normal("mu", 0.0, sd=1.0)
        with ppl.Plate("n"):
            ppl.Normal("x", mu, sd=1.0, observed=True)
    fit = model.fit({"x": x}, weights=weights)
    assert [fit["mu"].mean, fit["mu"].var] == close([1.5, 0.25])
    assert_evidence(fit, -7.949963)


def test_more_inputs_than_rows():
    with ppl.Model() as model:
        d = ppl.Plate("d")
        w = ppl.MvNormal("w", 0.0, precision=1.0, over=d)
        with ppl.Plate("n"):
            ppl.Normal("y", ppl.Data("x", over=d) @ w, sd=1.0, observed=True)
    x = np.array([1, 2, 2])
    fit = model.fit({"x": [x], "y": [3]})
    assert fit["w"].mean == close([0.3, 0.6, 0.6])
    assert fit["w"].cov == close(np.eye(3) - np.outer(x, x) / 10)
    assert_evidence(fit, -2.520231)


def test_two_indices_that_coincide():
    with ppl.Model() as model:
        with ppl.Plate("player", 2) as player:
            s = ppl.Normal("s", 0.0, sd=1.0)
        with ppl.Plate("game"):
            a, b = ppl.Index("a", player), ppl.Index("b", player)
            ppl.Normal("y", s[a] + ppl.Data("c") * s[b], sd=1.0, observed=True)
    fit = model.fit({"a": [0, 1, 0], "b": [1, 1, 0], "c": [-1, -1, 1], "y": [2, 5, 1]})
    assert fit["s"].mean == close([0.545455, -0.727273])
    assert fit["s"].var == close([0.181818, 0.545455])
    assert_evidence(fit, -17.137581)


def test_a_flat_prior():
    with ppl.Model() as model:
        mu = ppl.Flat("mu")
        with ppl.Plate("n"):
            ppl.Normal("y", mu, sd=1.0, observed=True)
    fit = model.fit({"y": [1, 2, 6]})
    assert [fit["mu"].mean, fit["mu"].var] == close([3, 1 / 3])
    assert set(model.diagram().nodes) == {"mu", "y"}


def proportions(concentration):
    with ppl.Model() as model:
        p = ppl.Dirichlet("p", concentration, over=ppl.Plate("k", 3))
        with ppl.Plate("n"):
            ppl.Categorical("x", p, observed=True)
    return model.fit({"x": [0, 0, 0, 1]})


def test_concentrations_below_one():
    fit = proportions(0.5)
    assert fit["p"].params["concentration"] == close([3.5, 1.5, 0.5])
    assert fit["p"].mode == close([5 / 6, 1 / 6, 0])
    assert_evidence(fit, -4.143135)


def test_a_tiny_concentration():
    a, fit = 1e-4, proportions(1e-4)
    assert fit["p"].mean == close((a + np.array([3, 1, 0])) / (3 * a + 4))
    assert_evidence(fit, np.log(a * (a + 1) * (a + 2) * a / np.prod(3 * a + np.arange(4))))


def test_tiny_concentrations_in_a_mixture_give_no_nan():
    counts = sparse.csr_array([[9, 9, 0, 0], [0, 0, 9, 9], [8, 9, 0, 0], [0, 0, 0, 1]])
    fit = lda.model(topics=2, alpha=1e-4, eta=1e-4).fit({"w": counts})
    assert np.isfinite(fit.history).all()
    assert fit["theta"].mean @ fit["beta"].mean[:, :2].sum(1) == pytest.approx([1, 0, 1, 0], abs=1e-3)


@pytest.mark.parametrize("counts", [[[2, 2, 1]], [[2, 0, 0], [0, 2, 1]], [[1, 1, 0], [0, 0, 0], [1, 1, 1]]])
def test_one_topic(counts):
    assert lda.model(topics=1, eta=1.0).fit({"w": sparse.csr_array(counts)}).elbo == close(-6.445720)


@pytest.mark.parametrize("documents", [[[0, 0, 2]], [[0, 0, 2], []], [[], [0, 0, 2]]])
def test_the_same_document_has_the_same_answer(documents):
    with ppl.Model() as model:
        topic, word, doc = ppl.Plate("topic", 2), ppl.Plate("word", 4), ppl.Plate("doc")
        beta = ppl.Data("beta", [[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]], over=(topic, word))
        with doc:
            theta = ppl.Dirichlet("theta", 0.5, over=topic)
            with ppl.Plate("token", within=doc):
                ppl.Categorical("w", beta[ppl.Categorical("z", theta)], observed=True)
    fit = model.fit({"w": documents})
    assert fit["theta"].params["concentration"] == close([[2.5, 1.5] if words else [0.5, 0.5] for words in documents])
    assert fit.elbo == close(-4.852030)


@pytest.mark.parametrize("name", ["a:b", 'x"y', "lambda", "np", "$_%", "<b>", "平均", "two\nlines"])
def test_awkward_names_fit(name):
    with ppl.Model(name) as model:
        tau = ppl.Gamma(name, 1.0, rate=1.0)
        mu = ppl.Normal(name * 2, 0.0, precision=tau)
        with ppl.Plate(name):
            ppl.Normal(name * 3, mu, precision=tau, observed=True)
    fit = model.fit({name * 3: [1, 2, 3]})
    assert fit[name * 2].mean == close(1.5)
    assert_evidence(fit, -6.297187)


def test_a_code_of_minus_one_joins_no_group():
    with ppl.Model() as model:
        with ppl.Plate("group", 2) as group:
            mu = ppl.Normal("mu", 0.0, sd=1.0)
        with ppl.Plate("n"):
            ppl.Normal("y", mu[ppl.Index("group", group)], sd=1.0, observed=True)
    with pytest.raises(ppl.DataError, match="'group'"):
        model.fit({"group": [0, -1], "y": [1.0, 2.0]})


def test_fixed_effects_keep_their_width_beside_random_ones():
    """With 6 groups of 50, the overall mean is known as well as 6 draws tell it, and not as 300 do."""
    with ppl.Model() as model:
        mu = ppl.Normal("mu", 0.0, sd=100.0)
        with ppl.Plate("group", 6) as group:
            effect = ppl.Normal("effect", 0.0, sd=3.0)
        with ppl.Plate("n"):
            ppl.Normal("y", mu + effect[ppl.Index("group", group)], sd=1.0, observed=True)
    fit = model.fit({"group": np.arange(300) % 6, "y": np.random.default_rng(0).normal(size=300)})
    assert fit["mu"].var == close(1 / (1e-4 + 6 / (9 + 1 / 50)))
