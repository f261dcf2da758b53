"""Labelled draws, in the tree of datasets that ArviZ reads."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from ppl.data.labels import as_array, for_tables
from ppl.errors import Error, check_whole, unused
from ppl.graph.limits import check_room
from ppl.graph.model import Variable
from ppl.ir.nodes import Axis, Expr
from ppl.numerics.arrays import Array
from ppl.posterior.joint.cache import FactorCache
from ppl.posterior.joint.draws import DRAW, draw_batches, drawn, replicate
from ppl.posterior.joint.evaluator import Evaluator
from ppl.posterior.joint.posterior import FittedFactor, JointPosterior
from ppl.posterior.joint.withheld import is_readable
from ppl.posterior.reports.pointwise import Pointwise

MOST_ENTRIES, CHAINS, DRAWS = 10_000, 4, 500


def to_arviz(posterior: JointPosterior, names: str | Collection[str] | None, draws: int | None, seed: int) -> Any:
    """ArviZ's `from_dict` takes different arguments in versions 0 and 1, so the tree is built with xarray."""
    try:
        import arviz as az
        import xarray as xr
    except ImportError:
        raise Error("to_arviz() needs ArviZ. Install it with: pip install arviz") from None

    asked = [names] if isinstance(names, str) else names
    variables = _small_unknowns(posterior) if asked is None else [posterior.graph[name] for name in asked]
    if not variables:
        raise Error(f"Name the variables to export. Unasked, only those of up to {MOST_ENTRIES:,} entries are.")
    observed = _checkable(posterior) if asked is None else []
    chains, length = _chains(posterior, [*variables, *(posterior.graph[n] for v in observed for n in v.parents)], draws)
    keys = _keys(variable.name for variable in (*variables, *observed))
    groups: dict[str, dict[str, xr.DataArray]] = {}
    arrays = _arrays(_in_order(posterior), variables, observed, chains * length, seed)
    for (group, name), (values, axes) in arrays.items():
        coords = _coords(posterior, axes, keys.values())
        if group == "posterior" and not posterior.sources(frozenset([name])):
            group, values = "constant_data", values[0]
        if group in ("observed_data", "log_likelihood", "posterior_predictive") and name in posterior.dataset.seen:
            values, coords = _without_gaps(posterior.dataset.seen[name], values, coords, f"{keys[name]}_seen")
        if values.ndim > len(coords):
            values = values.reshape(chains, length, *values.shape[1:])[:, :draws]
            coords = {"chain": as_array(range(chains)), "draw": as_array(range(values.shape[1])), **coords}
        groups.setdefault(group, {})[keys[name]] = xr.DataArray(values, coords, list(coords))
    tree = xr.DataTree.from_dict({group: xr.Dataset(arrays) for group, arrays in groups.items()})
    return cast(Any, az).from_datatree(tree) if az.__version__.startswith("0.") else tree


def _arrays(
    posterior: JointPosterior, variables: list[Variable], observed: list[Variable], count: int, seed: int
) -> dict[tuple[str, str], tuple[Array, tuple[Axis, ...]]]:
    """An array with its axes, by group and variable. All but the data have the same joint draws first."""
    check_whole("seed", seed, 0)
    graph, rng = posterior.graph, np.random.default_rng([seed, 2])
    sizes = [_size(posterior, variable) for variable in (*variables, *observed, *observed)]
    check_room("These draws", count * sum(sizes), "Take fewer draws, or name fewer variables.")
    reads: dict[tuple[str, str], tuple[Callable[[Evaluator], Array], tuple[Axis, ...]]] = {
        ("posterior", v.name): (partial(_value, drawn(posterior, v.ref), v.axes), v.axes) for v in variables
    }
    for variable in observed:
        reads["posterior_predictive", variable.name] = partial(replicate, variable=variable, rng=rng), variable.axes
        if pointwise := Pointwise.of(posterior, variable):
            reads["log_likelihood", variable.name] = pointwise.at, pointwise.axes
    names = graph.ancestry(v.name for v in observed).union(*(graph.inline(v.ref).names for v in variables))
    each = draw_batches(posterior, names, count, seed, max(sizes))
    batches = zip(*([read(batch) for read, _ in reads.values()] for batch in each), strict=True)
    found = {key: (np.concatenate(own), axes) for (key, (_, axes)), own in zip(reads.items(), batches, strict=True)}
    return found | {("observed_data", v.name): (np.array(posterior.dataset.array(v.ref)), v.axes) for v in observed}


def _value(expr: Expr, axes: tuple[Axis, ...], draws: Evaluator) -> Array:
    return draws.value(expr, (DRAW, *axes))


def _without_gaps(seen: Array, values: Array, coords: dict[str, Array], name: str) -> tuple[Array, dict[str, Array]]:
    """The entries that were observed, along one dimension. ArviZ would count a gap as an observation."""
    seen = np.asarray(seen.any(tuple(range(len(coords), seen.ndim))))
    labels = next(iter(coords.values()))[seen] if seen.ndim == 1 else np.flatnonzero(seen)
    return values[..., seen], {f"{name}_{seen.ndim}d" if seen.ndim > 1 else name: labels}


def _checkable(posterior: JointPosterior) -> list[Variable]:
    """The observed variables that are small enough to replicate, and whose data and parents are at hand."""
    graph = posterior.graph
    return [
        graph[name]
        for name in posterior.observed
        if _size(posterior, graph[name]) <= MOST_ENTRIES
        and all(is_readable(posterior, each) for each in graph.ancestry([name]))
        and all(_size(posterior, graph[each]) <= 100 * MOST_ENTRIES for each in graph.ancestry([name]))
    ]


def _size(posterior: JointPosterior, variable: Variable) -> int:
    return math.prod(posterior.size(axis.plate) for axis in variable.axes)


def _chains(posterior: JointPosterior, variables: list[Variable], draws: int | None) -> tuple[int, int]:
    """How many there are, and their length. Draws from q are independent, so their chains are only for form."""
    if draws is not None:
        check_whole("draws", draws, 1)
    read = frozenset[str]().union(*(posterior.graph.inline(variable.ref).names for variable in variables))
    for part in posterior.factors:
        if part.sample and read.intersection(part.names):
            if _has_chains(part):
                return part.sample.chains, len(part.sample.steps(read))
            return CHAINS, draws or min(DRAWS, max(1, part.sample.count(read) // CHAINS))
    return CHAINS, draws or DRAWS


def _in_order(posterior: JointPosterior) -> JointPosterior:
    """A sampler's draws come chain by chain, as they were made, so that ArviZ can judge how they mixed."""

    def ordered(part: FittedFactor) -> FittedFactor:
        return replace(part, cache=FactorCache(part.cache.identity, partial(replace, part.factor, is_ordered=True)))

    return replace(posterior, factors=tuple(ordered(part) if _has_chains(part) else part for part in posterior.factors))


def _has_chains(factor: FittedFactor) -> bool:
    return bool(factor.sample and factor.source and factor.source.sample)


def _small_unknowns(posterior: JointPosterior) -> list[Variable]:
    return [
        variable
        for variable in posterior.graph.of_kind("latent", "param", "deterministic")
        if _size(posterior, variable) <= MOST_ENTRIES
        and is_readable(posterior, variable.name)
        and posterior.is_proper(variable.name)
    ]


def _keys(names: Iterable[str]) -> dict[str, str]:
    keys: dict[str, str] = {}
    for name in names:
        keys[name] = _free(name, keys.values())
    return keys


def _coords(posterior: JointPosterior, axes: tuple[Axis, ...], taken: Collection[str]) -> dict[str, Array]:
    """xarray has one namespace for variables and dimensions, and no array has a dimension twice."""
    coords: dict[str, Array] = {}
    for axis in axes:
        others = [plate for plate in posterior.graph.plates if plate != axis.plate]
        coords[_free(axis.plate, [*taken, *others, *coords])] = for_tables(posterior.dataset.labels[axis.plate])
    return coords


def _free(name: str, taken: Collection[str]) -> str:
    """A name that is not taken, and has no slash, which in a tree would start a branch."""
    return unused(name.replace("/", "_"), ("chain", "draw", *taken))
