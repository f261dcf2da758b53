"""The problem that new data poses, and the factors that the fit holds fixed in it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl.conjugacy.block import Block
from ppl.conjugacy.choices import Choices
from ppl.conjugacy.kinds.settled import SettledBlock
from ppl.data.given import plates_of
from ppl.errors import DataError, listed
from ppl.factors.base import Array, Factor
from ppl.graph.model import Graph
from ppl.inference.problem import Problem
from ppl.inference.start.centres import centres
from ppl.inference.workspace import Workspace
from ppl.ir.nodes import Member, Moment, Ref
from ppl.results.beliefs.belief import Belief, Part
from ppl.results.beliefs.draws import padded


def observed_in(belief: Belief) -> list[str]:
    return [variable.name for variable in belief.graph.of_kind("observed") if variable.name in belief.dataset.values]


def explaining(belief: Belief) -> set[str]:
    """The variables that an observed one depends on."""
    return belief.graph.ancestry(parent for name in observed_in(belief) for parent in belief.graph[name].parents)


def fixed_in(block: Block) -> tuple[str, ...]:
    """Its points that have no conditional family, such as Params. How they are solved depends on the data's terms."""
    return () if isinstance(block, SettledBlock) else tuple(u.name for u in block.unknowns if u.is_point)


def pose(fitted: Problem, belief: Belief) -> Problem:
    choices = belief.remember(("choices", fitted.analysis), lambda: _choices(fitted, belief))
    return Problem(fitted.compiler, belief.dataset, choices)


def _choices(fitted: Problem, belief: Belief) -> Choices:
    """With the fit's blocks, except where one joins what is held to what is new: that one is taken apart."""
    graph, kept, groups = belief.graph, list[Block](), list[tuple[str, ...]]()
    unplaced = {name for name in graph.ancestry(observed_in(belief)) if graph[name].kind != "observed"}
    split = dict(fitted.analysis.choices.independent)
    for part in belief.parts:
        block = part.solvable
        is_intact = part.names == block.variables and {*part.covered} <= {*block.plates}
        if is_intact and unplaced >= {*block.variables} and not fixed_in(block):
            kept.append(block)
        else:
            names = [name for name in block.variables if name in unplaced]
            groups += _taken_apart(graph, part, names)
            for name in (name for name in names if name in part.names and not graph[name].first):
                split[name] = (*split.get(name, ()), *filter(part.covered.__contains__, plates_of(graph[name])))
        unplaced -= {*block.variables}
    # What made the fit split a block may be missing from the new data, so only a split that was asked for is kept.
    fresh = (block for block in fitted.analysis.blocks if not block.split or split.keys() & block.variables)
    kept += [block for block in fresh if unplaced >= {*block.variables} and not fixed_in(block)]
    return replace(fitted.analysis.choices, blocks=tuple(groups), independent=tuple(split.items()), kept=tuple(kept))


def _taken_apart(graph: Graph, part: Part, names: list[str]) -> list[tuple[str, ...]]:
    """Variables stay together if they have new members along the same plates. Each that has none stands alone."""
    groups = defaultdict[object, list[str]](list)
    for name in names:
        growing = frozenset(
            plate for plate in plates_of(graph[name]) if name not in part.names or plate in part.covered
        )
        groups[None if name in fixed_in(part.solvable) else growing or name].append(name)
    return list(map(tuple, groups.values()))


@dataclass(frozen=True)
class Hold:
    """The copies of a block that the fit has settled."""

    block: Block
    parts: tuple[Part, ...]
    blank: Factor
    means: Mapping[str, Array]

    @cached_property
    def points(self) -> Factor:
        """At the fit's means where it has any, and elsewhere at a start."""
        return self.blank.at(self.means)

    @property
    def mask(self) -> Array:
        masks = (part.mask(self.block.plates) for part in self.parts)
        return np.broadcast_to(sum(masks, np.zeros((), int)) > 0, self.blank.shape)

    @cached_property
    def is_whole(self) -> bool:
        return bool(self.parts) and bool(self.mask.all())

    def _source(self, part: Part) -> Factor:
        """A factor of another block cannot be read in this one's layout, so its means stand for it."""
        return part.factor if part.block == self.block else self.points

    def start(self) -> Factor:
        if not self.is_whole:
            return self.points
        last = self._source(self.parts[-1])
        return last if len(self.parts) == 1 else self.imposed(last)

    def once(self, key: Hashable, make: Callable[[], Array]) -> Array:
        """A function of the `start` alone. If that is a factor of the fit, the fit keeps the result for later calls."""
        is_kept = len(self.parts) == 1 and self.parts[0].block == self.block
        return self.parts[0].tables.once(key, make) if is_kept else make()

    def imposed(self, factor: Factor) -> Factor:
        arrays = dict(factor.arrays)
        for part in reversed(self.parts):
            mask, source = part.mask(self.block.plates), self._source(part)
            for key, array in arrays.items():
                inner = (1,) * (array.ndim - mask.ndim)
                arrays[key] = np.where(
                    mask.reshape(mask.shape + inner), padded(source.arrays[key], factor.shape), array
                )
        return factor.having(**arrays)


@dataclass(frozen=True)
class Held:
    """The environment of expressions in the data and in the moments of blocks that are held whole."""

    holds: Mapping[str, Hold]
    data: Workspace

    def size(self, plate: str) -> int:
        return self.data.size(plate)

    def array(self, leaf: Ref | Moment | Member) -> Any:
        return self.holds[leaf.block].start().expect(*leaf.what) if isinstance(leaf, Moment) else self.data.array(leaf)


def holds(problem: Problem, belief: Belief) -> dict[str, Hold]:
    """For every block, by its name. One that is wholly new has no parts."""
    values, found = known_means(problem, belief), {}
    for block in problem.analysis.blocks:
        parts = tuple(part for part in belief.parts if block.variables[0] in part.names)
        plates = {axis.plate for unknown in block.unknowns for axis in unknown.axes}
        if coupled := [plate for part in parts for plate in part.covered if plate in plates - {*block.plates}]:
            raise DataError(
                f"The data has new members of plate {coupled[0]!r}, but {listed(block.variables)} ties that plate's "
                "members together, so the old ones cannot be held fixed. Fit all the rows together."
            )
        found[block.name] = Hold(block, parts, block.prepare(problem.data), values)
    return found


def known_means(problem: Problem, belief: Belief) -> Mapping[str, Array]:
    """A value for each unknown: its mean in the fit, or its mode if it is discrete; for new members, a central one."""
    values = dict(centres(problem).of)
    for part in reversed(belief.parts):
        for name in (name for name in part.names if name in values):
            plates, is_selector = plates_of(belief.graph[name]), part.block.unknown(name).is_selector
            value = part.marginal(name).mode() if is_selector else part.tables["mean", name]
            values[name] = (
                np.where(part.mask(plates), padded(value, values[name].shape), values[name]) if part.covered else value
            )
    return values
