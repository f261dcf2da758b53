"""A plate inside a ragged plate keeps its labels."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import ppl

TABLE = pd.DataFrame({"school": list("BAAB"), "class": list("wxwy"), "size": [3.0, 2, 1, 4], "y": [30.0, 20, 10, 40]})
FORMS = pytest.mark.parametrize(
    "form", [pd.DataFrame, pl.from_pandas, pa.table, lambda t: t.to_dict("list"), lambda t: dict(t.items())]
)


def schools(indexed=False, sized=False):
    """Each class's mean is its own data's, to four digits. A new class has mean 0, or its size."""
    with ppl.Model() as model:
        room = ppl.Plate("class", within=ppl.Plate("school"))
        with room:
            b = ppl.Normal("b", ppl.Data("size") if sized else 0.0, sd=1000.0)
        with ppl.Plate("pupil", within=None if indexed else room):
            ppl.Normal("y", b[ppl.Index("class", room)] if indexed else b, sd=1.0, observed=True)
    return model


def means(posterior):
    return {(row["school"], row["class"]): round(row["mean"], 2) for _, row in posterior.to_frame().iterrows()}


@FORMS
@pytest.mark.parametrize("indexed, sized", [(False, False), (True, False), (False, True), (True, True)])
def test_labels_last_through_every_call(form, indexed, sized, tmp_path):
    columns, new = ["school", "class", "y", *["size"] * sized], None if indexed else "pupil"
    schools(indexed, sized).fit(form(TABLE[columns])).save(tmp_path / "fit.ppl")
    fit = ppl.load(tmp_path / "fit.ppl")
    assert means(fit["b"]) == {("A", "w"): 10, ("A", "x"): 20, ("B", "w"): 30, ("B", "y"): 40}
    later = pd.DataFrame(
        {"school": list("BACA"), "class": list("xwww"), "size": [5.0, 1, 6, 1], "y": [50.0, 13, 60, 13]}
    )
    data = form(later[columns])
    assert_allclose(fit.predict("y", data, new=new).mean, [5 * sized, 10, 6 * sized, 10], atol=1e-3)
    assert_allclose(fit.predict("y", form(later[columns].drop(columns="y")), new=new).mean[1], 10, atol=1e-3)
    assert_allclose(fit.log_predictive(data, new=new)[1], -0.5 * np.log(4 * np.pi) - 9 / 4, atol=1e-3)
    assert means(fit.update(data, new=new)["b"]) == means(fit["b"]) | {("A", "w"): 12, ("B", "x"): 50, ("C", "w"): 60}
    assert means(fit.infer(data, new=new)["b"]) == means(fit["b"]) | {("B", "x"): 50, ("C", "w"): 60}


def test_nested_dicts_and_tuples_carry_labels():
    expected = {("A", "w"): 10, ("B", "w"): 30, ("B", "y"): 40}
    assert means(schools().fit({"y": {"B": {"y": [40], "w": [30]}, "A": {"w": [10, 10]}}})["b"]) == expected
    assert (
        means(schools(indexed=True).fit({"class": pd.Series(list(expected)), "y": list(expected.values())})["b"])
        == expected
    )


@pytest.mark.parametrize(
    "size", [TABLE.drop(columns="y")[::-1], TABLE.set_index(["school", "class"])["size"].sort_index()]
)
@pytest.mark.parametrize("indexed", [False, True])
def test_a_value_for_each_class_is_aligned_by_both_labels(size, indexed):
    rows = {"school": TABLE.school, "class": TABLE["class"], "y": TABLE.y}
    for form in (size, dict(zip(zip(TABLE.school, TABLE["class"], strict=True), TABLE["size"], strict=True))):
        fit = schools(indexed, sized=True).fit(rows | {"size": form})
        assert means(fit["size"]) == {key: y / 10 for key, y in means(fit["b"]).items()}


def test_a_label_without_its_parent_must_be_unique():
    fit = schools(indexed=True).fit(TABLE)
    assert_allclose(fit.predict("y", {"class": ["y", "x"]}).mean, [40, 20], atol=1e-3)
    with pytest.raises(ppl.DataError, match="Several members of plate 'school' have a 'class' labelled 'w'"):
        fit.predict("y", {"class": ["w"]})
    with pytest.raises(ppl.DataError, match="to which 'school' each 'class' belongs"):
        fit.predict("y", {"class": ["z"]})


def test_the_innermost_plate_keeps_the_labels_of_its_own_column():
    with ppl.Model() as model, ppl.Plate("class", within=ppl.Plate("school")):
        ppl.Normal("y", ppl.Normal("b", 0.0, sd=1000.0), sd=1.0, observed=True)
    fit = model.fit(TABLE)
    assert means(fit.update(TABLE[2:].assign(y=0.0), new=())["b"]) == means(fit["b"]) | {("A", "w"): 5, ("B", "y"): 20}


@pytest.mark.parametrize("indexed", [False, True])
def test_partitions_give_the_same_labels(indexed):
    table = TABLE.sort_values("school").reset_index(drop=True)
    fit = schools(indexed).fit(dd.from_pandas(table, 2))
    assert_allclose(np.asarray(fit["b"].mean), table.y, atol=1e-3)
    assert list(np.asarray(fit.coords["class"])) == list(table["class"])
