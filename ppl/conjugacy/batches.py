"""Cutting a plate whose members are independent given the shared blocks, into minibatches or partitions."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from ppl.blocks.base.block import Block, Sizes, volume
from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.complete_conditional import NaturalParameters
from ppl.errors import ModelError, listed
from ppl.graph.model import Graph, Variable
from ppl.ir.nodes import Axis, Binder, Expr, Member, Ref, Size
from ppl.ir.rewrite import walk

# A plate with fewer members than this is batched only if no other can be.
FEWEST_MEMBERS = 64
# By default a batch has this many members at least, and this many times the work of solving the shared blocks.
LEAST_BATCH, ROW_WORK, MOST_BATCHES = 256, 8, 64


@dataclass(frozen=True, eq=False)
class Batching:
    """The split of the blocks into local ones, which lie on the members of one plate, and shared ones."""

    whole: Analysis
    plate: str
    owners: Mapping[str, Ref]
    """The plates whose rows go with its members, outermost first, each with the array of its rows' owners."""

    @property
    def plates(self) -> frozenset[str]:
        return frozenset([self.plate, *self.owners])

    @cached_property
    def local(self) -> tuple[Block, ...]:
        return tuple(b for b in self.whole.blocks if any(self.cuts(unknown.axes) for unknown in b.unknowns))

    @property
    def shared(self) -> tuple[Block, ...]:
        return tuple(block for block in self.whole.blocks if block not in self.local)

    @property
    def parameters(self) -> float:
        """About how many numbers the members share."""
        return sum(volume(unknown.axes, self.whole.sizes) for block in self.shared for unknown in block.unknowns)

    @property
    def population(self) -> str:
        """The name under which a batch knows the size of the whole plate. No plate has it."""
        name = f"all {self.plate}"
        while name in self.whole.graph.plates:
            name = f"all {name}"
        return name

    def cuts(self, axes: tuple[Axis, ...] | frozenset[Axis]) -> list[Axis]:
        return [axis for axis in axes if axis.plate in self.plates]

    def batches(self, sizes: Sizes) -> int:
        """The default number of batches: as many as leave the work on the rows well above the cost of a step."""
        solving = sum(block.cost(self.whole.sizes).flops for block in self.shared)
        affordable = max(4, min(MOST_BATCHES, (self.whole.flops - solving) / (ROW_WORK * solving)))
        return max(1, min(int(affordable), sizes[self.plate] // LEAST_BATCH))

    def sampled(self, batches: int) -> Sampled:
        sizes = {
            plate: -(-size // batches) if plate in self.plates else size for plate, size in self.whole.sizes.items()
        }
        return Sampled(
            self.whole.joint, self.local + self.shared, self.whole.decisions, self.whole.choices, sizes, self
        )


@dataclass(frozen=True, eq=False)
class Sampled(Analysis):
    """The analysis of one batch. Local blocks come first, and in a shared update the batch stands for the whole."""

    batching: Batching

    @cached_property
    def updates(self) -> Mapping[str, NaturalParameters]:
        batching = self.batching
        scale = Size(batching.population) / Size(batching.plate)
        scaled = {
            block.name: {
                statistic: [term.times(scale) if batching.cuts(term.axes) else term for term in terms]
                for statistic, terms in batching.whole.updates[block.name].items()
            }
            for block in batching.shared
        }
        return {**batching.whole.updates, **scaled}

    @cached_property
    def overshooting(self) -> frozenset[str]:
        """A batch's estimate is noisy, so only part of each shared update is taken."""
        return frozenset(block.name for block in self.batching.shared)


def batching_of(analysis: Analysis) -> Batching:
    """Batches along the plate that leaves least to be shared. Raises the reason if no plate can be batched."""
    graph, sizes = analysis.graph, analysis.sizes
    observed = (v for v in graph.of_kind("observed") if v.name in analysis.joint.terms)
    data = max(observed, key=lambda variable: volume(variable.axes, sizes), default=None)
    if data is None or not data.batch_axes:
        raise ModelError("method='svi' takes minibatches of a plate, and no observed variable is in one. Use 'vb'.")
    indexed = (v.ranges_over for v in graph.of_kind("index") if len(v.axes) == 1 and v.axes[0] in data.batch_axes)
    inner = [*(axis.plate for axis in data.batch_axes), *filter(None, indexed)]
    options = [_along(outer, analysis) for outer in dict.fromkeys(p for plate in inner for p in graph.lineage(plate))]
    reasons = {option: why_unsampled(option) for option in options}
    if not (possible := [option for option in options if reasons[option] is None]):
        why = " ".join(f"Plate {option.plate!r} cannot be: {reason}." for option, reason in reasons.items())
        raise ModelError(f"method='svi' needs a plate that can be cut into minibatches. {why} Use method='vb'.")

    def rank(option: Batching) -> tuple[object, ...]:
        return sizes[option.plate] >= FEWEST_MEMBERS, -option.parameters, sizes[option.plate]

    return max(possible, key=rank)


def _along(plate: str, analysis: Analysis) -> Batching:
    graph, owners, found = analysis.graph, dict[str, Ref](), [plate]
    for outer in found:
        links = {inner.name: Ref(inner.name, role="parent") for inner in graph.plates.values() if inner.within == outer}
        for index in (v for v in graph.of_kind("index") if v.ranges_over == outer and len(v.axes) == 1):
            links.setdefault(index.axes[0].plate, Ref(index.name))
        owners |= {inner: link for inner, link in links.items() if inner not in found}
        found += [inner for inner in links if inner not in found]
    return Batching(analysis, plate, owners)


def plates_within(graph: Graph, plate: str) -> dict[str, Ref]:
    """The `owners` of a plate that is cut with its ragged rows alone, as data in partitions is."""
    return {inner: Ref(inner, role="parent") for inner in graph.plates if plate in graph.lineage(inner)[:-1]}


def why_tied(graph: Graph, plate: str, owners: Mapping[str, Ref]) -> str | None:
    """Why the model needs several members of a plate at once, if it does."""
    return next(filter(None, (_across(variable, graph, plate, owners) for variable in graph.variables.values())), None)


def why_uncut(batching: Batching) -> str | None:
    """Why a sweep is not a sum over groups of the members, if it is not."""
    reasons = (_why_whole(block, batching) for block in batching.whole.blocks)
    return why_tied(batching.whole.graph, batching.plate, batching.owners) or next(filter(None, reasons), None)


def why_unsampled(batching: Batching) -> str | None:
    """Why a sample of the members cannot stand for them all, if it cannot."""
    if reason := why_uncut(batching):
        return reason
    for block in batching.shared:
        if block.split or any(unknown.is_selector for unknown in block.unknowns):
            return f"all of its members would share {listed(block.variables)}, which cannot move by small steps"
    return None if batching.shared else "its members share no unknown, so a batch teaches nothing about the rest"


def _why_whole(block: Block, batching: Batching) -> str | None:
    analysis, names = batching.whole, listed(block.variables)
    if block not in batching.local:
        is_summed = not any(batching.cuts(block.axes(statistic)) for statistic in analysis.updates[block.name])
        return None if is_summed else f"the update of {names} needs every row at once, not sums over them"
    if block.name in analysis.overshooting:
        return f"the update of {names} may overshoot, and only the whole bound can tell"
    if not all(batching.cuts(unknown.axes) for unknown in block.unknowns) or not _is_apart(block, batching):
        return f"the posterior of {names} is joint along it"
    return None


def _is_apart(block: Block, batching: Batching) -> bool:
    """Whether it is independent along the batched members, or is chains that restart in each of them."""
    graph = batching.whole.graph
    chains = [graph[name].plates[-1] for name in block.variables if graph[name].first is not None]
    return bool(batching.cuts(block.batch_axes)) or any(
        graph.plates[plate].within in batching.plates for plate in chains
    )


def _across(variable: Variable, graph: Graph, plate: str, owners: Mapping[str, Ref]) -> str | None:
    cut, own = {plate, *owners}, [axis.plate for axis in variable.axes]
    twins = {name for name, other in graph.plates.items() if other.members in cut} - cut
    picks = variable.ranges_over in cut | twins and Ref(variable.name) not in owners.values()
    if picks or sum(name in cut for name in own) > 1 or twins.intersection(own):
        return f"{variable.name!r} ties its members to one another"
    if variable.first is not None and variable.plates[-1] == plate:
        return f"the chain {variable.name!r} runs along it"
    if variable.distribution and reads_across(graph.inline(variable.log_density()), plate, cut):
        return f"the distribution of {variable.name!r} reads more than one member of it"
    return None


def reads_across(expr: Expr, plate: str, cut: Collection[str]) -> bool:
    """Whether an entry depends on several members of a plate. A sum within a parent is whole wherever the parent is."""
    return any(
        any(axis.plate in ([plate] if node.at else cut) for axis in node.bound)
        if isinstance(node, Binder)
        else isinstance(node, Size | Member) and node.plate in cut
        for node in walk(expr)
    )
