import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ppl


def streamed(model, data, edges):
    first, *later = (
        {name: np.asarray(v)[a:b] for name, v in data.items()} for a, b in zip([0, *edges], [*edges, None], strict=True)
    )
    fit = model.fit(first)
    for batch in later:
        fit = fit.update(batch)
    return fit


def assert_equals_the_batch(model, data, edges, names):
    fit, batch = streamed(model, data, edges), model.fit(data)
    assert fit.exact
    assert_allclose(fit.elbo, batch.elbo, rtol=1e-8)
    for name in names:
        assert_allclose(fit[name].mean, batch[name].mean, rtol=1e-8, atol=1e-12)
        assert_allclose(fit[name].var, batch[name].var, rtol=1e-6)
    return fit


def test_normal_wishart_row_by_row(normal_wishart):
    fit = assert_equals_the_batch(normal_wishart, {"x": [[1.0, 0.0], [0.0, 1.0], [2.0, 2.0]]}, [1, 2], ["mu", "Lambda"])
    assert_allclose(fit.elbo, -10.915558, atol=1e-6)


def test_far_from_zero():
    with ppl.Model() as model:
        tau = ppl.Gamma("tau", 2.0, rate=1.0)
        mu = ppl.Normal("mu", 1e9, precision=tau)
        with ppl.Plate("n"):
            ppl.Normal("x", mu, precision=tau, observed=True)
    fit = streamed(model, {"x": 1e9 + np.arange(3.0)}, [1, 2])
    assert_allclose([fit["mu"].mean - 1e9, fit["tau"].params["rate"], fit.elbo], [0.75, 2.375, -5.276480], atol=1e-6)


def test_regression_with_improper_priors(regression, rng):
    data = {"x": rng.normal(size=(30, 2)), "y": rng.normal(size=30)}
    fit = assert_equals_the_batch(regression[0], data, [6, 7, 20], ["b", "w", "tau"])
    new = {"x": [[1.0, 2.0]]}
    assert_allclose(fit.predict("y", new).interval(), regression[0].fit(data).predict("y", new).interval())
    assert_allclose(
        fit[regression[1] + regression[2]["a"]].sd, regression[0].fit(data)[regression[1] + regression[2]["a"]].sd
    )


def test_new_members_join_a_joint_block(groups, rng):
    data = {"g": list("abacbddaee"), "y": rng.normal(size=10)}
    assert list(assert_equals_the_batch(groups[0], data, [3, 6], ["mu", "u"]).coords["group"]) == list("abcde")


def test_new_members_of_independent_families():
    with ppl.Model() as model:
        shop, kind = ppl.Plate("shop"), ppl.Plate("kind", 3)
        with shop:
            rate, p = ppl.Gamma("rate", 2.0, rate=1.0), ppl.Dirichlet("p", 0.5, over=kind)
        with ppl.Plate("n"):
            i = ppl.Index("shop", shop)
            ppl.Poisson("y", rate[i], observed=True)
            ppl.Categorical("c", p[i], observed=True)
    data = {"shop": list("abacbc"), "y": [0, 3, 1, 7, 2, 5], "c": [0, 0, 1, 2, 2, 2]}
    assert_equals_the_batch(model, data, [2, 4], ["rate", "p"])


@pytest.mark.parametrize("scaled", [False, True])
def test_latents_of_earlier_rows_are_integrated_out(scaled, rng):
    with ppl.Model() as model:
        tau = ppl.Gamma("tau", 3.0, rate=2.0) if scaled else 2.0
        z = ppl.Normal("z", 3.0, precision=tau)
        with ppl.Plate("n"):
            ppl.Normal("y", ppl.Normal("x", z, precision=tau), precision=3 * tau, observed=True)
    assert_equals_the_batch(model, {"y": rng.normal(size=9)}, [2, 5], ["z", "tau"][: 1 + scaled])


def test_a_discrete_hypothesis():
    with ppl.Model() as model:
        coin = ppl.Plate("coin", ["fair", "bent"])
        which = ppl.Categorical("which", [0.9, 0.1], over=coin)
        heads = ppl.Data("heads", [0.5, 0.8], over=coin)
        with ppl.Plate("n"):
            ppl.Bernoulli("x", heads[which], observed=True)
    assert_equals_the_batch(model, {"x": [1, 1, 0, 1, 1]}, [1, 3], ["which"])


def test_a_mixture_stays_near_the_batch_in_constant_memory(mixture, rng):
    x = rng.normal(rng.choice([-5.0, 5.0], 1200))
    early, fit, batch = (
        streamed(mixture, {"x": x[:300]}, [100, 200]),
        streamed(mixture, {"x": x}, range(100, 1200, 100)),
        mixture.fit({"x": x}),
    )
    assert_allclose(np.sort(fit["mu"].mean), np.sort(batch["mu"].mean), atol=1e-3)
    assert_allclose(fit.elbo, batch.elbo, atol=0.01)
    assert len(pickle.dumps(fit)) < 1.1 * len(pickle.dumps(early))


def test_an_update_leaves_the_fit_alone_and_keeps_params():
    with ppl.Model() as model:
        mu, sd = ppl.Normal("mu", 0.0, sd=10.0), ppl.Param("sd")
        with ppl.Plate("n"):
            ppl.Normal("x", mu, sd=sd, observed=True)
    fit = model.fit({"x": [1.0, 2.0, 6.0]}, tol=1e-12)
    before, later = fit["mu"].mean, fit.update({"x": [10.0]})
    precision = fit["sd"].mean ** -2
    assert (fit["mu"].mean, later["sd"].mean) == (before, fit["sd"].mean)
    assert_allclose(later["mu"].mean, 19 * precision / (4 * precision + 0.01))
    assert_allclose(later.elbo, fit.elbo + fit.log_predictive({"x": [10.0]})[0])


def test_point_estimates_stream_too(normal_gamma):
    model, x = normal_gamma[0], [1.0, 2.0, 3.0, 7.0, 4.0]
    fit, batch = model.fit({"x": x[:3]}, method="map").update({"x": x[3:]}), model.fit({"x": x}, method="map")
    assert_allclose([fit["mu"].mean, fit["tau"].mean, fit.elbo], [17 / 6, batch["tau"].mean, batch.elbo], rtol=1e-6)


def test_weights_of_earlier_rows_still_count(normal_gamma):
    fit = normal_gamma[0].fit({"x": [1.0, 4.0]}, weights={"n": [2, 1]}).update({"x": [0.0]})
    assert_allclose(fit.elbo, normal_gamma[0].fit({"x": [1.0, 1.0, 4.0, 0.0]}).elbo)


def test_a_member_first_seen_later_was_never_evidence():
    with ppl.Model() as model:
        shop, shared = ppl.Plate("shop", 50), ppl.Gamma("shared", 2.0, rate=2.0)
        with shop:
            rate = ppl.Gamma("rate", 3.0, rate=shared)
        with ppl.Plate("n"):
            ppl.Poisson("y", rate[ppl.Index("shop", shop)], observed=True)
    data = {"shop": [0, 1, 0, 2, 1], "y": [4, 9, 2, 5, 7]}
    fit, batch = streamed(model, data, [2, 3]), model.fit(data, refine=False)
    assert_allclose(fit["shared"].params["shape"], 2 + 3 * 3)
    assert_allclose(fit["rate"].mean, batch["rate"].mean, rtol=1e-3)
    assert_allclose(fit.elbo, batch.elbo, atol=1e-6)


def test_awkward_names_stay_text():
    with ppl.Model() as model:
        mu = ppl.Normal('a, "b"\n', 0.0, sd=1.0)
        with ppl.Plate("lambda"):
            ppl.Normal("平均", mu, sd=1.0, observed=True)
    fit = assert_equals_the_batch(model, {"平均": [1.0, 2.0, 3.0]}, [1], ['a, "b"\n'])
    assert_allclose(fit.predict("平均").to_frame()[["lambda", "mean"]], [[0, 1.5], [1, 1.5]])


def test_an_update_of_an_em_fit_keeps_its_estimates_points():
    with ppl.Model() as model:
        k = ppl.Plate("k", 2)
        with k:
            p = ppl.Beta("p", 2.0, 2.0)
        with ppl.Plate("n"):
            ppl.Bernoulli("x", p[ppl.Index("k", k)], observed=True)
    fit = model.fit({"k": [0, 0, 1], "x": [1, 1, 0]}, method="em").update({"k": [0, 1], "x": [0, 0]})
    assert_allclose(fit["p"].mean, [3 / 5, 1 / 4])
    assert fit.solution.problem.analysis.joint.unknowns["p"].is_point
