"""Comparison by the bound, WAIC, WBIC and the learning coefficient, against closed forms and quadrature."""

import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl.data.bind import bind
from ppl.inference.likelihood import Likelihood
from ppl.inference.slicing import SliceSampler

FIVE = {"x": [-1.0, 0.0, 1.0, 2.0, 3.0]}
EIGHT = np.array([-1, -0.5, 0, 0, 0.5, 0.5, 1, 2.5])


def location(prior=lambda: ppl.Normal("w", 0.0, sd=1.0), name="x"):
    with ppl.Model() as model:
        w = prior()
        with ppl.Plate("n"):
            ppl.Normal(name, w, sd=1.0, observed=True)
    return model


def two_known_components():
    with ppl.Model() as model:
        a = ppl.Beta("a", 1.0, 1.0)
        with ppl.Plate("n"):
            ppl.Normal("x", 2 * ppl.Bernoulli("z", a), sd=1.0, observed=True)
    return model


def test_models_are_ranked_by_their_evidence():
    wide = location(lambda: ppl.Normal("w", 0.0, sd=10.0), "y")
    table = ppl.compare({"wide": wide.fit({"y": FIVE["x"]}), "narrow": location().fit(FIVE)})
    evidence = [stats.multivariate_normal(cov=np.eye(5) + v).logpdf(FIVE["x"]) for v in (1, 100)]
    assert table.index.tolist() == ["narrow", "wide"]
    assert table["elbo"].tolist() == pytest.approx(evidence)
    assert table["elbo"].iloc[0] == pytest.approx(-10.907239)
    assert table["probability"].tolist() == pytest.approx(special.softmax(evidence))
    assert table["exact"].all()


@pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")
@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: location(lambda: ppl.Flat("w")).fit(FIVE), "improper"),
        (lambda: location().fit({"x": [-1, 0, 1, 2, 4]}), "same observations"),
        (lambda: location().fit({"x": [-1, 0, 1, 2, np.nan]}), "same observations"),
        (lambda: location().fit(FIVE, weights={"n": [1, 1, 1, 1, 2]}), "same observations"),
        (lambda: location().fit(FIVE, method="map"), "point estimates of 'w'"),
        (lambda: location().fit(FIVE, method="gibbs", draws=4, warmup=0, chains=1), "no bound"),
        (lambda: location().fit({"x": [7.0]}).update(FIVE), "all its rows"),
        (location, "takes fits by name"),
    ],
)
def test_what_cannot_be_compared(other, message):
    with pytest.raises(ppl.Error, match=message):
        ppl.compare({"one": location().fit(FIVE), "other": other()})


def test_the_worked_waic():
    assert location().fit(FIVE).waic() == pytest.approx(2.216913, abs=0.03)


def test_waic_counts_weights_and_skips_gaps():
    model = location()
    plain = model.fit({"x": [0.0, 0.0, 1.0, 3.0]}).waic(draws=50)
    assert model.fit({"x": [0, np.nan, 1, 3]}, weights={"n": [2, 1, 1, 1]}).waic(draws=50) == pytest.approx(plain)


def test_waic_sums_out_a_selector():
    fit = two_known_components().fit({"x": EIGHT})
    a = fit["a"].sample(200)[:, None]
    densities = (1 - a) * stats.norm.pdf(EIGHT) + a * stats.norm.pdf(EIGHT - 2)
    expected = np.mean(np.log(densities).var(0, ddof=1) - np.log(densities.mean(0)))
    assert fit.waic(draws=200) == pytest.approx(expected)


def test_waic_takes_either_groups_or_their_rows_as_observations():
    with ppl.Model() as model:
        g = ppl.Plate("g")
        mu = ppl.Normal("mu", 0.0, sd=3.0)
        with g:
            effect = ppl.Normal("effect", mu, sd=2.0)
            with ppl.Plate("r", within=g):
                ppl.Normal("y", effect, sd=1.0, observed=True)
    y = [[1.0, 2.0], [-1.0], [0.5, 3.0, 2.0]]
    fit = model.fit({"y": y})
    means, effects = fit["mu"].sample(100)[:, None], fit["effect"].sample(100)
    groups = [stats.multivariate_normal(cov=np.eye(len(own)) + 4).logpdf(own - means) for own in y]
    rows = [stats.norm.logpdf(value, effects[:, number]) for number, own in enumerate(y) for value in own]
    for plate, logs in (("g", groups), ("r", rows)):
        expected = np.mean(np.var(logs, 1, ddof=1) - np.log(np.exp(logs).mean(1)))
        assert fit.waic(plate=plate, draws=100) == pytest.approx(expected)


def hidden_chain():
    with ppl.Model() as model:
        k = ppl.Plate("k", 2)
        with k:
            moves, mu = ppl.Dirichlet("moves", 1.0, over=k), ppl.Normal("mu", 0.0, sd=2.0)
        with ppl.Plate("t"):
            z = ppl.Chain("z", ppl.Categorical.dist([0.5, 0.5], over=k), lambda prev: ppl.Categorical.dist(moves[prev]))
            ppl.Normal("x", mu[z], sd=1.0, observed=True)
    return model


def test_a_chain_is_summed_out_by_the_forward_algorithm():
    model, moves, mu = hidden_chain(), np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([0.0, 2.0])
    forward = np.full(2, 0.5)
    for x in EIGHT:
        forward = forward * stats.norm.pdf(x, mu) @ moves
    likelihood = Likelihood(model.graph, bind(model.graph, {"x": EIGHT}))
    assert likelihood({"moves": moves, "mu": mu}) == pytest.approx(np.log(forward.sum()))
    assert likelihood.log_prior({"moves": moves, "mu": mu}) == pytest.approx(stats.norm.logpdf(mu, 0, 2).sum())


def test_the_worked_wbic():
    assert ppl.wbic(location(), FIVE, warmup=0) == pytest.approx(10.351696, abs=0.1)


def test_the_worked_learning_coefficient():
    assert ppl.learning_coefficient(location(), FIVE, warmup=0) == pytest.approx(0.442272, abs=0.05)


def test_wbic_tempers_the_likelihood_with_the_selector_summed_out():
    # Tempering the joint density with the selector would give 12.43.
    assert ppl.wbic(two_known_components(), {"x": EIGHT}, chains=1, warmup=50) == pytest.approx(12.089042, abs=0.12)


def test_slices_of_a_simplex_and_a_matrix_have_the_right_volume():
    with ppl.Model() as model:
        k, d = ppl.Plate("k", 3), ppl.Plate("d", 2)
        p, lam = ppl.Dirichlet("p", [1.0, 2.0, 5.0], over=k), ppl.Wishart("lam", df=4, scale=1.0, over=d)
        at = ppl.Data("at", [0, 1, 2], over=k)
        with ppl.Plate("n"):
            ppl.MvNormal("x", at[ppl.Categorical("z", p)], precision=lam, observed=True)
    likelihood = Likelihood(model.graph, bind(model.graph, {"x": np.eye(2)}))
    walker = SliceSampler(likelihood.parameters, likelihood.log_prior, {"p": np.ones(3) / 3, "lam": np.eye(2)}, seed=0)
    draws = [walker.step(tunes=step < 20) for step in range(250)]
    assert np.mean([draw["p"] for draw in draws], 0) == pytest.approx([1 / 8, 2 / 8, 5 / 8], abs=0.03)
    assert np.mean([draw["lam"] for draw in draws], 0) == pytest.approx(4 * np.eye(2), abs=0.5)


def test_reduced_rank_regression_learns_faster_than_its_dimension_says():
    with ppl.Model() as model:
        n, d, out, h = ppl.Plate("n"), ppl.Plate("d"), ppl.Plate("out"), ppl.Plate("h", 3)
        with h, d:
            a = ppl.Normal("a", 0.0, sd=10.0)
        with out, h:
            b = ppl.Normal("b", 0.0, sd=10.0)
        with n:
            hidden = ppl.sum(ppl.Data("x", over=d) * a, over=d)
            with out:
                ppl.Normal("y", b @ hidden, sd=1.0, observed=True)
    x, noise = np.random.default_rng(0).normal(size=(2, 1000, 4))
    data = {"x": x, "y": x * [1, 0, 0, 0] + noise}
    assert ppl.learning_coefficient(model, data, chains=1, draws=1500, threads=1) == pytest.approx(6, abs=0.5)


def topics():
    with ppl.Model() as model:
        k, word, doc = ppl.Plate("k", 2), ppl.Plate("word", 3), ppl.Plate("doc")
        with k:
            beta = ppl.Dirichlet("beta", 1.0, over=word)
        with doc:
            theta = ppl.Dirichlet("theta", 1.0, over=k)
            with ppl.Plate("token", within=doc):
                ppl.Categorical("w", beta[ppl.Categorical("z", theta)], observed=True)
    return model, {"w": [[0, 1], [2, 2, 1], [0]]}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ppl.wbic(*topics()), "'z', 'theta' cannot be summed out"),
        (lambda: ppl.wbic(location(lambda: ppl.Flat("w")), FIVE), "improper"),
        (lambda: ppl.wbic(location(lambda: ppl.Param("w")), FIVE), "needs a prior"),
        (lambda: ppl.wbic(location(), {"x": [1.0, 2.0]}), "at least 3"),
        (lambda: ppl.wbic(location(), FIVE, drows=3), "no option"),
        (lambda: ppl.wbic(location().fit(FIVE), FIVE), "takes a Model"),
        (lambda: location().fit(FIVE, method="map").waic(), "spread of the parameters"),
        (lambda: location().fit(FIVE).waic(plate="m"), "'n'"),
        (lambda: hidden_chain().fit({"x": EIGHT}).waic(), "'z' ties the members of 't'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ppl.Error, match=message):
        call()


def test_too_few_draws_warn():
    with pytest.warns(ppl.ConvergenceWarning, match="not mixed"):
        ppl.wbic(location(), FIVE, draws=10, warmup=0)


@pytest.mark.parametrize(
    ("concentration", "costs", "slope"),
    [
        (0.25, [2.432902, 3.008583], 0.25),
        (0.5, [3.906851, 5.058115], 0.5),
        (2.0, [5.586597, 7.886262], 1.0),
        (4.0, [5.211292, 7.509167], 1.0),
    ],
)
def test_a_spare_component_is_emptied_or_shared_as_its_prior_says(concentration, costs, slope):
    with ppl.Model() as model:
        k = ppl.Plate("k", 2)
        pi = ppl.Dirichlet("pi", concentration, over=k)
        with k:
            mu = ppl.Normal("mu", 0.0, sd=1.0)
        with ppl.Plate("n"):
            ppl.Normal("x", mu[ppl.Categorical("z", pi)], sd=1.0, observed=True)
    found = []
    for n in (1000, 10_000):
        data = {"x": stats.norm.ppf((np.arange(n) + 0.5) / n)}
        starts = ({"z": np.zeros(n, int)}, {"pi": [0.5, 0.5], "mu": [0.0, 0.0]})
        found.append(location().fit(data).elbo - max(model.fit(data, init=start).elbo for start in starts))
    assert found == pytest.approx(costs, abs=1e-3)
    assert (found[1] - found[0]) / np.log(10) == pytest.approx(slope, abs=0.005)
