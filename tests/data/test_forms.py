"""Every form of the same data gives the same dataset."""

import datetime as dt
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import ppl
from ppl.data.bind import bind

NAN = np.nan
TABLES = pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
FORMS = pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame, pa.table])


def decoded(dataset, name, plate):
    return np.asarray(dataset.labels[plate])[dataset.values[name]].tolist()


@TABLES
def test_declared_labels_pick_columns_in_their_own_order(regression, table):
    data = table({"b": [3, 4], "note": ["p", "q"], "y": [0.5, 1.5], "a": [True, False]})
    for form in (data, {"x": data, "y": data}):
        dataset = bind(regression(), form)
        assert dataset.values["x"].tolist() == [[1, 3], [0, 4]]
        assert dataset.values["x"].dtype == np.float64 and dataset.values["x"].flags.c_contiguous
        assert dataset.values["y"].tolist() == [0.5, 1.5]
        assert dataset.labels["n"] == range(2)


@TABLES
def test_a_table_as_a_value_labels_its_plates(regression, table):
    x = table({"n": ["u", "t"], "q": [1, 2], "p": [3, 4]})
    dataset = bind(regression(columns=None), {"x": x, "y": {"t": 6, "u": 5}})
    assert (list(dataset.labels["n"]), list(dataset.labels["d"])) == (["u", "t"], ["q", "p"])
    assert dataset.values["x"].tolist() == [[1, 3], [2, 4]]
    assert dataset.values["y"].tolist() == [5, 6]


@pytest.mark.parametrize(
    "y",
    [
        [1, None, 4],
        (1.0, NAN, 4.0),
        [Decimal(1), pd.NA, 4],
        np.array([1, NAN, 4], np.float16),
        np.array([1, None, 4], object),
        np.ma.array([1, 99, 4], mask=[0, 1, 0]),
        np.ma.array([1, np.inf, 4], mask=[0, 1, 0]),
        pd.Series([1, None, 4], dtype="Int8"),
        pd.Series([1, None, 4], dtype="Float32"),
        pd.Series([1, None, 4], dtype="int64[pyarrow]"),
        pd.Series([1, None, 4], dtype="category"),
        pl.Series([1, None, 4]),
        pl.Series([1.0, NAN, 4.0]),
        pl.Series([Decimal(1), None, Decimal(4)]),
        pa.chunked_array([[1], [None, 4]]),
        pa.array([1, None, 4]),
        pa.array([1.0, None, 4.0]),
    ],
)
def test_every_kind_of_gap_is_masked_and_filled_with_the_mean(regression, y):
    dataset = bind(regression(), {"x": np.ones((3, 2)), "y": y})
    assert dataset.values["y"].tolist() == [1, 2.5, 4]
    assert dataset.seen["y"].tolist() == [True, False, True]


@pytest.mark.parametrize(
    "c",
    [
        ["b", None, "a", "b"],
        ["b", NAN, "a", "b"],
        np.ma.array(["b", "z", "a", "b"], mask=[0, 1, 0, 0]),
        pd.Series(["b", None, "a", "b"]),
        pd.Series(["b", None, "a", "b"], dtype=object),
        pl.Series(["b", None, "a", "b"]),
        pl.Series(["b", None, "a", "b"], dtype=pl.Categorical),
        pa.chunked_array([["b", None], ["a", "b"]]),
        pa.chunked_array([["b", None], ["a", "b"]], pa.string_view()),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array(["b", None, "a", "b"], pa.string_view()))),
    ],
)
def test_text_is_sorted_whatever_holds_it(c):
    with ppl.Model() as model:
        p = ppl.Dirichlet("p", 1.0, over=ppl.Plate("k"))
        with ppl.Plate("n"):
            ppl.Categorical("c", p, observed=True)
    dataset = bind(model.graph, {"c": c})
    assert list(dataset.labels["k"]) == ["a", "b"]
    assert dataset.values["c"].tolist() == [1, 0, 0, 1] and dataset.values["c"].dtype == np.intp
    assert dataset.seen["c"].tolist() == [True, False, True, True]


@FORMS
@pytest.mark.parametrize(
    "low, high",
    [
        (-5, 2**60 + 1),
        (3, 7),
        (0.5, 2.0),
        (False, True),
        ("a\nb", "平均"),
        (dt.date(2020, 1, 1), dt.date(2021, 1, 1)),
        (dt.datetime(2020, 1, 1, 5), dt.datetime(2020, 1, 1, 6)),
        (dt.datetime(2020, 1, 1, 5, tzinfo=dt.UTC), dt.datetime(2020, 1, 1, 6, tzinfo=dt.UTC)),
        (dt.timedelta(1), dt.timedelta(2)),
    ],
)
def test_labels_of_any_type_sort_and_match_their_declaration(grouped, table, low, high):
    data = table({"g": [high, low, high], "y": [1.0, 2.0, 3.0]})
    found = bind(grouped(), data)
    assert found.values["g"].tolist() == [1, 0, 1]
    assert (found.code("group", low), found.code("group", high)) == (0, 1)
    assert bind(grouped([high, low]), data).values["g"].tolist() == [0, 1, 0]


def test_durations_in_nanoseconds_are_the_same_labels(grouped):
    found = bind(grouped(), {"g": np.array([2, 1], "m8[D]").astype("m8[ns]"), "y": [1.0, 2.0]})
    assert found.code("group", dt.timedelta(2)) == 1


def test_an_array_is_copied_just_once(regression):
    x, y = np.ones((100_000, 16)), np.zeros(100_000)
    graph = regression(columns=None)
    tracemalloc.start()
    bind(graph, {"x": x, "y": y})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * x.nbytes


def test_the_users_objects_are_not_changed(regression, documents):
    y = np.array([1, NAN, 3])
    bind(regression(), {"x": np.ones((3, 2)), "y": y})
    assert_array_equal(y, [1, NAN, 3])
    counts = sparse.csr_array(([2.0, 0.0, 1.0, 1.0], [1, 0, 1, 0], [0, 3, 4]))
    assert bind(documents(), {"w": counts}).weights["token"].tolist() == [3, 1]
    assert (counts.data.tolist(), counts.indices.tolist()) == ([2, 0, 1, 1], [1, 0, 1, 0])


def test_gaps_in_a_vector_take_the_mean_of_their_own_column():
    with ppl.Model() as model, ppl.Plate("n"):
        ppl.MvNormal("x", 0.0, precision=1.0, over=ppl.Plate("d"), observed=True)
    rows = [[1, 100, NAN], [NAN, 300, NAN], [3, NAN, NAN]]
    for x in (rows, pl.Series(rows, strict=False), [np.ma.masked_invalid(row) for row in rows]):
        dataset = bind(model.graph, {"x": x})
        assert dataset.values["x"].tolist() == [[1, 100, 101], [2, 300, 101], [3, 200, 101]]
        assert_array_equal(dataset.seen["x"], ~np.isnan(rows))


def test_a_simplex_is_whole_or_missing():
    with ppl.Model() as model, ppl.Plate("n"):
        ppl.Dirichlet("p", 1.0, over=ppl.Plate("k"), observed=True)
    assert bind(model.graph, {"p": [[0.25, 0.75], [NAN, NAN], [0.75, 0.25]]}).values["p"][1].tolist() == [0.5, 0.5]
    with pytest.raises(ppl.DataError, match="whole or all missing, but at row 1"):
        bind(model.graph, {"p": [[0.25, 0.75], [0.5, NAN]]})


@pytest.mark.parametrize(
    "data",
    [
        {"w": [["b", "a"], [], ["c"]]},
        {"w": [np.array(["b", "a"]), np.array([]), np.array(["c"])]},
        {"w": [pd.Series(["b", "a"]), (), pl.Series(["c"])]},
        {"w": {0: ["b", "a"], 1: [], 2: ["c"]}},
        {"w": pd.Series([["b", "a"], [], ["c"]])},
        pd.DataFrame({"w": [["b", "a"], [], ["c"]]}),
        pl.DataFrame({"w": [["b", "a"], [], ["c"]]}),
        pa.table({"w": [["b", "a"], [], ["c"]]}),
        {"w": [["b", "a"], [], ["c"]], "doc": ["z", "x", "y"], "year": [1, 2, 3]},
        {"w": ["b", "a", "c"], "doc": [0, 0, 2], "year": [1, 2, 3]},
        {"w": pd.DataFrame({"doc": [0, 0, 2], "w": ["b", "a", "c"]}), "year": [1, 2, 3]},
        {"w": pd.Series(["b", "a", "c"], pd.Index([0, 0, 2], name="doc")), "year": [1, 2, 3]},
    ],
)
def test_ragged_forms_agree(documents, data):
    dataset = bind(documents(), data)
    assert decoded(dataset, "w", "word") == ["b", "a", "c"]
    assert dataset.parents["token"].tolist() == [0, 0, 2]
    assert dataset.sizes == {"k": 2, "word": 3, "doc": 3, "token": 3}


@TABLES
def test_a_long_table_keeps_its_order_and_gives_each_parent_one_value(documents, table):
    columns = {"doc": ["q", "p", "q"], "w": [5, 7, 7], "year": [2000, 1990, 2000]}
    dataset = bind(documents(), table(columns))
    assert dataset.parents["token"].tolist() == [1, 0, 1]
    assert decoded(dataset, "w", "word") == [5, 7, 7]
    assert dataset.values["year"].tolist() == [1990, 2000]
    with pytest.raises(ppl.DataError, match="'year' takes one value for doc 'q'"):
        bind(documents(), table(columns | {"year": [1, 2, 3]}))


def test_ragged_plates_nest():
    with ppl.Model() as model:
        pupil = ppl.Plate("pupil", within=ppl.Plate("class", within=ppl.Plate("school")))
        with pupil:
            ppl.Normal("y", 0.0, sd=1.0, observed=True)
    long = pd.DataFrame({"school": [0, 0, 0, 1], "class": ["b", "b", "a", "b"], "y": [1, 2, 3, 4]})
    for data in ({"y": [[[1, 2], [3]], [[4]]]}, long, long.to_dict("list")):
        dataset = bind(model.graph, data)
        assert dataset.values["y"].tolist() == [1, 2, 3, 4]
        assert dataset.parents["pupil"].tolist() == [0, 0, 1, 2]
        assert dataset.parents["class"].tolist() == [0, 0, 1]


def test_sequences_of_vectors():
    with ppl.Model() as model, ppl.Plate("step", within=ppl.Plate("run")):
        ppl.MvNormal("x", 0.0, precision=1.0, over=ppl.Plate("d", ["a", "b"]), observed=True)
    long = pl.DataFrame({"run": [0, 0, 1], "a": [1, 3, 5], "b": [2, 4, 6]})
    tables = [part.drop("run") for part in long.partition_by("run")]
    swapped = [table.select("b", "a") for table in tables]
    for data in (
        {"x": [np.array([[1, 2], [3, 4]]), np.array([[5, 6]])]},
        long,
        {"x": long},
        {"x": tables},
        {"x": swapped},
    ):
        dataset = bind(model.graph, data)
        assert dataset.values["x"].tolist() == [[1, 2], [3, 4], [5, 6]]
        assert dataset.parents["step"].tolist() == [0, 0, 1]


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.lil_matrix])
def test_sparse_counts_become_weighted_rows(documents, form):
    counts = form(np.array([[0, 2, 1, 0], [0, 0, 0, 0], [3, 0, 0, 0]]))
    dataset = bind(documents(), {"w": counts}, weights={"token": [1, 1, 2], "doc": [1, 2, 3]})
    assert dataset.values["w"].tolist() == [1, 2, 0]
    assert dataset.parents["token"].tolist() == [0, 0, 2]
    assert dataset.weights["token"].tolist() == [2, 1, 6]
    assert dataset.sizes == {"k": 2, "word": 4, "doc": 3, "token": 3}


def test_a_sparse_matrix_of_a_count_variable_is_its_dense_form(matrix):
    assert bind(matrix(counts=True), {"r": sparse.csc_array([[0, 2], [1, 0]])}).values["r"].tolist() == [[0, 2], [1, 0]]


@TABLES
def test_a_long_table_fills_a_matrix(matrix, table):
    columns = {"user": ["b", "a", "a"], "item": [9, 9, 4], "r": [1.0, 2.0, 3.0]}
    series = pd.DataFrame(columns).set_index(["user", "item"])["r"]
    for data in (table(columns), {"r": table(columns)}, {"r": series}):
        dataset = bind(matrix(), data)
        assert (list(dataset.labels["user"]), list(dataset.labels["item"])) == (["a", "b"], [4, 9])
        assert_array_equal(np.where(dataset.seen["r"], dataset.values["r"], NAN), [[3, 2], [NAN, 1]])
    with pytest.raises(ppl.DataError, match="one value for user 'a', item 9"):
        bind(matrix(), table(columns | {"item": [9, 9, 9]}))


def test_a_groups_value_may_repeat_down_the_table(grouped):
    dataset = bind(grouped(level=True), pl.DataFrame({"g": ["b", "a", "b"], "level": [2, 1, 2], "y": [0, 0, 0]}))
    assert dataset.values["level"].tolist() == [1, 2]


def test_declared_values_yield_to_a_mapping_and_to_a_column():
    with ppl.Model() as model, ppl.Plate("n"):
        ppl.Normal("y", ppl.Data("m", [1, 2]), sd=ppl.Data("s", 3), observed=True)
    data = {"y": [0, 0], "m": [5, 6]}
    assert bind(model.graph, data).values["m"].tolist() == [5, 6]
    assert bind(model.graph, pd.DataFrame(data)).values["m"].tolist() == [5, 6]
    assert bind(model.graph, data).values["s"].tolist() == [3, 3]


def test_scalars_and_variables_left_out():
    with ppl.Model() as model:
        answer = ppl.Plate("answer", ["no", "yes"])
        ppl.Plate("unused")
        for name in "abc":
            ppl.Categorical(name, [0.25, 0.75], over=answer, observed=True)
    dataset = bind(model.graph, {"a": "yes", "b": NAN})
    assert dataset.values["a"].shape == () and dataset.values["a"] == 1
    assert set(dataset.values) == {"a", "a.p", "b.p", "c.p"} and not dataset.seen
    assert list(dataset.labels) == ["answer"]
