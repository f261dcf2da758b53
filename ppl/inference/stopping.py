"""When to stop: once the gain that is left, in nats, is estimated to be small."""

import math
from collections.abc import Sequence


def default_tolerance(observations: float, parameters: float, sweeps: int) -> float:
    """A millionth of a nat for each number fitted, and less where sweeps cost next to nothing.

    Digits that no inference depends on are only worth having while they come quickly, so over the first 250 sweeps
    this loosens to a ten-thousandth.
    """
    polished = 1e-6 * (parameters + observations / 10) * min(1.0, observations / 1e4) ** 1.5
    return max(polished, 1e-4 * parameters * min(1.0, sweeps / 250) ** 4)


def rounding(bound: float, observations: float) -> float:
    """A change in the bound that may be no more than rounding."""
    return 2e-14 * (abs(bound) + 10 * observations + 100)


def remaining_gain(history: Sequence[float], noise: float) -> float:
    """Extrapolated as a geometric series from two windows of sweeps, and counting the latest window itself.

    The windows grow with the run, so that a slow creep shows as one, whatever the latest few sweeps did.
    """
    if len(history) >= 3 and history[-1] - history[-3] <= noise:
        return 0.0
    window = max(2, len(history) // 10)
    if len(history) <= 2 * window:
        return math.inf
    if history[-1] - history[-2] > max(history[-2] - history[-3], noise):  # it may be leaving a saddle
        return math.inf
    earlier, later = history[-1 - window] - history[-1 - 2 * window], history[-1] - history[-1 - window]
    return later / (1 - later / earlier) if later < earlier else math.inf
