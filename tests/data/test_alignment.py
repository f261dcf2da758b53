"""Which members a plate has, and how data is lined up with them."""

import numpy as np
import pandas as pd
import pytest

import ppl
from ppl.data.bind import bind

FRAME = pd.DataFrame({"t": [1.0, 2.0, 3.0, 4.0], "x": [10, 20, 30, 40]})


def pairs(dataset):
    return list(zip(dataset.values["t"], dataset.values["x"], strict=True))


def test_labelled_series_align_to_the_first(exposure):
    dataset = bind(exposure, {"t": pd.Series([1, 2], ["q", "p"]), "x": pd.Series([20, 10], ["p", "q"])})
    assert list(dataset.labels["pump"]) == ["q", "p"]
    assert pairs(dataset) == [(1, 10), (2, 20)]


@pytest.mark.parametrize(
    "index, message",
    [(["p", "r"], "label 'r'"), (["p"], "nothing for 'q'"), (["p", "p"], "twice"), ([5, 3], "label 5")],
)
def test_labels_that_differ_are_refused(exposure, index, message):
    with pytest.raises(ppl.DataError, match=message):
        bind(exposure, {"t": pd.Series([1, 2], ["q", "p"]), "x": pd.Series(1, index)})


def test_a_filtered_table_keeps_its_order_and_its_row_numbers(exposure):
    rows = FRAME.iloc[[3, 0, 2]]
    for data in (rows, {"t": rows["t"], "x": rows["x"].sort_index()}, {"t": rows["t"], "x": pd.Series([40, 10, 30])}):
        dataset = bind(exposure, data)
        assert list(dataset.labels["pump"]) == [3, 0, 2]
        assert pairs(dataset) == [(4, 40), (1, 10), (3, 30)]


def test_a_shuffled_index_beside_a_default_one_aligns_aloud(exposure):
    for data in ({"t": FRAME["t"][::-1], "x": FRAME["x"]}, {"t": FRAME["t"], "x": FRAME["x"][::-1]}):
        with pytest.warns(UserWarning, match="different orders"):
            assert pairs(bind(exposure, data)) == [(1, 10), (2, 20), (3, 30), (4, 40)]


def test_a_repeated_index_goes_by_position(exposure):
    rows = FRAME.iloc[[1, 1, 0]]
    for data in (rows, dict(rows.items())):
        dataset = bind(exposure, data)
        assert dataset.labels["pump"] == range(3)
        assert pairs(dataset) == [(2, 20), (2, 20), (1, 10)]


def test_a_declared_size_leaves_rows_in_order_and_still_aligns_them(regression):
    x = pd.DataFrame({"p": [1, 2, 3], "q": [4, 5, 6]}, index=[2, 0, 5])
    dataset = bind(regression(rows=3, columns=2), {"x": x, "y": x["p"].sort_index()})
    assert dataset.labels == {"n": range(3), "d": range(2)}
    assert dataset.values["x"][:, 0].tolist() == dataset.values["y"].tolist() == [1, 2, 3]


def test_a_shuffled_index_on_a_plate_of_declared_size_aligns_aloud(regression):
    x = pd.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]})
    with pytest.warns(UserWarning, match="different orders"):
        dataset = bind(regression(rows=3), {"x": x[::-1], "y": x["a"]})
    assert dataset.values["x"][:, 0].tolist() == dataset.values["y"].tolist() == [1, 2, 3]


def test_labels_inside_a_list_count(regression):
    rows = [{"b": 2, "a": 1}, pd.Series({"b": 4, "a": 3})]
    assert bind(regression(), {"x": rows, "y": [0, 0]}).values["x"].tolist() == [[1, 2], [3, 4]]
    with pytest.raises(ppl.DataError, match="parts 0 and 1 differ"):
        bind(regression(), {"x": [rows[0], {"a": 3, "b": 4}], "y": [0, 0]})


def test_declared_labels_order_the_rows_of_a_table_that_names_them(regression):
    table = pd.DataFrame({"n": ["v", "u"], "a": [1, 2], "b": [3, 4], "y": [5, 6]})
    for data in (table, table.set_index("n"), table[::-1]):
        assert bind(regression(rows=["u", "v"]), data).values["y"].tolist() == [6, 5]


@pytest.mark.parametrize(
    "groups, level, g, labels, levels",
    [
        (None, [7, 8, 9], [2, 0], [0, 1, 2], [9, 7]),
        (None, [7, 8], [2, 1], [1, 2], [8, 7]),
        (None, [7, 8], ["a", "b"], ["a", "b"], [7, 8]),
        (None, pd.Series([7, 8, 9], ["c", "a", "b"]), ["b", "c"], ["c", "a", "b"], [9, 7]),
        (3, pd.Series([7, 8, 9], [2, 0, 1]), [2, 0], [0, 1, 2], [7, 8]),
        (["b", "a"], {"a": 7, "b": 8}, ["a", "b"], ["b", "a"], [7, 8]),
    ],
)
def test_an_index_finds_the_right_member(grouped, groups, level, g, labels, levels):
    dataset = bind(grouped(groups, level=True), {"level": level, "g": g, "y": [0, 0]})
    assert list(dataset.labels["group"]) == labels
    assert dataset.values["level"][dataset.values["g"]].tolist() == levels


def test_like_plates_share_the_union_of_their_values():
    with ppl.Model() as model:
        team = ppl.Plate("team")
        rival = ppl.Plate("rival", like=team)
        with team, rival:
            edge = ppl.Normal("edge", 0.0, sd=1.0)
        with ppl.Plate("game"):
            ppl.Normal("y", edge[ppl.Index("home", team), ppl.Index("away", rival)], sd=1.0, observed=True)
    dataset = bind(model.graph, {"home": ["c", "a"], "away": ["b", "c"], "y": [0, 0]})
    assert list(dataset.labels["team"]) == list(dataset.labels["rival"]) == ["a", "b", "c"]
    assert (dataset.values["home"].tolist(), dataset.values["away"].tolist()) == ([2, 0], [1, 2])


def test_weights_align_by_label(grouped):
    data = {"g": ["b", "a"], "y": [0, 0]}
    dataset = bind(grouped(), data, weights={"group": pd.Series([5, 0], ["b", "a"]), "row": np.array([1, 2])})
    assert dataset.weights["group"][dataset.values["g"]].tolist() == [5, 0]
    assert dataset.weights["row"].tolist() == [1, 2]


@pytest.mark.parametrize(
    "weights, message",
    [
        ({"pump": [1, -1, 1, 1]}, "not negative, but at row 1"),
        ({"pump": [1, 1, np.nan, 1]}, "at row 2"),
        ({"pump": [1, 1]}, "has 2 entries"),
        ({"pump": np.zeros(4)}, "nothing to fit"),
        ({"pumps": np.ones(4)}, "Did you mean 'pump'"),
        (np.ones(4), "must map"),
    ],
)
def test_bad_weights(exposure, weights, message):
    with pytest.raises(ppl.DataError, match=message):
        bind(exposure, FRAME, weights=weights)
