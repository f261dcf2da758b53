"""The density of q at its own draws, from its factors' parameters and `scipy.stats`."""

from functools import singledispatch
from itertools import product

import numpy as np
from helpers.densities import DENSITIES
from scipy import special, stats

from ppl.blocks.discrete_chain.factor import DiscreteChainFactor
from ppl.blocks.enumerated.factor import EnumeratedFactor
from ppl.blocks.family.factor import FamilyFactor
from ppl.blocks.gaussian.factor import GaussianFactor
from ppl.blocks.grid.factor import GridFactor
from ppl.blocks.mixture.factor import GridMixtureFactor, StateMixtureFactor
from ppl.blocks.normal_wishart.factor import NormalWishartFactor
from ppl.ir.plates import GRID
from ppl.ir.statistics import IndicatorOf, ValueOf


@singledispatch
def log_density(factor, draws, seen):
    """For each draw and copy. Entries that are `seen` are data, and so no part of q."""
    raise TypeError(f"Give {type(factor).__name__} a density here, so that its bound is checked.")


@log_density.register
def _family(factor: FamilyFactor, draws, seen):
    parameters = [factor.arrays[name] for name in factor.kind.parameters()]
    density = DENSITIES[factor.kind.__name__](draws[factor.name], *parameters)
    return np.where(seen[factor.name].reshape(*factor.shape, -1).all(-1), 0.0, density)


@log_density.register
def _enumerated(factor: EnumeratedFactor, draws, seen):
    members = np.indices(factor.shape, sparse=True)
    tables = (
        factor.arrays[f"p {name}"][(*members, *map(draws.get, clique))] for name, clique in factor.cliques.items()
    )
    return sum(map(np.log, tables))


@log_density.register
def _gaussian(factor: GaussianFactor, draws, seen):
    deviations = {name: draws[name] - factor.expect(ValueOf(name)) for name in factor.modes()}
    return _about_the_mean(factor, deviations, seen)


@log_density.register
def _scaled(factor: NormalWishartFactor, draws, seen):
    """Multiplied by the root of the precision, the deviations follow the unit Gaussian."""
    scale, unit, white, jacobian = factor.scale, factor.unit, {}, 0.0
    precision = draws[scale.name] if factor.event else draws[scale.name][..., None, None]
    root = np.linalg.cholesky(precision if scale.kind.power > 0 else np.linalg.inv(precision))
    for name, axes in unit.layout.axes.items():
        front = [1 + axes.index(plate) for plate in (*factor.batch_axes, *filter(None, [factor.event]))]
        deviation = np.moveaxis(draws[name] - unit.expect(ValueOf(name)), front, range(1, 1 + len(front)))
        columns = root.swapaxes(-1, -2) @ deviation.reshape(*root.shape[:-1], -1)
        white[name] = np.moveaxis(columns.reshape(deviation.shape), range(1, 1 + len(front)), front)
        jacobian += columns.shape[-1] * np.linalg.slogdet(root)[1]
    conditional = _about_the_mean(unit, white, seen).reshape(*root.shape[:-2], -1).sum(-1)
    return log_density(scale, draws, seen) + conditional + jacobian


def _cells(grid, x):
    """The point of the grid that each value is nearest to, and the log width of its cell there."""
    free, support = grid.arrays["free"], grid.support
    if support.low < 0:
        at, stretch = x, 1.0
    else:
        at, stretch = (special.logit(x), x * (1 - x)) if support.high == 1 else (np.log(x), x)
    return np.abs(at[..., None] - free).argmin(-1), np.log((free[..., 1] - free[..., 0]) * stretch)


@log_density.register
def _grid(factor: GridFactor, draws, seen):
    points, log_widths = _cells(factor, draws[factor.name])
    masses = np.take_along_axis(factor.arrays["p"][None], points[..., None], -1)[..., 0]
    return np.where(seen[factor.name], 0.0, np.log(masses) - log_widths)


@log_density.register
def _governed(factor: GridMixtureFactor, draws, seen):
    points, _ = _cells(factor.grid, draws[factor.grid.name])
    density, known = log_density(factor.grid, draws, seen), {name: seen[name][None] for name in factor.orders}
    for point in np.unique(points):
        own = {name: draws[name][points == point][:, None] for name in factor.orders}
        given = log_density(factor.parts["inner"].take(GRID, slice(point, point + 1)), own, known)
        density[points == point] += given.reshape(len(given), -1).sum(1)
    return density


@log_density.register
def _conditional(factor: StateMixtureFactor, draws, seen):
    """The inner density is taken in every state, and the drawn state's is picked."""
    inner, states, lead = factor.parts["inner"], draws[factor.name], len(factor.shape)

    def in_every_state(arrays, before):
        orders = {name: [*range(before), *(before + np.argsort(order))] for name, order in factor.orders.items()}
        moved = {name: np.expand_dims(arrays[name].transpose(orders[name]), before + lead) for name in orders}
        return {name: array.repeat(inner.shape[lead], before + lead) for name, array in moved.items()}

    given = log_density(inner, in_every_state(draws, 1), in_every_state(seen, 0))
    given = given.reshape(*states.shape, inner.shape[lead], -1).sum(-1)
    chosen = np.take_along_axis(given, states[..., None], -1)[..., 0]
    return log_density(factor.parts["selector"], draws, seen) + chosen


@log_density.register
def _discrete_chain(factor: DiscreteChainFactor, draws, seen):
    """A Markov chain is the product of its pairs' probabilities over those of the steps that they share."""
    sequences, names = factor.sequences, list(factor.states)
    rows, now = np.indices((*factor.shape, len(sequences)), sparse=True), [draws[name] for name in names]
    singles = factor.expect(IndicatorOf(*names))[(*rows, *now)]
    before = [states[..., sequences.previous] for states in now]
    pairs = factor.expect(IndicatorOf(*map(factor.lagged.get, names), *names))[(*rows, *before, *now)]
    steps = np.log(np.where(sequences.follows, pairs / singles[..., sequences.previous], singles))
    return steps.sum(-1) if sequences.owners is None else steps @ np.eye(sequences.count)[sequences.owners]


def _about_the_mean(factor, deviations, seen):
    """A ragged chain has one more axis in its result, for its sequences."""
    layout, sequences = factor.layout, getattr(factor, "sequences", None)
    width = layout.widths["A"] // (2 if sequences is not None else 1)
    fixed = {name: seen[name] | (name in layout.points) for name in deviations}
    deviations, fixed = _stacked(factor, deviations, 1, width), _stacked(factor, fixed, 0, width).astype(bool)
    is_ragged = sequences is not None and sequences.owners is not None
    parts = [sequences.owners.repeat(width) == owner for owner in range(sequences.count)] if is_ragged else [True]
    density = np.zeros((*deviations.shape[:-1], len(parts)))
    for copy, (position, part) in product(np.ndindex(factor.shape), enumerate(parts)):
        if (free := part & ~fixed[copy]).any():
            root = np.linalg.cholesky(_covariance(factor, copy, width)[free][:, free])
            normal = stats.multivariate_normal(cov=stats.Covariance.from_cholesky(root))
            density[:, *copy, position] = normal.logpdf(deviations[:, *copy][:, free])
    return density if is_ragged else density[..., 0]


def _stacked(factor, arrays, leading, width):
    """One vector for each copy: the groups of the eliminated plate, and then the dense part."""
    layout = factor.layout
    lead = (*next(iter(arrays.values())).shape[:leading], *factor.shape)
    parts = {"A": np.zeros((*lead, layout.groups, layout.widths["A"])), "C": np.zeros((*lead, layout.widths["C"]))}
    for name, array in arrays.items():
        layout.entries(parts, name, factor.batch_axes)[...] = array
    return np.concatenate([parts["A"][..., :width].reshape(*lead, -1), parts["C"]], -1)


def _covariance(factor, copy, width):
    """Given the dense part, groups are independent, or else they are the steps of a Markov chain."""
    dense, groups = factor.dense_covariance()[copy], factor.layout.groups
    given = np.zeros((groups, width, groups, width))
    for group in range(groups):
        pair = factor.arrays["A given C"][copy][group]
        given[group, :, group] = pair[:width, :width]
        if len(pair) > width and factor.sequences.follows[group]:
            gain = pair[:width, width:] @ np.linalg.inv(pair[width:, width:])
            given[group, :, :group] = np.tensordot(gain, given[factor.sequences.previous[group], :, :group], 1)
            given[:group, :, group] = given[group, :, :group].transpose(1, 2, 0)
    across = factor.arrays["B"][copy][:, :width].reshape(groups * width, len(dense))
    grouped = given.reshape(len(across), len(across)) + across @ np.linalg.pinv(dense) @ across.T
    return np.block([[grouped, across], [across.T, dense]])
