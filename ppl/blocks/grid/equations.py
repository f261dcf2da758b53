"""Blocks in no family, whose log density is evaluated as it stands on a grid."""

from dataclasses import dataclass, replace

from ppl.ir.nodes import add, log
from ppl.ir.variational import LocalBound, Residual
from ppl.render.derivation.document import CONSTANT, Equation, Paragraph, Sentence
from ppl.render.derivation.presenter import GIVE, Presenter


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
        return [
            Paragraph((GIVE, "a density in no known family:"), (law,), "update"),
            Paragraph(self._method(), role="update"),
        ]

    def _method(self) -> Sentence:
        return ("It is normalised on a grid, and its expectations are sums over that grid.",)
