"""Products of many arrays, taken two at a time, against NumPy's own."""

import numpy as np
import pytest

from ppl.numerics.dense import contract_all


@pytest.mark.parametrize("seed", range(40))
def test_any_product_is_numpys_einsum(seed):
    rng, letters = np.random.default_rng(seed), list("abcde")
    lengths = dict(zip(letters, rng.integers(1, 6, 5), strict=True))
    inputs = ["".join(rng.permutation(letters)[: rng.integers(4)]) for _ in range(rng.integers(2, 9))]
    out = "".join(axis for axis in dict.fromkeys("".join(inputs)[::-1]) if rng.random() < 0.4)
    spec, arrays = f"{','.join(inputs)}->{out}", [rng.normal(size=[lengths[a] for a in axes]) for axes in inputs]
    np.testing.assert_allclose(contract_all(spec, *arrays), np.einsum(spec, *arrays), atol=1e-10)
