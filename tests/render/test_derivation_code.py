"""A derivation as a NumPy module and as SymPy equations: both must do what the library does."""

import importlib
from itertools import product

import numpy as np
import pandas as pd
import pytest
import sympy
from helpers import derivation_cases as cases
from helpers import paper_models as papers
from helpers.numpy_runs import both_bounds, load
from scipy import optimize, special

import ppl
from ppl import examples
from ppl.examples import gmm, lda

SERVED = [
    *(cases.survival, cases.grades),
    *(cases.weighted_topics, cases.mixture_with_gaps, cases.ratings, cases.scaled_regression, cases.point_mixture),
    *(cases.sticks, cases.change_point, cases.hidden_markov, cases.state_space, cases.logistic, *papers.PAPERS),
]
PAIRS = np.array([[0, 0, 0, 1, 1, 2], [1, 2, 3, 2, 3, 3]])
GALLERY = {
    "regression": lambda own, rng: (own.model(), own.data().head(8)),
    "selection": lambda own, rng: (own.model(), {"x": rng.normal(size=(6, 3)), "y": rng.normal(size=6)}),
    "robust": lambda own, rng: (own.model(), {name: column[:8] for name, column in own.data().items()}),
    "softmax": lambda own, rng: (own.model(), own.data()[0].iloc[::25]),
    "slopes": lambda own, rng: (own.model(), own.data(subjects=4, days=4)),
    "hmm": lambda own, rng: (own.model(2), {"count": rng.poisson([1, 1, 9, 9, 9, 1])}),
    "kalman": lambda own, rng: (own.model(), {"y": rng.normal(size=8).cumsum()}),
    "changepoint": lambda own, rng: (own.model(), own.data().iloc[::15]),
    "pca": lambda own, rng: (own.model(2), {"x": own.data()[1][:6, :4]}),
    "nmf": lambda own, rng: (own.model(2), {"x": rng.poisson(2, (3, 4))}),
    "raters": lambda own, rng: (own.model(2), {"item": PAIRS[0], "rater": PAIRS[1], "answer": [0, 1, 1, 0, 0, 1]}),
    "communities": lambda own, rng: (own.model(2), {"i": PAIRS[0], "j": PAIRS[1], "edge": [1, 0, 0, 0, 1, 1]}),
}
"""A few rows for each model of the gallery that has a module. The main three are among the cases."""


def from_gallery(name):
    def case(rng):
        return *GALLERY[name](importlib.import_module(f"ppl.examples.{name}"), rng), {}

    return pytest.param(case, id=name)


def derived(case, **more):
    model, data, options = case(np.random.default_rng(0))
    return model.derive(data, **options | more)


@pytest.mark.parametrize("case", [*SERVED, *map(from_gallery, GALLERY)])
def test_the_module_reaches_the_librarys_bound_from_the_same_start(case):
    fit = cases.after_one_sweep(case)
    if is_split := any(block.split for block in fit.derivation.blocks):
        # The module's members take turns where the library's step together. Both start inside one optimum's basin.
        model, data, options = case(np.random.default_rng(0))
        fit = model.fit(data, tol=1e-2, refine=False, **options)
    bounds, expected = both_bounds(fit, 30 if is_split else 3)
    assert bounds[-1] == pytest.approx(expected, abs=1e-5)
    assert np.diff(bounds).min() > -1e-8


@pytest.mark.parametrize("name", sorted(set(examples.GALLERY) - GALLERY.keys()))
def test_the_rest_of_the_gallery_has_a_grid_and_says_so(name):
    with pytest.raises(
        ppl.ModelError, match=r"\((Grid|Weighted points).*is not printed as formulas|has no closed form"
    ):
        importlib.import_module(f"ppl.examples.{name}").model().derive().numpy()


def test_the_mixture_is_short_and_finds_the_librarys_optimum_from_its_own_start():
    rng = np.random.default_rng(0)
    x, model = rng.normal(np.repeat([[-2.0, 0.0], [2.0, 1.0]], 40, 0), 0.4), gmm.model(components=2)
    text = model.derive().numpy()
    q, bounds = load(text)(x)
    assert len(text.splitlines()) < 100
    assert bounds[-1] == pytest.approx(model.fit({"x": x}, refine=False).elbo, abs=1e-3)
    assert np.sort(q["m"][:, 0]) == pytest.approx([-2, 2], abs=0.2)
    assert load(text)(x, start=q, sweeps=1)[1][0] == pytest.approx(bounds[-1])
    with pytest.raises(ValueError, match="no parameters .'mean'"):
        load(text)(x, start={"mean": 0})


def test_a_point_with_no_closed_form_is_climbed_to_the_librarys_optimum():
    model, data = cases.learned_shape(np.random.default_rng(0))[:2]
    (q, bounds), fit = load(model.derive().numpy())(data["x"], sweeps=60), model.fit(data, tol=1e-9)
    assert bounds[-1] == pytest.approx(fit.elbo, abs=1e-6)
    assert q["alpha"] == pytest.approx(fit["alpha"].mean, rel=1e-3)


def test_a_step_that_overshoots_is_halved_until_the_bound_rises():
    x = np.array([-2.0, -1.0, 1.0, 2.0])  # the sign of x separates the outcomes, and whole steps swing for ever
    with ppl.Model() as model:
        w = ppl.Normal("w", 0.0, sd=10.0)
        with ppl.Plate("n"):
            ppl.Bernoulli("y", probit=w * ppl.Data("x"), observed=True)
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)

    def elbo(mean, sd):
        fit = special.log_ndtr(np.abs(x)[:, None] * (mean + sd * nodes)).sum(0) @ weights / weights.sum()
        return fit + np.log(sd / 10) + 0.5 - (mean**2 + sd**2) / 200

    best = optimize.minimize(lambda at: -elbo(at[0], np.exp(at[1])), [5.0, 1.0], method="Nelder-Mead")
    _, bounds = load(model.derive(refine=False).numpy())(x=x, y=1 * (x > 0), sweeps=200)
    assert np.diff(bounds).min() > -1e-9 and bounds[-1] == pytest.approx(-best.fun, abs=1e-3)


def test_topics_are_short_and_take_plain_arrays():
    doc, model = np.arange(120) % 6, lda.model(topics=2)
    word = 3 * (doc % 2) + np.random.default_rng(0).integers(3, size=120)
    text = model.derive().numpy(symbols=True)
    expected = model.fit({"w": [list(word[doc == d]) for d in range(6)]}, refine=False).elbo
    assert len(text.splitlines()) < 100
    assert "alpha_0_theta = 0.1" in text
    assert load(text)(word, doc)[1][-1] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("case", "options", "reason"),
    [
        (papers.local_trend, {}, r"the update of 'level', 'slope' \(Gaussian chain\) is not printed as formulas"),
        (cases.shape_on_a_grid, {}, "the update of 'alpha'|has no closed form"),
        (cases.topics, {"method": "gibbs"}, "it writes coordinate ascent"),
        (cases.topics, {"collapse": True}, "it writes coordinate ascent"),
    ],
)
def test_it_says_why_there_is_no_module(case, options, reason):
    with pytest.raises(ppl.ModelError, match=reason):
        derived(case, **options).numpy()


def test_the_module_refuses_data_that_its_equations_rule_out():
    derivation = derived(papers.blocks_without_loops)
    with pytest.raises(ValueError, match=r"need o\[n,n\] to be 0"):
        load(derivation.numpy())(np.ones((4, 4)))
    with pytest.raises(ppl.ModelError, match="without data"):
        gmm.model().derive().numpy_arguments()


def test_any_names_give_a_module_that_runs():
    with ppl.Model('"""\nraise SystemExit') as model:
        rows = ppl.Plate("a\nb")
        means = [ppl.Normal(name, 0.0, sd=1.0) for name in ("lambda", "平均", "np")]
        with rows:
            ppl.Normal(
                "fit",
                sum(mean * ppl.Data(name) for mean, name in zip(means, ("log", "x y", "x_y"), strict=True)),
                sd=1.0,
                observed=True,
            )
    data = dict(zip(("fit", "log", "x y", "x_y"), np.random.default_rng(0).normal(size=(4, 6)), strict=True))
    derivation = model.derive(data)
    assert load(derivation.numpy())(**derivation.numpy_arguments())[1][-1] == pytest.approx(model.fit(data).elbo)


def value_of(expr, arrays, at):
    """A SymPy expression's value, by loops."""
    if expr.is_Symbol:
        return at[expr] if expr in at else arrays[expr.name]
    if isinstance(expr, sympy.Sum):
        indices, _, highest = zip(*expr.limits, strict=True)
        entries = product(*(range(int(value_of(last, arrays, at)) + 1) for last in highest))
        return sum(value_of(expr.function, arrays, at | dict(zip(indices, codes, strict=True))) for codes in entries)
    if isinstance(expr, sympy.Indexed):
        return arrays[expr.base.name][tuple(int(value_of(index, arrays, at)) for index in expr.indices)]
    if isinstance(expr, sympy.FunctionMatrix):
        codes, (row, column) = range(value_of(expr.rows, arrays, at)), expr.lamda.variables
        return [[value_of(expr.lamda.expr, arrays, at | {row: i, column: j}) for j in codes] for i in codes]
    if isinstance(expr, sympy.Inverse | sympy.Determinant):
        return (np.linalg.inv if expr.is_Matrix else np.linalg.det)(value_of(expr.arg, arrays, at))
    parts = [value_of(part, arrays, at) for part in expr.args]
    return parts[0][parts[1], parts[2]] if hasattr(expr, "parent") else float(expr.func(*parts) if parts else expr)


def evaluated(equation, arrays):
    """The right side of an equation at each value of the left side's indices."""
    indices = getattr(equation.lhs, "indices", ())
    shape = [arrays[index.name[0].upper()] for index in indices]
    entries = (dict(zip(indices, codes, strict=True)) for codes in product(*map(range, shape)))
    return np.reshape([value_of(equation.rhs, arrays, at) for at in entries], shape)


def test_the_sympy_equations_are_a_sweep_of_the_mixture():
    derivation = derived(cases.mixture)
    fit, data = load(derivation.numpy()), derivation.numpy_arguments()
    (before, _), (after, _) = fit(**data, sweeps=1), fit(**data, sweeps=2)
    arrays = before | data | {"N": 7, "D": 2, "K": 2}
    for equation in derivation.to_sympy():
        arrays[equation.lhs.base.name] = evaluated(equation, arrays)
    for name, expected in after.items():
        np.testing.assert_allclose(arrays[name], expected, rtol=1e-8)


def test_sympy_gives_the_textbook_updates_of_topics():
    equations = {each.lhs.base.name: each for each in lda.model().derive().to_sympy(symbols=True)}
    arrays = {"K": 2, "D": 2, "V": 3, "token_count": 3, "alpha_0_beta": 0.5, "w": np.array([2, 0, 2])}
    arrays |= {"r": np.array([[0.25, 0.75], [0.5, 0.5], [1.0, 0.0]]), "alpha_theta": np.array([[1.0, 2.0], [3.0, 1.0]])}
    np.testing.assert_allclose(evaluated(equations["alpha_beta"], arrays), [[1, 0.5, 1.75], [1, 0.5, 1.25]])
    expected = special.digamma(arrays["alpha_theta"]) - special.digamma([[3], [4]])
    np.testing.assert_allclose(evaluated(equations["E_log_theta"], arrays), expected)


def test_a_stacked_gaussian_is_a_linear_system_that_its_solution_meets():
    derivation = derived(cases.regression)
    fit, data = load(derivation.numpy()), derivation.numpy_arguments()
    (before, _), (after, _) = fit(**data, sweeps=1), fit(**data, sweeps=2)
    arrays, met = before | data | {"N": 6, "D": 2} | {name: after[name] for name in after if name[0] in "mS"}, 0
    for equation in derivation.to_sympy():
        if isinstance(equation.lhs, sympy.Indexed | sympy.Symbol):
            arrays[str(getattr(equation.lhs, "base", equation.lhs))] = evaluated(equation, arrays)
        else:
            free = sorted((s for s in equation.free_symbols if s.is_integer and not s.is_positive), key=str)
            left = sympy.IndexedBase("gap")[tuple(free)] if free else sympy.Symbol("gap")
            np.testing.assert_allclose(evaluated(sympy.Eq(left, equation.lhs - equation.rhs), arrays), 0, atol=1e-9)
            met += 1
    assert met == 5


@pytest.mark.parametrize("case", [cases.hidden_markov, cases.random_walk, cases.softmax, cases.shape_on_a_grid])
def test_no_index_is_free_on_the_right_alone(case):
    for equation in derived(case).to_sympy():
        left, right = (
            {s for s in side.free_symbols if s.is_Symbol and s.is_integer and not s.is_positive}
            for side in equation.args
        )
        assert {symbol for symbol in right - left if symbol.name[0] in "ijknt"} == set()


def test_rows_in_partitions_are_never_passed_off_as_the_arguments():
    dask_frames = pytest.importorskip("dask.dataframe")
    model, data, _ = cases.ratings(np.random.default_rng(0))
    derivation = model.derive(dask_frames.from_pandas(pd.DataFrame(data), 2))
    assert callable(load(derivation.numpy()))
    with pytest.raises(ppl.DataError, match="lie in partitions"):
        derivation.numpy_arguments()
