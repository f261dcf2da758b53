"""Writing sums as passes over tiles of the data. Sums that can be cut in the same way share one pass."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ppl.codegen.emit.program import Line, Pass, Value, named
from ppl.codegen.lower.contraction import contract
from ppl.codegen.lower.expressions import Lowering
from ppl.codegen.lower.terms import axes_of, nodes_in_sweeps, split
from ppl.codegen.optimisations.differences import as_polynomial
from ppl.codegen.optimisations.distributive import factorised
from ppl.codegen.optimisations.members import sent_to_members, sent_to_owners, with_siblings_summed
from ppl.codegen.optimisations.work import Work
from ppl.codegen.plan.tiling import Tiling, sends
from ppl.conjugacy.terms import Term, collect
from ppl.ir.nodes import Axis, Sum
from ppl.ir.variational import ExpectedStatistic
from ppl.thresholds import thresholds

MOST_TILES_FOR_THREADS = 32
# A table of the data's moments may take this many multiplications for each number that it spares a sweep.
MOST_FOR_A_TABLE = 100

Part = tuple[Term, list[Value]]
"""A part is a term that is left to do once the passes have run, with the sums that multiply it."""


class PassWriter:
    """A `PassWriter` adds terms to the open passes of a step, and writes those passes out when they are closed."""

    def __init__(self, lower: Lowering) -> None:
        self.lower, self.program, self.plan = lower, lower.program, lower.plan
        self._work = Work(self.plan.sizes)
        self._taken_early: dict[Term, Tiling] = {}
        """Each term that an earlier pass has summed maps to that pass's tiling."""

    @contextmanager
    def inside(self, tiling: Tiling, constant: bool = False) -> Iterator[Pass]:
        """Write into the pass with this tiling, which is opened if need be."""
        function = self.program.constants if constant else self.program.function
        self.program.current = function.passes.setdefault(tiling, Pass(tiling))
        yield self.program.current
        self.program.current, self.lower.cut = None, frozenset()

    def in_tile(self, terms: Sequence[Term], tiling: Tiling, states: Axis | None = None) -> Value:
        """Give the sum of these terms on the rows of one tile. They may be all the logits of some `states`."""
        terms = factorised(terms, self.plan.sizes, tiling.plates)
        outer, signed, left = (
            self.lower.cut,
            list[tuple[int, Value]](),
            sorted(terms, key=lambda term: not tiling.cut(term)),
        )
        while left:
            term, *left = left
            self.lower.cut, sign = tiling.cut(term), -1 if term.coefficient < 0 else 1
            if found := as_polynomial(self.lower, term, left, None if signed else states):
                value, left = found
                signed.append((1, value))
            else:
                signed.append((sign, contract(self.lower, Term(sign) * term)))
        self.lower.cut = frozenset[Axis]().union(*map(tiling.cut, terms))
        total, self.lower.cut = self.lower.total_by_row(signed, "natural"), outer
        return total

    def take_early(self, term: Term, tiling: Tiling, changing: Iterable[str]) -> None:
        """Add a later step's sum to a pass that has just read the same rows, unless it reads a `changing` block."""
        inside, _ = split(term, tiling.cut(term))
        is_small = self.lower.volume(inside.expr.axes) <= thresholds.tile_entries
        if is_small and inside.expr.blocks.isdisjoint(changing):
            self._taken_early[term] = tiling
            self._sum(inside, tiling)

    def totals(self, sums: Sequence[tuple[Sequence[Term], tuple[Axis, ...]]], after_local: bool) -> list[list[Part]]:
        """Run the passes that these sums need. What needs no transient block waits until the local ones are whole."""
        totals: list[list[Part]] = [[] for _ in sums]
        for is_transient in (True, False):
            for parts, (terms, targets) in zip(totals, sums, strict=True):
                self._add(parts, terms, targets, is_transient, takes_small=not (after_local and is_transient))
            if after_local or not is_transient:
                self.close()
        return totals

    def _add(
        self, parts: list[Part], terms: Sequence[Term], targets: tuple[Axis, ...], is_transient: bool, takes_small: bool
    ) -> None:
        """Add the parts of those terms that read a transient block, or else of the others."""
        by_tiling = defaultdict[Tiling | None, list[Term]](list)
        own = [term for term in terms if (term in self.plan.transient_terms) is is_transient]
        # Terms whose sums are at hand are set aside first, since joining them to others would hide those sums.
        at_hand = {term: part for term in own if (part := self._at_hand(term))}
        parts += [at_hand[term] for term in own if term in at_hand]
        own = [term for term in own if term not in at_hand]
        for term in own if is_transient else self._factorised(own):
            if part := self._at_hand(term):
                parts.append(part)
            else:
                by_tiling[self.plan.transient_terms.get(term) or self._tiling(term)].append(term)
        parts += [(term, []) for term in by_tiling.pop(None, [])]
        for tiling, group in by_tiling.items():
            assert tiling
            placed, summed = defaultdict[Axis, list[Term]](list), list[Term]()
            for term in group:
                (placed[min(kept)] if (kept := tiling.cut(term) & set(targets)) else summed).append(term)
            parts += [self._summed(term, tiling) for term in summed]
            for axis, rows in placed.items():
                # Adding the small terms inside the tile spares a pass over the whole result.
                small = [p for p in parts if takes_small and not p[1] and _is_within_tiles(p[0], axis, tiling)]
                parts[:] = [part for part in parts if part not in small]
                parts.append(self._placed([*rows, *(term for term, _ in small)], tiling, axis))

    def _at_hand(self, term: Term) -> Part | None:
        """Give a term's part, if an earlier pass has taken its sum over the rows and that is still true."""
        tiling = self._taken_early.get(term) or (term not in self.plan.transient_terms and self._tiling(term))
        if not tiling or not term.expr.blocks:
            return None
        inside, outside = split(term, tiling.cut(term))
        return (outside, [value]) if (value := self.program.sums.get(inside)) else None

    def _factorised(self, terms: list[Term]) -> Iterator[Term]:
        """Join those terms that are cut into tiles in the same way."""
        alike = defaultdict[Tiling | None, list[Term]](list)
        for term in map(with_siblings_summed, terms):
            alike[self._tiling(term)].append(term)
        for tiling, group in alike.items():
            yield from factorised(group, self.plan.sizes, tiling.plates) if tiling else group

    def _tiling(self, term: Term) -> Tiling | None:
        """Tile a term along its longest axis, if it is large and is more than the sum of one array."""
        rows = sorted(axes_of(term.atoms) - sends(term).keys())
        # A factor may be able to sum a statistic without ever building it, which reading it in tiles would prevent.
        holders = ((axis, [atom for atom in term.atoms if axis in atom.axes]) for axis in rows if axis in term.summed)
        summed_by_factor = {
            a for a, (atom, *rest) in holders if not rest and isinstance(atom, ExpectedStatistic) and a in atom.at
        }
        plates, rows = [axis.plate for axis in rows], [axis for axis in rows if axis not in summed_by_factor]
        is_one_array = len(term.atoms) == 1 and all(isinstance(at, Axis) for at in term.atoms[0].children)
        inner = {axis for node in nodes_in_sweeps(term.atoms) if isinstance(node, Sum) for axis in node.bound} - set(
            term.summed
        )
        entries = self.lower.volume(rows) * max(map(self.lower.length, inner), default=1)
        longest = max((axis for axis in rows if plates.count(axis.plate) == 1), key=self.lower.length, default=None)
        if entries < thresholds.least_tiled or is_one_array or not longest:
            return None
        length = self.lower.length(longest)
        is_long = length**3 >= self.lower.volume(rows) or length**3 >= self._work.of(term) >= thresholds.thread_work
        return Tiling(longest.plate) if is_long else None

    def _summed(self, term: Term, tiling: Tiling) -> Part:
        term = sent_to_members(term, self.lower.graph, self.plan.sizes)
        # A sum that only the data is in joins the tiles' own, and can then be taken once for all sweeps.
        of_data = set(term.summed) - axes_of(atom for atom in term.atoms if atom.blocks) - sends(term).keys()
        inside, outside = split(term, tiling.cut(term) | (set() if sends(term) else of_data))
        # What is left after that sum must be no larger than the work of the whole term, or than its result.
        left = self.lower.volume(inside.expr.axes)
        work = max(self._work.of(term), self.lower.volume(term.expr.axes))
        # Nor may a table of third or higher moments of the data take longer to build than many sweeps would.
        is_dear = (
            len(inside.expr.axes) > 2
            and not inside.expr.blocks
            and self.lower.volume(inside.axes) > MOST_FOR_A_TABLE * work
        )
        if is_dear or left > max(thresholds.least_tiled, work):
            inside, outside = replace(term, coefficient=1.0), Term(term.coefficient)
        return outside, [self._sum(inside, tiling)]

    def _sum(self, term: Term, tiling: Tiling) -> Value:
        """Give a term's sum over all tiles. One that an earlier step took, and that is still true, is used again."""
        if value := self.program.sums.get(term):
            return value
        with self.inside(tiling, constant=not term.expr.blocks) as tile:
            if not (value := tile.sums.get(term)):
                (canonical,) = collect([term], term.expr.axes)
                value = self.in_tile([sent_to_owners(canonical, tiling)], tiling)
                tile.accumulated += self.lower.volume(value.dims)
                tile.sums.add(term, value := self._output(tile, value.code, value))
        return value

    def _placed(self, terms: list[Term], tiling: Tiling, axis: Axis) -> Part:
        with self.inside(tiling) as tile:
            value = self.in_tile(terms, tiling)
            rows = self.program.variable(f"rows {axis.plate}")
            self.program.function.body.append(
                Line(f"{rows} = data.rowwise({axis.plate!r}, axis={value.dims.index(axis)})")
            )
            code = f"{rows}.write(tile, {value})"
            return Term(), [self._output(tile, code, replace(value, reads=value.reads | {""}))]

    def _output(self, tile: Pass, code: str, value: Value) -> Value:
        whole = tile.outputs.setdefault(code, Value(self.program.variable(named("sum", value))))
        return replace(whole, dims=value.dims, reads=value.reads, label=named("sum", value))

    def finish(self, parts: list[Part], hint: str = "natural") -> Value:
        """Add up the parts of a sum whose passes have run."""
        alone = factorised([term for term, given in parts if not given], self.plan.sizes)
        parts = [*((term, []) for term in alone), *(part for part in parts if part[1])]
        signs = [-1 if term.coefficient < 0 else 1 for term, _ in parts]
        values = (
            contract(self.lower, Term(sign) * term, given) for sign, (term, given) in zip(signs, parts, strict=True)
        )
        return self.lower.total_by_row(list(zip(signs, values, strict=True)), hint)

    def close(self) -> None:
        """Write out each open pass, as a function of a tile and a sum of its results."""
        closed = []
        for function in (self.program.constants, self.program.function):
            while function.passes:
                tiling, tile = function.passes.popitem()
                name = self.program.variable(f"over {tiling.plate}")
                owners = ", ".join(f"{p!r}: {self.lower.gathered(self.lower.value(at))}" for p, at in tiling.owners)
                members = math.ceil(self.plan.sizes[tiling.plate] / _tiles(tile))
                arguments = f"{name}, {tiling.plate!r}, {members}" + (f", owners={{{owners}}}" if owners else "")
                function.body += [
                    Line(f"\ndef {name}(tile):", body=[*tile.body, Line(f"return {_listed(tile.outputs)}")]),
                    Line(f"\n{_listed(tile.outputs.values())} = data.sum({arguments})"),
                ]
                for block in tile.factors:
                    self.program.forget(block)
                closed.append(tile)
        for tile in closed:
            self.program.sums.values |= tile.sums.values


def _is_within_tiles(term: Term, axis: Axis, tiling: Tiling) -> bool:
    """Say whether a term has no axis that the tiles cut, but for this one."""
    return all(other.plate not in tiling.plates for other in term.axes - {axis}) and not sends(term)


def _listed(items: Iterable[object]) -> str:
    codes = list(map(str, items))
    return f"[{codes[0]}]" if len(codes) == 1 else "[" + "".join(f"\n    {code}," for code in codes) + "\n]"


def _tiles(tile: Pass) -> int:
    """Give enough tiles to keep temporaries in cache and threads busy, but not so many that adding up dominates."""
    wanted = max(
        tile.largest / thresholds.tile_entries,
        min(
            tile.work / thresholds.thread_work,
            math.sqrt(tile.work / thresholds.thread_work / 2),
            MOST_TILES_FOR_THREADS,
        ),
    )
    affordable = max(tile.work / (32 * tile.accumulated), 2.0) if tile.accumulated else math.inf
    return 1 if wanted < 0.75 else 2 * math.ceil(min(wanted, affordable) / 2)
