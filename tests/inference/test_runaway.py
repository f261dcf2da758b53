"""An estimate that runs off has not converged, and one at a true maximum has."""

import numpy as np
import pytest

import ppl

X = np.array([-2.0, -1, 1, 2])
GROUPS = np.repeat(np.arange(3), 4)
CONTRASTS = np.column_stack([np.ones(12), GROUPS == 1, GROUPS == 2])


def regression(family, flat=False):
    with ppl.Model() as model:
        d = ppl.Plate("d")
        with d:
            w = ppl.Flat("w") if flat else ppl.Param("w")
        with ppl.Plate("n"):
            eta = ppl.Data("x", over=d) @ w
            if family == "counts":
                ppl.Poisson("y", ppl.exp(eta), observed=True)
            else:
                ppl.Bernoulli("y", logits=eta, observed=True)
    return model


def beta_binomial():
    with ppl.Model() as model:
        a, b = ppl.Param("a"), ppl.Param("b")
        with ppl.Plate("group"):
            ppl.Binomial("k", 10, ppl.Beta("p", a, b), observed=True)
    return model


def heavy_tails():
    with ppl.Model() as model:
        nu = ppl.Param("nu", 5.0)
        with ppl.Plate("n"):
            ppl.Normal("y", 0.0, precision=ppl.Gamma("u", nu / 2, rate=nu / 2), observed=True)
    return model


def random_effects(spelling):
    with ppl.Model() as model:
        spread, noise, mean = ppl.Param("spread"), ppl.Param("noise"), ppl.Param("mean")
        with ppl.Plate("group"):
            effect = ppl.Normal("effect", mean, **{spelling: spread})
            with ppl.Plate("n"):
                ppl.Normal("y", effect, sd=noise, observed=True)
    return model


def mixed_logistic():
    with ppl.Model() as model:
        w, spread = ppl.Param("w"), ppl.Param("spread")
        with ppl.Plate("group"):
            effect = ppl.Normal("effect", 0.0, sd=spread)
            with ppl.Plate("n"):
                ppl.Bernoulli("y", logits=effect + w * ppl.Data("x"), observed=True)
    return model


RUNAWAYS = {
    "separation beside effects": (mixed_logistic, {"x": np.outer([1, 2], X), "y": [[0, 0, 1, 1]] * 2}, "w"),
    "separation": (lambda: regression("flags"), {"x": X[:, None], "y": [0, 0, 1, 1]}, "w"),
    "separation in other units": (lambda: regression("flags"), {"x": 1e3 * X[:, None], "y": [0, 0, 1, 1]}, "w"),
    "one level all 1": (lambda: regression("flags"), {"x": CONTRASTS, "y": [0, 1, 1, 1, 0, 0, 0, 1, 1, 1, 1, 1]}, "w"),
    "base level all 0": (lambda: regression("flags"), {"x": CONTRASTS, "y": [0, 0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 1]}, "w"),
    "no counts": (lambda: regression("counts"), {"x": CONTRASTS, "y": [3, 1, 4, 2, 0, 0, 0, 0, 9, 7, 8, 5]}, "w"),
    "no overdispersion": (beta_binomial, {"k": [5, 4, 5, 6, 5]}, "a"),
    "light tails": (heavy_tails, {"y": np.linspace(-1.7, 1.7, 40)}, "nu"),
}


@pytest.mark.parametrize("case", RUNAWAYS)
def test_an_estimate_that_runs_off_is_named_and_has_not_converged(case):
    build, data, name = RUNAWAYS[case]
    with pytest.warns(ppl.ConvergenceWarning, match=f"'{name}'.* runs off"):
        assert not build().fit(data).converged


@pytest.mark.parametrize("method", ["vb", "map"])
def test_separation_under_a_flat_prior_has_not_converged(method):
    with pytest.warns(ppl.ConvergenceWarning):
        fit = regression("flags", flat=True).fit({"x": X[:, None], "y": [0, 0, 1, 1]}, method=method, max_sweeps=400)
    assert not fit.converged


MAXIMA = {
    "overlap": (lambda: regression("flags"), {"x": CONTRASTS, "y": [0, 1, 1, 1, 0, 0, 0, 1, 0, 1, 1, 0]}),
    "a column twice": (lambda: regression("flags"), {"x": np.c_[X, 2 * X], "y": [0, 1, 0, 1]}),
    "rare events": (lambda: regression("counts"), {"x": np.ones((3000, 1)), "y": 1 * (np.arange(3000) == 0)}),
    "overdispersion": (beta_binomial, {"k": [1, 4, 5, 9]}),
    "heavy tails": (heavy_tails, {"y": np.tan(np.linspace(-1.4, 1.4, 40))}),
}


@pytest.mark.parametrize("case", MAXIMA)
def test_an_estimate_at_a_maximum_has_converged(case):
    build, data = MAXIMA[case]
    assert build().fit(data).converged


@pytest.mark.parametrize("spelling", ["sd", "variance", "precision"])
def test_a_variance_of_zero_is_a_maximum_however_it_is_spelled(spelling):
    y = np.random.default_rng(0).normal(size=(6, 5))
    y -= 0.9 * y.mean(1, keepdims=True)
    fit = random_effects(spelling).fit({"y": y})
    assert fit.converged and fit["noise"].mean == pytest.approx(y.std(), rel=1e-2)


def test_a_rate_whose_maximum_is_zero_goes_there():
    with ppl.Model() as model:
        rate = ppl.Param("rate")
        with ppl.Plate("n"):
            ppl.Poisson("y", rate, observed=True)
    fit = model.fit({"y": [0, 0, 0]})
    assert fit.converged and fit["rate"].mean < 1e-6 and fit.elbo == pytest.approx(0, abs=1e-6)
