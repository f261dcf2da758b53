"""Labels are never merged or rounded, categories give their order, and a respelled label is no new member."""

import datetime as dt
import enum
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import ppl
from ppl.data.bind import bind, bind_new

HOURS = pd.date_range("2024-11-03 04:00", periods=3, freq="h", tz="UTC").tz_convert("America/New_York")
NANOSECONDS = pd.to_datetime([1_700_000_000_000_000_001 + i for i in range(3)])
DAYS = pd.date_range("2024-01-13", periods=3)
Size = enum.Enum("Size", ["SMALL", "MEDIUM", "LARGE"])

FORMS = {
    "pandas": lambda table: table,
    "objects": lambda table: table.astype(object),
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "arrow in pandas": lambda table: pa.Table.from_pandas(table).to_pandas(types_mapper=pd.ArrowDtype),
    "series": lambda table: dict(table.items()),
    "lists": lambda table: table.to_dict("list"),
    "arrays": lambda table: {name: column.to_numpy() for name, column in table.items()},
}


def model_of_groups():
    with ppl.Model() as model:
        with ppl.Plate("group") as group:
            effect = ppl.Normal("effect", 0.0, sd=1000.0)
        with ppl.Plate("row"):
            ppl.Normal("y", effect[ppl.Index("g", group)], sd=1.0, observed=True)
    return model


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "labels",
    [
        HOURS,
        NANOSECONDS,
        NANOSECONDS.tz_localize("Asia/Tokyo"),
        NANOSECONDS - NANOSECONDS[0],
        np.array([5, 2**63 + 1, 2**63 + 2], np.uint64),
        np.array([-1, 2**62 + 1, 2**62 + 2]),
    ],
)
def test_close_labels_stay_apart_and_are_found_in_any_other_form(grouped, form, labels):
    table = pd.DataFrame({"g": labels[[2, 0, 1]], "y": [0.0, 1, 2]})
    fitted = bind(grouped(), FORMS[form](table))
    assert fitted.values["g"].tolist() == [2, 0, 1] and list(pd.Index(fitted.labels["group"])) == list(labels)
    for other in FORMS.values():
        assert bind_new(grouped(), other(table[::-1]), fitted)[0].values["g"].tolist() == [1, 0, 2]


def test_python_times_across_a_clock_change_stay_apart(grouped):
    hours = list(HOURS.to_pydatetime())
    for graph in (grouped(), grouped(hours)):
        fitted = bind(graph, {"g": hours, "y": [0, 0, 0]})
        assert fitted.values["g"].tolist() == [0, 1, 2]
        assert bind_new(graph, {"g": HOURS.tz_convert("UTC")[::-1]}, fitted)[0].values["g"].tolist() == [2, 1, 0]


@pytest.mark.parametrize("ids", [pl.Series([2**70 + 1, 2**70], dtype=pl.Int128), [2**70 + 1, 2**70], [2**60 + 1, 0.5]])
def test_very_large_ids(grouped, ids):
    fitted = bind(grouped(), {"g": ids, "y": pl.Series([3, None], dtype=pl.Int128)})
    assert fitted.labels["group"].tolist() == sorted(ids) and fitted.values["y"][0] == 3


@pytest.mark.parametrize("labels", [HOURS, NANOSECONDS, [5, 2**63 + 1, 2**63 + 2]])
def test_labels_survive_a_file(tmp_path, labels):
    model_of_groups().fit({"g": labels, "y": [10.0, 20, 30]}).save(tmp_path / "fit.ppl")
    fit = ppl.load(tmp_path / "fit.ppl")
    assert_allclose(fit.predict("y", {"g": labels[::-1]}).mean, [30, 20, 10], 1e-5)
    assert list(fit["effect"].to_frame()["group"]) == list(labels)


LEVELS = pd.Categorical(["hi", "lo", "hi"], ["lo", "mid", "hi"])


@pytest.mark.parametrize(
    "column",
    [
        LEVELS,
        pd.Series(LEVELS.as_ordered()),
        pl.Series(list(LEVELS), dtype=pl.Enum(LEVELS.categories)),
        pa.array(LEVELS),
        pa.chunked_array([pa.array(LEVELS[:1]), pa.array(LEVELS[1:])]),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array(LEVELS))),
        [Size.LARGE, Size.SMALL, Size.LARGE],
    ],
)
def test_categories_give_their_order_and_their_unused_levels(grouped, column):
    fitted = bind(grouped(), {"g": column, "y": [0, 0, 0]})
    assert fitted.size("group") == 3 and fitted.values["g"].tolist() == [2, 0, 2]
    for level, expected in (([1, 2, 3], [3, 1, 3]), ([1, 3], [3, 1, 3])):
        dataset = bind(grouped(level=True), {"g": column, "level": level, "y": [0, 0, 0]})
        assert dataset.values["level"][dataset.values["g"]].tolist() == expected


def test_a_level_with_no_rows_is_left_out_where_it_cannot_be_fitted(grouped):
    table = pd.DataFrame({"g": LEVELS, "level": [3, 1, 3], "y": [1.0, 2, 3]})
    for data in (table, {"g": LEVELS, "y": table.y, "level": {"hi": 3, "lo": 1}}):
        assert list(bind(grouped(level=True), data).labels["group"]) == ["lo", "hi"]
    for declare in (ppl.Param, ppl.Flat):
        with ppl.Model() as model:
            with ppl.Plate("group") as group:
                effect = declare("effect")
            with ppl.Plate("row"):
                ppl.Normal("y", effect[ppl.Index("g", group)], sd=1.0, observed=True)
        assert list(bind(model.graph, table).labels["group"]) == ["lo", "hi"]


def test_the_unused_levels_of_new_data_are_no_members(grouped):
    fitted = bind(grouped(), {"g": ["lo"], "y": [0]})
    assert list(bind_new(grouped(), {"g": LEVELS}, fitted)[0].labels["group"]) == ["lo", "hi"]


@pytest.mark.parametrize(
    "known, asked",
    [
        (DAYS, DAYS.strftime("%Y-%m-%d")),
        (DAYS, DAYS.strftime("%d/%m/%Y")),
        (DAYS, DAYS.strftime("%Y/%m/%d")),
        (DAYS, DAYS.strftime("%Y%m%d").astype(int)),
        ([dt.time(9), dt.time(10), dt.time(11)], ["9:00", "10:00", "11:00:00"]),
        (DAYS, DAYS.date),
        (DAYS, DAYS.to_period("D")),
        (DAYS.strftime("%Y-%m-%d"), DAYS),
        (DAYS.strftime("%Y-%m-%d"), DAYS.strftime("%Y-%m-%d %H:%M")),
        (DAYS.tz_localize("Europe/Oslo"), DAYS),
        (DAYS, DAYS.tz_localize("UTC")),
        (DAYS.to_period("D"), DAYS.strftime("%Y-%m-%d")),
        (DAYS - DAYS[0], ["0 days", "1 days", "2 days"]),
        (["01234", "02345", "10000"], [1234, 2345, 10000]),
        ([1, 2, 3], ["1", " 2", "3.0"]),
        ([0, 1, 2], ["0", "1", "2"]),
        ([0.1, 0.2, 0.3], [Decimal("0.1"), Decimal("0.2"), Decimal("0.30")]),
        (["a b", "café", "d"], ["A  B", "cafe\u0301", "d\u00a0"]),
        (["a", "b", "c"], [b"a", b"b", b"c"]),
        ([uuid.UUID(int=i) for i in range(3)], [str(uuid.UUID(int=i)) for i in range(3)]),
        (list(Size), ["small", "medium", "large"]),
        (["a", "b", "c"], ["\ufeffa", "b\u200b", "c"]),
        (DAYS.strftime("%Y-%m-%d"), DAYS.strftime("%Y/%m/%d")),
    ],
)
def test_a_known_label_is_found_in_another_spelling(grouped, known, asked):
    dataset, _ = bind_new(grouped(), {"g": asked[::-1]}, bind(grouped(), {"g": known, "y": [0, 0, 0]}))
    assert dataset.values["g"].tolist() == [2, 1, 0] and dataset.size("group") == 3


@pytest.mark.parametrize(
    "known, asked",
    [
        (["ab", "AB"], "Ab"),
        (["aB", "Ab", "cD"], "cd"),
        (["007", "07"], 7),
        (["1.1"], "1.10"),
        ([1234], "1,234"),
        ([1.5], "1,5"),
        ([dt.date(2024, 1, 1)], 1704067200),
        (["New York"], "NewYork"),
        ([dt.date(2024, 1, 2)], "01/02/2024"),
        (HOURS, dt.datetime(2024, 11, 3, 1)),
        (HOURS, dt.datetime(2024, 11, 3, 5)),
        ([2**60 + 1], float(2**60)),
        ([0.3], 0.1 + 0.2),
        ([0.1], np.float32(0.1)),
    ],
)
def test_a_doubtful_likeness_is_refused_unless_it_is_said_to_be_new(grouped, known, asked):
    fitted = bind(grouped(), {"g": known, "y": np.zeros(len(known))})
    with pytest.raises(ppl.DataError, match="has the label .* where the fit has .* new={'group': "):
        bind_new(grouped(), {"g": [asked]}, fitted)
    dataset, kept = bind_new(grouped(), {"g": [asked]}, fitted, new={"group": [asked]})
    assert dataset.values["g"].tolist() == [len(known)] and kept == {"group": len(known), "row": 0}


def test_every_call_takes_a_respelled_label_and_one_that_is_really_new():
    fit = model_of_groups().fit({"g": ["north", "south"], "y": [10.0, 20]})
    tidy, untidy = ({"g": g, "y": [22.0, 9]} for g in (["south", "west"], ["South ", "west"]))
    assert_allclose(fit.log_predictive(untidy), fit.log_predictive(tidy))
    assert_allclose(fit.update(untidy)["effect"].mean, [10, 21, 9], 1e-5)
    assert list(fit.infer(untidy).coords["group"]) == ["north", "south", "west"]
    assert_allclose(fit.predict("y", untidy, new={"group": ["South "]}).mean, [0, 0])


@pytest.mark.parametrize("column", [list, np.array, pd.Series, pl.Series, pa.array])
def test_values_by_position_are_refused_where_text_sorts_otherwise_than_it_appears(grouped, column):
    data = {"g": column(["b", "a"]), "y": [0, 0]}
    with pytest.raises(ppl.DataError, match="'level' goes by position .* {'a': ..., 'b': ...}"):
        bind(grouped(level=True), data | {"level": column([1, 2])})
    with pytest.raises(ppl.DataError, match="`weights` goes by position"):
        bind(grouped(), data, weights={"group": column([1, 2])})
    assert bind(grouped(level=True), data | {"level": column([5, 5])}).values["level"].tolist() == [5, 5]
    assert bind(grouped(["b", "a"], level=True), data | {"level": column([1, 2])}).values["g"].tolist() == [0, 1]


def test_a_bare_prior_is_refused_where_its_order_is_in_doubt():
    with ppl.Model() as model:
        p = ppl.Dirichlet("p", [9.0, 1.0], over=ppl.Plate("k"))
        with ppl.Plate("n"):
            ppl.Categorical("c", p, observed=True)
    with pytest.raises(ppl.DataError, match=r"Plate\('k', \['no', 'yes'\]\)"):
        bind(model.graph, {"c": ["yes", "no"]})


@pytest.mark.parametrize("labels", [["a", "b", "c", "d"], [1, 2, 3, 4]])
def test_values_by_position_are_refused_for_new_members_among_known_ones(grouped, labels):
    graph, (a, b, c, d) = grouped(level=True), labels
    fitted = bind(graph, {"g": [a, c], "level": [1, 3], "y": [0, 0]})
    with pytest.raises(ppl.DataError, match="new members among"):
        bind_new(graph, {"g": [a, b, c], "level": [1, 2, 3]}, fitted)
    assert bind_new(graph, {"g": [a, c, d], "level": [1, 3, 4]}, fitted)[0].values["level"].tolist() == [1, 3, 4]


def test_xarray_is_read_by_its_coordinates(regression):
    x = xr.DataArray([[3, 4], [1, 2]], {"d": ["b", "a"], "n": ["p", "q"]})
    y = xr.DataArray([20, 10], {"n": ["q", "p"]})
    for data in ({"x": x, "y": y}, xr.Dataset({"x": x, "y": y, "other": y})):
        dataset = bind(regression(), data)
        assert list(dataset.labels["n"]) == ["p", "q"]
        assert (dataset.values["x"].tolist(), dataset.values["y"].tolist()) == ([[1, 3], [2, 4]], [10, 20])


@pytest.mark.parametrize("form", ["pandas", "series", "arrays", "polars", "arrow"])
def test_a_dataset_shares_no_memory_with_the_users_data(grouped, form):
    g, y, weights, index = np.array([0, 1]), np.array([1.0, 2]), np.array([1.0, 2]), np.array([7, 9])
    table = pd.DataFrame({"g": g, "y": y}, pd.Index(index, copy=False), copy=False)
    dataset = bind(grouped(), FORMS[form](table), weights={"row": weights})
    held = [*dataset.values.values(), *dataset.weights.values(), *map(np.asarray, dataset.labels.values())]
    assert not any(np.shares_memory(own, given) for own in held for given in (g, y, weights, index))


@pytest.mark.parametrize("mode, is_shared", [("r", True), ("r+", False), ("c", False)])
def test_only_a_read_only_map_is_shared(exposure, tmp_path, mode, is_shared):
    np.save(tmp_path / "t.npy", [1.0, 2.0])
    t = np.load(tmp_path / "t.npy", mmap_mode=mode)
    assert np.shares_memory(bind(exposure, {"t": t, "x": [1, 2]}).values["t"], t) == is_shared


def test_a_label_from_a_wrong_encoding_is_kept_and_is_escaped_in_tables(tmp_path):
    label = b"caf\xe9".decode(errors="surrogateescape")
    fit = model_of_groups().fit({"g": [label], "y": [10.0]})
    assert list(fit.coords["group"]) == [label]
    assert fit["effect"].to_frame()["group"].tolist() == ["caf\\udce9"]
    fit.report(tmp_path / "report.html")
    assert "caf\\udce9" in (tmp_path / "report.html").read_text()


def test_a_square_table_whose_index_has_the_name_of_its_plate_is_a_matrix():
    with ppl.Model() as model:
        k = ppl.Plate("k")
        covariance = ppl.Data("S", over=(k, k))
        with ppl.Plate("n"):
            ppl.MvNormal("y", 0.0, covariance=covariance, over=k, observed=True)
    table = pd.DataFrame([[0.5, 1], [4, 0.5]], pd.Index(["a", "b"], name="k"), ["b", "a"])
    assert bind(model.graph, {"S": table, "y": [{"a": 0, "b": 0}]}).values["S"].tolist() == [[1, 0.5], [0.5, 4]]
