"""The highest peak of each of many mixtures of normal or Student-t distributions."""

import numpy as np
from scipy import special

from ppl.factors.base import Array

MOST_STEPS, SETTLED = 500, 1e-9


def mixture_mode(over: tuple[int, ...], weight: Array, location: Array, scale: Array, df: Array | None = None) -> Array:
    """The components lie along the last axes, `over`. Mean shift climbs from the location where the density is highest."""
    starts = location.reshape(*location.shape[: over[0]], -1)

    def pulls(x: Array) -> tuple[Array, Array]:
        """Each component's density, and its weight in the next step."""
        squares = ((x[(..., *(None,) * len(over))] - location) / scale) ** 2
        if df is None:
            density = weight / scale * np.exp(-squares / 2)
            return density, density / scale**2
        density = weight / (scale * np.sqrt(df) * special.beta(0.5, df / 2)) * (1 + squares / df) ** (-(df + 1) / 2)
        return density, density * (df + 1) / (df + squares) / scale**2

    with np.errstate(all="ignore"):
        heights = np.stack([np.nansum(pulls(start)[0], over) for start in np.moveaxis(starts, -1, 0)], -1)
        x = np.take_along_axis(np.broadcast_to(starts, heights.shape), heights.argmax(-1)[..., None], -1)[..., 0]
        for _ in range(MOST_STEPS):
            density, pull = pulls(x)
            step = np.nansum(pull * (location - x[(..., *(None,) * len(over))]), over) / np.nansum(pull, over)
            x = x + np.nan_to_num(step)
            if not (step**2 * np.nansum(pull, over) > SETTLED**2 * np.nansum(density, over)).any():
                break
    return np.asarray(x)
