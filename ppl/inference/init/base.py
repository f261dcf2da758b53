"""What the rules of a start share, and what each may do."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ppl.blocks.base.block import Block
from ppl.blocks.base.factor import Factor
from ppl.codegen.runtime.updates import Update, coordinate_update
from ppl.conjugacy.unknown import Unknown
from ppl.data.bind import bind_value
from ppl.errors import ModelError
from ppl.inference.cavi import FRESH_STEPS
from ppl.inference.damping import Damper
from ppl.inference.init.centres import centres
from ppl.inference.init.certain import certain_states
from ppl.inference.problem import Factors, Problem
from ppl.numerics.arrays import Array

JITTER = 0.1


class InitContext:
    """What holds for every start of one fit."""

    def __init__(self, problem: Problem, init: object, seed: int) -> None:
        self.problem, self.seed = problem, seed
        self.blocks, self.values = problem.analysis.blocks, centres(problem)
        self.unknowns = list(problem.analysis.joint.unknowns.values())
        self.blanks = {block.name: block.prepare(problem.data) for block in self.blocks}
        self.given, self.certain = self._given(init), certain_states(problem)
        self.held = frozenset(self.certain)
        self.tied = [unknown for unknown in self.unknowns if unknown.is_selector and self._is_tied(unknown)]
        """The selectors whose states nothing would tell apart unless the start favoured some."""

    def _given(self, init: object) -> dict[str, Array]:
        if not isinstance(init, Mapping):
            raise ModelError(f"`init=` takes a mapping from names to values, or a Fit, but got {type(init).__name__}.")
        graph = self.problem.graph
        values = {**{param.name: param.value for param in graph.of_kind("param") if param.value is not None}, **init}
        given = {name: bind_value(graph, name, value, self.problem.dataset) for name, value in values.items()}
        return {name: value for name, value in given.items() if name in self.values.of}

    def _is_tied(self, selector: Unknown) -> bool:
        if selector.name in self.given.keys() | self.held or any(u.name in self.given for u in self.picked(selector)):
            return False
        return bool(self.neighbours(selector) or self.block_of(selector).split)

    def block_of(self, unknown: Unknown) -> Block:
        return self.problem.analysis.expectation.block_of[unknown.name]

    def neighbours(self, unknown: Unknown) -> list[Unknown]:
        coupled = (other for other in self.blocks if self.problem.analysis.coupled(self.block_of(unknown), other))
        return [each for other in coupled for each in other.unknowns]

    def picked(self, selector: Unknown) -> list[Unknown]:
        return [unknown for unknown in self.neighbours(selector) if picks(selector, unknown)]

    def points(self, values: Mapping[str, Array]) -> dict[str, Factor]:
        transient = self.problem.plan.transient
        return {name: blank if name in transient else blank.at(values) for name, blank in self.blanks.items()}

    def unbiased(self) -> dict[str, Factor]:
        """The blocks that alternate with a selector inside each tile, with no state favoured."""
        local = (block for step in self.problem.plan.steps if step.alternates for block in step.local)
        free = (block for block in local if not block.anchored and block.name not in self.held)
        return {block.name: self.blanks[block.name].at(self.values.of) for block in free}

    def swept(
        self,
        q: Factors,
        held: frozenset[str] = frozenset(),
        update: Update = coordinate_update,
        local_steps: int = FRESH_STEPS,
    ) -> dict[str, Factor]:
        return dict(Damper(self.problem, held, update).first_sweep(q, local_steps)[0])


def picks(selector: Unknown, unknown: Unknown) -> bool:
    return selector.states is None or any(axis.plate == selector.states for axis in unknown.batch_axes)


@dataclass
class Candidate:
    """One start in the making."""

    rng: np.random.Generator
    attempt: int = 0
    is_alone: bool = True
    """Whether no other start will race it."""
    jitter: float = JITTER
    seeds: dict[str, Array] = field(default_factory=dict)
    """States for these selectors to start from, in place of a clustering."""
    values: dict[str, Array] = field(default_factory=dict)
    favoured: set[str] = field(default_factory=set)
    """The unknowns that a rule has moved off centre, or seeded, to break a tie."""
    waiting: set[str] = field(default_factory=set)
    """The blocks that stay at their first values while the rest forms."""
    q: dict[str, Factor] = field(default_factory=dict)

    def take(self, swept: Factors) -> None:
        self.q |= {name: factor for name, factor in swept.items() if name not in self.waiting}


class Rule:
    """First each rule places unknowns at values. Then each in turn may sweep from them."""

    racers = 1
    """How many different starts it has that are worth racing."""

    def __init__(self, context: InitContext) -> None:
        self.context, self.problem = context, context.problem

    def place(self, candidate: Candidate) -> None:
        """Change `candidate.values`."""

    def form(self, candidate: Candidate) -> None:
        """Change `candidate.q`."""
