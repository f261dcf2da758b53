"""Choosing the blocks of q. Every split narrows the intervals, so blocks merge wherever that is affordable."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from ppl.conjugacy.block import Block, Occurrence, Refusal, Sizes, volume
from ppl.conjugacy.explain import not_conjugate
from ppl.conjugacy.joint import Joint
from ppl.conjugacy.kinds import KINDS
from ppl.errors import ModelError, listed
from ppl.graph.model import Graph

# A merged block may cost this much a solve, or four sweeps over the data if that is more.
MOST_FLOPS, MOST_BYTES = 1e10, 1e9
# A block that cannot be split is refused past this.
MOST_BYTES_UNSPLIT = 16e9


@dataclass(frozen=True)
class Choices:
    """What is settled before the search."""

    blocks: tuple[tuple[str, ...], ...] = ()
    """Variables that must form exactly these blocks."""
    kept: tuple[Block, ...] = field(default=(), hash=False)
    """Blocks of an earlier fit, whose factors are to be read as they are."""

    @staticmethod
    def of(graph: Graph, blocks: Iterable[Iterable[str]] = (), **others: object) -> Choices:
        """From the options of `fit` and `derive`, checked."""
        for name in others:
            raise ModelError(f"There is no option `{name}=`. See help(ppl.Model.fit).")
        if isinstance(blocks, str) or not all(isinstance(group, list | tuple) for group in blocks):
            raise ModelError(f"`blocks=` takes lists of names, such as [['mu', 'tau']], but got {blocks!r}.")
        names = [name for group in blocks for name in group]
        for name in names:
            if graph[name].kind not in ("latent", "param") or names.count(name) > 1:
                raise ModelError(f"`blocks=` takes latent variables, each at most once, which {name!r} is not.")
        return Choices(tuple(map(tuple, blocks)))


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
    def __init__(self, joint: Joint, sizes: Sizes, capped: bool) -> None:
        self.joint, self.sizes, self.capped = joint, sizes, capped
        self._products: dict[str, list[int]] = defaultdict(list)
        for number, (_, product) in enumerate(joint.products):
            for name in product.names & joint.unknowns.keys():
                self._products[name].append(number)
        self.sweep_flops = sum(volume(product.summed, sizes) for _, product in joint.products)

    def occurrences(self, names: Iterable[str]) -> list[Occurrence]:
        names = set(names)
        products = (self.joint.products[n] for n in sorted({n for name in names for n in self._products[name]}))
        return [
            Occurrence(factor, term, tuple(atom for atom in term.atoms if not names.isdisjoint(atom.names)))
            for factor, term in products
        ]

    def match(self, names: Iterable[str]) -> Block | Refusal:
        unknowns = tuple(self.joint.unknowns[name] for name in sorted(names))
        occurrences, refusal = self.occurrences(unknown.name for unknown in unknowns), None
        for kind in KINDS:
            found = kind.match(unknowns, occurrences, self.joint, self.sizes)
            if isinstance(found, Block):
                return found
            refusal = refusal or found
        return refusal or Refusal("no family has their statistics together")

    def single(self, name: str) -> Block:
        block = self.match([name])
        if isinstance(block, Refusal):
            raise not_conjugate(name, block, self.joint)
        if self.capped and (needed := block.cost(self.sizes).bytes) > MOST_BYTES_UNSPLIT:
            coupled = [axis.plate for axis in self.joint.unknowns[name].axes if axis not in block.copies]
            raise ModelError(
                f"The posterior of {name!r} is joint along {listed(coupled)}, and needs {needed / 1e9:,.0f} GB, "
                f"past the limit of {MOST_BYTES_UNSPLIT / 1e9:.0f} GB. Use a smaller plate."
            )
        return block

    def merge(self, left: Block, right: Block) -> _Merge | Refusal:
        block = self.match(left.variables + right.variables)
        if isinstance(block, Refusal):
            return block
        verdict = block.joins((left, right), self.occurrences(block.variables), self.joint)
        if isinstance(verdict, Refusal):
            return verdict
        cost, parts = block.cost(self.sizes), [part.cost(self.sizes) for part in (left, right)]
        most_flops = max(MOST_FLOPS, 4 * (self.sweep_flops + sum(part.flops for part in parts)))
        if self.capped and (cost.flops > most_flops or cost.bytes > max(MOST_BYTES, 2 * sum(p.bytes for p in parts))):
            return Refusal(f"together they would take {cost.flops:.1e} flops and {cost.bytes / 1e9:.1f} GB a sweep")
        structure = sorted(len(unknown.axes) for unknown in block.unknowns)
        return _Merge((verdict[0], cost.flops, structure, block.variables), block, verdict[1])

    def neighbours(self, block: Block, blocks: list[Block]) -> list[Block]:
        met = frozenset[str]().union(*(found.term.names for found in self.occurrences(block.variables)))
        return [other for other in blocks if other is not block and not met.isdisjoint(other.variables)]

    def forced(self, names: tuple[str, ...]) -> Block:
        block = self.match(names)
        if isinstance(block, Refusal):
            raise ModelError(f"`blocks=` puts {listed(names)} in one block, which they cannot form: {block.reason}.")
        return block

    def partition(self, choices: Choices) -> tuple[list[Block], list[Decision]]:
        """Start from single variables, and merge the best pair until none is left."""
        unknowns = self.joint.unknowns.keys()
        groups = (tuple(name for name in group if name in unknowns) for group in choices.blocks)
        settled = [*map(self.forced, filter(None, groups)), *(b for b in choices.kept if unknowns >= set(b.variables))]
        singles = sorted(unknowns - {name for block in settled for name in block.variables})
        blocks = {block.variables: block for block in (*settled, *map(self.single, singles))}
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
