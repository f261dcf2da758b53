"""Stacks of small matrices on a tape, and the reverse-mode derivatives of their algebra (Giles, 2008; Murray, 2016)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ppl.inference.hamiltonian.tape import Pullback, Tape
from ppl.numerics.arrays import Array
from ppl.numerics.programs import Op, Vector

Shape = tuple[int, int, int]
# A matrix that takes fewer multiplications than this is quicker in the kernel than in BLAS.
FEWEST_FOR_BLAS = 5000


@dataclass(frozen=True)
class Matrices:
    """A node, read as an array of this shape: matrices x rows x columns."""

    tape: Tape
    node: Vector
    shape: Shape

    def like(self, node: Vector) -> Matrices:
        return replace(self, node=node)

    @property
    def _codes(self) -> Array:
        return np.arange(self.node.size).reshape(self.shape)

    @property
    def transposed(self) -> Matrices:
        count, rows, columns = self.shape
        return Matrices(self.tape, self.tape.gather(self.node, self._codes.swapaxes(1, 2)), (count, columns, rows))

    @property
    def diagonal(self) -> Vector:
        return self.tape.gather(self.node, np.einsum("...ii->...i", self._codes))

    @property
    def identity(self) -> Matrices:
        return self.like(self.tape.constant(np.broadcast_to(np.eye(self.shape[1]), self.shape)))

    def times(self, known: Array | float) -> Matrices:
        """Return the entry-wise product."""
        return self.like(self.tape.times(self.node, self.tape.constant(np.broadcast_to(known, self.shape))))

    def __add__(self, other: Matrices) -> Matrices:
        return self.like(self.tape.add(self.node, other.node))

    def __sub__(self, other: Matrices) -> Matrices:
        return self.like(self.tape.minus(self.node, other.node))

    def _record(self, op: Op, function: Callable[..., Array], pullback: Pullback, *others: Matrices) -> Matrices:
        """Small matrices are left to the kernel, and large ones to the `function` from NumPy."""
        (count, rows, inner), columns, operands = self.shape, (self, *others)[-1].shape[2], (self, *others)
        size, inputs = count * rows * columns, [each.node for each in operands]
        if rows * inner * columns < FEWEST_FOR_BLAS:
            node = self.tape.record(op, size, inputs, pullback, np.array([count, rows, inner, columns]))
        else:
            node = self.tape.call(_on_flat(function, size, *(each.shape for each in operands)), size, inputs, pullback)
        return Matrices(self.tape, node, (count, rows, columns))

    def __matmul__(self, other: Matrices) -> Matrices:
        def pullback(_: Vector, g: Vector, n: int) -> Vector:
            gradient = Matrices(self.tape, g, (*self.shape[:2], other.shape[2]))
            return (self.transposed @ gradient if n else gradient @ other.transposed).node

        return self._record(Op.MATRIX_PRODUCT, np.matmul, pullback, other)

    def cholesky(self) -> Matrices:
        """Return the lower triangular L with L L' equal to each of these symmetric matrices."""

        def pullback(root: Vector, g: Vector, _: int) -> Vector:
            lower, inverse = self.like(root), self.like(root).triangular_inverse()
            inner = (lower.transposed @ self.like(g)).times(np.tri(self.shape[1]) - np.eye(self.shape[1]) / 2)
            return (inverse.transposed @ (inner + inner.transposed).times(0.5) @ inverse).node

        return self._record(Op.CHOLESKY, np.linalg.cholesky, pullback)

    def triangular_inverse(self) -> Matrices:
        """Return the inverse of each of these lower triangular matrices."""

        def pullback(inverse: Vector, g: Vector, _: int) -> Vector:
            transposed = self.like(inverse).transposed
            return (transposed @ self.like(g) @ transposed).times(-1.0).node

        return self._record(Op.TRIANGULAR_INVERSE, _triangular_inverse, pullback)

    def inverse(self) -> Matrices:
        """Return the inverse of each of these positive definite matrices."""
        half = self.cholesky().triangular_inverse()

        def pullback(inverse: Vector, g: Vector, _: int) -> Vector:
            return (self.like(inverse) @ self.like(g) @ self.like(inverse)).times(-1.0).node

        return self.like(self.tape.shortcut((half.transposed @ half).node, self.node, pullback))

    def log_determinant(self) -> Vector:
        """Return the log determinant of each of these positive definite matrices."""
        tape, (count, width, _) = self.tape, self.shape

        def pullback(_: Vector, g: Vector, __: int) -> Vector:
            return tape.times(tape.gather(g, np.indices(self.shape)[0]), self.inverse().node)

        logs = tape.times(tape.constant(2.0), tape.apply("log", self.cholesky().diagonal))
        return tape.shortcut(tape.scatter(logs, np.arange(count).repeat(width), count), self.node, pullback)


def _triangular_inverse(matrices: Array) -> Array:
    from scipy.linalg.lapack import dtrtri

    return np.array([dtrtri(matrix, lower=1)[0] for matrix in matrices])


@cache
def _on_flat(function: Callable[..., Array], size: int, *shapes: Shape) -> Callable[..., Array]:
    """Return the function of flattened arrays. Where it fails it gives NaN, so that the move is rejected."""

    def flat(*arrays: Array) -> Array:
        try:
            return function(*map(np.ndarray.reshape, arrays, shapes)).ravel()
        except np.linalg.LinAlgError:
            return np.full(size, np.nan)

    return flat
