"""Matching moments: the sites of one likelihood, for all of its rows at once."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.conjugacy.bounds.links import PREDICTOR
from ppl.conjugacy.terms import Term, sum_of
from ppl.inference.ep.sites import ScalarTerms
from ppl.inference.problem import Factors, Problem
from ppl.ir.bindings import Bindings
from ppl.ir.evaluate import evaluate
from ppl.ir.functions import HERMITE_NODES
from ppl.ir.nodes import Axis, Expr, Ref, mul
from ppl.ir.variational import Mean, Residual
from ppl.numerics.arrays import Array
from ppl.numerics.quadrature import gauss_hermite, moments
from ppl.numerics.sites import QuadraticSites

ROW, POINT = Axis("row"), Axis("point")
ROWS_AT_ONCE = 2048


class PredictorMarginals(NamedTuple):
    """The marginal of each row's predictor under q."""

    mean: Array
    sd: Array


class TiltedDistributions:
    """The distribution of each row's predictor when its site is exchanged for the true term."""

    def __init__(self, likelihood: ScalarTerms, problem: Problem) -> None:
        self._axes, self._data, self._known = likelihood.axes, problem.data, dict[str, Array]()
        self.shape = tuple(problem.data.size(axis.plate) for axis in likelihood.axes)
        self._function = self._on_rows(likelihood.function)
        weights = evaluate(mul(*likelihood.rows.atoms), self._axes, problem.data).ravel()
        # A row that counts several times has a site for each repeat. One that counts less has only that much to remove.
        self._powers, self._repeats = np.minimum(weights, 1.0), np.maximum(weights, 1.0)
        residual = Residual(likelihood.predictor - Mean(likelihood.predictor))
        moments_of = (Term.of(Mean(each)) for each in (likelihood.predictor, residual * residual))
        self._moments = [sum_of(problem.analysis.expectation.of(term)) for term in moments_of]

    def _on_rows(self, expr: Expr) -> Expr:
        """Return an entry-wise expression over rows and points, with its known parts evaluated once."""
        if expr == PREDICTOR:
            return Ref(PREDICTOR.name, (ROW, POINT))
        if PREDICTOR.name in expr.names:
            return expr.rebuild(tuple(map(self._on_rows, expr.children)))
        self._known[name := str(len(self._known))] = evaluate(expr, self._axes, self._data).ravel()
        return Ref(name, (ROW,))

    def marginals(self, q: Factors) -> PredictorMarginals:
        mean, variance = (evaluate(each, self._axes, Bindings(self._data, factors=q)).ravel() for each in self._moments)
        return PredictorMarginals(mean, np.sqrt(variance.clip(0)))

    def _logs(self, q: PredictorMarginals, rows: Array, z: Array) -> Array:
        """Return f at some rows' predictors, which lie z standard deviations from their means."""
        values = {name: known[rows] for name, known in self._known.items()}
        values[PREDICTOR.name] = predictors = q.mean[rows, None] + q.sd[rows, None] * z
        sizes = dict(zip((ROW.plate, POINT.plate), predictors.shape, strict=True))
        return evaluate(self._function, (ROW, POINT), Bindings(values=values, sizes=sizes))

    def _chunks(self, q: PredictorMarginals) -> list[Array]:
        """A row that does not count, or whose predictor is certain, needs no site."""
        rows = np.flatnonzero((q.sd > 0) & (self._powers > 0))
        return [rows[start : start + ROWS_AT_ONCE] for start in range(0, len(rows), ROWS_AT_ONCE)]

    def first_sites(self, q: PredictorMarginals) -> QuadraticSites:
        """Return the quadratics that variational Bayes takes: the mean slope and curvature of f, by Stein's lemma."""
        (z, weights), (slope, precision) = gauss_hermite(HERMITE_NODES), np.zeros((2, len(q.mean)))
        for rows in self._chunks(q):
            logs = self._logs(q, rows, z)
            logs = logs - (logs @ weights)[:, None]
            slope[rows] = logs @ (weights * z) / q.sd[rows]
            precision[rows] = np.maximum(-logs @ (weights * z * z), 0) / q.sd[rows] ** 2
        return QuadraticSites.of_one_predictor(q.mean, slope, precision)

    def matched(self, q: PredictorMarginals, sites: QuadraticSites) -> tuple[QuadraticSites, float]:
        """Return the sites that would give each predictor its tilted moments, and the share of the log evidence.

        The tilted density is q(η) exp(f(η)) / site(η). Written so, it needs no cavity, which may be improper.
        """
        heights, centred = sites.about(q.mean[None])
        centre, slope, precision = (array.flatten() for array in centred)

        def log_tilted(rows: Array, z: Array) -> Array:
            offsets = q.sd[rows, None] * z
            site = heights[rows, None] + offsets * (slope[rows, None] - precision[rows, None] * offsets / 2)
            return np.asarray(self._powers[rows, None] * (self._logs(q, rows, z) - site) - z * z / 2)

        certain = np.flatnonzero((q.sd == 0) & (self._powers > 0))
        at_certain = self._logs(q, certain, np.zeros(1))[:, 0] - heights[certain]
        evidence = float(at_certain @ (self._powers * self._repeats)[certain])
        for rows in self._chunks(q):
            logs, mean, variance = moments(log_tilted, rows)
            evidence += float(self._repeats[rows] @ (logs - np.log(2 * np.pi) / 2))
            slope[rows] += mean / variance / q.sd[rows] / self._powers[rows]
            precision[rows] += (1 / variance - 1) / q.sd[rows] ** 2 / self._powers[rows]
        return QuadraticSites.of_one_predictor(centre, slope, precision), evidence
