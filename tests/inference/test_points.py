"""Point estimates: EM, MAP and `point=`, against closed forms and plain implementations of their own."""

import itertools

import numpy as np
import pytest
from scipy import optimize, special, stats

import ppl


def blobs(rows=150, seed=0):
    rng = np.random.default_rng(seed)
    return np.array([[0.0, 0.0], [3.0, 1.0], [0.0, 3.5]])[rng.integers(3, size=rows)] + rng.normal(size=(rows, 2))


def k_means(count):
    with ppl.Model() as model:
        n, d, k = ppl.Plate("n"), ppl.Plate("d"), ppl.Plate("k", count)
        with k:
            mu = ppl.Param("mu", over=d)
        with n:
            z = ppl.Categorical("z", 1 / k.size, over=k)
            with d:
                ppl.Deterministic("centre", mu[z])
            ppl.MvNormal("x", mu[z], precision=1.0, observed=True)
    return model


def likelihood_mixture(count, matrix=False):
    with ppl.Model() as model:
        n, k = ppl.Plate("n"), ppl.Plate("k", count)
        d = ppl.Plate("d") if matrix else None
        pi = ppl.Param("pi", over=k)
        with k:
            mu, spread = ppl.Param("mu", over=d or ()), ppl.Param("spread", over=(d, d) if matrix else ())
        with n:
            z = ppl.Categorical("z", pi, over=k)
            if matrix:
                ppl.MvNormal("x", mu[z], covariance=spread[z], observed=True)
            else:
                ppl.Normal("x", mu[z], variance=spread[z], observed=True)
    return model


def normal_gamma():
    with ppl.Model() as model:
        tau = ppl.Gamma("tau", 2.0, rate=3.0)
        mu = ppl.Normal("mu", 1.0, precision=0.5 * tau)
        with ppl.Plate("n"):
            ppl.Normal("x", mu, precision=tau, observed=True)
    return model


@pytest.mark.parametrize("seed", range(3))
def test_k_means_gives_scikit_learns_centres_from_the_same_start(seed):
    cluster = pytest.importorskip("sklearn.cluster")
    x = blobs(400, seed)
    peer = cluster.KMeans(6, init=x[:6], n_init=1, tol=0).fit(x)
    fit = k_means(6).fit({"x": x}, method="map", init={"mu": x[:6]})
    np.testing.assert_allclose(fit["mu"].mean, peer.cluster_centers_, atol=1e-12)
    np.testing.assert_array_equal(fit["z"].mode, peer.labels_)
    assert fit.elbo == pytest.approx(-peer.inertia_ / 2 - 400 * np.log(6 * 2 * np.pi))


def test_a_hard_assignment_has_no_spread_and_selects_in_expressions():
    fit = k_means(3).fit({"x": blobs()}, method="map")
    z = fit["z"]
    assert z.family == "Point" and np.isnan(z.sd).all() and np.isnan(z.interval()).all()
    np.testing.assert_array_equal(z.mean, np.eye(3)[z.mode])
    np.testing.assert_array_equal(z.sample(2), [z.mode] * 2)
    np.testing.assert_allclose(fit["centre"].mean, fit["mu"].mean[z.mode])
    np.testing.assert_allclose(fit.predict("x").mean, fit["mu"].mean[z.mode])
    assert "Point" in str(fit.summary())


def test_em_for_probabilistic_pca_reaches_the_closed_form():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 5)) * 2 + rng.normal(size=(200, 5)) + 7
    with ppl.Model() as model:
        n, d, q, noise = ppl.Plate("n"), ppl.Plate("d"), ppl.Plate("q", 2), ppl.Param("noise")
        with d:
            mu = ppl.Flat("mu")
            with q:
                w = ppl.Flat("w")
        with n, q:
            z = ppl.Normal("z", 0.0, sd=1.0)
        with n, d:
            ppl.Normal("x", mu + w @ z, variance=noise, observed=True)
    fit = model.fit({"x": x}, method="em", tol=1e-10)
    values, vectors = np.linalg.eigh(np.cov(x.T, bias=True))
    variance = values[:3].mean()
    signal = vectors[:, 3:] * (values[3:] - variance) @ vectors[:, 3:].T
    assert fit["noise"].mean == pytest.approx(variance, rel=1e-5)
    np.testing.assert_allclose(fit["w"].mean @ fit["w"].mean.T, signal, atol=1e-3)
    assert fit.elbo == pytest.approx(
        stats.multivariate_normal(x.mean(0), signal + variance * np.eye(5)).logpdf(x).sum()
    )
    assert not fit.exact and np.isnan(fit["w"].sd).all() and (fit["z"].sd > 0).all()


def test_em_follows_scikit_learns_gaussian_mixture():
    mixture = pytest.importorskip("sklearn.mixture")
    x = blobs(300)
    fit = likelihood_mixture(3, matrix=True).fit({"x": x}, method="em", tol=1e-10)
    peer = mixture.GaussianMixture(3, reg_covar=0, tol=1e-12, max_iter=5000, means_init=fit["mu"].mean, random_state=0)
    peer.set_params(weights_init=fit["pi"].mean, precisions_init=np.linalg.inv(fit["spread"].mean)).fit(x)
    np.testing.assert_allclose(fit["spread"].mean, peer.covariances_, atol=1e-3)
    assert fit.elbo == pytest.approx(300 * peer.score(x), abs=1e-6)


def test_em_with_priors_stops_at_a_mode_of_the_marginal_posterior():
    x = blobs()
    with ppl.Model() as model:
        n, d, k = ppl.Plate("n"), ppl.Plate("d"), ppl.Plate("k", 3)
        pi = ppl.Dirichlet("pi", 2.0, over=k)
        with k:
            lam = ppl.Wishart("lam", df=5.0, scale=0.3, over=d)
            mu = ppl.MvNormal("mu", 0.0, precision=0.1 * lam, over=d)
        with n:
            z = ppl.Categorical("z", pi)
            ppl.MvNormal("x", mu[z], precision=lam[z], observed=True)

    def log_posterior(pi, mu, lam):
        rows = [stats.multivariate_normal(m, np.linalg.inv(p)).logpdf(x) for m, p in zip(mu, lam, strict=True)]
        priors = (
            stats.wishart(5, 0.3 * np.eye(2)).logpdf(p)
            + stats.multivariate_normal(cov=np.linalg.inv(0.1 * p)).logpdf(m)
            for m, p in zip(mu, lam, strict=True)
        )
        return special.logsumexp(rows, 0, pi[:, None]).sum() + sum(priors) + stats.dirichlet([2.0] * 3).logpdf(pi)

    fit = model.fit({"x": x}, method="em", tol=1e-10)
    pi, mu, lam = (fit[name].mean for name in ("pi", "mu", "lam"))
    assert fit.elbo == pytest.approx(log_posterior(pi, mu, lam))
    for step in (-1e-3, 1e-3):
        nearby = [(pi + [step, -step, 0], mu, lam), (pi, mu + step, lam), (pi, mu, lam * (1 + step))]
        assert all(log_posterior(*point) < fit.elbo for point in nearby)


def test_a_point_is_the_joint_mode_or_the_marginal_one():
    x = np.array([0.3, 2.2, 1.4, 3.1, 2.6])
    centre = (0.5 + x.sum()) / 5.5
    rate = 3 + (((x - centre) ** 2).sum() + 0.5 * (centre - 1) ** 2) / 2
    both, one = (normal_gamma().fit({"x": x}, tol=1e-12, **how) for how in ({"method": "map"}, {"point": ["tau"]}))
    assert (both["mu"].mean, both["tau"].mean) == pytest.approx((centre, (2 + 3 - 1) / rate))
    assert one["tau"].mean == pytest.approx((2 + 2.5 - 1) / rate, rel=1e-5)
    assert one["mu"].var == pytest.approx(1 / (5.5 * one["tau"].mean), rel=1e-5)
    assert np.isnan([both["mu"].sd, both["tau"].sd, one["tau"].sd]).all()


def test_map_of_a_discrete_chain_is_the_best_of_all_paths():
    moves, means, y = np.array([[0.8, 0.2], [0.3, 0.7]]), np.array([0.0, 2.0]), np.array([0.1, 1.2, 0.9, 2.5, 0.8, 0])
    with ppl.Model() as model:
        k = ppl.Plate("k", 2)
        a, mu = ppl.Data("A", moves, over=(k, k)), ppl.Data("mu", means, over=k)
        with ppl.Plate("t"):
            z = ppl.Chain("z", ppl.Categorical.dist(0.5, over=k), lambda prev: ppl.Categorical.dist(a[prev]))
            ppl.Normal("y", mu[z], sd=1.0, observed=True)
    paths = np.array(list(itertools.product([0, 1], repeat=6)))
    scores = np.log(0.5) + np.log(moves[paths[:, :-1], paths[:, 1:]]).sum(1) + stats.norm.logpdf(y, means[paths]).sum(1)
    fit = model.fit({"y": y}, method="map")
    np.testing.assert_array_equal(fit["z"].path, paths[scores.argmax()])
    assert fit.elbo == pytest.approx(scores.max()) and np.isnan(fit["z"].sd).all()
    with pytest.raises(ppl.ModelError, match="point estimate"):
        _ = fit["z"].filtered


def test_map_of_a_gaussian_chain_is_the_penalised_least_squares_line():
    y = np.random.default_rng(0).normal(size=30).cumsum()
    with ppl.Model() as model, ppl.Plate("t"):
        level = ppl.Chain("level", ppl.Flat.dist(), lambda prev: ppl.Normal.dist(prev, precision=4.0))
        ppl.Normal("y", level, sd=1.0, observed=True)
    steps = np.diff(np.eye(30), axis=0)
    fit = model.fit({"y": y}, method="map")
    np.testing.assert_allclose(fit["level"].mean, np.linalg.solve(np.eye(30) + 4 * steps.T @ steps, y))
    assert np.isnan(fit["level"].sd).all()


def test_map_of_logistic_regression_is_the_penalised_maximum():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 3))
    y = rng.random(60) < special.expit(x @ [1.0, -1.0, 0.0])
    with ppl.Model() as model:
        with (d := ppl.Plate("d")):
            w = ppl.Normal("w", 0.0, sd=2.0)
        with ppl.Plate("n"):
            ppl.Bernoulli("y", logits=ppl.Data("x", over=d) @ w, observed=True)
    best = optimize.minimize(lambda w: np.logaddexp(0, (1 - 2 * y) * (x @ w)).sum() + w @ w / 8, np.zeros(3)).x
    np.testing.assert_allclose(model.fit({"x": x, "y": y}, method="map")["w"].mean, best, atol=1e-3)


def test_coupled_hard_assignments_end_where_no_single_change_gains():
    rng = np.random.default_rng(1)
    i, j = np.triu_indices(12, 1)
    table, edge = np.array([[0.8, 0.2], [0.2, 0.6]]), rng.random(66) < 0.45
    with ppl.Model() as model:
        node, k = ppl.Plate("node", 12), ppl.Plate("k", 2)
        p = ppl.Data("p", table, over=(k, ppl.Plate("l", like=k)))
        with node:
            z = ppl.Categorical("z", 0.5, over=k)
        with ppl.Plate("pair"):
            ppl.Bernoulli("edge", p[z[ppl.Index("i", node)], z[ppl.Index("j", node)]], observed=True)

    def score(z):
        return stats.bernoulli.logpmf(edge, table[z[i], z[j]]).sum() + 12 * np.log(0.5)

    fit = model.fit({"i": i, "j": j, "edge": edge}, method="map")
    assert fit.elbo == pytest.approx(score(fit["z"].mode))
    assert all(score(fit["z"].mode ^ flip) <= fit.elbo + 1e-9 for flip in np.eye(12, dtype=int))


@pytest.mark.parametrize("counts", [[3, 0, 1], [0, 0, 0]])
def test_a_simplex_with_no_finite_mode_names_its_prior(counts):
    with ppl.Model() as model:
        ppl.Multinomial("x", ppl.Dirichlet("p", 0.5, over=ppl.Plate("k", 3)), observed=True)
    with pytest.raises(ppl.ModelError, match=r"'p' has no finite mode.*Dirichlet prior"):
        model.fit({"x": counts}, method="map")


def test_a_mode_on_the_edge_is_allowed_only_where_the_density_is_finite():
    def rate_under(shape):
        with ppl.Model() as model:
            ppl.Poisson("x", ppl.Gamma("rate", shape, rate=1.0), observed=True)
        return model.fit({"x": 0}, method="map")["rate"].mean

    assert (rate_under(1.0), rate_under(3.0)) == (0.0, 1.0)
    with pytest.raises(ppl.ModelError, match=r"'rate' has no finite mode.*Gamma prior"):
        rate_under(0.5)


@pytest.mark.parametrize("matrix", [False, True])
def test_a_component_that_collapses_says_so(matrix):
    x = np.vstack([np.random.default_rng(0).normal(size=(40, 2)), [[30.1, 30.1]] * 3])
    with pytest.raises(ppl.ModelError, match="'spread' sets has collapsed"):
        likelihood_mixture(2, matrix).fit(
            {"x": x if matrix else x[:, 0]}, method="em", init={"mu": x[[0, -1]] if matrix else x[[0, -1], 0]}
        )


def test_the_joint_mode_of_a_hierarchy_collapses():
    with ppl.Model() as model:
        spread = ppl.Param("spread")
        with ppl.Plate("group"):
            ppl.Normal("y", ppl.Normal("effect", 0.0, sd=spread), sd=1.0, observed=True)
    with pytest.raises(ppl.ModelError, match="'spread' sets has collapsed"):
        model.fit({"y": [0.5, -1.0, 1.5]}, method="map")


def test_em_for_a_chain_survives_probabilities_that_go_to_zero():
    counts = np.random.default_rng(0).poisson(np.repeat([3.0, 30.0], 20))
    with ppl.Model() as model:
        k = ppl.Plate("k", 2)
        start = ppl.Dirichlet("start", 1.0, over=k)
        with k:
            a, rate = ppl.Dirichlet("A", 1.0, over=k), ppl.Gamma("rate", 1.0, rate=1e-9)
        with ppl.Plate("t"):
            z = ppl.Chain("z", ppl.Categorical.dist(start), lambda prev: ppl.Categorical.dist(a[prev]))
            ppl.Poisson("y", rate[z], observed=True)
    fit = model.fit({"y": counts}, method="em")
    emissions = stats.poisson.logpmf(counts, np.repeat([counts[:20].mean(), counts[20:].mean()], 20)).sum()
    assert fit.elbo == pytest.approx(emissions + 19 * np.log(0.95) + np.log(0.05) + 2 * np.log(1e-9), abs=1e-3)


def test_a_start_that_collapses_only_loses():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.normal(size=30), rng.normal(5, 1, 30), rng.normal(10, 1, 30), [19.0]])
    model = likelihood_mixture(3)
    with pytest.raises(ppl.ModelError, match="collapsed"):
        model.fit({"x": x}, method="em", init={"mu": [0.0, 7.0, 19.0]})
    fit = model.fit({"x": x}, method="em", restarts=3)
    densities = stats.norm.pdf(x[:, None], fit["mu"].mean, np.sqrt(fit["spread"].mean))
    assert fit.elbo == pytest.approx(np.log(densities @ fit["pi"].mean).sum()) and fit["spread"].mean.min() > 0.01


def test_the_derivation_shows_q_and_both_steps():
    text = str(normal_gamma().derive(point=["tau"]))
    assert text.index("Q(τ) =") < text.index("E step for μ") < text.index("M step for τ")
    assert "τ = (a − 1)/b" in text


@pytest.mark.parametrize(("point", "message"), [("tau", "list of names"), (["x"], "latent"), (["tua"], "'tau'")])
def test_point_takes_names_of_latent_variables(point, message):
    with pytest.raises(ppl.ModelError, match=message):
        normal_gamma().fit({"x": [1.0, 2.0]}, point=point)
