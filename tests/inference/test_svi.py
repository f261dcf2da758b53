"""Stochastic VI against closed forms, and against coordinate ascent on the same data."""

import numpy as np
import pytest
from scipy import sparse, stats

import ppl
from ppl.examples import gmm, lda, mf


def regression(noise=None):
    with ppl.Model() as model:
        d = ppl.Plate("d")
        tau = noise or ppl.Gamma("tau", 2.0, rate=1.0)
        with d:
            w = ppl.Normal("w", 0.0, precision=1e-14 * tau)
        with ppl.Plate("n"):
            ppl.Normal("y", ppl.Data("x", over=d) @ w, precision=tau, observed=True)
    return model


def rows(n=2000, offset=0.0):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(n), rng.normal(size=(n, 2))])
    return {"x": x, "y": x @ [offset, 1.0, -2.0] + rng.normal(size=n) / 2}


def corpus():
    rng = np.random.default_rng(0)
    truth = np.kron(np.eye(3), np.full(4, 0.25))
    return truth, sparse.csr_array(np.array([rng.multinomial(30, p @ truth) for p in rng.dirichlet([0.3] * 3, 400)]))


@pytest.mark.parametrize("offset", [0.0, 1e6])
def test_regression_reaches_the_normal_gamma_posterior(offset):
    data = rows(offset=offset)
    x, y = data["x"], data["y"]
    precision = x.T @ x + 1e-14 * np.eye(3)
    mean = np.linalg.solve(precision, x.T @ y)
    shape, rate = 2 + len(y) / 2, 1 + (((y - x @ mean) ** 2).sum() + 1e-14 * mean @ mean) / 2
    sd = np.sqrt(np.diag(np.linalg.inv(precision)) * rate / (shape - 1))
    fit = regression().fit(data, method="svi", batch_size=100)
    assert fit.converged and not fit.exact
    assert (np.abs(fit["w"].mean - mean) < 0.5 * sd).all()
    assert fit["w"].sd == pytest.approx(sd, rel=0.02)
    assert fit["tau"].params["shape"] == pytest.approx(shape) and fit["tau"].mean == pytest.approx(shape / rate, 0.02)


def test_the_bound_is_that_of_all_the_data():
    with ppl.Model() as model:
        mu = ppl.Normal("mu", 0.0, sd=3.0)
        with ppl.Plate("n"):
            ppl.Normal("y", mu, sd=1.0, observed=True)
    y = np.random.default_rng(0).normal(1.0, size=300)
    fit = model.fit({"y": y}, method="svi", batch_size=7, max_sweeps=1, tol=0)
    mean, variance = fit["mu"].mean, fit["mu"].var
    energy = stats.norm.logpdf(y, mean).sum() - 150 * variance + stats.norm.logpdf(mean, 0, 3) - variance / 18
    assert fit.elbo == pytest.approx(energy + stats.norm.entropy(scale=variance**0.5))
    assert variance == pytest.approx(1 / (300 + 1 / 9)) and abs(mean - y.mean()) > 1e-6


def test_a_mixture_agrees_with_coordinate_ascent():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 2)) / 3 + np.array([[-1.5, 0], [1.5, 0], [0, 1.5]])[rng.integers(3, size=6000)]
    model = gmm.model(3)
    whole, fit = model.fit({"x": x}), model.fit({"x": x}, method="svi")
    order, expected = (each["mu"].mean[:, 0].argsort() for each in (fit, whole))
    assert fit["mu"].mean[order] == pytest.approx(whole["mu"].mean[expected], abs=0.004)
    assert whole.elbo - 2 < fit.elbo < whole.elbo + 1e-3
    assert fit["z"].mean.shape == (6000, 3)


def test_topics_are_found_alike_on_any_number_of_threads():
    truth, counts = corpus()
    model = lda.model(3, 0.3)
    one, many = (model.fit({"w": counts}, method="svi", batch_size=50, threads=n) for n in (1, 2))
    assert np.array_equal(one.history, many.history)
    assert np.abs(one["beta"].mean[:, None] - truth).max(-1).min(0).max() < 0.03
    assert one["theta"].params["concentration"].sum(1) == pytest.approx(np.full(400, 30.9))
    assert one.elbo == pytest.approx(model.fit({"w": counts}, init=one).elbo, rel=1e-3)


def test_factorization_takes_whole_users_with_their_rows():
    rng = np.random.default_rng(0)
    truth = 3 + rng.normal(size=(400, 2)) @ rng.normal(size=(2, 30))
    user, item = np.divmod(rng.permutation(truth.size)[:6000], 30)
    data = {"user": user, "item": item, "rating": truth[user, item] + rng.normal(size=6000) / 10}
    fit = mf.model(2).fit(data, method="svi", batch_size=100, max_sweeps=25, tol=0)
    assert "data.size('all user')" in fit.derivation.source()
    assert np.std(fit.predict("rating").mean - truth[user, item]) < 0.07
    assert fit["tau"].mean == pytest.approx(100, rel=0.15)


def test_weights_and_gaps_count_as_they_do_in_the_whole():
    data, weights = rows(600), np.random.default_rng(1).integers(4, size=600)
    data["y"][::5] = np.nan
    seen = weights * ~np.isnan(data["y"])
    precision = 4 * data["x"].T * seen @ data["x"]
    mean = np.linalg.solve(precision, 4 * data["x"].T * seen @ np.nan_to_num(data["y"]))
    fit = regression(noise=4.0).fit(data, weights={"n": weights}, method="svi", batch_size=60)
    assert fit["w"].sd == pytest.approx(np.diag(np.linalg.inv(precision)) ** 0.5, rel=0.03)
    assert (np.abs(fit["w"].mean - mean) < fit["w"].sd).all()


def test_the_derivation_scales_only_the_shared_update():
    text = str(lda.model().derive(method="svi"))
    assert "α_β[k,v] = 0.01 + D/B ∑_{d,n: w[d,n] = v} r[d,n,k]" in text and "α_θ[d,k] = 0.1 + ∑_n r[d,n,k]" in text


def test_refusals_name_the_reason():
    with ppl.Model() as walk:
        tau = ppl.Gamma("tau", 1.0, rate=1.0)
        with ppl.Plate("t"):
            level = ppl.Chain("level", ppl.Normal.dist(0.0, sd=1.0), lambda prev: ppl.Normal.dist(prev, sd=1.0))
            ppl.Normal("y", level, precision=tau, observed=True)
    with ppl.Model() as sized:
        n = ppl.Plate("n")
        mu = ppl.Normal("mu", 0.0, precision=n.size)
        with n:
            ppl.Normal("y", mu, sd=1.0, observed=True)
    for model, options, message in [
        (walk, {"method": "svi"}, "Plate 't' cannot be: the chain 'level' runs along it"),
        (sized, {"method": "svi"}, "the distribution of 'mu' reads more than one member"),
        (sized, {"batch_size": 2}, "`batch_size=` goes with method='svi'"),
        (sized, {"method": "svi", "batch_size": 0}, "`batch_size=` must be a whole number"),
    ]:
        with pytest.raises(ppl.ModelError, match=message):
            model.fit({"y": [0.0, 1.0, 2.0]}, **options)
