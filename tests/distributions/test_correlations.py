"""Correlation matrices, and covariances that are written as expressions, against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import ppl
from ppl.distributions import LKJ

X = np.linspace(0, 6, 14)
Y = np.sin(X) + 0.2 * np.random.default_rng(1).normal(size=14)


def test_each_correlation_of_an_lkj_draw_is_a_stretched_beta():
    draws = LKJ.draw(np.random.default_rng(0), np.full(4000, 2.0), np.broadcast_to(np.eye(4), (4000, 4, 4)))
    assert LKJ.support.holds(draws).all()
    assert min(stats.kstest(draws[:, i, j], stats.beta(3, 3, -1, 2).cdf).pvalue for i, j in ((0, 1), (2, 3))) > 0.01


def test_the_lkj_density_is_uniform_on_the_elliptope():
    with ppl.Model() as model:
        ppl.Normal("y", ppl.Normal("mu", 0.0, sd=1.0), sd=1.0, observed=True)
        ppl.LKJ("r", 1.0, over=ppl.Plate("k", 3), observed=True)
    expected = stats.norm.logpdf(0, 0, 2**0.5) - np.log(np.pi**2 / 2)
    assert model.fit({"y": 0.0, "r": np.eye(3)}).elbo == pytest.approx(expected)


def test_a_correlation_with_a_gap_and_weights_matches_quadrature(tmp_path):
    y, weights = np.array([[1.0, 2.5], [-0.5, -1], [0.3, -0.4], [2, np.nan]]), np.array([2.0, 1, 3, 1])
    with ppl.Model() as model:
        k = ppl.Plate("k", 2)
        r = ppl.LKJ("r", 2.0, over=k)
        with ppl.Plate("row"):
            ppl.MvNormal("y", 0.0, sd=[1.0, 2.0], correlation=r, over=k, observed=True)
    model.fit({"y": y}, weights={"row": weights}).save(tmp_path / "fit.ppl")
    fit, (rho, step) = ppl.load(tmp_path / "fit.ppl"), np.linspace(-0.999, 0.999, 2000, retstep=True)
    rows = stats.norm.logpdf(y[:, :1])
    rows = rows + np.nan_to_num(stats.norm.logpdf(y[:, 1:], 2 * rho * y[:, :1], 2 * np.sqrt(1 - rho**2)))
    p = np.exp(weights @ rows) * stats.beta.pdf(rho, 2, 2, -1, 2)
    assert fit.elbo == pytest.approx(np.log(p.sum() * step), abs=0.02)
    assert fit["r"].mean[0, 1] == pytest.approx(p @ rho / p.sum(), abs=0.02)
    assert fit["y"].mean[3, 1] == pytest.approx(4 * p @ rho / p.sum(), abs=0.1)
    assert "LKJ" in str(model.derive()) and "LKJ" in model.diagram(distributions=True)._repr_svg_()


def gaussian_process(declare):
    with ppl.Model() as model:
        point = ppl.Plate("point")
        other, x = ppl.Plate("other", like=point), ppl.Data("x", over=point)
        length, height, noise = declare()
        kernel = height * ppl.exp(-(abs(x - x[other]) ** 2) / (2 * length**2)) + noise * ppl.identity(point, other)
        ppl.MvNormal("y", 0.0, covariance=kernel, over=point, observed=True)
    return model


def covariance(length, height, noise):
    return height * np.exp(-((X - X[:, None]) ** 2) / (2 * length**2)) + noise * np.eye(len(X))


def kriged(matrix, seen):
    slopes = np.linalg.solve(matrix[seen][:, seen], matrix[seen][:, ~seen]).T
    return slopes @ Y[seen], np.diag(matrix[~seen][:, ~seen] - slopes @ matrix[seen][:, ~seen])


@pytest.mark.parametrize("gaps", [[], [6, 13]])
def test_a_kernel_of_params_maximises_the_likelihood_and_predicts_the_gaps(gaps):
    seen = ~np.isin(np.arange(len(X)), gaps)
    fit = gaussian_process(lambda: map(ppl.Param, ("length", "height", "noise"))).fit(
        {"x": X, "y": np.where(seen, Y, np.nan)}
    )

    def loss(logs):
        return -stats.multivariate_normal.logpdf(Y[seen], cov=covariance(*np.exp(logs))[seen][:, seen])

    best = optimize.minimize(loss, [0.0, 0.0, -2.0])
    assert fit.elbo == pytest.approx(-best.fun, abs=1e-3)
    assert_allclose([fit["y"].mean[~seen], fit["y"].var[~seen]], kriged(covariance(*np.exp(best.x)), seen), atol=5e-3)


def test_gaps_average_over_an_uncertain_length():
    seen, lengths = np.arange(len(X)) < 12, np.linspace(0.2, 6, 300)
    model = gaussian_process(lambda: (ppl.Gamma("length", 4.0, rate=2.0), 1.0, 0.04))
    fit, matrices = (
        model.fit({"x": X, "y": np.where(seen, Y, np.nan)}),
        [covariance(each, 1.0, 0.04) for each in lengths],
    )
    p = stats.gamma.pdf(lengths, 4, scale=0.5) * [
        stats.multivariate_normal.pdf(Y[seen], cov=m[:12, :12]) for m in matrices
    ]
    means, variances = np.moveaxis([kriged(matrix, seen) for matrix in matrices], 1, 0)
    mean = p @ means / p.sum()
    assert_allclose(fit["y"].mean[12:], mean, atol=0.02)
    assert_allclose(fit["y"].var[12:], p @ (variances + (means - mean) ** 2) / p.sum(), 0.06)
    assert "length" in str(model.derive()) and "length" in model.diagram()._repr_svg_()


def test_a_correlation_needs_standard_deviations():
    with ppl.Model(), pytest.raises(ppl.ModelError, match="only together with `sd=`"):
        ppl.MvNormal("y", 0.0, covariance=1.0, correlation=np.eye(2), over=ppl.Plate("k", 2))
