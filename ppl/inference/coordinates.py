"""Some variables as one vector of unconstrained numbers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ppl.conjugacy.unknown import Unknown
from ppl.distributions.transforms import (
    FreeEntries,
    constrain,
    log_jacobian,
    log_jacobian_slope,
    pulled_to_free,
)
from ppl.ir.bindings import Environment
from ppl.numerics.arrays import Array


class Coordinates:
    """A one-to-one map between the values of variables and vectors. Any leading axes are kept on both sides."""

    def __init__(self, unknowns: Sequence[Unknown], data: Environment, shared_axes: int = 0) -> None:
        """The first `shared_axes` axes of each variable count as leading axes, so that each member has a vector."""
        self._parts = {
            u.name: FreeEntries(tuple(data.size(axis.plate) for axis in u.axes[shared_axes:]), u.support)
            for u in unknowns
        }
        counts = [part.size for part in self._parts.values()]
        self._ends = np.cumsum(counts, dtype=int)
        self.names, self.size = tuple(self._parts), sum(counts)
        self.is_log = np.repeat([not part.support.is_unbounded for part in self._parts.values()], counts)
        """Which numbers are logs or logits."""
        self.entries = {
            name: np.asarray(end - part.size + part.mask.cumsum().reshape(part.shape) - 1)
            for (name, part), end in zip(self._parts.items(), self._ends, strict=True)
        }
        """The position in a vector of each entry of each variable, if it is one of those that a value needs."""

    def vectors(self, values: Mapping[str, Array], lead: tuple[int, ...] = ()) -> Array:
        """The vectors of these values, whose leading axes have the shape `lead`."""
        return np.concatenate(
            [np.empty((*lead, 0)), *(part.of(values[name]) for name, part in self._parts.items())], -1
        )

    def values(self, vectors: Array) -> tuple[dict[str, Array], Array]:
        """The values at these vectors, and the log Jacobian of the map at each vector."""
        lead, values, volume = vectors.shape[:-1], {}, np.zeros(vectors.shape[:-1])
        for name, part, free in self._by_variable(vectors):
            values[name] = constrain(free, part.support)
            volume += log_jacobian(free, values[name], part.support).reshape(*lead, -1).sum(-1)
        return values, volume

    def gradients(self, vectors: Array, slopes: Mapping[str, Array]) -> Array:
        """The gradient at vectors of a log density plus the log Jacobian, given its `slopes` in the values."""
        gradients = [np.empty((len(vectors), 0))]
        for name, part, free in self._by_variable(vectors):
            slope = pulled_to_free(free, slopes[name], part.support) + log_jacobian_slope(free, part.support)
            gradients.append(slope[..., part.mask])
        return np.concatenate(gradients, -1)

    def _by_variable(self, vectors: Array) -> Iterator[tuple[str, FreeEntries, Array]]:
        """Each variable's part of the vectors, as the argument of `constrain`."""
        for (name, part), own in zip(self._parts.items(), np.split(vectors, self._ends, -1), strict=False):
            yield name, part, part.padded(own)
