"""The plan of a sweep: which blocks are solved when, and in which pass over the data. It is plain data."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ppl.blocks.base.block import Block, Sizes, volume
from ppl.codegen.optimisations.complements import without_complements
from ppl.codegen.optimisations.factored import factored
from ppl.codegen.optimisations.powers import with_powers_cancelled
from ppl.codegen.optimisations.reuse import through_naturals
from ppl.codegen.optimisations.tabulation import tabulated
from ppl.codegen.plan.tiling import Tiling, local_tiling
from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.complete_conditional import NaturalParameters
from ppl.conjugacy.elbo import sum_over_members
from ppl.conjugacy.nonzeros import on_nonzeros
from ppl.conjugacy.terms import Term, each
from ppl.ir.nodes import Axis, Expr, Size, add, mul
from ppl.ir.statistics import LOG_NORMALISER, Statistic
from ppl.ir.variational import ExpectedStatistic
from ppl.thresholds import thresholds

# A table of probabilities this many times smaller than its data costs little to keep.
DATA_FOR_A_KEPT_STATE = 8


@dataclass(frozen=True)
class Step:
    """A `Step` solves its `local` blocks in each tile, and then its `shared` ones, no two of which share a term."""

    local: tuple[Block, ...] = ()
    tiling: Tiling | None = None
    alternates: bool = False
    """The local blocks may alternate several times with the transient ones."""
    shared: tuple[Block, ...] = ()
    scores: Literal["before", "after"] | None = None
    """The ELBO may be taken in this step, before or after the shared blocks change."""
    through_naturals: Mapping[tuple[str, Statistic], Term] = field(default_factory=dict)
    """The ELBO's terms in some shared blocks are their natural parameters, times these expected statistics."""

    def reuses(self, block: Block) -> bool:
        """Say whether the ELBO is taken from a block's natural parameters."""
        return self.scores == "after" and any(name == block.name for name, _ in self.through_naturals)

    def rest_of(self, elbo: Sequence[Term]) -> list[Term]:
        """List the terms of the ELBO that the natural parameters do not give."""
        reads = ((term, (atom for atom in term.atoms if isinstance(atom, ExpectedStatistic))) for term in elbo)
        return [
            term for term, atoms in reads if not any((a.block, a.statistic) in self.through_naturals for a in atoms)
        ]


@dataclass(frozen=True, eq=False)
class Plan:
    """A `Plan` lists the steps of a sweep, with the terms of each natural parameter and of the ELBO."""

    steps: tuple[Step, ...]
    naturals: Mapping[str, NaturalParameters]
    elbo: Sequence[Term]
    transient: Mapping[str, Tiling]
    """Transient blocks are never kept: each pass that needs one solves it again, a tile at a time."""
    blocks: Mapping[str, Block]
    sizes: Sizes
    transient_terms: Mapping[Term, Tiling] = field(default_factory=dict)
    """Each term that reads a transient block maps to that block's tiling."""
    factored: frozenset[str] = frozenset()
    """The transient blocks that are written out in those terms, and never solved."""


def plan_sweep(analysis: Analysis, held: frozenset[str] = frozenset()) -> Plan:
    """Plan one sweep of coordinate ascent. The blocks named in `held` keep the factors that they come with."""
    sizes = analysis.sizes
    free = [block for block in analysis.blocks if block.name not in held]
    transient: dict[str, Tiling] = {}
    steps: list[Step] = []
    for block in free:
        # A tile can solve only the transient blocks of its own tiling, so clusters must share no term.
        placed = [other for other in free if _placed(other, transient, steps)]
        apart = [b for b in free if b not in placed and not any(analysis.coupled(b, other) for other in placed)]
        if cluster := _cluster(block, apart, analysis, sizes):
            tiling, members = cluster
            for member in members:
                if member.transient and not any(analysis.coupled(member, o) for o in members if o.name in transient):
                    transient[member.name] = tiling
            if kept := tuple(m for m in members if m.name not in transient and tiling.plate in m.plates):
                steps.append(Step(kept, tiling, alternates=True))
    rest = [block for block in free if not _placed(block, transient, steps)]
    steps = _schedule(steps, rest, transient, analysis, sizes)
    passing = tuple(block for block in free if block.name in transient)
    bound = analysis.elbo(without=passing)
    bound += [
        sum_over_members(block, analysis.joint).times(ExpectedStatistic(block.name, LOG_NORMALISER, block.batch_axes))
        for block in passing
    ]
    factorings = {block.name: found for block in passing if (found := factored(block, analysis))}
    transient_terms: dict[Term, Tiling] = {}
    tilings = {*transient.values(), *(step.tiling for step in steps if step.tiling)}

    def planned(terms: list[Term]) -> list[Term]:
        done = []
        for term in with_constants_joined(with_powers_cancelled(terms)):
            parts, read = without_complements(on_nonzeros(term, sizes), analysis), blocks_read(term) & transient.keys()
            for name in sorted(read & factorings.keys()):
                parts = each(parts, factorings[name].into)
            for part in parts:
                done.append(cells := tabulated(part, analysis.graph, sizes, tilings))
                if read and (cells is part or transient[max(read)].cut(cells)):
                    transient_terms[cells] = transient[max(read)]
        return done

    naturals = {name: {key: planned(terms) for key, terms in table.items()} for name, table in analysis.updates.items()}
    blocks = {block.name: block for block in analysis.blocks}
    return Plan(
        tuple(steps), naturals, planned(bound), transient, blocks, sizes, transient_terms, frozenset(factorings)
    )


def rounded_size(size: int) -> int:
    """Round a plate's size to a quarter of an octave, so that data of much the same size shares a plan."""
    return size if size <= 32 else round(2 ** (round(4 * math.log2(size)) / 4))


def blocks_read(term: Term) -> set[str]:
    """Name the blocks whose expected statistics a term reads."""
    return set().union(*(atom.blocks for atom in term.atoms))


def with_constants_joined(terms: list[Term]) -> list[Term]:
    """Join terms that differ only by a known number, so that their arrays are touched once."""
    groups: dict[Term, list[Expr]] = defaultdict(list)
    for term in terms:
        numbers = [atom for atom in term.atoms if not atom.axes and not blocks_read(Term.of(atom))]
        rest = term.without(numbers)
        used = frozenset[Axis]().union(*(atom.axes for atom in rest.atoms))
        counts = [Size(axis.plate) for axis in term.summed if axis not in used]
        key = Term(1.0, rest.atoms, tuple(axis for axis in term.summed if axis in used))
        groups[key].append(mul(term.coefficient, *numbers, *counts))
    return [key.times(add(*numbers)) for key, numbers in groups.items()]


def plan_update(analysis: Analysis, block: Block) -> Plan:
    """Plan to solve one block, and keep it, from factors that are all kept."""
    sizes = analysis.sizes
    steps = (_solving(block, {}, analysis, sizes),)
    naturals = {key: [on_nonzeros(t, sizes) for t in terms] for key, terms in analysis.updates[block.name].items()}
    return Plan(steps, {block.name: naturals}, [], {}, {other.name: other for other in analysis.blocks}, sizes)


def _placed(block: Block, transient: Mapping[str, Tiling], steps: Iterable[Step]) -> bool:
    return block.name in transient or any(block in step.local for step in steps)


def _cluster(block: Block, others: list[Block], analysis: Analysis, sizes: Sizes) -> tuple[Tiling, list[Block]] | None:
    """Choose a transient block's tiling so that as many of its neighbours as possible are local too."""
    if not block.transient or block.name in analysis.overshooting or block not in others:
        return None
    if _is_cheaper_kept(block, analysis):
        return None
    options = []
    for plate in dict.fromkeys(outer for inner in block.plates for outer in analysis.graph.lineage(inner)):
        members = [block]
        for member in members:
            for other in others:
                joins = (
                    other not in members and other.name not in analysis.overshooting and analysis.coupled(member, other)
                )
                if joins and local_tiling([*members, other], plate, analysis):
                    members.append(other)
        if tiling := local_tiling(members, plate, analysis):
            options.append((tiling, members))
    best = max(options, key=lambda option: (len(option[1]), sizes[option[0].plate]), default=None)
    # Where either of two crossed plates would do, and the softmax is factored, a local step costs a whole sweep.
    rivals = {frozenset(member.name for member in members) for _, members in options if len(members) > 1}
    is_crossed = len(block.batch_axes) > 1 and len(rivals) > 1 and factored(block, analysis)
    return (best[0], [block]) if best and is_crossed else best


def _is_cheaper_kept(block: Block, analysis: Analysis) -> bool:
    """Say whether selectors are few beside their data, and would be solved again after other selectors have moved."""
    atoms = (atom for terms in analysis.updates[block.name].values() for term in terms for atom in term.atoms)
    data = max((volume(atom.axes, analysis.sizes) for atom in atoms if not atom.blocks), default=0)
    is_few = data >= max(thresholds.least_factorised, DATA_FOR_A_KEPT_STATE * block.working_numbers(analysis.sizes))
    return is_few and any(other.transient and analysis.coupled(block, other) for other in analysis.blocks)


def _schedule(
    first: list[Step], rest: list[Block], transient: Mapping[str, Tiling], analysis: Analysis, sizes: Sizes
) -> list[Step]:
    """Order the steps. Blocks that share no term share a step and its sums, and so does the ELBO.

    The ELBO needs each transient block to be up to date, so with one it is taken first, and otherwise last. An update
    that may overshoot must be judged by it, which then takes one more pass.
    """
    levels: dict[str, int] = {}
    for block in rest if transient else reversed(rest):
        earlier = (levels[other.name] for other in rest if other.name in levels and analysis.coupled(block, other))
        levels[block.name] = 1 + max(earlier, default=-1)
    steps: list[Step] = []
    reused: dict[tuple[str, Statistic], Term] = {}
    for level in sorted(set(levels.values()), reverse=not transient):
        own = [block for block in rest if levels[block.name] == level]
        if not transient and level == 0:
            reused = {key: term for block in own for key, term in through_naturals(block, own, analysis).items()}
        whole = {name for name, _ in reused}
        solving = [Step(shared=(b,)) if b.name in whole else _solving(b, transient, analysis, sizes) for b in own]
        shared = [Step(shared=blocks) for blocks in [tuple(b for step in solving for b in step.shared)] if blocks]
        local = [step for step in solving if step.local]
        steps += shared + local if transient else local + shared
    if transient and analysis.overshooting:
        return [*first, *steps, Step(scores="after")]
    if not transient:
        return [*steps[:-1], replace(steps[-1] if steps else Step(), scores="after", through_naturals=reused)]
    shared_blocks = steps.pop(0).shared if steps and steps[0].shared else ()
    return [*first[:-1], replace(first[-1] if first else Step(), shared=shared_blocks, scores="before"), *steps]


def _solving(block: Block, transient: Mapping[str, Tiling], analysis: Analysis, sizes: Sizes) -> Step:
    """Solve a block in tiles of its own members if those cut the longest axis of each term, and otherwise from sums."""
    terms = [term for terms in analysis.updates[block.name].values() for term in terms]
    if not any(other.name in transient and analysis.coupled(block, other) for other in analysis.blocks):
        for plate in sorted(
            () if block.name in analysis.overshooting else block.plates, key=lambda plate: -sizes[plate]
        ):
            tiling = local_tiling([block], plate, analysis) if sizes[plate] >= thresholds.fewest_local_members else None
            longest = max((sizes[axis.plate] for term in terms for axis in term.axes), default=0)
            if tiling and max(sizes[cut] for cut in tiling.plates) >= longest:
                return Step((block,), tiling)
    return Step(shared=(block,))
