"""Ill-conditioned Gaussians, against the same models in a basis where they are well conditioned."""

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import Chain, Data, Flat, Gamma, Index, Model, Normal, Plate

pytestmark = pytest.mark.filterwarnings("error::ppl.ConvergenceWarning")
EPOCH = 1.7e9


def timed(seconds=30, rows=200, seed=0):
    rng = np.random.default_rng(seed)
    x = EPOCH + seconds * rng.random(rows)
    return x, 6 * (x - EPOCH) / seconds + rng.normal(size=rows)


def line(prior=lambda name, sd: Normal(name, 0.0, sd=sd), noise=lambda: 1.0):
    with Model() as model:
        a, b, precision = prior("a", 1e14), prior("b", 1e3), noise()
        with Plate("n"):
            Normal("y", a + b * Data("x"), precision=precision, observed=True)
    return model


def least_squares(design, y):
    covariance = np.linalg.inv(design.T @ design)
    return covariance @ design.T @ y, covariance


@pytest.mark.parametrize("seconds", [0.5, 30, 3600])
@pytest.mark.parametrize("is_flat", [False, True])
def test_a_line_through_unix_times(seconds, is_flat):
    x, y = timed(seconds)
    fit = (line(lambda name, _: Flat(name)) if is_flat else line()).fit({"x": x, "y": y})
    design = np.c_[np.ones(len(x)), x - EPOCH]
    mean, covariance = least_squares(design, y)
    evidence = stats.norm.logpdf(y, design @ mean).sum() + np.linalg.slogdet(2 * np.pi * covariance)[1] / 2
    evidence += 0 if is_flat else stats.norm.logpdf([mean[0] - EPOCH * mean[1], mean[1]], 0, [1e14, 1e3]).sum()
    assert fit.exact and fit.converged
    assert [fit["b"].mean, fit["b"].sd] == pytest.approx([mean[1], covariance[1, 1] ** 0.5], rel=1e-5)
    assert fit["a"].sd == pytest.approx(EPOCH * covariance[1, 1] ** 0.5, rel=1e-5)
    assert fit.elbo == pytest.approx(evidence, abs=1e-4)


def test_every_call_on_such_a_fit(tmp_path):
    x, y = timed()
    fit, later = line().fit({"x": x, "y": y}), np.array([[1, 15.0], [1, 300.0]])
    mean, covariance = least_squares(np.c_[np.ones(len(x)), x - EPOCH], y)
    sd, new = np.sqrt(1 + np.einsum("ni,ij,nj->n", later, covariance, later)), {"x": EPOCH + later[:, 1]}
    fit.save(tmp_path / "fit.ppl")
    for each in (fit, ppl.load(tmp_path / "fit.ppl")):
        predicted = each.predict("y", new)
        assert predicted.mean == pytest.approx(later @ mean, rel=1e-5)
        assert predicted.sd == pytest.approx(sd, rel=0.03)
        scores = each.log_predictive(new | {"y": later @ mean + 1})
        assert scores == pytest.approx(stats.norm.logpdf(1, 0, sd), abs=0.1)
    draws = fit.sample(4000)
    assert np.std(draws["a"] + draws["b"] * x.mean()) == pytest.approx(len(x) ** -0.5, rel=0.05)
    assert "MvNormal" in repr(fit.summary()) + str([block.family for block in fit.derivation.blocks])
    assert "direction" not in str(fit.derivation)


def test_the_noise_is_learned_as_with_centred_times():
    (x, y), model = timed(), line(noise=lambda: Gamma("tau", 1.0, rate=1.0))
    raw, centred = (model.fit({"x": each, "y": y}, tol=1e-9, refine=False) for each in (x, x - EPOCH))
    for name in ("b", "tau"):
        assert [raw[name].mean, raw[name].sd] == pytest.approx([centred[name].mean, centred[name].sd], rel=1e-4)


@pytest.mark.parametrize("link", ["identity", "logit"])
def test_a_design_matrix_beside_group_effects(link):
    with Model() as model:
        with Plate("term", 3) as term:
            w = Flat("w")
        with Plate("g", 60) as g:
            u = Normal("u", 0.0, sd=0.5)
        with Plate("n"):
            predictor = Data("x", over=term) @ w + u[Index("g", g)]
            if link == "logit":
                ppl.Bernoulli("y", logits=predictor, observed=True)
            else:
                Normal("y", predictor, sd=1.0, observed=True)
    (x, y), rng = timed(), np.random.default_rng(1)
    data = {"g": np.arange(200) % 60, "y": 1 * (y + 3 * rng.normal(size=200) > 3) if link == "logit" else y}
    design = np.c_[np.ones(200), x, rng.normal(size=200)]
    raw, centred = (model.fit(data | {"x": design - [0, shift, 0]}, tol=1e-7, refine=False) for shift in (0, EPOCH))
    assert raw.elbo == pytest.approx(centred.elbo, abs=1e-4)
    for name, entries in (("w", slice(1, None)), ("u", slice(None))):
        assert raw[name].mean[entries] == pytest.approx(centred[name].mean[entries], abs=1e-3)
        assert raw[name].sd[entries] == pytest.approx(centred[name].sd[entries], rel=1e-3)


def test_a_line_for_each_sensor():
    with Model() as model, Plate("sensor"):
        a, b = Flat("a"), Flat("b")
        with Plate("n"):
            Normal("y", a + b * Data("x"), sd=1.0, observed=True)
    x, y = map(np.stack, zip(timed(30), timed(1e9, seed=1), timed(5, seed=2), strict=True))
    assert model.fit({"x": x, "y": y})["b"].sd == pytest.approx(1 / np.std(x - EPOCH, axis=1) / 200**0.5, rel=1e-5)


@pytest.mark.parametrize("variance", [1e-13, 1e-15, 1e-22])
def test_a_chain_that_barely_moves(variance):
    with Model() as model, Plate("t", within=Plate("sequence")):
        level = Chain("level", Normal.dist(0.0, sd=30.0), lambda previous: Normal.dist(previous, variance=variance))
        Normal("y", level, sd=1.0, observed=True)
    series = [10 + np.random.default_rng(length).normal(size=length) for length in (20, 1, 7)]
    fit = model.fit({"y": series})
    evidence = sum(stats.multivariate_normal(0 * y, 900 + np.eye(len(y))).logpdf(y) for y in series)
    variances = [1 / (len(y) + 1 / 900) for y in series]
    assert fit.exact and fit.converged
    assert fit.elbo == pytest.approx(evidence, abs=1e-5)
    assert fit["level"].var == pytest.approx(np.repeat(variances, [20, 1, 7]), rel=1e-6)
    assert fit.predict("y", ahead=1).var == pytest.approx(1 + np.array(variances), rel=0.06)


def test_inputs_that_repeat_one_another_are_still_improper():
    with pytest.raises(ppl.ModelError, match="improper"):
        line(lambda name, _: Flat(name)).fit({"x": np.full(9, 3.0), "y": np.arange(9.0)})


@pytest.mark.parametrize("options", [{"method": "gibbs", "draws": 50, "warmup": 0}, {"weights": {"line": [2]}}])
def test_what_cannot_be_deflated_claims_nothing(options):
    with Model() as model, Plate("line"):
        a, b = Normal("a", 0.0, sd=1e14), Normal("b", 0.0, sd=1e3)
        with Plate("n"):
            Normal("y", a + b * Data("x"), sd=1.0, observed=True)
    x, y = timed()
    with pytest.warns(ppl.ConvergenceWarning, match="Rounding"):
        fit = model.fit({"x": [x], "y": [y]}, **options)
    assert not (fit.converged or fit.exact)
