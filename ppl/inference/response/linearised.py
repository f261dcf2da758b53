"""The generated sweep near its fixed point, as a linear map. Its slopes are central differences of whole sweeps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property

import numpy as np

from ppl.blocks.base.factor import Improper, Natural
from ppl.inference.problem import Factors, Problem
from ppl.inference.response.gmres import RecycledGMRES
from ppl.inference.response.tilts import tilting
from ppl.numerics.arrays import Array

Tilt = Mapping[str, Natural]
"""A change of natural parameters, by block, of the size that moves a mean by about one standard deviation."""

STEP, TOLERANCE = 3e-4, 1e-5
MOST_SWEEPS, SETTLED = 150, 0.01
MOST_PRODUCTS, FEWEST_PRODUCTS = 600, 60
# A unit is at least these shares of its own entry and of the largest in its array, or it would magnify rounding.
OF_ENTRY, OF_ARRAY = 1e-6, 1e-10
# An array in which a sweep has no larger slope than this is solved before anything reads it.
LEAST_SLOPE = 1e-7


class Linearised:
    """A change in q is one vector: the entries of its factors' arrays, each in units of how far the `probes` move it.

    What a sweep solves before it reads it, as it does transient blocks, takes no room. Points are held.
    """

    def __init__(self, problem: Problem, q: Factors, probes: Iterable[Tilt]) -> None:
        self.problem, self.blocks = problem, {block.name: block for block in problem.analysis.blocks}
        self.held = frozenset(
            name
            for name, block in self.blocks.items()
            if all(unknown.is_point for unknown in block.unknowns) and name not in problem.plan.transient
        )
        self._most_products = MOST_PRODUCTS
        self.q = problem.sweep(q, self.held)[0]
        self.units = self._units(probes)
        self.units = {key: self.units[key] for key in self._read_first()}
        self._subspace = RecycledGMRES(self._lagging, sum(unit.size for unit in self.units.values()))

    def settled(self, tilt: Tilt, read: Callable[[Factors], Array]) -> Array | None:
        """The slope of a reading once every block has followed a tilt, or `None` if they never settle."""
        pushed = _slope(lambda step: self._vector(self._sweep(self.q, tilt, step)))
        change = self._subspace.solve(pushed, TOLERANCE, self._most_products)
        if change is None:  # what the failure explored serves the next, which is likely to fail too
            self._most_products = max(self._most_products // 4, FEWEST_PRODUCTS)
        return None if change is None else self._along(change, tilt, read)

    def direct(self, tilt: Tilt, read: Callable[[Factors], Array]) -> Array:
        """The slope of a reading while no other block follows."""

        def updated(step: float) -> Factors:
            q, update = self._completed, tilting(self.blocks, tilt, step)
            return {**self.q, **{name: self.problem.update(self.blocks[name], q, update) for name in tilt}}

        return _slope(lambda step: read(updated(step)))

    def shift(self, tilt: Tilt, read: Callable[[Factors], float]) -> float | None:
        """How far a reading moves under the whole of a tilt, with no linearising; `None` if it does not settle."""
        q, readings = self.q, [read(self.q)]
        with suppress(Improper):
            for _ in range(MOST_SWEEPS):
                readings.append(read(q := self._sweep(q, tilt, 1.0)))
                if len(readings) > 3:
                    earlier, last = np.diff(readings[-3:])
                    # Steps that shrink by a steady factor have this much left to go (Aitken).
                    left = last**2 / (earlier - last) if abs(last) < abs(earlier) else np.inf if last else 0.0
                    if abs(left) + abs(last) <= SETTLED * abs(readings[-1] - readings[0]):
                        return float(readings[-1] + left - readings[0])
        return None

    @cached_property
    def _completed(self) -> Factors:
        return self.problem.completed(self.q)

    def _sweep(self, q: Factors, tilt: Tilt, step: float) -> Factors:
        return self.problem.sweep(q, self.held, tilting(self.blocks, tilt, step))[0]

    def _lagging(self, change: Array) -> Array:
        """A change, less what a sweep makes of it."""
        return change - self._along(change, {}, self._vector)

    def _along(self, change: Array, tilt: Tilt, read: Callable[[Factors], Array]) -> Array:
        """The slope of a reading after one sweep, as the factors change and are tilted together."""
        length = np.abs(change).max(initial=1.0 if tilt else 0.0)
        return length * _slope(lambda step: read(self._sweep(self._moved(step / length * change), tilt, step / length)))

    def _read_first(self) -> Iterator[tuple[str, str]]:
        rng, still = np.random.default_rng(0), self._vector(self._sweep(self.q, {}, 0.0))
        for key in self.units:
            parts = [rng.uniform(-STEP, STEP, unit.size) * (other == key) for other, unit in self.units.items()]
            moved = self._vector(self._sweep(self._moved(np.concatenate(parts)), {}, 0.0))
            if not np.abs(moved - still).max() <= LEAST_SLOPE * STEP:
                yield key

    def _vector(self, q: Factors) -> Array:
        changes = (_change(q, self.q, *key) / unit for key, unit in self.units.items())
        return np.concatenate([np.empty(0), *map(np.ravel, changes)])

    def _moved(self, change: Array) -> Factors:
        arrays = {name: dict(self.q[name].arrays) for name, _ in self.units}
        for (name, key), unit in self.units.items():
            part, change = change[: unit.size], change[unit.size :]
            arrays[name][key] = np.asarray(arrays[name][key] + unit * part.reshape(unit.shape))
        return {**self.q, **{name: self.q[name].having(**own) for name, own in arrays.items()}}

    def _units(self, probes: Iterable[Tilt]) -> dict[tuple[str, str], Array]:
        """A tilt reaches every block within as many sweeps as there are blocks. Arrays that stay put are left out."""
        free = [name for name in self.blocks if name not in self.held and name not in self.problem.plan.transient]
        moves = {(name, key): np.zeros(np.shape(array)) for name in free for key, array in self.q[name].arrays.items()}
        for tilt in probes:
            up = down = self.q
            for _ in self.blocks:
                up, down = self._sweep(up, tilt, STEP), self._sweep(down, tilt, -STEP)
                for (name, key), move in moves.items():
                    np.maximum(move, np.abs(_change(up, down, name, key)) / (2 * STEP), out=move)
        units = {}
        for (name, key), move in moves.items():
            if move.any():
                size = np.abs(np.nan_to_num(self.q[name].arrays[key], posinf=0.0, neginf=0.0))
                floor = OF_ENTRY * size + OF_ARRAY * max(size[move > 0].max(), move.max())
                units[name, key] = np.maximum(move, floor)
        return units


def _change(after: Factors, before: Factors, name: str, key: str) -> Array:
    change = after[name].arrays[key] - before[name].arrays[key]
    return np.where(np.isfinite(before[name].arrays[key]), change, 0.0)


def _slope(function: Callable[[float], Array]) -> Array:
    return (function(STEP) - function(-STEP)) / (2 * STEP)
