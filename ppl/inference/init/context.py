"""What every start of one fit has in common: the prior's centres, the values that are given, and the ties to break."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np

from ppl.blocks.base.block import Block
from ppl.blocks.base.factor import Factor
from ppl.conjugacy.unknown import Unknown
from ppl.data.bind import bind_value
from ppl.errors import ModelError
from ppl.inference.init.centres import centres
from ppl.inference.init.certain import certain_states
from ppl.inference.init.components import ComponentPlate, components_of
from ppl.inference.init.scales import Scales
from ppl.inference.problem import Problem
from ppl.numerics.arrays import Array


class InitContext:
    """A problem, with what its starts need to know about it."""

    def __init__(self, problem: Problem, init: object = None, blanks: Mapping[str, Factor] | None = None) -> None:
        self.problem, self.blocks, self.values = problem, problem.analysis.blocks, centres(problem)
        self.unknowns = problem.analysis.joint.unknowns
        self.blanks = dict(blanks or {block.name: block.prepare(problem.data) for block in self.blocks})
        """A factor with no values yet for each block."""
        self.certain = certain_states(problem)
        self.held = frozenset(self.certain)
        """The blocks that no sweep could change."""
        self.given = given_values(problem, {} if init is None else init)
        chosen = self.given.keys() & (init if isinstance(init, Mapping) else ())
        self.components = [each for each in all_components(problem) if self._is_tied(each, chosen)]
        """The plates of components that neither the given values nor a certain selector tell apart."""
        on_plates = {selector.name for each in self.components for selector in each.selectors}
        self.tied = [u for u in self.unknowns.values() if u.name in on_plates or self._is_tied_switch(u)]
        """The selectors whose states the start must tell apart."""

    def _is_tied(self, components: ComponentPlate, chosen: set[str]) -> bool:
        """One value for all components, as in `Param("mu", 0.0)`, leaves them tied unless `init=` chose every one."""
        if chosen and components.parameters and chosen.issuperset(components.parameters):
            return False
        selectors = {selector.name for selector in components.selectors}
        if self.values.size(components.plate) < 2 or selectors & (self.given.keys() | self.held):
            return False
        told = (name for name in (*components.parameters, *components.shares) if name in self.given)
        if any(differs_along(self.given[name], components.positions[name]) for name in told):
            return False
        return not selectors or any(map(self._has_neighbours, components.selectors))

    def _is_tied_switch(self, unknown: Unknown) -> bool:
        """A Bernoulli's two states lie on no plate, so any value that is given beside it tells them apart."""
        if not unknown.is_selector or unknown.states or not self._has_neighbours(unknown):
            return False
        beside = {name for block in self.neighbours(unknown) for name in block.variables}
        return (self.given.keys() | self.held).isdisjoint(beside | {unknown.name})

    def _has_neighbours(self, selector: Unknown) -> bool:
        return bool(self.neighbours(selector) or self.block_of(selector.name).split)

    def block_of(self, name: str) -> Block:
        return self.problem.analysis.expectation.block_of[name]

    def neighbours(self, unknown: Unknown) -> list[Block]:
        """List the blocks that share a term with an unknown's block."""
        return [other for other in self.blocks if self.problem.analysis.coupled(self.block_of(unknown.name), other)]

    def blocks_of(self, names: Collection[str]) -> frozenset[str]:
        """Name the blocks that hold these variables."""
        return frozenset(self.block_of(name).name for name in names)

    def points(self, values: Mapping[str, Array]) -> dict[str, Factor]:
        """Return factors with all their mass at these values. Transient blocks stay blank."""
        transient = self.problem.plan.transient
        return {name: blank if name in transient else blank.at(values) for name, blank in self.blanks.items()}

    @cached_property
    def fresh(self) -> dict[str, Factor]:
        """The blocks that alternate with a selector inside each tile, at values that favour no state.

        A group's own parameters of the states are not among them: put back at their centres, the states would be alike.
        """
        local = (block for step in self.problem.plan.steps if step.alternates for block in step.local)
        free = (block for block in local if not block.anchored and block.name not in self.held)
        forgetful = (block for block in free if not any(map(self._describes_states, block.unknowns)))
        return {block.name: self.blanks[block.name].at(self.values.of) for block in forgetful}

    def _describes_states(self, unknown: Unknown) -> bool:
        """Say whether many members of a selector share an unknown, and a child of theirs reads it beside them."""
        selectors = {z.name for z in self.unknowns.values() if z.is_selector and not {*z.axes} <= {*unknown.axes}}
        terms = self.problem.analysis.joint.terms
        read = (term.names - {child} for child in terms for term in terms[child])
        return any(unknown.name in names and names & selectors for names in read)

    @cached_property
    def scales(self) -> Scales:
        return Scales(self.values)


def given_values(problem: Problem, init: object) -> dict[str, Array]:
    """The starting values of unknowns, from `init=` and from the declarations of Params."""
    if not isinstance(init, Mapping):
        raise ModelError(f"`init=` takes a mapping from names to values, or a Fit, but got {type(init).__name__}.")
    graph = problem.graph
    values = {**{param.name: param.value for param in graph.of_kind("param") if param.value is not None}, **init}
    given = {name: bind_value(graph, name, value, problem.dataset) for name, value in values.items()}
    return {name: value for name, value in given.items() if name in problem.analysis.joint.unknowns}


def all_components(problem: Problem) -> list[ComponentPlate]:
    return problem.compiler.once((problem.analysis, ComponentPlate), lambda: components_of(problem.analysis.joint))


def differs_along(array: Array, axes: tuple[int, ...]) -> bool:
    """Say whether an array's entries are not all the same along some of these axes."""
    return any(bool(np.ptp(np.asarray(array, float), axis).any()) for axis in axes if np.size(array))
