import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import ppl
from ppl.examples import gmm, lda


def test_children_are_drawn_given_their_parents(normal_gamma):
    draw = normal_gamma[0].simulate(sizes={"n": 3000}, seed=3)
    assert stats.kstest(draw["x"], stats.norm(draw["mu"], draw["tau"] ** -0.5).cdf).pvalue > 0.001
    assert_array_equal(normal_gamma[0].simulate(sizes={"n": 3000}, seed=3)["x"], draw["x"])
    assert normal_gamma[0].simulate(sizes={"n": 3000}, seed=4)["mu"] != draw["mu"]


def test_selected_vectors_have_their_components_moments():
    draw = gmm.model(2, concentration=50.0).simulate(sizes={"n": 200_000, "d": 2})
    for k in range(2):
        whitened = (draw["x"][draw["z"] == k] - draw["mu"][k]) @ np.linalg.cholesky(draw["Lambda"][k])
        assert_allclose(whitened.T @ whitened / len(whitened), np.eye(2), atol=0.02)


def test_ragged_draws_can_be_fitted():
    model = lda.model(2, alpha=1.0, eta=1.0)
    draw = model.simulate(sizes={"doc": 3, "token": [20_000, 0, 5], "word": 4})
    assert [len(words) for words in draw["w"]] == [20_000, 0, 5]
    assert_allclose(np.bincount(draw["w"][0]) / 20_000, draw["theta"][0] @ draw["beta"], atol=0.015)
    assert model.fit({"w": draw["w"]}, max_sweeps=2, tol=0)["theta"].mean.shape == (3, 2)
    counts = scipy.sparse.csr_array([[3, 0, 1], [0, 2, 0]])
    assert [len(words) for words in model.simulate({"w": counts})["w"]] == [4, 2]


def test_chains_follow_their_steps_and_restart():
    with ppl.Model() as model:
        k, sequence = ppl.Plate("k", ["off", "on"]), ppl.Plate("sequence")
        moves = ppl.Data("moves", [[0.9, 0.1], [0.4, 0.6]], over=(k, k))
        with sequence, ppl.Plate("t"):
            ppl.Chain("z", ppl.Categorical.dist([1.0, 0.0], over=k), lambda z: ppl.Categorical.dist(moves[z]))
            ppl.Chain("x", ppl.Normal.dist(5.0, sd=1.0), lambda x: ppl.Normal.dist(0.5 * x, sd=2.0))
    draw = model.simulate(sizes={"sequence": 2000, "t": 6})
    on, x = draw["z"] == "on", draw["x"]
    assert not on[:, 0].any()
    assert_allclose([on[:, 1:][~on[:, :-1]].mean(), on[:, 1:][on[:, :-1]].mean()], [0.1, 0.6], atol=0.04)
    assert_allclose([x[:, 0].mean(), (x[:, 1:] - 0.5 * x[:, :-1]).std()], [5, 2], atol=0.08)


def test_what_cannot_be_drawn_is_refused(regression):
    with pytest.raises(ppl.ModelError, match="'b' has the improper prior Flat"):
        regression[0].simulate({"x": [[1.0, 2.0]]})
    with pytest.raises(ppl.DataError, match="needs 'x'"):
        regression[0].simulate(sizes={"n": 2})

    def model(init):
        with ppl.Model() as model:
            ppl.Normal("y", ppl.Param("mu", init), sd=1e-9, observed=True)
        return model

    with pytest.raises(ppl.ModelError, match="Param 'mu'.*init="):
        model(None).simulate()
    assert model(7.0).simulate() == pytest.approx({"mu": 7, "y": 7})
