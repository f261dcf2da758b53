"""A joint Gaussian posterior.

Its precision is an arrow, [[A, B], [B', C]]: A is block diagonal along the `eliminated` plate, and holds the variables
that lie on it; C is dense, and holds the rest. With no such plate there is only C.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl.blocks.base.factor import Factor, Improper, Natural, Tilter
from ppl.blocks.base.marginals import Elliptical, Marginal, Point, diagonal_matrix
from ppl.blocks.gaussian.layout import Layout
from ppl.ir.statistics import ENTROPY, DeviationOf, ProductOfDeviations, Statistic, ValueOf
from ppl.numerics.arrays import Array, spread_to
from ppl.numerics.linalg import compact, invert, square_root, times_vector, variance_inflation
from ppl.thresholds import thresholds

ENTROPY_OF_UNIT_NORMAL = (1 + math.log(2 * math.pi)) / 2
# A variance this many times its conditional variance has no digit left: the direction is not identified.
MOST_INFLATION = 1e13

Solved = tuple[dict[str, Array], dict[str, Array]]
"""The parts of the covariance with the precision's log determinant, and the shifts of the means."""


class RegressionOn(ProductOfDeviations):
    """`RegressionOn(x, y)` is minus the slope of E[x | the dense part] in y, laid out as their covariance is."""

    __slots__ = ()
    tag = ("regression",)


@dataclass(frozen=True, kw_only=True)
class GaussianFactor(Factor):
    """A joint Gaussian q(x), whose statistics are `ValueOf`, `DeviationOf` and `ProductOfDeviations`."""

    layout: Layout
    flat: bool = False
    """Whether a prior is improper, so that only the data can make the posterior proper."""

    def _vectors(self, lead: tuple[int, ...]) -> dict[str, Array]:
        widths = self.layout.widths
        return {"A": np.zeros((*lead, self.layout.groups, widths["A"])), "C": np.zeros((*lead, widths["C"]))}

    def zeros(self) -> dict[str, Array]:
        """New vectors of zeros, laid out as the means are."""
        return self._vectors(self.shape)

    def _matrix_shapes(self, lead: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
        groups, a, c = self.layout.groups, self.layout.widths["A"], self.layout.widths["C"]
        return {"A": (*lead, groups, a, a), "B": (*lead, groups, a, c), "C": (*lead, c, c)}

    @cached_property
    def _means(self) -> dict[str, Array]:
        return {part: self.arrays[f"mean {part}"] for part in "AC"}

    @property
    def dimension(self) -> int:
        """The number of entries in one member."""
        return self.layout.groups * self.layout.widths["A"] + self.layout.widths["C"] - len(self.layout.point_entries)

    def dense_covariance(self) -> Array:
        """Give the covariance matrix of each member's dense part."""
        return self.arrays["C"]

    def transformed(self, matrix: Array) -> GaussianFactor:
        """Give the factor with the same means, in which each covariance S of the dense part is M S M'."""
        distinct = compact(self.arrays["C"], len(self.shape))
        mapped = matrix @ (distinct.reshape(-1, len(matrix)) @ matrix.T).reshape(distinct.shape)
        logdet = self.arrays["logdet"] - 2 * np.linalg.slogdet(matrix)[1]
        return self.having(**{**self.arrays, "C": spread_to(mapped, self.arrays["C"].shape), "logdet": logdet})

    @cached_property
    def is_well_conditioned(self) -> bool:
        """No entry is all but determined by the dense part, or by the others of its own part."""
        a, c = (compact(self.arrays[part], len(self.shape)) for part in "AC")
        if not self.layout.eliminated:
            return variance_inflation(c) < thresholds.most_variance_inflation
        given_c = compact(self.arrays["A given C"], len(self.shape))
        variances = np.einsum("...ii->...i", a)
        return max(variance_inflation(c), variance_inflation(given_c, variances)) < thresholds.most_variance_inflation

    def updated(self, natural: Natural) -> GaussianFactor:
        quadratic = {key: np.asarray(value) for key, value in natural.items() if isinstance(key, ProductOfDeviations)}
        # Members share one covariance along any plate that the precision does not vary with.
        batch_rank = len(self.shape)
        lead = np.broadcast_shapes(
            (1,) * batch_rank, *(compact(value, batch_rank).shape[:batch_rank] for value in quadratic.values())
        )
        halves = {part: np.zeros(shape) for part, shape in self._matrix_shapes(lead).items()}
        for key, value in quadratic.items():
            self.layout.pairs(halves, *key[1:])[...] -= compact(value, batch_rank)
        gradient = self._vectors(self.shape)
        for name in self.layout.axes:
            if DeviationOf(name) in natural:
                self.layout.entries(gradient, name, self.batch_axes)[...] = natural[DeviationOf(name)]
        a, c = (halves[part] + halves[part].swapaxes(-1, -2) for part in "AC")
        points = self.layout.point_entries
        # A point that no data speaks of has no gradient either, and stays where it is.
        if points:
            c[..., points, points] += c[..., points, points] == 0
        arrays, shifts = self._solve(a, halves["B"], c, gradient)
        inflations = (
            np.einsum("...ii,...ii->...i", p, arrays[part]) for part, p in (("A", a), ("C", c)) if self.flat and p.size
        )
        if np.isnan(arrays["logdet"]).any() or any(inflation.max() > MOST_INFLATION for inflation in inflations):
            raise Improper(list(self.layout.axes))
        spread = {key: spread_to(array, self.shape + array.shape[batch_rank:]) for key, array in arrays.items()}
        return self.having(**spread, **{f"mean {part}": self._means[part] + shifts[part] for part in "AC"})

    def _solve(self, a: Array, b: Array, c: Array, gradient: Mapping[str, Array]) -> Solved:
        points = self.layout.point_entries
        if not self.layout.eliminated:
            return _solve_dense(c, gradient, points)
        given_c, logdets = invert(a)
        slopes = given_c * b if a.shape[-1] == 1 else given_c @ b
        arrays, shifts = solve_border(given_c, slopes, times_vector(given_c, gradient["A"]), b, c, gradient, points)
        return {**arrays, "logdet": arrays["logdet"] + logdets.sum(-1)}, shifts

    def compute(self, statistic: Statistic) -> Array:
        if statistic == ENTROPY:
            return self.dimension * ENTROPY_OF_UNIT_NORMAL - self.arrays["logdet"] / 2
        if isinstance(statistic, ValueOf):
            return np.asarray(self.layout.entries(self._means, statistic.variable, self.batch_axes), order="C")
        matrices = {"B": self.arrays["slopes"]} if isinstance(statistic, RegressionOn) else self.arrays
        covariance = self.layout.pairs(matrices, *statistic[1:])
        return spread_to(np.asarray(compact(covariance, len(self.shape)), order="C"), covariance.shape)

    def batch_positions(self, statistic: Statistic) -> Sequence[int]:
        if isinstance(statistic, ProductOfDeviations):
            return range(len(self.shape))
        return [self.layout.axes[statistic.variable].index(plate) for plate in self.batch_axes]

    def about(self, previous: Factor, statistic: Statistic) -> Array:
        shifts = [self.expect(ValueOf(name)) - previous.expect(ValueOf(name)) for name in statistic.variables]
        if isinstance(statistic, DeviationOf):
            return shifts[0]
        return self.expect(statistic) + self.layout.products(shifts[0], shifts[1], self.batch_axes, *statistic[1:])

    def at(self, values: Mapping[str, Array]) -> GaussianFactor:
        means = self._vectors(self.shape)
        for name in self.layout.axes:
            self.layout.entries(means, name, self.batch_axes)[...] = values[name]
        lead = (1,) * len(self.shape)
        zeros = {
            part: spread_to(np.zeros(shape), self.shape + shape[len(lead) :])
            for part, shape in self._matrix_shapes(lead).items()
        }
        no_entropy = np.broadcast_to(2 * self.dimension * ENTROPY_OF_UNIT_NORMAL, self.shape)
        return self.having(
            **zeros, **{f"mean {part}": means[part] for part in "AC"}, logdet=no_entropy, **self._conditional(zeros)
        )

    def without(self, names: Collection[str]) -> GaussianFactor | None:
        """Groups of A that covaried through a dense variable that goes are left independent of one another."""
        kept = {part: np.ones(width) for part, width in self.layout.widths.items()}
        for name in names:
            kept[self.layout.part(name)][self.layout.slices[name]] = 0.0

        def erased(key: str, mask: Array) -> Array:
            array = self.dense_covariance() if key == "C" else self.arrays[key]
            return spread_to(compact(array, len(self.shape)) * mask if mask.any() else 0.0, array.shape)

        arrays = {f"mean {part}": erased(f"mean {part}", kept[part]) for part in "AC"}
        arrays |= {key: erased(key, np.outer(kept[x], kept[y])) for key, x, y in ("AAA", "BAC", "CCC")}
        if kept["A"].any():
            slopes = -arrays["B"] @ np.linalg.pinv(arrays["C"], hermitian=True)[..., None, :, :]
            arrays |= {"slopes": slopes, "A given C": arrays["A"] + slopes @ arrays["B"].swapaxes(-1, -2)}
        else:
            arrays |= self._conditional(arrays)
        return self.having(**arrays, logdet=np.broadcast_to(0.0, self.shape))

    def _conditional(self, zeros: Mapping[str, Array]) -> dict[str, Array]:
        return {"A given C": zeros["A"], "slopes": zeros["B"]} if self.layout.eliminated else {}

    def deviations(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        """Joint draws about the means."""
        noise = {"C": rng.standard_normal((n, *self._means["C"].shape))}
        noise["C"] = times_vector(square_root(compact(self.dense_covariance(), len(self.shape))), noise["C"])
        if self.layout.eliminated:
            noise["A"] = self._deviations_given_c(rng, n)
            noise["A"] -= np.einsum("...gac,...c->...ga", self.arrays["slopes"], noise["C"], optimize=True)
        return {name: self.layout.entries(noise, name, self.batch_axes) for name in self.layout.axes}

    def _deviations_given_c(self, rng: np.random.Generator, n: int) -> Array:
        return times_vector(square_root(self.arrays["A given C"]), rng.standard_normal((n, *self._means["A"].shape)))

    def draw(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        return {name: self.expect(ValueOf(name)) + deviation for name, deviation in self.deviations(rng, n).items()}

    def tilter(self, name: str) -> Tilter:
        return lambda weights: {DeviationOf(name): weights}

    def modes(self) -> dict[str, Array]:
        return {name: self.expect(ValueOf(name)) for name in self.layout.axes}

    def variances(self, name: str) -> Array:
        return self.layout.entries(
            {part: np.einsum("...ii->...i", self.arrays[part]) for part in "AC"}, name, self.batch_axes
        )

    def covariances(self, name: str) -> Array:
        """Along the variable's last axis."""
        *others, last = self.layout.axes[name]
        if last in self.batch_axes:
            return diagonal_matrix(self.variances(name))
        if last == self.layout.eliminated:
            return self._across_groups(name)
        shared = [axis for axis in others if axis not in self.batch_axes]
        labels = [*self.batch_axes, *shared]
        return self.expect(ProductOfDeviations(name, name, *shared)).transpose(*map(labels.index, others), -2, -1)

    def _across_groups(self, name: str) -> Array:
        """Members of the eliminated plate covary only through the dense part."""

        def by_column(matrix: Array) -> Array:
            return self.layout.entries({"A": np.moveaxis(matrix, -1, 0)}, name, self.batch_axes)

        covariances = -np.einsum(
            "c...g,c...h->...gh", by_column(self.arrays["B"]), by_column(self.arrays["slopes"]), optimize=True
        )
        np.einsum("...gg->...g", covariances)[...] = self.variances(name)
        return covariances

    def marginal(self, name: str) -> Marginal:
        if name in self.layout.points:
            return Point(self.expect(ValueOf(name)))
        return Elliptical(self.expect(ValueOf(name)), np.sqrt(self.variances(name)), lambda: self.covariances(name))

    def coordinates(self) -> dict[str, Array]:
        return {f"mean {part}": mean for part, mean in self._means.items()}

    def moved(self, coordinates: Mapping[str, Array]) -> GaussianFactor:
        return self.having(**{**self.arrays, **coordinates})


def _solve_dense(precision: Array, gradient: Mapping[str, Array], points: list[int]) -> Solved:
    if points:
        covariance, logdet, shift = _given_points(precision, gradient["C"], points)
    else:
        covariance, logdet = invert(precision)
        shift = times_vector(covariance, gradient["C"])
    lead = precision.shape[:-2]
    empty = {"A": np.zeros((*lead, 0, 0, 0)), "B": np.zeros((*lead, 0, 0, precision.shape[-1]))}
    return {**empty, "C": covariance, "logdet": logdet}, {"A": gradient["A"], "C": shift}


def _given_points(precision: Array, gradient: Array, points: list[int]) -> tuple[Array, Array, Array]:
    """The rest is solved first, so that its spread keeps its digits even where the points cannot be told apart."""
    free, columns = precision.copy(), precision[..., points]
    free[..., points] = free[..., points, :] = 0.0
    free[..., points, points] = 1.0
    covariance, logdet = invert(free)
    covariance[..., points, points] = 0.0
    moves = np.eye(precision.shape[-1])[:, points] - covariance @ columns
    lifted = 1e-14 * precision.shape[-1] * np.eye(len(points)) * columns[..., points, :]
    among, failed = invert(moves.swapaxes(-1, -2) @ columns + lifted)
    step = times_vector(moves @ among, times_vector(moves.swapaxes(-1, -2), gradient))
    return covariance, logdet + 0 * failed, times_vector(covariance, gradient) + step


def solve_border(
    given_c: Array, slopes: Array, shift: Array, b: Array, c: Array, gradient: Mapping[str, Array], points: list[int]
) -> Solved:
    """Solve the Schur complement, given the inverse of A and its products with B and with its own gradient."""
    stacked = (*b.shape[:-3], b.shape[-3] * b.shape[-2], b.shape[-1])
    slopes_t = slopes.reshape(stacked).swapaxes(-1, -2)
    pulled = times_vector(slopes_t, gradient["A"].reshape(*gradient["C"].shape[:-1], stacked[-2]))
    dense, shifts = _solve_dense(c - slopes_t @ b.reshape(stacked), {**gradient, "C": gradient["C"] - pulled}, points)
    followed = times_vector(slopes.reshape(stacked), shifts["C"]).reshape(gradient["A"].shape)
    cov_b = (slopes.reshape(stacked) @ -dense["C"]).reshape(b.shape)
    arrays = {
        "A": given_c - np.einsum("...ac,...bc->...ab", cov_b, slopes),
        "B": cov_b,
        "C": dense["C"],
        "A given C": given_c,
        "slopes": slopes,
        "logdet": dense["logdet"],
    }
    return arrays, {"A": shift - followed, "C": shifts["C"]}
