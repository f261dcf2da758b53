"""The exponential and the logarithm as polynomials without branches. Numba's own do not run in vector lanes."""

import math
from typing import Any

import numpy as np

from ppl.numerics.kernels.compile import kernel
from ppl.numerics.kernels.lanes import two_to

LOG_TWO, ROOT_TWO = math.log(2), math.sqrt(2)
TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
ODD_RECIPROCALS = tuple(1 / odd for odd in range(19, 0, -2))
# exp(x) is a normal float for x this near to 0.
WIDEST = 708.0
MANTISSA_BITS, BITS_OF_ROOT_HALF = 52, int(np.float64(1 / ROOT_TWO).view(np.int64))


@kernel
def exp_within_range(x: Any) -> Any:
    """Give exp(x) as 2**whole exp(rest), for a float or `Lanes` within `WIDEST` of 0."""
    whole = np.rint(x * (1 / LOG_TWO))
    rest = x - whole * LOG_TWO
    series = TAYLOR[0] * rest + TAYLOR[1]
    for coefficient in TAYLOR[2:]:
        series = series * rest + coefficient
    return series * two_to(whole)


@kernel
def exp(x: float) -> Any:
    is_inside = abs(x) <= WIDEST
    inside = exp_within_range(x if is_inside else 0.0)
    return inside if is_inside else 0.0 if x < 0 else x * np.inf


@kernel
def _twice_arctanh(s: float) -> float:
    """Give log((1 + s) / (1 - s)), for s within 0.172 of 0."""
    series = 0.0
    for coefficient in ODD_RECIPROCALS:
        series = series * (s * s) + coefficient
    return 2 * s * series


@kernel
def log_of_normal(x: float) -> Any:
    """Give log(x) as whole log(2) + log(rest), for a positive, finite and normal float."""
    bits = np.float64(x).view(np.int64)
    whole = (bits - BITS_OF_ROOT_HALF) >> MANTISSA_BITS
    rest = np.int64(bits - (whole << MANTISSA_BITS)).view(np.float64)
    return np.int32(whole) * LOG_TWO + _twice_arctanh((rest - 1) / (rest + 1))


@kernel
def log1p_up_to_one(t: float) -> float:
    """Give log(1 + t), for t from 0 to 1."""
    half = 1.0 if t > ROOT_TWO - 1 else 0.0
    return half * LOG_TWO + _twice_arctanh((t - half) / (t + 2 + half))
