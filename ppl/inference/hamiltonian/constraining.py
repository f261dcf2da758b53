"""The maps of `ppl.distributions.transforms` from unconstrained coordinates, recorded on a tape."""

from __future__ import annotations

import math

import numpy as np

from ppl.conjugacy.unknown import Unknown
from ppl.distributions.constraints import ANGLE, CORRELATION, SIMPLEX, Constraint
from ppl.distributions.transforms import LOWEST_LOG, FreeEntries, on_interval, wrapped
from ppl.inference.hamiltonian.matrices import Matrices
from ppl.inference.hamiltonian.tape import Tape
from ppl.ir.bindings import Environment
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import ONE, Ref
from ppl.numerics.programs import Vector

_FREE = Ref("free")
Mapped = tuple[Vector, Vector]
"""A value, and the log of the volume that the map gives to a unit of the coordinates, up to a constant."""


class Unconstrained(FreeEntries):
    """A variable's unconstrained coordinates. An entry of a simplex that the prior holds at 0 stays so."""

    def __init__(self, unknown: Unknown, data: Environment) -> None:
        allowed = unknown.prior.allowed if unknown.prior and unknown.support is SIMPLEX else ONE
        self._allowed = evaluate(allowed, unknown.axes, data) > 0
        super().__init__(self._allowed.shape, unknown.support, self._allowed, to_first=True)

    def constrained(self, tape: Tape, free: Vector) -> Mapped:
        """Record the variable's value at these coordinates, with the log Jacobian."""
        support = self.support
        whole = tape.scatter(free, np.flatnonzero(self.mask), self.mask.size)
        if support is ANGLE:
            return tape.call(wrapped, free.size, [free], lambda _, g, __: g), tape.constant(0.0)
        if support.rank == 2:
            stack = Matrices(tape, whole, (math.prod(self.shape[:-2]), self.shape[-1], self.shape[-1]))
            root, volume = (_root_of_correlation if support is CORRELATION else _root_of_covariance)(stack)
            return (stack.like(root) @ stack.like(root).transposed).node, volume
        if support is SIMPLEX:
            logs = tape.add(whole, tape.constant(np.where(self._allowed, 0.0, LOWEST_LOG)))
            rows = np.arange(whole.size) // self.shape[-1]
            logs = tape.minus(logs, tape.gather(tape.log_sum_exp(logs, whole.size // self.shape[-1]), rows))
            return tape.apply("exp", logs), tape.dot(logs, tape.constant(self._allowed))
        if not support.increasing:
            return _on_interval(tape, free, support)
        places = np.arange(free.size)
        follows = tape.constant(is_later := places % self.shape[-1] > 0)
        gaps = tape.add(tape.times(follows, tape.apply("exp", free)), tape.times(tape.constant(~is_later), free))
        line = tape.recurrence(gaps, follows, places - is_later)
        value, volume = _on_interval(tape, line, support)
        return value, tape.add(volume, tape.dot(free, follows))


def _on_interval(tape: Tape, free: Vector, support: Constraint) -> Mapped:
    value, logs = (tape.formula(each, {_FREE: free}) for each in on_interval(_FREE, support))
    return value, tape.sum(logs)


def _root_of_covariance(free: Matrices) -> Mapped:
    """The matrix is L D L', and its coordinates are L with the logs of D on the diagonal."""
    tape, (count, width, _) = free.tape, free.shape
    scales = tape.apply("exp", tape.times(tape.constant(0.5), free.diagonal))
    by_column = tape.gather(scales, np.arange(count * width).reshape(count, 1, width).repeat(width, 1))
    root = tape.times((free.times(np.tri(width, k=-1)) + free.identity).node, by_column)
    return root, tape.dot(free.diagonal, tape.constant(np.tile(np.arange(width, 0, -1), count)))


def _root_of_correlation(free: Matrices) -> Mapped:
    """Each row of the root is the sinh of its coordinates and then 1, scaled to length 1."""
    tape, (count, width, _) = free.tape, free.shape
    half, rows = tape.constant(0.5), np.arange(free.node.size) // width
    up, down = (tape.times(half, tape.apply("exp", each.node)) for each in (free, free.times(-1.0)))
    raw = tape.add(tape.minus(up, down), free.identity.node)
    diagonal = tape.power(tape.scatter(tape.times(raw, raw), rows, count * width), -0.5)
    of_sinh, of_scaling = (tape.sum(tape.apply("log", each)) for each in (tape.add(up, down), diagonal))
    volume = tape.add(of_sinh, tape.times(tape.constant(width + 1), of_scaling))
    return tape.times(raw, tape.gather(diagonal, rows)), volume
