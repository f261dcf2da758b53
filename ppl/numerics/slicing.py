"""Slice sampling by stepping out and shrinking (Neal, 2003), for many independent numbers at once."""

from collections.abc import Callable

import numpy as np

from ppl.numerics.arrays import Array

# An interval steps out to at most this many widths. This many shrinkings leave nothing of it but the start.
MOST_WIDTHS, MOST_SHRINKINGS = 32, 200


def slice_step(log_density: Callable[[Array], Array], x: Array, width: Array, rng: np.random.Generator) -> Array:
    """Move each entry by slice sampling (Neal, 2003), which leaves its distribution unchanged whatever the `width`.

    Each entry of `log_density(x)` must depend on that entry of `x` alone. NaN counts as density 0.
    """
    level = np.fmax(log_density(x), -np.inf) - rng.standard_exponential(x.shape)
    offset, share = rng.random((2, *x.shape))
    leftwards = np.floor(MOST_WIDTHS * share)
    low = _stepped_out(log_density, level, x - offset * width, -width, leftwards)
    high = _stepped_out(log_density, level, x + (1 - offset) * width, width, MOST_WIDTHS - 1 - leftwards)
    found, is_open = x, np.ones(x.shape, bool)
    for _ in range(MOST_SHRINKINGS):
        tried = low + (high - low) * rng.random(x.shape)
        is_inside = log_density(tried) >= level
        found, is_open = np.where(is_open & is_inside, tried, found), is_open & ~is_inside
        if not is_open.any():
            break
        low, high = np.where(tried < x, tried, low), np.where(tried < x, high, tried)
    return found


def _stepped_out(log_density: Callable[[Array], Array], level: Array, end: Array, step: Array, steps: Array) -> Array:
    is_going = steps > 0
    while (is_going := is_going & (log_density(end) > level)).any():
        end, steps = end + is_going * step, steps - 1
        is_going &= steps > 0
    return end
