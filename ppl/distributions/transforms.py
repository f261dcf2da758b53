"""Maps between a constrained set and unconstrained numbers of the same shape."""

import math

import numpy as np
from scipy import special

from ppl.distributions.constraints import CORRELATION, POSITIVE_DEFINITE, SIMPLEX, Array, Constraint
from ppl.ir.functions import log, log_sigmoid
from ppl.ir.nodes import ZERO, Expr, apply, exp

# Keeps an entry that is exactly 0 at 0, and finite on the way.
LOWEST_LOG = -800.0


def unconstrain(x: Array, constraint: Constraint) -> Array:
    """The unconstrained coordinates of a value."""
    if constraint.rank == 2:
        root = np.linalg.cholesky(x)
        diagonal = _diagonal(root)
        if constraint is CORRELATION:
            return np.asarray(np.arcsinh(np.tril(root, -1) / diagonal[..., None]))
        # x = L D L', with the logs of D on the diagonal of L.
        free = root / diagonal[..., None, :]
        _diagonal(free)[...] = 2 * np.log(diagonal)
        return free
    if _is_simplex(constraint):
        return np.asarray(np.maximum(log(x), LOWEST_LOG))
    free = x
    if not constraint.is_unbounded:
        edges = ((1, constraint.low), (-1, constraint.high))
        logs = (sign * np.maximum(log(sign * (x - edge)), LOWEST_LOG) for sign, edge in edges if np.isfinite(edge))
        free = np.asarray(sum(logs))
    if constraint.increasing:
        return np.concatenate([free[..., :1], np.maximum(log(np.diff(free)), LOWEST_LOG)], -1)
    return np.asarray(free)


def constrain(free: Array, constraint: Constraint) -> Array:
    """The value at some unconstrained coordinates."""
    if constraint.rank == 2:
        root = _root(free, constraint)
        return root @ root.swapaxes(-1, -2)
    if _is_simplex(constraint):
        return np.asarray(special.softmax(free, axis=-1))
    free, low, high = _on_the_line(free, constraint), constraint.low, constraint.high
    if constraint.is_unbounded:
        return free
    if np.isfinite(high - low):
        return np.asarray(low + (high - low) * special.expit(free))
    return np.asarray(low + np.exp(free) if np.isfinite(low) else high - np.exp(-free))


def on_interval(free: Expr, constraint: Constraint) -> tuple[Expr, Expr]:
    """`constrain` and `log_jacobian` as expressions, for one entry that has an interval to itself."""
    if constraint.is_unbounded:
        return free, ZERO
    low, high = constraint.low, constraint.high
    if math.isfinite(width := high - low):
        return low + width * apply("sigmoid", free), math.log(width) + 2 * apply("log_sigmoid", free) - free
    return (low + exp(free), free) if math.isfinite(low) else (high - exp(-free), -free)


def wrapped(angles: Array) -> Array:
    """The same angles, between -π and π."""
    return (angles + np.pi) % (2 * np.pi) - np.pi


class FreeEntries:
    """The entries of `unconstrain` that a value needs. With the others held at 0, the map is one to one.

    A matrix needs its lower triangle. A simplex needs the log ratio of each `allowed` entry to a reference, which is
    the first of them or else the last.
    """

    def __init__(
        self, shape: tuple[int, ...], support: Constraint, allowed: Array | bool = True, to_first: bool = False
    ) -> None:
        self.shape, self.support, self.mask = shape, support, np.full(shape, allowed)
        if support is SIMPLEX:
            places = self.mask.cumsum(-1)
            self._is_reference = self.mask & (places == (1 if to_first else places[..., -1:]))
            self.mask &= ~self._is_reference
        elif support.rank == 2:
            self.mask &= np.tri(shape[-1], k=-1 if support is CORRELATION else 0, dtype=bool)
        self.size = int(self.mask.sum())

    def of(self, value: Array) -> Array:
        """The free entries of a value, as a vector. Any leading axes are kept."""
        free = np.asarray(unconstrain(np.asarray(value, float), self.support))
        if self.support is SIMPLEX:
            free = free - (free * self._is_reference).sum(-1, keepdims=True)
        return free[..., self.mask]

    def padded(self, vectors: Array) -> Array:
        """The argument of `constrain` that has these free entries."""
        free = np.zeros(vectors.shape[:-1] + self.shape)
        free[..., self.mask] = vectors
        return free


def log_jacobian(free: Array, value: Array, constraint: Constraint) -> Array:
    """The share of each entry in the log of the volume that `constrain` gives to a unit of `free`."""
    size = free.shape[-1] if constraint.rank else 1
    if constraint is POSITIVE_DEFINITE:
        return free * np.diag(np.arange(size, 0, -1))
    if constraint is CORRELATION:
        logs_of_diagonal = np.log(_diagonal(_root(free, constraint)))[..., None] * np.eye(size)
        return np.asarray(np.tril(np.logaddexp(free, -free) - np.log(2), -1) + (size + 1) * logs_of_diagonal)
    if _is_simplex(constraint):
        return np.asarray(np.where(free > LOWEST_LOG, log(value), 0.0))
    logs = _log_stretch(_on_the_line(free, constraint), constraint)
    return logs + free * (np.arange(size) > 0) if constraint.increasing else logs


def pulled_to_free(free: Array, slope: Array, constraint: Constraint) -> Array:
    """The gradient of a function in unconstrained coordinates, given its `slope` in each entry of the value."""
    if constraint.rank == 2:
        root = _root(free, constraint)
        in_root = np.tril((slope + slope.swapaxes(-1, -2)) @ root)
        if constraint is CORRELATION:
            across = in_root - root * (in_root * root).sum(-1, keepdims=True)
            return np.tril(across * _diagonal(root)[..., None] * np.cosh(free), -1)
        pulled = in_root * _diagonal(root)[..., None, :]
        _diagonal(pulled)[...] = (in_root * root).sum(-2) / 2
        return pulled
    if _is_simplex(constraint):
        value = constrain(free, constraint)
        return np.asarray(value * (slope - (value * slope).sum(-1, keepdims=True)))
    return _pulled_from_line(free, slope * np.exp(_log_stretch(_on_the_line(free, constraint), constraint)), constraint)


def log_jacobian_slope(free: Array, constraint: Constraint) -> Array:
    """The gradient of the sum of `log_jacobian`."""
    size = free.shape[-1] if constraint.rank else 1
    if constraint is POSITIVE_DEFINITE:
        return np.zeros(free.shape) + np.diag(np.arange(size, 0, -1))
    if constraint is CORRELATION:
        root = _root(free, constraint)
        return np.tril(np.tanh(free) - (size + 1) * root * _diagonal(root)[..., None] * np.cosh(free), -1)
    if _is_simplex(constraint):
        is_open = free > LOWEST_LOG
        return np.asarray(is_open - is_open.sum(-1, keepdims=True) * constrain(free, constraint))
    line, slope = _on_the_line(free, constraint), np.zeros(free.shape)
    if not constraint.is_unbounded:
        has_low, has_high = np.isfinite([constraint.low, constraint.high])
        slope += -np.tanh(line / 2) if has_low and has_high else 1 if has_low else -1
    return _pulled_from_line(free, slope, constraint) + (np.arange(size) > 0 if constraint.increasing else 0)


def _is_simplex(constraint: Constraint) -> bool:
    return constraint.rank == 1 and constraint.high == 1 and not constraint.increasing


def _diagonal(matrices: Array) -> Array:
    """A view of the diagonals."""
    return np.asarray(np.einsum("...ii->...i", matrices))


def _root(free: Array, constraint: Constraint) -> Array:
    """The Cholesky factor of a matrix. A correlation's has rows of length 1; of size 2, `free` is Fisher's z."""
    below, identity = np.tril(free, -1), np.eye(free.shape[-1])
    if constraint is CORRELATION:
        rows = np.sinh(below) + identity
        return np.asarray(rows / np.linalg.norm(rows, axis=-1, keepdims=True))
    return np.asarray((below + identity) * np.exp(_diagonal(free) / 2)[..., None, :])


def _on_the_line(free: Array, constraint: Constraint) -> Array:
    """Real numbers in the order of the entries. An increasing vector's coordinates are the first and the log gaps."""
    return np.concatenate([free[..., :1], np.exp(free[..., 1:])], -1).cumsum(-1) if constraint.increasing else free


def _pulled_from_line(free: Array, slope: Array, constraint: Constraint) -> Array:
    if not constraint.increasing:
        return slope
    from_here_on = slope[..., ::-1].cumsum(-1)[..., ::-1]
    return np.concatenate([from_here_on[..., :1], from_here_on[..., 1:] * np.exp(free[..., 1:])], -1)


def _log_stretch(line: Array, constraint: Constraint) -> Array:
    """The log of the slope of the map from the real line onto the interval of an entry."""
    if constraint.is_unbounded:
        return np.zeros(np.shape(line))
    if np.isfinite(width := constraint.high - constraint.low):
        return np.asarray(np.log(width) + 2 * log_sigmoid(line) - line)
    return np.array(line if np.isfinite(constraint.low) else -line, float)
