"""Tail probabilities where they underflow, against mpmath, and the transforms against finite differences."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ppl.distributions import constraints as sets
from ppl.distributions.transforms import constrain, log_jacobian, log_jacobian_slope, pulled_to_free, unconstrain
from ppl.numerics import tails


@pytest.mark.parametrize(("a", "x"), [(0.5, 2000.0), (3.0, 1e6), (5000.0, 9000.0), (40.0, 1e-20), (5000.0, 2000.0)])
def test_gamma_tails(a, x):
    ours, ends = (tails.log_gamma_sf, (x, mpmath.inf)) if x > a else (tails.log_gamma_cdf, (0, x))
    expected = float(mpmath.log(mpmath.gammainc(a, *ends, regularized=True)))
    assert expected < -700 and ours(a, np.log(x)) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(("a", "b", "logit"), [(2.0, 3.0, -900.0), (3000.0, 3000.0, -1.5), (900.0, 0.5, 0.1)])
def test_beta_tails(a, b, logit):
    expected = float(mpmath.log(mpmath.betainc(a, b, 0, 1 / (1 + mpmath.exp(-logit)), regularized=True)))
    assert tails.log_beta_cdf(a, b, logit) == pytest.approx(expected, rel=1e-11)


ALL = np.ones(3, bool)
SETS = [
    (sets.interval(-2.0, 5.0, sets.REAL, False), ALL),
    (sets.interval(3.0, np.inf, sets.REAL, False), ALL),
    (sets.interval(-np.inf, 1.0, sets.REAL, False), ALL),
    (sets.PROPORTION, ALL),
    (sets.INCREASING, ALL),
    (sets.increasing_in(sets.POSITIVE), ALL),
    (sets.increasing_in(sets.PROPORTION), ALL),
    (sets.CORRELATION, np.tri(4, k=-1, dtype=bool)),
    (sets.POSITIVE_DEFINITE, np.tri(3, dtype=bool)),
]


@pytest.mark.parametrize(("support", "is_free"), SETS)
def test_a_transform_has_the_jacobian_and_the_slopes_of_its_differences(support, is_free):
    rng = np.random.default_rng(0)
    free, slope = is_free * rng.normal(size=is_free.shape) / 2, rng.normal(size=is_free.shape)
    value, steps = constrain(free, support), 1e-6 * np.eye(free.size).reshape(-1, *free.shape)[is_free.ravel()]

    def differences(function):
        return np.array([function(free + step) - function(free - step) for step in steps]) / 2e-6

    assert support.holds(value).all()
    assert_allclose(unconstrain(value, support), free, atol=1e-12)
    jacobian = differences(lambda at: constrain(at, support))
    assert log_jacobian(free, value, support).sum() == pytest.approx(np.linalg.slogdet(jacobian[:, is_free])[1])
    pulled = (jacobian * slope).reshape(len(steps), -1).sum(1)
    assert_allclose(pulled_to_free(free, slope, support)[is_free], pulled, atol=1e-7)
    rise = differences(lambda at: log_jacobian(at, constrain(at, support), support).sum())
    assert_allclose(log_jacobian_slope(free, support)[is_free], rise, atol=1e-7)
