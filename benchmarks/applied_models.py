"""Everyday analyses on seeded data, each written for ppl and for NumPyro.

The ppl models are written as a textbook states them. The NumPyro ones are written as an expert would, with non-centred
effects wherever the data is weak.
"""

from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro import sample
from numpyro.infer import NUTS
from scipy import special

import ppl


class Analysis(NamedTuple):
    declare: Callable[[], object]
    """Declares the variables inside a `ppl.Model`."""
    data: dict[str, np.ndarray]
    peer: Callable[[], object]
    """The NumPyro model."""
    names: tuple[str, ...]
    """The quantities of interest, which both have under these names."""

    def model(self) -> ppl.Model:
        with ppl.Model() as model:
            self.declare()
        return model


def _design(rng, rows, columns):
    """An intercept, and standardised inputs that are mildly correlated."""
    inputs = 0.55 * rng.normal(size=(rows, 1)) + 0.84 * rng.normal(size=(rows, columns - 1))
    return np.column_stack([np.ones(rows), inputs])


def _coefficients():
    with (term := ppl.Plate("term")):
        return ppl.Normal("b", 0.0, sd=5.0), term


def _normals(name, size, sd=1.0):
    return sample(name, dist.Normal(0.0, sd).expand([size]))


def _effects(name, size, mean, sd):
    return numpyro.deterministic(name, mean + sd * _normals(f"{name} score", size))


def eight_schools(rng):
    y, sigma = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])  # Rubin (1981)

    def declare():
        mu, tau = ppl.Normal("mu", 0.0, sd=5.0), ppl.HalfCauchy("tau", scale=5.0)
        with ppl.Plate("school"):
            ppl.Normal("y", ppl.Normal("theta", mu, sd=tau), sd=ppl.Data("sigma"), observed=True)

    def peer():
        theta = _effects("theta", 8, sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5)))
        sample("y", dist.Normal(theta, sigma), obs=y)

    return Analysis(declare, {"y": y, "sigma": sigma}, peer, ("mu", "tau", "theta"))


def logistic_regression(rng):
    x = _design(rng, 2000, 8)
    y = rng.binomial(1, special.expit(x @ rng.normal(0, 0.5, 8)))

    def declare():
        b, term = _coefficients()
        with ppl.Plate("row"):
            ppl.Bernoulli("y", logits=ppl.Data("x", over=term) @ b, observed=True)

    def peer():
        sample("y", dist.Bernoulli(logits=x @ _normals("b", 8, 5.0)), obs=y)

    return Analysis(declare, {"x": x, "y": y}, peer, ("b",))


def beta_regression(rng):
    x = _design(rng, 38, 3)
    y = rng.beta(30 * (mean := special.expit(x @ [-0.8, 0.4, -0.3])), 30 * (1 - mean))

    def declare():
        (b, term), phi = _coefficients(), ppl.Gamma("phi", 1.0, rate=0.01)
        with ppl.Plate("row"):
            mean = ppl.sigmoid(ppl.Data("x", over=term) @ b)
            ppl.Beta("y", mean * phi, (1 - mean) * phi, observed=True)

    def peer():
        mean, phi = jax.nn.sigmoid(x @ _normals("b", 3, 5.0)), sample("phi", dist.Gamma(1.0, 0.01))
        sample("y", dist.Beta(mean * phi, (1 - mean) * phi), obs=y)

    return Analysis(declare, {"x": x, "y": y}, peer, ("b", "phi"))


def overdispersed_counts(rng):
    x = _design(rng, 150, 6)
    y = rng.poisson(np.exp(2 + x @ rng.normal(0, 0.3, 6)) * rng.gamma(1.5, 1 / 1.5, 150))

    def declare():
        (b, term), k = _coefficients(), ppl.Gamma("k", 2.0, rate=0.5)
        with ppl.Plate("row"):
            ppl.NegativeBinomial("y", k, mean=ppl.exp(ppl.Data("x", over=term) @ b), observed=True)

    def peer():
        sample(
            "y", dist.NegativeBinomial2(jnp.exp(x @ _normals("b", 6, 5.0)), sample("k", dist.Gamma(2.0, 0.5))), obs=y
        )

    return Analysis(declare, {"x": x, "y": y}, peer, ("b", "k"))


def varying_slopes(rng):
    group, x = np.r_[:80, rng.choice(80, 820, p=rng.dirichlet(np.ones(80)))], rng.binomial(1, 0.2, 900)
    y = rng.normal(rng.normal(1.5, 0.3, 80)[group] + rng.normal(-0.7, 0.3, 80)[group] * x, 0.75)

    def declare():
        priors = {n: (ppl.Normal(f"mu_{n}", 0.0, sd=10.0), ppl.HalfNormal(f"sd_{n}", scale=1.0)) for n in "ab"}
        sd = ppl.HalfNormal("sd", scale=1.0)
        with (plate := ppl.Plate("member")):
            a, b = (ppl.Normal(name, mean, sd=scale) for name, (mean, scale) in priors.items())
        with ppl.Plate("row"):
            own = ppl.Index("group", plate)
            ppl.Normal("y", a[own] + b[own] * ppl.Data("x"), sd=sd, observed=True)

    def peer():
        priors = {n: (sample(f"mu_{n}", dist.Normal(0, 10)), sample(f"sd_{n}", dist.HalfNormal())) for n in "ab"}
        a, b = (_effects(name, 80, *prior) for name, prior in priors.items())
        sample("y", dist.Normal(a[group] + b[group] * x, sample("sd", dist.HalfNormal())), obs=y)

    return Analysis(declare, {"group": group, "x": x, "y": y}, peer, ("mu_a", "mu_b", "sd_a", "sd_b", "sd", "a", "b"))


def repeated_answers(rng):
    x, person = _design(rng, 1200, 3), np.arange(300).repeat(4)
    y = rng.binomial(1, special.expit(x @ [-1.5, 0.4, -0.3] + rng.normal(0, 1.8, 300)[person]))

    def declare():
        (b, term), s = _coefficients(), ppl.HalfCauchy("s", scale=2.5)
        with (plate := ppl.Plate("member")):
            u = ppl.Normal("u", 0.0, sd=s)
        with ppl.Plate("row"):
            ppl.Bernoulli("y", logits=ppl.Data("x", over=term) @ b + u[ppl.Index("person", plate)], observed=True)

    def peer():
        u = _effects("u", 300, 0.0, sample("s", dist.HalfCauchy(2.5)))
        sample("y", dist.Bernoulli(logits=x @ _normals("b", 3, 5.0) + u[person]), obs=y)

    return Analysis(declare, {"x": x, "person": person, "y": y}, peer, ("b", "s"))


def two_parameter_items(rng):
    y = rng.binomial(1, special.expit(rng.normal(size=(300, 1)) * rng.uniform(0.7, 1.8, 8) + rng.normal(size=8)))

    def declare():
        with (person := ppl.Plate("person")):
            theta = ppl.Normal("theta", 0.0, sd=1.0)
        with (item := ppl.Plate("item")):
            a, d = ppl.LogNormal("a", 0.0, sd=0.5), ppl.Normal("d", 0.0, sd=3.0)
        with person, item:
            ppl.Bernoulli("y", logits=a * theta + d, observed=True)

    def peer():
        a = sample("a", dist.LogNormal(0.0, 0.5).expand([8]))
        sample("y", dist.Bernoulli(logits=a * _normals("theta", 300)[:, None] + _normals("d", 8, 3.0)), obs=y)

    return Analysis(declare, {"y": y}, peer, ("a", "d"))


def count_series(rng):
    y = rng.poisson(np.exp(1.5 + rng.normal(0, 0.12, 100).cumsum()))

    def declare():
        s = ppl.HalfNormal("s", scale=1.0)
        with ppl.Plate("t"):
            level = ppl.Chain("level", ppl.Normal.dist(0.0, sd=3.0), lambda previous: ppl.Normal.dist(previous, sd=s))
            ppl.Poisson("y", ppl.exp(level), observed=True)

    def peer():
        steps = jnp.append(_normals("first", 1, 3.0), sample("s", dist.HalfNormal()) * _normals("steps", 99))
        sample("y", dist.Poisson(jnp.exp(numpyro.deterministic("level", steps.cumsum()))), obs=y)

    return Analysis(declare, {"y": y}, peer, ("s", "level"))


def horseshoe(rng):
    x = _design(rng, 200, 31)[:, 1:]
    y = rng.normal(x[:, :4] @ [1.0, -0.6, 0.3, 0.15], 1.0)

    def declare():
        tau, s = ppl.HalfCauchy("tau", scale=0.1), ppl.HalfNormal("s", scale=1.0)
        with (term := ppl.Plate("term")):
            b = ppl.Normal("b", 0.0, sd=tau * ppl.HalfCauchy("local", scale=1.0))
        with ppl.Plate("row"):
            ppl.Normal("y", ppl.Data("x", over=term) @ b, sd=s, observed=True)

    def peer():
        scales = sample("tau", dist.HalfCauchy(0.1)) * sample("local", dist.HalfCauchy().expand([30]))
        sample("y", dist.Normal(x @ _effects("b", 30, 0.0, scales), sample("s", dist.HalfNormal())), obs=y)

    return Analysis(declare, {"x": x, "y": y}, peer, ("b", "tau", "s"))


def occupancy(rng):
    """Whether each site is occupied is discrete. The NumPyro model has it summed out by hand."""
    x = _design(rng, 200, 2)
    y = rng.binomial(4, 0.4 * rng.binomial(1, special.expit(x @ [0.3, 1.0])))

    def declare():
        (b, term), p = _coefficients(), ppl.Beta("p", 1.0, 1.0)
        with ppl.Plate("site"):
            ppl.Binomial("y", 4, ppl.Bernoulli("present", logits=ppl.Data("x", over=term) @ b) * p, observed=True)

    def peer():
        seen = dist.Binomial(4, sample("p", dist.Beta(1.0, 1.0)))
        sample("y", dist.ZeroInflatedDistribution(seen, gate_logits=-x @ _normals("b", 2, 5.0)), obs=y)

    return Analysis(declare, {"x": x, "y": y}, peer, ("b", "p"))


ANALYSES = {
    make.__name__.replace("_", " "): make(np.random.default_rng(0))
    for make in (
        *(eight_schools, logistic_regression, beta_regression, overdispersed_counts, varying_slopes),
        *(repeated_answers, two_parameter_items, count_series, horseshoe, occupancy),
    )
}


def nuts(
    analysis: Analysis, warmup: int = 500, draws: int = 1000, chains: int = 4
) -> tuple[float, dict[str, np.ndarray]]:
    """The seconds that NumPyro's NUTS takes once compiled, and each quantity as draws x chains x entries.

    It has its default settings and single precision. A whole chain is one compiled loop, and the chains run in turn.
    """
    kernel = NUTS(analysis.peer)
    starts = [kernel.init(jax.random.PRNGKey(chain), warmup, None, (), {}) for chain in range(chains)]

    def step(state, _):
        state = kernel.sample(state, (), {})
        return state, state.z

    run = jax.jit(lambda state: jax.lax.scan(step, state, length=warmup + draws)[1]).lower(starts[0]).compile()
    began = perf_counter()
    runs = [jax.block_until_ready(run(start)) for start in starts]
    seconds = perf_counter() - began
    values = [jax.vmap(kernel.postprocess_fn((), {}))(each) for each in runs]
    stacked = {name: np.stack([own[name][warmup:] for own in values], 1) for name in analysis.names}
    return seconds, {name: each.reshape(draws, chains, -1).astype(float) for name, each in stacked.items()}
