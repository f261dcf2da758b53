"""New data, data for a simulation, and starting values."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import ppl
from ppl.data.bind import bind, bind_known, bind_new, bind_value, require_known


def test_new_rows_keep_known_groups_and_append_unseen_ones(grouped):
    graph = grouped()
    fitted = bind(graph, {"g": ["m", "k", "m"], "y": [1, 2, 3]})
    for new in (None, (), "row"):
        dataset, kept = bind_new(graph, pl.DataFrame({"g": ["z", "m", "a", "k"], "y": [0] * 4}), fitted, new=new)
        assert list(dataset.labels["group"]) == ["k", "m", "a", "z"]
        assert dataset.values["g"].tolist() == [3, 1, 2, 0]
        assert kept == {"group": 2, "row": 0}
    dataset, kept = bind_new(graph, {"g": ["m"], "y": [0]}, fitted, new=["group"])
    assert list(dataset.labels["group"]) == ["m"] and kept == {"group": 0, "row": 0}
    assert list(fitted.labels["group"]) == ["k", "m"]


def test_a_label_of_another_type_is_no_newcomer(grouped):
    fitted = bind(grouped(), {"g": [7, 8], "y": [1, 2]})
    assert bind_new(grouped(), {"g": ["8"]}, fitted)[0].values["g"].tolist() == [1]
    assert list(bind_new(grouped(), {"g": ["guest"]}, fitted)[0].labels["group"]) == [7, 8, "guest"]


def test_known_values_are_remembered_and_extended(grouped):
    graph = grouped(level=True)
    fitted = bind(graph, {"level": {"a": 1, "b": 2}, "g": ["a", "b"], "y": [1, 2]})
    assert bind_new(graph, {"g": ["b"]}, fitted)[0].values["level"].tolist() == [1, 2]
    assert bind_new(graph, {"g": ["c"], "level": {"c": 3}}, fitted)[0].values["level"].tolist() == [1, 2, 3]
    with pytest.raises(ppl.DataError, match="needs 'level' for the new members"):
        bind_new(graph, {"g": ["c"]}, fitted)
    with pytest.raises(ppl.DataError, match="'level' has no value at 'd'"):
        bind_new(graph, {"g": ["c", "d"], "level": {"c": 3}}, fitted)


@pytest.mark.parametrize("columns", [None, 2, ["a", "b"]])
def test_columns_are_found_by_the_fits_labels(regression, columns):
    graph = regression(rows=2, columns=columns)
    fitted = bind(graph, {"x": pd.DataFrame({"a": [1, 2], "b": [3, 4]}), "y": [0, 0]})
    table = pd.DataFrame({"b": [6], "a": [5]})
    for data in (table, table.assign(y="secret"), {"x": table, "y": ["secret"]}, {"x": [[5, 6]]}):
        dataset, kept = bind_new(graph, data, fitted, ignore=["y"])
        assert {name: value.tolist() for name, value in dataset.values.items()} == {"x": [[5, 6]]}
        assert kept == {"n": 0, "d": 2}


def test_closed_plates_gain_no_members(regression, documents):
    fitted = bind(documents(), {"w": [["a", "b"]]})
    with pytest.raises(ppl.DataError, match="'c', which the fit has not seen. Plate 'word'"):
        bind_new(documents(), {"w": [["a", "c"]]}, fitted)
    with pytest.raises(ppl.DataError, match="3 entries along plate 'word'"):
        bind_new(documents(), {"w": sparse.eye_array(3)}, fitted)
    with ppl.Model() as model:
        group = ppl.Plate("group")
        with group:
            mean = ppl.Param("mean")
        with ppl.Plate("row"):
            ppl.Normal("y", mean[ppl.Index("g", group)], sd=1.0, observed=True)
    with pytest.raises(ppl.DataError, match="Param 'mean'"):
        bind_new(model.graph, {"g": [2]}, bind(model.graph, {"g": [1], "y": [0]}))


def test_the_same_members(exposure):
    fitted = bind(exposure, pd.DataFrame({"t": [1, 2], "x": [3, 4]}, index=["p", "q"]), weights={"pump": [2, 3]})
    dataset, kept = bind_new(exposure, {"x": {"q": 9}}, fitted, new=())
    assert kept == {"pump": 2} and dataset.seen["x"].tolist() == [False, True]
    assert dataset.values["t"].tolist() == [1, 2] and dataset.weights["pump"].tolist() == [2, 3]
    for data in ({"t": [5, 6]}, pl.DataFrame({"pump": ["q", "p"], "t": [6, 5]})):
        assert bind_new(exposure, data, fitted, new=())[0].values["t"].tolist() == [5, 6]
    assert set(bind_new(exposure, None, fitted)[0].values) == {"t"}
    assert not bind_new(exposure, {"t": [5, 6]}, fitted)[0].weights
    with pytest.raises(ppl.DataError, match="3 entries"):
        bind_new(exposure, {"t": [5, 6, 7]}, fitted, new=())


def test_held_out_cells_of_a_matrix(matrix):
    fitted = bind(matrix(), {"r": pd.DataFrame([[1, 2], [3, 4]], ["a", "b"], ["i", "j"])})
    cells = pd.DataFrame({"user": ["b", "c"], "item": ["j", "j"], "r": [7, 8]})
    dataset, kept = bind_new(matrix(), cells, fitted, new=())
    assert kept == {"user": 2, "item": 2}
    assert (dataset.values["r"] * dataset.seen["r"]).tolist() == [[0, 0], [0, 7], [0, 8]]
    dataset, kept = bind_new(matrix(), cells.drop(columns="r"), fitted, ignore=["r"])
    assert list(dataset.labels["user"]) == ["b", "c"] and kept == {"user": 0, "item": 2}


def test_ragged_rows_follow_their_parents(documents):
    graph = documents()
    fitted = bind(graph, {"w": [["a", "b"], ["c"]], "year": [1, 2]})
    dataset, kept = bind_new(graph, {"w": [["c", "c", "b"]]}, fitted, ignore=["year"])
    assert dataset.values["w"].tolist() == [2, 2, 1] and kept == {"k": 2, "word": 3, "doc": 0, "token": 0}
    assert bind_new(graph, {"w": [["c", "c"], ["a"]]}, fitted, new=())[1] == {"k": 2, "word": 3, "doc": 2, "token": 3}
    dataset, kept = bind_new(graph, {"w": [[], ["a"]]}, fitted, new=())
    assert dataset.parents["token"].tolist() == [1] and (kept["doc"], kept["token"]) == (2, 0)
    dataset, _ = bind_new(graph, pl.DataFrame({"doc": ["y", "x", "y"]}), fitted, ignore=["w"])
    assert dataset.parents["token"].tolist() == [1, 0, 1] and not dataset.values


def test_a_plate_that_a_latent_ranges_over_is_not_new():
    with ppl.Model() as model:
        n = ppl.Plate("n")
        when = ppl.Categorical("when", 1 / n.size, over=n)
        with n:
            t = ppl.Data("t")
            ppl.Normal("y", t >= t[when], sd=1.0, observed=True)
    fitted = bind(model.graph, {"t": [1, 2], "y": [0, 1]})
    assert bind_new(model.graph, {"y": [1, 1]}, fitted)[1] == {"n": 2}


def test_declared_values_on_new_rows():
    with ppl.Model() as model, ppl.Plate("n"):
        ppl.Normal("y", ppl.Data("m", [1, 2]), sd=ppl.Data("s", 3), observed=True)
    fitted = bind(model.graph, {"y": [0, 0], "s": [4, 5]})
    dataset, _ = bind_new(model.graph, pd.DataFrame({"m": [7, 8, 9]}), fitted)
    assert (dataset.values["m"].tolist(), dataset.values["s"].tolist()) == ([7, 8, 9], [3, 3, 3])
    assert bind_new(model.graph, None, fitted)[0].values["s"].tolist() == [4, 5]
    with pytest.raises(ppl.DataError, match="needs 'm'"):
        bind_new(model.graph, {"y": [0, 0]}, fitted)


def test_sizes_stand_in_for_data(documents):
    dataset = bind_known(documents(), None, {"word": 5, "doc": 2, "token": 3})
    assert dataset.sizes == {"k": 2, "word": 5, "doc": 2, "token": 6}
    assert dataset.parents["token"].tolist() == [0, 0, 0, 1, 1, 1]
    assert bind_known(documents(), None, {"word": 5, "token": [1, 0, 2]}).parents["token"].tolist() == [0, 2, 2]


@pytest.mark.parametrize(
    "sizes, message",
    [
        ({"k": 3}, "3 entries along plate 'k'"),
        ({"word": 0}, "positive integer"),
        ({"word": 2.5}, "positive integer"),
        ({"token": [1, 2, 3]}, "3 entries along plate 'doc'"),
        ({"token": [1, -1]}, "not negative"),
        ({"words": 2}, "Did you mean 'word'"),
    ],
)
def test_bad_sizes(documents, sizes, message):
    with pytest.raises(ppl.DataError, match=message):
        bind_known(documents(), None, {"word": 5, "doc": 2, "token": 3} | sizes)


def test_known_data_may_be_partial(exposure):
    require_known(exposure, bind_known(exposure, {"t": [1, 2]}))
    with pytest.raises(ppl.DataError, match="needs 't'"):
        require_known(exposure, bind_known(exposure, None, {"pump": 2}))


@pytest.fixture
def start():
    with ppl.Model() as model:
        k, d = ppl.Plate("k", ["p", "q"]), ppl.Plate("d")
        spread = ppl.Param("spread", over=(d, d))
        weights = ppl.Dirichlet("weights", 1.0, over=k)
        with k:
            mu = ppl.MvNormal("mu", 0.0, covariance=spread)
        with ppl.Plate("n"):
            ppl.MvNormal("x", mu[ppl.Categorical("z", weights)], precision=ppl.Param("tau"), observed=True)
    dataset = bind(model.graph, {"x": pd.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]})})
    return lambda name, value: bind_value(model.graph, name, value, dataset).tolist()


def test_starting_values(start):
    assert start("mu", 1) == [[1, 1], [1, 1]]
    assert start("mu", [1, 2]) == [[1, 2], [1, 2]]
    assert start("mu", pd.DataFrame({"b": [4, 2], "a": [3, 1]}, ["q", "p"])) == [[1, 2], [3, 4]]
    assert start("spread", 2) == [[2, 0], [0, 2]]
    assert start("weights", {"q": 0.75, "p": 0.25}) == [0.25, 0.75]
    assert start("z", ["q", "p", "q"]) == [1, 0, 1]


@pytest.mark.parametrize(
    "name, value, message",
    [
        ("weights", [0.5, 0.6], "sum to 1"),
        ("weights", {"p": 1.0}, "no value at 'q'"),
        ("z", ["p", "r", "p"], "'r', which is no member"),
        ("mu", np.ones((3, 2)), "3 entries"),
        ("tau", -1, "`precision` of MvNormal 'x'"),
        ("spread", [[1, 2], [2, 1]], "positive definite"),
        ("x", 0, "takes no start"),
    ],
)
def test_bad_starting_values(start, name, value, message):
    with pytest.raises(ppl.DataError, match=message):
        start(name, value)


@pytest.mark.parametrize("order", [sorted, list, lambda labels: [*labels, 7]])
def test_a_few_labels_are_found_among_many_in_any_order(grouped, order):
    labels = order([f"g{number}" for number in np.random.default_rng(0).permutation(200)])
    graph = grouped(labels)
    fitted = bind(graph, {"g": labels, "y": np.zeros(len(labels))})
    for wanted in (["g150", "g3"], ["g3", "g"]):
        assert bind_new(graph, {"g": wanted}, fitted)[0].values["g"].tolist() == list(map([*labels, "g"].index, wanted))


def test_a_gap_in_new_data_is_not_filled_from_the_fit(exposure):
    with pytest.raises(ppl.DataError, match="'t' has no value at row 1"):
        bind_new(exposure, {"t": [1, None]}, bind(exposure, {"t": [1, 2], "x": [0, 0]}), new=())
