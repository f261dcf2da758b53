"""A forecast: the posterior of steps that have no data.

The steps to come are added to the data as gaps. No factor of q covers them, so they are read just as the steps after a
sequence's last observation are in any fit, each by its own distribution given the step before.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.blocks.base.marginals import Marginal
from ppl.data.bind import bind_new, given_after
from ppl.data.dataset import Dataset
from ppl.data.given import Given, plates_of, support_of
from ppl.data.labels import joined
from ppl.data.steps import require_later
from ppl.data.times import times_of
from ppl.data.usage import is_constant
from ppl.distributions.constraints import Constraint
from ppl.errors import DataError, ModelError, listed
from ppl.graph.model import Graph, Variable
from ppl.inference.problem import Problem
from ppl.numerics.arrays import Array
from ppl.numerics.sequences import Sequences
from ppl.posterior.joint.given import as_points
from ppl.posterior.joint.posterior import FittedFactor, JointPosterior, padded
from ppl.posterior.joint.withheld import Withheld
from ppl.posterior.marginals.posterior import Posterior
from ppl.posterior.marginals.some_members import Past, SomeMembers
from ppl.posterior.predict.carrying import carried, covering
from ppl.posterior.predict.inference import infer
from ppl.posterior.predict.steps import chains_along, ending, on_steps

SURE = 0.01
"""The sd below which a probability is all but known. For a spread, it is twice this share of the mean."""


def forecast(
    fitted: Problem, posterior: JointPosterior, name: str, ahead: int, data: Any, new: str | Collection[str] | None
) -> Posterior:
    """The predictive distribution of a variable at the next `ahead` steps of each sequence.

    Data with observed values is another past to go on from, whose last rows hold any inputs of the steps to come. Data
    with none holds only those inputs.
    """
    graph, along = posterior.graph, _timeline(posterior.graph, name)
    given = Given(graph) if data is None else given_after(graph, data, posterior.dataset, new, ())
    if any(map(given.has_any, graph.of_kind("observed"))):
        posterior, data = infer(fitted, carried(posterior, data, new)[0])[1], None
        if _inputs(graph, name, along):
            rows = _unobserved_ends(posterior, name, along, ahead)
            earlier = np.delete(np.arange(posterior.size(along)), rows)
            return _at_rows(posterior, name, along, rows, Past(posterior, earlier))
    if data is None:
        future = _blank_steps(posterior, name, along, ahead)
    else:
        future = bind_new(graph, data, posterior.dataset, new=[along])[0]
        _require_steps(graph, future, along, ahead)
        _require_next(given, posterior.dataset, future, along)
    chains = chains_along(graph, along, [name])
    last = _with_sure_steps(ending(posterior, along, chains), chains)
    rows = last.size(along) + np.arange(future.size(along))
    history = Past(posterior, np.arange(posterior.size(along)))
    return _at_rows(_followed_by(last, future, name, along), name, along, rows, history)


def _with_sure_steps(posterior: JointPosterior, chains: Collection[str]) -> JointPosterior:
    """A posterior in which the probabilities and spreads of the chains' steps count as known, if they all but are.

    Only draws can average over them, since every step shares them. Draws would then err by far more than this does.
    """
    graph, scales, others = posterior.graph, set[str](), set[str]()
    for law in (law for name in chains for law in graph[name].distributions):
        for key, argument in law.arguments.items():
            is_scale = key in ("p", "precision", "variance", "sd")
            (scales if is_scale else others).update(graph.inline(argument).names)

    def is_sure(fitted: FittedFactor) -> bool:
        if not {*fitted.block.variables} <= scales - others - {*chains} or fitted.sample:
            return False
        return all(_is_narrow(fitted.marginal(name), support_of(graph[name])) for name in fitted.names)

    return replace(posterior, factors=tuple(as_points(f) if is_sure(f) else f for f in posterior.factors))


def _is_narrow(marginal: Marginal, support: Constraint) -> bool:
    if support.discrete or support.low != 0 or support.rank > 1:
        return False
    return bool((np.sqrt(marginal.var()) < SURE * (1.0 if support.high == 1 else 2 * marginal.mean())).all())


def _timeline(graph: Graph, name: str) -> str:
    """The plate along which a variable can be forecast."""
    plates = [plate for plate in graph[name].plates if chains_along(graph, plate, [name])]
    if len(plates) != 1:
        raise ModelError(
            f"`ahead=` needs a variable that follows one Chain, but {name!r} follows {len(plates) or 'none'}."
        )
    return plates[0]


def _inputs(graph: Graph, name: str, along: str) -> list[str]:
    """The known variables that a variable depends on and that may change from step to step."""
    ancestors = graph.ancestry([name])
    known = (v for v in graph.of_kind("data", "index") if v.name in ancestors and along in v.plates)
    return [variable.name for variable in known if not is_constant(variable)]


def _of_each(graph: Graph, along: str) -> str:
    return f" of each {parent!r}" if (parent := graph.plates[along].within) else ""


def _blank_steps(posterior: JointPosterior, name: str, along: str, ahead: int) -> Dataset:
    """The fit's data with `ahead` steps of each sequence in place of its own. An inner plate has a row in each."""
    graph, parent = posterior.graph, posterior.graph.plates[along].within
    if inputs := _inputs(graph, name, along):
        raise DataError(
            f"A forecast needs {listed(inputs)} for the {ahead} steps to come{_of_each(graph, along)}. Give that as "
            f"the data, and leave out {listed(variable.name for variable in graph.of_kind('observed'))}."
        )
    fitted, count = posterior.dataset, ahead * (posterior.size(parent) if parent else 1)
    parents = {plate: np.arange(count) for plate in fitted.labels if along in graph.lineage(plate)[:-1]}
    labels = {**fitted.labels, **dict.fromkeys([along, *parents], range(count))}
    values = {name: array for name, array in fitted.values.items() if along not in graph[name].plates}
    for variable in graph.of_kind("data", "index"):
        if along in variable.plates and is_constant(variable):
            value = (
                variable.value if variable.kind == "data" else fitted.code(str(variable.ranges_over), variable.value)
            )
            values[variable.name] = np.broadcast_to(value, [len(labels[plate]) for plate in plates_of(variable)])
    parents |= {along: np.arange(count) // ahead} if parent else {}
    return replace(fitted, labels=labels, values=values, seen={}, parents={**fitted.parents, **parents})


def _require_steps(graph: Graph, future: Dataset, along: str, ahead: int) -> None:
    parent = graph.plates[along].within
    counts = np.bincount(future.parents[along]) if parent else np.array([future.size(along)])
    if len(wrong := np.flatnonzero((counts != ahead) & (counts > 0))):
        where = future.describe([parent], wrong[:1].tolist()) if parent else ""
        raise DataError(
            f"A forecast with ahead={ahead} takes that many rows{_of_each(graph, along)} that it is for, but the data "
            f"has {counts[wrong[0]]}{where}."
        )


def _require_next(given: Given, past: Dataset, future: Dataset, along: str) -> None:
    """Refuse steps whose dates or numbers are not those that come next. Numbers from 0 or 1 only count the steps."""
    before, after = (
        each.aliases.get(along, own) if isinstance(own := each.labels[along], range) else own for each in (past, future)
    )
    if isinstance(before, range) or isinstance(after, range):
        return
    is_named = any(span.name == along for _, span in given.spans_on(along))
    if times_of(after) is not None or (is_named and not np.isin(after, (0, 1)).any()):
        parents = np.concatenate([past.parents[along], future.parents[along]]) if along in past.parents else None
        require_later(along, joined([before, after]), parents, len(before))


def _unobserved_ends(posterior: JointPosterior, name: str, along: str, ahead: int) -> Array:
    """The last `ahead` rows of each sequence, which must have no observed value."""
    graph, dataset = posterior.graph, posterior.dataset
    first, depth = Sequences(dataset.previous(along)).positions
    lengths = np.bincount(first)[first]
    rows = np.flatnonzero(depth >= lengths - ahead)
    observed = [graph[each] for each in posterior.observed if along in plates_of(graph[each])]
    if lengths.min() < ahead or any(_seen(dataset, v).take(rows, plates_of(v).index(along)).any() for v in observed):
        raise DataError(
            f"A forecast needs {listed(_inputs(graph, name, along))} for the {ahead} steps to come. After the past"
            f"{_of_each(graph, along)}, add {ahead} rows with those values, and no {listed(posterior.observed)}."
        )
    return rows


def _seen(dataset: Dataset, variable: Variable) -> Array:
    return np.broadcast_to(dataset.seen.get(variable.name, True), tuple(map(dataset.size, plates_of(variable))))


def _followed_by(past: JointPosterior, future: Dataset, name: str, along: str) -> JointPosterior:
    """A posterior whose data is padded with some steps, in which nothing is observed."""
    graph, steps = past.graph, past.size(along)
    labels = {**future.labels, along: range(steps + future.size(along))}
    parents = {p: codes + steps if graph.plates[p].within == along else codes for p, codes in future.parents.items()}
    if along in parents:
        parents[along] = np.concatenate([past.dataset.parents[along], future.parents[along]])
    values, seen = dict[str, Any](), dict[str, Array]()
    read = graph.ancestry(chains_along(graph, along, [name]))
    for variable in filter(None, map(graph.variables.get, graph.ancestry([name]))):
        plates, before = plates_of(variable), past.dataset.values.get(variable.name)
        shape = tuple(len(labels[plate]) for plate in plates)
        if variable.kind == "observed":
            if before is not None and (variable.first or (variable.name in read and not isinstance(before, Withheld))):
                values[variable.name] = _grown(np.asarray(before), shape)
                seen[variable.name] = padded(_seen(past.dataset, variable), shape)
        elif variable.name in future.values and along in plates:
            after, axis = np.asarray(future.values[variable.name]), plates.index(along)
            # An input that was withheld is never read at these steps, whose states are fitted.
            before = after.take([0], axis) if before is None or isinstance(before, Withheld) else np.asarray(before)
            own = (*shape[:axis], steps, *shape[axis + 1 :])
            values[variable.name] = np.concatenate([_grown(before, own), after], axis)
        elif variable.name in future.values:
            values[variable.name] = future.values[variable.name]
    weights = {plate: each for plate, each in future.weights.items() if along not in graph.lineage(plate)}
    dataset = Dataset(labels, values, seen, parents, weights)
    return JointPosterior(
        graph, dataset, tuple(covering(f, f.names, past.dataset.sizes, dataset) for f in past.factors)
    )


def _grown(array: Array, shape: tuple[int, ...]) -> Array:
    """An array that is padded to a shape with copies of its edges, which are valid values of the same variable."""
    return np.pad(array, [(0, size - own) for size, own in zip(shape, array.shape, strict=True)], "edge")


def _at_rows(posterior: JointPosterior, name: str, along: str, rows: Array, past: Past) -> Posterior:
    """A variable at some steps, which are labelled from 1 in each sequence."""
    graph, whole = posterior.graph, posterior.dataset
    shown = on_steps(graph, replace(whole, values={}, seen={}), along, rows)
    members: Mapping[str, Array] = {along: rows}
    labels, parents = (
        dict(whole.labels),
        {**whole.parents, **({along: shown.parents[along]} if along in whole.parents else {})},
    )
    for inner in (plate for plate in whole.labels if along in graph.lineage(plate)[:-1]):
        outer = members[str(graph.plates[inner].within)]
        members = {**members, inner: np.flatnonzero(np.isin(whole.parents[inner], outer))}
        labels[inner], parents[inner] = (
            range(len(members[inner])),
            np.searchsorted(outer, whole.parents[inner][members[inner]]),
        )
    labels[along] = 1 + Sequences(shown.previous(along)).positions[1]
    return SomeMembers(Posterior.named(posterior, name), members, Dataset(labels, {}, parents=parents), past)
