"""The digamma and log gamma functions of positive numbers, less their logs, which NumPy takes many times faster.

The recurrence moves x up to y = x + 8, where Stirling's series is good to the last digit. With no branch and one
division, the loops run in vector lanes.
"""

import math

from ppl.numerics.arrays import Array
from ppl.numerics.kernels.compile import kernel

SHIFT = 8.0
HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2


@kernel
def finish_digamma(xs: Array, out: Array) -> None:
    """Turn log(x + 8) in `out` into digamma(x)."""
    for i in range(len(xs)):
        x, y = xs[i], xs[i] + SHIFT
        # 1/(x + j) + 1/(x + 7 - j) = (2x + 7) / (u + j (7 - j))
        u = x * (x + 7)
        left, right = u * (u + 6), (u + 10) * (u + 12)
        reciprocal = 1 / (left * right * y)
        steps = (2 * x + 7) * ((2 * u + 6) * right + (2 * u + 22) * left) * y * reciprocal
        r = left * right * reciprocal
        s = r * r
        tail = 1 / 240 - s * (1 / 132 - s * (691 / 32760 - s / 12))
        out[i] -= steps + r / 2 + s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * tail)))


@kernel
def start_lgamma(xs: Array, out: Array, steps: Array) -> None:
    """Turn log(x + 8) in `out` into lgamma(x + 8), and put gamma(x + 8) / gamma(x) in `steps`."""
    for i in range(len(xs)):
        x, y = xs[i], xs[i] + SHIFT
        u, r = x * (x + 7), 1 / y
        steps[i] = u * (u + 6) * (u + 10) * (u + 12)
        s = r * r
        tail = 1 / 1680 - s * (1 / 1188 - s * (691 / 360360 - s / 156))
        series = r * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * tail)))
        out[i] = (y - 0.5) * out[i] - y + HALF_LOG_TWO_PI + series
