"""Families that give only a log density, against their twins in SciPy."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import ppl
from ppl.extend import PI, Family, Parameter, constraints, distribution, lgamma, log


@distribution
class Nakagami(Family):
    support = constraints.POSITIVE
    shape, rate = Parameter(constraints.POSITIVE), Parameter(constraints.POSITIVE)

    def log_density(self, x):
        a, b = self.shape, self.rate
        return (2 * a - 1) * log(x) - b * x**2 + a * log(b) - lgamma(a) + log(2)


@distribution
class Wald(Family):
    support = constraints.POSITIVE
    mean, shape = Parameter(constraints.POSITIVE), Parameter(constraints.POSITIVE)

    def log_density(self, x):
        return log(self.shape / (2 * PI * x**3)) / 2 - self.shape * (x - self.mean) ** 2 / (2 * self.mean**2 * x)


@distribution
class Rayleigh(Family):
    support = constraints.POSITIVE
    scale = Parameter(constraints.POSITIVE)

    def log_density(self, x):
        return log(x) - 2 * log(self.scale) - x**2 / (2 * self.scale**2)


@distribution
class Share(Family):
    support = constraints.PROPORTION
    a, b = Parameter(constraints.POSITIVE), Parameter(constraints.POSITIVE)

    def log_density(self, x):
        a, b = self.a, self.b
        return (a - 1) * log(x) + (b - 1) * log(1 - x) + lgamma(a + b) - lgamma(a) - lgamma(b)


@distribution
class Reciprocal(Family):
    support = constraints.POSITIVE
    shape, scale = Parameter(constraints.POSITIVE), Parameter(constraints.POSITIVE)

    def log_density(self, x):
        return self.shape * log(self.scale) - lgamma(self.shape) - (self.shape + 1) * log(x) - self.scale / x


@distribution
class Failures(Family):
    support = constraints.COUNT
    p = Parameter(constraints.PROPORTION)

    def log_density(self, x):
        return x * log(1 - self.p) + log(self.p)


@distribution
class Relaxation(Family):
    support = constraints.POSITIVE
    rate = Parameter(constraints.POSITIVE)

    def log_density(self, x):
        return log(self.rate) - self.rate * x


@distribution
class Silence(ppl.extend.Distribution):
    """The event that a Poisson process has no arrival, which is always observed as 0."""

    support = constraints.BINARY
    exposure = Parameter(constraints.REAL)

    def log_density(self, x):
        return -self.exposure

    def moments(self):
        return 0 * self.exposure, 0 * self.exposure

    @classmethod
    def draw(cls, rng, exposure):
        return 0 * exposure


A_STATISTIC = {Nakagami: lambda x: x**2, Rayleigh: lambda x: x**2, Share: ppl.log, Reciprocal: ppl.log}
TWINS = [
    (Nakagami, (3.0, 0.5), stats.nakagami(3.0, scale=6**0.5)),
    (Nakagami, (0.3, 2.0), stats.nakagami(0.3, scale=0.15**0.5)),
    (Nakagami, (4e4, 1e-6), stats.nakagami(4e4, scale=2e5)),
    (Wald, (2.0, 5.0), stats.invgauss(2 / 5, scale=5.0)),
    (Rayleigh, (1.5,), stats.rayleigh(scale=1.5)),
    (Share, (2.0, 5.0), stats.beta(2.0, 5.0)),
    (Share, (3.0, 0.6), stats.beta(3.0, 0.6)),
    (Reciprocal, (1.5, 2.0), stats.invgamma(1.5, scale=2.0)),
    (Relaxation, (3.0,), stats.expon(scale=1 / 3)),
]


@pytest.mark.parametrize(("family", "arguments", "twin"), TWINS)
def test_with_no_exposure_the_posterior_is_the_prior(family, arguments, twin):
    with ppl.Model() as model:
        statistic = A_STATISTIC.get(family, lambda x: x)(family("x", *arguments))
        Silence("heard", ppl.Data("time") * statistic, observed=True)
    fit = model.fit({"time": 0.0, "heard": 0})
    x, (low, high) = fit["x"], twin.interval(1 - 1e-9)
    mode = optimize.minimize_scalar(lambda x: -twin.logpdf(x), bounds=(low, high), options={"xatol": 1e-9}).x
    assert (x.family, fit.exact) == (family.family.__name__, True)
    assert fit.elbo == pytest.approx(0, abs=1e-8)
    assert list(x.params.values()) == pytest.approx(arguments)
    assert [x.mean, x.var] == pytest.approx([twin.mean(), twin.var()], rel=1e-4)
    assert x.mode == pytest.approx(mode, rel=1e-6, abs=1e-5)
    assert x.interval(0.9) == pytest.approx(twin.interval(0.9), rel=1e-3)
    assert stats.kstest(x.sample(2000), twin.cdf).pvalue > 1e-3


def test_a_posterior_with_a_base_measure_is_exact(tmp_path):
    times = np.array([[0.5, 1.0], [0.1, 0.2]])
    with ppl.Model() as model, ppl.Plate("queue"):
        rate = Wald("rate", 2.0, 5.0)
        with ppl.Plate("wait"):
            Silence("heard", rate * ppl.Data("time"), observed=True)
    fit = model.fit({"time": times, "heard": 0 * times})

    def integral(function):
        prior = stats.invgauss(2 / 5, scale=5.0)
        return np.array(
            [integrate.quad(lambda x, t=t: function(x) * prior.pdf(x) * np.exp(-t * x), 0, 80)[0] for t in times.sum(1)]
        )

    evidence = integral(np.ones_like)
    assert (fit["rate"].family, fit.exact) == ("Wald", True)
    assert fit.elbo == pytest.approx(np.log(evidence).sum())
    assert fit["rate"].mean == pytest.approx(integral(lambda x: x) / evidence)
    assert fit[ppl.log(rate)].mean == pytest.approx(integral(np.log) / evidence, abs=2e-3)
    assert "Wald" in str(fit.derivation)
    fit.save(tmp_path / "fit.ppl")
    assert ppl.load(tmp_path / "fit.ppl")["rate"].mean == pytest.approx(fit["rate"].mean)


def test_a_term_in_the_base_measure_takes_the_posterior_out_of_the_family():
    with ppl.Model() as model:
        rate = Wald("rate", 2.0, 5.0)
        with ppl.Plate("day"):
            ppl.Poisson("count", rate, observed=True)
    posterior = stats.geninvgauss(6.5, np.sqrt(5 * (5 / 4 + 4)), scale=np.sqrt(5 / (5 / 4 + 4)))
    fit = model.fit({"count": [3, 4]})
    assert fit["rate"].family != "Wald"
    assert fit["rate"].mean == pytest.approx(posterior.mean(), rel=1e-4)


@pytest.mark.parametrize("method", ["vb", "map", "gibbs"])
def test_a_derived_family_serves_every_method(method):
    with ppl.Model() as model:
        s = Nakagami("s", 2.0, 1.0)
        with ppl.Plate("shot"):
            ppl.Normal("miss", 0.0, sd=1 / s, observed=True)
    options = {"draws": 150, "warmup": 0, "chains": 2} if method == "gibbs" else {}
    fit = model.fit({"miss": [0.5, -1.0, 2.0]}, method=method, **options)
    mean = np.exp(special.gammaln(4.0) - special.gammaln(3.5)) / 3.625**0.5
    expected = {"vb": (mean, 1e-9), "map": ((3 / 3.625) ** 0.5, 1e-9), "gibbs": (mean, 0.05)}[method]
    assert fit["s"].mean == pytest.approx(expected[0], abs=expected[1])


def test_a_derived_family_of_counts_is_a_likelihood():
    with ppl.Model() as model, ppl.Plate("job"):
        Failures("failures", 0.2, observed=True)
    draws = model.simulate(sizes={"job": 4000})["failures"]
    assert [draws.mean(), draws.var()] == pytest.approx([4, 20], rel=0.1)
    predicted = model.fit({"failures": [1, None]})["failures"]
    assert [predicted.mean[1], predicted.var[1]] == pytest.approx([4, 20])


def test_a_density_that_is_no_exponential_family_says_so():
    @distribution
    class Lomax(Family):
        support = constraints.POSITIVE
        scale = Parameter(constraints.POSITIVE)

        def log_density(self, x):
            return log(self.scale) - 2 * log(self.scale + x)

    with ppl.Model() as model:
        Silence("heard", Lomax("x", 1.0), observed=True)
    with pytest.raises(ppl.ModelError, match="Lomax is no exponential family"):
        model.fit({"heard": 0})


def test_built_in_families_do_not_import_sympy():
    script = "import sys; from ppl.examples import gmm; gmm.model(2).fit({'x': [[0, 1], [2, 3]]}).summary()"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'sympy' not in sys.modules"], check=True)
