"""Bad data is refused in the user's own names, and good data never is."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import ppl
from ppl.data.bind import bind
from ppl.distributions import Parameter, Poisson
from ppl.distributions.constraints import COUNT
from ppl.graph.declarations import Declaration


def refused(graph, data, message):
    with pytest.raises(ppl.DataError, match=message):
        bind(graph, data)


@pytest.mark.parametrize(
    "data, message",
    [
        ({"t": [1, 1], "x": [1, -1]}, "'x' must be a whole number .* at row 1 of 'pump' it is -1"),
        ({"t": [1, 1], "x": pd.Series([1.5, np.nan], ["p", "q"])}, "at 'p' of 'pump' it is 1.5"),
        ({"t": [1, np.inf], "x": [1, 1]}, "'t' must be a finite number, but at row 1"),
        ({"t": [1, None], "x": [1, 1]}, "'t' has no value at row 1"),
        ({"t": [1, -2], "x": [1, 1]}, "`rate` of Poisson 'x' .* at row 1 of 'pump', from 't'"),
        ({"t": [1, 1], "x": [1, 1, 1]}, "'x' has 3 entries along plate 'pump', which has 2 members in 't'"),
        ({"t": [1, 1], "x": [[1], [1]]}, r"shape \(2, 1\)"),
        ({"t": [1, 1], "x": [[1], [1, 2]]}, "regular shape"),
        ({"t": [1, 1], "x": 1}, r"shape \(\)"),
        ({"t": [1, 1], "x": ["1", "2"]}, "'x' must hold numbers, but at row 0 of 'pump' it has the text '1'"),
        (pl.DataFrame({"t": ["1", "n/a"], "x": [1, 1]}), "at row 1 of 'pump' it has the text 'n/a'"),
        ({"t": pd.to_timedelta([1, 2], "D"), "x": [1, 1]}, "'t' must hold numbers"),
        ({"t": pd.to_datetime(["2020", "2021"]), "x": [1, 1]}, "'t' must hold numbers"),
        ({"t": [1j, 1], "x": [1, 1]}, "real numbers"),
        ({"t": {1, 2}, "x": [1, 1]}, "is a set"),
        ({"t": [], "x": []}, "no members"),
        (pl.DataFrame({"t": [], "x": []}), "no members"),
        ({"t": [1], "x": [None]}, "Every value of 'x' is missing"),
        ({"t": [1]}, "no observed variable"),
        ({"x": [1]}, "needs 't'"),
        ({"t": [1], "xx": [1]}, "Did you mean 'x'"),
        ({"t": [1], "x": [1], "theta": [1]}, "does not observe"),
        (pd.DataFrame({"t": [1], "x ": [1]}), "no column 'x'. Did you mean 'x '"),
        (pd.DataFrame([[1, 1, 1]], columns=["t", "x", "x"]), "same name"),
        (np.ones(3), "must be a mapping"),
        (pl.LazyFrame({"t": [1], "x": [1]}), "in memory"),
    ],
)
def test_bad_values(exposure, data, message):
    refused(exposure, data, message)


def test_bad_labels(grouped):
    refused(grouped(2), {"g": [0, 2], "y": [0, 0]}, "'g' at row 1 of 'row' has 2, which is no member .* 0 to 1")
    refused(grouped(2), {"g": [-1, 0], "y": [0, 0]}, "row 0 of 'row' has -1")
    refused(grouped(["north"]), {"g": ["nort"], "y": [0]}, "Did you mean 'north'")
    refused(grouped(), {"g": [], "y": []}, "'group' has no members")
    refused(grouped(), pd.DataFrame({"g": [[1], [2]], "y": [0, 0]}), r"'g' needs one axis .* \(2, 1\)")
    refused(grouped(), {"g": [1, "1"], "y": [0, 0]}, "different types")
    refused(grouped(), {"g": ["a", None], "y": [0, 0]}, "'g' has no value at row 1")
    refused(grouped(), {"g": [1, np.inf], "y": [0, 0]}, "infinite")
    refused(grouped(level=True), {"level": [1, 2, 3], "g": [0, 3], "y": [0, 0]}, "has 3, which is no member")


def test_bad_columns(regression):
    refused(regression(), pd.DataFrame({"a": [1], "bb": [1], "y": [1]}), "no column 'b'. Did you mean 'bb'")
    refused(regression(), pd.DataFrame({"a": [1], "b": ["one"], "y": [1]}), "'b' of 'd' it has the text 'one'")
    refused(regression(columns=None), pd.DataFrame({"a": [1], "y": [1]}), "labels of plate 'd'")


def test_a_misspelt_column_that_could_be_left_out_is_pointed_out(documents):
    with pytest.warns(UserWarning, match="Did you mean 'Year'"):
        assert "year" not in bind(documents(), pd.DataFrame({"doc": [0], "w": [0], "Year": [1]})).values


def test_bad_ragged_data(documents, matrix):
    counts = sparse.csr_array([[1, 0], [2, 1]])
    refused(documents(), {"w": counts.toarray()}, "counts or sequences")
    refused(documents(), {"w": -counts}, "row 0, column 0 has -1")
    refused(documents(chain=True), {"w": counts}, "chain 'z'")
    refused(documents(), {"w": counts, "pause": [[1], [1, 1]]}, "'w' and 'pause' both lie on plate 'token'")
    refused(documents(["a", "b", "c"]), {"w": counts}, "2 entries along plate 'word'")
    refused(documents(), {"w": [[0], [1, 1]], "pause": [[1, 1], [1]]}, "in the same way")
    refused(documents(), {"w": [[0], 1]}, "Entry 1 of 'w' must be a list")
    refused(documents(), {"w": [0, 1], "year": [1]}, "to which 'doc' each 'token' belongs")
    refused(documents(), pd.DataFrame({"w": [0, 1], "doc": ["a", None]}), "Row 1 does not say")
    refused(documents(), {"year": [1]}, "Nothing gives the size of plate 'word'")
    refused(matrix(), {"r": counts}, "long table .*toarray")


def rows_model(declare):
    with ppl.Model() as model:
        k = ppl.Plate("k", 2)
        with k:
            table = ppl.Data("table", [1.0, 2.0])
        tau, w = ppl.Gamma("tau", 1.0, rate=1.0), ppl.Normal("w", 0.0, sd=1.0)
        with ppl.Plate("n"):
            z = ppl.Categorical("z", 0.5, over=k)
            ppl.Normal("y", **{"mean": 0.0, "sd": 1.0} | declare(ppl.Data("t"), table[z], tau, w), observed=True)
    return model.graph


@pytest.mark.parametrize(
    "declare, bad",
    [
        (lambda t, chosen, tau, w: {"sd": t}, {"t": [1, 0]}),
        (lambda t, chosen, tau, w: {"sd": t / ppl.sqrt(tau)}, {"t": [1, -1]}),
        (lambda t, chosen, tau, w: {"sd": t * ppl.exp(w)}, {"t": [1, -1]}),
        (lambda t, chosen, tau, w: {"sd": t * ppl.Param("s")}, {"t": [1, -1]}),
        (lambda t, chosen, tau, w: {"sd": chosen}, {"table": [1, -1]}),
        (lambda t, chosen, tau, w: {"sd": chosen * t}, {"table": [1, -1]}),
        (lambda t, chosen, tau, w: {"sd": chosen * t}, {"t": [1, -1]}),
        (lambda t, chosen, tau, w: {"sd": ppl.Deterministic("s", t + tau)}, {"t": [1, -5]}),
        (lambda t, chosen, tau, w: {"sd": ppl.where(ppl.Bernoulli("s", 0.5), t, 1.0)}, {"t": [1, -1]}),
        (lambda t, chosen, tau, w: {"mean": w / t}, {"t": [1, 0]}),
        (lambda t, chosen, tau, w: {"mean": w * ppl.log(t)}, {"t": [1, 0]}),
        (lambda t, chosen, tau, w: {"mean": w * ppl.sqrt(t)}, {"t": [1, -1]}),
    ],
)
def test_known_arguments_are_checked(declare, bad):
    graph, good = rows_model(declare), {"t": [1, 2], "y": [0, 0]}
    assert bind(graph, good).size("n") == 2
    refused(graph, good | bad, f"of Normal 'y' .* row 1 .* from .*{next(iter(bad))}")


@pytest.mark.parametrize(
    "declare",
    [
        lambda t, chosen, tau, w: {"sd": t**2 * w**2},
        lambda t, chosen, tau, w: {"sd": ppl.exp(t * w)},
        lambda t, chosen, tau, w: {"sd": -t * chosen * tau},
        lambda t, chosen, tau, w: {"sd": ppl.where(t > 0, t, tau)},
        lambda t, chosen, tau, w: {"mean": t / w + ppl.where(t > 0, ppl.log(t), 0.0)},
    ],
)
def test_no_false_alarm(declare):
    assert bind(rows_model(declare), {"t": [-1, -2], "y": [0, 0]}).size("n") == 2


def test_a_selected_table_is_checked_as_a_table():
    with ppl.Model() as model:
        k, word = ppl.Plate("k"), ppl.Plate("word")
        table = ppl.Data("table", over=(k, word))
        with ppl.Plate("n"):
            ppl.Categorical("v", table[ppl.Index("i", k)], observed=True)
            ppl.Categorical("w", table[ppl.Categorical("z", 1 / k.size, over=k)], observed=True)
    codes = np.arange(20_000) % 100
    data = {"table": np.full((100, 200), 1 / 200), "i": codes, "w": codes}
    tracemalloc.start()
    bind(model.graph, data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 100
    data["table"][7, 0] = 0.5
    refused(model.graph, data | {"i": codes * 0}, "`p` of Categorical 'w' must be probabilities .* row 7 of 'k'")


def test_matrices_and_their_sizes():
    with ppl.Model() as model:
        d = ppl.Plate("d")
        precision = ppl.Wishart("L", 2.0, scale=ppl.Data("S", over=(d, d)), over=d)
        with ppl.Plate("n"):
            ppl.MvNormal("x", 0.0, precision=ppl.Data("t") * precision, observed=True)
    good = {"S": np.eye(2), "t": [1, 2], "x": np.ones((2, 2))}
    assert bind(model.graph, good).size("d") == 2
    refused(model.graph, good | {"S": [[1, 2], [2, 1]]}, "`scale` of Wishart 'L' must be a symmetric")
    refused(model.graph, good | {"t": [1, 0]}, "`precision` of MvNormal 'x' .* row 1")
    refused(model.graph, good | {"S": np.eye(3), "x": np.ones((2, 3))}, "df must exceed .* 'd' has 3 members")


def test_a_selected_label_must_exist():
    with ppl.Model() as model:
        d = ppl.Plate("d")
        ppl.Normal("y", ppl.Data("x", over=d)["Days"], sd=1.0, observed=True)
    refused(model.graph, {"x": {"days": 1}, "y": 1}, "selects 'Days' .* Did you mean 'days'")


def test_a_count_cannot_exceed_its_trials():
    class Capped(Poisson):
        n = Parameter(COUNT)

    with ppl.Model() as model, ppl.Plate("row"):
        Declaration(Capped)("y", 1.0, ppl.Data("n"), observed=True)
    assert bind(model.graph, {"n": [3, 0], "y": [3, None]}).values["y"].tolist() == [3, 0]
    refused(model.graph, {"n": [3, 2], "y": [3, 3]}, "not exceed its `n`, but at row 1")


@pytest.mark.parametrize("column", [list, pd.Series, pd.Categorical, pl.Series])
def test_words_for_a_bernoulli_get_advice_that_works(column):
    with ppl.Model() as model, ppl.Plate("n"):
        ppl.Bernoulli("y", 0.5, observed=True)
    refused(model.graph, {"y": column(["Yes", None, "No"])}, r"column.map\({'Yes': 1, 'No': 0}\)")
    advised = pd.Series(column(["Yes", None, "No"])).map({"Yes": 1, "No": 0})
    assert bind(model.graph, {"y": advised}).values["y"][[0, 2]].tolist() == [1, 0]


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame])
def test_texts_must_be_split_into_tokens(documents, table):
    refused(documents(), table({"w": ["to be or", "not to be"]}), r"text.split\(\)")
    refused(documents(), {"w": [["to"], "not to be"]}, r"text.split\(\)")


def test_a_gap_in_an_input_gets_advice(exposure, grouped):
    refused(exposure, {"t": [1, None, None], "x": [1, 1, 1]}, "nor at 1 more. .* ppl.Normal..t.*observed=True")
    refused(grouped(), {"g": ["a", None], "y": [0, 0]}, "a label of their own")
