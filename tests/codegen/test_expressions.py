"""Compiled expressions give what the plain evaluator gives, however they are tiled."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import ppl
from ppl.codegen.emit.expression import evaluate_in_tiles
from ppl.data.dataset import Dataset
from ppl.ir import nodes
from ppl.ir.bindings import Bindings, unsubscripted
from ppl.ir.evaluate import evaluate
from ppl.ir.matrices import Inverse, LogDet
from ppl.ir.nodes import Axis, Member, Ref, exp, log, same, total, where
from ppl.ir.statistics import Statistic
from ppl.ir.variational import ExpectedStatistic, Residual

with ppl.Model() as MODEL, ppl.Plate("g") as group, ppl.Plate("n", within=group):
    ppl.Data("y")

n, m, g, k, d, e = AXES = Axis("n"), Axis("n", 1), Axis("g"), Axis("k"), Axis("d"), Axis("d", 1)
rng = np.random.default_rng(0)
VALUES = {
    "x": rng.normal(size=(11, 2)),
    "y": rng.normal(size=11),
    "z": rng.integers(3, size=11),
    "float codes": rng.integers(3, size=11).astype(float),
    "mu": rng.normal(size=(3, 2)),
    "M": np.eye(2) + rng.uniform(size=(3, 2, 2)) / 3,
    "a": rng.normal(size=4),
}
MASK = ExpectedStatistic("mask", Statistic("mask"), (n,))
DATA = Bindings(
    Dataset(
        {"n": range(11), "g": range(4), "k": range(3), "d": range(2)},
        VALUES,
        parents={"n": rng.permutation(11) % 4},
        weights={"n": rng.integers(1, 3, 11).astype(float)},
    ),
    arrays={unsubscripted(MASK): rng.random(11) < 0.5},
)
z, parent = Ref("z", (n,)), Ref("n", (n,), "parent")


def residual(entry):
    return Residual(Ref("x", (n, entry)) - Ref("mu", (k, entry)))


LEAVES = [
    *(Ref("x", at) for at in [(n, d), (m, e), (n, nodes.ONE)]),
    *(Ref("mu", at) for at in [(k, d), (z, d), (Ref("float codes", (n,)), e), (where(MASK, z, 0), d)]),
    *(Ref("M", at) for at in [(k, d, e), (z, d, d), (Member("k", 1), e, d)]),
    *(Ref("a", (at,)) for at in [g, parent]),
    *(same(*pair) for pair in [(n, m), (k, z), (g, parent), (d, e), (parent, Ref("n", (m,), "parent"))]),
    Ref("y", (n,)),
    MASK,
    nodes.Size("n"),
    nodes.Const(-0.5),
    Inverse((d, e), Ref("M", (z, d, e)), (e, d)),
    LogDet((d, e), Ref("M", (k, d, e)), ()),
    total(Ref("M", (k, d, e)) * residual(d) * residual(e), [d, e]),
]


def random_expression(rng, depth):
    if not depth:
        return LEAVES[rng.integers(len(LEAVES))]
    a, b = (random_expression(rng, rng.integers(depth // 2, depth)) for _ in range(2))
    bound = tuple(axis for axis in sorted(a.axes) if rng.random() < 0.5)
    choices = [a + b, a - b, a * b, a * b, total(a * b, bound), total(a, bound), where(MASK, a, b), (1 + a**2) ** -0.5]
    if bound:
        choices += [nodes.Max(bound, a, ()), log(total(exp(a), bound))]
    if n in a.axes:
        choices += [nodes.SumWithin((n,), a, (member,)) for member in (g, Ref("n", (m,), "parent"))]
    return choices[rng.integers(len(choices))]


def compiled(expr, axes, data=DATA):
    return evaluate_in_tiles([expr], axes, (), lambda shape, x: np.broadcast_to(x, shape), data, MODEL.graph)


@pytest.mark.parametrize("seed", range(4))
def test_random_expressions(force, seed):
    force(least_for_expression=0, tile_entries=16, fewest_unbuilt_residuals=1)
    rng = np.random.default_rng(seed)
    for _ in range(100):
        expr = random_expression(rng, rng.integers(1, 5))
        axes = [AXES[i] for i in rng.permutation(len(AXES)) if AXES[i] in expr.axes or rng.random() < 0.1]
        with np.errstate(all="ignore"):
            assert_allclose(compiled(expr, axes), evaluate(expr, axes, DATA), atol=1e-9, err_msg=repr(expr))


def test_a_log_of_a_sum_of_exponentials_does_not_overflow(force):
    force(least_for_expression=0)
    logits = 1e4 * Ref("x", (n, d))
    assert_allclose(compiled(log(total(exp(logits), [d])), [n]), special.logsumexp(1e4 * VALUES["x"], 1))


def test_no_temporary_grows_with_the_rows():
    rows, states = rng.normal(size=50_000), rng.normal(size=200)
    data = Bindings(values={"y": rows, "a": states}, sizes={"n": len(rows), "k": len(states)})
    tracemalloc.start()
    found = compiled(total(exp(-((Ref("y", (n,)) - Ref("a", (k,))) ** 2)), [k]), [n], data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(found[::1000], np.exp(-((rows[::1000, None] - states) ** 2)).sum(1))
    assert peak < 8 * rows.size * states.size / 5
