"""The numbers that are held on weighted points have no update to print."""

from dataclasses import dataclass

from ppl.blocks.governing.block import GoverningBlock
from ppl.render.derivation.document import Paragraph, listing
from ppl.render.derivation.presenter import Presenter


@dataclass(frozen=True)
class GoverningPresenter(Presenter):
    block: GoverningBlock

    def paragraphs(self) -> list[Paragraph]:
        return [
            Paragraph(
                (
                    *listing(self.whole_density.arguments),
                    " can be in no family. The rest is solved for each value, and refinement weighs the values.",
                ),
                role="update",
            )
        ]
