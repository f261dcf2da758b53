"""Quantiles and modes of mixtures of normal or Student-t distributions."""

import math

import numpy as np
from scipy import special

from ppl.numerics.arrays import Array

MOST_STEPS, MOST_SHIFTS, SETTLED = 100, 500, 1e-9
# A component with less weight than this, as a share of the tail, is left out.
NEGLIGIBLE = 1e-11


def mixture_quantile(
    probability: float, over: tuple[int, ...], weight: Array, location: Array, scale: Array, df: Array | None = None
) -> Array:
    """Give quantiles of mixtures whose components lie along the axes `over`, by Newton steps inside a bracket."""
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
        z = np.nan_to_num((x.repeat(counts) - location) / scale, nan=np.inf)
        below, density = special.stdtr(df[0], z) if df else special.ndtr(z), _density(z, *df)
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


def mixture_mode(over: tuple[int, ...], weight: Array, location: Array, scale: Array, df: Array | None = None) -> Array:
    """Give modes of mixtures along the last axes, `over`, by mean shift from the location of highest density."""
    starts = location.reshape(*location.shape[: over[0]], -1)

    def pulls(x: Array) -> tuple[Array, Array]:
        """Give each component's density, and its weight in the next step."""
        z = (x[(..., *(None,) * len(over))] - location) / scale
        density = weight / scale * _density(z, df)
        return density, density / scale**2 * (1 if df is None else (df + 1) / (df + z * z))

    with np.errstate(all="ignore"):
        heights = np.stack([np.nansum(pulls(start)[0], over) for start in np.moveaxis(starts, -1, 0)], -1)
        x = np.take_along_axis(np.broadcast_to(starts, heights.shape), heights.argmax(-1)[..., None], -1)[..., 0]
        for _ in range(MOST_SHIFTS):
            density, pull = pulls(x)
            step = np.nansum(pull * (location - x[(..., *(None,) * len(over))]), over) / np.nansum(pull, over)
            x = x + np.nan_to_num(step)
            if not (step**2 * np.nansum(pull, over) > SETTLED**2 * np.nansum(density, over)).any():
                break
    return np.asarray(x)


def _density(z: Array, df: Array | None = None) -> Array:
    if df is None:
        return np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    return (1 + z * z / df) ** (-(df + 1) / 2) / (np.sqrt(df) * special.beta(0.5, df / 2))
