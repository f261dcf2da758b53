"""Some variables as one vector of unconstrained numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ppl.conjugacy.unknown import Unknown
from ppl.distributions.constraints import SIMPLEX, Constraint
from ppl.distributions.transforms import constrain, log_jacobian, log_jacobian_slope, pulled_to_free, unconstrain
from ppl.ir.bindings import Environment
from ppl.numerics.arrays import Array


class Coordinates:
    """A one-to-one map between the values of variables and vectors. Any leading axes are kept on both sides."""

    def __init__(self, unknowns: Sequence[Unknown], data: Environment, shared_axes: int = 0) -> None:
        """The first `shared_axes` axes of each variable count as leading axes, so that each member has a vector."""
        self._supports = {unknown.name: unknown.support for unknown in unknowns}
        shapes = {u.name: tuple(data.size(axis.plate) for axis in u.axes[shared_axes:]) for u in unknowns}
        self._masks = {name: _free_entries(shapes[name], support) for name, support in self._supports.items()}
        counts = [int(mask.sum()) for mask in self._masks.values()]
        self._ends = np.cumsum(counts, dtype=int)
        self.names, self.size = tuple(self._supports), sum(counts)
        self.is_log = np.repeat(
            [bool(np.isfinite(s.low) or np.isfinite(s.high)) for s in self._supports.values()], counts
        )
        """Which numbers are logs or logits."""
        self.entries = {
            name: np.asarray(end - count + mask.cumsum().reshape(mask.shape) - 1)
            for (name, mask), end, count in zip(self._masks.items(), self._ends, counts, strict=True)
        }
        """The position in a vector of each entry of each variable, if it is one of those that a value needs."""

    def vectors(self, values: Mapping[str, Array], lead: tuple[int, ...] = ()) -> Array:
        """The vectors of these values, whose leading axes have the shape `lead`."""
        parts = [np.empty((*lead, 0))]
        for name, support in self._supports.items():
            free = np.asarray(unconstrain(np.asarray(values[name], float), support))
            parts.append((free - free[..., -1:] if support is SIMPLEX else free)[..., self._masks[name]])
        return np.concatenate(parts, -1)

    def values(self, vectors: Array) -> tuple[dict[str, Array], Array]:
        """The values at these vectors, and the log of the volume that the map gives to a unit of each vector."""
        lead, values, volume = vectors.shape[:-1], {}, np.zeros(vectors.shape[:-1])
        for (name, support), part in zip(self._supports.items(), np.split(vectors, self._ends, -1), strict=False):
            free = np.zeros(lead + self._masks[name].shape)
            free[..., self._masks[name]] = part
            values[name] = constrain(free, support)
            volume += log_jacobian(free, values[name], support).reshape(*lead, -1).sum(-1)
        return values, volume

    def gradients(self, vectors: Array, slopes: Mapping[str, Array]) -> Array:
        """The gradient at vectors of a log density plus the log volume, given the density's `slopes` in the values."""
        parts = [np.empty((len(vectors), 0))]
        for (name, support), part in zip(self._supports.items(), np.split(vectors, self._ends, -1), strict=False):
            free = np.zeros((len(vectors), *self._masks[name].shape))
            free[..., self._masks[name]] = part
            slope = pulled_to_free(free, slopes[name], support) + log_jacobian_slope(free, support)
            parts.append(slope[..., self._masks[name]])
        return np.concatenate(parts, -1)


def _free_entries(shape: tuple[int, ...], support: Constraint) -> Array:
    """The entries of `unconstrain`'s result that a value needs. The others are held at 0."""
    mask = np.ones(shape, bool)
    if support is SIMPLEX:
        mask[..., -1] = False
    elif support.rank == 2:
        nudges = np.eye(shape[-1] ** 2).reshape(-1, *shape[-2:])
        moves = constrain(nudges, support) - constrain(np.zeros(shape[-2:]), support)
        mask &= moves.any((1, 2)).reshape(shape[-2:])
    return mask
