"""The density that a Hamiltonian move samples, as a program of its position.

    position z  ->  unconstrained coordinates  ->  values  ->  log joint

The log density of z is the log joint plus the log volumes of the two maps.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from scipy.special import softmax

from ppl.inference.hamiltonian.constraining import Unconstrained
from ppl.inference.hamiltonian.lowering import TapeWriter
from ppl.inference.hamiltonian.scope import MoveScope
from ppl.inference.hamiltonian.standardising import Unstandardised, standardiser_of
from ppl.inference.hamiltonian.tape import Tape
from ppl.ir.bindings import Environment
from ppl.numerics.arrays import Array
from ppl.numerics.categories import categories
from ppl.numerics.programs import Op, TapeProgram, Vector


class Watched(Enum):
    """What a chain notes at a draw. The last four are noted for each variable, under the key (what, name)."""

    POSITION = auto()
    LOG_DENSITY = auto()
    """The log density of the position."""
    GRADIENT = auto()
    LOG_JOINT = auto()
    VALUE = auto()
    FREE = auto()
    """A standardised variable's unconstrained coordinates."""
    SLOPE = auto()
    """The slope in those coordinates, to which its standardiser is fitted."""
    LOGITS = auto()
    """The logits of a selector that is summed out."""


@dataclass(frozen=True)
class Records:
    """What a chain notes at each of some draws. Each array is draws x entries."""

    columns: Mapping[object, slice]
    table: Array

    def __getitem__(self, key: object) -> Array:
        return self.table[..., self.columns[key]]


class Target:
    """A target has the `program` of the log density and its gradient, and the `inverse` that finds a position."""

    def __init__(self, scope: MoveScope, data: Environment) -> None:
        self.scope, self.data = scope, data
        self.coordinates = {unknown.name: Unconstrained(unknown, data) for unknown in scope.moving}
        self.standardisers = {u.name: own for u in scope.moving if (own := standardiser_of(u, scope, data))}
        self.inputs = {name: Vector(Op.INPUT, own.size) for name, own in self.coordinates.items()}
        """The position, variable by variable. To the `inverse`, they are the unconstrained coordinates."""
        self.size = sum(node.size for node in self.inputs.values())
        self.is_log = np.repeat([not u.is_real for u in scope.moving], [node.size for node in self.inputs.values()])
        self.first_settings = {k: v for own in self.standardisers.values() for k, v in own.first_settings.items()}
        self._compile_density()
        self._compile_inverse()

    def _compile_density(self) -> None:
        writer = TapeWriter(tape := Tape(), self.data, self.scope.held)
        volumes, placed = [], dict[str, Unstandardised]()
        for name, free in self.inputs.items():
            if name in self.standardisers:
                placed[name] = self.standardisers[name].placed(free, writer)
                free = placed[name].free
                volumes.append(placed[name].log_volume)
            value, volume = self.coordinates[name].constrained(tape, free)
            writer.values[name] = value, self.coordinates[name].shape
            volumes.append(volume)
        priors = {name: own.log_prior for name, own in placed.items() if own.log_prior}
        log_joint = tape.add(writer.vector(self.scope.log_density(priors)), *priors.values())
        density, position = tape.add(log_joint, *volumes), list(self.inputs.values())
        slopes = tape.gradients(density, position)

        def slope(node: Vector) -> Vector:
            return tape.add(tape.constant(np.zeros(node.size)), *([slopes[node]] if node in slopes else []))

        watched: dict[object, list[Vector]] = {
            (Watched.VALUE, name): [node] for name, (node, _) in writer.values.items()
        }
        watched |= {Watched.LOG_JOINT: [log_joint], Watched.LOG_DENSITY: [density]}
        watched |= {Watched.POSITION: position, Watched.GRADIENT: list(map(slope, position))}
        for name, own in placed.items():
            watched |= {
                (Watched.FREE, name): [own.free],
                (Watched.SLOPE, name): [tape.add(slope(own.offset), own.prior_pull)],
            }
        for selector in () if self.scope.held else self.scope.summed:
            watched[Watched.LOGITS, selector.name] = [writer.vector(*self.scope.logits(selector))]
        outputs = [node for nodes in watched.values() for node in nodes]
        self.given = writer.given
        self.program = TapeProgram(position, [*self.first_settings, *self.given], outputs)
        self.density, self.gradient = (
            self.program.places[density].start,
            self.program.addresses(watched[Watched.GRADIENT]),
        )
        self.watched = self.program.addresses(outputs)
        ends = np.cumsum([0, *(sum(node.size for node in nodes) for nodes in watched.values())])
        self.columns = dict(zip(watched, map(slice, ends[:-1], ends[1:]), strict=True))

    def _compile_inverse(self) -> None:
        writer, self.scores = TapeWriter(tape := Tape(), self.data, self.scope.held), list[Vector]()
        for name, free in self.inputs.items():
            self.scores.append(self.standardisers[name].scores(free, writer) if name in self.standardisers else free)
            writer.values[name] = self.coordinates[name].constrained(tape, free)[0], self.coordinates[name].shape
        self.given_to_inverse = writer.given
        self.inverse = TapeProgram(list(self.inputs.values()), [*self.first_settings, *writer.given], self.scores)

    def values(self, records: Records) -> dict[str, Array]:
        """Return the draws of each variable that moves, draws first."""
        lead = records.table.shape[:-1]
        return {name: records[Watched.VALUE, name].reshape(lead + own.shape) for name, own in self.coordinates.items()}

    def selectors(self, records: Records, rng: np.random.Generator) -> dict[str, Array]:
        """Draw the selectors that were summed out, given each of one chain's draws of all the rest."""
        shapes = {u.name: [self.data.size(axis.plate) for axis in u.axes] for u in self.scope.summed}
        ends = np.cumsum([math.prod(shape) for shape in shapes.values()], dtype=int)
        # One row of levels for each draw, so that it does not matter how many are drawn at a time.
        levels, drawn = np.split(rng.random((len(records.table), ends.max(initial=0))), ends, 1), {}
        for (name, shape), own in zip(shapes.items(), levels, strict=False):
            chances = softmax(records[Watched.LOGITS, name].reshape(*own.shape, -1), -1)
            drawn[name] = categories(chances, own).reshape(-1, *shape)
        return drawn
