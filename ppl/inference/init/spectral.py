"""A spectral start for products of two vectors that each row picks (Keshavan, Montanari and Oh, 2010).

At zero, such a product is at a saddle point of the ELBO. The steepest ways off it are the leading singular vectors of
the table of residuals, which sweeps from a random start approach only by slow power iteration.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Set
from dataclasses import dataclass

import numpy as np

from ppl.codegen.emit.expression import evaluate_in_tiles
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.symmetries import Monomial
from ppl.inference.init.centres import Values
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Axis, Expr, Ref, mul
from ppl.ir.variational import Residual
from ppl.numerics.arrays import Array
from ppl.numerics.spectral import leading

# Members with far more rows than the mean would take up the leading directions, so they are scaled down.
BUSY, POWER_STEPS = 4.0, 4


@dataclass(frozen=True)
class PickedProduct:
    """A term u[i] @ v[j] in the residual of an observed Gaussian, whose rows pick i and j."""

    observed: str
    rows: tuple[Axis, ...]
    weight: Expr
    """The known part of each row's precision."""
    residual: Expr
    product: Monomial

    @property
    def names(self) -> set[str]:
        return {ref.name for ref in self.product.refs}

    def noise(self, values: Values) -> float:
        """Return the mean squared residual at some values."""
        squares = self._by_row(self.weight * self.residual**2, values).sum()
        return float(squares / (evaluate(self.weight, self.rows, values).sum() or 1.0))

    def _by_row(self, expr: Expr, values: Values) -> Array:
        """Evaluate in tiles, so that the vectors that the rows pick are never all gathered."""
        return evaluate_in_tiles(
            [expr], self.rows, (), lambda shape, x: np.broadcast_to(x, shape), values, values.problem.graph
        )

    def directions(self, values: Values, rng: np.random.Generator) -> dict[str, Array]:
        """Return u and v, each with a mean square of 1, from values at which they are 0. Rare members stay near 0."""
        from scipy.sparse import coo_array

        (inner,), known = self.product.known.summed, mul(self.product.known.coefficient, *self.product.known.atoms)
        rank, weights = values.size(inner.plate), np.abs(evaluate(self.weight * known * known, self.rows, values))
        if not weights.any():
            return {}
        (i, j), shapes = zip(*(self._members(ref, values) for ref in self.product.refs), strict=True)
        degrees = [np.bincount(at, weights, math.prod(shape)) for at, shape in zip((i, j), shapes, strict=True)]
        scales = [(degree + BUSY * degree.mean()) ** -0.5 for degree in degrees]
        del weights
        entries = scales[0][i]
        entries *= scales[1][j]
        entries *= self._by_row(self.weight * known * self.residual, values)
        left, strengths, right = leading(coo_array((entries, (i, j)), tuple(map(len, scales))), rank, rng, POWER_STEPS)
        found = {}
        for ref, vectors, scale, shape in zip(self.product.refs, (left, right), scales, shapes, strict=True):
            side = vectors * scale[:, None] * strengths
            side = np.pad(side, ((0, 0), (0, rank - side.shape[1]))) / np.sqrt(np.mean(side**2))
            found[ref.name] = np.moveaxis(side.reshape(*shape, rank), -1, ref.at.index(inner))
        return found if len(strengths) else {}

    def _members(self, ref: Ref, values: Values) -> tuple[Array, list[int]]:
        """Return which vector each row picks, and the shape of the array of vectors."""
        picks = self.product.picks(ref)
        shape = [size for size, at in zip(values.of[ref.name].shape, ref.at, strict=True) if at in picks]
        codes = [evaluate(at, self.rows, values).astype(np.intp, copy=False) for at in picks]
        return (codes[0] if len(codes) == 1 else np.ravel_multi_index(codes, shape)), shape


def picked_products(joint: LogJoint, settled: Set[str]) -> Iterator[PickedProduct]:
    """Yield those whose residual reads no selector, and none of the `settled` unknowns."""
    excluded = settled | {name for name, unknown in joint.unknowns.items() if unknown.is_selector}
    for name in (name for name in joint.terms if name not in joint.unknowns and len(joint.graph[name].axes) == 1):
        rows = joint.graph[name].axes
        squares = [term for term in joint.terms[name] if sum(isinstance(a, Residual) for a in term.atoms) == 2]
        if len(squares) != 1 or squares[0].axes != set(rows):
            continue
        residual = next(atom for atom in squares[0].atoms if isinstance(atom, Residual)).body
        known = (atom for atom in squares[0].atoms if not joint.expander.mentions_unknown(atom))
        weight, terms = mul(squares[0].coefficient, *known), joint.expander.expand(residual)
        products = [each for term in terms if (each := Monomial.of(term, joint.expander)) and len(each.refs) > 1]
        are_picked = all(each.inner and all(map(each.picks, each.refs)) for each in products)
        if are_picked and not residual.names & joint.unknowns.keys() & excluded:
            yield from (PickedProduct(name, rows, weight, residual, each) for each in products)
