"""Integrals over a few real numbers: Gauss-Hermite nodes, and a rule that moves its nodes to where the integrand is."""

from collections.abc import Callable
from functools import cache
from itertools import combinations, product

import numpy as np

from ppl.numerics.arrays import Array

# The nodes along each axis of a product rule, by its number of dimensions.
NODES_BY_AXIS = {1: 11, 2: 5}
# So many do for a function that is all but quadratic.
COARSE_NODES = 4
POINTS = 32
# A window spans the points at which the integrand is within this many nats of its highest.
DEPTH = 25.0
MOST_MOVES, MOST_HALVINGS = 60, 7
# Halving the spacing about squares a smooth integrand's relative error, so a change this small leaves next to none.
SETTLED = 1e-4

LogIntegrand = Callable[[Array, Array], Array]
"""`f(entries, z)` is the log of some entries' integrands, each at its own row of the points `z`."""


@cache
def gauss_hermite(count: int) -> tuple[Array, Array]:
    """The nodes z and weights w for which E[f(Z)] is about sum(w f(z)), where Z is standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()


@cache
def cubature(size: int, is_coarse: bool = False) -> tuple[Array, Array]:
    """Nodes of shape (count, size), and their weights, for a standard normal vector.

    Past two dimensions a product of rules is too large, and the sparse grid of degree 5 takes its place. It has
    2 size² + 1 nodes, which lie on the axes and between pairs of them.
    """
    if size in NODES_BY_AXIS:
        rule = gauss_hermite(COARSE_NODES if is_coarse else NODES_BY_AXIS[size])
        nodes, weights = (np.array(list(product(each, repeat=size))) for each in rule)
        return nodes, weights.prod(1)
    ends = np.concatenate([np.eye(size), -np.eye(size)]) * gauss_hermite(3)[0][-1]
    corners = [a + b for a, b in combinations(ends, 2) if not a @ b]
    shares = [1 + size * (size - 7) / 18, (4 - size) / 18, 1 / 36]
    return np.vstack([np.zeros(size), ends, *corners]), np.repeat(shares, [1, len(ends), len(corners)])


def log_integrals(f: LogIntegrand, entries: Array) -> Array:
    """The log of the integral of exp(f) over the real line, for each entry apart from the others.

    The search starts where a standard normal has its mass. Within the window that it finds the integrand falls to
    nothing at both ends, so the trapezoid rule converges geometrically (Trefethen and Weideman, 2014).
    """
    log_unit, sums = _trapezoids(f, entries, 0)
    with np.errstate(divide="ignore"):
        return np.asarray(log_unit + np.log(sums[0]))


def moments(f: LogIntegrand, entries: Array) -> tuple[Array, Array, Array]:
    """The `log_integrals`, with the mean and the variance of each density that is proportional to exp(f)."""
    log_unit, (mass, first, second) = _trapezoids(f, entries, 2)
    return log_unit + np.log(mass), first / mass, second / mass - (first / mass) ** 2


def _trapezoids(f: LogIntegrand, entries: Array, degree: int) -> tuple[Array, Array]:
    """The log of a unit for each entry, and in that unit the integrals of z^k exp(f), for each k up to the degree."""
    start, spacing, logs = _windows(f, entries)
    top = logs.max(-1)
    top[~np.isfinite(top)] = 0.0

    def totals(terms: Array, first: Array, spacing: Array) -> Array:
        powers = (terms * (first[:, None] + spacing[:, None] * np.arange(POINTS)) ** k for k in range(1, degree + 1))
        return np.array([each.sum(-1) for each in (terms, *powers)])

    terms = np.exp(logs - top[:, None])
    sums, coarser = totals(terms, start, spacing), 2 * terms[:, ::2].sum(-1)
    active = np.flatnonzero(np.abs(sums[0] - coarser) > SETTLED * sums[0])
    for level in range(1, MOST_HALVINGS + 1):
        if not len(active):
            break
        between = np.zeros((degree + 1, len(active)))
        for offset in np.arange(1, 2**level, 2) / 2**level:
            grid = start[active] + offset * spacing[active], spacing[active]
            more = _at(f, entries[active], *grid)
            higher = np.maximum(top[active], more.max(-1))
            shrink, top[active] = np.exp(top[active] - higher), higher
            sums[:, active] *= shrink
            between = between * shrink + totals(np.exp(more - higher[:, None]), *grid) / 2 ** (level - 1)
        change = np.abs(between[0] - sums[0, active]) / 2
        sums[:, active] = (sums[:, active] + between) / 2
        active = active[change > SETTLED * sums[0, active]]
    return top + np.log(spacing), sums


def _at(f: LogIntegrand, entries: Array, start: Array, spacing: Array) -> Array:
    logs = f(entries, start[:, None] + spacing[:, None] * np.arange(POINTS))
    return np.where(np.isfinite(logs), logs, -np.inf)


def _windows(f: LogIntegrand, entries: Array) -> tuple[Array, Array, Array]:
    """Widen each window while there is mass at an end, and narrow it while the mass lies on few of its points."""
    start, spacing = np.full(len(entries), -8.0), np.full(len(entries), 16 / (POINTS - 1))
    logs, active = _at(f, entries, start, spacing), np.arange(len(entries))
    for _ in range(MOST_MOVES):
        top = logs[active].max(-1, keepdims=True)
        # Far from its peak the log of a sharp integrand is so large that adding the depth would not change it.
        matters = logs[active] >= top - np.maximum(DEPTH, 1e-12 * np.abs(top))
        first, last = matters.argmax(-1), POINTS - 1 - matters[:, ::-1].argmax(-1)
        moves = (first == 0) | (last == POINTS - 1) | (last - first < POINTS // 3)
        moves &= np.isfinite(top[:, 0]) & (spacing[active] > 1e-14) & (spacing[active] < 1e14)
        if not moves.any():
            break
        active, first, last = active[moves], first[moves], last[moves]
        low, high = np.where(first > 0, first - 1, -POINTS), np.where(last < POINTS - 1, last + 1, 2 * POINTS)
        start[active] += low * spacing[active]
        spacing[active] *= (high - low) / (POINTS - 1)
        logs[active] = _at(f, entries[active], start[active], spacing[active])
    return start, spacing, logs
