"""The generated sweep near its fixed point, as a linear map. Its slopes are central differences of whole sweeps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

import numpy as np

from ppl.factors.base import Array, Factor, Natural
from ppl.inference.problem import Factors, Problem
from ppl.inference.response.tilts import Tilted
from ppl.numerics.krylov import Subspace

Tilt = Mapping[str, Natural]
"""By block. It is of the size that moves a mean by about one standard deviation."""

STEP, TOLERANCE, MOST_PRODUCTS = 3e-4, 1e-6, 600
# A unit is at least these shares of its own entry and of the largest in its array, or it would magnify rounding.
OF_ENTRY, OF_ARRAY = 1e-6, 1e-10


class Linearised:
    """A change in q is one vector: the entries of its factors' arrays, each in units of how far the `probes` move it.

    Transient blocks are solved inside each sweep, so they take no room. Points are held.
    """

    def __init__(self, problem: Problem, q: Factors, probes: Iterable[Tilt]) -> None:
        self.problem, self.blocks = problem, {block.name: block for block in problem.analysis.blocks}
        self.held = frozenset(
            name
            for name, block in self.blocks.items()
            if all(unknown.is_point for unknown in block.unknowns) and name not in problem.plan.transient
        )
        problem.data.local_steps = 1
        self.q = problem.sweep(q, self.held)[0]
        self.units = self._units(probes)
        self._ends = np.cumsum([0, *(unit.size for unit in self.units.values())])
        self._subspace = Subspace(self._lagging, self._ends[-1])

    def settled(self, tilt: Tilt, read: Callable[[Factors], Array]) -> Array | None:
        """The slope of a reading once every block has followed a tilt, or `None` if they never settle."""
        pushed = _slope(lambda step: self._vector(self._sweep(self.q, tilt, step)))
        change = self._subspace.solve(pushed, TOLERANCE, MOST_PRODUCTS)
        return None if change is None else self._along(change, read)

    def direct(self, tilt: Tilt, read: Callable[[Factors], Array]) -> Array:
        """The slope of a reading while no other block follows."""

        def updated(step: float) -> Factors:
            q = self._tilted(self._completed, tilt, step)
            return {**self.q, **{name: self.problem.update(self.blocks[name], q) for name in tilt}}

        return _slope(lambda step: read(updated(step)))

    @cached_property
    def _completed(self) -> Factors:
        return self.problem.completed(self.q)

    def _tilted(self, q: Factors, tilt: Tilt, step: float) -> dict[str, Factor]:
        scaled = {name: {key: step * value for key, value in natural.items()} for name, natural in tilt.items()}
        return {**q, **{name: Tilted.of_block(self.blocks[name], q[name], scaled[name]) for name in tilt}}

    def _sweep(self, q: Factors, tilt: Tilt, step: float) -> Factors:
        return self.problem.sweep(self._tilted(q, tilt, step), self.held)[0]

    def _lagging(self, change: Array) -> Array:
        """A change, less what a sweep makes of it."""
        return change - self._along(change, lambda q: self._vector(self._sweep(q, {}, 0.0)))

    def _along(self, change: Array, read: Callable[[Factors], Array]) -> Array:
        length = np.abs(change).max(initial=0.0) or 1.0
        return length * _slope(lambda step: read(self._moved(step / length * change)))

    def _vector(self, q: Factors) -> Array:
        changes = (_change(q, self.q, *key) / unit for key, unit in self.units.items())
        return np.concatenate([np.empty(0), *map(np.ravel, changes)])

    def _moved(self, change: Array) -> Factors:
        arrays = {name: dict(self.q[name].arrays) for name, _ in self.units}
        for ((name, key), unit), part in zip(self.units.items(), np.split(change, self._ends[1:-1]), strict=False):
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
