"""Variables that take one value from their conditional, which is presented as any other block is."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from ppl.blocks.family.equations import FamilyPresenter
from ppl.blocks.point_mass.block import PointMassBlock
from ppl.ir.nodes import Apply, Expr
from ppl.ir.rewrite import transform
from ppl.ir.variational import ExpectedStatistic
from ppl.render.derivation.document import Call, Equation, Lead, Paragraph, listing
from ppl.render.derivation.presenter import GIVE, Presenter
from ppl.render.derivation.starts import typical


@dataclass(frozen=True)
class PointMassPresenter(Presenter):
    block: PointMassBlock

    @cached_property
    def conditional(self) -> Presenter:
        """The presenter of the complete conditional."""
        return self.presenter_of(replace(self.block.inner, split=self.block.split))

    @property
    def lagged(self) -> Mapping[str, str]:
        return self.conditional.lagged

    def paragraphs(self) -> list[Paragraph]:
        names = listing(self.whole_density.arguments)
        found = [each for each in self.conditional.paragraphs() if each.role not in ("forward", "back")]
        if all(unknown.is_point for unknown in self.averages.analysis.joint.unknowns.values()):
            found = [replace(paragraph, words=tuple(map(_given_the_rest, paragraph.words))) for paragraph in found]
        if self.unknowns[0].is_drawn:
            how = ", by forward filtering and backward sampling" if self.lagged else ""
            return [*found, Paragraph(("Draw ", *names, f" from that distribution{how}."))]
        if not isinstance(family := self.conditional, FamilyPresenter):
            return [*found, Paragraph(("Set ", *names, " to the mode of that distribution."))]
        mode = transform(family.block.kind(family.parameters, family.event).mode(), _inside)
        update = Equation(self.unknowns[0].ref, self.tidy(mode), self.vector(family.event))
        return [*found, Paragraph(("Its mode, away from the edges, is",), (update,), "update")]

    def start(self) -> list[Equation]:
        values = (Equation(x.ref, typical(x.support, x.ref, self.inner(x))) for x in self.unknowns)
        return [*self.conditional.start(), *values]

    def moment(self, moment: ExpectedStatistic) -> Expr | None:
        return self.conditional.moment(moment)


def _given_the_rest(word: str | Expr) -> str | Expr:
    """The wording for a complete conditional, which a factor of q is when there is nothing to average over."""
    if isinstance(word, Call) and word.name == "q":
        return replace(word, name="p", given=(*word.given, Call("rest", ())))
    return Lead("That is ", GIVE.alone) if word is GIVE else word


def _inside(node: Expr) -> Expr:
    """A mode's formula guards each edge with a condition that holds everywhere else."""
    return node.arguments[1] if isinstance(node, Apply) and node.function == "where" else node
