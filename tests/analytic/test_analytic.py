"""The closed forms, against worked values and against the general engine on the same model."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, stats
from threadpoolctl import threadpool_limits

import ppl
from ppl.analytic import factorize, reduced_rank_regression, sparse_additive

X = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
Y = np.array([[3, 2], [1, 0], [-1, -1], [-3, -1]])


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """On a busy machine, BLAS threads make small SVDs a hundred times slower."""
    with threadpool_limits(1):
        yield


def near(expected):
    return pytest.approx(expected, abs=2e-6)


def with_values(values, rows=3, columns=5, seed=0):
    rng = np.random.default_rng(seed)
    left, right = (np.linalg.qr(rng.normal(size=(size, len(values))))[0] for size in (rows, columns))
    return left * values @ right.T


def low_rank(rows, columns, rank, seed=0):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(rows, rank)) @ rng.normal(size=(rank, columns))
    return signal, signal + 0.5 * rng.normal(size=signal.shape)


def test_a_fixed_prior():
    found = factorize(with_values([10, 5, 1]), noise_variance=1, prior_variance=1)
    assert (found.rank, found.threshold, found.elbo) == near((2, 2.606010, -46.134581))
    assert found.singular_values == near([8.595012, 3.180196])
    assert found.mean == near(with_values([8.595012, 3.180196, 0]))
    assert found.right_variances == near([0.110499, 0.243961, 0.558258])
    assert found.left_variances == near([0.090499, 0.163961, 0.263763])
    turned = factorize(with_values([10, 5, 1]).T, noise_variance=1, prior_variance=1)
    assert turned.left_variances == near(found.right_variances)
    assert turned.mean == near(found.mean.T)


@pytest.mark.parametrize(
    ("value", "estimate", "variance", "elbo"),
    [(0, 0, 0.99995, -9.629379), (1, 0, 0.99995, -10.129379), (2, 1.4999, 0.5, -10.822626)],
)
def test_one_number_under_a_nearly_flat_prior(value, estimate, variance, elbo):
    found = factorize([[value]], noise_variance=1, prior_variance=1e4)
    assert (found.mean.item(), found.left_variances.item(), found.elbo) == near((estimate, variance, elbo))
    assert found.threshold == near(1.00005)
    assert np.abs(found.left).sum() == near(estimate**0.5)


def test_a_learned_prior():
    found = factorize(with_values([10, 5, 1]), noise_variance=1)
    assert (found.threshold, found.elbo) == near((4.391814, -41.791415))
    assert found.mean == near(with_values([9.183667, 3.213275, 0]))
    assert factorize([[3]], noise_variance=1).mean.item() == near(2.284701)
    weak = factorize([[2.1]], noise_variance=1)
    assert (weak.rank, weak.threshold, weak.elbo) == near((0, 2.216036, -3.123939))


@pytest.mark.parametrize(("rows", "signal"), [(10, 2.512862), (6, 1.949898), (1, 0.822211)])
def test_the_threshold_of_a_learned_prior(rows, signal):
    expected = np.sqrt(10 * (1 + signal) * (1 + rows / 10 / signal))
    assert factorize(np.ones((rows, 10)), noise_variance=1).threshold == near(expected)


def test_learned_noise():
    found = factorize(with_values([10, 2, 1]))
    assert (found.noise_variance, *found.singular_values, found.elbo) == near((0.726297, 9.410554, -32.799941))
    nothing = factorize(with_values([10, 5, 1]))
    assert (nothing.noise_variance, nothing.rank) == near((8.4, 0))


@pytest.mark.parametrize("prior", [None, 0.01, 1.0, 100.0])
def test_no_other_noise_level_has_a_higher_bound(prior):
    rng = np.random.default_rng(0)
    for seed in range(8):
        matrix = with_values(np.exp(rng.normal(0, 2, 6)), 6, int(rng.integers(6, 12)), seed)
        options = {"prior_variance": prior, "max_rank": [None, 2][seed % 2]}
        best = factorize(matrix, **options)
        others = (factorize(matrix, noise_variance=best.noise_variance * r, **options) for r in np.logspace(-4, 4, 81))
        assert max(other.elbo for other in others) <= best.elbo + 1e-9


def test_the_rank_is_recovered_at_one_and_a_half_times_the_threshold():
    signal, rng = with_values(np.full(5, np.sqrt(1.5 * 2.411398 * 200)), 100, 200), np.random.default_rng(1)
    assert {factorize(signal + rng.normal(size=signal.shape)).rank for _ in range(20)} == {5}


@pytest.mark.parametrize("unit", [1e-100, 1e-6, 1e100])
def test_units_do_not_matter(unit):
    noisy = low_rank(20, 30, 3)[1]
    for solve in (factorize, sparse_additive, lambda y: reduced_rank_regression(noisy[:, :5], y)):
        plain, scaled = solve(noisy), solve(unit * noisy)
        assert scaled.rank == plain.rank
        assert scaled.mean / unit == pytest.approx(plain.mean, abs=1e-4)
        assert scaled.elbo + noisy.size * np.log(unit) == pytest.approx(plain.elbo)


@pytest.mark.parametrize("solve", [factorize, sparse_additive])
def test_a_matrix_with_no_noise(solve):
    signal = low_rank(20, 30, 3)[0]
    found = solve(signal)
    assert found.rank == 3
    assert found.mean == pytest.approx(signal, abs=1e-8)


def engine(matrix, rank, prior=None, noise=None, **options):
    with ppl.Model() as model:
        i, j, h = ppl.Plate("i"), ppl.Plate("j"), ppl.Plate("h", rank)
        with h:
            variance = prior or ppl.Param("variance")
            with i:
                a = ppl.Normal("a", 0.0, variance=variance)
            with j:
                b = ppl.Normal("b", 0.0, variance=prior or 1.0)
        noise = noise or ppl.Param("noise")
        with i, j:
            ppl.Normal("v", a @ b, variance=noise, observed=True)
    return model.fit({"v": matrix}, **options)


@pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")
@pytest.mark.parametrize(("prior", "noise", "gap"), [(1.0, 0.25, 1e-4), (2.0, None, 1e-4), (None, None, 0.05)])
def test_the_engine_approaches_the_bound_and_never_passes_it(prior, noise, gap):
    matrix = with_values([15, 9], 8, 12) + np.random.default_rng(1).normal(0, 0.5, (8, 12))
    best = factorize(matrix, prior_variance=prior, noise_variance=noise, max_rank=3)
    fit = engine(matrix, 3, prior, noise, max_sweeps=500)
    assert best.elbo - gap < fit.elbo
    assert fit.history.max() <= best.elbo + 1e-9
    assert fit.predict("v").mean == pytest.approx(best.mean, abs=0.02)


def test_the_worked_regression():
    found = reduced_rank_regression(X, Y, noise_variance=1, prior_variance=1)
    assert (*found.singular_values, found.elbo) == near((2.05, -16.559393))
    assert found.coefficients == near(np.linalg.lstsq(X, Y)[0] * 2.05 / 2.5)


def test_regression_with_learned_noise_matches_the_engine():
    rng = np.random.default_rng(0)
    x = np.linalg.qr(stats.zscore(rng.normal(size=(40, 4))))[0] * np.sqrt(40)
    y = x @ low_rank(4, 3, 1)[0] + rng.normal(size=(40, 3))
    y -= y.mean(0)
    with ppl.Model() as model:
        n, d, out, h = ppl.Plate("n"), ppl.Plate("d"), ppl.Plate("out"), ppl.Plate("h", 2)
        noise = ppl.Param("noise")
        with h, d:
            a = ppl.Normal("a", 0.0, sd=1.0)
        with out, h:
            b = ppl.Normal("b", 0.0, sd=1.0)
        with n:
            hidden = ppl.sum(ppl.Data("x", over=d) * a, over=d)
            with out:
                ppl.Normal("y", b @ hidden, variance=noise, observed=True)
    fit, found = model.fit({"x": x, "y": y}), reduced_rank_regression(x, y, prior_variance=1, max_rank=2)
    assert (found.elbo, found.noise_variance) == pytest.approx((fit.elbo, fit["noise"].mean), abs=1e-3)


def test_regression_ignores_units_offsets_and_repeats_of_the_inputs():
    rng = np.random.default_rng(0)
    x, truth = rng.normal(size=(300, 6)), low_rank(6, 8, 2)[0]
    y = x @ truth + 5 + rng.normal(size=(300, 8))
    plain = reduced_rank_regression(x, y)
    assert plain.rank == 2
    assert plain.coefficients == pytest.approx(truth, abs=0.2)
    messy = pd.DataFrame(np.c_[x * np.logspace(-6, 6, 6) + [0, 0, 1e4, 0, 0, 1e9], x[:, 2], np.full(300, 0.1)])
    found = reduced_rank_regression(messy, y)
    assert found.elbo == pytest.approx(plain.elbo)
    assert found.predict(messy.iloc[:, ::-1]) == pytest.approx(plain.mean, abs=1e-5)


def test_the_worked_sparse_additive_model():
    matrix = np.full((6, 8), 2.0)
    matrix[0, 0] = 9
    found = sparse_additive(matrix, ["low_rank", "element"], noise_variance=1)
    assert (*found.singular_values, found.elbo) == near((12.855353, -78.998292))
    assert found.parts["element"].ravel() == near([6.816882] + [0] * 47)


def test_each_term_takes_its_own_outliers():
    signal, matrix = low_rank(40, 60, 3)
    rng = np.random.default_rng(1)
    matrix[7] += 6 * rng.normal(size=60)
    matrix[:, 11] += 6 * rng.normal(size=40)
    matrix[[2, 20, 30], [5, 40, 50]] += 15
    found = sparse_additive(matrix)
    assert found.rank == 3
    assert np.flatnonzero(found.parts["row"].any(1)).tolist() == [7]
    assert np.flatnonzero(found.parts["column"].any(0)).tolist() == [11]
    assert found.parts["element"][[2, 20, 30], [5, 40, 50]] == pytest.approx(15, abs=2)
    assert found.noise_variance == pytest.approx(0.25, rel=0.2)
    assert np.diff(found.history).min() > -1e-9


def test_a_low_rank_term_alone_is_the_factorization():
    matrix = low_rank(10, 15, 2)[1]
    assert sparse_additive(matrix, ["low_rank"]).elbo == pytest.approx(factorize(matrix).elbo)


@pytest.mark.parametrize(
    "form", [np.ndarray.tolist, pd.DataFrame, pl.DataFrame, np.float16, np.uint8, lambda m: m.astype(object)]
)
def test_any_table_or_type_of_number(form):
    matrix = np.round(10 * low_rank(9, 12, 2)[1]) + 128
    given = form(matrix)
    assert factorize(given).elbo == pytest.approx(factorize(matrix).elbo)
    assert np.array_equal(given, matrix)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: factorize([[1, np.nan], [2, 3]]), "gap at row 0, column 1"),
        (lambda: factorize(np.ma.masked_equal([[1, 2], [3, 4]], 3)), "gap at row 1, column 0"),
        (lambda: factorize(pl.DataFrame({"a": [1, None], "b": [1, 2]})), "gap at row 1, column 'a'"),
        (lambda: factorize([[1, np.inf]]), "finite"),
        (lambda: factorize(pd.DataFrame({"a": [1, 2], "who": ["x", "y"]})), "'x' at row 0, column 'who'"),
        (lambda: factorize([[1j]]), "real numbers"),
        (lambda: factorize([1, 2]), "shape"),
        (lambda: factorize(np.zeros((0, 3))), "shape"),
        (lambda: factorize(sparse.eye_array(3)), "toarray"),
        (lambda: factorize(np.zeros((2, 3))), "noise_variance"),
        (lambda: factorize(X, noise_variance=0), "positive"),
        (lambda: factorize(X, prior_variance=np.nan), "positive"),
        (lambda: factorize(X, max_rank=1.5), "whole number"),
        (lambda: reduced_rank_regression(X, Y[:3]), "X has 4 and Y has 3"),
        (lambda: reduced_rank_regression(*(pd.DataFrame(X, list(i)) for i in ("abcd", "dcba"))), "row labels"),
        (lambda: reduced_rank_regression(np.ones((4, 2)), Y), "varies"),
        (lambda: reduced_rank_regression(np.eye(4), Y), "can fit any Y"),
        (lambda: reduced_rank_regression(X, Y).predict([[1]]), "2 columns"),
        (lambda: sparse_additive(X, ["rows"]), "Did you mean 'row'"),
        (lambda: sparse_additive(X, "row"), "list of names"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ppl.Error, match=message):
        call()
