"""Choosing the blocks of q. Every split narrows the intervals, so blocks merge wherever that is affordable."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from ppl.blocks.base.block import Block, Refusal, Sizes, first_match, volume
from ppl.blocks.kinds import KINDS
from ppl.conjugacy.choices import Choices
from ppl.conjugacy.costs import not_worth_coupling, planned_cost
from ppl.conjugacy.explain import Unmatched, not_conjugate
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.markov_blanket import occurrences_of
from ppl.conjugacy.passes.self_coupling import member_by_member
from ppl.errors import ModelError, listed
from ppl.graph.dependence import connected
from ppl.ir.nodes import Axis
from ppl.thresholds import thresholds

# A merged block may cost this much a solve, or four sweeps over the data if that is more.
MOST_FLOPS = 1e10
# One variable is split along a plate only past these.
MOST_FLOPS_ALONE, MOST_BYTES_ALONE = 1e11, 4e9
# More linked blocks of one kind than this are a crowd.
CROWD = 12


@dataclass(frozen=True)
class Decision:
    """Why two sets of variables that share a term are, or are not, one block."""

    left: tuple[str, ...]
    right: tuple[str, ...]
    joined: bool
    reason: str


@dataclass(frozen=True)
class _Merge:
    rank: tuple[object, ...]
    block: Block
    reason: str


class Partitioner:
    """The search for the blocks of q. It starts from the smallest, and merges those that stay conjugate together."""

    def __init__(self, joint: LogJoint, sizes: Sizes, capped: bool, choices: Choices) -> None:
        self.joint, self.sizes, self.capped, self.choices = joint, sizes, capped, choices
        self._declared = {name: position for position, name in enumerate(joint.graph.variables)}
        self.sweep_flops = sum(volume(product.summed, sizes) for _, product in joint.products)

    def match(
        self, names: Collection[str], split: tuple[Axis, ...] = (), among: Iterable[str] | None = None
    ) -> Block | Refusal:
        """The block of some variables, judged by all of their terms, or only by those of some `among` them."""
        unknowns = tuple(self.joint.unknowns[name] for name in sorted(names))
        if not all(set(split) <= set(unknown.axes) for unknown in unknowns):
            return Refusal(f"q is split along {listed(axis.plate for axis in split)}, which only one of them has")
        occurrences = occurrences_of(names, self.joint, among)
        if split:
            occurrences = member_by_member(occurrences, unknowns, split)
        block = first_match(KINDS, unknowns, occurrences, self.joint, self.sizes)
        if isinstance(block, Refusal):
            return block
        if not all(map(block.keeps_constraints, self.joint.constraints.keys() & names)):
            return Refusal("its steps have no noise in some direction, which only a whole Gaussian chain can keep to")
        if not set(split) <= set(block.batch_axes):
            return Refusal(f"it cannot be made independent along {listed(axis.plate for axis in split)}")
        lineage = self.joint.graph.lineage
        spanned = {outer for u in unknowns if not u.is_point for axis in u.axes for outer in lineage(axis.plate)}
        if weighted := (self.joint.weighted & spanned).difference(*map(lineage, block.plates)):
            return Refusal(f"the members of {min(weighted)!r} have weights, so each needs a posterior of its own")
        return replace(block, split=split)

    def smallest(self, names: tuple[str, ...]) -> Block:
        """The block of one variable: joint along whatever couples it, or else split along its longest plates.

        It is split if it cannot be solved whole or afforded, or if only its members, one by one, are conjugate.
        """
        whole = block = self.match(names, self._chosen_split(names))
        if self.capped and isinstance(whole, Block) and (loose := not_worth_coupling(whole, self.joint, self.sizes)):
            apart = self.match(names, tuple(sorted({*whole.split, *loose})))
            block = apart if isinstance(apart, Block) else whole
        unknown = self.joint.unknowns[names[0]]
        axes = sorted(unknown.axes if unknown.is_real else unknown.batch_axes, key=lambda axis: -self.sizes[axis.plate])
        for split in (*((axis,) for axis in axes), tuple(axes)):
            is_affordable = isinstance(block, Block) and self.affordable(block, MOST_FLOPS_ALONE, MOST_BYTES_ALONE)
            if isinstance(block, Block) and is_affordable and block.is_conjugate:
                break
            tried = self.match(names, tuple(sorted({*self._chosen_split(names), *split})))
            if isinstance(tried, Block) and (
                isinstance(block, Refusal)
                or (tried.is_conjugate if is_affordable else tried.cost(self.sizes) < block.cost(self.sizes))
            ):
                block = tried
        if isinstance(block, Refusal):
            refusal = whole if isinstance(whole, Refusal) else block
            raise Unmatched(partial(not_conjugate, names[0], refusal, self.joint, self.choices.alternatives))
        return block

    def _chosen_split(self, names: Iterable[str]) -> tuple[Axis, ...]:
        return tuple(sorted({Axis(plate) for name in names for plate in dict(self.choices.independent).get(name, ())}))

    def affordable(self, block: Block, flops: float, memory: float) -> bool:
        cost = block.cost(self.sizes) if self.choices.method.collapses else planned_cost(block, self.joint, self.sizes)
        return not self.capped or (cost.flops <= max(flops, 4 * self.sweep_flops) and cost.bytes <= memory)

    def merge(self, *parts: Block) -> _Merge | Refusal:
        names = [name for part in parts for name in part.variables]
        split = tuple(sorted({axis for part in parts for axis in part.split}))
        *smaller, largest = sorted(parts, key=lambda part: len(part.variables))
        if len(largest.variables) > CROWD:
            # What a few of the terms rule out, all of them do, and a crowd's are too many to read for each neighbour.
            few = [*(name for part in smaller for name in part.variables), largest.variables[0], largest.variables[-1]]
            if isinstance(early := self.match(names, split, few), Refusal):
                return early
        if isinstance(block := self.match(names, split), Refusal):
            return block
        verdict = block.joins(parts, occurrences_of(names, self.joint), self.joint)
        if isinstance(verdict, Refusal):
            return verdict
        cost, costs = block.cost(self.sizes), [part.cost(self.sizes) for part in parts]
        flops, memory = 4 * sum(each.flops for each in costs), 2 * sum(each.bytes for each in costs)
        if not self.affordable(block, max(MOST_FLOPS, flops), max(thresholds.most_block_bytes, memory)):
            return Refusal(f"together they would take {cost.flops:.1e} flops and {cost.bytes / 1e9:.1f} GB a sweep")
        structure = sorted(len(unknown.axes) for unknown in block.unknowns)
        return _Merge((verdict[0], cost.flops, structure, block.variables), block, verdict[1])

    def _met(self, block: Block) -> set[str]:
        """The variables that share a term with a block."""
        return set().union(*(self.joint.neighbours[name] for name in block.variables))

    def gathered(self, blocks: list[Block], decisions: list[Decision]) -> Iterator[Block]:
        """The blocks, with each crowd of one kind merged at once, or else its halves. By pairs it takes n^4 steps."""
        block_of = {name: block for block in blocks for name in block.variables}
        kind = {name: (type(block), block.unknown(name).is_real) for name, block in block_of.items()}
        alike = ({n for n in self._met(b) if kind.get(n) == kind[b.variables[0]]}.union(b.variables) for b in blocks)
        for group in connected(alike):
            crowd = sorted({block_of[name].name: block_of[name] for name in group}.values(), key=self._position)
            if len(crowd) <= CROWD:
                yield from crowd
            elif isinstance(whole := self.merge(*crowd), _Merge):
                others = tuple(name for name in whole.block.variables if name not in crowd[0].variables)
                decisions.append(Decision(crowd[0].variables, others, True, whole.reason))
                yield whole.block
            else:
                for half in (crowd[: len(crowd) // 2], crowd[len(crowd) // 2 :]):
                    yield from self.gathered(half, decisions)

    def _position(self, block: Block) -> tuple[object, ...]:
        """Halving a crowd in this order parts the costly from the cheap, and keeps neighbours together."""
        return block.cost(self.sizes), self._declared[block.variables[0]]

    def forced(self, names: tuple[str, ...]) -> Block:
        block = self.match(names, self._chosen_split(names))
        if isinstance(block, Refusal):
            raise ModelError(f"`blocks=` puts {listed(names)} in one block, which they cannot form: {block.reason}.")
        return block

    def partition(self) -> tuple[list[Block], list[Decision]]:
        """Start from single variables, and merge the best pair until none is left."""
        unknowns, choices = self.joint.unknowns.keys(), self.choices
        groups = (tuple(name for name in group if name in unknowns) for group in choices.blocks)
        settled = [*map(self.forced, filter(None, groups)), *(b for b in choices.kept if unknowns >= set(b.variables))]
        singles = self.joint.inseparable(unknowns - {name for block in settled for name in block.variables})
        decisions: list[Decision] = []
        free = self.gathered(list(map(self.smallest, singles)), decisions)
        blocks = {block.variables: block for block in (*settled, *sorted(free, key=lambda block: block.variables))}
        verdicts: dict[tuple[tuple[str, ...], tuple[str, ...]], _Merge | Refusal] = {}
        unweighed = list(blocks.values())
        while True:
            for block in unweighed:
                met = self._met(block)
                for other in (b for b in blocks.values() if b is not block and not met.isdisjoint(b.variables)):
                    left, right = sorted((block.variables, other.variables))
                    if block in settled or other in settled:
                        verdicts[left, right] = Refusal("the blocks were chosen so")
                    elif (left, right) not in verdicts:
                        verdicts[left, right] = self.merge(blocks[left], blocks[right])
            merges = {pair: verdict for pair, verdict in verdicts.items() if isinstance(verdict, _Merge)}
            if not merges:
                cuts = [Decision(*pair, False, verdict.reason) for pair, verdict in sorted(verdicts.items())]
                return list(blocks.values()), decisions + cuts
            pair, best = min(merges.items(), key=lambda item: item[1].rank)
            decisions.append(Decision(*pair, True, best.reason))
            verdicts = {other: verdict for other, verdict in verdicts.items() if set(other).isdisjoint(pair)}
            blocks = {names: block for names, block in blocks.items() if names not in pair}
            blocks[best.block.variables], unweighed = best.block, [best.block]
