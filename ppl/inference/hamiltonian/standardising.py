"""Coordinates without funnels: each latent is measured from its conditional mean, in conditional standard deviations.

Let x have the prior N(m, 1/τ) given its parents, and let the rest of the model say about exp(h x - P x²/2) of it: a
Gaussian site. Then x given its parents is nearly Gaussian, and the sampler moves the standard score z in

    x = (τ m + h) / (τ + P) + z / sqrt(τ + P).

Where the prior is tight this is the non-centred form, and where the data is strong it is the centred one. It passes
from one to the other as τ moves, entry by entry (Kleppe, 2019). Any site gives a valid change of variables, so the
sites are simply estimated during the warm-up.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from ppl.conjugacy.gradient import NotDifferentiable, derivative
from ppl.conjugacy.unknown import Unknown
from ppl.distributions import Distribution, LogNormal, MvNormal
from ppl.graph.model import Graph
from ppl.inference.hamiltonian.lowering import TapeWriter
from ppl.inference.hamiltonian.matrices import Matrices
from ppl.inference.hamiltonian.metric import geometric_mean
from ppl.inference.hamiltonian.scope import MoveScope
from ppl.ir.bindings import Bindings, Environment
from ppl.ir.evaluate import evaluate
from ppl.ir.matrices import Inverse, inverse
from ppl.ir.nodes import ZERO, Axis, Expr, Ref, where
from ppl.ir.rewrite import substitute, walk
from ppl.numerics.arrays import Array
from ppl.numerics.programs import Op, Vector

# A site's whole matrix is estimated if there are this many draws for each entry of the vector.
DRAWS_AN_ENTRY = 16


class Unstandardised(NamedTuple):
    """A variable's unconstrained coordinates x, as a function of its scores z."""

    free: Vector
    log_volume: Vector
    """The log determinant of dx/dz."""
    offset: Vector
    """The gradient in this node, plus `prior_pull`, is the slope in x of all but the variable's own prior."""
    prior_pull: Vector
    log_prior: Vector | None = None
    """The variable's log density, if it is best computed here."""


class Standardiser(ABC):
    """A standardiser maps between a variable's unconstrained coordinates and its scores, given its parents."""

    def __init__(self, unknown: Unknown, data: Environment) -> None:
        self.unknown, self.size = unknown, math.prod(data.size(axis.plate) for axis in unknown.axes)
        self.site_precision, self.site_slope = Vector(Op.INPUT, self.size), Vector(Op.INPUT, self.size)
        self.prior_share = Vector(Op.INPUT, 1)

    @property
    def first_settings(self) -> dict[Vector, Array | float]:
        """Until there are sites, the prior is left out, and z is x."""
        return {self.prior_share: 0.0, self.site_precision: 1.0, self.site_slope: 0.0}

    def settings(self, free: Array, slopes: Array) -> dict[Vector, Array | float]:
        """Fit the sites to draws x entries of x, and of the slope h - P x."""
        precision = np.nan_to_num(slopes.std(0) / free.std(0), posinf=0.0)
        slope = np.nan_to_num(slopes.mean(0) + precision * free.mean(0))
        return {self.prior_share: 1.0, self.site_precision: precision, self.site_slope: slope}

    @abstractmethod
    def placed(self, scores: Vector, writer: TapeWriter) -> Unstandardised: ...

    @abstractmethod
    def scores(self, free: Vector, writer: TapeWriter) -> Vector: ...


class ByEntry(Standardiser):
    """Entries with a location and a scale each. In a chain, the location is `mean + slope * the previous entry`."""

    def __init__(self, unknown: Unknown, data: Environment, mean: Expr, precision: Expr, lag: Lag | None) -> None:
        super().__init__(unknown, data)
        self.mean, self.precision, self.lag = mean, precision, lag

    def _conditional(self, writer: TapeWriter) -> tuple[Vector, Vector, Vector, Vector | None]:
        """Return τ, the conditional sd, and the conditional mean as an intercept and a slope in the previous entry."""
        tape, axes = writer.tape, self.unknown.axes
        precision = tape.times(self.prior_share, writer.vector(self.precision, axes))
        variance = tape.power(tape.add(precision, self.site_precision), -1)
        pulled = tape.add(tape.times(precision, writer.vector(self.mean, axes)), self.site_slope)
        slope = self.lag and tape.times(precision, variance, writer.vector(self.lag.slope, axes))
        return precision, tape.power(variance, 0.5), tape.times(pulled, variance), slope

    def placed(self, scores: Vector, writer: TapeWriter) -> Unstandardised:
        tape, axes, (_, sd, intercept, slope) = writer.tape, self.unknown.axes, self._conditional(writer)
        free = offset = tape.add(intercept, tape.times(sd, scores))
        mean = writer.vector(self.mean, axes)
        if self.lag and slope:
            free = tape.recurrence(offset, slope, self.lag.previous)
            mean = tape.add(mean, tape.times(writer.vector(self.lag.slope, axes), tape.gather(free, self.lag.previous)))
        pull = tape.times(writer.vector(self.precision, axes), tape.minus(free, mean))
        return Unstandardised(free, tape.sum(tape.apply("log", sd)), offset, pull)

    def scores(self, free: Vector, writer: TapeWriter) -> Vector:
        tape, (_, sd, mean, slope) = writer.tape, self._conditional(writer)
        if self.lag and slope:
            mean = tape.add(mean, tape.times(slope, tape.gather(free, self.lag.previous)))
        return tape.times(tape.minus(free, mean), tape.power(sd, -1))


class Lag(NamedTuple):
    """The slope of a step's conditional mean in an earlier step of its chain."""

    slope: Expr
    previous: Array
    """The flat position of each entry's previous one. A first step is its own."""


class ByVector(Standardiser):
    """Multivariate normal vectors x = m + L u, where L L' is the covariance, and u is standard normal a priori.

    With the sites, u has the precision I + L' P L = R R'. The prior is computed from u, which needs no inverse of a
    covariance that may be all but singular, as a smooth kernel's is.
    """

    def __init__(self, unknown: Unknown, data: Environment, mean: Expr, covariance: Expr, column: Axis) -> None:
        super().__init__(unknown, data)
        self.mean, self.covariance, self.column, self.width = mean, covariance, column, data.size(column.plate)
        self.site_precision = Vector(Op.INPUT, self.size * self.width)

    @property
    def first_settings(self) -> dict[Vector, Array | float]:
        return {self.site_precision: 0.0, self.site_slope: 0.0}

    def settings(self, free: Array, slopes: Array) -> dict[Vector, Array | float]:
        """A short vector's site has a whole matrix P. A long one's is diagonal."""
        x, g = (each.reshape(len(each), -1, self.width).swapaxes(0, 1) for each in (free, slopes))
        diagonal = np.reshape(super().settings(free, slopes)[self.site_precision], (-1, self.width))
        precision = diagonal[..., None] * np.eye(self.width)
        if DRAWS_AN_ENTRY * self.width <= len(free) and np.isfinite(g).all() and x.std(1).all():
            units = x.std(1, keepdims=True)
            scaled = (g - g.mean(1, keepdims=True)) * units, (x - x.mean(1, keepdims=True)) / units
            precision = geometric_mean(*scaled) / units / units.swapaxes(1, 2)
        slope = np.nan_to_num(g.mean(1) + np.einsum("mij,mj->mi", precision, x.mean(1)))
        return {self.site_precision: precision.ravel(), self.site_slope: slope.ravel()}

    def _conditional(self, writer: TapeWriter) -> tuple[Matrices, Matrices, Matrices, Matrices]:
        """Return m, L, R, and L' (h - P m)."""
        tape, axes, count = writer.tape, self.unknown.axes, self.size // self.width
        mean = Matrices(tape, writer.vector(self.mean, axes), (count, self.width, 1))
        site = Matrices(tape, self.site_precision, (count, self.width, self.width))
        root = site.like(writer.vector(self.covariance, (*axes, self.column))).cholesky()
        precision = root.identity + root.transposed @ site @ root
        return mean, root, precision.cholesky(), root.transposed @ (mean.like(self.site_slope) - site @ mean)

    def placed(self, scores: Vector, writer: TapeWriter) -> Unstandardised:
        tape, (mean, root, inner, slope) = writer.tape, self._conditional(writer)
        white = inner.triangular_inverse().transposed @ (inner.triangular_inverse() @ slope + mean.like(scores))
        free = (mean + root @ white).node
        of_root, of_inner = (tape.sum(tape.apply("log", each.diagonal)) for each in (root, inner))
        log_prior = tape.minus(tape.times(tape.constant(-0.5), tape.dot(white.node, white.node)), of_root)
        return Unstandardised(free, tape.minus(of_root, of_inner), free, tape.constant(0.0), log_prior)

    def scores(self, free: Vector, writer: TapeWriter) -> Vector:
        mean, root, inner, slope = self._conditional(writer)
        white = root.triangular_inverse() @ (mean.like(free) - mean)
        return (inner.transposed @ white - inner.triangular_inverse() @ slope).node


def standardiser_of(unknown: Unknown, scope: MoveScope, data: Environment) -> Standardiser | None:
    """Return one if the variable has a location and a scale that depend on what moves, and on nothing discrete."""
    graph, unknowns = scope.analysis.graph, scope.analysis.joint.unknowns
    variable = graph[unknown.name]
    reads = {name for expr in variable.reads for name in graph.inline(expr).names} & unknowns.keys()
    if variable.kind != "latent" or any(unknowns[name].support.discrete for name in reads):
        return None
    laws = [(law.entries() or law) for law in variable.distributions]
    if len(laws) == 1 and type(law := laws[0]) is MvNormal:
        covariance = graph.inline(inverse(law.precision, *law.event))
        if isinstance(covariance, Inverse) and not covariance.names & unknowns.keys():
            return None
        return ByVector(unknown, data, graph.inline(law.mean), covariance, law.event[1])
    found = [pair for law in laws if (pair := _location_and_precision(law, graph))]
    if len(found) < len(laws) or reads.isdisjoint(each.name for each in scope.moving):
        return None
    return _of_chain(unknown, graph, data, *found) if variable.first else ByEntry(unknown, data, *found[0], None)


def _location_and_precision(law: Distribution, graph: Graph) -> tuple[Expr, Expr] | None:
    """Return the location and precision of a variable's unconstrained coordinate, if they are its parameters."""
    given = law.parameters().keys()
    if law.support.rank or not (law.support.is_unbounded or type(law) is LogNormal) or "mean" not in given:
        return None
    for name, exponent in (("precision", 1), ("scale", -2)):
        if name in given:
            return graph.inline(getattr(law, "mean")), graph.inline(getattr(law, name) ** exponent)  # noqa: B009
    return None


def _of_chain(
    unknown: Unknown, graph: Graph, data: Environment, first: tuple[Expr, Expr], step: tuple[Expr, Expr]
) -> ByEntry | None:
    """Return one if each step's location is linear in one earlier entry, and its scale depends on none."""
    name, (mean, precision), hole = unknown.name, step, Ref("\0previous")
    earlier = {node for node in walk(mean) if isinstance(node, Ref) and node.role == "value" and node.name == name}
    if len(earlier) != 1 or name in precision.names or not min(earlier).axes <= mean.axes:
        return None
    line = substitute(mean, {min(earlier): hole})
    try:
        slope = derivative(line, hole)
    except NotDifferentiable:
        return None
    places = np.arange(math.prod(shape := [data.size(axis.plate) for axis in unknown.axes]))
    previous = evaluate(min(earlier), unknown.axes, Bindings(data, values={name: places.reshape(shape)})).ravel()
    if not slope.names.isdisjoint([name, hole.name]) or name in line.names or (previous > places).any():
        return None
    along = graph[name].plates[-1]
    is_first = Ref(along, (Axis(along),), "first")
    own = zip((*first, ZERO), (substitute(line, {hole: ZERO}), precision, slope), strict=True)
    mean, precision, slope = (where(is_first, *pair) for pair in own)
    return ByEntry(unknown, data, mean, precision, Lag(slope, previous))
