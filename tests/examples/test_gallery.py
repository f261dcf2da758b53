"""Each demo of the gallery finds what was planted in its data."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from ppl import cli, examples
from ppl.examples import (
    changepoint,
    clinics,
    communities,
    datasets,
    hmm,
    items,
    kalman,
    lifetimes,
    nmf,
    party,
    pca,
    pooling,
    raters,
    regression,
    robust,
    selection,
    slopes,
    softmax,
)


def is_near(posterior, truth):
    return np.all(np.abs(posterior.mean - truth) < 3 * posterior.sd)


def test_every_example_is_listed_and_the_command_runs_one(capsys):
    files = {path.stem for path in Path(examples.__file__).parent.glob("*.py")} - {"__init__", "datasets"}
    assert files == {*examples.MAIN, *examples.GALLERY}
    assert cli.main(["demo", "changepoint"]) == 0
    assert "in 1940 with probability" in capsys.readouterr().out


@pytest.mark.parametrize("name", examples.GALLERY)
def test_its_derivation_prints_with_no_hidden_name(name):
    text = str(importlib.import_module(f"ppl.examples.{name}").model().derive())
    assert "The sweep and the bound" in text and "\0" not in text and "\\x00" not in text


def test_regression():
    fit, table = regression.demo(), regression.data()
    x = table.drop(columns="y").to_numpy()
    assert fit.exact and is_near(fit["w"], list(regression.WEIGHTS.values()))
    assert fit.elbo == pytest.approx(stats.multivariate_t(shape=np.eye(100) + 10 * x @ x.T, df=2).logpdf(table["y"]))


def test_selection():
    assert set(np.flatnonzero(selection.demo()["s"].mean > 0.5)) == set(selection.WEIGHTS)


def test_robust():
    assert robust.demo()["b"].mean == pytest.approx(robust.SLOPE, abs=0.1)
    assert np.polyfit(*robust.data().values(), 1)[0] < robust.SLOPE / 2


def test_softmax():
    test = softmax.data()[1]
    assert np.mean(softmax.demo().predict("species", test).mode == test["species"]) > 0.97


def test_slopes():
    fit = slopes.demo()
    assert_allclose(fit["beta"].mean, slopes.LINE, rtol=0.05)
    assert_allclose(fit["Sigma"].mean, slopes.COVARIANCE, rtol=0.2)
    assert fit["sigma"].mean == pytest.approx(slopes.NOISE, rel=0.05)


def test_pooling():
    fit, (y, error) = pooling.demo(), pooling.data().to_numpy().T
    taus = np.linspace(0.01, 10, 200)
    logs = [stats.multivariate_normal(cov=100 + np.diag(error**2 + tau**2)).logpdf(y) for tau in taus]
    assert fit["tau"].mean == pytest.approx(
        special.softmax(logs + stats.halfcauchy(0, 5).logpdf(taus)) @ taus, rel=0.01
    )
    assert is_near(fit["mu"], pooling.MEAN) and is_near(fit["tau"], pooling.SPREAD)
    assert np.std(fit["theta"].mean - pooling.EFFECTS) < 0.7 * np.std(y - pooling.EFFECTS)


def test_clinics():
    fit = clinics.demo()
    for name, truth in {"base": clinics.BASE, "effect": clinics.EFFECT, "spread": clinics.SPREAD}.items():
        assert is_near(fit[name], truth) and fit[name].sd < 0.15


def test_hmm():
    fit = hmm.demo()
    assert np.mean(fit["rate"].mean.argsort().argsort()[fit["z"].path] == hmm.STATES) > 0.98


def test_kalman():
    fit = kalman.demo()
    low, high = fit["level"].interval(0.9)
    assert_allclose([fit["step"].mean, fit["noise"].mean], [kalman.STEP, kalman.NOISE], rtol=0.15)
    assert 0.8 < np.mean((low < kalman.LEVEL) & (high > kalman.LEVEL)) < 0.97


def test_changepoint():
    assert changepoint.YEARS[changepoint.demo()["when"].mode] == changepoint.CHANGE


def test_pca():
    fit, (clean, x) = pca.demo(), pca.data()
    assert np.sum(np.linalg.norm(fit["w"].mean, axis=0) > 0.1) == pca.RANK
    assert np.std((fit["x"].mean - clean)[np.isnan(x)]) < pca.NOISE


@pytest.mark.slow
def test_nmf():
    words = np.array(datasets.speeches()[1])
    factors = [set(words[np.argsort(-row)[:15]]) for row in nmf.demo()["beta"].mean]
    for related in ({"care", "insurance"}, {"energy", "resources"}, {"forces", "defense"}):
        assert any(related <= factor and not {"care", "forces"} <= factor for factor in factors)


def test_raters():
    assert np.mean(raters.demo()["z"].mode == raters.TRUTH) > 0.93


def test_communities():
    found = communities.demo()["z"].mode
    assert len(set(zip(found, communities.GROUPS, strict=True))) == len(set(found)) == 3


def test_lifetimes():
    fit, flies = lifetimes.demo(), datasets.flies()

    def loss(theta):
        law = stats.weibull_min(theta[0], scale=np.where(flies["genotype"] == "control", *theta[1:]))
        return -np.where(flies["lost"], law.logsf(flies["days"]), law.logpdf(flies["days"])).sum()

    shape, *scales = optimize.minimize(loss, [4.0, 60.0, 30.0]).x
    assert_allclose([fit["shape"].mean, *fit["scale"].mean], [shape, *scales], rtol=0.02)
    assert_allclose(fit["alive"].mean, stats.weibull_min.sf(lifetimes.DAYS, shape, scale=np.c_[scales]), atol=0.015)


def test_party():
    ordinal = pytest.importorskip("statsmodels.miscmodels.ordinal_model")
    fit, table = party.demo(), party.data()
    peer = ordinal.OrderedModel(table["party"], table[party.INPUTS], distr="logit").fit(method="bfgs", disp=False)
    assert_allclose(fit["b"].mean, peer.params[:4], atol=0.02)
    assert_allclose(fit["b"].sd, peer.bse[:4], rtol=0.08)


def test_items():
    fit, answers = items.demo(), items.data()["answer"].to_numpy()
    traits, weights = np.polynomial.hermite_e.hermegauss(40)
    counts = np.bincount(np.ravel_multi_index(answers.T, (3, 3, 3)), minlength=27)

    def parameters(theta):
        return np.exp(theta[:3]), np.c_[theta[3:6], theta[3:6] + np.exp(theta[6:])]

    def loss(theta):
        slopes, cuts = parameters(theta)
        below = special.expit(cuts - np.multiply.outer(traits, slopes)[..., None])
        patterns = np.einsum("n,na,nb,nc->abc", weights, *np.diff(below, prepend=0, append=1).swapaxes(0, 1))
        return -counts @ np.log(patterns.ravel()) + ((slopes - 1) ** 2).sum() / 2 + (cuts**2).sum() / 18

    mode = parameters(optimize.minimize(loss, np.zeros(9)).x)
    for name, expected in zip(("discrimination", "cuts"), mode, strict=True):
        assert np.all(np.abs(fit[name].mean - expected) < 0.4 * fit[name].sd)
