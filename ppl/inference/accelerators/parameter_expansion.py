"""Moves along the model's symmetries, as far as the priors gain by them (Qi and Jaakkola, 2007)."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppl.blocks.base.affine import ChangesOfVariables
from ppl.conjugacy.symmetries import Prior, Rotation, Shift, SymmetryFinder, twin
from ppl.inference.accelerators.base import Accelerator, MomentReader
from ppl.inference.accelerators.mackay import is_gamma, shape_and_rate, with_rate
from ppl.inference.problem import Factors
from ppl.ir.bindings import Bindings, unsubscripted
from ppl.ir.nodes import Axis, Expr
from ppl.ir.rewrite import walk
from ppl.ir.statistics import ValueOf
from ppl.ir.variational import ExpectedStatistic
from ppl.numerics.arrays import Array

NEWTON_STEPS = 4
# The shape of a precision that does not follow the move.
FIXED = 1e30
# Where components are alike, any rotation is as good as another. One must gain this many nats to be worth its upheaval.
LEAST_GAIN = 1e-6


class ParameterExpansion(Accelerator):
    """The shift or rotation of some Gaussians that leaves the likelihood as it is, and most raises the ELBO."""

    def proposal(self, swept: Factors, ahead: Factors) -> Factors | None:
        analysis = self.problem.analysis
        shifts, rotations = self.problem.compiler.once((analysis, SymmetryFinder), self._symmetries)
        kept = (factor for name, factor in ahead.items() if name not in self.problem.plan.transient)
        if not (shifts or rotations) or self.held or not all(f.arrays for f in kept) or not self.is_rested():
            return None
        kind = next(block.changes_of_variables for block in analysis.blocks if block.changes_of_variables)
        affine, q = self.problem.changes_of_variables(kind, ahead), dict(ahead)
        moments = _Moving(self.problem, ahead, affine)
        with suppress(np.linalg.LinAlgError):
            for shift in shifts:
                _shift(shift, moments, affine)
            for rotation in rotations:
                q |= self._rotate(rotation, moments, affine)
            return q | affine.factors()
        return None

    def _symmetries(self) -> tuple[list[Shift], list[Rotation]]:
        """Find the symmetries whose priors can be read between sweeps, when transient blocks have no factors."""

        def are_kept(priors: Iterable[Prior | None]) -> bool:
            read = (expr.blocks for prior in priors if prior for expr in (prior.precision, prior.residual))
            return all(self.problem.plan.transient.keys().isdisjoint(blocks) for blocks in read)

        shifts, rotations = SymmetryFinder(self.problem.analysis).symmetries()
        return [s for s in shifts if are_kept(s.priors)], [r for r in rotations if all(map(are_kept, r.sides))]

    def _learned(self, prior: Prior, axis: Axis) -> str | None:
        """The block of a precision for each component that governs nothing else."""
        precision, analysis = prior.precision, self.problem.analysis
        if not isinstance(precision, ExpectedStatistic) or precision.at != (axis,):
            return None
        block = self.problem.plan.blocks[precision.block]
        readers = sum(any(map(block.is_in, terms)) for terms in analysis.joint.terms.values())
        return block.name if is_gamma(block) and readers == 2 else None

    def _rotate(self, rotation: Rotation, moments: MomentReader, affine: ChangesOfVariables) -> Factors:
        """Rotate both sides of a product, and return the factors of the precisions that follow the move."""
        k, priors = rotation.axis, [prior for side in rotation.sides for prior in side]
        learned = [self._learned(prior, k) for prior in priors]
        size, first = self.problem.data.size(k.plate), len(rotation.sides[0])
        gains = _Gains(
            np.array([1 if position < first else -1 for position in range(len(priors))])[:, None],
            np.array([moments(prior.count) for prior in priors]),
            np.array([moments(prior.square, k, twin(k)) for prior in priors]),
            np.array([moments(prior.precision, k) for prior in priors]),
            np.array([shape_and_rate(moments.q[name])[0] if name else np.full(size, FIXED) for name in learned]),
        )
        plain, turned = map(gains.rescaled, (np.eye(size), _diagonalising(gains.squares[0], gains.squares[first])))
        gain, matrix, growth = turned if turned[0] > plain[0] + LEAST_GAIN else plain
        if not gain > 0:
            return {}
        for side, each in zip(rotation.sides, (matrix, np.linalg.inv(matrix).T), strict=True):
            for prior in side:
                affine.transform(prior.name, k.plate, each)
        factors = ((name, moments.q[name], more) for name, more in zip(learned, growth, strict=True) if name)
        return {name: with_rate(factor, shape_and_rate(factor)[1] + more / 2) for name, factor, more in factors}


@dataclass(frozen=True)
class _Moving(MomentReader):
    """Each move sees the means that the earlier ones have left."""

    affine: ChangesOfVariables

    def __call__(self, expr: Expr, *axes: Axis) -> Any:
        leaves = (
            node for node in walk(expr) if isinstance(node, ExpectedStatistic) and isinstance(node.statistic, ValueOf)
        )
        means = {unsubscripted(leaf): self.affine.mean(leaf.statistic.variable) for leaf in leaves}
        return self.problem.evaluate(expr, axes, Bindings(self.problem.data, factors=self.q, arrays=means))


def _shift(shift: Shift, moments: MomentReader, affine: ChangesOfVariables) -> None:
    """The priors are quadratic in the shift."""
    (top, own), axes = shift.priors, [shift.axis] if shift.axis else []
    assert top
    precision = np.atleast_1d(moments(top.precision, *axes))
    gradient, curvature = -precision * moments(top.residual, *axes), np.diag(precision * moments(top.count))
    if own:
        cross, square = shift.through[1:] if shift.through else (own.residual, own.count)
        weight = shift.ratio * moments(own.precision)
        gradient = gradient + weight * moments(cross, *axes)
        curvature = curvature + weight * shift.ratio * moments(square, *axes, *map(twin, axes))
    amount = np.linalg.solve(curvature, gradient)
    for name in shift.raised:
        affine.add(name, amount, shift.axis.plate if shift.axis else None)
    if shift.through:
        affine.add_product(shift.lowered, shift.through[0], -shift.ratio * amount)
    else:
        affine.add(shift.lowered, -shift.ratio * amount, None)


class _Gains(NamedTuple):
    """What the priors on the two sides of a product gain from a map, with their learned precisions following it."""

    sides: Array
    counts: Array
    squares: Array
    precisions: Array
    shapes: Array

    def rescaled(self, matrix: Array) -> tuple[float, Array, Array]:
        """The map with each component's best scale: its gain, itself, and how much each prior's squares grow."""
        maps = np.where(self.sides[..., None] > 0, matrix, np.linalg.inv(matrix).T)
        before, after = np.einsum("pkk->pk", self.squares), ((maps @ self.squares) * maps).sum(-1)
        volume, logs = self.counts @ self.sides[:, 0], np.zeros(len(matrix))
        for _ in range(NEWTON_STEPS):
            squares = after * np.exp(2 * self.sides * logs)
            pulls = squares / (1 / self.precisions + (squares - before) / (2 * self.shapes))
            curvature = (pulls * (2 - pulls / self.shapes)).sum(0)
            logs += ((volume - (self.sides * pulls).sum(0)) / np.maximum(curvature, 1e-9)).clip(-0.5, 0.5)
        growth, matrix = after * np.exp(2 * self.sides * logs) - before, np.exp(logs)[:, None] * matrix
        loss = (self.shapes * np.log1p(self.precisions * growth / (2 * self.shapes))).sum()
        return volume * np.linalg.slogdet(matrix)[1] - loss, matrix, growth


def _diagonalising(left: Array, right: Array) -> Array:
    """The map nearest the identity under which both sides' squares are diagonal, as independent priors prefer."""
    from scipy.optimize import linear_sum_assignment

    root, sd = np.linalg.cholesky(left), np.sqrt(left.diagonal())
    matrix = np.linalg.solve(root.T, np.linalg.eigh(root.T @ right @ root)[1]).T
    _, order = linear_sum_assignment(np.square(matrix * sd).T, maximize=True)
    return np.copysign(sd, matrix[order].diagonal())[:, None] * matrix[order]
