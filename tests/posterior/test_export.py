"""Draws for ArviZ, read by ArviZ itself."""

import sys

import numpy as np
import pytest

import ppl

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::ppl.ConvergenceWarning")


@pytest.fixture(scope="module")
def az():
    return pytest.importorskip("arviz")


@pytest.fixture(scope="module")
def model():
    with ppl.Model() as model, ppl.Plate("school", ["north", "south"]):
        theta = ppl.Normal("theta", 0.0, sd=1.0)
        ppl.Deterministic("twice", 2 * theta)
        ppl.Normal("y", theta, sd=1.0, observed=True)
    return model


def test_the_summary_is_labelled_and_right(az, model):
    exported = model.fit({"y": [2.0, -4.0]}).to_arviz()
    table = az.summary(exported, var_names=["theta"], round_to=4)
    assert list(table.index) == ["theta[north]", "theta[south]"]
    assert list(table["mean"]) == pytest.approx([1.0, -2.0], abs=0.06)
    assert list(table["sd"]) == pytest.approx([0.5**0.5] * 2, abs=0.05)
    np.testing.assert_array_equal(exported.posterior["twice"], 2 * exported.posterior["theta"])


def test_a_sampler_keeps_its_chains_in_order(az, model):
    fit = model.fit({"y": [2.0, -4.0]}, method="gibbs", draws=30, warmup=5, chains=3)
    draws = fit.solution.sample.arrays["draws theta"].swapaxes(0, 1)
    np.testing.assert_array_equal(fit.to_arviz().posterior["theta"], draws)
    np.testing.assert_array_equal(fit.to_arviz("theta", draws=7).posterior["theta"], draws[:, :7])


def test_names_that_clash_are_told_apart_and_points_are_constants(az, rng):
    with ppl.Model() as model:
        d, centre = ppl.Plate("chain", 2), ppl.Param("centre")
        precision = ppl.Wishart("a/b", 3.0, scale=1.0, over=d)
        with ppl.Plate("n"):
            ppl.MvNormal("y", centre, precision=precision, observed=True)
    fit = model.fit({"y": rng.normal(size=(9, 2))})
    exported = fit.to_arviz(draws=20)
    assert exported.posterior["a_b"].sizes == {"chain": 4, "draw": 20, "chain_": 2, "chain__": 2}
    assert exported.constant_data["centre"].item() == fit["centre"].mean
    assert len(az.summary(exported)) == 4


def test_without_arviz_it_says_what_to_install(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(ppl.Error, match=r"ppl-vb\[arviz\]"):
        model.fit({"y": [2.0, -4.0]}).to_arviz()
