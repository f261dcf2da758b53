"""A softmax down the columns of a matrix, in one pass. Numba does not vectorise `exp`, so it is written out."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.kernels.compile import kernel

Array = NDArray[Any]
BLOCK = 256
LOG_TWO = math.log(2)
TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))


@kernel
def _exp(x: float) -> float:
    """2**whole exp(rest), for x between -700 and 0."""
    whole = np.rint(x * (1 / LOG_TWO))
    rest, series = x - whole * LOG_TWO, 0.0
    for coefficient in TAYLOR:
        series = series * rest + coefficient
    return series * np.int64((np.int64(np.int32(whole)) + 1023) << 52).view(np.float64)


@kernel
def softmax_columns(logits: Array, lowest: float, out: Array, highest: Array, normaliser: Array) -> None:
    """A logit that is `lowest` or more below its column's highest gets probability 0."""
    for start in range(0, logits.shape[1], BLOCK):
        columns = slice(start, start + BLOCK)
        top, total = highest[columns], normaliser[columns]
        for n in range(len(top)):
            top[n], total[n] = -np.inf, 0.0
        for k in range(len(logits)):
            row = logits[k, columns]
            for n in range(len(top)):
                top[n] = row[n] if row[n] > top[n] else top[n]
        for k in range(len(logits)):
            row, weights = logits[k, columns], out[k, columns]
            for n in range(len(top)):
                gap = row[n] - top[n]
                weights[n] = _exp(lowest if gap < lowest else gap) * (gap > lowest)
                total[n] += weights[n]
        shares = 1 / total
        for k in range(len(logits)):
            weights = out[k, columns]
            for n in range(len(top)):
                weights[n] *= shares[n]
