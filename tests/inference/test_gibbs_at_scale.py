"""The paths that a sampler takes only for many copies."""

import itertools

import numpy as np
import pytest
from scipy import special

import ppl
from ppl.examples import communities
from ppl.inference.draws.mixing import complaint
from ppl.inference.mcmc import turns
from ppl.numerics.kernels import normals

pytestmark = pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")


def test_many_small_gaussians_are_drawn_from_their_conditionals(monkeypatch):
    groups, rows, rng, batches = 150, 600, np.random.default_rng(0), []
    monkeypatch.setattr(normals, "draw_batch", lambda *a, draw=normals.draw_batch: batches.append(draw(*a)))
    with ppl.Model() as model:
        group, d = ppl.Plate("group", groups), ppl.Plate("d", 2)
        with group:
            a = ppl.Normal("a", 1.0, precision=2.0)
            with d:
                w = ppl.Normal("w", 0.0, precision=0.5)
        with ppl.Plate("n"):
            g = ppl.Index("g", group)
            ppl.Normal("y", a[g] + w[g] @ ppl.Data("x", over=d), precision=3.0, observed=True)
    data = {"g": np.arange(rows) % groups, "x": rng.normal(1, 1, (rows, 2)), "y": rng.normal(size=rows)}
    fit = model.fit(data, method="gibbs", draws=400, warmup=0, chains=1)
    assert len(batches) >= 400

    design = np.column_stack([np.ones(rows), data["x"]]).reshape(-1, groups, 3).swapaxes(0, 1)
    precision = np.diag([2, 0.5, 0.5]) + 3 * design.swapaxes(1, 2) @ design
    pull = [2, 0, 0] + 3 * np.einsum("gni,ng->gi", design, data["y"].reshape(-1, groups))
    drawn = fit.sample(400)
    deviations = np.dstack([drawn["a"], drawn["w"]]) - np.linalg.solve(precision, pull[..., None])[..., 0]
    white = np.einsum("gij,sgi->sgj", np.linalg.cholesky(precision), deviations)
    assert np.abs(white.mean(0)).max() < 4.5 / np.sqrt(400)
    assert np.cov(white.reshape(-1, 3).T) == pytest.approx(np.eye(3), abs=0.025)


def test_coupled_selectors_read_only_their_own_rows_and_match_enumeration(monkeypatch):
    i, j = np.array([0, 0, 1, 1, 2, 3, 3, 4]), np.array([1, 2, 2, 3, 0, 4, 1, 4])
    edge, found = np.array([1, 1, 1, 0, 1, 1, 0, 1]), []
    monkeypatch.setattr(turns, "_rows_by_colour", lambda *a, f=turns._rows_by_colour: found.append(f(*a)) or found[-1])
    fit = communities.model(2).fit({"i": i, "j": j, "edge": edge}, method="gibbs", draws=700, warmup=20, chains=1)
    assert found and max(map(len, found[0])) < len(edge)

    states, logs = np.array(list(itertools.product(range(2), repeat=5))), []
    for z in states:
        on, off = (np.bincount(2 * z[i] + z[j], weights, 4) for weights in (edge, 1 - edge))
        logs.append(special.betaln(5 + z.sum(), 10 - z.sum()) + special.betaln(1 + on, 1 + off).sum())
    together = np.tensordot(special.softmax(logs), states[:, :, None] == states[:, None], 1)
    z = fit["z"].sample(700)
    assert (z[:, :, None] == z[:, None]).mean(0) == pytest.approx(together, abs=0.07)
    assert np.abs(together - 0.5)[np.triu_indices(5, 1)].max() > 0.1


@pytest.mark.parametrize("most_bytes", [2**29, 2**18])
@pytest.mark.parametrize("is_stuck", [False, True])
def test_every_entry_is_checked_for_mixing(is_stuck, most_bytes, force):
    force(most_draw_bytes=most_bytes)
    with ppl.Model() as model, ppl.Plate("group"):
        x = ppl.Normal("x", 0.0, sd=1.0)
        ppl.Normal("y", x, sd=1.0, observed=True)
    fit = model.fit({"y": np.zeros(200)}, method="gibbs", draws=300, warmup=0)
    sample = fit.solution.sample
    assert bool(sample.thinned) is (most_bytes < 2**29) and 57 not in sample.arrays["traced x"]
    draws = sample.arrays["draws x"].copy()
    draws[:, :2, 57] += 20 * is_stuck
    message = complaint(sample.having(**{**sample.arrays, "draws x": draws}), fit.solution.problem.analysis)
    assert fit.converged and (message is not None) is is_stuck
