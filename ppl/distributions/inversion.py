"""Quantiles and draws of a scalar distribution that gives only its density, by tabulating its CDF and inverting it."""

from collections.abc import Callable, Sequence

import numpy as np

from ppl.distributions.constraints import Constraint
from ppl.distributions.transforms import constrain, log_jacobian
from ppl.errors import ModelError
from ppl.numerics.arrays import Array

LogDensity = Callable[[Array, Sequence[Array]], Array]
"""Takes values with shape (distributions, nodes), and each parameter with shape (distributions, 1)."""

NODES, SEARCH_NODES, MOST_ZOOMS = 2049, 65, 30
# The table covers wherever the log density is within this of its peak.
DEPTH = 30.0
# The search begins within this of 0 in unconstrained coordinates: for a log, and for a real number.
WIDEST_LOG, WIDEST_REAL = 700.0, 1e30
MOST_COUNTS, TABLE_NUMBERS = 2**20, 2**21


def inverse_cdf(probabilities: Array, parameters: Sequence[Array], density: LogDensity, support: Constraint) -> Array:
    """The quantile at each probability. Entries with the same parameters share one table."""
    probabilities, *parameters = np.broadcast_arrays(probabilities, *parameters)
    distinct, which = np.unique(np.stack([np.ravel(each) for each in parameters], 1), axis=0, return_inverse=True)
    order = np.argsort(which := which.ravel(), kind="stable")
    members = np.split(order, np.cumsum(np.bincount(which))[:-1])
    wanted, quantiles, step = probabilities.ravel(), np.empty(which.size), TABLE_NUMBERS // NODES
    for start in range(0, len(distinct), step):
        own = list(distinct[start : start + step].T[..., None])
        with np.errstate(all="ignore"):
            tables = (_counts if support.discrete else _continuous)(density, own, support)
        for nodes, cdf, entries in zip(*tables, members[start : start + step], strict=True):
            if support.discrete:
                quantiles[entries] = nodes[np.searchsorted(cdf, wanted[entries])]
            else:
                quantiles[entries] = constrain(np.interp(wanted[entries], cdf, nodes), support)
    return quantiles.reshape(probabilities.shape)


def bisect(is_reached: Callable[[Array], Array], low: Array, high: Array, is_whole: bool) -> Array:
    """The least number above `low`, up to `high`, at which a monotone condition holds.

    Floats have the order of their bits, so halving those finds any magnitude exactly in 64 steps.
    """

    def flipped(bits: Array) -> Array:
        return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)

    def number(rank: Array) -> Array:
        return np.asarray(rank, float) if is_whole else flipped(rank).view(float)

    below, above = (x.astype(np.int64) if is_whole else flipped(np.array(x, float).view(np.int64)) for x in (low, high))
    while (below + 1 < above).any():
        middle = np.maximum((below >> 1) + (above >> 1), below + 1)
        reached = is_reached(number(middle)) | (middle >= above)
        below, above = np.where(reached, below, middle), np.where(reached, np.minimum(middle, above), above)
    return number(above)


def _continuous(density: LogDensity, parameters: Sequence[Array], support: Constraint) -> tuple[Array, Array]:
    """Nodes in unconstrained coordinates, and the CDF at them by the trapezoidal rule."""

    def heights(free: Array) -> Array:
        x = constrain(free, support)
        logs = np.nan_to_num(density(x, parameters) + log_jacobian(free, x, support), nan=-np.inf, posinf=-np.inf)
        return np.where(support.holds(x), logs, -np.inf)

    widest = np.arcsinh(WIDEST_LOG if support.low == 0 else min(support.high / 2, WIDEST_REAL))
    ends = np.broadcast_to([-widest, widest], (len(parameters[0]), 2))
    for _ in range(MOST_ZOOMS):
        before, ends = ends, _zoomed(ends, heights)
        if (np.diff(ends) > 0.8 * np.diff(before)).all():
            break
    angles = np.linspace(ends[:, 0], ends[:, 1], NODES, axis=1)
    logs = heights(np.sinh(angles))
    mass = np.exp(logs - logs.max(1, keepdims=True)) * np.cosh(angles)
    cdf = np.cumsum(mass, 1) - (mass + mass[:, :1]) / 2
    return np.sinh(angles), cdf / cdf[:, -1:]


def _zoomed(ends: Array, heights: Callable[[Array], Array]) -> Array:
    """The part of each range that holds the mass. Ranges are in arcsinh, so that one grid spans all magnitudes."""
    angles = np.linspace(ends[:, 0], ends[:, 1], SEARCH_NODES, axis=1)
    logs = heights(np.sinh(angles))
    is_high = logs >= logs.max(1, keepdims=True) - DEPTH
    outside = np.stack([is_high.argmax(1) - 1, SEARCH_NODES - is_high[:, ::-1].argmax(1)], 1)
    return np.take_along_axis(angles, outside.clip(0, SEARCH_NODES - 1), 1)


def _counts(density: LogDensity, parameters: Sequence[Array], support: Constraint) -> tuple[Array, Array]:
    """The counts from 0 to where the mass ends, and the CDF at them."""
    size = 64
    while size <= MOST_COUNTS:
        counts = np.arange(min(size, support.high + 1), dtype=float) + np.zeros(parameters[0].shape)
        cdf = np.cumsum(np.nan_to_num(np.exp(density(counts, parameters))), 1)
        if (cdf[:, -1] > 1 - 1e-9).all():
            return counts, cdf / cdf[:, -1:]
        size *= 4
    raise ModelError(f"Counts above {MOST_COUNTS:,} cannot be drawn from a density alone. Give the class a `draw`.")
