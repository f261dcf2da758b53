"""One presenter for each kind of block. A kind that has none is shown statistic by statistic."""

from ppl.blocks.base.block import Block
from ppl.blocks.conditional.block import ConditionalBlock
from ppl.blocks.conditional.equations import ConditionalPresenter
from ppl.blocks.discrete_chain.block import DiscreteChainBlock
from ppl.blocks.discrete_chain.equations import DiscreteChainPresenter
from ppl.blocks.enumerated.block import EnumeratedBlock
from ppl.blocks.enumerated.equations import EnumeratedPresenter
from ppl.blocks.family.block import FamilyBlock
from ppl.blocks.family.equations import FamilyPresenter
from ppl.blocks.gaussian.block import GaussianBlock
from ppl.blocks.gaussian.equations import GaussianPresenter
from ppl.blocks.gaussian_chain.block import GaussianChainBlock
from ppl.blocks.gaussian_chain.equations import GaussianChainPresenter
from ppl.blocks.grid.block import GovernedBlock, GridBlock
from ppl.blocks.grid.equations import NumericPresenter
from ppl.blocks.normal_wishart.block import NormalWishartBlock
from ppl.blocks.normal_wishart.equations import NormalWishartPresenter
from ppl.blocks.point.block import PointBlock
from ppl.blocks.point.equations import PointPresenter
from ppl.blocks.point_mass.block import PointMassBlock
from ppl.blocks.point_mass.equations import PointMassPresenter, SlicePresenter
from ppl.blocks.sampled.block import SliceBlock
from ppl.conjugacy.terms import Term
from ppl.render.derivation.averages import Averages
from ppl.render.derivation.presenter import Presenter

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
    NormalWishartBlock: NormalWishartPresenter,
    SliceBlock: SlicePresenter,
}


def presenter_for(block: Block, averages: Averages, terms: list[Term]) -> Presenter:
    """By the exact type, because a subclass may update itself in another way."""
    if isinstance(block, PointMassBlock):
        inner = presenter_for(block.inner, averages, terms)
        return PointMassPresenter(block=block, averages=averages, terms=terms, conditional=inner)
    return PRESENTERS.get(type(block), Presenter)(block, averages, terms)
