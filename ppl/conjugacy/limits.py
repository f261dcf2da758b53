"""Refusing a model whose tables or posteriors no machine could hold, before any memory is set aside for them."""

from collections.abc import Iterable

from ppl.conjugacy.block import Block, Sizes, volume
from ppl.conjugacy.joint import Joint
from ppl.conjugacy.terms import is_indicator
from ppl.errors import ModelError, listed
from ppl.graph.limits import MOST_NUMBERS
from ppl.ir.nodes import Axis

MOST_STATES = 10**7


def check_states(joint: Joint, sizes: Sizes) -> None:
    """A term is worked out for every joint state of the selectors that gate it."""
    for name, term in joint.products:
        gates = [atom for atom in term.atoms if is_indicator(atom) and joint.expander.mentions_unknown(atom)]
        states = volume({state for gate in gates if isinstance(state := gate.children[1], Axis)}, sizes)
        if states > MOST_STATES:
            selectors = sorted({selector for gate in gates for selector in gate.names if selector in joint.unknowns})
            raise ModelError(
                f"The density of {name!r} depends on {states:.1e} joint states of {listed(selectors)}, and at most "
                f"{MOST_STATES:,} are summed over. Use fewer states, or fewer of these variables in one density."
            )


def check_room(blocks: Iterable[Block], sizes: Sizes) -> None:
    """For a fit that is held in one process."""
    for unknown in (unknown for block in blocks if not block.transient for unknown in block.unknowns):
        if (numbers := volume(unknown.axes, sizes)) > MOST_NUMBERS:
            plates = " x ".join(repr(axis.plate) for axis in unknown.axes)
            raise ModelError(
                f"{unknown.name!r} has about {numbers:.1e} entries ({plates}), and a posterior in memory has at most "
                f"{MOST_NUMBERS:.0e}. Use smaller plates, or give the data as a Dask collection."
            )
