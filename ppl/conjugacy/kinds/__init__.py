"""The kinds of block. To add one, write a `Block` and its `Factor`, and list it here."""

from ppl.conjugacy.block import Block
from ppl.conjugacy.kinds.conditional import ConditionalBlock
from ppl.conjugacy.kinds.discrete_chain import DiscreteChainBlock
from ppl.conjugacy.kinds.drawn import DrawnBlock, SliceBlock
from ppl.conjugacy.kinds.enumerated import EnumeratedBlock
from ppl.conjugacy.kinds.family import FamilyBlock
from ppl.conjugacy.kinds.gaussian import GaussianBlock
from ppl.conjugacy.kinds.gaussian_chain import GaussianChainBlock
from ppl.conjugacy.kinds.point import PointBlock
from ppl.conjugacy.kinds.scaled import ScaledBlock
from ppl.conjugacy.kinds.settled import SettledBlock

KINDS: list[type[Block]] = [
    SettledBlock,
    DrawnBlock,
    SliceBlock,
    DiscreteChainBlock,
    GaussianChainBlock,
    EnumeratedBlock,
    GaussianBlock,
    FamilyBlock,
    ScaledBlock,
    ConditionalBlock,
    PointBlock,
]
"""The first that matches is taken."""
