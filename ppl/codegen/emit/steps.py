"""Writing a plan's steps as functions: the sums that each block needs, its solve, and the ELBO."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import replace

from ppl.blocks.base.block import Block
from ppl.codegen.emit.passes import Part, PassWriter
from ppl.codegen.emit.program import Line, Program, StepFunction, Value
from ppl.codegen.lower.expressions import Lowering
from ppl.codegen.lower.reader import TILE
from ppl.codegen.plan.sweep import Plan, Step
from ppl.codegen.plan.tiling import Tiling, lies_in_tiles
from ppl.graph.model import Graph
from ppl.ir.statistics import Statistic


class StepWriter:
    """A `StepWriter` turns each step of a plan into the lines of one function."""

    def __init__(self, plan: Plan, graph: Graph, comments: Mapping[str, str]) -> None:
        self.plan, self.comments, self.program = plan, comments, Program()
        self.lower = Lowering(self.program, plan, graph, self._solved_in_tile)
        self.passes = PassWriter(self.lower)

    def write(self, position: int) -> list[Line]:
        """Write the step at this position in the plan. The steps must be written in order."""
        step = self.plan.steps[position]
        function = self.program.function = StepFunction([Line("q = dict(q)")])
        if step.tiling:
            self._solve_in_tiles(step, step.tiling)
            self._take_later_sums(position, step.tiling)
        wanted = [(block, key) for block in step.shared for key in self.plan.naturals[block.name]]
        sums = [(self.plan.naturals[block.name][key], block.axes(key)) for block, key in wanted]
        sums += [(list(self.plan.elbo), ())] if step.scores == "before" else []
        totals, known = self.passes.totals(sums, bool(step.local)), list[Part]()
        if step.scores == "before":
            function.body.append(Line(f"score = Score(float({self.passes.finish(totals.pop(), 'elbo')}), dict(q))"))
        parts_of = defaultdict[str, dict[Statistic, list[Part]]](dict)
        for (block, key), parts in zip(wanted, totals, strict=True):
            parts_of[block.name][key] = parts
        # Blocks that a factored softmax ties together all move from the same factors.
        early = {name: self._finished(own) for name, own in parts_of.items() if _reads(own, parts_of.keys() - {name})}
        for block in step.shared:
            function.body += self._comment(block)
            natural, factor = early.get(block.name) or self._finished(parts_of[block.name]), f"q[{block.name!r}]"
            function.body.append(Line(f"{factor} = {self._update(block, factor, natural)}"))
            self.program.forget(block.name)
            known += [(step.through_naturals[block.name, key], [natural[key]]) for key in natural if step.reuses(block)]
        if step.scores == "after":
            (parts,) = self.passes.totals([(step.rest_of(self.plan.elbo), ())], False)
            function.body.append(Line(f"score = Score(float({self.passes.finish(parts + known, 'elbo')}), q)"))
        return [*function.body, Line("return q, score" if step.scores else "return q")]

    def _finished(self, parts: Mapping[Statistic, list[Part]]) -> dict[Statistic, Value]:
        return {key: self.passes.finish(own) for key, own in parts.items()}

    def _take_later_sums(self, position: int, tiling: Tiling) -> None:
        """Let the pass that solves the local blocks take the sums over their rows that later steps need."""
        local, changing = {block.name for block in self.plan.steps[position].local}, set(self.plan.transient)
        for step in self.plan.steps[position:]:
            changing |= {block.name for block in step.local} - local
            terms = [term for block in step.shared for each in self.plan.naturals[block.name].values() for term in each]
            for term in (*terms, *(self.plan.elbo if step.scores == "before" else ())):
                if lies_in_tiles(term, tiling, local) and term not in self.plan.transient_terms:
                    self.passes.take_early(term, tiling, changing)
            changing |= {block.name for block in step.shared}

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

    def _part_of(self, block: Block, tiling: Tiling) -> str:
        plate = next(plate for plate in tiling.plates if plate in block.plates)
        return f"q[{block.name!r}].take({plate!r}, tile.rows({plate!r}))"

    def _solved_in_tile(self, name: str) -> Value | None:
        """Give the tile's own factor for a block, if it has one. A transient block is solved when it is first read."""
        tile = self.program.current
        if tile is None or name in tile.factors or name not in self.plan.transient:
            return tile.factors.get(name) if tile else None
        if name not in tile.known:
            block, lines = self.plan.blocks[name], tile.loop if tile.looped else tile.body
            lines += self._comment(block)
            naturals, is_softmax = self.plan.naturals[name], block.is_enumerated and len(block.variables) == 1
            natural = {
                key: self.passes.in_tile(terms, tile.tiling, block.axes(key)[-1] if is_softmax else None)
                for key, terms in naturals.items()
            }
            code = self._update(block, self._part_of(block, tile.tiling), natural, "tile")
            own = replace(TILE, reads=frozenset([name]))
            tile.known[name] = self.program.assign(f"q {name}", code, (), own, *natural.values())
        return tile.known[name]

    def _solve_in_tiles(self, step: Step, tiling: Tiling) -> None:
        with self.passes.inside(tiling) as tile:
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
                natural = {
                    key: self.passes.in_tile(terms, tiling) for key, terms in self.plan.naturals[block.name].items()
                }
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


def _reads(parts: Mapping[Statistic, list[Part]], blocks: Set[str]) -> bool:
    """Say whether what is left to do of a natural parameter reads any of these blocks."""
    return any(term.expr.blocks & blocks for own in parts.values() for term, _ in own)
