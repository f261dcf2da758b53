"""Expectation propagation, against closed forms, quadrature and a textbook's own algorithm."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import ppl

RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(25), RNG.normal(size=(25, 2))])
Y = (X @ [0.5, 2.0, -1.0] + RNG.normal(size=25) > 0).astype(float)


def regression(link="probit", prior=lambda: ppl.Normal("w", 0.0, sd=3.0)):
    with ppl.Model() as model:
        with (d := ppl.Plate("d")):
            w = prior()
        with ppl.Plate("n"):
            ppl.Bernoulli("y", **{link: ppl.Data("x", over=d) @ w}, observed=True)
    return model


def textbook_probit(covariance, y, sweeps=30):
    """Rasmussen and Williams (2006), algorithm 3.5 and equation 3.65: one site at a time, with closed-form moments."""
    signs, (tau, nu) = 2 * y - 1, np.zeros((2, len(y)))

    def cavities():
        spread = covariance @ np.linalg.inv(np.eye(len(y)) + tau[:, None] * covariance)
        variance = 1 / (1 / np.diag(spread) - tau)
        return variance * (spread @ nu / np.diag(spread) - nu), variance

    for i in np.tile(np.arange(len(y)), sweeps):
        m, v = (each[i] for each in cavities())
        z = signs[i] * m / np.sqrt(1 + v)
        ratio = np.exp(stats.norm.logpdf(z) - special.log_ndtr(z))
        mean, variance = m + signs[i] * v * ratio / np.sqrt(1 + v), v - v * v * ratio * (z + ratio) / (1 + v)
        tau[i], nu[i] = 1 / variance - 1 / v, mean / variance - m / v
    m, v = cavities()
    rows = special.log_ndtr(signs * m / np.sqrt(1 + v)) - stats.norm.logpdf(m, nu / tau, np.sqrt(v + 1 / tau))
    return tau, nu, rows.sum() + stats.multivariate_normal(cov=covariance + np.diag(1 / tau)).logpdf(nu / tau)


@pytest.fixture(scope="module")
def probit():
    return regression().fit({"x": X, "y": Y}, method="ep")


@pytest.mark.parametrize("noise", [25 / 6, 0.1])
def test_a_game_of_two_players_has_the_closed_form_of_trueskill(noise):
    means, sds = np.array([25.0, 30.0]), np.array([25 / 3, 4.0])
    with ppl.Model() as model:
        with (player := ppl.Plate("player", 2)):
            skill = ppl.Normal("skill", ppl.Data("mean", means), sd=ppl.Data("sd", sds))
        with ppl.Plate("game"):
            lead = skill[ppl.Index("home", player)] - skill[ppl.Index("away", player)]
            ppl.Bernoulli("won", probit=lead / (2**0.5 * noise), observed=True)
    fit = model.fit({"home": [0], "away": [1], "won": [1]}, method="ep")
    c = np.sqrt(2 * noise**2 + sds @ sds)
    v = stats.norm.pdf(t := (means[0] - means[1]) / c) / stats.norm.cdf(t)
    np.testing.assert_allclose(fit["skill"].mean, means + [1, -1] * sds**2 / c * v, rtol=1e-6)
    np.testing.assert_allclose(fit["skill"].var, sds**2 * (1 - sds**2 / c**2 * v * (v + t)), rtol=1e-5)
    assert fit.log_evidence == pytest.approx(special.log_ndtr(t), abs=1e-6)


def test_probit_regression_reaches_the_fixed_point_of_the_textbook(probit):
    tau, nu, evidence = textbook_probit(9 * X @ X.T, Y)
    covariance = np.linalg.inv(np.eye(3) / 9 + X.T @ (tau[:, None] * X))
    np.testing.assert_allclose(probit["w"].cov, covariance, rtol=1e-4)
    np.testing.assert_allclose(probit["w"].mean, covariance @ X.T @ nu, rtol=1e-5)
    assert probit.log_evidence == pytest.approx(evidence, abs=1e-5)
    assert (probit.elbo, probit.history, probit.converged, probit.exact) == (None, None, True, False)
    assert probit["w"].accuracy == "moment matched" and f"about {evidence:.3f}" in str(probit.summary())


def test_a_chain_under_probit_terms_agrees_with_the_dense_algorithm():
    y, steps = np.array([1.0, 1, 0, 1, 0, 0, 0, 1]), np.arange(1, 9)
    with ppl.Model() as model, ppl.Plate("t"):
        level = ppl.Chain("level", ppl.Normal.dist(0.0, sd=1.0), lambda prev: ppl.Normal.dist(prev, sd=1.0))
        ppl.Bernoulli("y", probit=level, observed=True)
    fit, prior = model.fit({"y": y}, method="ep"), np.minimum.outer(steps, steps)
    tau, nu, evidence = textbook_probit(prior, y)
    np.testing.assert_allclose(fit["level"].mean, np.linalg.solve(np.linalg.inv(prior) + np.diag(tau), nu), atol=1e-5)
    assert fit.log_evidence == pytest.approx(evidence, abs=1e-5)


# The distribution of y given x, a value of y, and its likelihood.
ONE_TERM = {
    "logistic": (lambda x: ppl.Bernoulli("y", logits=2 * x, observed=True), 1, lambda x: special.expit(2 * x)),
    "tails": (
        lambda x: ppl.Binomial("y", 5, probit=x, observed=True),
        4,
        lambda x: 5 * special.ndtr(x) ** 4 * special.ndtr(-x),
    ),
    "count": (lambda x: ppl.Poisson("y", ppl.exp(x), observed=True), 40, lambda x: stats.poisson.pmf(40, np.exp(x))),
    "censored": (lambda x: ppl.Normal("y", x, sd=0.5, censored=1, observed=True), 3.0, stats.norm(3, 0.5).cdf),
    "interval": (
        lambda x: ppl.Normal("y", x, sd=0.5, until=4.0, observed=True),
        3.0,
        lambda x: special.ndtr(2 * (4 - x)) - special.ndtr(2 * (3 - x)),
    ),
    "heavy": (lambda x: ppl.StudentT("y", 4.0, x, sd=1.0, observed=True), 2.0, stats.t(4, 2).pdf),
    "pointed": (lambda x: ppl.Laplace("y", x, scale=1.0, observed=True), 2.0, stats.laplace(2).pdf),
}


@pytest.mark.parametrize("case", ONE_TERM)
def test_with_one_term_the_moments_and_the_evidence_are_exact(case):
    declare, y, likelihood = ONE_TERM[case]
    with ppl.Model() as model:
        declare(ppl.Normal("x", 1.0, sd=2.0))
    fit, grid = model.fit({"y": y}, method="ep"), np.linspace(-15, 17, 32_001)
    density = stats.norm.pdf(grid, 1, 2) * likelihood(grid)
    mass, first, second = (integrate.trapezoid(density * grid**k, grid) for k in range(3))
    expected = first / mass, second / mass - (first / mass) ** 2, np.log(mass)
    assert fit.converged and (fit["x"].mean, fit["x"].var, fit.log_evidence) == pytest.approx(expected, rel=5e-4)


def test_many_alike_terms_are_damped_until_they_settle():
    """Separated data: every row tells the same, so whole steps of all the sites at once swing for ever."""
    with ppl.Model() as model:
        x = ppl.Normal("x", 0.0, sd=30.0)
        with ppl.Plate("n"):
            ppl.Bernoulli("y", probit=x, observed=True)
    fit = model.fit({"y": np.ones(20)}, method="ep")
    tau, nu, evidence = textbook_probit(np.full((20, 20), 900.0), np.ones(20), sweeps=60)
    assert fit.converged and fit["x"].mean == pytest.approx(nu.sum() / (tau.sum() + 1 / 900), rel=1e-4)
    assert fit.log_evidence == pytest.approx(evidence, abs=1e-4)


def test_weights_are_repeats_and_gaps_are_dropped():
    counts, model = np.resize([1, 3, 0, 2], 25), regression("logits", lambda: ppl.Flat("w"))
    y = np.where(np.arange(25) % 6, Y, 1 - Y)
    plain = model.fit({"x": X[1:].repeat(counts[1:], 0), "y": y[1:].repeat(counts[1:])}, method="ep")
    fit = model.fit({"x": X, "y": [np.nan, *y[1:]]}, weights={"n": counts}, method="ep")
    np.testing.assert_allclose(fit["w"].mean, plain["w"].mean, rtol=1e-4)
    np.testing.assert_allclose(fit["w"].cov, plain["w"].cov, rtol=1e-4)
    assert fit.log_evidence == pytest.approx(plain.log_evidence, abs=1e-5)


def test_a_gaussian_model_needs_no_site_and_is_exact():
    with ppl.Model() as model:
        ppl.Normal("y", ppl.Normal("x", 0.0, sd=2.0), sd=1.0, observed=True)
    fit, evidence = model.fit({"y": 1.0}, method="ep"), stats.norm.logpdf(1.0, 0, 5**0.5)
    assert fit.exact and fit.log_evidence == pytest.approx(evidence) == model.fit({"y": 1.0}).log_evidence


def test_a_fit_saves_predicts_and_compares(probit, tmp_path):
    probit.save(tmp_path / "fit.ppl")
    loaded, row = ppl.load(tmp_path / "fit.ppl"), np.array([1.0, 0.3, -0.2])
    chance = special.ndtr(row @ probit["w"].mean / np.sqrt(1 + row @ probit["w"].cov @ row))
    assert loaded.log_evidence == probit.log_evidence and str(loaded.summary()) == str(probit.summary())
    assert loaded.predict("y", {"x": [row]}).mean == pytest.approx(chance, abs=1e-4)
    assert loaded.log_predictive({"x": [row], "y": [0]}) == pytest.approx(np.log1p(-chance), abs=1e-3)
    bounded = regression().fit({"x": X, "y": Y}, refine=False)
    table = ppl.compare({"propagated": loaded, "bounded": bounded})
    assert list(table["elbo"]) == [probit.log_evidence, bounded.elbo] and bounded.log_evidence is None


def test_stopping_early_warns():
    with pytest.warns(ppl.ConvergenceWarning, match="after 2 sweeps"):
        assert not regression().fit({"x": X, "y": Y}, method="ep", max_sweeps=2).converged


REFUSED = {
    "posterior of 'tau'": lambda a: ppl.Normal("y", a, precision=ppl.Gamma("tau", 1.0, rate=1.0), observed=True),
    "point estimate of 'b'": lambda a: ppl.Bernoulli("y", logits=a + ppl.Param("b"), observed=True),
    "'[ab]', '[ab]' cannot": lambda a: ppl.Normal("y", a * ppl.Normal("b", 1.0, sd=1.0), sd=1.0, observed=True),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_other_models_are_refused_by_name(reason):
    with ppl.Model() as model:
        REFUSED[reason](ppl.Normal("a", 0.0, sd=1.0))
    for call in (model.fit, model.derive):
        with pytest.raises(ppl.ModelError, match=f"Expectation propagation.*{reason}"):
            call({"y": 1.0}, method="ep")


def test_the_derivation_has_sites_and_moments_in_place_of_the_elbo():
    derivation = regression().derive(method="ep")
    text = " ".join(str(derivation).split())
    assert "f(η[n]) = y[n] log Φ(η[n]) + (1 − y[n]) log Φ(−η[n])" in text and "Matching moments" in text
    assert "∑_n τ[n] x[n] x[n]ᵀ" in text and "Gauss-Hermite" not in text and "entropies" not in text
    assert r"\tau" in derivation.latex(updates_only=True) and "site 0 precision" in derivation.source()
    with pytest.raises(ppl.ModelError, match="no NumPy module"):
        derivation.numpy()
