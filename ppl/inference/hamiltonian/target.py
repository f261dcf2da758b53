"""The density that a Hamiltonian move samples, as a program of its position.

    position z  ->  unconstrained coordinates  ->  values  ->  log joint

The log density of z is the log joint plus the log volumes of the two maps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from ppl.conjugacy.unknown import Unknown
from ppl.distributions import transforms
from ppl.distributions.constraints import ANGLE, SIMPLEX
from ppl.inference.hamiltonian.lowering import TapeWriter
from ppl.inference.hamiltonian.scope import MoveScope
from ppl.inference.hamiltonian.standardising import Unstandardised, standardiser_of
from ppl.inference.hamiltonian.tape import Pullback, Tape
from ppl.ir.bindings import Environment
from ppl.numerics.arrays import Array
from ppl.numerics.categories import categories
from ppl.numerics.programs import Op, TapeProgram, Vector


class Unconstrained:
    """A variable's unconstrained coordinates: those entries of `transforms.unconstrain` that a value needs."""

    def __init__(self, unknown: Unknown, start: Array) -> None:
        self.support, self.shape = unknown.support, np.shape(start)
        self._is_free, self._others = np.ones(self.shape, bool), np.zeros(self.shape)
        if self.support is SIMPLEX:
            # An entry that is 0 stays so, and the first of the others is the unit.
            is_open = start > 0
            self._is_unit = is_open & (is_open.cumsum(-1) == 1)
            self._is_free, self._others = is_open & ~self._is_unit, np.where(is_open, 0.0, transforms.LOWEST_LOG)
        elif self.support.rank == 2:
            # A symmetric matrix has a triangle of coordinates, and a correlation matrix none on its diagonal.
            has_diagonal = transforms.constrain(np.eye(self.shape[-1]), self.support)[0, 0] != 1
            self._is_free &= np.tri(self.shape[-1], k=0 if has_diagonal else -1, dtype=bool)
        self.size = int(self._is_free.sum())

    def of(self, value: Array) -> Array:
        free = np.asarray(transforms.unconstrain(np.asarray(value, float), self.support))
        if self.support is SIMPLEX:
            free = free - (free * self._is_unit).sum(-1, keepdims=True)
        return free[self._is_free]

    def constrained(self, tape: Tape, free: Vector) -> tuple[Vector, Vector]:
        """Return the value, and the log volume. The usual maps run in the kernel, and the others in Python."""
        support, low, high = self.support, self.support.low, self.support.high
        if support is ANGLE:
            return tape.call(_wrapped, free.size, [free], lambda _, g, __: g), tape.constant(0.0)
        if support.rank == 2 or support is SIMPLEX or support.increasing:
            return self._in_python(tape, free)
        if support.is_unbounded:
            return free, tape.constant(0.0)
        if np.isfinite(high - low):
            value = tape.times(tape.constant(high - low), tape.apply("sigmoid", free))
            logs = tape.minus(tape.times(tape.constant(2.0), tape.apply("log_sigmoid", free)), free)
            return tape.add(tape.constant(low), value), tape.sum(logs)
        edge, sign = (tape.constant(each) for each in ((low, 1.0) if np.isfinite(low) else (high, -1.0)))
        logs = tape.times(sign, free)
        return tape.add(edge, tape.times(sign, tape.apply("exp", logs))), tape.sum(logs)

    def _in_python(self, tape: Tape, free: Vector) -> tuple[Vector, Vector]:
        support, shape, is_free = self.support, self.shape, self._is_free

        def call(
            function: Callable[..., Array], size: int, *others: Vector, pullback: Pullback | None = None
        ) -> Vector:
            def flat(entries: Array, *arrays: Array) -> Array:
                whole = self._others.copy()
                whole[is_free] = entries
                return function(whole, *(array.reshape(shape) for array in arrays)).ravel()

            return tape.call(flat, size, [free, *others], pullback)

        def through_value(_: Vector, g: Vector, __: int) -> Vector:
            return call(lambda x, slope: transforms.pulled_to_free(x, slope, support)[is_free], self.size, g)

        def through_volume(_: Vector, g: Vector, n: int) -> Vector | None:
            """The slope in the coordinates is the whole of it."""
            slope = call(lambda x: transforms.log_jacobian_slope(x, support)[is_free], self.size)
            return None if n else tape.times(g, slope)

        value = call(lambda x: transforms.constrain(x, support), is_free.size, pullback=through_value)
        return value, call(lambda x, v: transforms.log_jacobian(x, v, support).sum(), 1, value, pullback=through_volume)


def _wrapped(angles: Array) -> Array:
    return (angles + np.pi) % (2 * np.pi) - np.pi


@dataclass(frozen=True)
class Records:
    """What a chain notes at each of some draws. Each array is draws x entries."""

    columns: Mapping[object, slice]
    table: Array

    def __getitem__(self, key: object) -> Array:
        return self.table[..., self.columns[key]]


class Target:
    """A target has the `program` of the log density and its gradient, and the `inverse` that finds a position."""

    def __init__(self, scope: MoveScope, data: Environment, start: Mapping[str, Array]) -> None:
        self.scope, self.data = scope, data
        self.coordinates = {unknown.name: Unconstrained(unknown, start[unknown.name]) for unknown in scope.moving}
        self.standardisers = {u.name: own for u in scope.moving if (own := standardiser_of(u, scope, data))}
        self.inputs = {name: Vector(Op.INPUT, own.size) for name, own in self.coordinates.items()}
        """The position, variable by variable. To the `inverse`, they are the unconstrained coordinates."""
        self.size = sum(node.size for node in self.inputs.values())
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

        watched: dict[object, list[Vector]] = {("value", name): [node] for name, (node, _) in writer.values.items()}
        watched |= {"log joint": [log_joint], "log density": [density]}
        watched |= {"position": position, "gradient": list(map(slope, position))}
        for name, own in placed.items():
            watched |= {("free", name): [own.free], ("slope", name): [tape.add(slope(own.offset), own.prior_pull)]}
        for selector in () if self.scope.held else self.scope.summed:
            watched["logits", selector.name] = [writer.vector(*self.scope.logits(selector))]
        outputs = [node for nodes in watched.values() for node in nodes]
        self.given = writer.given
        self.program = TapeProgram(position, [*self.first_settings, *self.given], outputs)
        self.density, self.gradient = self.program.places[density].start, self.program.addresses(watched["gradient"])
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
        return {name: records["value", name].reshape(lead + own.shape) for name, own in self.coordinates.items()}

    def selectors(self, records: Records, rng: np.random.Generator) -> dict[str, Array]:
        """Draw the selectors that were summed out, given each of one chain's draws of all the rest."""
        shapes = {u.name: [self.data.size(axis.plate) for axis in u.axes] for u in self.scope.summed}
        ends = np.cumsum([math.prod(shape) for shape in shapes.values()], dtype=int)
        # One row of levels for each draw, so that it does not matter how many are drawn at a time.
        levels, drawn = np.split(rng.random((len(records.table), ends.max(initial=0))), ends, 1), {}
        for (name, shape), own in zip(shapes.items(), levels, strict=False):
            chances = softmax(records["logits", name].reshape(*own.shape, -1), -1)
            drawn[name] = categories(chances, own).reshape(-1, *shape)
        return drawn
