"""Log determinants and inverses. A matrix is an expression with two axes, for its rows and its columns."""

from dataclasses import dataclass

from ppl.ir.nodes import Axis, Binder, Delta, Expr, Size, factors_of, log, mul, total


@dataclass(frozen=True, eq=False, repr=False)
class LogDet(Binder):
    """The log determinant of the matrix whose rows and columns are the bound axes."""

    def rebuild(self, children: tuple[Expr, ...]) -> Expr:
        return logdet(children[0], *self.bound)


@dataclass(frozen=True, eq=False, repr=False)
class Inverse(Binder):
    """Entry `at` of the inverse of the matrix whose rows and columns are the bound axes."""


def _split_matrix(matrix: Expr, row: Axis, column: Axis) -> tuple[Expr, Expr | None, Expr]:
    """A matrix as its scalar multiple, its diagonal if it is diagonal, and the rest."""
    scalars = [factor for factor in factors_of(matrix) if not factor.axes & {row, column}]
    rest = [factor for factor in factors_of(matrix) if factor not in scalars]
    diagonal = [factor for factor in rest if factor != Delta(row, column)]
    return mul(*scalars), mul(*diagonal) if len(diagonal) < len(rest) else None, mul(*rest)


def logdet(matrix: Expr, row: Axis, column: Axis) -> Expr:
    """log det M, by log det(c M) = D log c + log det M, and as a sum of logs where M is diagonal."""
    scalar, diagonal, rest = _split_matrix(matrix, row, column)
    if isinstance(rest, Inverse) and set(rest.at) == {row, column}:
        return Size(row.plate) * log(scalar) - logdet(rest.body, *rest.bound)
    core = LogDet((row, column), rest, ()) if diagonal is None else total(log(diagonal), [row])
    return Size(row.plate) * log(scalar) + core


def inverse(matrix: Expr, row: Axis, column: Axis) -> Expr:
    """The inverse, with the same two axes."""
    scalar, diagonal, rest = _split_matrix(matrix, row, column)
    if diagonal is not None:
        return Delta(row, column) / (scalar * diagonal)
    if isinstance(rest, Inverse) and rest.at == rest.bound == (row, column):
        return rest.body / scalar
    return Inverse((row, column), rest, (row, column)) / scalar
