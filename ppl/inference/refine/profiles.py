"""A proposal that follows a density's skew and tails: the product of its profiles along each axis through the mode.

A standard deviation is an integral of the density times a square, and in a long tail most of that integral lies where
the density has next to no mass. So each profile p is mixed with p h, where h is the largest of the squares.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ppl.inference.refine.laplace import Gaussian
from ppl.numerics.arrays import Array

Described = Callable[[Array], tuple[Array, Array, Array]]
"""A function from points to their log densities, and the mean and variance of every quantity at each."""

# The distances from the mode, in standard deviations, at which a profile is taken. Each row is one more stage.
STAGES = np.array([[1.0, 2.0, 3.2], [4.6, 6.3, 8.5], [11.5, 15.0, 20.0]])
# A profile ends once p h has fallen by this many nats.
DEPTH = 9.0
CELLS_A_STEP = 8


@dataclass(frozen=True)
class Profiles:
    """Independent coordinates, each with a density that is even between its `edges`."""

    edges: Array
    shares: Array
    """The probability of each cell, of shape (size, cells)."""

    def at(self, uniform: Array) -> Array:
        """Map points of the unit cube. Any further columns are ignored."""
        below = np.pad(self.shares.cumsum(1), ((0, 0), (1, 0)))
        return np.stack([np.interp(u, own, self.edges) for u, own in zip(uniform.T, below, strict=False)], 1)

    def logs(self, z: Array) -> Array:
        heights = np.pad(self.shares / np.diff(self.edges), ((0, 0), (1, 1)))
        return np.asarray(np.log(heights[np.arange(z.shape[1]), np.searchsorted(self.edges, z)]).sum(1))


def upright(about: Gaussian) -> Gaussian:
    """The same Gaussian, with the axes that are nearest to the coordinates, since a long tail is one variable's."""
    sds = np.linalg.norm(about.axes, axis=1, keepdims=True)
    turn, lengths, _ = np.linalg.svd(about.axes / sds)
    return Gaussian(about.centre, sds * (turn * lengths) @ turn.T)


def profiles_of(described: Described, about: Gaussian) -> Profiles:
    """The proposal, in the standard coordinates of a Gaussian `about` the mode."""
    from scipy.interpolate import PchipInterpolator

    logs, log_squares = _along_axes(described, about)
    size, steps = len(about.centre), np.concatenate([-STAGES.ravel()[::-1], [0.0], STAGES.ravel()])
    edges = np.interp(np.arange(0, len(steps) - 1 + 1e-9, 1 / CELLS_A_STEP), np.arange(len(steps)), steps)
    masses = []
    for heights in (logs, logs + log_squares):
        heights = np.maximum(heights - heights.max(1, keepdims=True), -3 * DEPTH)
        own = np.exp(PchipInterpolator(steps, heights, 1)((edges[1:] + edges[:-1]) / 2)) * np.diff(edges)
        masses.append(own / own.sum(1, keepdims=True))
    return Profiles(edges, (size * masses[0] + masses[1]) / (size + 1))


def _along_axes(described: Described, about: Gaussian) -> tuple[Array, Array]:
    """Return log p and log h, of shape (size, steps). Each square in h is in units of its own variance."""
    size = len(about.centre)
    rays = np.concatenate([-np.eye(size), np.eye(size)])
    logs, squares = np.full((2 * size, *STAGES.shape), -np.inf), np.ones((2 * size, *STAGES.shape))
    top, centre, units = described(about.centre[None])
    live = np.arange(2 * size)
    for stage, steps in enumerate(STAGES):
        found = described(about.at((rays[live, None] * steps[:, None]).reshape(-1, size)))
        heights, means, variances = (x.reshape(len(live), len(steps), *x.shape[1:]) for x in found)
        if not stage:
            units = units + np.nansum((means[:, 0] - centre) ** 2, 0) / 2
        ratios = (variances + (means - centre) ** 2) / units
        logs[live, stage] = heights - top
        squares[live, stage] = np.where(np.isfinite(ratios), ratios, 1.0).max(-1, initial=1.0)
        if not len(live := live[logs[live, stage, -1] + np.log(squares[live, stage, -1]) > -DEPTH]):
            break

    def joined(halves: Array) -> Array:
        backwards, forwards = halves.reshape(2, size, -1)
        return np.hstack([backwards[:, ::-1], np.zeros((size, 1)), forwards])

    return joined(np.nan_to_num(logs, nan=-np.inf, neginf=-np.inf)), joined(np.log(squares))
