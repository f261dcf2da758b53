"""Variables that take one value from their conditional, which is presented as any other block is."""

from dataclasses import dataclass

from ppl.conjugacy.kinds.settled import SettledBlock
from ppl.ir.nodes import Expr, Moment
from ppl.render.derivation.document import Paragraph, listing
from ppl.render.derivation.presenters.base import Presenter


@dataclass(frozen=True, kw_only=True)
class SettledPresenter(Presenter):
    block: SettledBlock
    conditional: Presenter

    def paragraphs(self) -> list[Paragraph]:
        choice = "a draw from" if self.unknowns[0].is_drawn else "the mode of"
        names = listing(self.whole_density.arguments)
        return [*self.conditional.paragraphs(), Paragraph(("Then set ", *names, f" to {choice} that distribution."))]

    def moment(self, moment: Moment) -> Expr | None:
        return self.conditional.moment(moment)
