"""Sparse additive factorization (Nakajima, Sugiyama and Babacan, 2013): a sum of terms, each solved in turn.

A term cuts the matrix into pieces, and each piece is a factorization with a learned prior, which keeps or drops it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ppl.analytic.checks import check_variance, matrix_of, require_noise
from ppl.analytic.shrinkage import Shape, Shrunk
from ppl.errors import ConvergenceWarning, ModelError, suggestion, warn
from ppl.inference.threads import workers
from ppl.numerics.arrays import Array

# In nats for each entry: the gain of a sweep at which orders are compared, and at which the best one stops.
ROUGH, FINE, MOST_SWEEPS = 1e-5, 1e-14, 5000
# As a share of the largest entry. With no noise at all, the ELBO would rise without end.
LEAST_NOISE = 1e-12


def _low_rank(matrix: Array) -> tuple[Array, Shrunk]:
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    shrunk = Shape(*sorted(matrix.shape)).with_learned_prior(values)
    rank = np.count_nonzero(shrunk.estimate)
    return left[:, :rank] * shrunk.estimate[:rank] @ right[:rank], shrunk


def _vectors(axes: tuple[int, ...], matrix: Array) -> tuple[Array, Shrunk]:
    """A piece that runs along these axes has one singular value, which is its length."""
    lengths = np.sqrt((matrix**2).sum(axes, keepdims=True))
    shrunk = Shape(1, matrix.size // lengths.size).with_learned_prior(lengths)
    return matrix * (shrunk.estimate / np.maximum(lengths, 1.0)), shrunk


TERMS: Mapping[str, Callable[[Array], tuple[Array, Shrunk]]] = {
    "low_rank": _low_rank,
    "row": partial(_vectors, (1,)),
    "column": partial(_vectors, (0,)),
    "element": partial(_vectors, ()),
}


@dataclass(frozen=True, eq=False)
class Decomposition:
    """The matrix is the sum of `parts` plus noise."""

    rank: int
    singular_values: Array
    """The singular values of the low-rank part."""
    noise_variance: float
    elbo: float
    parts: dict[str, Array] = field(repr=False)
    """The posterior mean of each term, by its name. What a term has dropped is exactly 0."""
    history: Array = field(repr=False)
    """The ELBO after each sweep."""

    @property
    def mean(self) -> Array:
        return np.sum([*self.parts.values()], axis=0)


def sparse_additive(
    V: Any, terms: Sequence[str] = tuple(TERMS), *, noise_variance: float | None = None
) -> Decomposition:
    """Split a matrix with no gaps into a low-rank part, outlying rows, columns and elements, and noise.

    Args:
        V: An array, a list of rows or a table.
        terms: Any of "low_rank", "row", "column" and "element".
        noise_variance: That of each entry's noise. By default it is learned.
    """
    matrix, noise, terms = matrix_of(V, "V"), check_variance("noise_variance", noise_variance), _checked(terms)
    require_noise(noise, np.abs(matrix).max())
    unit = math.sqrt(noise) if noise else float(np.abs(matrix).max())
    # Whichever term goes first can swallow what belongs to another, so each has a turn at the front.
    orders = dict.fromkeys(way[n:] + way[:n] for way in (terms, terms[::-1]) for n in range(len(terms)))
    with workers(1):  # BLAS threads only wait for one another over thousands of small SVDs
        runs = (_Run(matrix / unit, order, noise is None).until(ROUGH) for order in orders)
        best = max(runs, key=lambda run: run.bounds[-1]).until(FINE)
    if len(best.bounds) == MOST_SWEEPS:
        warn(f"The terms have not converged after {MOST_SWEEPS} sweeps.", ConvergenceWarning)
    history, values = np.array(best.bounds) - matrix.size * math.log(unit), best.estimates.get("low_rank", np.empty(0))
    parts = {term: unit * best.parts[term] for term in terms}
    return Decomposition(len(values), unit * values, noise or (unit * best.sd) ** 2, float(history[-1]), parts, history)


class _Run:
    def __init__(self, matrix: Array, order: Sequence[str], learns_noise: bool) -> None:
        self.matrix, self.learns_noise = matrix, learns_noise
        self.sd = math.sqrt(np.mean(matrix**2)) if learns_noise else 1.0
        self.parts = {term: np.zeros(matrix.shape) for term in order}
        self.estimates: dict[str, Array] = {}
        self.bounds: list[float] = []

    def until(self, gain: float) -> _Run:
        while len(self.bounds) < MOST_SWEEPS:
            self.bounds.append(self._sweep())
            if len(self.bounds) > 1 and self.bounds[-1] - self.bounds[-2] <= gain * self.matrix.size:
                break
        return self

    def _sweep(self) -> float:
        residual, variance, divergence = self.matrix - sum(self.parts.values()), 0.0, 0.0
        for term, part in self.parts.items():
            mean, shrunk = TERMS[term]((residual + part) / self.sd)
            self.parts[term], self.estimates[term] = self.sd * mean, self.sd * shrunk.estimate[shrunk.estimate > 0]
            residual += part - self.parts[term]
            variance, divergence = variance + self.sd**2 * shrunk.variance.sum(), divergence + shrunk.divergence.sum()
        squares = np.vdot(residual, residual) + variance
        if self.learns_noise:
            self.sd = max(math.sqrt(squares / residual.size), LEAST_NOISE)
        return float(-(residual.size * math.log(2 * math.pi * self.sd**2) + squares / self.sd**2) / 2 - divergence)


def _checked(terms: Sequence[str]) -> tuple[str, ...]:
    if not isinstance(terms, list | tuple) or not terms:
        raise ModelError(f"`terms=` takes a list of names, such as ['low_rank', 'element'], but got {terms!r}.")
    for term in terms:
        if term not in list(TERMS):
            raise ModelError(f"There is no term {term!r}. {suggestion(term, TERMS)}")
    return tuple(dict.fromkeys(terms))
