"""The conjugate kinds of block. Each also serves point estimates and Gibbs sampling, through its mode and its draws."""

from ppl.blocks.base.block import Block
from ppl.blocks.discrete_chain.block import DiscreteChainBlock
from ppl.blocks.enumerated.block import EnumeratedBlock
from ppl.blocks.family.block import FamilyBlock
from ppl.blocks.gaussian.block import GaussianBlock
from ppl.blocks.gaussian_chain.block import GaussianChainBlock
from ppl.blocks.mixture.over_states import StateMixture
from ppl.blocks.normal_wishart.block import NormalWishartBlock

CONJUGATE: list[type[Block]] = [
    DiscreteChainBlock,
    GaussianChainBlock,
    EnumeratedBlock,
    GaussianBlock,
    FamilyBlock,
    NormalWishartBlock,
    StateMixture,
]
"""The kinds whose factor is the conditional itself, so that its mode and its draws are exact."""
