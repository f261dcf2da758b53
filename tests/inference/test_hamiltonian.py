"""The Hamiltonian move: its gradients against finite differences, and its draws against quadrature."""

import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl.conjugacy.unknown import Unknown
from ppl.data.bind import bind
from ppl.distributions import constraints as c
from ppl.distributions.transforms import constrain, log_jacobian
from ppl.inference.hamiltonian import matrices, tape
from ppl.inference.hamiltonian.constraining import Unconstrained
from ppl.inference.hamiltonian.metric import fitted_metric, fitted_scales
from ppl.inference.hamiltonian.nuts import NoUTurnChain
from ppl.inference.hamiltonian.scope import scope_of
from ppl.inference.hamiltonian.target import Target, Watched
from ppl.inference.methods import choices_for
from ppl.inference.problem import Problem
from ppl.ir.bindings import Bindings
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Axis
from ppl.numerics.kernels.tape import run
from ppl.numerics.programs import Machine, Op, TapeProgram, Vector

QUICK = {"method": "gibbs", "draws": 2000, "warmup": 200, "chains": 2}
unmixed = pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")


def softmax_with_repeated_rows():
    d, k, n = ppl.Plate("d", 2), ppl.Plate("k", 3), ppl.Plate("n", 12)
    x = ppl.Data("x", np.tile([[1, 0], [1, 2.0]], (6, 1)), over=(n, d))
    with k, d:
        b = ppl.Normal("b", 0.0, sd=ppl.HalfCauchy("s", scale=1.0))
    with n:
        ppl.Categorical("y", logits=x @ b, over=k, observed=True)


def correlated_effects():
    d, group = ppl.Plate("d", 3), ppl.Plate("group", 4)
    with d:
        sd = ppl.HalfNormal("sd", scale=1.0)
    correlation = ppl.LKJ("correlation", 2.0, over=d)
    with group:
        effect = ppl.MvNormal("effect", 0.5, sd=sd, correlation=correlation, over=d)
    with ppl.Plate("n", 6):
        own = ppl.Index("own", group, [0, 0, 1, 2, 3, 3])
        ppl.Poisson("y", ppl.exp(effect[own, 0] * effect[own, 1] / 4), observed=True)


def kernel():
    point = ppl.Plate("point", 4)
    other, x = ppl.Plate("other", like=point), ppl.Data("x", [0.0, 1, 2, 4], over=point)
    noise = ppl.Uniform("noise", 0.5, 2.0) * ppl.Data("same", np.eye(4), over=(point, other))
    covariance = ppl.exp(-((x - x[other]) ** 2) / ppl.Gamma("range", 3.0, rate=1.0)) + noise
    ppl.MvNormal("y", 0.0, covariance=covariance, over=point, observed=True)


def volatility():
    phi, s = ppl.Beta("phi", 3.0, 2.0), ppl.LogNormal("s", ppl.Normal("m", -1.0, sd=0.3), sd=0.5)
    with ppl.Plate("series", 2), ppl.Plate("t", 5):
        h = ppl.Chain("h", ppl.Normal.dist(0.0, sd=1.0), lambda prev: ppl.Normal.dist(0.2 + phi * prev, sd=s))
        ppl.StudentT("y", 4.0, 0.0, sd=ppl.exp(h / 2), observed=True)


def ordered_and_shares():
    k = ppl.Plate("k", 3)
    cuts = ppl.Ordered("cuts", ppl.Normal.dist(0.0, sd=2.0), over=ppl.Plate("cut", 2))
    shift = ppl.Dirichlet("shares", [1.0, 2.0, 3.0], over=k) @ ppl.Data("levels", [0.0, 1.0, 3.0], over=k)
    with ppl.Plate("n", 8):
        ppl.Ordinal("y", cuts, probit=shift, over=k, observed=True)


def mixture():
    k = ppl.Plate("k", 2)
    with k:
        mu, sd = ppl.Normal("mu", 0.0, sd=2.0), ppl.HalfNormal("sd", scale=1.0)
    with ppl.Plate("n", 6):
        z = ppl.Categorical("z", [0.3, 0.7], over=k)
        ppl.Normal("y", mu[z], sd=sd[z], observed=True)


@pytest.mark.parametrize("in_python", [False, True])
@pytest.mark.parametrize(
    "declare", [softmax_with_repeated_rows, correlated_effects, kernel, volatility, ordered_and_shares, mixture]
)
def test_the_tape_has_the_log_joint_and_its_gradient(declare, in_python, monkeypatch):
    if in_python:
        monkeypatch.setattr(tape, "IN_KERNEL", {})
        monkeypatch.setattr(matrices, "FEWEST_FOR_BLAS", 0)
    with ppl.Model() as model:
        declare()
    first, second = model.simulate(seed=0), model.simulate(seed=1)
    problem = Problem(model.graph, bind(model.graph, {"y": first["y"]}), choices_for(model.graph, method="gibbs"))
    target, rng = Target(scope := scope_of(problem.analysis), problem.data), np.random.default_rng(0)
    nuts, logs = NoUTurnChain(target, rng), []
    nuts.place(first, {})
    for standardiser in target.standardisers.values():
        nuts.restandardise(standardiser.settings(*rng.normal(size=(2, 60, standardiser.size))))
    for values in (first, second):
        nuts.place(values, {})
        for name, draws in target.values(here := nuts.here()).items():
            np.testing.assert_allclose(draws[0], values[name], atol=1e-9)
        plain = Bindings(problem.data, values={unknown.name: values[unknown.name] for unknown in scope.moving})
        logs.append(here[Watched.LOG_JOINT].item() - evaluate(scope.log_density(), (), plain))
    assert logs[0] == pytest.approx(logs[1], abs=1e-8)

    def density(position):
        nuts.position = position
        return nuts.here()[Watched.LOG_DENSITY].item()

    start = nuts.position
    slopes = [(density(start + step) - density(start - step)) / 2e-6 for step in 1e-6 * np.eye(target.size)]
    np.testing.assert_allclose(here[Watched.GRADIENT][0], slopes, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("size", [5, 300])
def test_the_metric_whitens_a_gaussian_from_few_draws(size):
    rng = np.random.default_rng(0)
    units, common = np.exp(rng.normal(0, 3, size)), rng.normal(size=size)
    covariance = np.outer(units, units) * (np.eye(size) + 100 * np.outer(common, common) / size)
    x = rng.normal(size=(200, size)) @ np.linalg.cholesky(covariance).T
    g = -np.linalg.solve(covariance, x.T).T
    metric = fitted_metric(x, g, fitted_scales(x, g, np.ones(size), np.zeros(size, bool)), np.arange(0))
    root = metric.scales[:, None] * (np.eye(size) + metric.directions.T * metric.stretches @ metric.directions)
    assert np.linalg.cond(np.linalg.solve(root, np.linalg.solve(root, covariance).T)) < (2.3 if size < 10 else 10)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("noise", [0.05, 10.0])
@pytest.mark.parametrize("is_conjugate", [False, True])
def test_a_funnel_is_sampled_whether_the_data_is_weak_or_strong(noise, is_conjugate):
    y, grid = np.array([28, 8, -3, 7, -1, 1, 18, 12.0]) * min(1, 10 * noise), np.linspace(-8, 6, 4000)
    with ppl.Model() as model:
        scale = ppl.Gamma("tau", 0.05, rate=0.001) ** -0.5 if is_conjugate else ppl.HalfCauchy("s", scale=5.0)
        mu = ppl.Normal("mu", 0.0, sd=5.0)
        with ppl.Plate("school"):
            ppl.Normal("y", ppl.Normal("theta", mu, sd=scale), sd=noise, observed=True)
    fit, s = model.fit({"y": y}, **QUICK), np.exp(grid)
    prior = stats.gamma(0.05, scale=1000).logpdf(s**-2) - 2 * grid if is_conjugate else grid - np.log1p(s * s / 25)
    v = s * s + noise**2
    squares = y @ y / v - 25 * y.sum() ** 2 / (v * (v + 200))
    weights = special.softmax(prior - (7 * np.log(v) + np.log(v + 200) + squares) / 2)
    sd = np.sqrt(np.cov(grid, aweights=weights, ddof=0))
    assert fit[ppl.log(scale)].mean == pytest.approx(weights @ grid, abs=0.1 * sd)
    assert fit[ppl.log(scale)].sd == pytest.approx(sd, rel=0.07)
    assert fit.summary().table["ess"].min() > 1000


def test_a_regression_on_raw_years_needs_no_centring():
    year, y = np.arange(2000.0, 2012), np.array([2, 1, 4, 3, 6, 5, 9, 8, 14, 13, 21, 25])
    with ppl.Model() as model:
        a, b = ppl.Flat("a"), ppl.Flat("b")
        with ppl.Plate("n"):
            ppl.Poisson("y", ppl.exp(a + b * ppl.Data("year")), observed=True)
    fit, grid = model.fit({"year": year, "y": y}, method="gibbs"), np.linspace(0, 0.5, 2001)
    weights = special.softmax(special.log_softmax(np.outer(grid, year), axis=1) @ y)
    assert fit["b"].mean == pytest.approx(weights @ grid, abs=0.003) and fit.converged
    assert fit["b"].sd == pytest.approx(np.sqrt(np.cov(grid, aweights=weights, ddof=0)), rel=0.07)


@pytest.mark.parametrize("spelling", ["rows", "weights", "held"])
def test_selectors_are_summed_out_or_counted_or_held(spelling, force):
    counts, grid = np.array([20, 6, 5, 2]), np.linspace(0.0025, 0.9975, 200)
    with ppl.Model() as model:
        share, logit = ppl.Beta("share", 1.0, 1.0), ppl.Logistic("logit", 0.0, scale=1.0)
        with ppl.Plate("n"):
            ppl.Binomial("y", 3, ppl.Bernoulli("present", share) * ppl.sigmoid(logit), observed=True)
    force(**({"most_for_joint_move": 0} if spelling == "held" else {}))
    data = ({"y": np.arange(4)}, {"n": counts}) if spelling == "weights" else ({"y": np.arange(4).repeat(counts)}, None)
    fit = model.fit(data[0], weights=data[1], method="gibbs", draws=1200, warmup=100, chains=1)
    seen = grid[:, None, None] * stats.binom.pmf(np.arange(4), 3, grid[:, None])
    chances = seen + (1 - grid[:, None, None]) * (np.arange(4) == 0)
    weights = special.softmax(np.log(chances) @ counts)
    assert fit["share"].mean == pytest.approx(weights.sum(1) @ grid, abs=0.025)
    assert fit[ppl.sigmoid(logit)].mean == pytest.approx(weights.sum(0) @ grid, abs=0.02)
    assert fit["present"].mean[0] == pytest.approx((weights * (seen / chances)[..., 0]).sum(), abs=0.045)


def test_a_collapsed_sampler_moves_what_is_not_conjugate():
    y, grid = np.array([-2.2, -1.5, 1.9, 2.6, 2.0]), np.linspace(0.01, 5, 500)
    with ppl.Model() as model:
        k, s = ppl.Plate("k", 2), ppl.LogNormal("s", 0.0, sd=0.5)
        pi, means = ppl.Dirichlet("pi", 1.0, over=k), ppl.Data("means", [-2.0, 2.0], over=k)
        with ppl.Plate("n"):
            ppl.Normal("y", means[ppl.Categorical("z", pi)], sd=s, observed=True)
    fit = model.fit({"y": y}, method="gibbs", collapse=True, draws=600, warmup=50, chains=1)
    p, (low, high) = np.linspace(0, 1, 201)[:, None, None], (stats.norm.pdf(y, m, grid[:, None]) for m in (-2, 2))
    weights = (p * low + (1 - p) * high).prod(-1).sum(0) * stats.lognorm.pdf(grid, 0.5)
    assert fit["s"].mean == pytest.approx(np.average(grid, weights=weights), abs=0.05)


@unmixed
def test_the_seed_alone_fixes_the_draws_and_a_fit_saves(tmp_path):
    with ppl.Model() as model:
        volatility()
    data, options = {"y": model.simulate()["y"]}, {"method": "gibbs", "draws": 20, "warmup": 30}
    one, two, watched, other = (
        model.fit(data, **options, **more) for more in ({"threads": 1}, {"threads": 3}, {"callback": id}, {"seed": 1})
    )
    two.save(tmp_path / "fit.ppl")
    for same in (ppl.load(tmp_path / "fit.ppl"), watched):
        np.testing.assert_array_equal(one["h"].sample(80), same["h"].sample(80))
    assert not np.array_equal(one["h"].mean, other["h"].mean)


@pytest.mark.parametrize("x", [[1.0, 2.0], [0.0, 0.0]], ids=["separated", "unread"])
def test_an_improper_posterior_is_refused_by_name(x):
    with ppl.Model() as model:
        slope = ppl.Flat("slope")
        with ppl.Plate("n"):
            ppl.Bernoulli("y", logits=slope * ppl.Data("x"), observed=True)
    with pytest.raises(ppl.ModelError, match="posterior of 'slope' is improper"):
        model.fit({"x": x, "y": [1, 1]}, method="gibbs")


def test_a_wall_is_no_divergence():
    with ppl.Model() as model:
        top = ppl.Jeffreys("top")
        with ppl.Plate("n"):
            ppl.Uniform("u", 0.0, top, observed=True)
    fit = model.fit({"u": np.linspace(1, 30, 20)}, **QUICK)
    assert fit.converged
    assert fit["top"].interval(0.5) == pytest.approx(stats.pareto(20, scale=30).interval(0.5), abs=0.25)


@pytest.mark.parametrize(
    "support", [c.POSITIVE, c.PROPORTION, c.SIMPLEX, c.POSITIVE_DEFINITE, c.CORRELATION, c.increasing_in(c.POSITIVE)]
)
def test_the_maps_on_the_tape_are_those_of_the_distributions(support):
    axes = (Axis("member"), Axis("entry"), Axis("entry", 1))[: 1 + support.rank]
    coordinates = Unconstrained(Unknown("x", axes, support), Bindings(sizes={"member": 2, "entry": 3}))
    value, volume = coordinates.constrained(tape.Tape(), x := Vector(Op.INPUT, coordinates.size))
    machine, gaps = Machine(TapeProgram([x], [], [value, volume])), []
    for free in np.random.default_rng(0).normal(size=(2, *coordinates.shape)):
        expected = constrain(free, support)
        machine[x][:] = coordinates.of(expected)
        run(machine.whole)
        np.testing.assert_allclose(machine[value], expected.ravel(), atol=1e-12)
        gaps.append(machine[volume].item() - log_jacobian(free, expected, support).sum())
    assert gaps[0] == pytest.approx(gaps[1])


def test_a_share_that_the_prior_rules_out_stays_zero():
    with ppl.Model() as model:
        k = ppl.Plate("k", 3)
        shares = ppl.Dirichlet("shares", [0.0, 1.0, 1.0], over=k)
        ppl.Normal("y", shares @ ppl.Data("levels", [5.0, 0.0, 1.0], over=k), sd=0.3, observed=True)
    mean = model.fit({"y": 0.9}, **QUICK)["shares"].mean
    assert mean[0] == 0 and mean[2] == pytest.approx(stats.truncnorm(-3, 1 / 3, 0.9, 0.3).mean(), abs=0.015)


def test_data_that_no_value_allows_is_refused():
    with ppl.Model() as model:
        ppl.Uniform("u", 0.0, ppl.Beta("top", 2.0, 2.0), observed=True)
    with pytest.raises(ppl.DataError, match="no values of 'top' at which the data is possible"):
        model.fit({"u": 3.0}, method="gibbs")


def test_a_vector_chain_is_integrated_out_while_its_scales_move():
    steps, grid = 12, np.linspace(0.005, 4, 200)
    y = np.array([0.3, 0.1, 1.2, 1.9, np.nan, 3.9, 4.1, 6.0, 6.4, 8.8, 9.5, 11.9])
    with ppl.Model() as model:
        d, (drift, noise) = ppl.Plate("d", 2), (ppl.HalfNormal(name, scale=1.0) for name in ("drift", "noise"))
        e = ppl.Plate("e", like=d)
        a, first = ppl.Data("a", [[1.0, 1.0], [0.0, 1.0]], over=(d, e)), ppl.MvNormal.dist(0.0, covariance=1.0, over=d)
        with ppl.Plate("t"):
            x = ppl.Chain(
                "x", first, lambda p: ppl.MvNormal.dist(ppl.sum(a * p[e], over=e), covariance=drift**2, over=d)
            )
            ppl.Normal("y", x[0], sd=noise, observed=True)
    fit, seen = model.fit({"y": y}, **QUICK), ~np.isnan(y)
    level, lags = np.tri(steps), np.tril(np.subtract.outer(*[np.arange(steps)] * 2))
    start, later = (level[:, part] @ level[:, part].T + lags[:, part] @ lags[:, part].T for part in np.s_[:1, 1:])
    prior = start + grid[:, None, None, None] ** 2 * later
    covariances = prior[..., seen, :][..., seen] + grid[:, None, None] ** 2 * np.eye(seen.sum())
    solved = np.linalg.solve(covariances, y[seen])
    logs = -(solved @ y[seen] + np.linalg.slogdet(covariances)[1] + grid[:, None] ** 2 + grid**2) / 2
    weights = special.softmax(logs)
    for name, own in (("drift", weights.sum(1)), ("noise", weights.sum(0))):
        sd = np.sqrt(np.cov(grid, aweights=own, ddof=0))
        assert fit[name].mean == pytest.approx(own @ grid, abs=0.07 * sd)
        assert fit[name].sd == pytest.approx(sd, rel=0.08)
    gap = (weights * (prior[..., 4, seen] * solved).sum(-1)).sum()
    assert fit["x"].mean[4, 0] == pytest.approx(gap, abs=0.03) and fit.summary().table["ess"].min() > 2500
