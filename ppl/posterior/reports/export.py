"""Labelled draws, in the tree of datasets that ArviZ reads."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, cast

from ppl.data.labels import as_array
from ppl.errors import Error, check_whole, unused
from ppl.graph.model import Variable
from ppl.numerics.arrays import Array
from ppl.posterior.joint.cache import FactorCache
from ppl.posterior.joint.draws import sample
from ppl.posterior.joint.posterior import FittedFactor, JointPosterior
from ppl.posterior.joint.withheld import is_readable

MOST_ENTRIES, CHAINS, DRAWS = 10_000, 4, 500


def to_arviz(posterior: JointPosterior, names: str | Collection[str] | None, draws: int | None, seed: int) -> Any:
    """ArviZ's `from_dict` takes different arguments in versions 0 and 1, so the tree is built with xarray."""
    try:
        import arviz as az
        import xarray as xr
    except ImportError:
        raise Error("to_arviz() needs ArviZ. Install it with: pip install 'ppl-vb[arviz]'") from None

    asked = [names] if isinstance(names, str) else names
    variables = _small_unknowns(posterior) if asked is None else [posterior.graph[name] for name in asked]
    if not variables:
        raise Error(f"Name the variables to export. Unasked, only those of up to {MOST_ENTRIES:,} entries are.")
    chains, length = _chains(posterior, variables, draws)
    keys = _keys(variable.name for variable in variables)
    exprs = [(variable.ref, variable.axes) for variable in variables]
    groups: dict[str, dict[str, xr.DataArray]] = {}
    for variable, values in zip(variables, sample(_in_order(posterior), exprs, chains * length, seed), strict=True):
        coords = _coords(posterior, variable, keys.values())
        if posterior.sources(frozenset([variable.name])):
            group, values = "posterior", values.reshape(chains, length, *values.shape[1:])[:, :draws]
            coords = {"chain": as_array(range(chains)), "draw": as_array(range(values.shape[1])), **coords}
        else:
            group, values = "constant_data", values[0]
        groups.setdefault(group, {})[keys[variable.name]] = xr.DataArray(values, coords, list(coords))
    tree = xr.DataTree.from_dict({group: xr.Dataset(arrays) for group, arrays in groups.items()})
    return cast(Any, az).from_datatree(tree) if az.__version__.startswith("0.") else tree


def _chains(posterior: JointPosterior, variables: list[Variable], draws: int | None) -> tuple[int, int]:
    """How many there are, and their length. Draws from q are independent, so their chains are only for form."""
    if draws is not None:
        check_whole("draws", draws, 1)
    read = frozenset[str]().union(*(posterior.graph.inline(variable.ref).names for variable in variables))
    for part in posterior.factors:
        if part.sample and read.intersection(part.names):
            return part.sample.chains, len(part.sample.steps(read))
    return CHAINS, draws or DRAWS


def _in_order(posterior: JointPosterior) -> JointPosterior:
    """A sampler's draws come chain by chain, as they were made, so that ArviZ can judge how they mixed."""

    def ordered(part: FittedFactor) -> FittedFactor:
        return replace(part, cache=FactorCache(part.cache.identity, partial(replace, part.factor, is_ordered=True)))

    return replace(posterior, factors=tuple(ordered(part) if part.sample else part for part in posterior.factors))


def _small_unknowns(posterior: JointPosterior) -> list[Variable]:
    return [
        variable
        for variable in posterior.graph.of_kind("latent", "param", "deterministic")
        if math.prod(posterior.size(axis.plate) for axis in variable.axes) <= MOST_ENTRIES
        and is_readable(posterior, variable.name)
        and posterior.is_proper(variable.name)
    ]


def _keys(names: Iterable[str]) -> dict[str, str]:
    keys: dict[str, str] = {}
    for name in names:
        keys[name] = _free(name, keys.values())
    return keys


def _coords(posterior: JointPosterior, variable: Variable, taken: Collection[str]) -> dict[str, Array]:
    """xarray has one namespace for variables and dimensions, and no array has a dimension twice."""
    coords: dict[str, Array] = {}
    for axis in variable.axes:
        others = [plate for plate in posterior.graph.plates if plate != axis.plate]
        coords[_free(axis.plate, [*taken, *others, *coords])] = as_array(posterior.dataset.labels[axis.plate])
    return coords


def _free(name: str, taken: Collection[str]) -> str:
    """In a tree, a slash would start a branch."""
    return unused(name.replace("/", "_"), ("chain", "draw", *taken))
