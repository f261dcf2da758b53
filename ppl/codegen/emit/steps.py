"""Writing a plan's steps as functions: passes over tiles, the sums that they return, and the solves."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ppl.blocks.base.block import Block
from ppl.codegen.emit.program import Line, Pass, Program, StepFunction, Value, named
from ppl.codegen.lower.contraction import contract, split
from ppl.codegen.lower.expressions import TILE, Lowering
from ppl.codegen.optimisations.differences import as_polynomial
from ppl.codegen.plan.sweep import Plan, Step
from ppl.codegen.plan.tiling import Tiling, sends
from ppl.conjugacy.terms import Term, collect
from ppl.graph.model import Graph
from ppl.ir.nodes import Axis, ExpectedStatistic, Sum
from ppl.ir.rewrite import walk
from ppl.ir.statistics import Statistic
from ppl.thresholds import thresholds

MOST_TILES_FOR_THREADS = 32

Part = tuple[Term, list[Value]]
"""A term that is left to do once the passes have run, and the sums that multiply it."""


class StepWriter:
    """A `StepWriter` turns each step of a plan into the lines of one function."""

    def __init__(self, plan: Plan, graph: Graph, comments: Mapping[str, str]) -> None:
        self.plan, self.comments, self.program = plan, comments, Program()
        self.lower = Lowering(self.program, plan, graph, self._solved_in_tile)

    def write(self, step: Step) -> list[Line]:
        function = self.program.function = StepFunction([Line("q = dict(q)")])
        if step.tiling:
            self._solve_in_tiles(step, step.tiling)
        wanted = [(block, key) for block in step.shared for key in self.plan.naturals[block.name]]
        sums = [(self.plan.naturals[block.name][key], block.axes(key)) for block, key in wanted]
        totals = self._totals([*sums, *([(self.plan.bound, ())] if step.scores == "before" else [])], bool(step.local))
        if step.scores == "before":
            function.body.append(Line(f"score = Score(float({self._finish(totals.pop(), 'bound')}), dict(q))"))
        for block in step.shared:
            function.body += self._comment(block)
            natural = {
                key: self._finish(parts) for (owner, key), parts in zip(wanted, totals, strict=True) if owner is block
            }
            factor = f"q[{block.name!r}]"
            function.body.append(Line(f"{factor} = {self._update(block, factor, natural)}"))
            self.program.forget(block.name)
        if step.scores == "after":
            (parts,) = self._totals([(self.plan.bound, ())], False)
            function.body.append(Line(f"score = Score(float({self._finish(parts, 'bound')}), q)"))
        return [*function.body, Line("return q, score" if step.scores else "return q")]

    def _comment(self, block: Block) -> list[Line]:
        text = self.comments.get(block.name, "")
        lines = ["# " + "".join(filter(str.isprintable, line)) for line in text.splitlines()]
        return [Line("\n".join(["", *lines]))] if lines else []

    def _update(self, block: Block, factor: str, natural: Mapping[Statistic, Value], *tile: str) -> str:
        return f"update({', '.join([repr(block.name), factor, self._natural(block, natural), *tile])})"

    def _natural(self, block: Block, natural: Mapping[Statistic, Value]) -> str:
        aligned = {key: self.lower.aligned(value, block.axes(key), leading=True) for key, value in natural.items()}
        entries = [f"{key!r}: {code}" for key, code in aligned.items()]
        return (
            "{"
            + ("".join(entries) if len(entries) < 2 else "".join(f"\n    {entry}," for entry in entries) + "\n")
            + "}"
        )

    # Inside a tile

    @contextmanager
    def _inside(self, tiling: Tiling, constant: bool = False) -> Iterator[Pass]:
        function = self.program.constants if constant else self.program.function
        self.program.current = function.passes.setdefault(tiling, Pass(tiling))
        yield self.program.current
        self.program.current, self.lower.cut = None, frozenset()

    def _part_of(self, block: Block, tiling: Tiling) -> str:
        plate = next(plate for plate in tiling.plates if plate in block.plates)
        return f"q[{block.name!r}].take({plate!r}, tile.rows({plate!r}))"

    def _in_tile(self, terms: Sequence[Term], tiling: Tiling) -> Value:
        outer, signed, left = self.lower.cut, [], sorted(terms, key=lambda term: not tiling.cut(term))
        while left:
            term, *left = left
            self.lower.cut, sign = tiling.cut(term), -1 if term.coefficient < 0 else 1
            if found := as_polynomial(self.lower, term, left):
                value, left = found
                signed.append((1, value))
            else:
                signed.append((sign, self.lower.gathered(contract(self.lower, Term(sign) * term))))
        self.lower.cut = outer
        return self.lower.total(signed, "natural")

    def _solved_in_tile(self, name: str) -> Value | None:
        """Give the tile's own factor for a block, if it has one. A transient block is solved when it is first read."""
        tile = self.program.current
        if tile is None or name in tile.factors or name not in self.plan.transient:
            return tile.factors.get(name) if tile else None
        if name not in tile.known:
            block, lines = self.plan.blocks[name], tile.loop if tile.looped else tile.body
            lines += self._comment(block)
            natural = {key: self._in_tile(terms, tile.tiling) for key, terms in self.plan.naturals[name].items()}
            code = self._update(block, self._part_of(block, tile.tiling), natural, "tile")
            own = replace(TILE, reads=frozenset([name]))
            tile.known[name] = self.program.assign(f"q {name}", code, (), own, *natural.values())
        return tile.known[name]

    def _solve_in_tiles(self, step: Step, tiling: Tiling) -> None:
        with self._inside(tiling) as tile:
            for block in step.local:
                factor = Value(self.program.variable(f"q {block.name}"), (), frozenset([block.name]), tiled=True)
                tile.factors[block.name] = factor
                tile.body.append(Line(f"{factor} = {self._part_of(block, tiling)}"))
            tile.looped = frozenset(tile.factors if step.alternates else ())
            lines = tile.loop if step.alternates else tile.body
            for block in step.local:
                lines += [
                    line for name in self.plan.transient if step.alternates for line in self._factored_comment(name)
                ]
                natural = {key: self._in_tile(terms, tiling) for key, terms in self.plan.naturals[block.name].items()}
                factor = tile.factors[block.name]
                lines += [
                    *self._comment(block),
                    Line(f"{factor} = {self._update(block, factor.code, natural, 'tile')}"),
                ]
                tile.work += block.cost(self.plan.sizes).flops
                tile.largest = max(tile.largest, block.working_numbers(self.plan.sizes))
                self.program.forget(block.name)
            if step.alternates:
                tile.body.append(Line("for _ in range(local_steps):", body=tile.loop))
            tile.looped = frozenset()
            for name, factor in tile.factors.items():
                tile.outputs[f"tile.placed({factor}, {tiling.plate!r})"] = Value(f"q[{name!r}]")

    def _factored_comment(self, name: str) -> list[Line]:
        """A transient block that is written out in the terms has no solve for its comment to go with."""
        return self._comment(self.plan.blocks[name]) if name in self.plan.factored else []

    # Sums over tiles

    def _totals(self, sums: list[tuple[Sequence[Term], tuple[Axis, ...]]], after_local: bool) -> list[list[Part]]:
        """Run the passes that these sums need. What needs no transient block waits until the local ones are whole."""
        totals: list[list[Part]] = [[] for _ in sums]
        for is_transient in (True, False):
            for parts, (terms, targets) in zip(totals, sums, strict=True):
                placed = defaultdict[tuple[Tiling, Axis], list[Term]](list)
                for term in (term for term in terms if (term in self.plan.transient_terms) is is_transient):
                    tiling = self.plan.transient_terms.get(term) or self._tiling(term)
                    if tiling and (kept := tiling.cut(term) & set(targets)):
                        placed[tiling, min(kept)].append(term)
                    else:
                        parts.append(self._summed(term, tiling) if tiling else (term, []))
                for (tiling, _), group in placed.items():
                    # Adding the small terms inside the tile spares a pass over the whole result.
                    apart = (
                        p for p in parts if not p[1] and all(axis.plate not in tiling.plates for axis in p[0].axes)
                    )
                    small = [] if after_local and is_transient else list(apart)
                    group += [term for term, _ in small]
                    parts[:] = [part for part in parts if part not in small]
                parts += [self._placed(terms, *key) for key, terms in placed.items()]
            if after_local or not is_transient:
                self._close_passes()
        return totals

    def _tiling(self, term: Term) -> Tiling | None:
        """Tile a term along its longest axis, if it is large and is more than the sum of one array."""
        rows = sorted(frozenset[Axis]().union(*(atom.axes for atom in term.atoms)) - sends(term).keys())
        # A factor may be able to sum a statistic without ever building it, which reading it in tiles would prevent.
        holders = ((axis, [atom for atom in term.atoms if axis in atom.axes]) for axis in rows if axis in term.summed)
        summed_by_factor = {
            a for a, (atom, *rest) in holders if not rest and isinstance(atom, ExpectedStatistic) and a in atom.at
        }
        plates, rows = [axis.plate for axis in rows], [axis for axis in rows if axis not in summed_by_factor]
        is_one_array = len(term.atoms) == 1 and all(isinstance(at, Axis) for at in term.atoms[0].children)
        inner = {axis for node in walk(term.expr) if isinstance(node, Sum) for axis in node.bound} - set(term.summed)
        if (
            self.lower.volume(rows) * max(map(self.lower.length, inner), default=1) < thresholds.least_tiled
            or is_one_array
        ):
            return None
        lone = [axis for axis in rows if plates.count(axis.plate) == 1]
        longest = max(lone, key=self.lower.length, default=None)
        return Tiling(longest.plate) if longest and self.lower.length(longest) ** 3 >= self.lower.volume(rows) else None

    def _summed(self, term: Term, tiling: Tiling) -> Part:
        inside, outside = split(term, tiling.cut(term))
        (inside,) = collect([inside], term.axes - set(inside.summed))
        constant = not inside.expr.blocks
        function = self.program.constants if constant else self.program.function
        if inside.expr.key not in function.known:
            with self._inside(tiling, constant) as tile:
                value = self._in_tile([inside], tiling)
                tile.accumulated += self.lower.volume(value.dims)
                function.known[inside.expr.key] = self._output(tile, value.code, value)
        return outside, [function.known[inside.expr.key]]

    def _placed(self, terms: list[Term], tiling: Tiling, axis: Axis) -> Part:
        with self._inside(tiling) as tile:
            value = self._in_tile(terms, tiling)
            rows = self.program.variable(f"rows {axis.plate}")
            self.program.function.body.append(
                Line(f"{rows} = data.rowwise({axis.plate!r}, axis={value.dims.index(axis)})")
            )
            code = f"{rows}.write(tile, {value})"
            return Term(), [self._output(tile, code, replace(value, reads=value.reads | {""}))]

    def _output(self, tile: Pass, code: str, value: Value) -> Value:
        whole = tile.outputs.setdefault(code, Value(self.program.variable(named("sum", value))))
        return replace(whole, dims=value.dims, reads=value.reads, label=named("sum", value))

    def _finish(self, parts: list[Part], hint: str = "natural") -> Value:
        signs = [-1 if term.coefficient < 0 else 1 for term, _ in parts]
        values = (
            contract(self.lower, Term(sign) * term, given) for sign, (term, given) in zip(signs, parts, strict=True)
        )
        return self.lower.total(list(zip(signs, map(self.lower.gathered, values), strict=True)), hint)

    def _close_passes(self) -> None:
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
