"""A plan as rounds: the terms that run over the rows go to the partitions, and the rest stay with their sums."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ppl.codegen.emit.source import write_source
from ppl.codegen.plan.sweep import Plan, Step, blocks_read
from ppl.conjugacy.batches import Batching
from ppl.conjugacy.terms import Term
from ppl.ir.nodes import Axis, Sum
from ppl.ir.plates import cells_of

Key = tuple[str, bool]
"""A block's name, and whether this is its factor as it was when the ELBO was taken, before its update."""


@dataclass(frozen=True)
class Round:
    """One trip to the partitions, and then one step on the driver. Either may be missing."""

    source: str | None
    """What each partition runs."""
    reads: frozenset[str]
    solves: tuple[Key, ...]
    """The factors that each partition makes for its own members."""
    sums: frozenset[str]
    """The shared blocks whose natural parameters it adds to."""
    rest: Plan | None
    scores: bool


class RoundPlanner:
    """Divides the steps of a plan into rounds."""

    def __init__(self, plan: Plan, batching: Batching, sizes: Mapping[str, int]) -> None:
        """The tiles are chosen for `sizes`, which are those of a large partition."""
        self.plan, self.graph, self.sizes = plan, batching.whole.graph, {**plan.sizes, **sizes}
        self.local = frozenset(block.name for block in batching.local)
        counts = (name for name, variable in self.graph.variables.items() if batching.cuts(variable.axes))
        self.plates = batching.plates.union(map(cells_of, counts))
        self.straddling = frozenset(plan.transient.keys() - self.local - plan.factored)
        """Transient blocks whose rows lie in several partitions. Each is solved from sums, before it is read."""
        self._made: dict[object, Round] = {}

    def rounds(self, local_steps: int) -> Iterator[Round]:
        waiting: list[Step] = []
        for step in self._steps(local_steps):
            waiting.append(step)
            if step.scores or any(block.name not in self.local for block in step.shared):
                yield self._round(waiting)
                waiting = []
        if waiting:
            yield self._round(waiting)

    def _steps(self, local_steps: int) -> Iterator[Step]:
        """The plan's steps, with each block that no tile sees the whole of solved from sums instead."""
        for step in self.plan.steps:
            if any(block.name not in self.local for block in step.local) or self._read(step) & self.straddling:
                for block in step.local * (local_steps if step.alternates else 1):
                    yield from self._informed(Step(shared=(block,)))
                step = Step(shared=step.shared, scores=step.scores)
            if step.scores == "after":
                yield from self._informed(replace(step, scores=None))
                step = Step(scores="before")
            yield from self._informed(step)

    def _informed(self, step: Step) -> Iterator[Step]:
        yield from (Step(shared=(self.plan.blocks[name],)) for name in sorted(self._read(step) & self.straddling))
        if step.local or step.shared or step.scores:
            yield step

    def _read(self, step: Step, wanted: Callable[[Term], bool] = lambda term: True) -> frozenset[str]:
        def terms(name: str) -> list[Term]:
            return [term for terms in self.plan.naturals[name].values() for term in terms]

        own = [term for block in step.local + step.shared for term in terms(block.name) if wanted(term)]
        read = frozenset[str]().union(*map(blocks_read, own + [t for t in self.plan.elbo if step.scores and wanted(t)]))
        in_tiles = read & (self.plan.transient.keys() - self.straddling)
        return read.union(*(blocks_read(term) for name in in_tiles for term in terms(name)))

    @cached_property
    def _on_rows(self) -> frozenset[Term]:
        naturals = [(name, t) for name, table in self.plan.naturals.items() for terms in table.values() for t in terms]
        return frozenset(
            term
            for name, term in (*naturals, *(("", term) for term in self.plan.elbo))
            if any(axis.plate in self.plates for axis in _axes_of(term)) or blocks_read(term) & self.local
        )

    def _round(self, steps: Sequence[Step]) -> Round:
        key = tuple((tuple(block.name for block in s.local + s.shared), len(s.local), s.scores) for s in steps)
        if key not in self._made:
            self._made[key] = self._split(steps)
        return self._made[key]

    def _split(self, steps: Sequence[Step]) -> Round:
        *earlier, last = steps
        shared = tuple(block for block in last.shared if block.name not in self.local)
        rows = self._only(lambda name, term: name in self.local or term in self._on_rows)
        summed = tuple(block for block in last.shared if block.name in self.local or rows.naturals[block.name])
        there = replace(last, shared=summed, scores=last.scores if rows.elbo else None)
        rows = replace(rows, steps=tuple(s for s in (*earlier, there) if s.local or s.shared or s.scores))
        rest = self._only(lambda name, term: name not in self.local and term not in self._on_rows)
        here = Step(shared=shared, scores=last.scores if rest.elbo else None)
        solved = frozenset(block.name for step in rows.steps for block in step.local + step.shared)
        return Round(
            write_source(replace(rows, sizes=self.sizes), self.graph) if rows.steps else None,
            solved.union(*(self._read(step) for step in rows.steps)),
            (
                *((name, False) for name in sorted(solved & self.local - self.plan.transient.keys())),
                *((block.name, True) for block in last.shared if last.scores and block.name in self.local),
            ),
            solved - self.local,
            replace(rest, steps=(here,)) if here.shared or here.scores else None,
            bool(last.scores),
        )

    def _only(self, wanted: Callable[[str, Term], bool]) -> Plan:
        plan = self.plan
        naturals = {
            name: {key: kept for key, terms in table.items() if (kept := [t for t in terms if wanted(name, t)])}
            for name, table in plan.naturals.items()
        }
        return replace(
            plan,
            naturals=naturals,
            elbo=[term for term in plan.elbo if wanted("", term)],
            transient={name: tiling for name, tiling in plan.transient.items() if name not in self.straddling},
            transient_terms={
                t: tiling for t, tiling in plan.transient_terms.items() if not blocks_read(t) & self.straddling
            },
        )


def _axes_of(term: Term) -> frozenset[Axis]:
    """A term's axes, with those of a sum that multiplies it, as a table of counts of the rows does."""
    return term.axes.union(*(atom.bound for atom in term.atoms if isinstance(atom, Sum)))
