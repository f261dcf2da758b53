"""How a model uses its plates."""

from collections.abc import Collection, Iterator

import numpy as np

from ppl.data.given import plates_of
from ppl.graph.model import Graph, Variable
from ppl.ir.nodes import Axis, Binder, Expr, Member, Size
from ppl.ir.rewrite import walk


def nodes_of(graph: Graph) -> Iterator[Expr]:
    """Every node of every argument and definition."""
    return (node for variable in graph.variables.values() for expr in variable.reads for node in walk(expr))


def plates_in_use(graph: Graph) -> list[str]:
    """The plates that the model uses, each after its parent and after the plate that it is like."""
    used = {plate for variable in graph.variables.values() for plate in (*plates_of(variable), variable.ranges_over)}
    for node in nodes_of(graph):
        if isinstance(node, Axis | Size | Member):
            used.add(node.plate)
        elif isinstance(node, Binder):
            used.update(axis.plate for axis in node.bound)
    used = {graph.plates[plate].members for plate in used if plate} | used
    needed = {ancestor for plate in used if plate for ancestor in graph.lineage(plate)}
    return [plate for plate in graph.plates if plate in needed]


def has_chain(graph: Graph, plate: str) -> bool:
    """Whether a chain runs along a plate, or along one like it."""
    return any(v.first and graph.plates[v.plates[-1]].members == plate for v in graph.variables.values())


def is_parent(graph: Graph, plate: str) -> bool:
    """Whether another plate is ragged within this one."""
    return any(other.within == plate for other in graph.plates.values())


def is_constant(variable: Variable) -> bool:
    """Whether a known variable was declared with one value that serves any members."""
    return variable.kind in ("data", "index") and np.isscalar(variable.value)


def fits_without_rows(graph: Graph, plate: str) -> bool:
    """Whether a member with no data can be fitted, which needs a proper prior for everything that lies on it."""
    for variable in graph.of_kind("latent", "param", "data", "index"):
        if any(graph.plates[own].members == plate for own in plates_of(variable)) and not is_constant(variable):
            # A further step of a chain follows from its neighbours, but a further sequence needs a first step.
            priors = variable.distributions[bool(variable.first and variable.plates[-1] == plate) :]
            if not priors or not all(prior.is_proper for prior in priors):
                return False
    return True


def why_closed(graph: Graph, plate: str) -> str | None:
    """Why a fitted plate can gain no member, if so."""

    def among(plates: Collection[str | None]) -> bool:
        return any(name and graph.plates[name].members == plate for name in plates)

    for variable in graph.of_kind("latent", "observed", "param", "data"):
        if variable.kind == "param" and among((*variable.plates, *plates_of(variable))):
            return f"the Param {variable.name!r} has no prior to start them from"
        over = [axis.plate for axis in variable.axes if axis not in variable.batch_axes]
        if among((*over, variable.ranges_over)):
            return f"{variable.name!r} is over it"
    return None


def row_plates(graph: Graph, observed: Collection[Variable]) -> set[str]:
    """The outermost plates of these variables, less those that the rest of the model refers to.

    Such a plate is also an inner axis of one of them, or something that does not lie on it ranges over it.
    Its members mean the same in new data as in the fit.
    """

    def sets(plates: Collection[str]) -> list[str]:
        return [graph.plates[plate].members for plate in plates]

    outermost = {sets(variable.plates)[0] for variable in observed if variable.plates}
    for variable in observed:
        outermost -= set(sets(plates_of(variable))) - set(sets(variable.plates[:1]))
    for variable in graph.of_kind("latent", "observed", "index"):
        outermost -= set(sets([variable.ranges_over] if variable.ranges_over else [])) - set(sets(variable.plates))
    return outermost
