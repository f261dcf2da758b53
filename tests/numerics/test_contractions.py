"""Products and quadratic sums that are taken in a cheaper way, against NumPy's own."""

import numpy as np
import pytest

from ppl.numerics.dense import contract_all
from ppl.numerics.differences import Centres, DifferencesWithGaps


@pytest.mark.parametrize("seed", range(40))
def test_any_product_is_numpys_einsum(seed):
    rng, letters = np.random.default_rng(seed), list("abcde")
    lengths = dict(zip(letters, rng.integers(1, 6, 5), strict=True))
    inputs = ["".join(rng.permutation(letters)[: rng.integers(4)]) for _ in range(rng.integers(2, 9))]
    out = "".join(axis for axis in dict.fromkeys("".join(inputs)[::-1]) if rng.random() < 0.4)
    spec, arrays = f"{','.join(inputs)}->{out}", [rng.normal(size=[lengths[a] for a in axes]) for axes in inputs]
    np.testing.assert_allclose(contract_all(spec, *arrays), np.einsum(spec, *arrays), atol=1e-10)


@pytest.mark.parametrize("far", [3.0, 1e8])
@pytest.mark.parametrize("rows", [0, 40])
def test_differences_with_gaps_keep_their_digits_for_a_member_far_from_the_rest(far, rows):
    rng, table = np.random.default_rng(0), np.array([[0.0, 1.0], [2.0, -1.0], [far, far]])
    own, seen, precisions = np.arange(rows) % 3, rng.random((rows, 2)) < 0.7, rng.gamma(2, size=(3, 2))
    x, shares, centres = rng.normal(table[own]) * seen, np.eye(3)[:, own], Centres(table)
    differences, built = DifferencesWithGaps(x, centres, seen), (x - table[:, None]) * seen
    distances = differences.distances(centres.form(precisions, plus=1.0))
    np.testing.assert_allclose(distances, 1 + np.einsum("knd,kd->kn", built**2, precisions), rtol=1e-9)
    np.testing.assert_allclose(differences.weighed(shares).squares(), np.einsum("kn,knd->kd", shares, built**2))
    np.testing.assert_allclose(differences.weighed(shares).sums(), np.einsum("kn,knd->kd", shares, built), atol=1e-6)
