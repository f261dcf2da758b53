"""Ordered vectors and ordinal outcomes, against quadrature and direct maximisation."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import ppl

LEVELS = ["low", "medium", "high"]
LINKS = {"logits": stats.logistic, "probit": stats.norm}


def probabilities(link, cuts, predictor):
    return np.diff(LINKS[link].cdf(cuts - np.asarray(predictor)[..., None]), prepend=0, append=1)


def ratings(link="logits", levels=None):
    with ppl.Model() as model:
        cuts = ppl.Ordered("cuts", ppl.Normal.dist(0.0, sd=2.0), over=ppl.Plate("cut", 2))
        with ppl.Plate("row"):
            ppl.Ordinal("y", cuts, **{link: ppl.Data("x")}, over=ppl.Plate("level", levels), observed=True)
    return model


@pytest.mark.parametrize("link", LINKS)
def test_cuts_evidence_and_predictions_match_quadrature(link, tmp_path):
    x, codes, weights = np.array([0.0, 1, -1, 0.5, 0]), [0, 2, 1, 1], np.array([3.0, 2, 1, 4, 7])
    model = ratings(link, LEVELS)
    fit = model.fit({"x": x, "y": [*(LEVELS[code] for code in codes), None]}, weights={"row": weights})
    line, step = np.linspace(-6, 7, 260, retstep=True)
    cuts = np.array([(a, b) for a in line for b in line if a < b])
    p = 2 * stats.norm.pdf(cuts, 0, 2).prod(1)
    for row, code in enumerate(codes):
        p *= probabilities(link, cuts, x[row])[:, code] ** weights[row]
    assert fit.elbo == pytest.approx(np.log(p.sum() * step**2), abs=0.03)
    p /= p.sum()
    predicted = p @ probabilities(link, cuts, 0.0)
    fit.save(tmp_path / "fit.ppl")
    for each in (fit, ppl.load(tmp_path / "fit.ppl"), pickle.loads(pickle.dumps(fit))):
        assert_allclose(each["cuts"].mean, p @ cuts, atol=0.03)
        assert_allclose(each.predict("y", {"x": [0.0]}).mean[0], predicted, atol=0.01)
    assert_allclose(fit["y"].mean[-1], predicted, atol=0.01)
    assert_allclose(np.exp(fit.log_predictive({"x": [0.0] * 3, "y": LEVELS})), predicted, atol=0.01)
    assert "Ordinal" in str(model.derive()) and "cuts" in model.diagram()._repr_svg_()


def test_cuts_and_a_slope_as_params_maximise_the_likelihood():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    y = np.digitize(x + rng.logistic(size=300), [-1, 0, 2])
    with ppl.Model() as model:
        cuts, b = ppl.Param("cuts", over=ppl.Plate("cut", 3)), ppl.Param("b")
        with ppl.Plate("row"):
            ppl.Ordinal("y", cuts, logits=b * ppl.Data("x"), over=ppl.Plate("level"), observed=True)
    fit = model.fit({"x": x, "y": y + 1})
    best = optimize.minimize(
        lambda t: -np.log(probabilities("logits", t[1:], t[0] * x)[range(300), y]).sum(), [1, -1, 0, 2]
    )
    assert_allclose([fit["b"].mean, *fit["cuts"].mean], best.x, atol=2e-3)


def test_levels_take_their_order_from_an_ordered_column_and_never_from_text():
    table = pd.DataFrame({"x": 0.0, "y": ["high", "low", "medium"]})
    for column in (table.y, table.y.astype("category")):
        with pytest.raises(ppl.DataError, match="no stated order"):
            ratings().fit(table.assign(y=column))
    assert list(ratings().fit(table.assign(y=pd.Categorical(table.y, LEVELS, ordered=True))).coords["level"]) == LEVELS
    with pytest.raises(ppl.DataError, match="one member more than there are cuts"):
        ratings().fit({"x": [0.0, 0.0], "y": [1, 2]})


def test_ordered_draws_are_order_statistics():
    with ppl.Model() as model:
        k, j = ppl.Plate("k", 3), ppl.Plate("j", 2)
        with ppl.Plate("row", 4000):
            ppl.Ordered("u", ppl.Uniform.dist(0, 1), over=k)
            ppl.Ordered("e", ppl.Exponential.dist(rate=1.0), over=j)
    prior = model.simulate()
    assert_allclose(prior["u"].mean(0), [0.25, 0.5, 0.75], atol=0.015)
    assert_allclose(prior["e"].mean(0), [0.5, 1.5], atol=0.06)


def test_cuts_must_be_ordered():
    with ppl.Model(), pytest.raises(ppl.ModelError, match="increasing vector"):
        with ppl.Plate("cut", 2):
            cuts = ppl.Normal("cuts", 0.0, sd=1.0)
        ppl.Ordinal("y", cuts, logits=0.0, over=ppl.Plate("level", 3), observed=True)
