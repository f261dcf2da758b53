"""Quantiles of mixtures of normal or Student-t distributions."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array = NDArray[Any]

MOST_STEPS = 100
# A component with less weight than this, as a share of the tail, is left out.
NEGLIGIBLE = 1e-11


def mixture_quantile(
    probability: float, over: tuple[int, ...], weight: Array, location: Array, scale: Array, df: Array | None = None
) -> Array:
    """The components lie along the axes `over`. Newton steps stay in a bracket that starts at their own quantiles."""
    if probability > 0.5:
        return -mixture_quantile(1 - probability, over, weight, -location, scale, df)
    with np.errstate(all="ignore"):
        each = location + scale * (special.ndtri(probability) if df is None else special.stdtrit(df, probability))
        if not over:
            return np.asarray(each)
        # The quantile of a component with next to no degrees of freedom overflows.
        each = each.clip(-1e300, 1e300)
        arrays = np.broadcast_arrays(weight, each, location, scale, *([] if df is None else [df]))
        arrays = tuple(np.moveaxis(array, over, range(-len(over), 0)) for array in arrays)
        shape, is_counted = arrays[0].shape[: -len(over)], ~(arrays[0] < NEGLIGIBLE * probability)
        counts = is_counted.reshape(math.prod(shape), -1).sum(-1)
        return _solved(probability, counts, *(array[is_counted] for array in arrays)).reshape(shape)


def _solved(probability: float, counts: Array, weight: Array, each: Array, *components: Array) -> Array:
    """The mixtures lie end to end, with these `counts` of components. Each is dropped once it is solved."""
    starts = counts.cumsum() - counts
    low, high = np.minimum.reduceat(each, starts), np.maximum.reduceat(each, starts)
    is_heaviest = weight == np.maximum.reduceat(weight, starts).repeat(counts)
    x = np.maximum.reduceat(np.where(is_heaviest, each, -np.inf), starts)
    found, unsolved = x.copy(), np.arange(len(x))
    for _ in range(MOST_STEPS):
        (location, scale, *df), starts = components, counts.cumsum() - counts
        below, density = _standard(np.nan_to_num((x.repeat(counts) - location) / scale, nan=np.inf), *df)
        excess = np.add.reduceat(weight * below, starts) - probability
        step = x - excess / np.add.reduceat(weight * density / scale, starts)
        low, high = np.where(excess < 0, x, low), np.where(excess < 0, high, x)
        # Halving on this scale soon closes a bracket that a vague component has made enormous.
        middle = x + np.sinh((np.arcsinh(low - x) + np.arcsinh(high - x)) / 2)
        is_inside = (low <= step) & (step <= high)
        found[unsolved] = x = np.where(is_inside, step, middle)
        left = (high - low > 1e-15 * np.abs(x)) & ~(is_inside & (np.abs(excess) < 1e-6 * probability))
        if not left.any():
            break
        if not left.all():
            rows = left.repeat(counts)
            weight, components = weight[rows], tuple(array[rows] for array in components)
            x, low, high, counts, unsolved = (array[left] for array in (x, low, high, counts, unsolved))
    return np.asarray(found)


def _standard(z: Array, df: Array | None = None) -> tuple[Array, Array]:
    """The distribution function and the density."""
    if df is None:
        return special.ndtr(z), np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    return special.stdtr(df, z), (1 + z * z / df) ** (-(df + 1) / 2) / (np.sqrt(df) * special.beta(0.5, df / 2))
