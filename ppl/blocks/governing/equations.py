"""The numbers that are held on weighted points have no update to print."""

from dataclasses import dataclass

from ppl.blocks.governing.block import GoverningBlock
from ppl.render.derivation.document import Paragraph
from ppl.render.derivation.presenter import Presenter


@dataclass(frozen=True)
class GoverningPresenter(Presenter):
    block: GoverningBlock

    def paragraphs(self) -> list[Paragraph]:
        return [
            Paragraph(("They belong to no family. The rest is solved given them, and refinement weighs each value.",))
        ]
