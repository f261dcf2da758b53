"""Every distribution against its SciPy twin. A new distribution is one more row of TABLE."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from ppl import distributions as dist
from ppl.data.dataset import Dataset
from ppl.distributions.building import with_options
from ppl.ir import functions
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Axis, Ref

SIZE, DRAWS = 3, 20_000
EVENT, SAMPLE = (Axis("d"), Axis("d", 1)), Axis("sample")
VECTOR, P = np.array([0.7, -1.2, 3.0]), np.array([0.2, 0.5, 0.3])
MATRIX = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])


@dataclass
class Row:
    family: type
    arguments: dict
    twin: object
    spellings: tuple = ()
    """Each is (the parameter, another name for it, its value under that name)."""
    marginals: object = None
    """The twin of each entry, for a distribution of vectors that has quantiles."""
    to_twin: Callable = np.asarray
    from_twin: Callable = np.asarray

    def sample(self, count):
        return self.twin.rvs(size=count, random_state=np.random.default_rng(0))

    def log_density(self, points):
        density = getattr(self.twin, "logpmf", None) or self.twin.logpdf
        return np.array([density(point) for point in points])

    def broadcast(self, count):
        ranks = {name: constraint.rank for name, constraint in self.family.constraints().items()}
        return [np.broadcast_to(value, (count, *[SIZE] * ranks[name])) for name, value in self.arguments.items()]


class Sticks:
    """Beta fractions, with the pieces that they leave. Its density is that of the fractions."""

    def __init__(self, a, b):
        self.fractions = stats.beta(a, b)

    @staticmethod
    def pieces(taken, left):
        return np.insert(taken, SIZE - 1, 1, -1) * np.insert(left, 0, 1, -1).cumprod(-1)

    def rvs(self, size, random_state):
        taken = self.fractions.rvs((size, SIZE - 1), random_state=random_state)
        return self.pieces(taken, 1 - taken)

    def logpdf(self, x):
        return self.fractions.logpdf((x / x[::-1].cumsum()[::-1])[:-1]).sum()

    def mean(self):
        return self.pieces(self.fractions.mean(), 1 - self.fractions.mean())

    def var(self):
        mean, var = self.fractions.stats()
        return self.pieces(var + mean**2, var + (1 - mean) ** 2) - self.mean() ** 2

    def entropy(self):
        return self.fractions.entropy().sum()


class Root(stats.rv_continuous):
    """The square root of InverseGamma(6.5, 4)."""

    square = stats.invgamma(6.5, scale=4)

    def _pdf(self, x):
        return 2 * x * self.square.pdf(x**2)

    def _ppf(self, q):
        return np.sqrt(self.square.ppf(q))

    def _munp(self, n):
        return self.expect(lambda x: x**n, epsrel=1e-12)


class InverseWishart:
    """SciPy's, with the entropy worked out from the Wishart's by a change of variables."""

    def __init__(self, df, scale):
        twin, wishart = stats.invwishart(df, scale), stats.wishart(df, np.linalg.inv(scale))
        self.rvs, self.logpdf, self.mean, self.var = twin.rvs, twin.logpdf, twin.mean, twin.var
        logdet = special.digamma((df - np.arange(SIZE)) / 2).sum() + np.linalg.slogdet(2 * wishart.scale)[1]
        self.entropy = lambda: wishart.entropy() - (SIZE + 1) * logdet


class Centred:
    """A twin with no moments, whose median stands for its mean."""

    def __init__(self, twin):
        self.twin, self.mean, self.var = twin, twin.median(), np.inf

    def __getattr__(self, name):
        return getattr(self.twin, name)


TABLE = [
    Row(
        dist.Normal,
        {"mean": 1.5, "precision": 0.25},
        stats.norm(1.5, 2),
        [("precision", "variance", 4.0), ("precision", "sd", 2.0)],
    ),
    Row(
        dist.MvNormal,
        {"mean": VECTOR, "precision": np.linalg.inv(MATRIX)},
        stats.multivariate_normal(VECTOR, MATRIX),
        [("precision", "covariance", MATRIX)],
    ),
    Row(dist.Gamma, {"shape": 2.5, "rate": 4.0}, stats.gamma(2.5, scale=0.25)),
    Row(
        dist.StudentT,
        {"df": 9.0, "mean": 1.5, "precision": 0.25},
        stats.t(9, 1.5, 2),
        [("precision", "variance", 4.0), ("precision", "sd", 2.0)],
    ),
    Row(dist.Laplace, {"mean": 1.5, "scale": 2.0}, stats.laplace(1.5, 2)),
    Row(dist.NegativeBinomial, {"n": 2.5, "mean": 4.0}, stats.nbinom(2.5, 2.5 / 6.5)),
    Row(dist.Exponential, {"rate": 4.0}, stats.expon(scale=0.25)),
    Row(dist.HalfNormal, {"scale": 2.0}, stats.halfnorm(scale=2)),
    Row(dist.HalfCauchy, {"scale": 2.0}, stats.halfcauchy(scale=2)),
    Row(dist.Wishart, {"df": 7.5, "scale": MATRIX}, stats.wishart(7.5, MATRIX)),
    Row(dist.Beta, {"a": 2.5, "b": 4.0}, stats.beta(2.5, 4)),
    Row(dist.Dirichlet, {"concentration": 8 * P}, stats.dirichlet(8 * P), marginals=stats.beta(8 * P, 8 - 8 * P)),
    Row(
        dist.Bernoulli,
        {"p": 0.3},
        stats.bernoulli(0.3),
        [("p", "logits", special.logit(0.3)), ("p", "probit", stats.norm.ppf(0.3))],
    ),
    Row(
        dist.Categorical,
        {"p": P},
        stats.multinomial(1, P),
        [("p", "logits", np.log(P) + 5)],
        to_twin=lambda codes: np.eye(SIZE)[codes],
        from_twin=lambda indicators: indicators.argmax(-1),
    ),
    Row(dist.InverseGamma, {"shape": 9.5, "scale": 4.0}, stats.invgamma(9.5, scale=4)),
    Row(dist.RootInverseGamma, {"shape": 6.5, "scale": 4.0}, Root(a=0)()),
    Row(dist.InverseWishart, {"df": 14.5, "scale": MATRIX}, InverseWishart(14.5, MATRIX)),
    Row(
        dist.LogNormal,
        {"mean": 1.5, "precision": 4.0},
        stats.lognorm(0.5, scale=np.exp(1.5)),
        [("precision", "variance", 0.25), ("precision", "sd", 0.5)],
    ),
    Row(dist.VonMises, {"mean": 0.2, "concentration": 6.0}, stats.vonmises(6.0, 0.2)),
    Row(dist.StickBreaking, {"concentration": 2.5}, Sticks(np.ones(2), 2.5)),
    Row(dist.BetaSticks, {"a": np.array([2, 4, 3.5]), "b": np.array([6.5, 3.5, 0])}, Sticks([2, 4], [6.5, 3.5])),
    Row(
        dist.Binomial,
        {"n": 12.0, "p": 0.3},
        stats.binom(12, 0.3),
        [("p", "logits", special.logit(0.3)), ("p", "probit", stats.norm.ppf(0.3))],
    ),
    Row(dist.Multinomial, {"p": P, "n": 9.0}, stats.multinomial(9, P), [("p", "logits", np.log(P) + 5)]),
    Row(dist.Uniform, {"lower": -1.0, "upper": 2.5}, stats.uniform(-1, 3.5)),
    Row(dist.Weibull, {"shape": 1.7, "scale": 2.0}, stats.weibull_min(1.7, scale=2)),
    Row(dist.Cauchy, {"mean": 1.5, "scale": 2.0}, Centred(stats.cauchy(1.5, 2))),
    Row(dist.Logistic, {"mean": 1.5, "scale": 2.0}, stats.logistic(1.5, 2)),
    Row(dist.Poisson, {"rate": 3.5}, stats.poisson(3.5)),
]


def each(rows):
    return pytest.mark.parametrize("row", rows, ids=lambda row: row.family.__name__)


each_row = each(TABLE)
each_family = each([row for row in TABLE if issubclass(row.family, dist.Family)])


def entry(name, value):
    return Ref(name, EVENT[: np.ndim(value)])


def declare(family, arguments):
    return family({name: entry(name, value) for name, value in arguments.items()}, EVENT[: family.event_rank()])


def points(row):
    return Ref("points", (SAMPLE, *EVENT[: row.family.support.rank]))


def value_of(expr, arrays):
    """With the axis of the points in `arrays["points"]` first, and the event axes last."""
    labels = {"d": range(SIZE), "sample": range(len(arrays.get("points", ())))}
    return evaluate(expr, [axis for axis in (SAMPLE, *EVENT) if axis in expr.axes], Dataset(labels, arrays))


def spelled(row):
    yield row.arguments
    for parameter, name, value in row.spellings:
        yield {key: given for key, given in row.arguments.items() if key != parameter} | {name: value}


def twin_moments(twin):
    def read(name):
        return getattr(twin, name)() if callable(getattr(twin, name)) else getattr(twin, name)

    return read("mean"), read("var") if hasattr(twin, "var") else np.diag(read("cov"))


def assert_mean(draws, expected):
    assert np.all(np.abs(draws.mean(0) - expected) <= 4.5 * draws.std(0) / np.sqrt(len(draws)))


def test_the_table_has_every_distribution_and_spelling():
    classes = [value for value in vars(dist).values() if inspect.isclass(value) and not inspect.isabstract(value)]
    proper = [family for family in classes if issubclass(family, dist.Distribution) and family.is_proper]
    # These take several arguments for one parameter, and have their twins in test_ordinal.py and test_correlations.py.
    declared = {family: set(family.constraints()) for family in proper if family not in (dist.Ordinal, dist.LKJ)}
    declared[dist.MvNormal] -= {"sd", "correlation"}
    assert {row.family: set().union(*spelled(row)) for row in TABLE} == declared


@each_row
def test_log_density_in_each_spelling(row):
    sample = row.sample(20)
    for arguments in spelled(row):
        density = declare(row.family, arguments).log_density(points(row))
        assert_allclose(
            value_of(density, arguments | {"points": row.from_twin(sample)}), row.log_density(sample), 1e-10
        )


@each_row
def test_moments_in_each_spelling(row):
    for arguments in spelled(row):
        moments = [value_of(moment, arguments) for moment in declare(row.family, arguments).moments()]
        assert_allclose(moments, twin_moments(row.twin), 1e-10)


@each_row
def test_draws_follow_the_twin(row):
    draws = row.family.draw(np.random.default_rng(1), *row.broadcast(DRAWS))
    assert row.family.support.holds(draws).all()
    draws, (mean, variance) = row.to_twin(draws), twin_moments(row.twin)
    if np.isfinite(variance).all():
        assert_mean(draws, mean)
        assert_mean((draws - mean) ** 2, variance)
    # A projection sees the dependence between entries too.
    direction = np.random.default_rng(2).normal(size=np.size(mean))
    ours, theirs = (sample.reshape(DRAWS, -1) @ direction for sample in (draws, row.sample(DRAWS)))
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > 1e-3


@each([row for row in TABLE if row.family.support.rank < 2 and row.family.quantile(0.5, *row.broadcast(1)) is not None])
@pytest.mark.parametrize("probability", [0.001, 0.3, 0.975])
def test_quantiles(row, probability):
    expected = (row.marginals or row.twin).ppf(probability)
    assert_allclose(row.family.quantile(probability, *row.broadcast(1))[0], expected, 1e-9)


@each([row for row in TABLE if row.family.has_cdf()])
def test_tail_probabilities_in_each_spelling(row):
    x = row.twin.ppf([1e-9, 1e-3, 0.3, 0.7, 0.999, 1 - 1e-6])
    for arguments in spelled(row):
        family, arrays = declare(row.family, arguments), arguments | {"points": x}
        for ours, theirs in ((family.log_cdf, row.twin.cdf), (family.log_sf, row.twin.sf)):
            assert_allclose(np.exp(value_of(ours(points(row)), arrays)), theirs(x), 1e-6)


@each([row for row in TABLE if row.family.has_cdf() and row.family is not dist.Uniform])
@pytest.mark.parametrize("ends", [(0.2, None), (None, 0.6), (0.3, 0.7), (0.9995, None)])
def test_a_truncated_distribution_is_its_twin_within_the_bounds(row, ends):
    bounds = {key: float(row.twin.ppf(end)) for key, end in zip(("lower", "upper"), ends, strict=True) if end}
    kind, arguments = with_options(row.family, bounds), row.arguments | bounds
    before = row.twin.cdf(bounds["lower"] - kind.support.discrete) if "lower" in bounds else 0.0
    mass = (row.twin.cdf(bounds["upper"]) if "upper" in bounds else 1.0) - before
    x = row.twin.ppf(before + mass * np.array([0.3, 0.6]))
    density = value_of(declare(kind, arguments).log_density(points(row)), arguments | {"points": x})
    assert_allclose(density, row.log_density(x) - np.log(mass), 1e-7, 1e-7)
    assert_allclose(kind.quantile(0.3, *arguments.values()), x[0], 1e-7)
    draws = kind.draw(np.random.default_rng(0), *(np.full(400, value) for value in arguments.values()))
    assert bounds.get("lower", -np.inf) <= draws.min() and draws.max() <= bounds.get("upper", np.inf)
    assert (draws <= x[1]).mean() == pytest.approx((row.twin.cdf(x[1]) - before) / mass, abs=0.09)


@each_family
def test_no_step_from_the_mode_raises_the_density(row):
    mode = value_of(declare(row.family, row.arguments).mode(), row.arguments)
    nearby = mode + 1e-3 * (row.sample(100) - mode)
    assert row.log_density(nearby).max() < row.log_density([mode])[0]


def regress_on_statistics(row):
    """The constant, and the coefficient of each statistic, in the family's own log density."""
    family, arrays = declare(row.family, row.arguments), row.arguments | {"points": row.from_twin(row.sample(60))}
    statistics = {name: value_of(statistic, arrays) for name, statistic in family.statistics(points(row)).items()}
    varying = {name: np.ptp(statistic) > 0 for name, statistic in statistics.items()}
    statistics = {name: statistic * varying[name] for name, statistic in statistics.items()}
    columns = [np.ones((60, 1)), *(statistic.reshape(60, -1) for statistic in statistics.values())]
    density = value_of(family.log_density(points(row)), arrays)
    # The shortest solution shares a coefficient equally between the two halves of a symmetric matrix.
    solution = np.linalg.lstsq(np.hstack(columns), density, rcond=1e-10)[0]
    assert_allclose(np.hstack(columns) @ solution, density, atol=1e-9)
    constant, *parts = np.split(solution, np.cumsum([column.shape[1] for column in columns])[:-1])
    shaped = {name: part.reshape(statistics[name].shape[1:]) for name, part in zip(statistics, parts, strict=True)}
    shaped = {name: part * varying[name] for name, part in shaped.items()}
    return constant[0], shaped


@each_family
def test_from_natural_inverts_the_coefficients_of_the_log_density(row):
    _, natural = regress_on_statistics(row)
    usual = declare(row.family, row.arguments).from_natural({name: entry(name, natural[name]) for name in natural})
    assert usual.keys() == row.arguments.keys()
    for name, expected in row.arguments.items():
        assert_allclose(value_of(usual[name], natural), expected, 1e-8)


@each_family
def test_expectations_match_the_twins_draws_and_entropy(row):
    family, arrays = declare(row.family, row.arguments), row.arguments | {"points": row.from_twin(row.sample(DRAWS))}
    expected = {name: value_of(mean, arrays) for name, mean in family.expectations().items()}
    for name, statistic in family.statistics(points(row)).items():
        assert_mean(value_of(statistic, arrays), expected[name])
    constant, natural = regress_on_statistics(row)
    assert_allclose(
        -constant - sum(np.sum(natural[name] * expected[name]) for name in natural), row.twin.entropy(), 1e-8
    )
    x = Ref("x", EVENT[: row.family.support.rank])
    assert_allclose(value_of(family.entropy(x, family.expectations()), row.arguments), row.twin.entropy(), 1e-8)


@pytest.mark.parametrize(
    ("family", "arguments", "mode"),
    [
        (dist.Gamma, {"shape": 0.5, "rate": 2.0}, 0),
        (dist.Beta, {"a": 0.5, "b": 3.0}, 0),
        (dist.Beta, {"a": 3.0, "b": 1.0}, 1),
        (dist.Beta, {"a": 1.0, "b": 0.5}, 1),
        (dist.Dirichlet, {"concentration": np.array([0.5, 2.0, 4.0])}, [0, 0.25, 0.75]),
        (dist.Dirichlet, {"concentration": np.full(3, 0.5)}, [1 / 3] * 3),
    ],
)
def test_a_mode_on_the_edge(family, arguments, mode):
    assert_allclose(value_of(declare(family, arguments).mode(), arguments), mode)


@pytest.mark.parametrize(("family", "arguments"), [(dist.Poisson, {"rate": 0.0}), (dist.Bernoulli, {"p": 0.0})])
def test_a_certain_outcome_has_log_density_zero(family, arguments):
    assert value_of(declare(family, arguments).log_density(Ref("y")), arguments | {"y": 0.0}) == 0


def test_dirichlet_draws_survive_tiny_and_zero_concentrations():
    draws = dist.Dirichlet.draw(np.random.default_rng(0), np.broadcast_to([1e-5, 0.0, 3e-5], (DRAWS, SIZE)))
    assert_allclose(draws.sum(1), 1)
    assert not draws[:, 1].any()
    assert_mean(draws[:, 0], 0.25)


@pytest.mark.parametrize(("shape", "finite"), [(0.5, [False, False]), (1.5, [True, False]), (2.5, [True, True])])
def test_a_moment_that_does_not_exist_is_infinite(shape, finite):
    arguments = {"shape": shape, "scale": 2.0}
    moments = [value_of(moment, arguments) for moment in declare(dist.InverseGamma, arguments).moments()]
    assert_allclose(moments, stats.invgamma(shape, scale=2).stats())
    assert np.isfinite(moments).tolist() == finite


def test_bessel_functions_hold_from_uniform_to_sharp():
    kappa = np.array([0, 1e12])
    assert_allclose(functions.log_bessel(kappa), [0, 1e12 - np.log(2 * np.pi * 1e12) / 2], 1e-15)
    assert_allclose(functions.bessel_ratio(kappa), [0, 1 - 0.5e-12], 1e-15)
    assert_allclose(functions.angle_variance(kappa), [np.pi**2 / 3, 1e-12], 1e-10)


@pytest.mark.parametrize(
    ("ours", "theirs"), [(functions.digamma, special.digamma), (functions.lgamma, special.gammaln)]
)
def test_gamma_functions_of_large_arrays_in_any_layout(ours, theirs):
    x = np.concatenate([np.geomspace(1e-29, 1e29, 40_000), np.linspace(0.01, 20, 40_000)]).reshape(20, 40, 100)
    layouts = [x, x.T, x.transpose(1, 2, 0), x[::-1, ::2], np.broadcast_to(x[:1], x.shape), np.arange(1, 40_000)]
    for array in [*layouts, np.append(x, [1e300, -0.5, np.nan])]:
        assert_allclose(ours(array), theirs(array), rtol=1e-14, atol=2e-14)
