"""The rules of plates, axes and expressions, against plain NumPy; and that each mistake raises at its line."""

import traceback

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import ppl
from ppl.data.dataset import Dataset
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Axis

PRELUDE = """
n, d, k = ppl.Plate("n"), ppl.Plate("d", ["left", "right"]), ppl.Plate("k", 3)
l, doc = ppl.Plate("l", like=k), ppl.Plate("doc")
token = ppl.Plate("token", within=doc)
s, tau = ppl.Normal("s", 0.0, sd=1.0), ppl.Gamma("tau", 2.0, rate=1.0)
pi, S = ppl.Dirichlet("pi", 1.0, over=k), ppl.Wishart("S", 4.0, scale=1.0, over=d)
with d:
    w, alpha = ppl.Normal("w", 0.0, sd=1.0), ppl.Gamma("alpha", 2.0, rate=1.0)
with k:
    mu, A = ppl.MvNormal("mu", 0.0, precision=1.0, over=d), ppl.Dirichlet("A", 1.0, over=k)
    with l:
        B = ppl.Beta("B", 1.0, 1.0)
with n:
    x, t = ppl.Data("x", over=d), ppl.Data("t")
    z, coin = ppl.Categorical("z", pi), ppl.Bernoulli("coin", 0.5)
    i, j = ppl.Index("i", n), ppl.Index("j", n)
when = ppl.Index("when", n)
with doc:
    g = ppl.Normal("g", 0.0, sd=1.0)
    with token:
        c = ppl.Data("c")
"""
rng = np.random.default_rng(0)
PARENT = np.array([1, 0, 1, 1, 3, 0])  # out of order, and document 2 is empty
LABELS = {"n": range(5), "d": np.array(["left", "right"]), "k": range(3), "l": range(3), "doc": range(4)}
VALUES = {
    **{name: rng.normal(size=shape) for name, shape in {"s": (), "w": 2, "mu": (3, 2), "x": (5, 2), "g": 4}.items()},
    **{name: rng.uniform(0.1, 0.9, shape) for name, shape in {"tau": (), "alpha": 2, "B": (3, 3), "c": 6}.items()},
    "pi": np.array([0.2, 0.5, 0.3]),
    "A": rng.dirichlet(np.ones(3), 3),
    "S": np.array([[2.0, 0.5], [0.5, 1.0]]),
    "t": np.array([3.0, 1.0, 4.0, 1.0, 5.0]),
    "z": np.array([2, 0, 1, 1, 2]),
    "coin": np.array([1.0, 0.0, 0.0, 1.0, 1.0]),
    "i": np.array([0, 0, 1, 3, 4]),
    "j": np.array([1, 2, 4, 0, 4]),
    "when": np.array(0),
}
NUMPY = {"np": np, "special": special, "stats": stats, "parent": PARENT, **VALUES}


def run(code):
    """Run `code` after the prelude in an open model, and give the names that it leaves."""
    with ppl.Model() as model:
        names = {"ppl": ppl, "np": np, "model": model}
        exec(PRELUDE, names)
        exec(compile(code, "<user>", "exec"), names)
    return names


def value_of(graph, node, axes, **more):
    declared = {variable.name: variable.value for variable in graph.variables.values() if variable.anonymous}
    data = Dataset(LABELS | {"token": range(6)}, VALUES | declared | more, parents={"token": PARENT})
    return evaluate(graph.inline(node), axes, data)


@pytest.mark.parametrize(
    ("code", "dims", "expected"),
    [
        # Arithmetic
        ("e = (2 - s) * tau / 3 + 1 / tau - (-s) ** 2", "", "(2 - s) * tau / 3 + 1 / tau - s**2"),
        ("e = np.float64(2) * w + np.int8(3) - np.array(1.0)", "d", "2 * w + 2"),
        ("e = tau**w + 2**w", "d", "tau**w + 2**w"),
        ("e = ppl.exp(w) + ppl.log(alpha) * ppl.sqrt(tau)", "d", "np.exp(w) + np.log(alpha) * np.sqrt(tau)"),
        ("e = ppl.sigmoid(x)", "n d", "special.expit(x)"),
        ("e = ppl.sqrt(w**2)", "d", "abs(w)"),
        ("e = n.size + d.size / l.size", "", "5 + 2 / 3"),
        # Axes match by plate
        ("e = w * x", "d n", "(x * w).T"),
        ("e = x - mu", "n d k", "x[:, :, None] - mu.T"),
        ("e = pi * B[l, k]", "k l", "pi[:, None] * B.T"),
        ("e = t * S / tau", "n d d", "t[:, None, None] * S / tau"),
        # Sums
        ("e = x @ w", "n", "x @ w"),
        ("e = x @ mu", "n k", "x @ mu.T"),
        ("with n: e = x @ x", "n", "(x * x).sum(1)"),
        ("with d: e = x @ x", "d", "(x * x).sum(0)"),
        ("e = B @ pi[l]", "k", "B @ pi"),
        ("e = pi @ B", "l", "pi @ B"),
        ("e = ppl.sum(x, over=(n, d))", "", "x.sum()"),
        ("e = w / ppl.sum(w, over=d)", "d", "w / w.sum()"),
        # Selection
        ("e = mu[z]", "n d", "mu[z]"),
        ("e = A[z]", "n k", "A[z]"),
        ("e = A[z[i], z[j]]", "n", "A[z[i], z[j]]"),
        ("e = B[z[i], z[j]]", "n", "B[z[i], z[j]]"),
        ("e = A[k, l]", "k l", "A"),
        ("e = A[k, k]", "k", "np.diag(A)"),
        ("e = mu[z, 'right']", "n", "mu[z, 1]"),
        ("e = mu['right', z]", "n", "mu[z, 1]"),
        ("e = mu[np.int64(2)]", "d", "mu[2]"),
        ("e = x['right']", "n", "x[:, 1]"),
        ("e = S['left']", "d", "S[0]"),
        ("e = (x @ mu)[z[when]]", "n", "x @ mu[z[when]]"),
        ("e = (x @ mu)[z]", "n", "(x * mu[z]).sum(1)"),
        ("e = (x / ppl.sum(x, over=n))[i]", "n d", "x[i] / x.sum(0)"),
        ("e = (B @ pi[l])[l]", "l", "B @ pi"),
        ("with n: e = x[i] @ x[j]", "n", "(x[i] * x[j]).sum(1)"),
        # Bernoullis and comparisons
        ("e = coin * s + (1 - coin) * t", "n", "np.where(coin, s, t)"),
        ("e = w[coin]", "n", "w[coin.astype(int)]"),
        ("e = ppl.where(coin, w, 0)", "n d", "np.outer(coin, w)"),
        ("e = ppl.where(t >= t[when], s, tau)", "n", "np.where(t >= t[when], s, tau)"),
        ("e = (t < 3) + 2 * (t <= 3) + 4 * (t > 4) + 8 * (1 >= t)", "n", "[2, 11, 0, 11, 4]"),
        # Ragged plates
        ("e = g * c", "token", "g[parent] * c"),
        ("e = token.size", "doc", "[2, 3, 0, 1]"),
        ("e = ppl.sum(g * c, over=token)", "doc", "g * np.bincount(parent, c)"),
        ("e = c / ppl.sum(c, over=token)", "token", "c / np.bincount(parent, c)[parent]"),
        ("e = c / token.size", "token", "c / np.bincount(parent)[parent]"),
        ("e = ppl.sum(c * w, over=doc)", "d", "c.sum() * w"),
        # Deterministic variables
        ("with n: e = ppl.Deterministic('e', w * t)", "n d", "np.outer(t, w)"),
        ("e = ppl.Deterministic('e', mu @ w)[z]", "n", "(mu @ w)[z]"),
        ("with n: e = mu[ppl.Deterministic('e', z[i])]", "n d", "mu[z[i]]"),
        ("with token: e = ppl.Deterministic('e', g)", "token", "g[parent]"),
    ],
)
def test_an_expression_means_what_numpy_computes(code, dims, expected):
    expression = run(code)["e"]
    assert expression.dims == tuple(dims.split())
    assert_allclose(value_of(expression.graph, expression.node, expression.axes), eval(expected, dict(NUMPY)), 1e-12)


@pytest.mark.parametrize(
    ("code", "dims"),
    [
        ("with d, n: y = ppl.Normal('y', x, sd=1.0)", "d n"),
        ("with n: y = ppl.MvNormal('y', mu[z], precision=S)", "n d"),
        ("with k: y = ppl.Wishart('y', 3.0, scale=S)", "k d d"),
        ("with n: y = ppl.Categorical('y', A[z])", "n"),
        ("with k: y = ppl.Dirichlet('y', 1.0, over=k)", "k k"),
        ("with doc, k, token: y = ppl.Data('y', over=d)", "k token d"),
        ("with token: y = ppl.Index('y', k)", "token"),
        ("y = ppl.Param('y', over=(d, d))", "d d"),
        ("with ppl.Plate('y', 2): y = ppl.Data('y')", "y"),
    ],
)
def test_open_plates_come_first_and_then_over_axes(code, dims):
    assert run(code)["y"].dims == tuple(dims.split())


def mvn(mean, covariance):
    return f"stats.multivariate_normal({mean}, {covariance}).logpdf(y)"


@pytest.mark.parametrize(
    ("code", "y", "expected"),
    [
        ("with d, n: ppl.Normal('y', x, precision=alpha)", "x.T**2", "stats.norm(x, alpha**-0.5).logpdf(y.T).T"),
        ("with token: ppl.Normal('y', g, sd=c)", "c", "stats.norm(g[parent], c).logpdf(y)"),
        ("ppl.MvNormal('y', s, covariance=tau, over=d)", "w", mvn("[s, s]", "tau * np.eye(2)")),
        ("ppl.MvNormal('y', 0, precision=alpha)", "w", mvn("[0, 0]", "np.diag(1 / alpha)")),
        ("ppl.MvNormal('y', mu[1], precision=3 * S)", "w", mvn("mu[1]", "np.linalg.inv(3 * S)")),
        ("ppl.MvNormal('y', [1, 2], covariance=[[2, 1], [1, 3]], over=d)", "w", mvn("[1, 2]", "[[2, 1], [1, 3]]")),
        ("ppl.MvNormal('y', 0, covariance=np.array([2, 3]), over=d)", "w", mvn("[0, 0]", "np.diag([2, 3])")),
        ("ppl.Wishart('y', d.size + 1, scale=0.5, over=d)", "S", "stats.wishart(3, np.eye(2) / 2).logpdf(y)"),
        ("ppl.Dirichlet('y', tau, over=k)", "pi", "stats.dirichlet([tau] * 3).logpdf(y)"),
        ("with k: ppl.Dirichlet('y', 2 * A, over=k)", "A", "[stats.dirichlet(2 * a).logpdf(a) for a in y]"),
        ("with n: ppl.Categorical('y', A[z])", "z[i]", "np.log(A[z, y])"),
        ("with k: ppl.Categorical('y', A)", "z[:3]", "np.log(A[range(3), y])"),
        ("with n: ppl.Categorical('y', 1 / 3, over=k)", "z", "np.log([1 / 3] * 5)"),
        ("with n: ppl.Categorical('y', logits=x @ mu)", "z", "special.log_softmax(x @ mu.T, 1)[range(5), y]"),
        (
            "with n: ppl.Chain('y', ppl.Categorical.dist(pi), lambda prev: ppl.Categorical.dist(A[prev]))",
            "z",
            "np.log([pi[y[0]], *A[y[:-1], y[1:]]])",
        ),
        (
            "with token: ppl.Chain('y', ppl.Normal.dist(g, sd=1), lambda prev: ppl.Normal.dist(s * prev, sd=1))",
            "c",
            "stats.norm([g[1], g[0], s * y[0], s * y[2], g[3], s * y[1]]).logpdf(y)",
        ),
    ],
)
def test_arguments_take_their_place_in_the_density(code, y, expected):
    graph, y = run(code)["model"].graph, eval(y, dict(NUMPY))
    density = value_of(graph, graph["y"].log_density(), graph["y"].batch_axes, y=y)
    assert_allclose(density, eval(expected, NUMPY | {"y": y}), 1e-10)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("ppl.Normal('y', s, precision=tau)", "ppl.Normal('y', s, variance=1 / tau)"),
        ("ppl.Normal('y', s, precision=tau)", "ppl.Normal('y', s, sd=1 / ppl.sqrt(tau))"),
        ("ppl.Bernoulli('y', logits=s)", "ppl.Bernoulli('y', ppl.sigmoid(s))"),
        ("with n: ppl.Normal('y', x @ w, sd=1)", "with n: ppl.Normal('y', ppl.sum(x * w, over=d), sd=1)"),
    ],
)
def test_equal_arguments_give_one_density(first, second):
    assert run(first)["model"].graph["y"].log_density() == run(second)["model"].graph["y"].log_density()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        # Plates
        ("ppl.Plate('p', 0)", "positive integer or a list of labels, but got 0"),
        ("ppl.Plate('p', 2.5)", "positive integer"),
        ("ppl.Plate('p', ['a', 'b', 'a'])", "label 'a' more than once"),
        ("ppl.Plate('p', 3, within=doc)", "only one of"),
        ("ppl.Plate('p', like=token)", "'token', which is ragged"),
        ("ppl.Plate('p', within='doc')", "must be a Plate, but got 'doc'"),
        ("ppl.Plate('k', 4)", "different plate named 'k'"),
        ("with k, k: pass", "'k' is already open"),
        ("with token, doc: pass", "'doc' is already open"),
        ("with token, ppl.Plate('p', within=doc): pass", "ragged within 'doc'"),
        ("with ppl.Model(), k: pass", "of another model"),
        # Declarations
        ("ppl.Normal(0.0, 1.0, sd=1.0)", "name first"),
        ("ppl.Normal('s', 0.0, sd=1.0)", "already has a variable named 's'"),
        ("ppl.Normal('y', 0.0, 1.0)", "scale by keyword"),
        ("ppl.Normal('y', 0.0)", "exactly one of 'precision', 'variance', 'sd'"),
        ("ppl.Normal('y', 0.0, sd=1.0, variance=1.0)", "exactly one of"),
        ("ppl.Normal('y', 0.0, precison=1.0)", "Did you mean 'precision'"),
        ("ppl.Normal('y', 0.0, sd=1.0, observed=np.ones(3))", "data goes to fit"),
        ("ppl.Normal('y', 0.0, sd=1.0, over=d)", "takes no `over=`"),
        ("ppl.Data('y', s)", "must be known"),
        ("ppl.Data('y', over=token)", "ragged"),
        ("ppl.Index('y', 3)", "must be a Plate"),
        ("ppl.Chain('y', ppl.Normal.dist(0, sd=1), lambda p: ppl.Normal.dist(p, sd=1))", "needs an open plate"),
        ("with n: ppl.Chain('y', ppl.Normal.dist(0, sd=1), lambda p: p)", "must return a `.dist"),
        ("with n: ppl.Chain('y', ppl.Normal.dist(0, sd=1), lambda p: ppl.Categorical.dist(pi))", "same plates"),
        # The axes of arguments
        ("with n: ppl.Normal('y', x, sd=1.0)", "plate 'd', which is not open"),
        ("with doc: ppl.Normal('y', c, sd=1.0)", "plate 'token', which is not open"),
        ("with k: ppl.Normal('y', A, sd=1.0)", "plate 'k'"),
        ("ppl.Dirichlet('y', 1.0)", "needs `over=plate`"),
        ("ppl.MvNormal('y', mu, precision=1.0)", "they have 'k', 'd'"),
        ("ppl.Dirichlet('y', [1.0, 2.0], over=k)", "shape (2,), where shape (3,) is expected"),
        ("with d: ppl.Normal('y', [1.0, 2.0], sd=1.0)", "ppl.Data"),
        ("ppl.MvNormal('y', [s, s], precision=1.0, over=d)", "plain numbers"),
        # The values of arguments
        ("ppl.Normal('y', 0.0, sd=-1.0)", "positive number, but got -1.0"),
        ("ppl.Normal('y', np.nan, sd=1.0)", "finite"),
        ("ppl.Normal('y', 0.0, precision=s)", "must be a positive number, but 's' is"),
        ("ppl.Normal('y', 0.0, precision=-tau)", "it is negative"),
        ("ppl.Bernoulli('y', tau)", "from 0 to 1"),
        ("ppl.Categorical('y', [0.5, 0.4, 0.3], over=k)", "sum to 1"),
        ("ppl.Categorical('y', alpha)", "not a Dirichlet along 'd'"),
        ("ppl.MvNormal('y', 0.0, precision=[[1, 2], [2, 1]], over=d)", "positive definite"),
        ("ppl.Wishart('y', 2.0, scale=1.0, over=k)", "df must exceed"),
        # Expressions
        ("z + 1", "member of plate 'k', not a number"),
        ("s * k", "plate.size"),
        ("np.ones(2) * w", "ppl.Data"),
        ("s / 0", "Division by zero"),
        ("ppl.log(0)", "positive number"),
        ("w @ pi", "one plate that both sides have"),
        ("x @ x", "one plate that both sides have"),
        ("with d: w @ w", "the open plates are 'd'"),
        ("ppl.sum(w, over=k)", "its plates are 'd'"),
        ("A + 1", "'k' twice"),
        ("A @ pi", "'k' twice"),
        ("ppl.sum(S, over=d)", "'d' twice"),
        ("w[z]", "'z' cannot select from 'w'"),
        ("pi[coin]", "'coin' cannot select from 'pi'"),
        ("w['middle']", "'middle' cannot select"),
        ("pi[3]", "3 cannot select"),
        ("mu[t]", "a selector is an Index"),
        ("mu[:, 'left']", "leave out"),
        ("with n: ppl.Normal('v', t > s, sd=1.0)", "'s' is unknown and continuous"),
        ("ppl.where(s, 1, 2)", "'s' is unknown and continuous"),
        ("1 if coin else 0", "ppl.where"),
        ("sum(w)", "ppl.sum"),
        ("with ppl.Model('Other'): ppl.Normal('y', s, sd=1.0)", "belongs to model"),
    ],
)
def test_a_mistake_raises_at_its_line(mistake, message):
    with pytest.raises(ppl.ModelError) as caught:
        run(f"before = 1\n{mistake}\nafter = 1")
    assert message in str(caught.value)
    assert [frame.lineno for frame in traceback.extract_tb(caught.tb) if frame.filename == "<user>"] == [2]


def test_a_mistake_leaves_no_model_or_plate_open():
    with pytest.raises(ppl.ModelError, match="not a number"):
        run("with n, k: z + 1")
    with pytest.raises(ppl.ModelError, match="needs an open model"):
        ppl.Normal("y", 0.0, sd=1.0)


def test_a_failed_declaration_adds_nothing():
    names = run("")
    with names["model"] as model:
        before = list(model.graph.variables)
        with pytest.raises(ppl.ModelError), names["n"]:
            ppl.Chain("y", ppl.Categorical.dist([0.2, 0.3, 0.5], over=names["k"]), lambda previous: previous)
        assert list(model.graph.variables) == before


def test_a_bare_array_is_copied():
    names = run("prior = np.ones(3); ppl.Dirichlet('y', prior, over=k); prior[0] = 9")
    graph = names["model"].graph
    assert value_of(graph, graph["y"].distribution.concentration, [Axis("k")]).tolist() == [1, 1, 1]


def test_the_dependency_graph():
    graph = run("with n: ppl.MvNormal('y', mu[z], precision=[1, 2], observed=True)")["model"].to_networkx()
    assert set(graph.edges) == {("pi", "z"), ("mu", "y"), ("z", "y")}
    assert graph.nodes["y"] == {"kind": "observed", "plates": ("n",), "distribution": "MvNormal"}
