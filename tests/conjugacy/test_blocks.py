"""Which blocks are found, and that joint ones are exact: against dense algebra, enumeration and calibration."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import ppl


def blocks(model, data=None, **options):
    return {frozenset(block.variables) for block in model.derive(data, **options).blocks}


def crossed(sd=lambda name: 1.0):
    with ppl.Model() as model:
        mu, w, groups, effects = ppl.Normal("mu", 0.0, sd=1.0), ppl.Normal("w", 0.0, sd=1.0), {}, {}
        for name in "ab":
            spread = sd(name)
            with ppl.Plate(name) as groups[name]:
                effects[name] = ppl.Normal(f"u_{name}", 0.0, sd=spread)
        noise = sd("y")
        with ppl.Plate("n"):
            random = sum(effects[name][ppl.Index(name, groups[name])] for name in "ab")
            ppl.Normal("y", mu + w * ppl.Data("x") + random, sd=noise, observed=True)
    return model


def crossed_data(rng, sizes=(60, 7), rows=400):
    a, b = (np.resize(rng.permutation(size), rows) for size in sizes)
    x = rng.normal(size=rows)
    design = np.column_stack([np.ones(rows), x, np.eye(sizes[0])[a], np.eye(sizes[1])[b]])
    truth = rng.normal(size=design.shape[1])
    return {"a": a, "b": b, "x": x, "y": design @ truth + rng.normal(size=rows)}, design, truth


def test_crossed_effects_are_one_exact_block():
    data, design, _ = crossed_data(np.random.default_rng(0))
    fit = crossed().fit(data)
    covariance = np.linalg.inv(np.eye(design.shape[1]) + design.T @ design)
    names = ("mu", "w", "u_a", "u_b")
    assert fit.exact and fit.derivation.blocks[0].eliminated.plate == "a"
    assert_allclose(np.hstack([fit[name].mean for name in names]), covariance @ design.T @ data["y"], atol=1e-10)
    assert_allclose(np.hstack([fit[name].var for name in names]), covariance.diagonal(), rtol=1e-9)
    assert_allclose(fit["u_a"].cov, covariance[2:62, 2:62], atol=1e-12)
    assert fit.elbo == pytest.approx(stats.multivariate_normal(cov=np.eye(400) + design @ design.T).logpdf(data["y"]))


def test_past_the_cap_the_largest_plates_part_and_the_summary_says_so(force):
    force(most_block_bytes=2e5)
    data, _, _ = crossed_data(np.random.default_rng(0), (300, 200), 2000)
    fit = crossed().fit(data, refine=False)
    found = {frozenset(block.variables) for block in fit.derivation.blocks}
    assert found in ({frozenset({"mu", "w", f"u_{a}"}), frozenset({f"u_{b}"})} for a, b in ("ab", "ba"))
    assert not fit.exact and "GB" in str(fit.summary())


def test_blocks_can_be_forced_and_split():
    data, _, _ = crossed_data(np.random.default_rng(0))
    model = crossed()
    assert frozenset(["mu"]) in blocks(model, blocks=[["mu"]])
    joint, split = model.fit(data), model.fit(data, blocks=[["mu"], ["w"], ["u_a"], ["u_b"]])
    assert split["mu"].sd == pytest.approx(401**-0.5) and joint["mu"].sd > 5 * split["mu"].sd
    assert split["mu"].mean == pytest.approx(joint["mu"].mean, abs=1e-2) and split.elbo < joint.elbo


def coverage(posterior, truth):
    low, high = posterior.interval(0.95)
    return np.ravel((low <= truth) & (truth <= high))


def test_regression_intervals_are_calibrated():
    rng, sets = np.random.default_rng(1), 800
    with ppl.Model() as model:
        d = ppl.Plate("d")
        with ppl.Plate("set"):
            tau = ppl.Gamma("tau", 3.0, rate=3.0)
            with d:
                w = ppl.Normal("w", 0.0, sd=2.0)
            with ppl.Plate("n"):
                ppl.Normal("y", ppl.Data("x", over=d) @ w, precision=tau, observed=True)
    x = rng.normal(size=(sets, 30, 3)) + rng.normal(size=(sets, 30, 1)) + 1
    w, sd = rng.normal(0, 2, (sets, 3)), rng.gamma(3, 1 / 3, (sets, 1)) ** -0.5
    fit = model.fit({"x": x, "y": np.einsum("snd,sd->sn", x, w) + sd * rng.normal(size=(sets, 30))})
    assert 0.93 <= coverage(fit["w"], w).mean() <= 0.97


def test_mixed_model_intervals_are_calibrated():
    rng, covered = np.random.default_rng(2), {"fixed": [], "random": []}
    model = crossed(lambda name: ppl.Gamma(f"precision_{name}", 3.0, rate=3.0) ** -0.5)
    for _ in range(150):
        data, design, truth = crossed_data(rng, (40, 30), 300)
        truth *= np.repeat([1, *rng.gamma(3, 1 / 3, 2) ** -0.5], [2, 40, 30])
        fit = model.fit(
            data | {"y": design @ truth + rng.gamma(3, 1 / 3) ** -0.5 * rng.normal(size=300)}, tol=1e-3, refine=False
        )
        covered["fixed"] += [*coverage(fit["mu"], truth[0]), *coverage(fit["w"], truth[1])]
        covered["random"] += [*coverage(fit["u_a"], truth[2:42]), *coverage(fit["u_b"], truth[42:])]
    assert all(0.93 <= np.mean(hits) <= 0.97 for hits in covered.values())


def test_a_network_is_solved_by_elimination_not_by_its_whole_table():
    tables = np.random.default_rng(3).dirichlet([1, 1, 1], (40, 3))
    with ppl.Model() as model:
        k = ppl.Plate("k", 3)
        state = ppl.Categorical("z0", [0.2, 0.3, 0.5], over=k)
        for step, table in enumerate(tables, 1):
            state = ppl.Categorical(f"z{step}", ppl.Data(f"A{step}", table, over=(k, k))[state], observed=step == 40)
    fit = model.fit({"z40": 1})
    joint = np.array([0.2, 0.3, 0.5]) * np.linalg.multi_dot(list(tables))[:, 1]
    assert fit.exact and fit.elbo == pytest.approx(np.log(joint.sum()))
    assert_allclose(fit["z0"].mean, joint / joint.sum())


def change_point(noise):
    with ppl.Model() as model:
        n, tau = ppl.Plate("n"), noise()
        early, late = (ppl.Normal(name, 0.0, precision=0.1 * tau) for name in ("early", "late"))
        when = ppl.Categorical("when", 1 / n.size, over=n)
        with n:
            t = ppl.Data("t")
            ppl.Normal("y", ppl.where(t >= t[when], late, early), precision=tau, observed=True)
    return model


@pytest.mark.parametrize("is_noise_known", [True, False])
def test_a_change_point_is_joint_with_its_levels(is_noise_known):
    y, t = np.array([0.1, -0.4, 0.6, 2.2, 1.1, 1.8, 2.5]), np.arange(7)
    fit = change_point(lambda: 1.0 if is_noise_known else ppl.Gamma("tau", 2.0, rate=2.0)).fit({"y": y, "t": t})
    covariances = [np.eye(7) + 10 * np.equal.outer(t >= when, t >= when) for when in t]
    laws = [
        stats.multivariate_normal(cov=c) if is_noise_known else stats.multivariate_t(shape=c, df=4) for c in covariances
    ]
    logs = np.array([law.logpdf(y) for law in laws]) - np.log(7)
    assert fit.exact and fit.elbo == pytest.approx(special.logsumexp(logs))
    assert_allclose(fit["when"].mean, special.softmax(logs), atol=1e-10)
    assert fit["late"].mean == pytest.approx(special.softmax(logs) @ [y[when:].sum() / (7.1 - when) for when in t])


def test_a_selector_is_joint_with_the_latent_that_it_gates():
    y = np.array([-2.5, 0.3, 1.0, 4.0])
    with ppl.Model() as model:
        k = ppl.Plate("k", 2)
        centre, sd = ppl.Data("centre", [-1.0, 2.0], over=k), ppl.Data("sd", [1.0, 0.5], over=k)
        with ppl.Plate("n"):
            z = ppl.Categorical("z", [0.4, 0.6], over=k)
            ppl.Normal("y", ppl.Normal("x", centre[z], sd=sd[z]), sd=1.0, observed=True)
    fit, variance = model.fit({"y": y}), np.array([1.0, 0.25])
    joint = [0.4, 0.6] * stats.norm.pdf(y[:, None], [-1, 2], np.sqrt(1 + variance))
    shares, means = joint / joint.sum(1, keepdims=True), (y[:, None] * variance + [-1, 2]) / (1 + variance)
    assert fit.exact and fit.elbo == pytest.approx(np.log(joint.sum(1)).sum())
    assert_allclose(fit["x"].mean, (shares * means).sum(1))
    assert_allclose(fit["x"].var, (shares * (means**2 + variance / (1 + variance))).sum(1) - fit["x"].mean ** 2)


def block_model(states):
    with ppl.Model() as model:
        node, k = ppl.Plate("node"), ppl.Plate("k", states)
        with k, ppl.Plate("l", like=k):
            p = ppl.Beta("p", 1.0, 1.0)
        with node:
            z = ppl.Categorical("z", 1 / states, over=k)
        with ppl.Plate("pair"):
            ppl.Bernoulli("edge", p[z[ppl.Index("i", node)], z[ppl.Index("j", node)]], observed=True)
    return model


def test_a_block_model_finds_its_communities_and_its_bound_never_falls():
    rng = np.random.default_rng(4)
    truth, (i, j) = rng.integers(3, size=120), np.nonzero(~np.eye(120, dtype=bool))
    fit = block_model(3).fit({"i": i, "j": j, "edge": rng.random(len(i)) < np.where(truth[i] == truth[j], 0.3, 0.08)})
    found = fit["z"].mode
    assert np.mean(np.equal.outer(found, found) == np.equal.outer(truth, truth)) > 0.99
    assert np.diff(fit.history).min() >= -1e-8 and not fit.exact


def test_the_bound_of_a_block_model_with_loops_is_that_of_enumeration():
    i, j, edge = np.array([0, 0, 1, 2, 2, 3]), np.array([1, 0, 2, 2, 3, 0]), np.array([1, 1, 0, 1, 1, 0])
    fit = block_model(2).fit({"i": i, "j": j, "edge": edge}, refine=False)
    r, a, b = fit["z"].mean, fit["p"].params["a"], fit["p"].params["b"]
    logs = special.digamma([b, a]) - special.digamma(a + b)
    states = np.array(list(product(range(2), repeat=4)))
    energy = r[np.arange(4), states].prod(1) @ logs[edge, states[:, i], states[:, j]].sum(1)
    assert fit.elbo == pytest.approx(
        energy + 4 * np.log(0.5) + special.entr(r).sum() + stats.beta(a, b).entropy().sum()
    )


def test_strongly_coupled_copies_take_shorter_steps():
    rng = np.random.default_rng(5)
    x, y = rng.normal(size=(50, 1)) + 0.3 * rng.normal(size=(50, 6)), rng.normal(size=50)
    with ppl.Model() as model:
        with ppl.Plate("d") as d:
            w = ppl.Normal("w", 0.0, sd=1.0)
        with ppl.Plate("n"):
            ppl.Normal("y", ppl.Data("x", over=d) @ w, sd=1.0, observed=True)
    fit, precision = model.fit({"x": x, "y": y}, independent={"w": ["d"]}), np.eye(6) + x.T @ x
    assert fit.converged and np.diff(fit.history).min() >= -1e-10
    assert_allclose(fit["w"].mean, np.linalg.solve(precision, x.T @ y), atol=1e-3)
    assert_allclose(fit["w"].var, 1 / precision.diagonal())


def test_weights_are_refused_where_a_member_is_referred_to():
    data, _, _ = crossed_data(np.random.default_rng(0))
    with pytest.raises(ppl.DataError, match="'b' cannot take `weights=`"):
        crossed().fit(data, weights={"b": np.arange(1, 8)})
