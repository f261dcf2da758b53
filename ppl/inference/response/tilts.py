"""Tilts: a small multiple of a variable added to the log joint, as a change in its block's natural parameters."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import singledispatch
from typing import Any

import numpy as np

from ppl.blocks.base.block import Block
from ppl.blocks.base.factor import Factor, Natural
from ppl.blocks.conditional.factor import ConditionalFactor
from ppl.blocks.family.factor import FamilyFactor
from ppl.blocks.gaussian.factor import GaussianFactor
from ppl.blocks.grid.factor import GovernedFactor, GridFactor
from ppl.blocks.normal_wishart.factor import NormalWishartFactor
from ppl.codegen.runtime.tiles import Tile
from ppl.codegen.runtime.updates import Update, in_tile
from ppl.distributions import ScaleFamily
from ppl.distributions.transforms import constrain
from ppl.ir.statistics import DeviationOf, IndicatorOf, Statistic
from ppl.numerics.arrays import Array, summed_to

Tilter = Callable[[Array], Natural]
"""From a weight for each entry of a variable, to the coefficients of the statistics that best imitate their sum."""

STEP = 1e-5


def tilting(blocks: Mapping[str, Block], tilt: Mapping[str, Natural], step: float) -> Update:
    """Return the update that adds `step` times a tilt to the natural parameters of each block that has one."""

    def update(name: str, factor: Factor, natural: Natural, tile: Tile | None = None) -> Factor:
        own = {
            key: step * in_tile(array, [axis.plate for axis in blocks[name].axes(key)], tile)
            for key, array in tilt.get(name, {}).items()
        }
        return factor.updated(added(natural, own))

    return update


def added(left: Natural, right: Natural) -> Natural:
    return {key: left.get(key, 0.0) + right.get(key, 0.0) for key in {**left, **right}}


@singledispatch
def tilter(factor: Factor, name: str) -> Tilter | None:
    """`None` for a factor that has no statistics to tilt."""
    return None


@tilter.register
def _gaussian(factor: GaussianFactor, name: str) -> Tilter:
    return lambda weights: {DeviationOf(name): weights}


@tilter.register
def _scaled(factor: NormalWishartFactor, name: str) -> Tilter | None:
    """The statistic is the precision times the variable, so the weights are divided by the mean precision."""
    if name == factor.scale.name:
        return tilter(factor.scale, name)
    axes = factor.unit.layout.axes[name]
    labels, batch_axes = list(range(len(axes))), [axes.index(plate) for plate in factor.batch_axes]
    family = factor.scale.kind
    assert issubclass(family, ScaleFamily)
    precision = factor.expect(Statistic(family.precision_key))
    inverse: Any = np.linalg.inv(precision) if factor.event else 1 / precision
    rows = [axes.index(factor.event), len(axes)] if factor.event else []
    mixed = [len(axes) if label in rows else label for label in labels]
    return lambda weights: {DeviationOf(name): np.einsum(inverse, batch_axes + rows, weights, mixed, labels)}


@tilter.register
def _conditional(factor: ConditionalFactor, name: str) -> Tilter | None:
    """Each state is tilted alike. A deviation leaves out the state's own mean, which so goes to the selector."""
    inner, lead = factor.parts["inner"], len(factor.shape)
    if (given_state := tilter(inner, name)) is None:
        return None
    means = inner.marginal(name).mean()

    def tilt(weights: Array) -> Natural:
        widened = np.expand_dims(weights.transpose(np.argsort(factor.orders[name])), lead)
        natural = given_state(np.broadcast_to(widened, means.shape))
        counted = (value * inner.expect(key) for key, value in natural.items() if not isinstance(key, DeviationOf))
        left_out = summed_to(widened * means, lead + 1) - sum(summed_to(part, lead + 1) for part in counted)
        return {**natural, IndicatorOf(factor.name): left_out}

    return tilt


@tilter.register
def _family(factor: FamilyFactor, name: str) -> Tilter:
    """The regression of a variable on the statistics is the slope of its mean in theirs."""
    lead, shapes = (
        len(factor.shape),
        {Statistic(key): factor.expect(Statistic(key)).shape for key in factor.formulas.ranks},
    )
    here = factor.coordinates()

    def means(key: str, step: Array) -> Array:
        moved = factor.moved({**here, key: here[key] + step})
        arrays = [moved.marginal(name).mean(), *(moved.expect(statistic) for statistic in shapes)]
        return np.concatenate([array.reshape(*factor.shape, -1) for array in arrays], -1)

    steps = ((key, STEP * unit) for key, array in here.items() for unit in _units(array.shape[lead:]))
    slopes = np.nan_to_num(np.stack([means(key, step) - means(key, -step) for key, step in steps], -2), posinf=0.0)
    ends = np.cumsum([np.prod(shape[lead:], dtype=int) for shape in shapes.values()])
    of_variable, of_statistics = np.split(slopes, [-ends[-1]], -1)
    rows = _lengths(of_statistics / _lengths(of_statistics, -2), -1)
    regression = _least_squares(of_statistics / rows, of_variable / rows)

    def tilt(weights: Array) -> Natural:
        parts = np.split(regression @ weights.reshape(*factor.shape, -1, 1), ends[:-1], -2)
        return {key: part.reshape(shape) for (key, shape), part in zip(shapes.items(), parts, strict=True)}

    return tilt


@tilter.register
def _grid(factor: GridFactor, name: str) -> Tilter | None:
    """A regression over the points of the grid, if each copy has just one of each statistic."""
    if any(axes != batch_axes for _, axes, batch_axes in factor.patterns.values()):
        return None
    free, p = factor.arrays["free"], factor.arrays["p"][..., None]
    table = np.stack([constrain(free, factor.support), *(factor.tabulated(key, free) for key in factor.patterns)], -1)
    centred = np.sqrt(p) * (table - (p * table).sum(-2, keepdims=True))
    regression = _least_squares(centred[..., 1:], centred[..., :1])
    return lambda weights: {Statistic(key): regression[..., n, 0] * weights for n, key in enumerate(factor.patterns)}


@tilter.register
def _governed(factor: GovernedFactor, name: str) -> Tilter | None:
    """Only a Gaussian is the same combination of its statistics at every point of the grid."""
    part = factor.grid if name == factor.grid.name else factor.parts["inner"]
    return None if isinstance(part, FamilyFactor) else tilter(part, name)


def _least_squares(inputs: Array, outputs: Array) -> Array:
    """The inputs are scaled first, so that units do not decide which directions count."""
    lengths = _lengths(inputs, -2)
    return np.linalg.pinv(inputs / lengths, 1e-9) @ outputs / lengths.swapaxes(-1, -2)


def _units(shape: tuple[int, ...]) -> Array:
    return np.eye(np.prod(shape, dtype=int)).reshape(-1, *shape) if shape else np.ones(1)


def _lengths(matrix: Array, axis: int) -> Array:
    lengths = np.linalg.norm(matrix, axis=axis, keepdims=True)
    return np.where(lengths > 0, lengths, 1.0)
