"""The last steps of a fit's chains, which are all of the past that the future depends on."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ppl.blocks.base.factor import Factor
from ppl.blocks.base.marginals import Discrete
from ppl.blocks.base.sample import LOG_JOINT, Sample
from ppl.data.dataset import Dataset
from ppl.data.given import plates_of
from ppl.graph.model import Graph
from ppl.numerics.arrays import Array
from ppl.numerics.sequences import Sequences
from ppl.posterior.joint.cache import FactorCache
from ppl.posterior.joint.draws import BATCH_SIZE
from ppl.posterior.joint.groups import SampledGroup
from ppl.posterior.joint.posterior import FittedFactor, JointPosterior
from ppl.posterior.joint.withheld import Withheld

DRAWS = 8000


def chains_along(graph: Graph, plate: str, names: Collection[str]) -> list[str]:
    """The chains along a plate that these variables are, or depend on."""
    ancestors = graph.ancestry(names)
    return [v.name for v in graph.variables.values() if v.first and v.plates[-1] == plate and v.name in ancestors]


def last_steps(posterior: JointPosterior, plate: str, chains: Collection[str]) -> Array:
    """The rows of each sequence from the last few at which all these chains are observed or fitted, to its end."""
    sequences = Sequences(posterior.dataset.previous(plate))
    is_kept = np.zeros(len(sequences), bool)
    for name in chains:
        is_kept |= ~posterior.covers(name).reshape(-1, len(sequences)).all(0)
    is_kept[sequences.previous[is_kept]] = is_kept[sequences.last] = True
    for _ in range(max((posterior.graph[name].order for name in chains), default=1) - 1):
        is_kept[sequences.previous[is_kept]] = True
    first, depth = sequences.positions
    start = np.full(len(sequences), len(sequences))
    np.minimum.at(start, first[is_kept], depth[is_kept])
    return np.flatnonzero(depth >= start[first])


def on_steps(graph: Graph, dataset: Dataset, plate: str, rows: Array) -> Dataset:
    """The data of some rows of a plate, with no rows of the plates within it. What was withheld stays so."""
    inner = {other for other in dataset.labels if plate in graph.lineage(other)[:-1]}
    kept = {plate: rows} | dict.fromkeys(inner, np.zeros(0, np.intp))

    def taken(array: Any, plates: tuple[str, ...]) -> Any:
        for axis, each in enumerate(() if isinstance(array, Withheld) else plates):
            array = np.asarray(array).take(kept[each], axis) if each in kept else array
        return array

    def by_variable(arrays: Mapping[str, Any]) -> dict[str, Any]:
        return {n: taken(array, plates_of(graph[n])) for n, array in arrays.items() if graph[n].ranges_over not in kept}

    return Dataset(
        {**dataset.labels, **{each: range(len(members)) for each, members in kept.items()}},
        by_variable(dataset.values),
        by_variable(dataset.seen),
        {each: taken(codes, (each,)) for each, codes in dataset.parents.items()},
        {each: taken(weights, (each,)) for each, weights in dataset.weights.items()},
        {each: labels for each, labels in dataset.aliases.items() if each not in kept},
    )


def ending(posterior: JointPosterior, plate: str, chains: Collection[str], drawing: bool = False) -> JointPosterior:
    """The marginal of a posterior on the `last_steps` of some chains and all that lies off their plate.

    By the Markov property, no other row matters to a later step. If a factor cannot give its marginal, all rows are
    kept; or, if `drawing`, draws stand for that factor.
    """
    posterior = posterior.endings.get(plate, posterior)
    graph, rows = posterior.graph, last_steps(posterior, plate, chains)
    read, factors = carried_forward(posterior, chains), []
    for fitted in posterior.factors:
        names = [
            n for n in fitted.names if plate not in graph[n].plates or (n in read and plate in plates_of(graph[n]))
        ]
        factors += [fitted.only(names)] if names else []
    shortened = [_at_steps(graph, fitted, plate, rows, drawing) for fitted in factors]
    if None in shortened:
        rows = np.arange(posterior.size(plate))
    kept = tuple(factors if None in shortened else filter(None, shortened))
    return JointPosterior(graph, on_steps(graph, posterior.dataset, plate, rows), kept)


def carried_forward(posterior: JointPosterior, chains: Collection[str]) -> Collection[str]:
    """The variables whose last steps matter to later ones: the chains, and their inputs if they end unobserved."""
    return chains if all(posterior.covers(name).all() for name in chains) else posterior.graph.ancestry(chains)


def _at_steps(graph: Graph, fitted: FittedFactor, plate: str, rows: Array, drawing: bool) -> FittedFactor | None:
    axis_of = {n: plates_of(graph[n]).index(plate) for n in fitted.block.variables if plate in plates_of(graph[n])}
    if axis_of.keys().isdisjoint(fitted.names):
        return fitted
    factor, block, identity = fitted.factor.at_steps(plate, rows, axis_of), fitted.block, fitted.cache.identity
    if factor is None and drawing:
        factor, block = _drawn(graph, fitted, rows, axis_of), SampledGroup.of(graph, fitted.names)
    if factor is None:
        return None
    return replace(
        fitted,
        block=block,
        cache=FactorCache((identity, "last steps"), partial(_itself, factor)),
        covered={each: mask[rows] if each == plate else mask for each, mask in fitted.covered.items()},
        needed={n: mask.take(rows, axis_of[n]) if n in axis_of else mask for n, mask in fitted.needed.items()},
    )


def _drawn(graph: Graph, fitted: FittedFactor, rows: Array, axis_of: Mapping[str, int]) -> Sample:
    """A factor's exact means and variances, and joint draws, with its steps cut down to these rows."""

    def cut(name: str, array: Array, lead: int = 0) -> Array:
        return array.take(rows, lead + axis_of[name]) if name in axis_of else array

    size = max(1, min(DRAWS, BATCH_SIZE // fitted.entries))
    stream = fitted.factor.stream(np.random.default_rng(0), DRAWS, size, fitted.names)
    batches = [{name: cut(name, batch[name], 1) for name in fitted.names} for batch in stream]
    arrays, binary = {LOG_JOINT: np.broadcast_to(0.0, (DRAWS, 1))}, set()
    for name in fitted.names:
        marginal = fitted.marginal(name)
        arrays[f"draws {name}"] = np.concatenate([batch[name] for batch in batches])[:, None]
        if isinstance(marginal, Discrete):
            arrays[f"mean {name}"] = cut(name, marginal.probabilities)
            binary |= set() if graph[name].ranges_over else {name}
        else:
            arrays |= {f"mean {name}": cut(name, marginal.mean()), f"var {name}": cut(name, marginal.var())}
    fields: dict[str, Any] = {"binary": frozenset(binary), "thinned": frozenset(), "stride": 1, "relabelled": {}}
    return Sample(batch_axes=(), shape=(), arrays=arrays, variables=fitted.names, **fields)


def _itself(factor: Factor) -> Factor:
    return factor
