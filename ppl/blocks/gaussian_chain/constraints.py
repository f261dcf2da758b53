"""The linear constraints of steps that have no noise, and their place in a chain's system of equations.

A constraint C x + D c + r = 0, on a step's window x and the border c, adds one Lagrange multiplier to the window. The
multiplier is eliminated after the window's oldest entries, which is the Kalman filter's prediction step.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ppl.blocks.gaussian.factor import GaussianFactor
from ppl.conjugacy.unknown import Unknown
from ppl.errors import ModelError, listed
from ppl.ir.bindings import Bindings, Environment
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Expr
from ppl.numerics.arrays import Array


@dataclass(frozen=True)
class Constraints:
    """Expressions that are 0 with certainty, one for each entry of some chains."""

    residuals: tuple[tuple[Unknown, Expr], ...]
    """Each chain with its expression, in which the previous values have their own names."""
    others: tuple[Unknown, ...]
    """The unknowns of other blocks that the expressions mention. Their coefficients must come to 0."""

    def coefficients(self, blank: GaussianFactor, data: Environment) -> Array:
        """The rows [C, D, r], with shape (*batch, steps, constraints, window + border + 1)."""
        rng = np.random.default_rng(0)
        found, *again = (
            self._linearised(blank, Bindings(data, values={u.name: _arbitrary(u, data, rng) for u in self.others}))
            for _ in range(1 + bool(self.others))
        )
        if any(np.abs(each - found).max() > 1e-9 * np.abs(found).max() for each in again):
            raise ModelError(
                f"Where a step of {listed(chain.name for chain, _ in self.residuals)} has no noise, it must be a known "
                "linear function of Gaussians that are solved with the chain, but it depends on "
                f"{listed(unknown.name for unknown in self.others)}. Give those entries some noise."
            )
        return found[..., found.any((*range(found.ndim - 2), -1)), :]

    def _linearised(self, blank: GaussianFactor, data: Environment) -> Array:
        layout = blank.layout

        def at(point: Mapping[str, Array]) -> Array:
            values = {name: layout.entries(point, name, blank.batch_axes) for name in layout.axes}
            result = blank.zeros()
            for chain, residual in self.residuals:
                entries = evaluate(residual, chain.axes, Bindings(data, values=values))
                layout.entries(result, chain.name, blank.batch_axes)[...] = entries
            return result["A"]

        offsets, read = at(blank.zeros()), frozenset[str]().union(*(residual.names for _, residual in self.residuals))
        # A step as large as the offsets loses no digits to them.
        step, width = 2.0 ** np.ceil(np.log2(1 + np.abs(offsets).max())), layout.widths["A"]
        rows = np.zeros((*offsets.shape, width + layout.widths["C"] + 1))
        for name in read & layout.axes.keys():
            part = layout.part(name)
            for entry in range(layout.widths[part])[layout.slices[name]]:
                point = blank.zeros()
                point[part][..., entry] = step
                rows[..., entry + width * (part == "C")] = (at(point) - offsets) / step
        rows[..., -1] = offsets
        return rows


def _arbitrary(unknown: Unknown, data: Environment, rng: np.random.Generator) -> Array:
    shape = [data.size(axis.plate) for axis in unknown.axes]
    if unknown.is_selector:
        return np.asarray(rng.integers(data.size(unknown.states) if unknown.states else 2, size=shape))
    return np.asarray(rng.uniform(0.2, 0.8, shape))


def with_multipliers(system: Sequence[Array], rows: Array, means: Mapping[str, Array]) -> list[Array]:
    """The system (A, B, C, the gradient in A, that in C) in the shifts of the means, with multipliers in each window.

    Any multiple of a squared constraint may be added to the system and changes nothing. One of the system's own size
    keeps the pivots away from 0 until the data determines a state that has a flat prior.
    """
    a, b, c, pull_a, pull_c = system
    width, count = a.shape[-1], rows.shape[-2]
    own, border = rows[..., :width], rows[..., width:-1]
    wanted = -(rows[..., -1:] + own @ means["A"][..., None] + border @ means["C"][..., None, :, None])
    diagonal = np.einsum("...ii->...i", a).max(-2, keepdims=True)
    is_positive = diagonal > 0
    size = np.exp(np.log(np.where(is_positive, diagonal, 1)).sum(-1) / np.maximum(is_positive.sum(-1), 1))
    weighted, across = (size[..., None, None] * each.swapaxes(-1, -2) for each in (own, border))
    is_idle = np.asarray(~rows.any(-1))
    return [
        np.block([[a + weighted @ own, own.swapaxes(-1, -2)], [own, -np.eye(count) * is_idle[..., None]]]),
        np.concatenate([b + weighted @ border, border], -2),
        c + (across @ border).sum(-3),
        np.concatenate([pull_a + (weighted @ wanted)[..., 0], wanted[..., 0]], -1),
        pull_c + (across @ wanted).sum(-3)[..., 0],
    ]
