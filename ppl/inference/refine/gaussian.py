"""q(rest | g) as one Gaussian, with a sparse precision, over the unconstrained coordinates x of all the rest.

q is proportional to the exponential of the quadratic terms of the log joint, plus a quadratic site for each row of the
other terms. A natural gradient step replaces each site by the quadratic that has its function's mean gradient and
Hessian under q (Opper and Archambeau, 2009; Khan and Lin, 2017). The ELBO is

    L(g) = log Z + the sum over rows of E[function - site],

where Z is the integral of that exponential. With no sites, L(g) is log p(data, g) itself. Otherwise the gap between
the two is about the sum over rows of log E exp(function - site), with each site moved to its function's mean, as in the
evidence of expectation propagation. The gap grows with the scales in g, which would come out too small without it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.conjugacy.gradient import NotDifferentiable
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.predictors import TooManyPredictors, row_functions
from ppl.conjugacy.refinement import Split
from ppl.conjugacy.unknown import Unknown
from ppl.distributions.transforms import constrain
from ppl.inference.batch import BATCH
from ppl.inference.coordinates import Coordinates
from ppl.inference.refine.conditional import Values, at_points
from ppl.inference.refine.merging import Merged
from ppl.inference.refine.sites import PredictorRows
from ppl.ir.bindings import Bindings, Environment
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Expr
from ppl.numerics.arrays import Array
from ppl.numerics.quadrature import cubature
from ppl.numerics.sites import QuadraticSites
from ppl.numerics.sparse_cholesky import SparseCholesky, SparsityPattern

NUMBERS_IN_CHUNK, MOST_PAIRS, MOST_FLOPS = 2**17, 2e7, 1e8
# Steps stop once they gain less than this many nats, which changes a point's weight by as many parts in one.
LEAST_GAIN, USUAL_STEPS, MOST_STEPS, MOST_FIRST_STEPS = 0.02, 3, 25, 100
# A point this many nats below the start has no weight, however much more its steps would gain.
HOPELESS = 12.0
# A square of this many entries, such as a soft constraint on their sum, would make the precision dense.
FEWEST_IN_DENSE, MOST_DENSE = 100, 8
# Further than this many nats from the anchor, rounding leaves the ELBO no decimals.
MOST_RISE = 1e13
# The first sites pull each predictor to its starting value with this precision.
FIRST_PRECISION = 100.0
# A misfit does more harm in a product of predictors, which bends the posterior, than in one, which only skews it.
MISFIT_DRAWS, MOST_MISFITS = 64, (0.04, 0.01)


class _Natural(NamedTuple):
    """The function height + vector' d - d' (matrix + U U') d / 2 of d = x - anchor, with U the `dense` columns."""

    height: Array
    vector: Array
    matrix: Array
    dense: Array

    def take(self, points: Array) -> _Natural:
        return _Natural(*(array[points] for array in self))


class SparseGaussian:
    """The solver. Its arrays over x, or over the nonzeros of the precision, have the points along their first axis."""

    def __init__(
        self, data: Environment, unknowns: Sequence[Unknown], constant: Expr, rows: list[PredictorRows], start: Values
    ) -> None:
        """It raises `TooManyPredictors` if the precision would be too large to factorise at many points."""
        self.data, self.unknowns, self._constant = data, {u.name: u for u in unknowns}, constant
        self.coordinates = Coordinates(unknowns, data)
        self._anchor = self.coordinates.vectors(start)
        self._dense = [each for each in rows if _is_dense(each)]
        sparse = [each for each in rows if each not in self._dense]
        self._quadratic, self._smooth = ([r for r in sparse if r.is_quadratic is kind] for kind in (True, False))
        pairs = sum(each.count * len(each.owners) ** 2 / 2 for each in sparse)
        if pairs > MOST_PAIRS or not sparse:
            raise TooManyPredictors
        ends = {each: [each.columns[:, side] for side in np.tril_indices(len(each.owners))] for each in sparse}
        left, right = (np.concatenate([pair[side].ravel() for pair in ends.values()]) for side in (0, 1))
        if not (pattern := SparsityPattern.of(self.coordinates.size, left, right, MOST_FLOPS)):
            raise TooManyPredictors
        self.pattern = pattern
        self._places = {each: np.ascontiguousarray(pattern.places(*pair)) for each, pair in ends.items()}
        self._sites, self._height = list[QuadraticSites](), -np.inf
        nodes = sum(each.count * (len(cubature(each.width)[0]) + 5 * each.width**2) for each in self._smooth)
        self._step_work = nodes + pairs / 3 + pattern.flops / 10 + 5 * len(pattern.rows)
        self._steps, self._solves = 10 * (USUAL_STEPS if self._smooth else 1), 10
        self.chunk = int(np.clip(NUMBERS_IN_CHUNK // max(each.count * each.width for each in rows), 4, 256))

    @staticmethod
    def of(merged: Merged, split: Split, start: Values) -> SparseGaussian | None:
        """Return the solver, unless a row reads too much of x. `start` has a typical value of each variable."""
        joint: LogJoint = merged.joint
        unknowns = [joint.unknowns[name] for name in split.rest]
        entries = Coordinates(unknowns, merged.data).entries
        try:
            constant, terms = row_functions(joint, split.rest, merged.data.sizes)
            rows = [PredictorRows(term, entries, split.governing, merged.data) for term in terms]
            return SparseGaussian(merged.data, unknowns, at_points(constant, split.governing), rows, start)
        except (TooManyPredictors, NotDifferentiable):
            return None

    @property
    def work(self) -> float:
        """The work of a step, times the steps that a point has taken so far on average."""
        return self._step_work * self._steps / self._solves

    @property
    def is_exact(self) -> bool:
        return not self._smooth

    @property
    def most_predictors(self) -> int:
        """How many predictors the most involved of its functions has."""
        return max((each.width for each in self._smooth), default=0)

    def gradient(self, governing: Values, count: int) -> tuple[Array, Values]:
        raise NotDifferentiable

    def start_from(self, governing: Values) -> None:
        self._height = -np.inf
        for each in self._smooth:
            each.is_gentle = False
        solved, sites = self._ascend(governing, 1, MOST_FIRST_STEPS)
        for each in self._smooth:
            each.is_gentle = each.is_nearly_quadratic
        if np.isfinite(solved.elbos[0]):
            self._anchor, self._sites, self._height = solved.means[0], sites, solved.elbos[0]

    def solve(self, governing: Values, count: int) -> GaussianConditional:
        return self._ascend(governing, count, MOST_STEPS)[0]

    def is_rough(self, governing: Values, rng: np.random.Generator) -> bool:
        """Judge by the variance of log p - log q for each number of x, which is 0 if the rest is truly Gaussian."""
        if self.is_exact:
            return False
        solved, sites = self._ascend(governing, 1, MOST_STEPS)
        first = np.zeros(MISFIT_DRAWS, np.intp)
        x, points = solved.means + solved.cholesky.take(first).draw(rng).T, self._bindings(governing, first)
        residuals = np.zeros(MISFIT_DRAWS)
        for each, site in zip(self._smooth, sites, strict=True):
            predictors = self._predictors(each, each.coefficients(points), x, MISFIT_DRAWS)
            residuals += (each.at(predictors, points) - site.take(first).about(predictors)[0]).sum(1)
        return not residuals.var() / self.coordinates.size < MOST_MISFITS[self.most_predictors > 1]

    def _ascend(
        self, governing: Values, count: int, most_steps: int
    ) -> tuple[GaussianConditional, list[QuadraticSites]]:
        """Each point keeps a step only if that raises its own ELBO, and otherwise tries a shorter one."""
        points = self._bindings(governing, np.arange(count))
        exact = self._exact_part(points)
        if self.is_exact:
            return GaussianConditional(self, self._anchor, exact), []
        kept = [
            _pulling(self._predictors(each, each.coefficients(points), self._anchor, count)) for each in self._smooth
        ]
        aims = [each.take(np.zeros(count, np.intp)) for each in self._sites or [s.take(np.arange(1)) for s in kept]]
        best = exact.take(np.arange(count))
        gaps = np.zeros(count)
        elbos, shares, active = np.full(count, -np.inf), np.ones(count), np.arange(count)
        self._solves += count
        for _ in range(most_steps):
            self._steps += len(active)
            tried = [
                a.take(active).towards(b.take(active), shares[active, None]) for a, b in zip(kept, aims, strict=True)
            ]
            natural = exact.take(active)
            reached, own_gaps, next_aims = self._step(self._bindings(governing, active), natural, tried)
            gains, is_better = reached - elbos[active], reached > elbos[active]
            risen = active[is_better]
            elbos[risen], gaps[risen] = reached[is_better], own_gaps[is_better]
            for whole, part in zip(best, natural, strict=True):
                whole[risen] = part[is_better]
            for sites, parts in zip([*kept, *aims], [*tried, *next_aims], strict=True):
                for whole, part in zip(sites, parts, strict=True):
                    whole[..., risen, :] = part[..., is_better, :]
            is_done = np.abs(gains) < LEAST_GAIN * shares[active]
            is_done |= (is_better & (reached + 2 * gains < self._height - HOPELESS)) | (shares[active] < 1e-4)
            shares[active] = np.where(is_better, np.minimum(2 * shares[active], 1), shares[active] / 3)
            if not len(active := active[~is_done]):
                break
        return GaussianConditional(self, self._anchor, best, elbos, gaps), kept

    def _step(
        self, points: Environment, natural: _Natural, sites: list[QuadraticSites]
    ) -> tuple[Array, Array, list[QuadraticSites]]:
        """Add sites to `natural`. Return the ELBO of that q, its gap, and the sites that a full step would give."""
        from ppl.numerics.kernels.predictors import gather_covariances

        count, coefficients = len(natural.height), [each.coefficients(points) for each in self._smooth]
        for each, own, site in zip(self._smooth, coefficients, sites, strict=True):
            heights, centred = site.about(self._predictors(each, own, self._anchor, count))
            self._add(natural, each, own, heights.sum(1), centred)
        q = GaussianConditional(self, self._anchor, natural)
        elbos, gaps, aims = q.elbos, np.zeros(count), []
        covariances = np.ascontiguousarray(q.cholesky.covariances().T)
        for each, own, site in zip(self._smooth, coefficients, sites, strict=True):
            means, halves = self._predictors(each, own, q.means, count), np.zeros(site.precisions.shape)
            gather_covariances(each.owners, self._places[each], own, covariances, halves)
            likeness = None
            if not each.is_gentle and each.cells:
                apart = np.zeros(halves.shape)
                gather_covariances(each.owners, self._places[each], each.cells.deviations(own), covariances, apart)
                likeness = np.nan_to_num(1 - apart[0, 0] / halves[0, 0]).clip(0, 1)
            value, gap, aim = each.projection(means, halves + halves.swapaxes(0, 1), points, likeness)
            elbos = elbos + value - site.about(means)[0].sum(1) + (site.precisions * halves).sum((0, 1, 3))
            gaps += gap
            aims.append(aim)
        return np.where(np.isfinite(elbos), elbos, -np.inf), gaps, aims

    def _exact_part(self, points: Environment) -> _Natural:
        count, size = points.size(BATCH.plate), self.coordinates.size
        height = np.array(evaluate(self._constant, [BATCH], points), float)
        dense = np.zeros((count, sum(each.count for each in self._dense), size))
        natural = _Natural(height, np.zeros((count, size)), np.zeros((count, len(self.pattern.rows))), dense)
        columns = iter(dense.swapaxes(0, 1))
        for each in (*self._quadratic, *self._dense):
            own = each.coefficients(points)
            value, sites = each.expansion(self._predictors(each, own, self._anchor, count), points)
            if each not in self._dense:
                self._add(natural, each, own, value, sites)
                continue
            height += value
            for row, column in zip(range(each.count), columns, strict=False):
                np.add.at(column.T, each.columns[row], np.broadcast_to(own[:, row], (count, len(each.owners))).T)
                natural.vector[:] += sites.slopes[0, :, row, None] * column
                column *= np.sqrt(sites.precisions[0, 0, :, row, None])
                # The rest of the precision may be singular in just the direction that this square pins down.
                natural.matrix[:, self.pattern.diagonal] += 1e-8 * column**2
        return natural

    def _add(
        self, natural: _Natural, rows: PredictorRows, coefficients: Array, height: Array, sites: QuadraticSites
    ) -> None:
        """Add sites that are written about the anchor, where their sum is `height`."""
        from ppl.numerics.kernels.predictors import scatter

        natural.height[:] += height
        slopes, precisions = (np.ascontiguousarray(array) for array in sites[1:])
        places = self._places[rows]
        scatter(rows.owners, rows.columns, places, coefficients, slopes, precisions, natural.vector, natural.matrix)

    def _predictors(self, rows: PredictorRows, coefficients: Array, x: Array, count: int) -> Array:
        from ppl.numerics.kernels.predictors import gather_means

        means = np.zeros((rows.width, count, rows.count))
        gather_means(rows.owners, rows.columns, coefficients, np.broadcast_to(x, (count, x.shape[-1])).copy(), means)
        return means

    def _bindings(self, governing: Values, points: Array) -> Bindings:
        values = {name: value[points] for name, value in governing.items()}
        return Bindings(self.data, values=values, sizes={BATCH.plate: len(points)})


def _is_dense(rows: PredictorRows) -> bool:
    return rows.is_quadratic and rows.width == 1 and rows.count <= MOST_DENSE and len(rows.owners) >= FEWEST_IN_DENSE


def _pulling(centres: Array) -> QuadraticSites:
    """Sites that hold the predictors near some values, so that q is proper whatever the functions are."""
    precisions = np.multiply.outer(FIRST_PRECISION * np.eye(len(centres)), np.ones(centres.shape[1:]))
    return QuadraticSites(centres, np.zeros(centres.shape), precisions)


@dataclass(frozen=True)
class GaussianConditional:
    """A Gaussian at each point, by its natural parameters about an `anchor`."""

    solver: SparseGaussian
    anchor: Array
    natural: _Natural
    bounds: Array | None = None
    """The ELBOs, if they differ from the log normalisers."""
    gaps: Array | float = 0.0

    @cached_property
    def cholesky(self) -> SparseCholesky:
        return self._factorised(self.natural)

    def _factorised(self, natural: _Natural) -> SparseCholesky:
        return SparseCholesky(self.solver.pattern, natural.matrix.T, natural.dense.transpose(1, 2, 0))

    @cached_property
    def means(self) -> Array:
        return np.asarray(self.anchor + self.cholesky.solve(self.natural.vector.T).T)

    @property
    def elbos(self) -> Array:
        if self.bounds is not None:
            return self.bounds
        rise = (self.natural.vector * (self.means - self.anchor)).sum(1)
        volume = len(self.anchor) * math.log(2 * math.pi) - self.cholesky.log_determinant
        elbos = self.natural.height + (rise + volume) / 2
        return np.where(np.abs(rise) < MOST_RISE, elbos, -np.inf)

    @cached_property
    def _variances(self) -> Array:
        return np.asarray(self.cholesky.covariances()[self.solver.pattern.diagonal].T)

    def moments(self, name: str) -> tuple[Array, Array]:
        entries, unknown = self.solver.coordinates.entries[name], self.solver.unknowns[name]
        mean, variance = self.means[:, entries], self._variances[:, entries]
        if unknown.is_real:
            return mean, variance
        nodes, weights = cubature(1)
        values = constrain(mean[..., None] + np.sqrt(variance)[..., None] * nodes[:, 0], unknown.support)
        return values @ weights, (values - (values @ weights)[..., None]) ** 2 @ weights

    def draw(self, points: Array, rng: np.random.Generator) -> Values:
        return self.solver.coordinates.values(self.means[points] + self.cholesky.take(points).draw(rng).T)[0]
