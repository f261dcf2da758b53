"""Labelled draws, in the tree of datasets that ArviZ reads."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from ppl.data.labels import as_array
from ppl.errors import Error
from ppl.factors.base import Array
from ppl.graph.model import Variable
from ppl.results.belief import Belief
from ppl.results.draws import check_whole, sample

if TYPE_CHECKING:
    import xarray as xr

MOST_ENTRIES = 10_000


def to_tree(belief: Belief, names: str | Collection[str] | None, draws: int, chains: int, seed: int) -> xr.DataTree:
    """ArviZ's own `from_dict` takes different arguments in versions 0 and 1, but both read a plain tree."""
    try:
        import xarray as xr
    except ImportError:
        raise Error("to_arviz() needs ArviZ. Install it with: pip install 'ppl-vb[arviz]'") from None

    check_whole("draws", draws, 1)
    check_whole("chains", chains, 1)
    asked = [names] if isinstance(names, str) else names
    variables = _small_unknowns(belief) if asked is None else [belief.graph[name] for name in asked]
    if not variables:
        raise Error(f"Name the variables to export. Unasked, only those of up to {MOST_ENTRIES:,} entries are.")
    keys = _keys(variable.name for variable in variables)
    exprs = [(variable.ref, variable.axes) for variable in variables]
    groups: dict[str, dict[str, xr.DataArray]] = {}
    for variable, values in zip(variables, sample(belief, exprs, chains * draws, seed), strict=True):
        coords = _coords(belief, variable, keys.values())
        if belief.sources(frozenset([variable.name])):
            group, values = "posterior", values.reshape(chains, draws, *values.shape[1:])
            coords = {"chain": as_array(range(chains)), "draw": as_array(range(draws)), **coords}
        else:
            group, values = "constant_data", values[0]
        groups.setdefault(group, {})[keys[variable.name]] = xr.DataArray(values, coords, list(coords))
    return xr.DataTree.from_dict({group: xr.Dataset(arrays) for group, arrays in groups.items()})


def _small_unknowns(belief: Belief) -> list[Variable]:
    return [
        variable
        for variable in belief.graph.of_kind("latent", "param", "deterministic")
        if math.prod(belief.size(axis.plate) for axis in variable.axes) <= MOST_ENTRIES
        and (belief.origins(variable.name) != ["prior"] or all(prior.is_proper for prior in variable.distributions))
    ]


def _keys(names: Iterable[str]) -> dict[str, str]:
    keys: dict[str, str] = {}
    for name in names:
        keys[name] = _free(name, keys.values())
    return keys


def _coords(belief: Belief, variable: Variable, taken: Collection[str]) -> dict[str, Array]:
    """xarray has one namespace for variables and dimensions, and no array has a dimension twice."""
    coords: dict[str, Array] = {}
    for axis in variable.axes:
        others = [plate for plate in belief.graph.plates if plate != axis.plate]
        coords[_free(axis.plate, [*taken, *others, *coords])] = as_array(belief.dataset.labels[axis.plate])
    return coords


def _free(name: str, taken: Collection[str]) -> str:
    """In a tree, a slash would start a branch."""
    name = name.replace("/", "_")
    return _free(name + "_", taken) if name in ("chain", "draw", *taken) else name
