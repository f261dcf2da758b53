import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import ppl
from ppl.examples import gmm


def test_normal_gamma_predicts_a_student_t(normal_gamma):
    fit = normal_gamma[0].fit({"x": [1.0, 2.0, 3.0]})
    predicted = fit.predict("x", {"x": [99.0]})
    assert_allclose([predicted.mean, predicted.var], [[1.5], [2.916667]], atol=1e-6)
    assert_allclose(np.ravel(predicted.interval()), stats.t(5, 1.5, 1.75**0.5).interval(0.95))
    assert_allclose(fit.log_predictive({"x": [0.0, np.nan]}), [-1.934952, 0], atol=1e-6)


def test_regression_gives_the_least_squares_interval(regression, rng):
    x, new, y = rng.normal(size=(12, 2)), rng.normal(size=(3, 2)), rng.normal(size=12)
    design, rows = np.c_[np.ones(12), x], np.c_[np.ones(3), new]
    coefficients, (squares,), *_ = np.linalg.lstsq(design, y)
    leverage = np.diag(rows @ np.linalg.inv(design.T @ design) @ rows.T)
    twin = stats.t(9, rows @ coefficients, np.sqrt(squares / 9 * (1 + leverage)))
    fit = regression[0].fit({"x": x, "y": y})
    assert_allclose(fit.predict("y", {"x": new}).interval(), twin.interval(0.95))
    assert_allclose(fit.predict("y", {"x": new}).var, twin.var())
    assert_allclose(fit.log_predictive({"x": new, "y": [0.0, 1.0, 9.0]}), twin.logpdf([0, 1, 9]))


def test_normal_wishart_predicts_a_multivariate_t_even_with_gaps(normal_wishart):
    x = np.array([[1.0, 0.0], [0.0, 1.0], [2.0, 2.0]])
    mean = x.sum(0) / 4
    shape = (np.eye(2) + x.T @ x - 4 * np.outer(mean, mean)) * 5 / (4 * 5)
    fit = normal_wishart.fit({"x": x})
    expected = [stats.multivariate_t(mean, shape, 5).logpdf([1, -1]), stats.t(5, mean[1], shape[1, 1] ** 0.5).logpdf(3)]
    assert_allclose(fit.log_predictive({"x": [[1.0, -1.0], [np.nan, 3.0]]}), expected)
    assert_allclose(fit.predict("x").cov[0], shape * 5 / 3)
    assert_allclose(np.array(fit.predict("x").interval())[:, 0], stats.t(5, mean, np.diag(shape) ** 0.5).interval(0.95))


def test_counts_are_negative_binomial():
    with ppl.Model() as model:
        rate = ppl.Gamma("rate", 2.0, rate=1.0)
        with ppl.Plate("n"):
            ppl.Poisson("y", rate * ppl.Data("t"), observed=True)
    fit, t = model.fit({"t": [1.0, 2.0], "y": [3, 4]}), np.array([0.7, 30.3])
    twin, predicted = stats.nbinom(9, 4 / (4 + t)), fit.predict("y", {"t": t})
    assert_allclose([predicted.mean, predicted.var], twin.stats())
    assert_array_equal(predicted.interval(), twin.interval(0.95))
    assert_array_equal(predicted.mode, twin.pmf(np.arange(200)[:, None]).argmax(0))
    assert_allclose(fit.log_predictive({"t": t, "y": [0, 500]}), twin.logpmf([0, 500]))


def test_a_class_given_its_features_includes_parameter_uncertainty():
    with ppl.Model() as model:
        k, d = ppl.Plate("k"), ppl.Plate("d")
        pi = ppl.Dirichlet("pi", 1.0, over=k)
        with k, d:
            p = ppl.Beta("p", 1.0, 1.0)
        with ppl.Plate("n"):
            label = ppl.Categorical("label", pi, observed=True)
            with d:
                ppl.Bernoulli("x", p[label], observed=True)
    fit = model.fit({"label": ["a", "a", "b"], "x": [[1, 1], [1, 0], [0, 0]]})
    joint = np.array([[3 / 5 * 3 / 4 * 1 / 2, 2 / 5 * 1 / 3 * 2 / 3], [3 / 5 * 1 / 4, 2 / 5 * 2 / 3]])
    new = {"x": [[1, 0], [0, np.nan]]}
    for ignored in ({}, {"label": ["b", "never seen"]}):
        assert_allclose(fit.predict("label", new | ignored).mean, joint / joint.sum(1, keepdims=True))
    assert fit.predict("label", new).mode.tolist() == ["a", "b"]
    assert_allclose(fit.log_predictive(new), np.log(joint.sum(1)))
    assert_allclose(fit.log_predictive(new | {"label": ["b", None]}), np.log([joint[0, 1], joint[1].sum()]))
    assert_allclose(fit.predict("x", {"label": ["b"]}).mean, [[1 / 3, 1 / 3]])


def test_a_mixture_predicts_a_mixture_of_student_ts(mixture, rng):
    fit = mixture.fit({"x": np.r_[rng.normal(-4, 1, 15), rng.normal(5, 2, 25)]}, refine=False)
    mu, (shape, rate) = fit["mu"].params, fit["tau"].params.values()
    twin, weights = stats.t(2 * shape, mu["mean"], np.sqrt(mu["sd"] ** 2 + rate / shape)), fit["pi"].mean
    x = np.array([-4.0, 0.0, 80.0])
    assert_allclose(fit.log_predictive({"x": x}), np.log(twin.pdf(x[:, None]) @ weights))
    predicted = fit.predict("x", {"x": x})
    assert_allclose(twin.cdf(np.array(predicted.interval(0.9))[:, :1]) @ weights, [0.05, 0.95])
    assert_allclose(predicted.var, weights @ (twin.var() + twin.mean() ** 2) - (weights @ twin.mean()) ** 2)


def test_a_precision_in_a_block_of_its_own_is_averaged_over(rng):
    with ppl.Model() as model:
        mu, tau = ppl.Normal("mu", 0.0, sd=3.0), ppl.Gamma("tau", 1.0, rate=1.0)
        with ppl.Plate("n"):
            ppl.Normal("x", mu, precision=tau, observed=True)
    fit = model.fit({"x": rng.normal(size=5)}, refine=False)
    (shape, rate), (mean, var) = fit["tau"].params.values(), (fit["mu"].mean, fit["mu"].var)

    def averaged(function, x):
        return stats.gamma(shape, scale=1 / rate).expect(lambda t: function(x, mean, np.sqrt(var + 1 / t)))

    assert_allclose(fit.log_predictive({"x": [4.0]}), np.log(averaged(stats.norm.pdf, 4.0)), rtol=1e-7)
    assert_allclose(averaged(stats.norm.cdf, fit.predict("x").interval()[1][0]), 0.975)


def test_values_that_share_a_parameter_are_scored_jointly():
    with ppl.Model() as model:
        p = ppl.Beta("p", 1.0, 1.0)
        with ppl.Plate("n"), ppl.Plate("d"):
            ppl.Bernoulli("x", p, observed=True)
    fit, rows = model.fit({"x": [[1, 0, 0]]}), [[1, 1, 1], [0, 1, 0]]
    scores = fit.log_predictive({"x": rows})
    assert_allclose(scores, special.betaln([5, 3], [3, 5]) - special.betaln(2, 3), atol=1e-6)
    assert_allclose(fit.log_predictive({"x": rows[1:]}), scores[1:], rtol=1e-12)


def test_unseen_labels_are_new_members_from_their_prior(groups):
    fit = groups[0].fit({"g": ["a", "b", "a"], "y": [1.0, 4.0, 2.0]})
    predicted = fit.predict("y", {"g": ["new", "b", "new", "other"]})
    mu, u = fit["mu"], fit["u"]
    assert_allclose(predicted.mean, [mu.mean, u.mean[1], mu.mean, mu.mean])
    assert_allclose(predicted.cov[0, [0, 2, 3]], mu.var + np.array([5, 4, 0]))
    assert_allclose(np.cov(predicted.sample(20_000).T), predicted.cov, atol=0.25)
    twin = stats.norm([mu.mean, u.mean[1]], np.sqrt([mu.var + 5, u.var[1] + 1]))
    assert_allclose(fit.log_predictive({"g": ["new", "b"], "y": [0.0, 0.0]}), twin.logpdf(0))


def test_infer_holds_a_joint_block_fixed(groups):
    fit = groups[0].fit({"g": ["a", "b", "a"], "y": [1.0, 4.0, 2.0]})
    later = fit.infer({"g": ["c", "a", "c"], "y": [7.0, 100.0, 9.0]})
    assert_allclose(later["u"].mean, [*fit["u"].mean, (fit["mu"].mean / 4 + 16) / 2.25])
    assert_allclose(later["u"].var, [*fit["u"].var, 1 / 2.25])
    assert_allclose([later["mu"].mean, later["mu"].sd], [fit["mu"].mean, fit["mu"].sd])


def test_a_newcomer_is_folded_into_a_factorization(factorization, rng):
    user, item = np.divmod(np.arange(200), 10)
    y = (rng.normal(size=(20, 2)) @ rng.normal(size=(2, 10))).ravel() + rng.normal(0, 0.5, 200)
    fit = factorization.fit({"user": user, "item": item, "y": y})
    newcomer = fit.infer({"user": [-1, -1, 3], "item": [2, 5, 1], "y": [1.0, -2.0, 50.0]})
    v, tau = fit["v"].mean[[2, 5]], fit["tau"].mean
    precision = np.eye(2) + tau * (v.T @ v + fit["v"].cov[[2, 5]].sum(0))
    u = np.linalg.solve(precision, tau * v.T @ [1.0, -2.0])
    assert_allclose(newcomer["u"].mean, [*fit["u"].mean, u])
    predicted = newcomer.predict("y", {"user": [-1, 3, -7], "item": [0, 0, 0]})
    assert_allclose(predicted.mean, np.array([u, fit["u"].mean[3], [0, 0]]) @ fit["v"].mean[0])
    assert_allclose(predicted.var, predicted.sample(40_000).var(0), rtol=0.05)
    with pytest.raises(ppl.ModelError, match="cannot be updated"):
        newcomer.update({"user": [1], "item": [1], "y": [0.0]})


def topics(table):
    with ppl.Model() as model:
        topic, word, doc = ppl.Plate("topic", 2), ppl.Plate("word", 4), ppl.Plate("doc")
        beta = ppl.Data("beta", table, over=(topic, word))
        with doc:
            theta = ppl.Dirichlet("theta", 0.5, over=topic)
            with ppl.Plate("token", within=doc):
                ppl.Categorical("w", beta[ppl.Categorical("z", theta)], observed=True)
    return model.fit({"w": [[1, 3, 3]]})


def test_the_same_document_gets_the_same_answer():
    fit, documents = topics([[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]]), [[0, 0, 2], []]
    counts = scipy.sparse.csr_array([[2, 0, 1, 0], [0, 0, 0, 0]])
    for data in (documents, counts):
        assert_allclose(fit.infer({"w": data})["theta"].params["concentration"][0], [2.5, 1.5])
        assert_allclose(
            fit.infer({"w": data})["theta"].var, stats.beta([[2.5, 1.5], [0.5] * 2], [[1.5, 2.5], [0.5] * 2]).var()
        )
        assert_allclose(fit.infer({"w": data}).elbo, -4.852030, atol=1e-6)
        assert_allclose(fit.log_predictive({"w": data}), [-4.852030, 0], atol=1e-6)
    completed = fit.infer({"w": documents}).log_predictive({"w": [[1, 3], [0]]}, new=())
    assert_allclose(completed, np.log([2.5 / 8, 1.5 / 8, 0.25]))


def test_a_document_does_not_depend_on_the_others(rng):
    fit = topics([[0.3, 0.3, 0.2, 0.2], [0.15, 0.2, 0.35, 0.3]])
    documents = [rng.integers(4, size=size).tolist() for size in rng.integers(1, 80, 30)]
    together, scores = fit.infer({"w": documents})["theta"].mean, fit.log_predictive({"w": documents})
    for n in (0, 7, 29):
        assert_allclose(fit.infer({"w": [documents[n]]})["theta"].mean[0], together[n], rtol=1e-9)
        assert_allclose(fit.log_predictive({"w": [documents[n]]}), scores[n], rtol=1e-9)
    rows = np.array([[0.3, 0.3, 0.2, 0.2], [0.15, 0.2, 0.35, 0.3]])[:, documents[0]]
    exact = integrate.quad(
        lambda t: np.prod(t * rows[0] + (1 - t) * rows[1]) * stats.beta.pdf(t, 0.5, 0.5), 0, 1, epsabs=0
    )
    assert np.log(exact[0]) - 3 < scores[0] < np.log(exact[0])


def test_held_out_cells_use_the_fitted_members():
    with ppl.Model() as model, ppl.Plate("row"):
        level = ppl.Normal("level", 0.0, sd=1.0)
        with ppl.Plate("column"):
            ppl.Normal("x", level, sd=1.0, observed=True)
    fit = model.fit({"x": [[2.0, np.nan], [1.0, 2.0]]})
    scores = fit.log_predictive({"x": [[np.nan, 3.0], [np.nan, np.nan]]}, new=())
    assert_allclose(scores, [[0, stats.norm(1, 1.5**0.5).logpdf(3)], [0, 0]])
    assert_allclose(fit.predict("x").mean, 1)
    assert_allclose(
        fit.log_predictive({"x": [[1.0, 3.0]]}), stats.multivariate_normal([0, 0], 1 + np.eye(2)).logpdf([1, 3])
    )


def covered(predicted, truth):
    low, high = predicted.interval(0.95)
    return (low <= truth) & (truth <= high)


def test_regression_intervals_are_calibrated(regression, rng):
    hits = []
    for _ in range(200):
        x = rng.normal(size=(48, 2))
        y = 1 + x @ [2.0, -1.0] + rng.normal(0, 3, 48)
        hits.append(covered(regression[0].fit({"x": x[:8], "y": y[:8]}).predict("y", {"x": x[8:]}), y[8:]))
    assert 0.93 < np.mean(hits) < 0.97


@pytest.mark.slow
def test_mixture_intervals_are_calibrated(mixture):
    hits = []
    for seed in range(20):
        x = mixture.simulate(sizes={"n": 300}, seed=seed)["x"]
        hits.append(covered(mixture.fit({"x": x[:60]}).predict("x", {"x": x[60:]}), x[60:]))
    assert 0.93 < np.mean(hits) < 0.97


def test_factorization_intervals_are_calibrated(factorization, rng):
    cells = pd.DataFrame(dict(zip(("user", "item"), np.divmod(rng.permutation(6000), 60), strict=True)))
    cells["y"] = factorization.simulate(cells)["y"]
    train, test = cells[:2000], cells[2000:]
    assert 0.93 < covered(factorization.fit(train).predict("y", test), test["y"]).mean() < 0.97


def test_many_rows_give_what_few_do(factorization, rng):
    cells = {"user": rng.integers(30, size=300_000), "item": rng.integers(20, size=300_000)}
    fit = factorization.fit({name: codes[:2000] for name, codes in cells.items()} | {"y": rng.normal(size=2000)})
    predicted = fit.predict("y", cells)
    assert_allclose(predicted.mean, (fit["u"].mean[cells["user"]] * fit["v"].mean[cells["item"]]).sum(1), atol=1e-12)
    assert_allclose(predicted.var[-3:], fit.predict("y", {name: codes[-3:] for name, codes in cells.items()}).var)


def test_a_new_member_of_a_coupled_plate_is_inferred():
    with ppl.Model() as model:
        team = ppl.Plate("team")
        with team:
            skill = ppl.Normal("skill", 0.0, sd=1.0)
        with ppl.Plate("game"):
            ppl.Normal("margin", skill[ppl.Index("a", team)] - skill[ppl.Index("b", team)], sd=1.0, observed=True)
    fit = model.fit({"a": ["x", "y"], "b": ["y", "x"], "margin": [2.0, -1.0]})
    later = fit.infer({"a": ["z"], "b": ["x"], "margin": [3.0]})
    assert_allclose(later["skill"].mean, [*fit["skill"].mean, (3 + fit["skill"].mean[0]) / 2])
    assert_allclose(later["skill"].var, [*fit["skill"].var, 0.5])


def test_a_new_member_that_rows_share_learns_nothing_from_their_scores():
    with ppl.Model() as model:
        site = ppl.Plate("site")
        with site:
            offset = ppl.Normal("offset", 0.0, sd=1.0)
        with ppl.Plate("n"):
            level = ppl.Normal("level", offset[ppl.Index("site", site)], sd=1.0)
            with ppl.Plate("d"):
                ppl.Normal("x", level, sd=1.0, observed=True)
    fit, rows = model.fit({"site": ["a"], "x": [[0.0, 1.0]]}), [[1.0, 2.0], [9.0, 8.0]]
    scores = fit.log_predictive({"site": ["b", "b"], "x": rows})
    assert_allclose(scores, stats.multivariate_normal([0, 0], 2 + np.eye(2)).logpdf(rows))


def test_an_infinite_variance_of_no_weight_does_not_count():
    with ppl.Model() as model:
        k = ppl.Plate("k", 2)
        with k:
            tau = ppl.Gamma("tau", 0.5, rate=1.0)
        with ppl.Plate("n"):
            ppl.Normal("x", 0.0, precision=tau[ppl.Categorical("z", ppl.Data("p", over=k))], observed=True)
    fit = model.fit({"x": [1.0, -1.0, 2.0], "p": [[1.0, 0.0]] * 3})
    assert_allclose(fit.predict("x", {"p": [[1.0, 0.0], [0.5, 0.5]]}).var, [4, np.inf])


def test_logistic_predictions_average_over_the_weight():
    with ppl.Model() as model:
        w = ppl.Normal("w", 0.0, sd=1.0)
        with ppl.Plate("n"):
            ppl.Bernoulli("y", logits=w * ppl.Data("x"), observed=True)
    fit = model.fit({"x": [1.0, 2.0, 0.5], "y": [1, 1, 0]}, refine=False)
    p = stats.norm(fit["w"].mean, fit["w"].sd).expect(lambda w: special.expit(3 * w))
    assert_allclose(fit.predict("y", {"x": [3.0]}).mean, p, rtol=1e-6)
    assert_allclose(fit.log_predictive({"x": [3.0, 3.0], "y": [1, 0]}), np.log([p, 1 - p]), rtol=1e-6)


@pytest.mark.parametrize("matrix", [False, True])
def test_a_prior_on_the_variance_gives_what_one_on_the_precision_does(normal_gamma, normal_wishart, matrix, rng):
    with ppl.Model() as model:
        d = ppl.Plate("d", 2)
        if matrix:
            covariance = ppl.InverseWishart("Sigma", 3.0, scale=1.0, over=d)
            family, scale = ppl.MvNormal, {"covariance": covariance, "over": d}
        else:
            family, scale = ppl.Normal, {"variance": ppl.InverseGamma("v", 1.0, scale=1.0)}
        mu = family("mu", 0.0, **scale)
        with ppl.Plate("n"):
            family("x", mu, **scale, observed=True)
    x = rng.normal(size=(6, 2)[: 1 + matrix])
    fit, twin = (
        model.fit({"x": x[:3]}).update({"x": x[3:]}),
        (normal_wishart if matrix else normal_gamma[0]).fit({"x": x}),
    )
    assert_allclose(fit.elbo, twin.elbo)
    assert_allclose(fit.log_predictive({"x": x}), twin.log_predictive({"x": x}))
    assert_allclose(fit.predict("x", {"x": x}).var, twin.predict("x", {"x": x}).var)


def test_binomial_and_multinomial_counts_are_compound():
    with ppl.Model() as model:
        p, shares = ppl.Beta("p", 1.0, 2.0), ppl.Dirichlet("shares", 0.5, over=ppl.Plate("k", 3))
        with ppl.Plate("n"):
            ppl.Binomial("y", 10, p, observed=True)
            ppl.Multinomial("c", shares, observed=True)
    fit = model.fit({"y": [4], "c": [[3, 0, 1]]})
    expected = stats.betabinom(10, 5, 8).logpmf(9) + stats.dirichlet_multinomial([3.5, 0.5, 1.5], 5).logpmf([1, 2, 2])
    assert_allclose(fit.log_predictive({"y": [9], "c": [[1, 2, 2]]}), [expected])
    assert_allclose(np.ravel(fit.predict("y").interval()), stats.betabinom(10, 5, 8).interval(0.95))
    assert_allclose(fit.predict("y").var, stats.betabinom(10, 5, 8).var())


def test_sparse_counts_are_scored_row_by_row(rng):
    with ppl.Model() as model:
        doc, word = ppl.Plate("doc"), ppl.Plate("word")
        with doc:
            level = ppl.Gamma("level", 2.0, rate=3.0)
            with word:
                ppl.Poisson("x", level, observed=True)
    counts = rng.poisson(0.05, (40, 300))
    totals = counts.sum(1)
    expected = (
        special.gammaln(2 + totals) + 2 * np.log(3) - (2 + totals) * np.log(303) - special.gammaln(counts + 1).sum(1)
    )
    fit = model.fit({"x": counts[:5]})
    for data in (counts, scipy.sparse.csr_array(counts)):
        assert_allclose(fit.log_predictive({"x": data}), expected)


def test_a_response_is_predicted_from_the_rows_within_its_member():
    with ppl.Model() as model:
        doc, k = ppl.Plate("doc"), ppl.Plate("k", 2)
        token, centre = ppl.Plate("token", within=doc), ppl.Data("centre", [-1.0, 1.0], over=k)
        with k:
            effect = ppl.Normal("effect", 0.0, sd=3.0)
        with doc:
            with token:
                z = ppl.Categorical("z", [0.5, 0.5], over=k)
                ppl.Normal("x", centre[z], sd=1.0, observed=True)
            ppl.Normal("y", ppl.sum(effect[z], over=token) / token.size, sd=0.5, observed=True)
    fit = model.fit({"x": [[-2.0, -1.0], [1.0, 2.0, 0.5]], "y": [0.0, 4.0]})
    predicted = fit.predict("y", {"x": [[0.5, -1.0], [3.0]]})
    shares = special.expit([1.0, -2.0]).mean(), special.expit(6.0)
    assert_allclose(predicted.mean, [fit["effect"].mean @ [1 - share, share] for share in shares])
    assert_allclose(predicted.var, predicted.sample(40_000).var(0), rtol=0.04)


@pytest.mark.parametrize("learns_scale", [False, True])
def test_the_mode_of_a_mixture_is_its_highest_peak(learns_scale, rng):
    with ppl.Model() as model:
        k = ppl.Plate("k", 2)
        pi = ppl.Dirichlet("pi", 1.0, over=k)
        with k:
            tau = ppl.Gamma("tau", 2.0, rate=2.0) if learns_scale else 1.0
            mu = ppl.Normal("mu", 0.0, precision=0.01 * tau)
        with ppl.Plate("n"):
            z = ppl.Categorical("z", pi)
            ppl.Normal("x", mu[z], precision=tau[z] if learns_scale else tau, observed=True)
    fit = model.fit({"x": rng.normal(np.repeat([0.0, 3.0], [120, 80]))}, init={"mu": [0.0, 3.0]}, refine=False)
    grid = np.linspace(-2, 5, 14001)
    peak = grid[fit.log_predictive({"x": grid}).argmax()]
    assert_allclose(fit.predict("x", {"x": [0.0]}).mode, [peak], atol=1e-3)


def test_many_rows_get_the_classes_that_a_few_do(rng):
    x = rng.normal(rng.choice([-2.0, 2.0], (30_000, 1)), size=(30_000, 3))
    fit = gmm.model(4).fit({"x": x[:300]})
    many, few = fit.predict("z", {"x": x}), fit.predict("z", {"x": x[-20:]})
    many.mean[:] = 0
    assert_allclose(many.params["p"][-20:], few.mean, atol=1e-10)
    assert_allclose(fit.log_predictive({"x": x})[-20:], fit.log_predictive({"x": x[-20:]}))
