"""The problem that new data poses, and the factors that the fit holds fixed in it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ppl.conjugacy.block import Block
from ppl.conjugacy.choices import Choices
from ppl.data.given import plates_of
from ppl.errors import DataError, listed
from ppl.factors.base import Array, Factor
from ppl.graph.model import Graph
from ppl.inference.problem import Problem
from ppl.inference.start.centres import centres
from ppl.results.belief import Belief, Part
from ppl.results.draws import padded


def ancestry(graph: Graph, names: Iterable[str]) -> set[str]:
    """These variables and all that they depend on."""
    found = set(names)
    for variable in reversed(graph.variables.values()):
        found |= variable.parents if variable.name in found else set()
    return found


def observed_in(belief: Belief) -> list[str]:
    return [variable.name for variable in belief.graph.of_kind("observed") if variable.name in belief.dataset.values]


def pose(fitted: Problem, belief: Belief) -> Problem:
    """With the fit's blocks, except where one joins what is held to what is new: that one is taken apart."""
    graph, needed = belief.graph, ancestry(belief.graph, observed_in(belief))
    held = {name for part in belief.parts for name in part.names}
    kept, groups, placed = list[Block](), list[tuple[str, ...]](), set[str]()
    candidates = [(part.block, part) for part in belief.parts] + [(block, None) for block in fitted.analysis.blocks]
    for block, part in candidates:
        names = [name for name in block.variables if name in needed - placed and graph[name].kind != "observed"]
        points = tuple(name for name in names if block.unknown(name).is_point)
        is_whole = len(names) == len(block.variables) and not points
        if is_whole and (
            part.names == block.variables and {*part.covered} <= {*block.plates} if part else held.isdisjoint(names)
        ):
            kept.append(block)
        elif part:
            growing = [
                n
                for n in names
                if n not in points and (n not in part.names or part.covered.keys() & plates_of(graph[n]))
            ]
            groups += [points, *((name,) for name in names if name not in (*points, *growing))]
            by_plates = {
                name: frozenset(plates_of(graph[name]))
                - {p for p in plates_of(graph[name]) if name in part.names and p not in part.covered}
                for name in growing
            }
            groups += [
                tuple(name for name in growing if by_plates[name] == plates)
                for plates in dict.fromkeys(by_plates.values())
            ]
        else:
            continue
        placed.update(names)
    return Problem(fitted.compiler, belief.dataset, Choices(tuple(filter(None, groups)), kept=tuple(kept)))


@dataclass(frozen=True)
class Hold:
    """The copies of a block that the fit has settled."""

    block: Block
    parts: tuple[Part, ...]
    points: Factor
    """At the fit's means where it has any, and elsewhere at a start."""

    @property
    def mask(self) -> Array:
        masks = (part.mask(self.block.plates) for part in self.parts)
        return np.broadcast_to(sum(masks, np.zeros((), int)) > 0, self.points.shape)

    @property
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


def holds(problem: Problem, belief: Belief) -> dict[str, Hold]:
    """For every block, by its name. One that is wholly new has no parts."""
    values, found = known_means(problem, belief), {}
    for block in problem.analysis.blocks:
        parts = tuple(part for part in belief.parts if block.variables[0] in part.names)
        plates = {axis.plate for unknown in block.unknowns for axis in unknown.axes}
        if coupled := [plate for part in parts for plate in part.covered if plate in plates - {*block.plates}]:
            raise DataError(
                f"The data has new members of plate {coupled[0]!r}, but {listed(block.variables)} ties that plate's "
                "members together, so the old ones cannot be held fixed. Use fit.update, which moves them too."
            )
        found[block.name] = Hold(block, parts, block.prepare(problem.data).at(values))
    return found


def known_means(problem: Problem, belief: Belief) -> Mapping[str, Array]:
    """A value for each unknown: its mean in the fit, or its mode if it is discrete; for new members, a central one."""
    values = dict(centres(problem).of)
    for part in reversed(belief.parts):
        for name in (name for name in part.names if name in values):
            marginal, plates = part.marginal(name), plates_of(belief.graph[name])
            value = marginal.mode() if part.block.unknown(name).is_selector else marginal.mean()
            values[name] = (
                np.where(part.mask(plates), padded(value, values[name].shape), values[name]) if part.covered else value
            )
    return values
