"""The kinds of block. To add one, write a `Block` and its `Factor`, and list it here or in `CONJUGATE`."""

from ppl.conjugacy.block import Block
from ppl.conjugacy.kinds.drawn import DrawnBlock, SliceBlock
from ppl.conjugacy.kinds.grid import GovernedBlock, GridBlock
from ppl.conjugacy.kinds.point import PointBlock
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
