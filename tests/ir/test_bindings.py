"""Layers of arrays and sizes for the leaves of expressions."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ppl.data.dataset import Dataset
from ppl.ir.bindings import Bindings, unsubscripted
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Axis, Ref, total
from ppl.ir.statistics import ValueOf
from ppl.ir.variational import ExpectedStatistic

n, k = Axis("n"), Axis("k")
x, mean = Ref("x", (n,)), ExpectedStatistic("mu", ValueOf("mu"), (k,))
DATA = Dataset({"n": range(3)}, {"x": np.array([1.0, 2.0, 4.0])}, seen={"x": np.array([True, False, True])})
Q = {"mu": SimpleNamespace(expect=lambda statistic: {ValueOf("mu"): np.array([1.0, 10.0])}[statistic])}


def test_a_layer_adds_to_what_lies_beneath_it():
    assert_allclose(evaluate(total(x * mean, [n]), [k], Bindings(DATA, factors=Q, sizes={"k": 2})), [7, 70])


def test_a_value_hides_the_data_of_its_variable_but_not_its_gaps():
    bindings = Bindings(DATA, values={"x": np.full(3, 5.0)})
    assert_allclose(evaluate(x * Ref("x", (n,), "seen"), [n], bindings), [5, 0, 5])


def test_an_array_comes_before_a_factor():
    bindings = Bindings(factors=Q, arrays={unsubscripted(mean): np.array([3.0, 4.0])}, sizes={"k": 2})
    assert_allclose(evaluate(mean, [k], bindings), [3, 4])
    with pytest.raises(KeyError):
        bindings.array(x)
