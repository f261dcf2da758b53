"""The printed step of a sampler for a variable whose complete conditional is in no family."""

from dataclasses import dataclass

from ppl.render.derivation.document import Paragraph
from ppl.render.derivation.presenter import Presenter


@dataclass(frozen=True)
class HamiltonianPresenter(Presenter):
    def paragraphs(self) -> list[Paragraph]:
        step = (
            "That is in no family, so it is moved by the No-U-Turn sampler, on the gradient of the log joint. The "
            "other continuous variables move with it, where that is cheap."
        )
        return [Paragraph((step,), (), "update")]
