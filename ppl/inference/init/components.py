"""The plates whose members are interchangeable components: the states of a mixture, or the terms of a sum of products.

Relabelling such components changes nothing, so the ELBO has a saddle point where they are all alike, and many local
maxima that share them out in different ways. These plates are what a start must tell apart, and what a search moves.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.unknown import Unknown
from ppl.ir.nodes import Apply, Axis, Expr, Pow, Ref, Sum
from ppl.ir.rewrite import walk


@dataclass(frozen=True)
class ComponentPlate:
    """The members of one plate, as components of a mixture or of a sum."""

    plate: str
    positions: Mapping[str, tuple[int, ...]]
    """The positions of the axes on the plate, for each unknown that has a value for each component."""
    parameters: tuple[str, ...]
    """The unknowns that say what a component is like: those that a selector picks, or the factors of the products."""
    selectors: tuple[Unknown, ...] = ()
    """The selectors whose states these are. The terms of a sum have none."""
    shares: tuple[str, ...] = ()
    """The unknowns that give each member of another plate its own probabilities of the states, or their logits."""
    is_labelled: bool = False
    """Whether data on the plate tells the components apart, as it does the nodes of a map or the authors of texts."""
    is_ordered: bool = False
    """Whether a prior reads the components' positions, as stick breaking does."""


def components_of(joint: LogJoint) -> list[ComponentPlate]:
    """List the states of each latent selector, and then the terms of each sum of products of unknowns."""
    by_plate = defaultdict(list)
    for unknown in joint.unknowns.values():
        if unknown.is_selector and unknown.states:
            by_plate[joint.graph.plates[unknown.states].members].append(unknown)
    found = [_states(joint, plate, tuple(selectors)) for plate, selectors in by_plate.items()]
    factors = defaultdict[str, set[str]](set)
    for plate, names in _sums_of_products(joint):
        factors[plate] |= names
    sums = ((plate, names) for plate, names in factors.items() if plate not in by_plate)
    return found + [ComponentPlate(plate, _positions(joint, plate), tuple(sorted(names))) for plate, names in sums]


def _positions(joint: LogJoint, plate: str) -> dict[str, tuple[int, ...]]:
    def on_plate(unknown: Unknown) -> tuple[int, ...]:
        return tuple(n for n, axis in enumerate(unknown.axes) if joint.graph.plates[axis.plate].members == plate)

    return {name: positions for name, unknown in joint.unknowns.items() if (positions := on_plate(unknown))}


def arguments_of(joint: LogJoint, name: str) -> Iterator[Expr]:
    laws = joint.graph[name].distributions
    return (joint.graph.inline(argument) for law in laws for argument in law.arguments.values())


def _refs(expr: Expr) -> Iterator[Ref]:
    return (node for node in walk(expr) if isinstance(node, Ref) and node.role == "value")


def _states(joint: LogJoint, plate: str, selectors: tuple[Unknown, ...]) -> ComponentPlate:
    names, positions = {selector.name for selector in selectors}, _positions(joint, plate)
    read = [
        ref
        for child in joint.terms.keys() - names
        for argument in arguments_of(joint, child)
        if argument.names & names
        for ref in _refs(argument)
    ]
    priors = [(selector, argument) for selector in selectors for argument in arguments_of(joint, selector.name)]
    of_rows = [ref for z, prior in priors if not joint.graph[z.name].first for ref in _refs(prior) if len(ref.at) > 1]
    known = (joint.graph[ref.name] for ref in read + of_rows if ref.name not in joint.unknowns)
    labels = (axis for variable in known if not variable.ranges_over for axis in variable.axes)
    shares = {prior.name for z, prior in priors if isinstance(prior, Ref) and _is_shares(prior, z, joint, positions)}
    return ComponentPlate(
        plate,
        positions,
        tuple(sorted({ref.name for ref in read} & positions.keys())),
        selectors,
        tuple(sorted(shares)),
        any(joint.graph.plates[axis.plate].members == plate for axis in labels),
        any(_reads_position(joint, name, plate) for name in positions),
    )


def _reads_position(joint: LogJoint, name: str, plate: str) -> bool:
    atoms = (atom for term in joint.terms.get(name, ()) for atom in term.atoms)
    arguments = (a for atom in atoms for node in walk(atom) if isinstance(node, Apply) for a in node.arguments)
    twins = {name for name, other in joint.graph.plates.items() if other.members == plate}
    return any(isinstance(argument, Axis) and argument.plate in twins for argument in arguments)


def _is_shares(prior: Ref, selector: Unknown, joint: LogJoint, positions: Mapping[str, tuple[int, ...]]) -> bool:
    """Say whether a selector's prior belongs to groups of its rows, such as documents, and not to a chain's states."""
    is_chain = joint.graph[selector.name].first is not None
    return not is_chain and len(positions.get(prior.name, ())) == 1 and len(prior.at) > 1


def _sums_of_products(joint: LogJoint) -> Iterator[tuple[str, set[str]]]:
    """Yield each plate that an argument sums over, if unknowns on it multiply one another and no data lies on it."""
    sums = (n for name in joint.terms for a in arguments_of(joint, name) for n in walk(a) if isinstance(n, Sum))
    for node, axis in ((each, axis) for each in sums for axis in each.bound):
        names = {ref.name for ref in _refs(node.body) if axis in ref.at}
        is_squared = any(isinstance(part, Pow) and axis in part.axes for part in walk(node.body))
        if names <= joint.unknowns.keys() and len(names) + is_squared > 1:
            yield joint.graph.plates[axis.plate].members, names
