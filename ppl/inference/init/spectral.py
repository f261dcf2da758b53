"""Where each row picks two vectors and multiplies them, they start along the leading directions of the residuals."""

from __future__ import annotations

import math
from collections.abc import Iterator, Set

import numpy as np

from ppl.conjugacy.symmetries import Monomial
from ppl.conjugacy.terms import Term, sum_of
from ppl.inference.init.centres import Values
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Expr, Ref, Residual, mul
from ppl.numerics.arrays import Array
from ppl.numerics.spectral import leading

# The plain effects are fitted in turn, this often, each as if so many more rows had shown no effect.
ROUNDS, IDLE_ROWS = 3, 2.0
# The share of what they leave that the product starts with.
PRODUCT_SHARE = 0.15
# Members with far more rows than the mean would take up the leading directions, so they are scaled down.
BUSY, POWER_STEPS = 4.0, 4


class Crossing:
    """The rows of an observed Gaussian, whose mean has plain effects and one such product."""

    def __init__(self, values: Values, name: str, weight: Expr, product: Monomial, others: list[Term]) -> None:
        self.values, self.name, self.product = values, name, product
        self.rows, expander = values.problem.graph[name].axes, values.problem.analysis.joint.expander
        self.weights = (weights := self._of_rows(weight)) * (len(weights) / (weights.sum() or 1.0))
        self.residuals = np.array(self._of_rows(sum_of(others)))
        self.multipliers = self._of_rows(mul(product.known.coefficient, *product.known.atoms))
        self.effects: dict[str, Array] = {}
        self.spreads: dict[str, float] = {}
        plain = (each for term in others if (each := Monomial.of(term, expander)) and not each.known.summed)
        self._fit_effects([each for each in plain if len(each.refs) == 1])

    def _of_rows(self, expr: Expr) -> Array:
        return evaluate(expr, self.rows, self.values)

    def _members(self, monomial: Monomial, ref: Ref) -> tuple[Array, list[int]]:
        """Which entry or vector each row picks, and the shape of what they are picked from."""
        shape = [
            size for size, at in zip(self.values.of[ref.name].shape, ref.at, strict=True) if at in monomial.picks(ref)
        ]
        codes = np.zeros(len(self.weights), np.intp)
        for size, at in zip(shape, monomial.picks(ref), strict=True):
            codes = codes * size + self._of_rows(at).astype(np.intp, copy=False)
        return codes, shape

    def _fit_effects(self, monomials: list[Monomial]) -> None:
        sides = []
        for monomial in sorted(monomials, key=lambda each: self.values.of[each.refs[0].name].size):
            (codes, shape), x = self._members(monomial, monomial.refs[0]), self._of_rows(monomial.known.expr)
            squares = np.bincount(codes, self.weights * x * x, math.prod(shape))
            unused = IDLE_ROWS * (squares.sum() / max(len(x), 1) or 1.0) * (len(squares) > 1)
            sides.append(
                (monomial.refs[0].name, codes, x, np.zeros(len(squares)), unused, (squares + unused).clip(1e-300))
            )
        for _, codes, x, effect, unused, precision in sides * ROUNDS:
            step = -(np.bincount(codes, self.weights * x * self.residuals, len(effect)) + unused * effect) / precision
            self.residuals += x * step[codes]
            effect += step
        fitted = sum((1 - unused / precision).sum() for *_, unused, precision in sides)
        self.noise = float(self.weights @ self.residuals**2 / max(len(self.weights) - fitted, 1.0))
        for name, _, _, effect, _, precision in sides:
            self.effects[name] = self.values.of[name] + effect.reshape(self.values.of[name].shape)
            self.spreads[name] = float(np.sum(effect**2 + self.noise / precision)) / max(len(effect), 1)
        self.spreads[self.name] = PRODUCT_SHARE * self.noise

    def directions(self, rng: np.random.Generator) -> dict[str, Array]:
        """Both sides of the product, each with a mean square of 1. Members with few rows stay near 0."""
        from scipy.sparse import csr_array

        product, rank = self.product, self.values.size(self.product.known.summed[0].plate)
        x = self.multipliers
        (i, j), shapes = zip(*(self._members(product, ref) for ref in product.refs), strict=True)
        degrees = [
            np.bincount(at, self.weights * x * x, math.prod(shape)) for at, shape in zip((i, j), shapes, strict=True)
        ]
        scales = [(degree + BUSY * degree.mean()) ** -0.5 for degree in degrees]
        entries = -self.weights * x * self.residuals * scales[0][i] * scales[1][j]
        left, strengths, right = leading(csr_array((entries, (i, j)), tuple(map(len, scales))), rank, rng, POWER_STEPS)
        found = {}
        for ref, vectors, scale, shape in zip(product.refs, (left, right), scales, shapes, strict=True):
            side = vectors * scale[:, None] * strengths
            side = np.pad(side, ((0, 0), (0, rank - side.shape[1]))) / np.sqrt(np.mean(side**2))
            found[ref.name] = np.moveaxis(side.reshape(*shape, rank), -1, ref.at.index(product.known.summed[0]))
        return found


def crossings(values: Values, given: Set[str]) -> Iterator[Crossing]:
    joint = values.problem.analysis.joint
    settled = given | values.problem.dataset.values.keys() | {u.name for u in joint.unknowns.values() if u.is_selector}
    for name in (name for name in joint.factors if name not in joint.unknowns and len(joint.graph[name].axes) == 1):
        squares = [term for term in joint.factors[name] if sum(isinstance(a, Residual) for a in term.atoms) == 2]
        if len(squares) != 1 or squares[0].axes != set(joint.graph[name].axes):
            continue
        residual = next(atom for atom in squares[0].atoms if isinstance(atom, Residual))
        terms = joint.expander.expand(residual.body)
        products = {term: each for term in terms if (each := Monomial.of(term, joint.expander)) and len(each.refs) > 1}
        if len(products) == 1 and not residual.names & joint.unknowns.keys() & settled:
            ((term, product),) = products.items()
            weight = mul(*(atom for atom in squares[0].atoms if not joint.expander.mentions_unknown(atom)))
            if product.inner and all(map(product.picks, product.refs)):
                crossing = Crossing(values, name, weight, product, [other for other in terms if other != term])
                if 0 < crossing.noise < math.inf and np.any(crossing.weights * crossing.multipliers):
                    yield crossing
