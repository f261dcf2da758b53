"""Refusing a model whose tables of states or posteriors are too large."""

from collections.abc import Iterable

from ppl.blocks.base.block import Block, Sizes, volume
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.terms import is_indicator
from ppl.errors import ModelError, listed
from ppl.graph.limits import check_room
from ppl.ir.nodes import Axis

MOST_STATES = 10**7


def check_states(joint: LogJoint, sizes: Sizes) -> None:
    """A term is worked out for every joint state of the selectors that gate it.

    Two members of one selector count once: where they meet, as in a square, the mean of each one's pick is enough.
    """
    for name, term in joint.products:
        gates = [atom for atom in term.atoms if is_indicator(atom) and joint.expander.mentions_unknown(atom)]
        by_selector = {gate.children[0].names: gate.children[1] for gate in gates}
        states = volume({state for state in by_selector.values() if isinstance(state, Axis)}, sizes)
        if states > MOST_STATES:
            selectors = sorted({selector for gate in gates for selector in gate.names if selector in joint.unknowns})
            raise ModelError(
                f"The density of {name!r} depends on {states:.1e} joint states of {listed(selectors)}, and at most "
                f"{MOST_STATES:,} are summed over. Use fewer states, or fewer of these variables in one density."
            )


def check_posteriors(blocks: Iterable[Block], sizes: Sizes) -> None:
    for block in blocks:
        plates = dict.fromkeys(
            plate for u in block.unknowns for plate in (*(axis.plate for axis in u.axes), u.states) if plate
        )
        check_room(
            f"The posterior of {listed(block.variables)}, on {listed(plates)},",
            block.least_numbers(sizes),
            "Use smaller plates, or split long data into a Dask collection.",
        )
