"""Tables whose rows come in another order each time that they are computed."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers.distributed_cases import factors, swept

import ppl

ROWS = 600
X = np.random.default_rng(0).normal(size=ROWS)
FRAME = pd.DataFrame({"id": np.arange(ROWS), "x": X, "y": 2 * X + np.sin(np.arange(ROWS)) / 10, "w": 1 + X**2})

with ppl.Model() as SLOPE:
    slope = ppl.Normal("slope", 0.0, sd=10.0)
    with ppl.Plate("n"):
        ppl.Normal("y", slope * ppl.Data("x"), sd=0.1, observed=True)

with ppl.Model() as NOISY, ppl.Plate("n"):
    ppl.Normal("y", ppl.Normal("own", 0.0, sd=1.0), sd=1.0, observed=True)


def merged():
    left, right = (dd.from_pandas(FRAME[["id", *names]], 3) for names in (["x", "w"], ["y"]))
    return left.merge(right, on="id")


def reordered():
    """Nothing in its graph says that its order changes."""
    table = dd.from_pandas(FRAME, 3)
    return table.map_partitions(lambda rows: rows.sample(frac=1).reset_index(drop=True), meta=FRAME).clear_divisions()


TABLES = {
    "merged": merged,
    "indexed": lambda: merged().set_index("id", drop=False),
    "filtered": lambda: (table := merged())[table.x > -9],
    "reordered": reordered,
}
each_table = pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)


@each_table
def test_the_columns_of_one_table_stay_paired(make):
    table, (x, y, w) = make(), FRAME[["x", "y", "w"]].to_numpy().T
    fit = SLOPE.fit({"x": table.x / 2, "y": table["y"]}, weights={"n": table.w})
    assert fit["slope"].mean == pytest.approx(100 * (w * x / 2) @ y / (0.01 + 100 * (w * x / 2) @ (x / 2)))


@pytest.mark.parametrize("make", [merged, reordered])
@pytest.mark.parametrize(
    "data",
    [lambda t: {"x": t.x, "y": t.y.compute().to_numpy()}, lambda t: {"x": t.x, "y": dd.from_pandas(FRAME.y, 3)}],
    ids=["in memory", "another table"],
)
def test_what_cannot_be_paired_is_refused(make, data):
    with pytest.raises(ppl.DataError, match=r"another order each time.*\.persist\(\)"):
        SLOPE.fit(data(make()))


def test_arrays_of_a_merged_table_are_refused_until_it_is_persisted():
    def fit(table):
        return SLOPE.fit({"x": table.x.to_dask_array(), "y": table.y.to_dask_array()})

    with pytest.raises(ppl.DataError, match="cannot be paired"):
        fit(merged())
    assert fit(merged().persist()).elbo == pytest.approx(SLOPE.fit(FRAME).elbo)


def test_a_table_in_the_order_of_a_unique_index_pairs_by_position():
    fit = SLOPE.fit({"x": merged().set_index("id").x, "y": FRAME.y.to_numpy()})
    assert fit.elbo == pytest.approx(SLOPE.fit(FRAME).elbo)


@pytest.mark.parametrize("make", [merged, reordered])
@pytest.mark.usefixtures("large")
def test_the_factors_of_rows_stay_with_them_when_the_data_is_read_again(make):
    fit = swept(factors(biases=True), {"x": make()[["x", "y", "w"]]}, sweeps=5)
    assert (np.diff(fit.history) > 0).all()
    assert np.corrcoef(fit.predict("x").mean[:, 1].compute(), fit["x"].mean[:, 1].compute())[0, 1] > 0.9


@each_table
@pytest.mark.usefixtures("large")
def test_results_are_joined_back_to_their_rows(make):
    table = make()
    own = NOISY.fit(table)["own"]
    frame = own.to_frame().compute()
    np.testing.assert_allclose(frame.sort_values("n" if table.index.name else "id")["mean"], FRAME.y / 2)
    prediction = SLOPE.fit(FRAME).predict("y", table)
    joined = prediction.rows.assign(guess=prediction.mean, again=prediction.mean).compute()
    np.testing.assert_allclose(joined["guess"], SLOPE.fit(FRAME)["slope"].mean * joined["x"])


@pytest.mark.usefixtures("large")
def test_files_that_change_under_a_fit_are_noticed(tmp_path):
    FRAME.to_csv(path := tmp_path / "rows.csv", index=False)
    fit = NOISY.fit(dd.read_csv(path))
    FRAME[::-1].to_csv(path, index=False)
    with pytest.raises(ppl.DataError, match="rows or their order have changed"):
        fit["own"].mean.compute()
