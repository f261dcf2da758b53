"""The printed step of a sampler for a variable whose complete conditional is in no family."""

from dataclasses import dataclass

from ppl.render.derivation.document import Paragraph
from ppl.render.derivation.presenter import Presenter


@dataclass(frozen=True)
class SlicePresenter(Presenter):
    def paragraphs(self) -> list[Paragraph]:
        return [Paragraph(("That is in no family, so each entry in turn takes a slice step under it.",), (), "update")]
