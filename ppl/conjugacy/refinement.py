"""Ways to write q as q(g) q(rest | g), where g is the few numbers that govern the rest.

Given g, the rest is either Gaussian, or a plate of independent members with a latent or two each, or nothing at all.
This module finds such splits from the log joint and the sizes. It sees no values.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from ppl.blocks.base.block import Sizes, volume
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.predictors import has_gaussian_coordinates
from ppl.conjugacy.terms import Term
from ppl.conjugacy.unknown import Unknown
from ppl.distributions import BetaSticks
from ppl.distributions.constraints import ANGLE
from ppl.ir.nodes import Expr, Mul, Ref, Sum
from ppl.ir.rewrite import walk

# g has at most this many numbers, and is left this many where the larger variables can join a Gaussian rest.
MOST_GOVERNING, FEW_GOVERNING = 300, 12
# A model with a categorical latent and more numbers than this has too many modes for one set of points.
MOST_OF_COMPONENTS = 32
# Each member is integrated over a product of rules, one for each number, in each joint state of its discrete latents.
MOST_NUMBERS_OF_MEMBER, MOST_STATES_OF_MEMBER = 2, 16


@dataclass(frozen=True)
class Split:
    """One way to part the unknowns into the `governing` numbers g and the `rest`."""

    governing: tuple[str, ...]
    rest: tuple[str, ...]
    plate: str | None = None
    """The plate whose members are independent given g. Without one, any `rest` is solved by the blocks' updates."""
    is_nested: bool = False
    """Whether some of g governs the members of a plate that are also in g, which gives q(g) the shape of a funnel."""
    is_gaussian: bool = False
    """Whether the rest is continuous, and may be one Gaussian in unconstrained coordinates."""

    @property
    def is_swept(self) -> bool:
        return self.plate is None and bool(self.rest)


def splits(joint: LogJoint, sizes: Sizes) -> list[Split]:
    """List the splits whose g is few enough. A model that has point estimates has none."""
    unknowns, found = joint.unknowns, []
    if any(unknown.is_point for unknown in unknowns.values()):
        return []
    rotating = rotating_factors(joint)
    linear, selectors = _linear_reals(joint, sizes), {name for name, u in unknowns.items() if u.is_selector}
    most = MOST_OF_COMPONENTS if any(unknown.states for unknown in unknowns.values()) else MOST_GOVERNING
    rests = (selectors, linear, _with_larger_numbers(linear, joint, sizes))
    for plate, rest in (*((None, rest) for rest in rests if rest), *_members(joint, sizes), (None, set[str]())):
        governing = [unknown for name, unknown in unknowns.items() if name not in rest]
        is_few = sum(volume(unknown.axes, sizes) for unknown in governing) <= most
        is_gaussian = not plate and bool(rest) and all(_can_be_gaussian(unknowns[name], joint) for name in rest)
        is_gaussian &= rest.isdisjoint(joint.constraints)  # only a chain's own block keeps to those
        is_free = all(_can_govern(unknown, joint) and unknown.name not in rotating for unknown in governing)
        if is_few and is_free and (governing or plate or is_gaussian) and not (is_gaussian and rotating):
            names = tuple(unknown.name for unknown in governing)
            is_nested = any(u.axes and not _parents(u.name, joint).isdisjoint(names) for u in governing)
            found.append(Split(names, tuple(n for n in unknowns if n in rest), plate, is_nested, is_gaussian))
    return list(dict.fromkeys(found))


def stand_ins(joint: LogJoint, sizes: Sizes) -> list[tuple[str, ...]]:
    """List the sets of variables that a model which is not conjugate may leave to refinement, the best first."""
    found = splits(joint, sizes)
    numbers = tuple(name for name, unknown in joint.unknowns.items() if not unknown.is_selector)
    return [*sorted((split.governing for split in found if split.governing), key=len), *([numbers] if found else [])]


def member_of(term: Term, names: Collection[str]) -> Expr | None:
    """The subscript of the one member whose latents a term reads, or `None` if it reads those of several."""
    members = {ref.at[0] for atom in term.atoms for ref in _reads(atom, names)}
    member = members.pop()
    return None if members or not member.axes <= term.axes else member


def _reads(expr: Expr, names: Collection[str]) -> list[Ref]:
    return [node for node in walk(expr) if isinstance(node, Ref) and node.role == "value" and node.name in names]


def _arguments(joint: LogJoint) -> Iterator[Expr]:
    """Every node of the arguments of the densities in the log joint."""
    graph = joint.graph
    return (node for name in joint.terms for argument in graph[name].reads for node in walk(graph.inline(argument)))


def _parents(name: str, joint: LogJoint) -> set[str]:
    return set[str]().union(*(joint.graph.inline(argument).names for argument in joint.graph[name].reads))


def _can_govern(unknown: Unknown, joint: LogJoint) -> bool:
    variable = joint.graph[unknown.name]
    is_free = not unknown.support.discrete and unknown.support is not ANGLE
    has_sticks = unknown.prior is not None and BetaSticks in unknown.prior.posteriors()
    is_plain = variable.kind == "latent" and not variable.first and joint.weighted.isdisjoint(variable.plates)
    return is_free and is_plain and not has_sticks


def _can_be_gaussian(unknown: Unknown, joint: LogJoint) -> bool:
    plates = (plate for axis in unknown.axes for plate in joint.graph.lineage(axis.plate))
    return has_gaussian_coordinates(unknown) and joint.weighted.isdisjoint(plates)


def _with_larger_numbers(rest: set[str], joint: LogJoint, sizes: Sizes) -> set[str]:
    """Move variables to a Gaussian rest: those that lie on a plate under others, then the largest, until g is few."""
    others = {name: volume(u.axes, sizes) for name, u in joint.unknowns.items() if name not in rest}
    on_plates = (name for name in others if joint.unknowns[name].axes)
    governed = {name for name in on_plates if not _parents(name, joint).isdisjoint(joint.unknowns)}
    for name in sorted(others, key=lambda name: (name not in governed, -others[name])):
        is_too_much = name in governed or (others[name] > 1 and sum(others.values()) > FEW_GOVERNING)
        if is_too_much and _can_be_gaussian(joint.unknowns[name], joint):
            del others[name]
    return joint.unknowns.keys() - others.keys()


def rotating_factors(joint: LogJoint) -> set[str]:
    """The factors of an inner product between two plates, such as w[n] . v[m]. They can rotate, or trade places."""
    numbers, found = {name for name, unknown in joint.unknowns.items() if not unknown.is_selector}, set[str]()
    for node in _arguments(joint):
        if isinstance(node, Sum):
            factors = [ref for ref in _reads(node.body, numbers) if not ref.axes.isdisjoint(node.bound)]
            if len({joint.unknowns[ref.name].axes for ref in factors}) > 1:
                found |= {ref.name for ref in factors}
    return found


def _linear_reals(joint: LogJoint, sizes: Sizes) -> set[str]:
    """The real unknowns, less the smaller side of each product of them."""
    reals = {name for name, unknown in joint.unknowns.items() if unknown.is_real}

    def numbers(names: Collection[str]) -> float:
        return sum(volume(joint.unknowns[name].axes, sizes) for name in names)

    for node in _arguments(joint):
        if isinstance(node, Mul):
            for side in sorted((factor.names & reals for factor in node.factors), key=numbers)[:-1]:
                reals -= side
    return reals


def _members(joint: LogJoint, sizes: Sizes) -> Iterator[tuple[str, set[str]]]:
    """Each plate whose members have few latents, which no term ties to another member's. The longest is first."""
    plates = dict.fromkeys(unknown.axes[0].plate for unknown in joint.unknowns.values() if unknown.batch_axes)
    for plate in sorted(plates, key=lambda plate: -sizes[plate]):
        own = [u for u in joint.unknowns.values() if u.batch_axes and u.axes[0].plate == plate]
        selectors, numbers = ([u for u in own if u.is_selector is kind] for kind in (True, False))
        states = 1.0
        for selector in selectors:
            states *= (sizes[selector.states] if selector.states else 2) if len(selector.axes) == 1 else float("inf")
        is_few = sum(volume(u.axes[1:], sizes) for u in numbers) <= MOST_NUMBERS_OF_MEMBER
        is_free = all(u.is_real or not (u.support.discrete or u.support.rank or u.support is ANGLE) for u in numbers)
        names = {unknown.name for unknown in own}
        terms = (term for terms in joint.terms.values() for term in terms if not names.isdisjoint(term.names))
        members = (member_of(term, names) for term in terms)
        is_apart = all(member is not None and member.names.isdisjoint(joint.unknowns) for member in members)
        if is_few and is_free and names.isdisjoint(joint.constraints) and states <= MOST_STATES_OF_MEMBER and is_apart:
            yield plate, names
