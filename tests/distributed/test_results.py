import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from helpers import distributed_cases as cases
from helpers.distributed_cases import swept

import ppl
from ppl.examples import gmm, lda, mf, regression


def both(model, data):
    return swept(model, cases.cut(data)), swept(model, data)


@pytest.fixture(scope="module")
def mixtures():
    return both(gmm.model(4), {"x": cases.clusters()})


@pytest.fixture(scope="module")
def topics():
    return both(lda.model(3), cases.tokens())


def close(lazy, expected):
    assert isinstance(lazy, da.Array)
    assert lazy.shape == expected.shape
    np.testing.assert_allclose(lazy.compute(), expected, atol=1e-7)


def test_what_lies_on_the_rows_is_lazy_and_has_the_partitions_of_the_data(mixtures):
    ours, theirs = mixtures
    assert ours["z"].mean.chunks == (cases.lengths(600), (4,))
    assert (ours["z"].dims, ours["z"].family) == (theirs["z"].dims, theirs["z"].family)
    for name in ("mean", "sd", "var", "mode"):
        close(getattr(ours["z"], name), getattr(theirs["z"], name))
    close(ours["z"].coords["n"], np.arange(600))
    close(ours.coords["n"], np.arange(600))
    close(ours.predict("x").mean, theirs.predict("x").mean)
    assert "z [n: 600]" in repr(ours["z"])


def test_tables_and_intervals_have_the_labels_of_the_rows(topics):
    ours, theirs = topics
    frame = ours["theta"].to_frame().compute().reset_index(drop=True)
    pd.testing.assert_frame_equal(frame, theirs["theta"].to_frame(), check_dtype=False, atol=1e-7)
    for end, expected in zip(ours["theta"].interval(0.5), theirs["theta"].interval(0.5), strict=True):
        close(end, expected)


def test_the_path_of_each_sequence():
    ours, theirs = both(*cases.sequences())
    close(ours["z"].path, theirs["z"].path)


def test_an_expression_of_the_rows():
    with ppl.Model() as model:
        mu = ppl.Normal("mu", 0.0, sd=10.0)
        with ppl.Plate("n") as n:
            y = ppl.Normal("y", mu, sd=1.0, observed=True)
    ours, theirs = both(model, {"y": cases.clusters()[:, 0]})
    close(ours[y - mu].sd, theirs[y - mu].sd)
    with pytest.raises(ppl.DataError, match="several members of plate 'n'"):
        ours[y / n.size]


@pytest.mark.parametrize("fitted", [0, 1])
def test_new_rows_in_partitions_get_the_answers_of_rows_in_memory(mixtures, fitted):
    fit, x = mixtures[fitted], cases.clusters(200, seed=1)
    rows, lazy = {"x": x}, {"x": cases.array(x)}
    close(fit.predict("z", lazy).mean, mixtures[1].predict("z", rows).mean)
    close(fit.log_predictive(lazy), mixtures[1].log_predictive(rows))
    ours, theirs = fit.infer(lazy), mixtures[1].infer(rows)
    assert ours.elbo == pytest.approx(theirs.elbo, rel=1e-9)
    close(ours["z"].mean, theirs["z"].mean)
    np.testing.assert_allclose(ours["mu"].mean, theirs["mu"].mean, atol=1e-9)
    with pytest.raises(ppl.DataError, match="the fit that it came from"):
        ours.summary()


def test_new_documents(topics):
    ours, theirs = topics
    frame = cases.tokens().head(500)
    close(ours.infer(cases.table(frame))["theta"].mean, theirs.infer(frame)["theta"].mean)
    with pytest.raises(ppl.DataError, match="rows of doc 'd0..' lie in several partitions"):
        ours.infer(cases.table(frame.sample(frac=1, random_state=0)))


def test_predictions_go_beside_the_table_and_may_be_of_unseen_users():
    frame = cases.ratings()
    fit = swept(mf.model(2), cases.table(frame[frame["user"] != "u1"]))
    lazy, expected = cases.table(frame), fit.predict("rating", frame)
    prediction = fit.predict("rating", lazy)
    np.testing.assert_allclose(lazy.assign(guess=prediction.mean).compute()["guess"], expected.mean)
    close(prediction.sd, expected.sd)
    with pytest.raises(ppl.DataError, match="new members of plate 'user', which its partitions share"):
        fit.infer(lazy)


@pytest.mark.parametrize("data", [True, False])
def test_a_saved_fit_has_what_is_shared(mixtures, tmp_path, data):
    ours, theirs = mixtures
    ours.save(tmp_path / "fit", data=data)
    rows = {"x": cases.clusters(20, seed=2)}
    for loaded in (ppl.load(tmp_path / "fit"), pickle.loads(pickle.dumps(ours))):
        assert loaded.elbo == ours.elbo
        np.testing.assert_allclose(loaded.log_predictive(rows), theirs.log_predictive(rows))


def test_the_summary_is_that_of_the_fit_in_memory(mixtures, topics):
    for ours, theirs in (mixtures, topics):
        shared = theirs.summary().table.query("variable not in ['theta', 'z']")
        pd.testing.assert_frame_equal(ours.summary().table, shared, atol=1e-7)


def test_exact_fits_are_compared_by_their_evidence():
    frame = regression.data()
    ours = regression.model().fit(cases.table(frame))
    assert ours.exact
    assert ours.elbo == pytest.approx(regression.model().fit(frame).elbo, rel=1e-12)


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.waic(),
        lambda fit: fit.sample(2),
        lambda fit: fit.linear_response(),
        lambda fit: fit.update({"x": cases.array(cases.clusters())}),
        lambda fit: fit["z"].sample(2),
        lambda fit: fit["z"].params,
        lambda fit: fit.plot("z"),
    ],
)
def test_what_needs_all_the_rows_is_refused(mixtures, ask):
    with pytest.raises(ppl.DataError, match="Dask"):
        ask(mixtures[0])
