"""The mixture q(g) q(rest | g) as a sample: exact moments of the mixture, and joint draws for everything else."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ppl.blocks.base.sample import LOG_JOINT, Sample
from ppl.conjugacy.unknown import Unknown
from ppl.inference.coordinates import Coordinates
from ppl.inference.refine.conditional import Conditional
from ppl.inference.refine.importance import WeightedPoints
from ppl.numerics.arrays import Array

# A model of fewer numbers than `TINY` has twice the draws, as they cost next to nothing.
DRAWS, TINY = 2048, 32
# Variables with more entries than this keep fewer draws, down to one in `MOST_STRIDE`, to stay within `MOST_NUMBERS`.
SMALL, MOST_NUMBERS, MOST_STRIDE = 256, 2**21, 8
# The draws of a point are spread over this many standard deviations of g, divided by the root of the effective count.
BANDWIDTH = 2.5


def as_sample(
    found: WeightedPoints,
    coordinates: Coordinates,
    conditionals: Sequence[tuple[Array, Conditional]],
    unknowns: Mapping[str, Unknown],
    rng: np.random.Generator,
) -> Sample:
    """`conditionals` hold q(rest | g), each for the points at some positions."""
    weights, rest = found.weights, [name for name in unknowns if name not in coordinates.names]
    conditionals = [(own, each) for own, each in conditionals if weights[own].any()]
    values = coordinates.values(found.points)[0]
    moments = {name: _mixed([(weights, value, np.zeros(value.shape))]) for name, value in values.items()}
    for name in rest:
        moments[name] = _mixed([_averaged(weights[own], *each.moments(name)) for own, each in conditionals])
    count = DRAWS * (2 if sum(mean.size for mean, _ in moments.values()) < TINY else 1)
    large = {name for name in rest if moments[name][0].size > SMALL}
    numbers = count * sum(moments[name][0].size for name in large)
    stride = min(MOST_STRIDE, 2 ** max(0, math.ceil(math.log2(max(numbers, 1) / MOST_NUMBERS))))

    # Systematic resampling gives each point its share of the draws, to within one.
    picks = rng.permutation(np.searchsorted(weights.cumsum(), (np.arange(count) + 0.5) / count))
    draws = coordinates.values(_spread_out(found, picks, rng))[0]
    for own, conditional in conditionals:
        places = np.flatnonzero(np.isin(picks, own))
        for part in np.array_split(places, math.ceil(len(places) / max(32, len(own)))) if len(places) else ():
            for name, drawn in conditional.draw(np.searchsorted(own, picks[part]), rng).items():
                step = stride if name in large else 1
                if name not in draws:
                    draws[name] = np.empty(
                        (count // step, *drawn.shape[1:]), np.uint16 if unknowns[name].is_selector else float
                    )
                draws[name][part[part % step == 0] // step] = drawn[part % step == 0]

    arrays = {LOG_JOINT: np.zeros((count, 1))}
    for name, unknown in unknowns.items():
        mean, var = moments[name]
        if unknown.is_selector and mean.ndim == len(unknown.axes):  # a sample has the share of each of a bit's states
            mean = np.stack([1 - mean, mean], -1)
        stored = {"mean": mean} if unknown.is_selector else {"mean": mean, "var": var}
        stored["draws"] = (_matched(draws[name], mean, var) if unknown.is_real else draws[name])[:, None]
        stored |= {"trace": np.empty((count, 1, 0)), "traced": np.empty(0, np.intp)}
        arrays |= {f"{key} {name}": array for key, array in stored.items()}
    return Sample(
        batch_axes=(),
        shape=(),
        arrays=arrays,
        variables=tuple(unknowns),
        binary=frozenset(name for name, unknown in unknowns.items() if unknown.is_selector and not unknown.states),
        thinned=frozenset(large if stride > 1 else ()),
        stride=stride,
        relabelled={},
    )


def _averaged(weights: Array, means: Array, variances: Array) -> tuple[Array, Array, Array]:
    """Several components as one: its weight, mean and variance, each with a first axis of length 1."""
    mean, var = _mixed([(weights, means, variances)])
    return weights.sum(keepdims=True), mean[None], var[None]


def _mixed(components: Sequence[tuple[Array, Array, Array]]) -> tuple[Array, Array]:
    """The mean and variance of a mixture, by the law of total variance. A component of no weight may hold anything."""
    weights, means, variances = map(np.concatenate, zip(*components, strict=True))
    counts = weights > 1e-12 * weights.sum()
    weights, means, variances = weights[counts] / weights.sum(), means[counts], variances[counts]
    mean = np.tensordot(weights, means, 1)
    return mean, np.tensordot(weights, variances + (means - mean) ** 2, 1)


def _spread_out(found: WeightedPoints, picks: Array, rng: np.random.Generator) -> Array:
    """Draws from a kernel about each picked point, shrunk to keep the mean and covariance (Liu and West, 2001)."""
    mean, picked = found.weights @ found.points, found.points[picks]
    width = BANDWIDTH / math.sqrt(found.effective)
    root = np.linalg.qr((picked - mean) / math.sqrt(len(picks)), "r")
    return np.asarray(
        mean + math.sqrt(1 - width**2) * (picked - mean) + width * rng.standard_normal(picked.shape) @ root
    )


def _matched(draws: Array, mean: Array, var: Array) -> Array:
    """The draws, moved and scaled to the moments that are known exactly."""
    sd = draws.std(0)
    return np.asarray(mean + (draws - draws.mean(0)) * np.sqrt(var) / np.where(sd > 0, sd, 1.0))
