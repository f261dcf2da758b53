"""The rows of a term of the log joint, each approximated by a quadratic in its predictors: its site."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ppl.conjugacy.gradient import derivative, pulled_back
from ppl.conjugacy.predictors import RowFunction, argument
from ppl.conjugacy.terms import Term
from ppl.inference.batch import BATCH
from ppl.inference.refine.conditional import NODE, at_points
from ppl.ir.bindings import Bindings, Environment
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Axis, Expr, mul
from ppl.numerics.arrays import Array
from ppl.numerics.quadrature import NODES_BY_AXIS, cubature
from ppl.numerics.sites import QuadraticSites

NUMBERS_AT_ONCE = 2**16
# A function that rises further than this above its site does so where the rule has too few nodes to weigh it.
MOST_MISFIT = 3.0
# Sites that leave gaps below these, in any one row and in all together, miss next to nothing.
GENTLE_GAP, GENTLE_GAPS = 1e-4, 0.01
# Predictors that are equal, or known, would have a singular covariance.
JITTER, LEAST_VARIANCE = 1e-6, 1e-14


class RowCells(NamedTuple):
    """Groups of rows, by the matrix that adds rows into them, and whether each row is in one."""

    adding: Any
    is_shared: Array

    def deviations(self, coefficients: Array) -> Array:
        """The coefficients of each row, less their mean over its cell."""
        by_row = coefficients.swapaxes(0, 1).reshape(len(self.is_shared), -1)
        means = self.adding @ (self.adding.T @ by_row / self.adding.sum(0)[:, None])
        return np.ascontiguousarray((by_row - means).reshape(len(by_row), len(coefficients), -1).swapaxes(0, 1))


class PredictorRows:
    """A `RowFunction` on its data: which entries of x each row reads, and the function at many points g."""

    def __init__(
        self, term: RowFunction, entries: Mapping[str, Array], governing: Collection[str], data: Environment
    ) -> None:
        """`entries` has the position in x of each entry of each of its variables."""
        self.axes, self.is_quadratic, self.width = term.axes, term.is_quadratic, len(term.predictors)
        self.count = math.prod(data.size(axis.plate) for axis in term.axes)
        self.is_nearly_quadratic = False
        """Whether the sites missed next to nothing, when that was last measured."""
        self.is_gentle = False
        """Whether that is taken to hold, so that a coarse rule will do and nothing is measured."""
        self._arguments = [argument(number) for number in range(self.width)]
        function = at_points(term.function, [each.name for each in self._arguments], (NODE, BATCH, *term.axes))
        self._function = at_points(function, governing)
        self._reads = [
            (number, ref, replace(slope, summed=slope.summed[len(term.axes) :]))
            for number, predictor in enumerate(term.predictors)
            for ref, slope in pulled_back(predictor, Term(summed=term.axes), entries.keys())
        ]
        self._entries, self._data, self._governing = entries, data, governing
        lengths = [math.prod(data.size(axis.plate) for axis in slope.summed) for _, _, slope in self._reads]
        self.owners = np.repeat([number for number, _, _ in self._reads], lengths)
        self._is_fixed = all(slope.names.isdisjoint(governing) for _, _, slope in self._reads)

    @cached_property
    def columns(self) -> Array:
        """The entries of x that each row reads, of shape (rows, entries)."""
        values = Bindings(self._data, values=self._entries)
        parts = (self._by_row(ref, (*self.axes, *slope.summed), values) for _, ref, slope in self._reads)
        return np.concatenate(list(parts), 2, dtype=np.intp, casting="unsafe")[0]

    @cached_property
    def cells(self) -> RowCells | None:
        """The groups of several rows that read the same entries of x through one predictor, if there are any."""
        if self.width > 1:
            return None
        _, owners, sizes = np.unique(self.columns, axis=0, return_inverse=True, return_counts=True)
        adding = sparse.eye_array(len(sizes), format="csr")[owners.ravel()][:, sizes > 1]
        return RowCells(adding, adding.sum(1)) if adding.nnz else None

    def coefficients(self, points: Environment) -> Array:
        """The coefficient of each of those entries, of shape (points or 1, rows, entries)."""
        return self._fixed_coefficients if self._is_fixed else self._coefficients(points, (BATCH,))

    @cached_property
    def _fixed_coefficients(self) -> Array:
        return self._coefficients(self._data, ())

    def _coefficients(self, values: Environment, lead: tuple[Axis, ...]) -> Array:
        slopes = ((mul(slope.coefficient, *slope.atoms), slope.summed) for _, _, slope in self._reads)
        parts = [self._by_row(at_points(x, self._governing), (*lead, *self.axes, *axes), values) for x, axes in slopes]
        return np.ascontiguousarray(np.concatenate(parts, 2, dtype=float))

    def _by_row(self, expr: Expr, axes: tuple[Axis, ...], values: Environment) -> Array:
        return evaluate(expr, axes, values).reshape(values.size(BATCH.plate) if BATCH in axes else 1, self.count, -1)

    def expansion(self, centres: Array, points: Environment) -> tuple[Array, QuadraticSites]:
        """A quadratic function is its own site. Return its sum over rows at these centres, and that site."""
        slopes = [derivative(self._function, each) for each in self._arguments]
        bends = [[-derivative(slope, each) for each in self._arguments] for slope in slopes]

        def at_centres(exprs: list[Expr]) -> Array:
            return np.concatenate([self._at(expr, centres[:, None], points) for expr in exprs], dtype=float)

        sites = QuadraticSites(centres, at_centres(slopes), np.stack([at_centres(row) for row in bends]))
        return at_centres([self._function]).sum((0, 2)), sites

    def projection(
        self, means: Array, covariances: Array, points: Environment, likeness: Array | None
    ) -> tuple[Array, Array, QuadraticSites]:
        """Return the sums over rows of E f and of log E exp(f - site), and the sites that fit f best under q.

        A site has the mean gradient and Hessian of f. Those come from the values of f alone, by Stein's identities: in
        standard coordinates z they are E[z f] and E[(z z' - I) f].

        The rows of a cell miss their sites together, as far as their predictors move together. `likeness` is the share
        of each one's variance that is the cell's. What a quadratic misses is mostly cubic, so that share counts cubed.
        """
        (nodes, weights), root = cubature(self.width, self.is_gentle), _cholesky(covariances)
        squares = nodes[:, :, None] * nodes[:, None] - np.eye(self.width)
        scores = weights * np.vstack([np.ones(len(nodes)), nodes.T, -squares.reshape(len(nodes), -1).T])
        values = np.empty((len(nodes), *means.shape[1:]))
        for start in range(0, len(nodes), step := max(1, NUMBERS_AT_ONCE // means[0].size)):
            z = nodes[start : start + step]
            at = z @ root.reshape(self.width, self.width, -1) + means.reshape(self.width, 1, -1)
            values[start : start + step] = self._at(self._function, at.reshape(*at.shape[:2], -1, self.count), points)
        moments, gaps = np.tensordot(scores, values, 1), np.zeros(means.shape[1])
        # A sparse grid is of too low a degree to measure what a quadratic misses.
        if self.width in NODES_BY_AXIS and not self.is_gentle:
            basis = (scores / weights).T * np.repeat([1, 0.5], [1 + self.width, self.width**2])
            values -= np.tensordot(basis, moments, 1)
            own = _log_mean_exp(values, weights)
            gaps = own.sum(1)
            self.is_nearly_quadratic = bool(own.max() < GENTLE_GAP and gaps.max() < GENTLE_GAPS)
            if self.cells and likeness is not None:
                together = (values * likeness**1.5).reshape(-1, self.count) @ self.cells.adding
                gaps += _log_mean_exp(together.reshape(*values.shape[:2], -1), weights).sum(1)
                gaps -= (own * likeness**3) @ self.cells.is_shared
        value, slopes, bends = np.split(moments, [1, 1 + self.width])
        half = _solve_transposed(root, bends.reshape(root.shape)).swapaxes(0, 1)
        return (
            value.sum((0, 2)),
            gaps,
            QuadraticSites(means, _solve_transposed(root, slopes), _solve_transposed(root, half)),
        )

    def at(self, predictors: Array, points: Environment) -> Array:
        """The function of each row at each point."""
        return self._at(self._function, predictors[:, None], points)[0]

    def _at(self, expr: Expr, arguments: Array, points: Environment) -> Array:
        """`arguments` has the shape (predictors, nodes, points, rows), and the result has the last three."""
        shape = (*arguments.shape[1:3], *(points.size(axis.plate) for axis in self.axes))
        values = {each.name: x.reshape(shape) for each, x in zip(self._arguments, arguments, strict=True)}
        bindings = Bindings(points, values=values, sizes={NODE.plate: shape[0]})
        return evaluate(expr, (NODE, BATCH, *self.axes), bindings).reshape(arguments.shape[1:])


def _log_mean_exp(values: Array, weights: Array) -> Array:
    clipped = np.minimum(values, MOST_MISFIT)
    return np.asarray(np.log(np.tensordot(weights, np.exp(clipped, out=clipped), 1)))


def _cholesky(covariances: Array) -> Array:
    """The lower factors of many small matrices, whose rows and columns are the first two axes."""
    root = np.zeros(covariances.shape)
    for j in range(len(root)):
        column = covariances[j:, j] - (root[j:, :j] * root[j, :j]).sum(1)
        root[j, j] = np.sqrt(np.maximum(column[0], JITTER * covariances[j, j] + LEAST_VARIANCE))
        root[j + 1 :, j] = column[1:] / root[j, j]
    return root


def _solve_transposed(root: Array, sides: Array) -> Array:
    """Solve L' x = b along the first axis of b."""
    solved = np.array(sides, order="C")
    for j in reversed(range(len(root))):
        for i in range(j + 1, len(root)):
            solved[j] -= root[i, j] * solved[i]
        solved[j] /= root[j, j]
    return solved
