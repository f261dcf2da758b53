"""Normal-Gamma and Normal-Wishart blocks: the Gaussian given its precision, and then that precision."""

from dataclasses import dataclass, replace
from functools import cached_property

from ppl.blocks.family.equations import FamilyPresenter
from ppl.blocks.gaussian.equations import GaussianPresenter
from ppl.blocks.normal_wishart.block import NormalWishartBlock
from ppl.conjugacy.terms import Term, each, is_indicator
from ppl.ir.matrices import inverse, logdet
from ppl.ir.nodes import ONE, Expr, Ref, add, log, total
from ppl.ir.rewrite import transform
from ppl.ir.variational import ExpectedStatistic
from ppl.render.derivation.document import Call, Equation, Paragraph, array
from ppl.render.derivation.presenter import GIVE, Presenter


@dataclass(frozen=True)
class NormalWishartPresenter(Presenter):
    block: NormalWishartBlock

    @cached_property
    def unit(self) -> GaussianPresenter:
        """The Gaussian at a precision of 1."""
        event = (self.block.event,) if self.block.event else ()
        return GaussianPresenter(self.block.unit, self.averages, self.terms, self.within or self.block, event)

    @cached_property
    def scale(self) -> FamilyPresenter:
        """Integrating the Gaussian out leaves its terms at its new mean, and takes back its own normaliser."""

        def at_mean(node: Expr) -> Expr:
            if isinstance(node, Ref) and node.role == "value" and node.name in self.block.unit.variables:
                return self.unit.mean(self.block.unknown(node.name)).rebuild(node.at)
            return node

        terms = [replace(term, atoms=tuple(transform(atom, at_mean) for atom in term.atoms)) for term in self._given()]
        normaliser = (term.over(self.block.batch_axes) for term in self._normaliser())
        return FamilyPresenter(self.block.scale, self.averages, [*terms, *normaliser], self.within)

    def _given(self) -> list[Term]:
        """The block's own terms. Inside a block that is conditional on a selector, they are those of one state."""
        if self.within is None:
            return self.own_terms
        gated, own = each(self.own_terms, self.within.rewritten), set(self.within.variables)
        return [term.without(a for a in term.atoms if is_indicator(a) and a.names & own) for term in gated]

    def log_normaliser(self) -> Expr:
        """The log normaliser of one member's factor, up to a constant."""
        spread = (axis for axis in self.block.unit.batch_axes if axis not in self.block.batch_axes)
        return self.scale.log_normaliser() + total(self.unit.entropy(), spread)

    def _normaliser(self) -> list[Term]:
        """Minus half the log precision for each Gaussian vector that one member of the block scales."""
        (precision,) = self.block.scale.unknowns
        size = logdet(precision.ref, *self.inner(precision)) if self.block.event else log(precision.ref)
        spread = ([axis for axis in self.inner(x) if axis != self.block.event] for x in self.block.unit.unknowns)
        return self.averages.algebra.terms(-add(*(total(ONE, axes) for axes in spread)) * size * self.block.power / 2)

    def paragraphs(self) -> list[Paragraph]:
        (precision,), event = self.block.scale.unknowns, self.scale.event
        given = Call("q", tuple(array(x.ref, self.unit.inner(x) + event) for x in self.unit.unknowns))
        mean, spread = (law := self.unit.law()).arguments
        tau = inverse(precision.ref, *event) if event and self.block.power < 0 else precision.ref**self.block.power
        if self.unit.is_scalar:
            spread = array(spread * tau, event)
        elif event:
            spread = Call("kron", (spread, array(inverse(tau, *event), event)))
        else:
            spread = spread / tau
        words = (
            *(GIVE, replace(given, given=self.scale.density.arguments), " = "),
            *(replace(law, arguments=(mean, spread)), " and ", self.scale.density, " = ", self.scale.law()),
            *self.unit.layout(),
        )
        return [Paragraph(words, (*self.unit.updates(), *self.scale.updates()), "update")]

    def start(self) -> list[Equation]:
        return [*self.unit.start(), *self.scale.start()]

    def moment(self, moment: ExpectedStatistic) -> Expr:
        return (self.scale if moment.statistic.name in self.block.scale.statistics else self.unit).moment(moment)

    def entropy(self) -> Expr:
        spread = (axis for axis in self.block.unit.batch_axes if axis not in self.block.batch_axes)
        return self.scale.entropy() + total(self.unit.entropy(), spread) + self.averages.of(self._normaliser())
