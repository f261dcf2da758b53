"""How large a model may be. Each limit is far above real use, and is checked at the line that would pass it."""

from collections.abc import Iterator
from contextlib import contextmanager

from ppl.errors import ModelError, listed
from ppl.graph.model import Graph, Variable
from ppl.host import memory_bytes
from ppl.ir.nodes import Axis, Expr

MOST_VARIABLES, MOST_PLATES, MOST_MEMBERS = 2000, 12, 10**9
DEEPEST, MOST_NODES, HIGHEST_ORDER = 50, 20_000, 30


def check_room(what: str, numbers: float, remedy: str) -> None:
    """Refuse an array that this machine cannot hold, before any memory is set aside for it."""
    if 8 * numbers > (memory := memory_bytes()):
        raise ModelError(
            f"{what} would take {8 * numbers / 1e9:,.1f} GB, and this machine has {memory / 1e9:,.1f} GB. {remedy}"
        )


@contextmanager
def within_memory(what: str, remedy: str) -> Iterator[None]:
    """Refuse work whose arrays each pass `check_room`, but which runs out of memory all the same."""
    try:
        yield
    except MemoryError:
        raise ModelError(
            f"{what} needs more memory than is free, of this machine's {memory_bytes() / 1e9:,.1f} GB. {remedy}"
        ) from None


def check_expression(node: Expr, graph: Graph) -> None:
    depth, size = graph.extent(node)
    if depth > DEEPEST:
        raise ModelError(
            f"An expression of {listed(sorted(node.names))} is nested over {DEEPEST} deep. Put a long choice in a "
            "table that a selector reads, and a recurrence in a ppl.Chain."
        )
    if size > MOST_NODES:
        raise ModelError(
            f"An expression of {listed(sorted(node.names))} has over {MOST_NODES:,} parts when it is written out. Put "
            "like variables on a plate, and use ppl.sum."
        )


def check_variable(variable: Variable, graph: Graph) -> None:
    if len(graph.variables) >= MOST_VARIABLES:
        raise ModelError(
            f"A model has at most {MOST_VARIABLES:,} variables, and {variable.name!r} is one more. Declare like "
            "variables once, inside a plate."
        )
    if (count := len({*variable.axes, *map(Axis, variable.plates)})) > MOST_PLATES:
        raise ModelError(f"{variable.name!r} has {count} plates, and a variable has at most {MOST_PLATES}.")
