"""Many small Gaussians, each of which keeps its covariance once, as a packed triangle.

Whatever is linear in the covariances, such as their sum over members or over the rows that pick them, is taken on the
triangles. Only the result is unpacked.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from ppl.blocks.base.factor import Natural
from ppl.blocks.gaussian.factor import GaussianFactor
from ppl.ir.statistics import DeviationOf, ProductOfDeviations, Statistic
from ppl.numerics import packed
from ppl.numerics.arrays import Array, spread_to
from ppl.numerics.dense import plain
from ppl.numerics.linalg import compact, variance_inflation
from ppl.numerics.sparse import Codes, sum_into
from ppl.thresholds import thresholds

# This many members leave most vector lanes idle.
FEW_MEMBERS = 4


@dataclass(frozen=True, kw_only=True)
class PackedGaussianFactor(GaussianFactor):
    """A Gaussian q(x) with no eliminated plate, whose array "C" holds one triangle of each member's covariance."""

    def __post_init__(self) -> None:
        width = self.layout.widths["C"]
        if isinstance(self.arrays, dict) and np.shape(self.arrays.get("C", 0.0)) == (*self.shape, width, width):
            object.__setattr__(self, "arrays", {**self.arrays, "C": packed.pack(self.arrays["C"])})

    def _entries(self, triangles: Array, statistic: Statistic) -> Array:
        """Pick the entries that pair a statistic's two variables from some triangles."""
        places = self.layout.pairs({"C": packed.places(self.layout.widths["C"])}, *statistic[1:])
        return packed.entries_at(triangles, places)

    def dense_covariance(self) -> Array:
        return packed.unpack(self.arrays["C"])

    def variances(self, name: str) -> Array:
        diagonals = packed.entries_at(self.arrays["C"], packed.places(self.layout.widths["C"]).diagonal())
        return self.layout.entries({"C": diagonals}, name, self.batch_axes)

    @cached_property
    def is_well_conditioned(self) -> bool:
        runs = map(packed.unpack, packed.runs_of(self.arrays["C"]))
        return all(variance_inflation(run) < thresholds.most_variance_inflation for run in runs)

    def compute(self, statistic: Statistic) -> Array:
        if isinstance(statistic, ProductOfDeviations):
            return self._entries(self.arrays["C"], statistic)
        return super().compute(statistic)

    def expect(self, statistic: Statistic, summed: tuple[int, ...] = ()) -> Array:
        members = len(self.shape)
        if isinstance(statistic, ProductOfDeviations) and set(range(members)) <= set(summed):
            return self._entries(self._total, statistic).sum(tuple(a - members for a in summed if a >= members))
        return super().expect(statistic, summed)

    @cached_property
    def _total(self) -> Array:
        """The triangle of the sum of all the members' covariances."""
        rows = compact(self.arrays["C"], len(self.shape)).reshape(-1, self.arrays["C"].shape[-1])
        return np.full(len(rows), math.prod(self.shape) / max(len(rows), 1)) @ rows

    def pooled(self, sizes: tuple[int, ...], out_codes: Codes, weights: Any, codes: Codes) -> Callable[..., Array]:
        return partial(self._entries, sum_into(sizes, out_codes, weights, self.arrays["C"], codes))

    def updated(self, natural: Natural) -> GaussianFactor:
        members, count = len(self.shape), math.prod(self.shape)
        quadratic = (np.asarray(value) for key, value in natural.items() if isinstance(key, ProductOfDeviations))
        differ = any(compact(value, members).shape[:members] == self.shape for value in quadratic)
        if differ and count > FEW_MEMBERS and count * self.dimension**2 >= thresholds.least_for_kernel:
            return self._solved_in_lanes(natural) or super().updated(natural)
        return super().updated(natural)

    def _solved_in_lanes(self, natural: Natural) -> GaussianFactor | None:
        """Solve with a member in each vector lane. Give `None` if some precision has no Cholesky factor."""
        from ppl.numerics.kernels.cholesky import solve_triangles

        count, width = math.prod(self.shape), self.layout.widths["C"]
        precisions, shifts = precisions_in_lanes(self, natural)
        triangles, pivots = np.empty((*self.shape, precisions.shape[1])), np.empty((count, width))
        solve_triangles(precisions, shifts, triangles.reshape(count, -1), pivots)
        logdet = 2 * np.log(pivots).sum(-1).reshape(self.shape)
        if np.isnan(logdet).any():
            return None
        means = {"mean A": self._means["A"], "mean C": self._means["C"] + shifts.reshape(*self.shape, width)}
        empty = {part: np.zeros(shape) for part, shape in self._matrix_shapes(self.shape).items() if part != "C"}
        return self.having(**empty, C=triangles, logdet=logdet, **means)

    # A change of variables is put off, since a block that is solved before anything reads its spread never needs it.

    def transformed(self, matrix: Array) -> GaussianFactor:
        logdet = self.arrays["logdet"] - 2 * np.linalg.slogdet(matrix)[1]
        return replace(self, arrays=_Transformed({**self.arrays, "logdet": logdet}, matrix))

    def moved(self, coordinates: Mapping[str, Array]) -> GaussianFactor:
        if isinstance(self.arrays, _Transformed):
            return replace(self, arrays=_Transformed({**self.arrays.before, **coordinates}, self.arrays.matrix))
        return super().moved(coordinates)

    def take(self, plate: str, members: slice | Array) -> Self:
        if isinstance(self.arrays, _Transformed):
            part = self.having(**self.arrays.before).take(plate, members)
            return replace(part, arrays=_Transformed(part.arrays, self.arrays.matrix))
        return super().take(plate, members)


class _Transformed(Mapping[str, Array]):
    """A factor's arrays, in which each covariance S becomes M S M' when it is first read."""

    def __init__(self, before: Mapping[str, Array], matrix: Array) -> None:
        self.before, self.matrix = before, matrix

    @cached_property
    def _triangles(self) -> Array:
        return packed.transformed(self.before["C"], self.matrix)

    def __getitem__(self, key: str) -> Array:
        return self._triangles if key == "C" else self.before[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.before)

    def __len__(self) -> int:
        return len(self.before)


def precisions_in_lanes(factor: GaussianFactor, natural: Natural) -> tuple[Array, Array]:
    """Give the members' packed precisions, in blocks that have a member in each lane, and their gradients."""
    from ppl.numerics.kernels.lanes import WIDTH
    from ppl.numerics.kernels.normals import add_entries

    layout, count, width = factor.layout, math.prod(factor.shape), factor.layout.widths["C"]
    triangles, gradient = np.zeros((-(-count // WIDTH), width * (width + 1) // 2, WIDTH)), np.zeros((count, width))
    for key, value in natural.items():
        if isinstance(key, DeviationOf):
            layout.entries({"C": gradient.reshape(*factor.shape, width)}, key.variable, factor.batch_axes)[...] = value
        elif isinstance(key, ProductOfDeviations):
            places, on_diagonal = (
                layout.pairs({"C": each}, *key[1:]) for each in (packed.places(width), np.eye(width))
            )
            entries = plain(spread_to(value, factor.shape + places.shape)).reshape(count, -1)
            add_entries(entries, places.flatten(), np.ravel(-1.0 - on_diagonal), triangles)
    return triangles, gradient
