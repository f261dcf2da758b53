"""Standard errors of point estimates, against the observed information in closed form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import ppl
from ppl import Data, Normal, Param, Plate


@pytest.mark.parametrize("unit", [1.0, 1e-6, 1e6])
def test_logistic_regression_has_the_inverse_information(unit):
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(200), unit * rng.normal(3, 1, 200)]
    with ppl.Model() as model:
        with Plate("term") as term:
            w = Param("w")
        with Plate("n"):
            ppl.Bernoulli("y", logits=Data("x", over=term) @ w, observed=True)
    fit = model.fit({"x": x, "y": rng.random(200) < special.expit(x[:, 1] / unit - 3)})
    p = special.expit(x @ fit["w"].mean)
    covariance = np.linalg.inv(x.T * (p * (1 - p)) @ x)
    assert_allclose(fit["w"].se, np.sqrt(covariance.diagonal()), rtol=5e-3)
    assert fit[w[0] + 3 * unit * w[1]].se == pytest.approx(np.sqrt([1, 3 * unit] @ covariance @ [1, 3 * unit]), 5e-3)
    assert np.isnan(fit["w"].sd).all() and fit["w"].accuracy == "point"


def test_latents_are_integrated_out(tmp_path):
    with ppl.Model() as model:
        mu, variance = Param("mu"), Param("variance")
        with Plate("n"):
            Normal("y", Normal("u", mu, variance=variance), variance=4.0, observed=True)
    y = np.random.default_rng(0).normal(1, 3, 50)
    model.fit({"y": y}, tol=1e-10).save(tmp_path / "fit.ppl")
    fit = ppl.load(tmp_path / "fit.ppl")
    assert_allclose([fit["mu"].se, fit["variance"].se], [y.std() / 50**0.5, y.var() * (2 / 50) ** 0.5], rtol=5e-3)
    with pytest.raises(ppl.ModelError, match="'u' is not a continuous point estimate"):
        _ = fit["u"].se


def test_what_the_data_leaves_open_has_no_finite_error():
    with ppl.Model() as model:
        a, b, c = Param("a"), Param("b"), Param("c")
        with Plate("n"):
            Normal("y", a + b + c * Data("x"), sd=2.0, observed=True)
    fit = model.fit({"x": [-1.0, 1, -1, 1], "y": [0.0, 1, 2, 4]})
    assert_allclose([fit["a"].se, fit[a + b].se, fit["c"].se], [np.inf, 1, 1], rtol=1e-3)
