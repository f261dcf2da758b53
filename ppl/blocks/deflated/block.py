"""The algebra of a deflated Gaussian block.

In a regression a + b x on Unix times, the data pins down a + b mean(x) some 1e16 times better than a. No matrix of
doubles holds both scales, neither the precision nor the covariance. So the few loose directions R are held apart:

    x = x⁺ + R θ,    θ ~ Normal(0, I),    Cov(x) = Cov(x⁺) + R R'

Here x⁺ is an ordinary, well-conditioned Gaussian block. Each residual is evaluated along R before it is squared, as it
is at the mean, so the digits that cancel are those of a + b x and not of its square.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ppl.blocks.base.algebra import Entry, FactorReader
from ppl.blocks.base.block import Block, Cost, Refusal, Sizes, Wrapper, first_match
from ppl.blocks.deflated.factor import DeflatedFactor, Directions, Pull
from ppl.blocks.gaussian.block import GaussianBlock
from ppl.blocks.gaussian_chain.block import GaussianChainBlock
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.markov_blanket import Occurrence
from ppl.conjugacy.terms import Term
from ppl.conjugacy.unknown import Unknown
from ppl.ir.bindings import Environment
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Axis, Expr, Ref, add, terms_of
from ppl.ir.plates import DIRECTIONS
from ppl.ir.rewrite import replace_nodes, walk
from ppl.ir.statistics import Statistic
from ppl.ir.variational import Deviation, ExpectedStatistic, Residual
from ppl.numerics.arrays import Array

_DIRECTION = Axis(DIRECTIONS)


@dataclass(frozen=True)
class DeflatedBlock(Wrapper):
    """A Gaussian block x⁺, the `inner` one, plus a few loose directions for each of its members.

    Solving it also takes the product of the precision with each direction. That is the natural parameter of one more
    statistic, `Pull`, which a term spells as a variable with the direction for its last subscript.
    """

    tag = "Deflated"

    @classmethod
    def match(
        cls, unknowns: tuple[Unknown, ...], occurrences: list[Occurrence], joint: LogJoint, sizes: Sizes
    ) -> Self | Refusal | None:
        if not all(unknown.is_deflated for unknown in unknowns):
            return None
        inner = first_match((GaussianChainBlock, GaussianBlock), unknowns, occurrences, joint, sizes)
        return cls(unknowns, (), inner) if isinstance(inner, Block) else inner

    @property
    def family(self) -> str:
        return self.inner.family

    def cost(self, sizes: Sizes) -> Cost:
        return Cost(*(sizes[DIRECTIONS] * each for each in self.inner.cost(sizes)))

    def rewritten(self, term: Term) -> list[Term]:
        """A product f(x) g(x) of linear forms gains f(R) g(R) for its mean, and f(R) g(x) + f(x) g(R) for `Pull`."""
        forms = [atom for atom in term.atoms if isinstance(atom, Ref | Residual) and self.is_in(atom)]
        if len(forms) != 2:
            return [term]
        (f_along, f_pulled), (g_along, g_pulled) = map(self._along_directions, forms)
        rest = replace(term.without(forms), summed=(*term.summed, _DIRECTION))
        return [term, rest.times(f_along, g_along), rest.times(f_along, g_pulled), rest.times(f_pulled, g_along)]

    def _along_directions(self, form: Expr) -> tuple[Expr, Expr]:
        """The linear part of a form at a direction R[c], and at the variables that stand for `Pull`."""
        linear = Residual(add(*filter(self.is_in, terms_of(form.body)))) if isinstance(form, Residual) else form
        refs = {n for n in walk(linear) if isinstance(n, Ref) and n.role == "value" and n.name in self.variables}
        along = {ref: ExpectedStatistic(self.name, Directions(ref.name), (*ref.at, _DIRECTION)) for ref in refs}
        pulled = {ref: ref.rebuild((*ref.at, _DIRECTION)) for ref in refs}
        return replace_nodes(linear, along), replace_nodes(linear, pulled)

    def declared(self, ref: Ref) -> Ref:
        return replace(ref, at=ref.at[:-1]) if self._is_pulled(ref) else ref

    def _is_pulled(self, atom: Expr) -> bool:
        ref = atom.of if isinstance(atom, Deviation) else atom
        return isinstance(ref, Ref) and ref.at[-1:] != () and _DIRECTION.plate in {a.plate for a in ref.at[-1].axes}

    def slot(self, atoms: tuple[Expr, ...]) -> ExpectedStatistic:
        (atom, *_) = atoms
        if not self._is_pulled(atom):
            return self.inner.slot(atoms)
        ref = atom.of if isinstance(atom, Deviation) else atom
        assert isinstance(ref, Ref)
        return ExpectedStatistic(self.name, Pull(ref.name), ref.at)

    def axes(self, statistic: Statistic) -> tuple[Axis, ...]:
        if isinstance(statistic, Directions | Pull):
            return (*self.unknown(statistic.variable).axes, _DIRECTION)
        return self.inner.axes(statistic)

    def implied(self, slot: ExpectedStatistic) -> tuple[Expr, ...]:
        return self.inner.implied(slot)

    def prepare(self, data: Environment) -> DeflatedFactor:
        return DeflatedFactor(
            batch_axes=(),
            shape=(),
            blanks={"inner": self.inner.prepare(data)},
            members={unknown.name: self._members(unknown, data) for unknown in self.unknowns},
            quadratics={unknown.name: self._squares(unknown) for unknown in self.unknowns},
            flat=bool(self.improper),
        )

    def _members(self, unknown: Unknown, data: Environment) -> Array:
        """The number of the inner block's independent member that each entry of a variable is in."""
        number, shape = np.zeros((), np.intp), [data.size(axis.plate) for axis in unknown.axes]
        for at in sorted(self.inner.members(self.inner.slot((unknown.ref,)))):
            codes = evaluate(at, unknown.axes, data).astype(np.intp)
            number = number * (codes.max(initial=0) + 1) + codes
        return np.broadcast_to(number, shape)

    def _squares(self, unknown: Unknown) -> dict[Statistic, tuple[list[int], list[int]]]:
        """Each statistic that pairs a variable with itself, and the einsum labels that take its diagonal."""
        found = {}
        for count in range(2 ** len(unknown.axes)):
            # The second read differs from the first along some of the axes that are not batch axes.
            other = [replace(a, copy=a.copy + 9) if count >> n & 1 else a for n, a in enumerate(unknown.axes)]
            if all(a == b or a not in self.inner.batch_axes for a, b in zip(unknown.axes, other, strict=True)):
                slot = self.inner.slot((Deviation(unknown.ref), Deviation(Ref(unknown.name, tuple(other)))))
                position: dict[Expr, int] = {axis: n for axes in (unknown.axes, other) for n, axis in enumerate(axes)}
                found[slot.statistic] = [position[at] for at in slot.at], list(range(len(unknown.axes)))
        return found

    def covariance_within(self, a: Entry, b: Entry, q: FactorReader) -> list[Term] | None:
        """A sum of covariances would cancel its digits, so combinations of entries are left to draws."""
        return super().covariance_within(a, b, q) if a.ref == b.ref else None
