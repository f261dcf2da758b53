"""A check on linear response where it adds the most.

Near a point at which the ELBO would have two peaks, it is flat to second order. The slope of a mean is then huge,
though the mean cannot go far. So the slope is compared with what a tilt of full size does.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ppl.numerics.arrays import Array

# A direction is checked if its variance has grown this many times, and is among the few that have grown the most.
LEAST_GROWTH, MOST_DIRECTIONS, MOST_ROUNDS = 4.0, 3, 4
# A tilt that has at least this share of its expected effect confirms a variance.
CONFIRMED = 0.85
LEAST_VARIANCE = 1e-6


def without_overshoot(direct: Array, settled: Array, shift: Callable[[Array], float | None]) -> Array:
    """Return the covariance `settled`, made smaller in each direction that a tilt cannot move the means along.

    `direct` is q's own covariance. `shift(w)` is the change in the mean of w'x when w'x is added to the log joint. For
    a Gaussian that is the variance of w'x, so it should be 1 where w'x has been scaled to unit variance.
    """
    variances, axes = np.linalg.eigh(direct)
    whitening = axes[:, variances > LEAST_VARIANCE] / np.sqrt(variances[variances > LEAST_VARIANCE])
    growths, turn = np.linalg.eigh(whitening.T @ settled @ whitening)
    for growth, weights in list(zip(growths, (whitening @ turn).T, strict=True))[-MOST_DIRECTIONS:]:
        variance = growth
        for _ in range(MOST_ROUNDS if growth > LEAST_GROWTH else 0):
            shifts = [shift(sign * weights / np.sqrt(variance)) for sign in (1, -1)]
            found = [each for each in shifts if each is not None]
            if not found or np.mean(found) > CONFIRMED:
                break
            variance = max(variance * float(np.mean(found)), 1.0)
        along = settled @ weights
        settled = settled - (1 - variance / growth) * np.outer(along, along) / growth if variance < growth else settled
    return settled
