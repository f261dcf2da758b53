"""Guessing where a run of sweeps is heading, in each factor's own unconstrained coordinates."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from ppl.factors.base import Array, spread_to
from ppl.inference.problem import Factors
from ppl.numerics.linalg import compact

Coordinates = dict[tuple[str, str], Array]

SWEEPS_REMEMBERED = 6


class Extrapolator:
    """Momentum (Nesterov, 1983) follows a curved ridge best, and mixing (Anderson, 1965) finishes fastest.

    Mixing is tried first, and each time that it fails it is left alone for twice as long.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._sweeps: deque[tuple[Coordinates, Coordinates]] = deque()
        """Where recent sweeps ended, and how far each moved."""
        self._shapes: dict[tuple[str, str], tuple[int, ...]] = {}
        self._streak, self._rest, self._next_rest, self._mixing = 0, 0, 2, False

    def record(self, before: Factors, after: Factors) -> None:
        """A sweep that was kept."""
        self._streak, self._rest = self._streak + 1, self._rest - 1
        self._next_rest = max(2, self._next_rest - 2 * self._mixing)
        whole = coordinates(after, self.names)
        self._shapes, end = _shapes(whole), _distinct(whole)
        start = _distinct(coordinates(before, self.names)) if self._rest < SWEEPS_REMEMBERED else end
        if _shapes(start) != _shapes(end) or (self._sweeps and _shapes(self._sweeps[-1][0]) != _shapes(end)):
            self._sweeps.clear()
            return
        self._sweeps.append((end, {} if start is end else {key: end[key] - start[key] for key in end}))
        while len(self._sweeps) > (SWEEPS_REMEMBERED if self._rest < SWEEPS_REMEMBERED else 2):
            self._sweeps.popleft()

    def failed(self) -> None:
        if self._mixing:
            self._rest, self._next_rest, self._mixing = self._next_rest, 2 * self._next_rest, False
        else:
            self._streak = 0

    def proposal(self, q: Factors) -> Factors | None:
        self._mixing = self._rest <= 0 and len(self._sweeps) >= 3 and all(step for _, step in self._sweeps)
        if self._mixing:
            if mixed := self._mixed():
                return self._moved(q, mixed)
            self.failed()
        if self._streak < 3 or len(self._sweeps) < 2 or not self.names:
            return None
        (before, _), (now, _) = self._sweeps[-2], self._sweeps[-1]
        return self._moved(q, between(now, before, -(self._streak - 2) / (self._streak + 1)))

    def _moved(self, q: Factors, to: Coordinates) -> Factors:
        return moved(q, {key: spread_to(array, self._shapes[key]) for key, array in to.items()})

    def _mixed(self) -> Coordinates | None:
        """The combination of recent ends whose steps most nearly cancel, unless that lies backwards."""
        ends, steps = zip(*self._sweeps, strict=True)
        gram, overlap = np.zeros((len(ends),) * 2), np.zeros(len(ends))
        for key, end in ends[-1].items():
            rows = np.reshape([step[key] for step in steps], (len(steps), -1))
            products = rows @ rows.T
            # Each array counts alike, whatever its units, unless it moves by rounding alone.
            if (scale := products.diagonal().max()) > 1e-24 * np.vdot(end, end):
                gram += products / scale
                overlap += np.array([np.vdot(other[key] - end, rows[-1]) for other in ends]) / scale
        if not np.isfinite(gram).all() or not gram.any():
            return None
        weights = np.linalg.solve(gram + 1e-12 * gram.trace() * np.eye(len(ends)), np.ones(len(ends)))
        weights /= weights.sum()
        if weights @ overlap <= 0:
            return None
        return {
            key: last + sum(w * (end[key] - last) for w, end in zip(weights[:-1], ends, strict=False))
            for key, last in ends[-1].items()
        }


def coordinates(q: Factors, names: Iterable[str]) -> Coordinates:
    """A factor on the very edge of its set has none, and is left out."""
    found: Coordinates = {}
    for name in names:
        with suppress(np.linalg.LinAlgError):
            found |= {(name, key): array for key, array in q[name].coordinates().items()}
    return found


def _distinct(whole: Coordinates) -> Coordinates:
    """With one entry for what many copies share."""
    return {key: compact(array, array.ndim) for key, array in whole.items()}


def _shapes(arrays: Coordinates) -> dict[tuple[str, str], tuple[int, ...]]:
    return {key: array.shape for key, array in arrays.items()}


def between(start: Coordinates, end: Coordinates, share: float) -> Coordinates:
    return {key: start[key] + share * (end[key] - start[key]) for key in start}


def moved(q: Factors, to: Coordinates) -> Factors:
    names = dict.fromkeys(name for name, _ in to)
    return {**q, **{name: q[name].moved({key: to[owner, key] for owner, key in to if owner == name}) for name in names}}
