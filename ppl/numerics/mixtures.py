"""Quantiles of mixtures of normal or Student-t distributions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array = NDArray[Any]

MOST_STEPS = 100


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
        weight, each = np.broadcast_arrays(weight, each)
        low = each.min(over, where=weight > 0, initial=np.inf, keepdims=True)
        high = each.max(over, where=weight > 0, initial=-np.inf, keepdims=True)
        x = each.max(over, where=weight == weight.max(over, keepdims=True), initial=-np.inf, keepdims=True)
        for _ in range(MOST_STEPS):
            below, density = _standard(np.nan_to_num((x - location) / scale, nan=np.inf), df)
            excess = (weight * below).sum(over, keepdims=True) - probability
            is_done = (np.abs(excess) < 1e-10 * probability) | ~(high - low > 1e-15 * np.abs(x))
            if is_done.all():
                break
            step = x - excess / (weight * density / scale).sum(over, keepdims=True)
            low, high = np.where(excess < 0, x, low), np.where(excess < 0, high, x)
            # Halving on this scale soon closes a bracket that a vague component has made enormous.
            middle = x + np.sinh((np.arcsinh(low - x) + np.arcsinh(high - x)) / 2)
            x = np.where(is_done, x, np.where((low < step) & (step < high), step, middle))
    return np.asarray(x.squeeze(over))


def _standard(z: Array, df: Array | None) -> tuple[Array, Array]:
    """The distribution function and the density."""
    if df is None:
        return special.ndtr(z), np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    return special.stdtr(df, z), (1 + z * z / df) ** (-(df + 1) / 2) / (np.sqrt(df) * special.beta(0.5, df / 2))
