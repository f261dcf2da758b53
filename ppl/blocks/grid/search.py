"""Placing a grid where a density of one unconstrained number has its mass.

Every array has the batch axes of the factor, and then the points of the grid. Each member has a grid of its own.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppl.blocks.base.factor import Improper
from ppl.ir.plates import BUILT_IN_SIZES, GRID
from ppl.numerics.arrays import Array

POINTS = BUILT_IN_SIZES[GRID]
# The grid spans the values whose density is within this many nats of the highest. Much deeper, a scale is so small
# that the block which it governs has no digits left.
DEPTH, MOST_MOVES = 11.0, 80
# In the log of a scale, for the same reason.
LONGEST_LEAP, FURTHEST_SCAN = 2.0, 9.0
# The square of a scale is still finite at this log.
FURTHEST_LOG = 350.0
# A density that is level for this long, in the log of a scale, is taken to be level for ever.
LONGEST_PLATEAU = 10.0
# Each of this many modes still has enough points for the trapezoid rule.
MOST_MODES = 4


class Grid(NamedTuple):
    """Points in increasing order, the width of the cell around each, and the log density there."""

    points: Array
    widths: Array
    log_density: Array


class Window(NamedTuple):
    """The interval that holds the mass about one mode, and the log density at that mode."""

    low: Array
    high: Array
    peak: Array


@dataclass(frozen=True)
class GridSearch:
    """A search for the mass of the variable `name`, whose log density is known up to a constant."""

    name: str
    log_density: Callable[[Array], Array]
    is_log: bool
    """Whether the number is the log or the logit of the variable."""
    flat: bool
    """Whether the prior is improper, so that a tail may never end."""

    def logs(self, points: Array) -> Array:
        """The log density at some points, and -inf wherever it cannot be computed."""
        logs = np.nan_to_num(self.log_density(points), nan=-np.inf, neginf=-np.inf)
        return np.where(self.is_log & (np.abs(points) > FURTHEST_LOG), -np.inf, logs)

    def nearest_mode(self, low: Array, high: Array, known: tuple[Window, ...] | None = None) -> Grid:
        """Widen an even grid while there is mass at an end, and narrow it while the mass lies on few of its points.

        Given the modes that are already `known`, it keeps out of their windows and closes in on a single new one.
        """
        for _ in range(MOST_MOVES):
            points = np.moveaxis(np.linspace(low, high, POINTS), 0, -1)
            logs = np.where(_inside(points, known or ()), -np.inf, self.logs(points))
            if self.flat and self.is_log and (np.abs(points).max() > FURTHEST_LOG or _has_plateau(logs, high - low)):
                break
            matters, spacing = logs >= logs.max(-1, keepdims=True) - DEPTH, (high - low) / (POINTS - 1)
            if known is not None:
                runs = np.cumsum(~matters, -1)
                matters &= runs == _pick(runs, logs.argmax(-1))[..., None]
            first, last = matters.argmax(-1), POINTS - 1 - matters[..., ::-1].argmax(-1)
            is_right = (first > 0) & (last < POINTS - 1) & (last - first > POINTS * 0.6)
            if is_right.all():
                return Grid(points, np.asarray(spacing)[..., None], logs)
            # A peak that lies beyond an end may be many widths away.
            is_beyond, width = logs.argmax(-1) % (POINTS - 1) == 0, high - low
            more = np.maximum(width / 4, is_beyond * np.minimum(4 * width, LONGEST_LEAP if self.is_log else np.inf))
            start = np.where(first > 0, low + (first - 2) * spacing, low - more)
            stop = np.where(last < POINTS - 1, low + (last + 2) * spacing, high + more)
            low, high = np.where(is_right, low, start), np.where(is_right, high, stop)
        raise Improper([self.name])

    def all_modes(self, low: Array, high: Array) -> tuple[Grid, Array]:
        """Return a grid that is even about each mode that a scan finds, and where it may have missed some mass."""
        first = self.nearest_mode(low, high, ())
        windows, (scan, logs) = [_window(first)], self._scan(first)
        is_peak = _peaks(scan, logs, windows[0])
        with suppress(Improper):
            while (is_peak := is_peak & ~_inside(scan, tuple(windows))).any() and len(windows) < MOST_MODES:
                best, has_one = np.where(is_peak, logs, -np.inf).argmax(-1), np.asarray(is_peak.any(-1))
                windows.append(self._next_window(scan, best, has_one, windows))
                is_peak &= np.arange(scan.shape[-1]) != best[..., None]
        points, widths = _shared_among(windows)
        return Grid(points, widths, self.logs(points)), np.asarray(is_peak.any(-1))

    def _next_window(self, scan: Array, best: Array, has_one: Array, earlier: list[Window]) -> Window:
        """A member with no other peak in the scan goes over its first window again, which counts for nothing."""
        low, high = (
            np.where(has_one, _pick(scan, best + side), end) for side, end in zip((-1, 1), earlier[0][:2], strict=True)
        )
        known = tuple(each._replace(low=np.where(has_one, each.low, np.inf)) for each in earlier)
        grid = self.nearest_mode(low, high, known)
        points = np.where(np.isfinite(grid.log_density), grid.points, np.nan)
        return Window(
            np.nanmin(points, -1), np.nanmax(points, -1), np.where(has_one, grid.log_density.max(-1), -np.inf)
        )

    def _scan(self, first: Grid) -> tuple[Array, Array]:
        """Points at geometric distances from the first mode and from 0, and the log density at each."""
        centre, width = _pick(first.points, first.log_density.argmax(-1)), np.ptp(first.points, axis=-1)
        furthest = np.full(width.shape, FURTHEST_SCAN) if self.is_log else 1e4 * (width + np.abs(centre))
        distances = np.moveaxis(np.geomspace(np.minimum(width, furthest) / 4, furthest, POINTS), 0, -1)
        scans = [centre[..., None] - distances, centre[..., None] + distances]
        scans += [] if self.is_log else [-1.05 * distances, 1.1 * distances]
        logs = [np.full(scan.shape, -np.inf) for scan in scans]
        for scan, own in zip(scans, logs, strict=True):
            with suppress(Improper):
                own[...] = self.logs(scan)
        order = np.argsort(points := np.concatenate(scans, -1), -1)
        return np.take_along_axis(points, order, -1), np.take_along_axis(np.concatenate(logs, -1), order, -1)


def _window(grid: Grid) -> Window:
    return Window(grid.points[..., 0], grid.points[..., -1], grid.log_density.max(-1))


def _peaks(scan: Array, logs: Array, first: Window) -> Array:
    """The local maxima of a scan that a valley of a nat or more parts from the first mode. Rounding makes others."""
    is_peak, is_above = np.zeros(scan.shape, bool), scan > first.high[..., None]
    neighbours = logs[..., :-2], logs[..., 2:]
    is_peak[..., 1:-1] = (logs[..., 1:-1] > np.maximum(*neighbours)) & np.isfinite(np.minimum(*neighbours))
    upwards = np.minimum.accumulate(np.where(is_above, logs, np.inf), -1)
    downwards = np.minimum.accumulate(np.where(is_above, np.inf, logs)[..., ::-1], -1)[..., ::-1]
    return np.asarray(is_peak & (logs > np.where(is_above, upwards, downwards) + 1))


def _pick(array: Array, positions: Array) -> Array:
    return np.take_along_axis(array, np.asarray(positions)[..., None], -1)[..., 0]


def _inside(points: Array, windows: tuple[Window, ...]) -> Array:
    inside = np.zeros(points.shape, bool)
    for low, high, _ in windows:
        inside |= (points >= low[..., None]) & (points <= high[..., None])
    return inside


def _shared_among(windows: list[Window]) -> tuple[Array, Array]:
    """Share the points equally among the windows that have mass, and return them with the widths of their cells."""
    low, high, peak = (np.stack(each, -1) for each in zip(*windows, strict=True))
    has_mass = peak + np.log(high - low) >= (peak + np.log(high - low)).max(-1, keepdims=True) - DEPTH
    order, count = np.argsort(np.where(has_mass, low, np.inf), -1), has_mass.sum(-1, keepdims=True)
    piece = np.arange(POINTS) * count // POINTS
    start, stop = (-(-number * POINTS // count) for number in (piece, piece + 1))
    low, high = (np.take_along_axis(end, np.take_along_axis(order, piece, -1), -1) for end in (low, high))
    widths = (high - low) / (stop - start - 1)
    return low + (np.arange(POINTS) - start) * widths, widths


def _has_plateau(logs: Array, width: Array) -> bool:
    """Whether the density is level over half of a wide grid. Further out, rounding would make peaks in such a tail."""
    spreads = np.minimum(*(np.ptp(half, axis=-1) for half in np.split(logs, 2, -1)))
    return bool(np.any((width > 2 * LONGEST_PLATEAU) & (spreads < 0.1)))
