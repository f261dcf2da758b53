"""The kinds of block. To add one, write a `Block` and its `Factor`, and list it here."""

from ppl.conjugacy.block import Block
from ppl.conjugacy.kinds.enumerated import EnumeratedBlock
from ppl.conjugacy.kinds.family import FamilyBlock
from ppl.conjugacy.kinds.gaussian import GaussianBlock
from ppl.conjugacy.kinds.scaled import ScaledBlock

KINDS: list[type[Block]] = [EnumeratedBlock, GaussianBlock, FamilyBlock, ScaledBlock]
"""The first that matches is taken."""
