"""A softmax down the columns of a matrix, in one pass. Numba does not vectorise `exp`, so it is written out."""

import math
from typing import Any

import numpy as np

from ppl.numerics.arrays import Array
from ppl.numerics.kernels.compile import kernel
from ppl.numerics.kernels.lanes import WIDTH, load_rest, spread, store, two_to

LOG_TWO = math.log(2)
TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))


@kernel
def _exp(x: Any) -> Any:
    """Give exp(x) as 2**whole exp(rest), for a float or `Lanes` between -700 and 0."""
    whole = np.rint(x * (1 / LOG_TWO))
    rest = x - whole * LOG_TWO
    series = TAYLOR[0] * rest + TAYLOR[1]
    for coefficient in TAYLOR[2:]:
        series = series * rest + coefficient
    return series * two_to(whole)


@kernel
def softmax_columns(logits: Array, lowest: float, out: Array, highest: Array, normaliser: Array) -> None:
    """Fill `out` with each column's softmax. A logit `lowest` or more below its column's highest gets probability 0."""
    for n in range(0, logits.shape[1], WIDTH):
        top, total = spread(-np.inf), spread(0.0)
        for k in range(len(logits)):
            top = max(top, load_rest(logits, (k, n)))
        for k in range(len(logits)):
            gap = load_rest(logits, (k, n)) - top
            weight = _exp(max(gap, lowest)) * (gap > lowest)
            store(out, (k, n), weight)
            total += weight
        share = 1.0 / total
        for k in range(len(logits)):
            store(out, (k, n), load_rest(out, (k, n)) * share)
        store(highest, (n,), top)
        store(normaliser, (n,), total)
