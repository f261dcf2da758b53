"""The kinds of block. To add one, write a `Block` and its `Factor`, and list it here or in `CONJUGATE`."""

from ppl.conjugacy.block import Block
from ppl.conjugacy.kinds.conditional import ConditionalBlock as ConditionalBlock
from ppl.conjugacy.kinds.discrete_chain import DiscreteChainBlock as DiscreteChainBlock
from ppl.conjugacy.kinds.drawn import DrawnBlock, SliceBlock
from ppl.conjugacy.kinds.enumerated import EnumeratedBlock as EnumeratedBlock
from ppl.conjugacy.kinds.family import FamilyBlock as FamilyBlock
from ppl.conjugacy.kinds.gaussian import GaussianBlock as GaussianBlock
from ppl.conjugacy.kinds.gaussian_chain import GaussianChainBlock as GaussianChainBlock
from ppl.conjugacy.kinds.grid import GovernedBlock, GridBlock
from ppl.conjugacy.kinds.point import PointBlock
from ppl.conjugacy.kinds.scaled import ScaledBlock as ScaledBlock
from ppl.conjugacy.kinds.settled import CONJUGATE, SettledBlock

KINDS: list[type[Block]] = [
    SettledBlock,
    DrawnBlock,
    SliceBlock,
    *CONJUGATE,
    PointBlock,
    GridBlock,
    GovernedBlock,
]
"""The first that matches is taken."""
