"""One presenter for each kind of block. A kind that has none is shown statistic by statistic."""

from ppl.conjugacy.block import Block
from ppl.conjugacy.kinds.conditional import ConditionalBlock
from ppl.conjugacy.kinds.discrete_chain import DiscreteChainBlock
from ppl.conjugacy.kinds.drawn import SliceBlock
from ppl.conjugacy.kinds.enumerated import EnumeratedBlock
from ppl.conjugacy.kinds.family import FamilyBlock
from ppl.conjugacy.kinds.gaussian import GaussianBlock
from ppl.conjugacy.kinds.gaussian_chain import GaussianChainBlock
from ppl.conjugacy.kinds.grid import GovernedBlock, GridBlock
from ppl.conjugacy.kinds.point import PointBlock
from ppl.conjugacy.kinds.scaled import ScaledBlock
from ppl.conjugacy.kinds.settled import SettledBlock
from ppl.conjugacy.terms import Term
from ppl.render.derivation.averages import Averages
from ppl.render.derivation.presenters.base import Presenter
from ppl.render.derivation.presenters.chains import DiscreteChainPresenter, GaussianChainPresenter
from ppl.render.derivation.presenters.conditional import ConditionalPresenter
from ppl.render.derivation.presenters.enumerated import EnumeratedPresenter
from ppl.render.derivation.presenters.family import FamilyPresenter
from ppl.render.derivation.presenters.gaussian import GaussianPresenter
from ppl.render.derivation.presenters.numeric import NumericPresenter
from ppl.render.derivation.presenters.point import PointPresenter
from ppl.render.derivation.presenters.scaled import ScaledPresenter
from ppl.render.derivation.presenters.settled import SettledPresenter, SlicePresenter

PRESENTERS: dict[type[Block], type[Presenter]] = {
    ConditionalBlock: ConditionalPresenter,
    DiscreteChainBlock: DiscreteChainPresenter,
    GaussianChainBlock: GaussianChainPresenter,
    GridBlock: NumericPresenter,
    GovernedBlock: NumericPresenter,
    PointBlock: PointPresenter,
    EnumeratedBlock: EnumeratedPresenter,
    FamilyBlock: FamilyPresenter,
    GaussianBlock: GaussianPresenter,
    ScaledBlock: ScaledPresenter,
    SliceBlock: SlicePresenter,
}


def presenter_for(block: Block, averages: Averages, terms: list[Term]) -> Presenter:
    """By the exact type, because a subclass may update itself in another way."""
    if isinstance(block, SettledBlock):
        inner = presenter_for(block.inner, averages, terms)
        return SettledPresenter(block=block, averages=averages, terms=terms, conditional=inner)
    return PRESENTERS.get(type(block), Presenter)(block, averages, terms)
