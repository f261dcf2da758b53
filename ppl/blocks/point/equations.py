"""Point estimates: a maximum in closed form, or else the function that Newton steps climb."""

from dataclasses import dataclass

from ppl.blocks.point.block import PointBlock
from ppl.ir.nodes import ZERO, Expr, Pow, power
from ppl.ir.rewrite import substitute, transform
from ppl.ir.variational import ExpectedStatistic
from ppl.render.derivation.document import Call, Equation, Lead, Paragraph
from ppl.render.derivation.presenter import Presenter
from ppl.render.derivation.starts import typical


@dataclass(frozen=True)
class PointPresenter(Presenter):
    block: PointBlock

    def paragraphs(self) -> list[Paragraph]:
        if self.block.closed_form is None:
            objective = Equation(Call("f", self.whole_density.arguments), self.tidy(self.averages.of(self.own_terms)))
            found = [
                Paragraph(
                    (
                        Lead(
                            "Its mean has no maximum in closed form, so Newton steps climb", alone="Newton steps climb"
                        ),
                    ),
                    (objective,),
                    "update",
                )
            ]
            if self.averages.analysis.reads_itself(self.block):
                words = "The named quantities move with it. The steps follow the stand-ins, which have the same slope."
                found.append(Paragraph((words,)))
            return found
        (x,), value = self.unknowns, self.block.closed_form
        left: Expr = x.ref
        if isinstance(value, Pow) and not value.exponent.is_integer():
            # A variance reads better than the root of one.
            left, value = power(left, 1 / abs(value.exponent)), power(value.base, 1 if value.exponent > 0 else -1)
        update = Equation(
            left, self.tidy(transform(value, self._coefficient)), self.vector(x.axes[len(x.batch_axes) :])
        )
        return [
            Paragraph(
                (Lead("Averaged over the rest, it is highest at", alone="The maximum is at"),), (update,), "update"
            )
        ]

    def start(self) -> list[Equation]:
        return [Equation(x.ref, typical(x.support, x.ref, x.axes[len(x.batch_axes) :])) for x in self.unknowns]

    def _coefficient(self, node: Expr) -> Expr:
        if not isinstance(node, ExpectedStatistic):
            return node
        return substitute(
            self.naturals.get(node.statistic, ZERO), dict(zip(self.block.axes(node.statistic), node.at, strict=True))
        )
