"""Guessing where a run of sweeps is heading, in each factor's own unconstrained coordinates."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from ppl.blocks.base.block import volume
from ppl.inference.accelerators.base import Accelerator
from ppl.inference.piecewise import added_up, piecewise
from ppl.inference.problem import Factors, Problem
from ppl.numerics.arrays import Array, spread_to
from ppl.numerics.linalg import compact

Coordinates = dict[tuple[str, str], Array]

SWEEPS_REMEMBERED, MOST_SELECTORS = 6, 50_000
# Mixing leaps at most this many times as far as a sweep moved. Far out, an ELBO may have no digits left to refuse it.
FIRST_REACH, GROWTH = 10.0, 3.0


class Extrapolator(Accelerator):
    """Momentum (Nesterov, 1983) follows a curved ridge best, and mixing (Anderson, 1965) finishes fastest.

    Mixing is tried first, and momentum while that rests.
    """

    def __init__(self, problem: Problem, held: frozenset[str]) -> None:
        super().__init__(problem, held)
        self.names = problem.compiler.once((problem.analysis, Extrapolator, held), self._worth_moving)
        # `sweeps` has where recent sweeps ended, and how far each moved.
        self._memory |= {"start": {}, "sweeps": [], "streak": 0, "mixing": False, "reach": FIRST_REACH}

    def _worth_moving(self) -> list[str]:
        analysis, plan = self.problem.analysis, self.problem.plan
        blocks = [block for block in analysis.blocks if block.name not in self.held]
        # A leap would change which rows are assigned where, so hard assignments take plain steps, as K-means does.
        if any(u.is_point and u.is_selector for block in blocks for u in block.unknowns):
            return []
        local = {*plan.transient, *(block.name for step in plan.steps if step.alternates for block in step.local)}
        # Selectors follow their neighbours closely, and very many would cost more to move than to sweep.
        selectors = (block for block in blocks if all(u.is_selector for u in block.unknowns))
        local |= {block.name for block in selectors if volume(block.batch_axes, analysis.sizes) > MOST_SELECTORS}
        # A block that is solved before anything reads it gains nothing from being moved.
        return [
            block.name
            for n, block in enumerate(blocks)
            if block.name not in local
            and (analysis.reads_itself(block) or any(analysis.coupled(block, earlier) for earlier in blocks[:n]))
        ]

    def began(self, start: Factors) -> None:
        is_wanted = self._memory["rest"] <= SWEEPS_REMEMBERED
        self._memory["start"] = _distinct(coordinates(start, self.names)) if is_wanted else {}

    def failed(self) -> None:
        if self._memory["mixing"]:
            super().failed()
            self._memory["reach"] = max(FIRST_REACH, self._memory["reach"] / GROWTH)
        else:
            self._memory["streak"] = 0

    def proposal(self, swept: Factors, ahead: Factors) -> Factors | None:
        memory, whole = self._memory, coordinates(ahead, self.names)
        self._record(memory["start"], _distinct(whole))
        sweeps, memory["streak"], to = memory["sweeps"], memory["streak"] + 1, None
        memory["mixing"] = self.is_rested() and len(sweeps) >= 3 and all(step for _, step in sweeps)
        if memory["mixing"] and not (to := self._mixed()):
            self.failed()
            memory["mixing"] = False
        if not to and memory["streak"] >= 2 and len(sweeps) >= 2:
            to = between(sweeps[-1][0], sweeps[-2][0], -memory["streak"] / (memory["streak"] + 1))
        return moved(ahead, {key: piecewise(_like, array, whole[key]) for key, array in to.items()}) if to else None

    def _record(self, start: Coordinates, end: Coordinates) -> None:
        sweeps = self._memory["sweeps"]
        if any(other and _shapes(other) != _shapes(end) for other in (start, *(last for last, _ in sweeps[-1:]))):
            sweeps.clear()
        else:
            sweeps.append([end, {key: end[key] - start[key] for key in start}])
            del sweeps[: -(SWEEPS_REMEMBERED if start else 2)]

    def _mixed(self) -> Coordinates | None:
        """The combination of recent ends whose steps most nearly cancel, unless that lies backwards."""
        ends, steps = zip(*self._memory["sweeps"], strict=True)
        gram, overlap, scales = np.zeros((len(ends),) * 2), np.zeros(len(ends)), {}
        for key in ends[-1]:
            products, along, size = added_up(_products, *(each[key] for each in (*ends, *steps)))
            # Each array counts alike, whatever its units, unless it moves by rounding alone.
            if (scale := products.diagonal().max()) > 1e-24 * size:
                scales[key] = scale
                gram += products / scale
                overlap += along / scale
        if not np.isfinite(gram).all() or not gram.any():
            return None
        weights = np.linalg.solve(gram + 1e-12 * gram.trace() * np.eye(len(ends)), np.ones(len(ends)))
        weights /= weights.sum()
        if weights @ overlap <= 0:
            return None
        leaps = {
            key: sum(w * (end[key] - last) for w, end in zip(weights[:-1], ends, strict=False))
            for key, last in ends[-1].items()
        }
        length = math.sqrt(sum(added_up(_square, leaps[key]) / scale for key, scale in scales.items()) / len(scales))
        share = self._memory["reach"] / max(length, self._memory["reach"])
        self._memory["reach"] *= GROWTH if share < 1 else 1
        return {key: last + share * leaps[key] for key, last in ends[-1].items()}


def _products(*arrays: Array) -> tuple[Array, Array, Any]:
    """Take ends and then steps. Return the steps' products, each end's place along the last step, and its size."""
    arrays = tuple(map(np.asarray, arrays))  # a checkpoint gives a single number back as a float
    count, order = len(arrays) // 2, np.argsort(arrays[-1].strides)[::-1]
    flat = [array.transpose(order).ravel() for array in arrays]  # in the order of memory, so nothing is copied
    ends, steps, products = flat[:count], flat[count:], np.empty((count, count))
    for i, j in combinations_with_replacement(range(count), 2):
        products[i, j] = products[j, i] = steps[i] @ steps[j]
    along = np.array([end @ steps[-1] for end in ends])
    return products, along - along[-1], ends[-1] @ ends[-1]


def _square(array: Array) -> Any:
    return (flat := array.ravel("K")) @ flat


def _like(array: Array, other: Array) -> Array:
    return spread_to(array, other.shape)


def coordinates(q: Factors, names: Iterable[str]) -> Coordinates:
    """A factor on the very edge of its set has none, and is left out."""
    found: Coordinates = {}
    for name in names:
        with suppress(np.linalg.LinAlgError):
            found |= {(name, key): array for key, array in q[name].coordinates().items()}
    return found


def _distinct(whole: Coordinates) -> Coordinates:
    """Return the coordinates with one entry for what many members share."""
    return {key: piecewise(lambda own: compact(own, own.ndim), array) for key, array in whole.items()}


def _shapes(arrays: Coordinates) -> dict[tuple[str, str], tuple[int, ...]]:
    return {key: array.shape for key, array in arrays.items()}


def between(start: Coordinates, end: Coordinates, share: float) -> Coordinates:
    return {key: start[key] + share * (end[key] - start[key]) for key in start}


def moved(q: Factors, to: Coordinates) -> Factors:
    names = dict.fromkeys(name for name, _ in to)
    return {**q, **{name: q[name].moved({key: to[owner, key] for owner, key in to if owner == name}) for name in names}}
