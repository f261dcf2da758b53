"""Starting Gaussians on the data's own scale, whatever its units.

The spread of each observed Gaussian is handed down to the variables in its mean, and from them to theirs. A learned
precision starts at what it is handed.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

import numpy as np

from ppl.conjugacy.bounds.convex import SCALE_MIXTURE
from ppl.conjugacy.precisions import precision_powers
from ppl.conjugacy.symmetries import predictors
from ppl.conjugacy.terms import Term
from ppl.conjugacy.unknown import Unknown
from ppl.inference.init.centres import Values
from ppl.ir.evaluate import evaluate_named
from ppl.ir.nodes import Apply, Delta, Expr, Ref, mul
from ppl.ir.variational import LocalBound, Residual
from ppl.numerics.arrays import Array

# The noise starts at this share of the data's variance, so that weak structure can form before it is weighed.
NOISE_SHARE = 0.1
LINKED_SPREAD = 0.25
FEWEST_SAMPLED, ROWS_SAMPLED, ENTRIES_SAMPLED = 1000, 10_000, 500_000


class Scales:
    """The mean square that each real unknown should start with, and the precisions that go with those."""

    def __init__(
        self,
        values: Values,
        spreads: Mapping[str, float] | None = None,
        noises: Mapping[str, float] | None = None,
        noise_share: float = NOISE_SHARE,
    ) -> None:
        """Some `spreads`, and the variances of some `noises`, may be known. Other noise is a share of the data's."""
        spreads, noises = spreads or {}, noises or {}
        self.values, self.joint = values, values.problem.analysis.joint
        self.spreads = {name: _Spread(np.array(spread), []) for name, spread in spreads.items()}
        self.precisions: dict[str, Array] = {}
        """The start of each unknown that sets a Gaussian's scale."""
        self.multiplied: set[str] = set()
        gammas = (
            a for _, term in self.joint.products for a in term.atoms if isinstance(a, Apply) and a.function == "lgamma"
        )
        self.shapes = frozenset[str]().union(*(atom.names for atom in gammas))
        """Unknowns with no units, such as degrees of freedom."""
        for name in reversed(list(self.joint.terms)):
            is_data = name in values.problem.dataset.values
            if is_data and self._squares(name) and name not in spreads:
                self.spreads[name] = self._observed_spread(name)
            elif not self._squares(name):
                self._hand_down_links(name)
            for term in self._squares(name) if name in self.spreads else ():
                share = noises[name] / spreads[name] if name in noises else noise_share if is_data else 1.0
                self._start_precision(term, self.spreads[name], share)
                residual = next(atom for atom in term.atoms if isinstance(atom, Residual))
                for monomial in self.joint.expander.expand(residual.body):
                    self._hand_down(monomial, name)

    def sd(self, unknown: Unknown) -> Array:
        """Return the root of an unknown's spread, ready to broadcast over its axes."""
        return np.sqrt(self.spreads[unknown.name].along(axis.plate for axis in unknown.axes))

    def _squares(self, name: str) -> list[Term]:
        """The terms of a density that square a residual, those inside a heavy tail included."""
        terms = list(self.joint.terms.get(name, ()))
        tails = [
            atom for term in terms for atom in term.atoms if isinstance(atom, LocalBound) and atom.rule == SCALE_MIXTURE
        ]
        terms += [term for tail in tails for term in self.joint.expander.expand(-tail.exact.children[0] / 2)]
        return [term for term in terms if sum(isinstance(atom, Residual) for atom in term.atoms) == 2]

    def _sample(self, expr: Expr) -> _Spread:
        """The value, thinned along a long axis, which is then pooled."""
        term = Term.of(expr)
        named = evaluate_named(mul(*term.atoms), self.values)
        longest = max(named.array.shape, default=0)
        most = min(ROWS_SAMPLED, max(FEWEST_SAMPLED, ENTRIES_SAMPLED * longest // (named.array.size or 1)))
        steps = [-(-size // (most if size == longest else ROWS_SAMPLED)) or 1 for size in named.array.shape]
        plates = [axis.plate if step == 1 else None for axis, step in zip(named.axes, steps, strict=True)]
        return _Spread(
            np.asarray(term.coefficient * named.array[tuple(slice(None, None, step) for step in steps)]), plates
        )

    def _observed_spread(self, name: str) -> _Spread:
        sample = self._sample(Ref(name, self.joint.graph[name].axes, "given"))
        if sample.array.size == 0:
            return _Spread(np.ones(()), [])
        rows = int(np.argmax(sample.array.shape)) if sample.plates else None
        variance, square = np.var(sample.array, axis=rows), np.mean(np.square(sample.array), axis=rows)
        variance = np.where(variance > 1e-28 * square, variance, 0.0)  # that of equal values is only rounding
        spread = np.where(variance > 0, variance, np.max(variance) or np.max(square) or 1.0)
        return _Spread(spread, [plate for position, plate in enumerate(sample.plates) if position != rows])

    def _known_part(self, term: Term) -> Expr:
        atoms = (
            a for a in term.atoms if not self.joint.expander.mentions_unknown(a) and not isinstance(a, Residual | Delta)
        )
        return mul(term.coefficient, *(a for a in atoms if not (isinstance(a, Ref) and a.role == "weight")))

    def _scales_of(self, term: Term) -> list[tuple[Ref, float]]:
        """The unknowns in a squared residual's precision, each with its power."""
        return [(ref, power) for ref, power in precision_powers(term, self.joint) if ref.name not in self.shapes]

    def _start_precision(self, term: Term, spread: _Spread, share: float) -> None:
        for scale, exponent in self._scales_of(term)[:1]:
            unknown = self.joint.unknowns[scale.name]
            axes = unknown.axes[: len(unknown.axes) - (unknown.support.rank == 2)]
            plates = [axis.plate for axis in axes]
            known = np.abs(self._sample(-2 * self._known_part(term)).array).mean() or 1.0
            value = (spread.along(plates) * known * share) ** (-1 / exponent)
            shape = self.values.shape(unknown)
            value = value[..., None] * np.eye(shape[-1]) if unknown.support.rank == 2 else value
            if unknown.support.holds(value).all() and unknown.support.high == math.inf:
                self.precisions.setdefault(scale.name, np.broadcast_to(value, shape))

    def _fixed_spread(self, name: str) -> float | None:
        """The mean square under the prior, if that is known in advance."""
        squares = self._squares(name)
        if not squares or any(map(self._scales_of, squares)):
            return None
        precision = sum(np.abs(self._sample(-2 * self._known_part(term)).array).mean() for term in squares)
        return float(1 / precision + np.mean(np.square(self.values.of[name])))

    def _hand_down_links(self, name: str) -> None:
        """A product inside a link has no units."""
        for product in (each for found in predictors(self.joint, name) for each in found if len(each.refs) > 1):
            self.spreads[name] = _Spread(np.array(LINKED_SPREAD), [])
            self._hand_down(product.known.times(*product.refs), name)

    def _hand_down(self, monomial: Term, child: str) -> None:
        refs = [atom for atom in monomial.atoms if isinstance(atom, Ref) and atom.name in monomial.names]
        names = [ref.name for ref in refs if ref.name != child and self._is_real(ref.name)]
        if not names:
            return
        sample = self._sample(self._known_part(monomial))
        known = _Spread(np.square(sample.array), sample.plates)
        count = math.prod(self.values.size(axis.plate) for axis in monomial.summed)
        fixed = {name: prior for name in names if (prior := self._fixed_spread(name)) is not None}
        # Learned priors take up whatever the fixed ones leave. With none, all share alike, within their priors.
        free = [name for name in names if name not in fixed] or names
        taken = count * math.prod(fixed[name] for name in names if name not in free)
        for name in names:
            plates = [axis.plate for axis in self.joint.unknowns[name].axes]
            weight = known.along(plates)
            share = (self.spreads[child].along(plates) / np.where(weight > 0, weight, 1.0) / (taken or 1)) ** (
                1 / len(free)
            )
            spread = np.minimum(share, fixed.get(name, np.inf)) if name in free else np.full(share.shape, fixed[name])
            self.spreads.setdefault(name, _Spread(np.asarray(spread), list(plates)))
        self.multiplied.update(names if len(names) > 1 else ())

    def _is_real(self, name: str) -> bool:
        return name in self.joint.unknowns and self.joint.unknowns[name].is_real


class _Spread:
    """An array with a plate for each axis that still has one."""

    def __init__(self, array: Array, plates: list[str | None]) -> None:
        self.array, self.plates = array, plates

    def along(self, plates: Iterable[str]) -> Array:
        """Averaged over all other axes, and ready to broadcast over these plates."""
        plates = list(plates)
        kept = {plates.index(plate): position for position, plate in enumerate(self.plates) if plate in plates}
        others = tuple(position for position in range(self.array.ndim) if position not in kept.values())
        mean = self.array.mean(others, keepdims=True) if self.array.size else np.ones((1,) * self.array.ndim)
        ordered = mean.transpose(*(kept[place] for place in sorted(kept)), *others)
        return ordered.reshape([mean.shape[kept[place]] if place in kept else 1 for place in range(len(plates))])
