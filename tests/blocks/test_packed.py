"""A Gaussian block that packs its covariances gives what one that keeps whole matrices gives."""

import numpy as np
import pytest
from helpers import rule_cases as cases
from helpers.properties import Trial
from numpy.testing import assert_allclose

import ppl
from ppl.blocks.base.factor import Factor
from ppl.blocks.gaussian.packed import PackedGaussianFactor
from ppl.ir.statistics import ENTROPY, DeviationOf, IndicatorOf, ProductOfDeviations
from ppl.thresholds import thresholds

pytestmark = pytest.mark.filterwarnings("ignore::ppl.PriorWarning", "ignore::ppl.ConvergenceWarning")


def fitted(*features, **forced):
    subject = cases.subject(cases.ratings, "biases", *features, users=21, count=150)
    rng = np.random.default_rng(0)
    start = {"u": rng.normal(size=(21, 8)), "v": rng.normal(size=(6, 8))}
    with thresholds.forced(**forced):
        return subject.model.fit(
            subject.data, **subject.options, init=start, max_sweeps=5, tol=0, refine=False
        ), subject.data


@pytest.mark.parametrize("forced", [{}, {"least_for_kernel": 1, "fewest_local_members": 1, "tile_entries": 900}])
def test_a_fit_is_the_same_as_with_whole_matrices(forced):
    (packed, data), (whole, _) = fitted("gaps", "weights", **forced), fitted("gaps", "weights", narrowest_packed=99)
    assert [isinstance(fit.factors["bias_u, u"], PackedGaussianFactor) for fit in (packed, whole)] == [True, False]
    assert_allclose(packed.history, whole.history, rtol=1e-8)
    # Unused factors are alike, so rounding decides their order.
    assert_allclose(*(np.linalg.eigvalsh(fit["u"].cov) for fit in (packed, whole)), atol=1e-7)
    assert_allclose(packed.predict("y", data).sd, whole.predict("y", data).sd, rtol=1e-6)


def test_a_solve_in_lanes_against_numpy(force):
    factor, rng = fitted()[0].factors["bias_u, u"], np.random.default_rng(0)
    force(least_for_kernel=1)
    roots, gradient = rng.normal(size=(21, 9, 12)), rng.normal(size=(21, 9))
    precision = roots @ roots.swapaxes(1, 2)
    solved = factor.updated(
        {
            ProductOfDeviations("bias_u", "bias_u"): -precision[:, 0, 0] / 2,
            ProductOfDeviations("bias_u", "u"): -precision[:, 0, 1:],
            ProductOfDeviations("u", "u"): -precision[:, 1:, 1:] / 2,
            DeviationOf("bias_u"): gradient[:, 0],
            DeviationOf("u"): gradient[:, 1:],
        }
    )
    covariance = np.linalg.inv(precision)
    assert_allclose(solved.dense_covariance(), covariance, atol=1e-10)
    assert_allclose(solved.arrays["mean C"] - factor.arrays["mean C"], np.einsum("nij,nj->ni", covariance, gradient))
    assert_allclose(solved.expect(ENTROPY), np.linalg.slogdet(2 * np.pi * np.e * covariance)[1] / 2)
    assert_allclose(solved.expect(ProductOfDeviations("u", "u"), (0, 2)), covariance[:, 1:, 1:].sum((0, 2)))


def test_a_change_of_variables_survives_cutting_and_moving():
    factor, matrix = fitted()[0].factors["bias_u, u"], np.random.default_rng(0).normal(size=(9, 9))
    part = factor.transformed(matrix).moved(factor.coordinates()).take("user", slice(3, 8))
    expected = matrix @ factor.dense_covariance()[3:8] @ matrix.T
    assert_allclose(part.dense_covariance(), expected, atol=1e-12)
    assert_allclose(part.expect(ENTROPY), np.linalg.slogdet(2 * np.pi * np.e * expected)[1] / 2)


def test_whole_matrices_from_a_file_are_read(tmp_path):
    with thresholds.forced(narrowest_packed=99):
        fit, _ = fitted()
        fit.save(tmp_path / "fit.ppl")
    loaded = ppl.load(tmp_path / "fit.ppl")
    assert isinstance(loaded.factors["bias_u, u"], PackedGaussianFactor)
    assert_allclose(loaded["u"].cov, fit["u"].cov, atol=1e-14)


def test_the_log_normaliser_of_scalars_is_the_sum_of_its_terms():
    trial = Trial(cases.subject(cases.sparse_factors))
    for block in (block for block in trial.blocks if block.anchored):
        before = getattr(trial.q[block.name], "inner", trial.q[block.name])
        natural = trial.interpreter.natural(block, trial.q)
        natural = {key: value for key, value in natural.items() if not isinstance(key, IndicatorOf)}
        solved = before.updated(natural)
        for factor in (solved, solved.at(solved.modes())):
            assert_allclose(factor.log_normaliser(natural, before), Factor.log_normaliser(factor, natural, before))
