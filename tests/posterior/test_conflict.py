"""The warning that a prior fights the data."""

import re
import warnings

import numpy as np
import pytest

import ppl
from ppl.examples import datasets, gmm, mf

pytestmark = pytest.mark.filterwarnings("error::ppl.PriorWarning", "ignore::ppl.ConvergenceWarning")


def one_mean(prior_sd=1.0, noise="learned"):
    with ppl.Model() as model:
        tau = 0.01 if noise == "known" else ppl.Gamma("tau", 1e-3, rate=1e-3)
        mu = ppl.Normal("mu", 0.0, precision=tau if noise == "shared" else prior_sd**-2)
        with ppl.Plate("n"):
            ppl.Normal("y", mu, precision=tau, observed=True)
    return model


def warned(model, data, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ppl.PriorWarning)
        fit = model.fit(data, **options)
    (warning,) = (each for each in caught if each.category is ppl.PriorWarning)
    assert warning.filename == __file__
    return fit, str(warning.message)


def pointed_to(message):
    return float(re.search(r"points to about (\S+)\.", message)[1])


@pytest.mark.parametrize("noise", ["known", "learned", "shared"])
def test_a_unit_prior_on_values_near_1500(rng, noise):
    _, message = warned(one_mean(noise=noise), {"y": rng.normal(1500, 10, 50)})
    assert message.startswith("The prior of 'mu' fights the data") and "'tau'" not in message
    assert pointed_to(message) == pytest.approx(1500, rel=0.03)


@pytest.mark.parametrize("offset", [100.0, -1500.0, 1e6])
def test_noise_that_has_swallowed_the_offset(rng, offset):
    fit, message = warned(one_mean(), {"y": rng.normal(offset, 1, 40)})
    assert abs(fit["mu"].mean) < 1 and fit["tau"].mean ** -0.5 == pytest.approx(abs(offset), rel=0.05)
    assert pointed_to(message) == pytest.approx(offset, rel=0.03)


def test_group_effects_that_have_swallowed_it(rng):
    with ppl.Model() as model:
        mu, tau = ppl.Normal("mu", 0.0, sd=1.0), ppl.Gamma("tau", 1e-3, rate=1e-3)
        with ppl.Plate("group"):
            ppl.Normal("y", ppl.Normal("theta", mu, precision=tau), sd=5.0, observed=True)
    _, message = warned(model, {"y": rng.normal(1500, 20, 40)})
    assert "'mu'" in message and "'theta'" not in message


def test_a_covariance_that_has_swallowed_it_in_one_direction(rng):
    with ppl.Model() as model:
        d = ppl.Plate("d", ["height", "mass"])
        precision = ppl.Wishart("Lambda", 3.0, scale=1.0, over=d)
        mu = ppl.MvNormal("mu", 0.0, precision=1.0, over=d)
        with ppl.Plate("n"):
            ppl.MvNormal("y", mu, precision=precision, observed=True)
    _, message = warned(model, {"y": rng.normal([900, 1500], 1, (60, 2))})
    assert "'mu' fights the data at 'mass' of 'd'" in message


def test_a_rate_far_in_the_tail_of_its_prior():
    with ppl.Model() as model:
        rate = ppl.Gamma("rate", 1.0, rate=1.0)
        with ppl.Plate("n"):
            ppl.Poisson("y", rate, observed=True)
    model.fit({"y": [9] * 30})  # eight standard deviations out, but the prior is skewed
    assert "'rate'" in warned(model, {"y": [1500] * 30})[1]


def test_a_point_estimate_is_judged_too(rng):
    assert "'mu'" in warned(one_mean(noise="known"), {"y": rng.normal(1500, 10, 50)}, method="map")[1]


def test_it_is_silent_on_data_from_the_model(rng):
    model = one_mean(prior_sd=1000.0)
    for size in rng.integers(2, 200, 40):
        y = rng.normal(rng.normal(0, 1000), 10 ** rng.uniform(-1, 4), size)
        assert np.isfinite(model.fit({"y": y}).elbo)


def test_it_is_silent_on_the_examples_until_their_units_change():
    birds = datasets.penguins().drop(columns="species")
    gmm.model().fit({"x": (birds - birds.mean()) / birds.std()})
    rates = datasets.fertility().sample(frac=0.1, random_state=0)
    mf.model(row="country", column="year", value="fertility").fit(rates, max_sweeps=10)
    assert "'mu'" in warned(gmm.model(), {"x": birds + 1500}, max_sweeps=5)[1]
