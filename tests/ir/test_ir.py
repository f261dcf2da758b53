"""Expression nodes: folding, equality, substitution and evaluation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ppl.data.dataset import Dataset
from ppl.ir import nodes
from ppl.ir.evaluate import evaluate
from ppl.ir.matrices import inverse, logdet
from ppl.ir.nodes import ONE, ZERO, Add, Apply, Axis, Const, Delta, Mul, Pow, Ref, total
from ppl.ir.rewrite import fresh_axes, substitute, transform, walk

i, j, k = AXES = [Axis("d", copy) for copy in range(3)]
x, y = Ref("x"), Ref("y")
ARRAYS = {
    "x": -7.0,
    "y": 2.0,
    "v": np.array([0.5, 2.0, 3.0]),
    "M": np.array([[2.0, 0.6, -0.3], [0.1, 1.0, 0.2], [-0.4, 0.7, 1.5]]),
    "code": np.array([2, 0, 0]),
}
DATA = Dataset({"d": range(3)}, ARRAYS)


def v(at):
    return Ref("v", (at,))


def M(row, column):
    return Ref("M", (row, column))


@pytest.mark.parametrize(
    ("built", "folded"),
    [
        (x + 0, x),
        (1 * x, x),
        (0 * x, ZERO),
        (nodes.mul(-1, 0), ZERO),
        (x**0, ONE),
        (x**1, x),
        ((x + 1) + (y + 2), Add((x, y, Const(3.0)))),
        ((x + 1) - 1, x),
        (nodes.add(1e16, 1, -1e16), ONE),
        ((2 * x) * (y * 3), Mul((Const(6.0), x, y))),
        (1 / (1 / x), x),
        ((2 * x) ** -2, Mul((Const(0.25), Pow(x, -2.0)))),
        ((x**-0.5) ** -2, x),
        (nodes.power(4, 0.5), Const(2.0)),
        (nodes.log(1), ZERO),
        (nodes.exp(0), ONE),
        (nodes.log(2), Apply("log", (Const(2.0),))),
        (nodes.where(1, x, y), x),
        (nodes.where(0, x, y), y),
        (nodes.same(i, i), ONE),
        (nodes.same(Const(1.0), Const(2.0)), ZERO),
        (total(0, [i]), ZERO),
        (total(x, []), x),
        (inverse(inverse(M(i, j), i, j), i, j), M(i, j)),
    ],
)
def test_constructors_fold(built, folded):
    assert built == folded
    assert hash(built) == hash(folded)


def test_a_fractional_power_respects_signs():
    assert evaluate((x**2) ** 0.5, [], DATA) == 7
    assert evaluate((x * x) ** 0.5, [], DATA) == 7


def test_equality_tells_apart_roles_copies_and_awkward_names():
    assert len({x, Ref("x", role="seen"), Ref("x", (i,)), Ref("x", (j,)), Ref("x',(),'value"), Axis("x")}) == 6


def test_free_axes_and_names():
    expr = total(M(i, j) * v(Ref("code", (j,))), [j]) * Ref("w", (k,), "seen")
    assert (expr.axes, expr.names) == ({i, k}, {"M", "v", "code"})


def test_substitution_is_simultaneous():
    assert substitute(M(i, j), {i: j, j: i}) == M(j, i)
    assert substitute(x / y, {x: y, y: x}) == y / x


def test_substitution_folds_what_it_rebuilds():
    assert substitute(Delta(i, j) * x + y, {j: i, y: ZERO}) == x


def test_substitution_leaves_a_bound_axis_alone():
    assert substitute(v(i) * total(v(i), [i]), {i: j}) == v(j) * total(v(i), [i])
    assert substitute(v(i) * total(v(i), [i]), {v(i): x}) == x * total(v(i), [i])


def test_substitution_does_not_capture():
    row_sums = total(M(i, j), [j])
    assert_allclose(evaluate(substitute(row_sums, {i: j}), [j], DATA), ARRAYS["M"].sum(1))
    scaled = substitute(total(x * v(i), [i]), {x: v(i)})
    assert_allclose(evaluate(scaled, [i], DATA), ARRAYS["v"] * ARRAYS["v"].sum())


def test_an_inverse_is_read_at_the_substituted_subscripts():
    inverted, expected = inverse(M(i, j), i, j), np.linalg.inv(ARRAYS["M"])
    assert_allclose(evaluate(substitute(inverted, {i: j, j: i}), [i, j], DATA), expected.T)
    assert_allclose(evaluate(substitute(inverted, {j: i}), [i], DATA), np.diag(expected))


axes = st.sampled_from(AXES)
expressions = st.recursive(
    st.builds(v, axes) | st.builds(M, axes, axes) | st.builds(nodes.same, axes, axes),
    lambda inner: (
        st.builds(nodes.add, inner, inner)
        | st.builds(nodes.mul, inner, inner)
        | st.builds(total, inner, st.lists(axes, min_size=1, max_size=2, unique=True))
    ),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(expressions, st.tuples(axes, axes, axes), st.booleans())
def test_substituting_subscripts_is_indexing_the_value(expr, targets, through_codes):
    subscripts = [Ref("code", (target,)) if through_codes else target for target in targets]
    positions = np.indices((3, 3, 3))[[target.copy for target in targets]]
    expected = evaluate(expr, AXES, DATA)[tuple(ARRAYS["code"][positions] if through_codes else positions)]
    substituted = substitute(expr, dict(zip(AXES, subscripts, strict=True)))
    assert_allclose(evaluate(substituted, AXES, DATA), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("matrix", "array"),
    [
        (M(i, j), ARRAYS["M"]),
        (y * M(i, j), 2 * ARRAYS["M"]),
        (y * Delta(i, j), 2 * np.eye(3)),
        (y * v(i) * Delta(i, j), 2 * np.diag(ARRAYS["v"])),
        (M(i, j) + Delta(i, j), ARRAYS["M"] + np.eye(3)),
    ],
)
def test_log_determinant_and_inverse(matrix, array):
    assert_allclose(evaluate(logdet(matrix, i, j), [], DATA), np.log(np.linalg.det(array)))
    assert_allclose(evaluate(inverse(matrix, i, j), [i, j], DATA), np.linalg.inv(array))


def test_a_sum_counts_an_axis_that_its_body_lacks():
    assert evaluate(total(y * v(i), [i, j]), [], DATA) == 2 * 5.5 * 3


def test_fresh_axes_avoid_those_taken_and_each_other():
    assert fresh_axes([i, j], [j, Axis("e")]) == {i: i, j: k}


def test_walk_goes_down_and_transform_goes_up():
    assert list(walk(x * v(i))) == [x * v(i), x, v(i), i]
    assert transform(nodes.log(x) + y, lambda node: ONE if node == x else node) == y
