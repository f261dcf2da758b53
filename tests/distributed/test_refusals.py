import dask.array as da
import numpy as np
import pandas as pd
import pytest
from helpers import distributed_cases as cases

import ppl
from ppl.examples import gmm, hmm, mf, pooling, regression


def test_a_model_that_cannot_be_cut_is_refused_by_name():
    with pytest.raises(ppl.ModelError, match="Plate 't' cannot be cut into partitions: the chain 'z' runs along it"):
        hmm.model().fit(cases.cut(hmm.data()))
    with pytest.raises(ppl.ModelError, match="the posterior of .*'theta' is joint along it"):
        pooling.model().fit(cases.table(pooling.data()))


def test_sequences_that_are_mixed_among_the_partitions_are_refused_by_name():
    model, frame = cases.sequences()
    with pytest.raises(ppl.DataError, match=r"rows of person \d+ lie in several partitions.*the chain 'z'"):
        model.fit(cases.table(frame.sample(frac=1, random_state=0)))


@pytest.mark.parametrize("options", [{"method": "gibbs"}, {"collapse": True}])
def test_methods_that_need_every_row(options):
    with pytest.raises(ppl.ModelError, match="needs all the rows in memory"):
        gmm.model().fit({"x": cases.array(cases.clusters())}, **options)


def with_value(frame, row, column, value):
    frame = frame.astype({column: type(value)})
    frame.loc[row, column] = value
    return cases.table(frame)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda f: with_value(f, 70, "sun", np.nan), "In partition 5: 'x' has no value at row 70 of 'n', 'sun'"),
        (lambda f: cases.table(f.drop(columns="y")), "no column 'y'"),
        (lambda f: cases.table(f.assign(y=np.nan)), "Every value of 'y' is missing"),
        (lambda f: cases.table(f.iloc[:0], (0, 0)), "every partition of the data is empty"),
        (lambda f: {"x": da.ones((100, 3)), "y": np.ones(99)}, "'y' has 99 rows, but the data in partitions has 100"),
        (lambda f: {"x": da.ones((100, 3)), "y": da.ones(99)}, "has 99 rows|has 100 rows"),
        (lambda f: {"x": da.ones((100, 3)), "y": f["y"], "yy": 1}, "'yy', which is no variable"),
        (lambda f: {"x": np.ones((100, 3)), "yy": da.ones(100)}, "'yy', which is no variable"),
        (lambda f: da.ones((100, 3)), "must be a mapping"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(ppl.DataError, match=message):
        regression.model().fit(data(regression.data()))


def test_labels_of_different_types_in_different_partitions():
    frame = cases.ratings().astype({"item": object})
    frame.loc[89, "item"] = "ten"
    data = {name: da.from_array(column.to_numpy(), 90) for name, column in frame.items()}
    with pytest.raises(ppl.DataError, match="labels of plate 'item' .* are of different types"):
        mf.model().fit(data)


def test_a_group_with_different_values_in_different_partitions():
    with ppl.Model() as model:
        with ppl.Plate("farm") as farm:
            base = ppl.Normal("base", ppl.Data("height"), sd=1.0)
        with ppl.Plate("row", 4):
            ppl.Normal("crop", base[ppl.Index("farm", farm)], sd=1.0, observed=True)
    frame = pd.DataFrame({"farm": list("abba"), "height": [1, 2, 2, 3], "crop": 0.0})
    with pytest.raises(ppl.DataError, match="'height' takes one value at 'a' of 'farm'"):
        model.fit(cases.table(frame, (2, 2)))
    with pytest.raises(ppl.DataError, match="3 entries along plate 'row', which has 4 members"):
        model.fit(cases.table(frame[:3], (2, 1)))
