"""The kinds of block. To add one, write a folder with its `Block` and `Factor`, and list it here or in `conjugate`."""

from ppl.blocks.base.block import Block
from ppl.blocks.conjugate import CONJUGATE
from ppl.blocks.deflated.block import DeflatedBlock
from ppl.blocks.governing.block import GoverningBlock
from ppl.blocks.grid.block import GridBlock
from ppl.blocks.mixture.over_grid import GridMixture
from ppl.blocks.point.block import PointBlock
from ppl.blocks.point_mass.block import PointMassBlock
from ppl.blocks.sampled.block import HamiltonianBlock, SampledBlock

KINDS: list[type[Block]] = [
    GoverningBlock,
    PointMassBlock,
    SampledBlock,
    HamiltonianBlock,
    DeflatedBlock,
    *CONJUGATE,
    PointBlock,
    GridBlock,
    GridMixture,
]
"""The first that matches is taken."""

UNAPPROXIMATED: list[type[Block]] = [*CONJUGATE, PointBlock]
"""The kinds that need no grid and no sampler. An error suggests only a change after which one of them matches."""
