"""The arrays of a deflated Gaussian, whose covariance is S⁺ + R R'.

A few entries of each member, the pivots, have their own precision doubled. With E their unit vectors and K the amounts
added, P⁺ = P + E K E' is well conditioned, and S⁺ is its inverse. The Woodbury identity gives the rest of the inverse
of P. Given any directions T with t = E' T invertible, and the product P T without cancellation,

    T* = T - S⁺ P T,    G = T*' P T = t' K E' S⁺ P T,    R = T* G^(-1/2)

Each update takes the last R for its T, so it refines the directions as it does the mean.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl.blocks.base.composite import Composite
from ppl.blocks.base.factor import Factor, Improper, Natural
from ppl.blocks.base.marginals import Elliptical, Marginal
from ppl.errors import ModelError
from ppl.ir.plates import BUILT_IN_SIZES, DIRECTIONS
from ppl.ir.statistics import ENTROPY, DeviationOf, Statistic, ValueOf
from ppl.numerics.arrays import Array
from ppl.numerics.linalg import invert

MOST_DIRECTIONS = BUILT_IN_SIZES[DIRECTIONS]
# An entry becomes a pivot once its variance is this many times its variance given all the others.
LEAST_INFLATION = 1e8
# Raising the diagonal by this share lets any precision be inverted, in the search for pivots and for a first R.
JITTER = 1e-13
# A variance this many times its conditional variance is only rounding: the direction is not identified.
MOST_INFLATION = 1e27


class Directions(Statistic):
    """`Directions(x)` is R: how far each entry of x moves along each loose direction, which is its last axis."""

    __slots__ = ()
    tag = ("directions",)


class Pull(Statistic):
    """`Pull(x)` has the natural parameter -P R, over the same axes as `Directions(x)`. Its mean counts as 0."""

    __slots__ = ()
    tag = ("pull",)


@dataclass(frozen=True, kw_only=True)
class DeflatedFactor(Composite):
    """The `inner` part has the mean and S⁺. All the variables' entries are numbered in one flat vector.

    Its own arrays are "directions" (entries, directions), "pivots" (members, directions), which holds -1 where a
    direction is not in use, and "logdet", the log determinant of P less that of P⁺.
    """

    members: Mapping[str, Array] = field(repr=False)
    """The independent member that each entry of each variable is in."""
    quadratics: Mapping[str, Mapping[Statistic, tuple[list[int], list[int]]]] = field(repr=False)
    """The statistics that pair each variable with itself, with the einsum labels of their diagonals."""
    flat: bool = False
    """Whether a prior is improper, so that only the data can make the posterior proper."""

    @property
    def inner(self) -> Factor:
        return self.parts["inner"]

    @property
    def _owners(self) -> Array:
        return self._flattened(self.members)

    def _flattened(self, arrays: Mapping[str, Any]) -> Array:
        return np.concatenate([np.broadcast_to(arrays[name], own.shape).ravel() for name, own in self.members.items()])

    def _by_variable(self, flat: Array) -> dict[str, Array]:
        """Arrays over each variable's axes, and then over any further axes of `flat`."""
        pieces = np.split(flat, np.cumsum([own.size for own in self.members.values()])[:-1])
        pairs = zip(self.members.items(), pieces, strict=True)
        return {name: piece.reshape(own.shape + flat.shape[1:]) for (name, own), piece in pairs}

    def _means(self, factor: Factor) -> Array:
        return self._flattened({name: factor.expect(ValueOf(name)) for name in self.members})

    def updated(self, natural: Natural) -> DeflatedFactor:
        pulls = {name: natural.get(Pull(name), np.zeros(1)) for name in self.members}
        natural = {statistic: value for statistic, value in natural.items() if not isinstance(statistic, Pull)}
        diagonal, owners = self._diagonal(natural), self._owners
        pivots = self._more_pivots(natural, diagonal, self.arrays["pivots"])
        in_use = pivots >= 0
        added = np.where(in_use, diagonal[pivots], 1.0)
        pinned = self._raised(natural, self._at_pivots(pivots, added))
        unused = np.eye(MOST_DIRECTIONS) * ~in_use[..., None]

        def at_pivots(columns: Array) -> Array:
            """E' times some columns, for each member: (members, pivots, columns)."""
            return columns[pivots] * in_use[..., None]

        if np.array_equal(pivots, self.arrays["pivots"]):
            before = self.arrays["directions"]
            pulled = (self._flattened({n: p[..., c % p.shape[-1]] for n, p in pulls.items()}) for c in _used(in_use))
            correction = self._solved(pinned, [-pull for pull in pulled])
            directions, weights = before - correction, at_pivots(before).swapaxes(1, 2) * added[:, None]
            gram, scale = weights @ at_pivots(correction), weights @ at_pivots(before)
        else:  # there is no T yet, so take T* = S⁺ E K, whose G is known only down to the jitter
            columns = [self._at_pivots(pivots[:, [c]], added[:, [c]]) for c in _used(in_use)]
            directions = self._solved(pinned, columns)
            weights = scale = np.eye(MOST_DIRECTIONS) * (added * in_use)[:, None]
            gram = weights * (1 + JITTER) - weights @ at_pivots(directions)
        gram = (gram + gram.swapaxes(1, 2)) / 2 + unused
        covariance, logdet = invert(gram)
        inflation = np.einsum("mii,mii->mi", covariance, scale)
        if np.isnan(logdet).any() or (self.flat and inflation.max() > MOST_INFLATION):
            raise Improper(list(self.members))

        step = self._means(self._at_zero().updated(pinned))
        along = np.einsum("mij,mjk,mk->mi", covariance, weights, at_pivots(step[:, None])[..., 0])
        mean = self._means(self.inner) + step + (directions * along[owners]).sum(1)
        inner = self.inner.updated(pinned).moved(self.inner.at(self._by_variable(mean)).coordinates())
        root = np.einsum("ec,ecd->ed", directions, np.linalg.cholesky(covariance)[owners])
        return self._with(inner, root, pivots, (logdet - np.linalg.slogdet(scale + unused)[1]).sum())

    def _with(self, inner: Factor, directions: Array, pivots: Array, logdet: float) -> DeflatedFactor:
        arrays = self.of(inner=inner).arrays
        return self.having(**arrays, directions=directions, pivots=pivots, logdet=np.asarray(logdet))

    def _at_zero(self) -> Factor:
        return self.inner.at({name: np.zeros(own.shape) for name, own in self.members.items()})

    def _diagonal(self, natural: Natural) -> Array:
        """The diagonal of the precision, as far as the statistics of each variable with itself give it."""
        diagonals: dict[str, Any] = dict.fromkeys(self.members, 0.0)
        for name, statistics in self.quadratics.items():
            for statistic in statistics.keys() & natural.keys():
                labels, out = statistics[statistic]
                shape = [self.members[name].shape[label] for label in labels]
                diagonals[name] = diagonals[name] - 2 * np.einsum(
                    np.broadcast_to(natural[statistic], shape), labels, out
                )
        return self._flattened(diagonals)

    def _raised(self, natural: Natural, amounts: Array) -> Natural:
        """The natural parameters with these amounts added to the diagonal of the precision."""
        raised = dict(natural)
        for name, own in self._by_variable(amounts).items():
            statistic, (labels, out) = next(iter(self.quadratics[name].items()))
            raised[statistic] = raised.get(statistic, 0.0) - np.einsum(own, out, labels) / 2
        return raised

    def _at_pivots(self, pivots: Array, amounts: Array) -> Array:
        """A flat vector that is 0 but for these amounts at the pivots."""
        return np.bincount(pivots[pivots >= 0], amounts[pivots >= 0], len(self._owners))

    def _solved(self, pinned: Natural, columns: list[Array]) -> Array:
        """S⁺ times each column, which is the mean of a Gaussian with that gradient at 0."""
        solutions = np.zeros((len(self._owners), MOST_DIRECTIONS))
        precision = {statistic: value for statistic, value in pinned.items() if not isinstance(statistic, DeviationOf)}
        for number, column in enumerate(columns):
            gradient: Natural = {DeviationOf(name): own for name, own in self._by_variable(column).items()}
            solutions[:, number] = self._means(self._at_zero().updated({**precision, **gradient}))
        return solutions

    def _more_pivots(self, natural: Natural, diagonal: Array, pivots: Array) -> Array:
        """Each member takes its most inflated entry for one more pivot, until none is inflated or it has no room."""
        pivots, owners = pivots.copy(), self._owners
        for _ in range(MOST_DIRECTIONS):
            trial = self.inner.updated(
                self._raised(natural, JITTER * diagonal + self._at_pivots(pivots, diagonal[pivots]))
            )
            inflation = diagonal * self._flattened({name: trial.marginal(name).var() for name in self.members})
            order = np.lexsort((inflation, owners))
            worst = order[np.diff(owners[order], append=-1) != 0]
            worst = worst[(inflation[worst] > LEAST_INFLATION) & (pivots[owners[worst], -1] < 0)]
            if not len(worst):
                break
            pivots[owners[worst], (pivots[owners[worst]] >= 0).sum(1)] = worst
        return pivots

    def compute(self, statistic: Statistic) -> Array:
        if isinstance(statistic, Directions | Pull):
            directions = self._by_variable(self.arrays["directions"])[statistic.variable]
            return directions if isinstance(statistic, Directions) else np.zeros(directions.shape)
        if statistic == ENTROPY:
            return np.asarray(self.inner.expect(ENTROPY).sum() - self.arrays["logdet"] / 2)
        return self.inner.expect(statistic)

    def at(self, values: Mapping[str, Array]) -> DeflatedFactor:
        owners = self._owners
        pivots = np.full((owners.max(initial=0) + 1, MOST_DIRECTIONS), -1)
        return self._with(self.blanks["inner"].at(values), np.zeros((len(owners), MOST_DIRECTIONS)), pivots, 0.0)

    def without(self, names: Collection[str]) -> DeflatedFactor | None:
        is_kept = self._flattened({name: name not in names for name in self.members})
        inner, directions = self.inner.without(names), self.arrays["directions"] * is_kept[:, None]
        return self._with(inner, directions, self.arrays["pivots"], 0.0) if inner else None

    def moved(self, coordinates: Mapping[str, Array]) -> DeflatedFactor:
        return self.having(**{**self.arrays, **super().moved(coordinates).arrays})

    def draw(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        theta = rng.standard_normal((n, *self.arrays["pivots"].shape))
        return {
            name: drawn + (theta[:, self.members[name]] * self.expect(Directions(name))).sum(-1)
            for name, drawn in self.inner.draw(rng, n).items()
        }

    def marginal(self, name: str) -> Marginal:
        pinned, directions, members = self.inner.marginal(name), self.expect(Directions(name)), self.members[name]

        def along_last_axis() -> Array:
            together = members[..., None] == members[..., None, :]
            return pinned.cov() + together * (directions @ directions.swapaxes(-1, -2))

        return Elliptical(pinned.mean(), np.sqrt(pinned.var() + (directions**2).sum(-1)), along_last_axis)

    def modes(self) -> dict[str, Array]:
        return self.inner.modes()

    def path(self, name: str) -> Array:
        """The most probable sequence of a chain, which for a Gaussian is the mean."""
        return self.expect(ValueOf(name))

    def filtered(self, name: str) -> Marginal:
        raise ModelError(
            f"The steps of {name!r} are tied so tightly, to one another or to an input far from zero, that its "
            "filtered marginals would be lost in rounding. Centre the inputs, or make the steps' variance larger."
        )


def _used(in_use: Array) -> range:
    """The directions that any member uses."""
    return range(int(in_use.any(0).sum()))
