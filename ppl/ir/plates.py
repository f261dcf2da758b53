"""The plates that the library declares itself. No user's plate can have one of their names."""

from ppl.ir.functions import HERMITE_NODES

BIT = ""
"""The plate of the two values of a binary variable."""
NODES = "\0node"
"""The plate of the nodes of Gauss-Hermite quadrature."""
GRID = "\0grid"
"""The plate of the points of a number's grid."""
DIRECTIONS = "\0direction"
"""The plate of the loose directions of a deflated Gaussian."""
BUILT_IN_SIZES = {BIT: 2, GRID: 64, NODES: HERMITE_NODES, DIRECTIONS: 16}


def cells_of(name: str) -> str:
    """The hidden plate of the nonzeros of a variable's matrix."""
    return f"\0cells of {name}"
