"""The kinds of block. To add one, write a `Block` and its `Factor`, and list it here or in `CONJUGATE`."""

from ppl.blocks.base.block import Block
from ppl.blocks.deflated.block import DeflatedBlock
from ppl.blocks.governing.block import GoverningBlock
from ppl.blocks.grid.block import GovernedBlock, GridBlock
from ppl.blocks.point.block import PointBlock
from ppl.blocks.point_mass.block import CONJUGATE, PointMassBlock
from ppl.blocks.sampled.block import SampledBlock, SliceBlock

KINDS: list[type[Block]] = [
    GoverningBlock,
    PointMassBlock,
    SampledBlock,
    SliceBlock,
    DeflatedBlock,
    *CONJUGATE,
    PointBlock,
    GridBlock,
    GovernedBlock,
]
"""The first that matches is taken."""
