"""Graph questions against oracles that use no graph algorithm: matrix powers, and Gaussian conditioning."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

import ppl
from ppl.graph.dependence import connected

NAMES = "abcdef"


def gaussian_network(seed):
    """A random linear Gaussian model, its matrix of weights and its covariance."""
    rng = np.random.default_rng(seed)
    weights = np.tril(rng.uniform(0.5, 1.5, (6, 6)) * (rng.random((6, 6)) < 0.35), -1)
    with ppl.Model() as model:
        nodes = []
        for name, row in zip(NAMES, weights, strict=True):
            nodes.append(ppl.Normal(name, sum(w * x for w, x in zip(row, nodes, strict=False) if w), sd=1.0))
    root = np.linalg.inv(np.eye(6) - weights)
    return model, weights, root @ root.T


@pytest.mark.parametrize("seed", range(8))
def test_a_gaussian_network_has_its_independences_in_its_covariance(seed):
    model, weights, covariance = gaussian_network(seed)
    paths, precision = np.linalg.matrix_power(np.eye(6) + weights, 6), np.linalg.inv(covariance)
    for i, name in enumerate(NAMES):
        assert model.markov_blanket(name) == {NAMES[j] for j in np.flatnonzero(abs(precision[i]) > 1e-9)} - {name}
        assert model.graph.ancestry([name]) == {NAMES[j] for j in np.flatnonzero(paths[i])}
    for i, j, *given in itertools.chain(*(itertools.permutations(range(6), size) for size in (2, 3, 4))):
        partial = np.linalg.inv(covariance[np.ix_([i, j, *given], [i, j, *given])])[0, 1]
        assert model.d_separated(NAMES[i], NAMES[j], given=[NAMES[k] for k in given]) == (abs(partial) < 1e-9)


def test_data_is_constant_and_a_deterministic_is_looked_through():
    with ppl.Model() as model:
        x, w = ppl.Data("x"), ppl.Normal("w", 0.0, sd=1.0)
        mean = ppl.Deterministic("mean", w * x)
        for name in "yz":
            ppl.Normal(name, mean, sd=1.0, observed=True)
        ppl.MvNormal("v", x, precision=[1.0, 2.0], over=ppl.Plate("d"))
    assert model.markov_blanket("w") == {"x", "y", "z"} and model.markov_blanket("v") == {"x"}
    assert model.d_separated("v", ["w", "y"]) and not model.d_separated("v", "x")
    assert model.d_separated("y", "z", given="w") and model.d_separated("y", "z", given="mean")
    assert model.d_separated("y", "mean", given="w") and not model.d_separated("y", "z")
    for ask, message in (
        (lambda: model.markov_blanket("mean"), "Deterministic"),
        (lambda: model.markov_blanket("ww"), "Did you mean 'w'"),
        (lambda: model.d_separated("y", "z", given="y"), "twice"),
    ):
        with pytest.raises(ppl.ModelError, match=message):
            ask()


@pytest.mark.parametrize("seed", range(10))
def test_components_are_those_of_a_matrix_power(seed):
    incidence = np.random.default_rng(seed).random((6, 9)) < 0.2
    reach = np.linalg.matrix_power(incidence.T @ incidence, 9)
    expected = sorted({tuple(np.flatnonzero(row).tolist()) for row in reach} - {()})
    assert connected(np.flatnonzero(link).tolist() for link in incidence) == expected


def test_a_plain_fit_does_not_import_networkx():
    script = (
        "import sys; from ppl.examples import gmm; gmm.model(2).fit({'x': [[0.], [1.], [5.]]}); print(*sys.modules)"
    )
    assert "networkx" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_a_variable_is_read_from_its_model_by_name():
    with ppl.Model() as model, ppl.Plate("g", ["a", "b"]):
        ppl.Normal("y", ppl.Normal("mu", 0.0, sd=1.0), sd=1.0, observed=True)
    contrast = model.fit({"y": [1.0, 5.0]})[model["mu"]["b"] - model["mu"]["a"]]
    assert (contrast.mean, contrast.var) == pytest.approx((2.0, 1.0))
    assert "mu" in model and "m" not in model
    with pytest.raises(ppl.ModelError, match="Did you mean 'mu'"):
        model["m"]
