"""Choosing the blocks of q. Every split narrows the intervals, so blocks merge wherever that is affordable."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ppl.conjugacy.block import Block, Occurrence, Refusal, Sizes, first_match, volume
from ppl.conjugacy.choices import Choices
from ppl.conjugacy.explain import not_conjugate
from ppl.conjugacy.joint import Joint
from ppl.conjugacy.kinds import KINDS
from ppl.conjugacy.separate import is_twin, separated, untwinned
from ppl.errors import ModelError, listed
from ppl.ir.nodes import Axis

# A merged block may cost this much a solve, or four sweeps over the data if that is more.
MOST_FLOPS, MOST_BYTES = 1e10, 1e9
# One variable is split along a plate only past these.
MOST_FLOPS_ALONE, MOST_BYTES_ALONE = 1e11, 4e9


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
    def __init__(self, joint: Joint, sizes: Sizes, capped: bool, choices: Choices) -> None:
        self.joint, self.sizes, self.capped, self.choices = joint, sizes, capped, choices
        self._products: dict[str, list[int]] = defaultdict(list)
        for number, (_, product) in enumerate(joint.products):
            for name in product.names & joint.unknowns.keys():
                self._products[name].append(number)
        self.sweep_flops = sum(volume(product.summed, sizes) for _, product in joint.products)

    def occurrences(self, names: Iterable[str], split: tuple[Axis, ...] = ()) -> list[Occurrence]:
        """With axes to `split` along, each copy that a term reads is an occurrence of its own."""
        unknowns = [self.joint.unknowns[name] for name in names]
        products = (self.joint.products[n] for n in sorted({n for u in unknowns for n in self._products[u.name]}))
        found = []
        for factor, product in products:
            for term in separated(product, unknowns, split) if split else [product]:
                own = [atom for atom in term.atoms if any(unknown.name in atom.names for unknown in unknowns)]
                groups = (tuple(untwinned(atom) for atom in own if is_twin(atom) is twin) for twin in (False, True))
                found += [Occurrence(factor, term.without(own).times(*atoms), atoms) for atoms in groups if atoms]
        return found

    def match(self, names: Iterable[str], split: tuple[Axis, ...] = ()) -> Block | Refusal:
        unknowns = tuple(self.joint.unknowns[name] for name in sorted(names))
        if not all(set(split) <= set(unknown.axes) for unknown in unknowns):
            return Refusal(f"q is split along {listed(axis.plate for axis in split)}, which only one of them has")
        block = first_match(KINDS, unknowns, self.occurrences(sorted(names), split), self.joint, self.sizes)
        if isinstance(block, Refusal):
            return block
        if not set(split) <= set(block.copies):
            return Refusal(f"it cannot be made independent along {listed(axis.plate for axis in split)}")
        lineage = self.joint.graph.lineage
        spanned = {outer for u in unknowns if not u.is_point for axis in u.axes for outer in lineage(axis.plate)}
        if weighted := (self.joint.weighted & spanned).difference(*map(lineage, block.plates)):
            return Refusal(f"the members of {min(weighted)!r} have weights, so each needs a posterior of its own")
        return replace(block, split=split)

    def smallest(self, names: tuple[str, ...]) -> Block:
        """Joint along whatever couples it. If that cannot be solved or afforded, split along its longest plates."""
        whole = block = self.match(names, self._chosen_split(names))
        unknown = self.joint.unknowns[names[0]]
        axes = sorted(unknown.axes if unknown.is_real else unknown.copies, key=lambda axis: -self.sizes[axis.plate])
        for split in (*((axis,) for axis in axes), tuple(axes)):
            if isinstance(block, Block) and self.affordable(block, MOST_FLOPS_ALONE, MOST_BYTES_ALONE):
                break
            if isinstance(tried := self.match(names, tuple(sorted({*self._chosen_split(names), *split}))), Block):
                block = (
                    tried if isinstance(block, Refusal) or tried.cost(self.sizes) < block.cost(self.sizes) else block
                )
        if isinstance(block, Refusal):
            raise not_conjugate(names[0], whole if isinstance(whole, Refusal) else block, self.joint)
        return block

    def _chosen_split(self, names: Iterable[str]) -> tuple[Axis, ...]:
        return tuple(sorted({Axis(plate) for name in names for plate in dict(self.choices.independent).get(name, ())}))

    def affordable(self, block: Block, flops: float, memory: float) -> bool:
        cost = block.cost(self.sizes)
        return not self.capped or (cost.flops <= max(flops, 4 * self.sweep_flops) and cost.bytes <= memory)

    def _inseparable(self, names: Iterable[str]) -> list[tuple[str, ...]]:
        """Each variable alone, but for points that lie inside one function together."""
        import networkx as nx

        links: nx.Graph[str] = nx.empty_graph(sorted(names))
        for atom in (atom for _, product in self.joint.products for atom in product.atoms):
            nx.add_path(
                links, sorted(name for name in atom.names if name in links and self.joint.unknowns[name].is_point)
            )
        return [tuple(sorted(group)) for group in nx.connected_components(links)]

    def merge(self, left: Block, right: Block) -> _Merge | Refusal:
        block = self.match(left.variables + right.variables, tuple(sorted({*left.split, *right.split})))
        if isinstance(block, Refusal):
            return block
        verdict = block.joins((left, right), self.occurrences(block.variables), self.joint)
        if isinstance(verdict, Refusal):
            return verdict
        cost, parts = block.cost(self.sizes), [part.cost(self.sizes) for part in (left, right)]
        flops, memory = 4 * sum(part.flops for part in parts), 2 * sum(part.bytes for part in parts)
        if not self.affordable(block, max(MOST_FLOPS, flops), max(MOST_BYTES, memory)):
            return Refusal(f"together they would take {cost.flops:.1e} flops and {cost.bytes / 1e9:.1f} GB a sweep")
        structure = sorted(len(unknown.axes) for unknown in block.unknowns)
        return _Merge((verdict[0], cost.flops, structure, block.variables), block, verdict[1])

    def neighbours(self, block: Block, blocks: list[Block]) -> list[Block]:
        met = frozenset[str]().union(*(found.term.names for found in self.occurrences(block.variables)))
        return [other for other in blocks if other is not block and not met.isdisjoint(other.variables)]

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
        singles = self._inseparable(unknowns - {name for block in settled for name in block.variables})
        blocks = {block.variables: block for block in (*settled, *map(self.smallest, singles))}
        verdicts: dict[tuple[tuple[str, ...], tuple[str, ...]], _Merge | Refusal] = {}
        decisions, unweighed = list[Decision](), list(blocks.values())
        while True:
            for block in unweighed:
                for other in self.neighbours(block, list(blocks.values())):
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
