"""Linear response, against exact posteriors and against the slopes of refitted means."""

import pickle

import numpy as np
import pytest
from scipy import sparse, special, stats

import ppl
from ppl.inference import response
from ppl.inference.response import gmres as subspace


def mixture(variance=10.0):
    with ppl.Model() as model:
        k, n = ppl.Plate("k", 2), ppl.Plate("n")
        pi = ppl.Dirichlet("pi", 1.0, over=k)
        with k:
            mu = ppl.Normal("mu", 0.0, variance=variance)
        with n:
            ppl.Normal("x", mu[ppl.Categorical("z", pi)], sd=1.0, observed=True)
    return model, mu


def overlapping(n=200):
    half = stats.norm.ppf((np.arange(n // 2) + 0.5) / (n // 2))
    return np.r_[half - 1.25, half + 1.25]


def fit_mixture(x, **options):
    return mixture()[0].fit({"x": x}, init={"mu": [-1.0, 1.0]}, refine=False, **options)


def correlated(mean=0.0):
    with ppl.Model() as model:
        a = ppl.Normal("a", mean, sd=1.0)
        b = ppl.Normal("b", 0.9 * a, variance=0.19)
        ppl.Normal("y", b, sd=1e12, observed=True)
    return model.fit({"y": 0.0}, blocks=[["a"], ["b"]], refine=False), a, b


@pytest.mark.parametrize("mean", [0.0, 1e6])
def test_a_split_normal_gets_its_covariance_back(mean):
    fit, a, b = correlated(mean)
    corrected = fit.linear_response()
    assert fit["a"].var == pytest.approx(0.19)
    assert [corrected[e].var for e in (a, b, a - b)] == pytest.approx([1, 1, 0.2], abs=1e-4)
    assert corrected["a"].mean == fit["a"].mean
    assert np.diff(corrected["a"].interval())[0] == pytest.approx(2 * 1.959964, abs=1e-3)
    assert corrected[a - b].sample(20_000).var() == pytest.approx(0.2, rel=0.05)


def test_the_worked_mixture():
    fit = fit_mixture(np.arange(-3.0, 4.0))
    assert fit["mu"].mean == pytest.approx([-1.645091, 1.645091], abs=1e-4)
    assert fit["mu"].var == pytest.approx(0.277778, abs=1e-4)
    expected = np.array([[0.487793, 0.196886], [0.196886, 0.487793]])
    assert fit.linear_response()["mu"].cov == pytest.approx(expected, abs=1e-5)


def test_overlapping_components_match_quadrature():
    x = overlapping()
    low, high, weight = np.meshgrid(
        np.linspace(-2.1, -0.4, 35), np.linspace(0.4, 2.1, 35), np.linspace(0.2, 0.8, 31), indexing="ij", sparse=True
    )
    logs = sum(np.log(weight * stats.norm.pdf(v - low) + (1 - weight) * stats.norm.pdf(v - high)) for v in x)
    p = special.softmax(logs - (low**2 + high**2) / 20)
    exact_mu, exact_pi = (np.sqrt((p * g**2).sum() - (p * g).sum() ** 2) for g in (low, weight))
    fit = fit_mixture(x)
    corrected = fit.linear_response()
    assert fit["mu"].sd[0] < 0.75 * exact_mu
    assert corrected["mu"].sd == pytest.approx(exact_mu, rel=0.05)
    assert corrected["pi"].sd == pytest.approx(exact_pi, rel=0.05)
    assert np.ptp(corrected["pi"].interval(), axis=0) == pytest.approx(2 * 1.96 * exact_pi, rel=0.06)
    assert corrected["pi"].cov.sum(-1) == pytest.approx(0, abs=1e-8)
    draws = corrected["pi"].sample(20_000)
    assert draws.sum(-1) == pytest.approx(1)
    assert draws.std(0) == pytest.approx(corrected["pi"].sd, rel=0.02)
    assert corrected["z"].mean == pytest.approx(fit["z"].mean)


def normal_wishart(scale=1.0):
    with ppl.Model() as model:
        k, n, d = ppl.Plate("k", 2), ppl.Plate("n"), ppl.Plate("d", 2)
        pi = ppl.Dirichlet("pi", 1.0, over=k)
        with k:
            lam = ppl.Wishart("lam", df=3, scale=scale**-2, over=d)
            mu = ppl.MvNormal("mu", 0.0, precision=0.01 * lam, over=d)
        with n:
            z = ppl.Categorical("z", pi)
            ppl.MvNormal("x", mu[z], precision=lam[z], observed=True)
    return model


@pytest.mark.parametrize("scale", [1.0, 1e-6])
def test_a_large_mixture_matches_the_observed_information(scale):
    rng = np.random.default_rng(0)
    z = rng.random(3000) < 0.4
    x = rng.normal(size=(3000, 2)) @ [[1, 0.5], [0, 1]] + np.outer(z, [3.0, 0.5])
    fit = normal_wishart(scale).fit({"x": x * scale}, init={"z": z.astype(int)}, refine=False)
    corrected, upper = fit.linear_response(), np.triu_indices(2)

    def log_likelihood(w):
        parts = (
            p * stats.multivariate_normal(m, np.linalg.inv(v[[[0, 1], [1, 2]]])).pdf(x)
            for p, m, v in zip((w[0], 1 - w[0]), w[1:5].reshape(2, 2), w[5:].reshape(2, 3), strict=True)
        )
        return np.log(sum(parts)).sum()

    def flat(read):
        return np.r_[read("pi")[0], read("mu").ravel() / scale, read("lam")[:, *upper].ravel() * scale**2]

    at, steps = flat(lambda name: fit[name].mean), 1e-3 * np.eye(11)
    signs = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    hessian = [[sum(s * t * log_likelihood(at + s * a + t * b) for s, t in signs) for a in steps] for b in steps]
    exact = np.sqrt(np.diag(np.linalg.inv(-np.array(hessian) / 4e-6)))
    assert flat(lambda name: corrected[name].sd) == pytest.approx(exact, rel=0.02)
    assert (flat(lambda name: fit[name].sd) / exact).min() < 0.8
    draws = corrected["lam"].sample(4000)
    assert np.linalg.eigvalsh(draws).min() > 0
    assert draws.std(0) == pytest.approx(corrected["lam"].sd, rel=0.05)


def grouped(groups):
    with ppl.Model() as model:
        g, r = ppl.Plate("g", groups), ppl.Plate("r", 2)
        mu = ppl.Normal("mu", 0.0, sd=10.0)
        with g:
            effect = ppl.Normal("effect", 0.0, sd=1.0)
            with r:
                ppl.Normal("y", mu + effect, sd=1.0, observed=True)
    data = {"y": np.random.default_rng(0).normal(size=(groups, 2))}
    return model.fit(data, refine=False), model.fit(data, blocks=[["mu"], ["effect"]], refine=False), mu + effect


def test_past_the_limit_a_variable_is_corrected_when_it_is_read(monkeypatch):
    monkeypatch.setattr(response, "MOST_UNASKED", 10)
    exact, split, level = grouped(80)
    corrected = split.linear_response()
    assert corrected.correction.response.names == ("mu",)
    assert "only when read as fit[name], and not here: 'effect'" in str(corrected.summary())
    assert corrected["mu"].var == pytest.approx(exact["mu"].var, rel=1e-5)
    assert corrected["effect"].cov == pytest.approx(exact["effect"].cov, abs=1e-6)
    assert corrected[level].var == pytest.approx(exact[level].var, rel=1e-5)
    together = split.linear_response(["mu", "effect"])
    assert together.predict("y").var == pytest.approx(exact.predict("y").var, rel=1e-5)


def test_a_huge_variable_keeps_its_spread_with_a_warning():
    exact, split, _ = grouped(5000)
    corrected = split.linear_response()
    assert corrected["mu"].var == pytest.approx(exact["mu"].var, rel=1e-5)
    with pytest.warns(ppl.UncorrectedWarning, match="'effect'.*5,000 entries"):
        assert corrected["effect"].sd == pytest.approx(split["effect"].sd)


def test_a_chain_is_corrected_and_keeps_its_path():
    with ppl.Model() as model:
        level = ppl.Normal("level", 0.0, sd=3.0)
        with ppl.Plate("t", 12):
            x = ppl.Chain("x", ppl.Normal.dist(0.0, sd=1.0), lambda prev: ppl.Normal.dist(0.8 * prev, sd=0.5))
            ppl.Normal("y", level + x, sd=0.7, observed=True)
    data = {"y": np.sin(np.arange(12.0))}
    exact, split = model.fit(data, refine=False), model.fit(data, blocks=[["level"], ["x"]], refine=False)
    corrected = split.linear_response()
    assert corrected["x"].cov == pytest.approx(exact["x"].cov, abs=1e-5)
    assert corrected["x"].path == pytest.approx(split["x"].path)


def test_members_that_are_kept_apart_are_tied_again():
    with ppl.Model() as model:
        n, d = ppl.Plate("n"), ppl.Plate("d", 3)
        with d:
            w = ppl.Normal("w", 0.0, sd=1.0)
        with n:
            ppl.Normal("y", ppl.Data("X", over=d) @ w, sd=1.0, observed=True)
    rng = np.random.default_rng(0)
    design = rng.normal(size=(30, 3)) + rng.normal(size=(30, 1))
    fit = model.fit({"X": design, "y": rng.normal(size=30)}, independent={"w": ["d"]}, refine=False)
    assert fit.linear_response()["w"].cov == pytest.approx(np.linalg.inv(np.eye(3) + design.T @ design), abs=1e-6)


def test_a_block_that_is_conditional_on_a_selector_responds_as_refitting_does():
    with ppl.Model() as model:
        tilt, b = ppl.Data("tilt"), ppl.Normal("b", 0.0, sd=1.0)
        on, w = ppl.Bernoulli("on", 0.5), ppl.Normal("w", tilt, sd=1.0)
        with ppl.Plate("n"):
            ppl.Normal("y", b + on * w, sd=1.0, observed=True)

    def fitted(tilt):
        return model.fit({"y": [1.0, 2.0, 1.5], "tilt": tilt}, blocks=[["on", "w"], ["b"]], tol=1e-14, refine=False)

    slope = (fitted(1e-2)["w"].mean - fitted(-1e-2)["w"].mean) / 2e-2
    assert fitted(0.0).linear_response()["w"].var == pytest.approx(slope, rel=1e-3)


@pytest.mark.parametrize("blocks", [[["mu"], ["spread"], ["effect"]], [["mu"], ["spread", "effect"]]])
def test_a_number_on_a_grid_is_corrected(blocks):
    with ppl.Model() as model:
        mu, spread = ppl.Normal("mu", 0.0, sd=10.0), ppl.HalfNormal("spread", scale=5.0)
        with ppl.Plate("g"):
            ppl.Normal("y", mu + ppl.Normal("effect", 0.0, sd=spread), sd=1.0, observed=True)
    data = {"y": np.random.default_rng(0).normal(0, 2, 100)}
    exact, corrected = model.fit(data, refine=False), model.fit(data, blocks=blocks, refine=False).linear_response()
    for name in ("mu", "spread", "effect"):
        assert corrected[name].sd == pytest.approx(exact[name].sd, rel=0.03)


def test_a_corrected_fit_meets_new_data_as_the_plain_one_does():
    fit, new = fit_mixture(overlapping(40)), {"x": [0.3, -2.0]}
    corrected = fit.linear_response()
    assert corrected.infer(new)["z"].mean == pytest.approx(fit.infer(new)["z"].mean)
    assert corrected.infer(new)["mu"].sd == pytest.approx(corrected["mu"].sd)
    assert corrected.update(new)["mu"].mean == pytest.approx(fit.update(new)["mu"].mean)
    assert corrected.log_predictive(new) == pytest.approx(fit.log_predictive(new), abs=0.1)
    with pytest.raises(ppl.ModelError, match="all its rows"):
        fit.infer(new).linear_response()


def test_points_keep_no_spread():
    with ppl.Model() as model:
        noise, a, b = ppl.Param("noise"), ppl.Normal("a", 0.0, sd=1.0), ppl.Normal("b", 0.0, sd=1.0)
        with ppl.Plate("n"):
            ppl.Normal("y", a + b, variance=noise, observed=True)
    corrected = model.fit({"y": [1.0, 3.0, 2.0, 0.0]}, blocks=[["a"], ["b"]], refine=False).linear_response()
    assert np.isnan(corrected["noise"].sd)
    exact = np.linalg.inv(np.eye(2) + 4 / corrected["noise"].mean)
    assert corrected["a"].var == pytest.approx(exact[0, 0], rel=1e-5)


def test_factors_that_can_rotate_are_left_alone():
    with ppl.Model() as model:
        i, j, h = ppl.Plate("i"), ppl.Plate("j"), ppl.Plate("h", 2)
        tau = ppl.Gamma("tau", 1.0, rate=1.0)
        with i, h:
            u = ppl.Normal("u", 0.0, sd=1.0)
        with j, h:
            v = ppl.Normal("v", 0.0, sd=1.0)
        with i, j:
            ppl.Normal("y", u @ v, precision=tau, observed=True)
    rng = np.random.default_rng(0)
    fit = model.fit(
        {"y": rng.normal(size=(9, 2)) @ rng.normal(size=(2, 8)) + 0.3 * rng.normal(size=(9, 8))}, refine=False
    )
    corrected = fit.linear_response()
    assert 1.1 < corrected["tau"].sd / fit["tau"].sd < 2
    with pytest.warns(ppl.UncorrectedWarning, match="rotate"):
        assert corrected["u"].sd == pytest.approx(fit["u"].sd)


def test_an_unconverged_fit_is_polished_and_left_unchanged():
    early = fit_mixture(overlapping(), max_sweeps=1, tol=0)
    corrected = early.linear_response()
    assert corrected.converged and not early.converged
    assert corrected["mu"].sd == pytest.approx(fit_mixture(overlapping()).linear_response()["mu"].sd, rel=1e-3)


def test_weights_count_as_repeated_rows():
    x = overlapping(40)
    weighted, repeated = fit_mixture(x, weights={"n": np.full(40, 3)}), fit_mixture(np.tile(x, 3))
    assert weighted.linear_response()["mu"].cov == pytest.approx(repeated.linear_response()["mu"].cov, rel=1e-3)


def test_the_summary_offers_it_only_where_something_was_cut():
    exact, split, _ = grouped(5)
    assert "fit.linear_response()" in str(split.summary())
    assert "linear_response" not in str(exact.summary())
    assert exact.linear_response()["mu"].sd == exact["mu"].sd
    corrected = split.linear_response()
    assert corrected.summary().table["sd"][0] == pytest.approx(exact["mu"].sd, rel=1e-5)
    with pytest.raises(ppl.ModelError, match="Did you mean 'mu'"):
        split.linear_response("mu_")


def test_a_corrected_fit_can_be_pickled():
    corrected = fit_mixture(overlapping(40)).linear_response()
    assert pickle.loads(pickle.dumps(corrected))["mu"].cov == pytest.approx(corrected["mu"].cov)


@pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")
def test_draws_have_nothing_to_correct():
    drawn = fit_mixture(overlapping(40), method="gibbs", draws=5, warmup=0, chains=1)
    with pytest.raises(ppl.ModelError, match="has a bound"):
        drawn.linear_response()


@pytest.mark.parametrize("room", [2000, 8])
def test_the_solver_shares_its_products_and_survives_forgetting(room, monkeypatch):
    monkeypatch.setattr(subspace, "MOST_DIRECTIONS", room)
    matrix, products = np.eye(30) + np.random.default_rng(0).normal(size=(30, 30)) / 12, []
    solver = subspace.RecycledGMRES(lambda v: products.append(v) or matrix @ v, 30)
    inverse = np.transpose([solver.solve(unit, 1e-10, 200) for unit in np.eye(30)])
    assert inverse == pytest.approx(np.linalg.inv(matrix), abs=1e-8)
    assert (len(products) <= 30) == (room > 30)


def test_the_solver_keeps_the_slow_directions_that_it_meets_late(monkeypatch):
    monkeypatch.setattr(subspace, "ENOUGH_DIRECTIONS", 60)
    monkeypatch.setattr(subspace, "CACHED_NUMBERS", 0)
    rng, products = np.random.default_rng(0), []
    stretches = np.concatenate([np.geomspace(1e-3, 0.1, 25), rng.uniform(0.8, 1.2, 475)])
    solver = subspace.RecycledGMRES(lambda v: products.append(v) or stretches * v, 500)
    for _ in range(10):
        assert solver.solve(rng.normal(size=500) * (stretches > 0.5), 1e-8, 600) is not None
    for target in rng.normal(size=(15, 500)):
        products.clear()
        assert solver.solve(target, 1e-8, 600) == pytest.approx(target / stretches, rel=1e-3, abs=1e-3)
    assert len(products) < 15


def test_the_solver_outlasts_a_long_stall():
    rng = np.random.default_rng(0)
    stretches = np.concatenate([np.geomspace(1e-6, 0.1, 45), rng.uniform(0.1, 1, 1455)])
    matrix = sparse.diags_array([stretches, 3.0 * (np.arange(1455) < 45)], offsets=[0, 45]).tocsr()
    target = rng.normal(size=1500)
    solved = subspace.RecycledGMRES(matrix.dot, 1500).solve(target, 1e-6, 600)
    assert matrix @ solved == pytest.approx(target, abs=1e-4)
