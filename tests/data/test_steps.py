"""The order of a chain's steps. The oracle is a fit to a plain list that is in order."""

from contextlib import nullcontext

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import ppl
from ppl.data.bind import bind, bind_new

Y, SHUFFLE = np.array([1.0, 2, 4, 8, 16]), [3, 0, 4, 2, 1]
DAYS, WEEKS = pd.date_range("2024-01-08", periods=5), ["w8", "w9", "w10", "w11", "w12"]
FORMS = pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, pa.table, lambda t: dict(t.items())])
KEYS = pytest.mark.parametrize(
    "key",
    [
        DAYS,
        DAYS.tz_localize("Europe/Oslo"),
        DAYS.strftime("%Y-%m-%d"),
        ["2023Q3", "2023Q4", "2024Q1", "2024Q2", "2024Q3"],
        ["2023-W51", "2023-W52", "2024-W01", "2024-W02", "2024-W03"],
        [8, 9, 10, 11, 12],
        [0, 1, 2, 3, 4],
        [0.5, 1, 2, 3.5, 7],
    ],
)


def walk(layout="flat", size=None):
    with ppl.Model() as model:
        user = ppl.Plate("user")
        t = ppl.Plate("t", size, within=user if layout == "ragged" else None)
        with user if layout == "crossed" else nullcontext(), t:
            level = ppl.Chain("level", ppl.Normal.dist(0.0, sd=9.0), lambda prev: ppl.Normal.dist(prev, sd=1.0))
            if layout != "indexed":
                ppl.Normal("y", level, sd=1.0, observed=True)
        if layout == "indexed":
            with ppl.Plate("row"):
                ppl.Normal("y", level[ppl.Index("t", t)], sd=1.0, observed=True)
    return model


@pytest.fixture(scope="module")
def tidy():
    return walk().fit({"y": Y})["level"].mean


def steps_of(layout, data, size=None):
    """The observations of each sequence, in the order of its steps."""
    dataset = bind(walk(layout, size).graph, data)
    y = dataset.values["y"]
    if layout == "ragged":
        return [y[dataset.parents["t"] == user].tolist() for user in range(dataset.size("user"))]
    return (y[np.argsort(dataset.values["t"])] if layout == "indexed" else y).tolist()


@FORMS
@KEYS
def test_steps_follow_the_column_of_their_plate(form, key):
    table = pd.DataFrame({"t": key, "y": Y}).iloc[SHUFFLE]
    assert steps_of("flat", form(table)) == steps_of("flat", form(table), 5) == list(Y)
    assert steps_of("indexed", form(table)) == list(Y)
    both = pd.concat([table.assign(user="b", y=-table.y), table.assign(user="a")], ignore_index=True)
    both = both.sample(frac=1, random_state=0)
    assert steps_of("ragged", form(both)) == steps_of("crossed", form(both)) == [list(Y), list(-Y)]


@pytest.mark.parametrize("layout", ["flat", "ragged", "crossed", "indexed"])
def test_steps_follow_ordered_categories_and_otherwise_the_rows(layout):
    table = pd.DataFrame({"user": "a", "t": pd.Categorical(WEEKS, WEEKS, ordered=True), "y": Y})
    enum = pl.from_pandas(table.astype({"t": str})).cast({"t": pl.Enum(WEEKS)})
    for data in (table.iloc[SHUFFLE], pa.table(table.iloc[SHUFFLE]), enum[SHUFFLE]):
        assert np.ravel(steps_of(layout, data)).tolist() == list(Y)
    for t in (WEEKS, pd.Categorical(WEEKS)):
        data = table.assign(t=t).set_axis(SHUFFLE)
        for form in (data, pl.from_pandas(data), pa.table(data), data.to_dict("list")):
            assert np.ravel(steps_of(layout, form)).tolist() == list(Y)


@pytest.mark.parametrize(
    "index", [DAYS, DAYS.to_period("D"), DAYS - DAYS[0], DAYS.date, pd.Index([3, 4, 6, 7, 9], name="t")]
)
def test_steps_follow_an_index_of_dates(index):
    y = pd.Series(Y, index).iloc[SHUFFLE]
    assert steps_of("flat", {"y": y}) == steps_of("flat", y.to_frame("y")) == list(Y)
    table = pd.concat([y.to_frame("y").assign(user=user) for user in "ab"])
    for data in (table, table.set_index("user", append=True), dict(table.items()), {"y": [y, y]}):
        assert steps_of("ragged", data) == [list(Y)] * 2
    assert steps_of("crossed", {"y": y.to_frame().T}) == [list(Y)]


def test_numbers_as_text_are_refused_unless_the_rows_agree_with_them():
    table = pd.DataFrame({"t": ["8", "9", "10", "11", "12"], "y": Y})
    assert steps_of("flat", table) == list(Y)
    with pytest.raises(ppl.DataError, match="to_numeric"):
        steps_of("flat", table.sort_values("t"))


def test_a_reshaped_table_keeps_its_sequences_and_its_steps():
    table = pd.concat(
        [pd.DataFrame({"user": user, "t": DAYS, "y": y}).iloc[SHUFFLE] for user, y in (("a", Y), ("b", -Y))]
    )
    lists, cube = table.groupby("user").agg(list), table.set_index(["t", "user"]).to_xarray()
    for data in (lists, pl.from_pandas(table).group_by("user", maintain_order=True).agg("t", "y"), cube):
        assert steps_of("ragged", data) == steps_of("crossed", data) == [list(Y), list(-Y)]
    assert list(bind(walk("ragged").graph, cube).labels["user"]) == ["a", "b"]
    assert steps_of("crossed", {"y": table.pivot(index="t", columns="user", values="y")}) == [list(Y), list(-Y)]
    with pytest.raises(ppl.DataError, match="Transpose it"):
        steps_of("crossed", {"y": pl.from_pandas(table).pivot("user", index="t", values="y")})
    with pytest.raises(ppl.DataError, match="differ from row to row"):
        steps_of("crossed", table.sample(frac=1, random_state=0).groupby("user").agg(list))


def test_a_leftover_index_orders_nothing():
    assert steps_of("flat", {"y": pd.Series(Y, SHUFFLE)}) == list(Y)


def test_values_by_position_go_with_the_rows_that_they_were_given_beside():
    with ppl.Model() as model, ppl.Plate("t"):
        level = ppl.Chain("level", ppl.Normal.dist(0.0, sd=9.0), lambda prev: ppl.Normal.dist(prev, sd=1.0))
        ppl.Normal("y", level + ppl.Data("x"), sd=1.0, observed=True)
    y = pd.Series(Y, DAYS).iloc[SHUFFLE]
    for x in (y.to_numpy(), y.sort_index(), y.reset_index(drop=True)):
        dataset = bind(model.graph, {"x": x, "y": y})
        assert dataset.values["x"].tolist() == dataset.values["y"].tolist() == list(Y)


def test_results_and_later_data_go_by_the_steps(tidy, tmp_path):
    table = pd.DataFrame({"t": DAYS, "y": Y}).iloc[SHUFFLE]
    walk().fit(table).save(tmp_path / "fit.ppl")
    fit = ppl.load(tmp_path / "fit.ppl")
    assert list(fit["level"].to_frame()["t"]) == list(DAYS)
    assert_allclose(fit["level"].mean, tidy)
    assert_allclose(fit.infer(table[::-1])["level"].mean, tidy)
    assert_allclose(fit.predict("y", ahead=1).mean, tidy[-1])
    assert_allclose(fit.log_predictive(table, new=()), walk().fit({"y": Y}).log_predictive({"y": Y}, new=()))
    with pytest.raises(ppl.DataError, match="another order than the rows"):
        fit.log_predictive({"y": table.y.to_numpy()}, new=())


def test_partitions_order_their_own_sequences(tidy):
    table = pd.concat([pd.DataFrame({"user": user, "t": DAYS, "y": Y}).iloc[SHUFFLE] for user in "ab"])
    fit = walk("ragged").fit(dd.from_pandas(table.reset_index(drop=True), 2))
    assert_allclose(np.asarray(fit["level"].mean), np.tile(tidy, 2))


@pytest.mark.parametrize(
    "layout, columns, message",
    [
        ("flat", {"t": [1, 2, 1, 2]}, "labels several"),
        ("flat", {"t": ["13/01/2024", "15/01/2024", "14/01/2024", "16/01/2024"]}, "looks like dates"),
        ("flat", {"t": [1, None, 2, 3]}, "does not say"),
        ("crossed", {"user": list("aabb"), "t": ["x", "z", "x", "y"]}, "where the step 'y' belongs"),
        ("crossed", {"user": list("aabb"), "t": ["x", "y", "y", "x"]}, "where the step 'x' belongs"),
        ("indexed", {"t": ["x", "z", "x", "y"]}, "where the step 'y' belongs"),
    ],
)
def test_an_order_in_doubt_is_refused(layout, columns, message):
    with pytest.raises(ppl.DataError, match=message):
        steps_of(layout, pd.DataFrame(columns | {"y": Y[:4]}))


def test_ties_that_are_in_order_follow_the_rows():
    assert steps_of("flat", {"t": [1, 2, 2, 3, 3], "y": Y}) == list(Y)


@pytest.mark.parametrize("layout", ["indexed", "crossed", "ragged", "flat"])
@pytest.mark.parametrize("key", [pd.date_range("2024", periods=9, freq="MS"), np.arange(9), np.arange(9) + 0.5])
def test_an_unseen_step_is_placed_or_refused(layout, key):
    def rows(steps):
        return pd.DataFrame({"user": "a", "t": key[steps], "y": 1.0})

    graph, new = walk(layout).graph, None if layout == "indexed" else ()
    fitted = bind(graph, rows([1, 2, 3, 4]))
    dataset, kept = bind_new(graph, rows([6, 2, 5]), fitted, new=new)
    assert list(pd.Index(dataset.labels["t"])) == list(key[1:7]) and kept["t"] == 4
    for steps, message in (([0], "does not follow"), ([7], "leaves out steps")):
        with pytest.raises(ppl.DataError, match=message):
            bind_new(graph, rows(steps), fitted, new=new)
    with pytest.raises(ppl.DataError, match="does not follow"):
        bind_new(graph, rows([3]), bind(graph, rows([1, 2, 4])), new=new)


def test_an_unseen_step_of_text_needs_a_row_before_it():
    graph = walk("indexed").graph
    fitted = bind(graph, {"t": WEEKS[:3], "y": Y[:3]})
    assert list(bind_new(graph, {"t": WEEKS[2:]}, fitted)[0].labels["t"]) == WEEKS
    with pytest.raises(ppl.DataError, match="nothing says where it belongs"):
        bind_new(graph, {"t": WEEKS[3:]}, fitted)


def test_a_later_code_of_a_declared_plate_is_that_many_steps_ahead():
    fit = walk("indexed", 5).fit({"t": np.arange(5), "y": Y})
    assert_allclose(fit.predict("y", {"t": [7]}).var, fit["level"].var[-1] + 3 + 1, 0.1)
