"""Blocks in no family, whose log density is evaluated as it stands on a grid."""

from dataclasses import dataclass, replace

from ppl.blocks.grid.block import GovernedBlock
from ppl.ir.nodes import LocalBound, Ref, Residual, add, log
from ppl.render.derivation.document import CONSTANT, Equation, Paragraph, Sentence, listing
from ppl.render.derivation.presenter import GIVE, Presenter
from ppl.render.derivation.story import declared


@dataclass(frozen=True)
class GridPresenter(Presenter):
    def paragraphs(self) -> list[Paragraph]:
        over_rest, terms = replace(self.averages, held=self.block.name), []
        for term in self.own_terms:
            # An expectation may not take in this block's own variables, so brackets that hold both are opened.
            is_mixed = any(
                isinstance(a, LocalBound) or (isinstance(a, Residual) and over_rest.blocks_in(a)) for a in term.atoms
            )
            terms += self.averages.analysis.joint.expander.opened(term) if is_mixed else [term]
        own = (term for term in terms if not term.names.isdisjoint(self.block.variables))
        law = Equation(log(self.whole_density), add(self.tidy(over_rest.of(own)), CONSTANT))
        return [Paragraph((GIVE, "a density in no known family:"), (law,), "update"), Paragraph(self._method())]

    def _method(self) -> Sentence:
        return ("It is normalised on a grid, and its expectations are sums over that grid.",)


@dataclass(frozen=True)
class GovernedPresenter(GridPresenter):
    block: GovernedBlock

    def _method(self) -> Sentence:
        (number,), inner = self.block.grid.variables, self.block.inner
        rest = listing(declared(self.averages.analysis.graph, inner.variables))
        return (
            *("For each value of ", Ref(number), f" on a grid, it is {inner.family} in ", *rest),
            ". That is solved exactly, and its normaliser weighs the value.",
        )
