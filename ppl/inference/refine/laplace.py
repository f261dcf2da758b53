"""The mode and curvature of log densities, from their values alone.

The differences are taken along axes that have about unit standard deviation, so the units of a variable do not matter.
Many densities are searched at once: every array has any leading axes, and one density for each entry of them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from ppl.ir.functions import LOG_IMPOSSIBLE
from ppl.numerics.arrays import Array

LogDensity = Callable[[Array], Array]
"""A function from points, of shape (..., count, size), to their log densities, of shape (..., count)."""

# An axis grows at most by this factor in one round, and shrinks by this one where the density cannot be evaluated.
MOST_GROWTH, RETREAT = 5.0, 0.1


class Gaussian(NamedTuple):
    """The distribution of centre + axes @ z, for standard normal z."""

    centre: Array
    axes: Array

    def at(self, z: Array) -> Array:
        """Map standard points, of shape (..., count, size)."""
        if z.shape[-1] == 1:
            return np.asarray(self.centre[..., None, :] + z * self.axes)
        return np.asarray(self.centre[..., None, :] + z @ self.axes.swapaxes(-1, -2))


@dataclass(frozen=True)
class ModeSearch:
    """Newton's method with a line search. It ends once a step is short, and the curvature is close to the last one."""

    spacing: float
    """The length of a difference, in standard deviations."""
    lengths: tuple[float, ...]
    """The multiples of a Newton step to try."""
    shortest_step: float
    most_rescaling: float
    most_rounds: int

    def run(self, log_density: LogDensity, start: Gaussian) -> tuple[Gaussian, Array]:
        """Return Laplace's approximation to each density, and whether its search converged."""
        here, size = start, start.centre.shape[-1]
        for _ in range(self.most_rounds):
            logs = log_density(here.at(self.spacing * stencil(size)))
            is_finite = np.asarray(np.isfinite(logs).all(-1))
            slope, curvature = differences(np.where(is_finite[..., None], logs, 0.0), size, self.spacing)
            bends, turn = np.linalg.eigh(curvature) if size > 1 else (curvature[..., 0], np.ones(curvature.shape))
            stretch = np.where(is_finite[..., None], np.maximum(np.abs(bends), MOST_GROWTH**-2) ** -0.5, RETREAT)
            step = stretch * (slope[..., None] * turn).sum(-2)
            turned = here.axes @ turn if size > 1 else here.axes
            here = Gaussian(here.centre, turned * stretch[..., None, :])
            is_alike = np.all((bends > self.most_rescaling**-2) & (bends < self.most_rescaling**2), -1)
            is_done = is_alike & (np.linalg.norm(step, axis=-1) < self.shortest_step)
            # A density that is 0, as one is in a state that the data rules out, has no mode to wait for.
            is_void = is_finite & (logs.max(-1) < LOG_IMPOSSIBLE)
            if (is_done | is_void).all() and is_done.any():
                return Gaussian(here.at(step[..., None, :])[..., 0, :], here.axes), is_done
            tried = here.at(np.multiply.outer(self.lengths, step).transpose(*range(1, step.ndim), 0, -1))
            heights = np.nan_to_num(np.concatenate([logs[..., :1], log_density(tried)], -1), nan=-np.inf)
            best = heights.argmax(-1)[..., None]
            is_done |= is_alike & (best[..., 0] == 0)
            move = np.array([0.0, *self.lengths])[best] * step
            here = Gaussian(here.at(move[..., None, :])[..., 0, :], here.axes)
            if (is_done | is_void).all() and is_done.any():
                break
        return here, is_done


@cache
def stencil(size: int) -> Array:
    """The centre, a step forwards along each axis and each pair of axes, and then the same steps backwards."""
    unit, (rows, columns) = np.eye(size), np.triu_indices(size, 1)
    forwards = np.concatenate([unit, unit[rows] + unit[columns]])
    return np.concatenate([np.zeros((1, size)), forwards, -forwards])


def differences(logs: Array, size: int, spacing: float) -> tuple[Array, Array]:
    """The gradient and minus the Hessian, by central differences of the values on a `stencil`."""
    forwards, backwards = np.split(logs[..., 1:] - logs[..., :1], 2, -1)
    bends, (rows, columns) = -(forwards + backwards) / spacing**2, np.triu_indices(size, 1)
    curvature = bends[..., :size, None] * np.eye(size)
    mixed = (bends[..., size:] - bends[..., rows] - bends[..., columns]) / 2
    curvature[..., rows, columns] = curvature[..., columns, rows] = mixed
    return (forwards - backwards)[..., :size] / (2 * spacing), curvature
