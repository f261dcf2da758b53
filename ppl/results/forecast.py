"""The steps of a chain that follow its data.

The future is a model of its own: the same graph on the new steps alone, where each chain starts from its last state.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppl.data.dataset import Dataset
from ppl.data.given import plates_of, support_of
from ppl.data.renewal import is_constant
from ppl.distributions import MvNormal, Normal
from ppl.distributions.constraints import BINARY
from ppl.errors import DataError, ModelError, listed
from ppl.factors.base import Array
from ppl.graph.model import Graph, Variable
from ppl.ir.nodes import BIT, ZERO, Axis, Expr, Ref, Same, inverse, where
from ppl.ir.rewrite import fresh_axis, substitute, transform
from ppl.results.belief import Belief, Part
from ppl.results.given import discrete_part, normal_part
from ppl.results.holding import ancestry
from ppl.results.laws import inlined
from ppl.results.moments import Moments
from ppl.results.nonlinear import is_normal
from ppl.results.posterior import Posterior
from ppl.results.quantity import Quantity
from ppl.results.scene import Scene

State = tuple[Array, ...]
"""Probabilities; or a mean and a covariance."""


def timeline(graph: Graph, name: str) -> str:
    """The plate along which a variable can be forecast."""
    plates = {graph[each].plates[-1] for each in ancestry(graph, [name]) if graph[each].first} & {*graph[name].plates}
    if len(plates) != 1:
        raise ModelError(
            f"`ahead=` needs a variable that follows one Chain, but {name!r} follows {len(plates) or 'none'}."
        )
    return plates.pop()


def forecast(belief: Belief, name: str, ahead: int, future: Dataset | None) -> Posterior:
    """`future` holds the known values of the steps to come, if the model has any."""
    graph, along = belief.graph, timeline(belief.graph, name)
    needed = [graph[each] for each in graph.variables if each in ancestry(graph, [name])]
    dataset = _future(belief, along, ahead, needed, future)
    chains = [variable for variable in needed if variable.first and variable.plates[-1] == along]
    lasts = {chain.name: _last(graph, chain) for chain in chains}
    variables: dict[str, Variable] = {}
    for variable in graph.variables.values():
        last = lasts.get(variable.name)
        variables |= (
            {last.name: last, variable.name: _continued(graph, variable, last)} if last else {variable.name: variable}
        )
    parts = (replace(part, names=tuple(n for n in part.names if along not in graph[n].plates)) for part in belief.parts)
    memory = belief.memory.setdefault(("future", along, *lasts), {})
    later = Belief(replace(graph, variables=variables), dataset, tuple(parts), memory)
    states = {chain.name: _last_state(belief, chain) for chain in chains}
    later = replace(later, parts=(*later.parts, *(_as_part(later, lasts[n], state) for n, state in states.items())))
    exact = [_propagated(later, variables[n], lasts[n], state) for n, state in states.items()]
    marginals = replace(later, parts=(*later.parts, *filter(None, exact)))
    return Posterior(name, Quantity.named(later, name), Quantity.named(marginals, name).marginal())


def _future(belief: Belief, along: str, ahead: int, needed: list[Variable], given: Dataset | None) -> Dataset:
    graph, fitted, parent = belief.graph, belief.dataset, belief.graph.plates[along].within
    sequences = fitted.size(parent) if parent else 1
    parents = {along: np.repeat(np.arange(sequences), ahead)} if parent else {}
    labels = {**fitted.labels, along: np.tile(np.arange(1, ahead + 1), sequences)}
    values = {name: array for name, array in fitted.values.items() if along not in graph[name].plates}
    for variable in (v for v in needed if v.kind in ("data", "index") and along in v.plates):
        shape = tuple(len(labels[plate]) for plate in plates_of(variable))
        if given is None and is_constant(variable):
            values[variable.name] = np.broadcast_to(fitted.values[variable.name].flat[0], shape)
        elif (
            given is None
            or given.values[variable.name].shape != shape
            or (parent and not np.array_equal(given.parents[along], parents[along]))
        ):
            raise DataError(
                f"A forecast needs {variable.name!r} for the {ahead} steps to come{' of each ' + repr(parent) + ' in turn' if parent else ''}. "
                f"Give it as the data, and leave out {listed(v.name for v in graph.of_kind('observed'))}."
            )
        else:
            values[variable.name] = given.values[variable.name]
    seen = {name: mask for name, mask in fitted.seen.items() if name in values}
    weights = {plate: each for plate, each in fitted.weights.items() if plate != along}
    return Dataset(labels, values, seen, {**fitted.parents, **parents}, weights)


def _last(graph: Graph, chain: Variable) -> Variable:
    """A chain's last fitted state, as a variable on the plates around it."""
    along, name = chain.plates[-1], f"last {chain.name}"
    while name in graph.variables:
        name += "_"
    parent = graph.plates[along].within
    axes = (Axis(parent) if axis == Axis(along) and parent else axis for axis in chain.axes)
    kept = tuple(axis for axis in axes if axis != Axis(along))
    return replace(
        chain, name=name, kind="latent", plates=chain.plates[:-1], axes=kept, first=None, distribution=chain.first
    )


def _continued(graph: Graph, chain: Variable, last: Variable) -> Variable:
    along = Axis(chain.plates[-1])
    position, is_ragged = chain.axes.index(along), len(last.axes) == len(chain.axes)

    def from_last(node: Expr) -> Expr:
        if graph.read_by(node) is not chain:
            return node
        parent = [Ref(along.plate, (along,), "parent")] * is_ragged
        return Ref(last.name, (*node.children[:position], *parent, *node.children[position + 1 :]))

    assert chain.distribution
    return replace(chain, first=inlined(graph, chain.distribution, lambda expr: transform(expr, from_last)))


def _is_discrete(chain: Variable) -> bool:
    return chain.ranges_over is not None or support_of(chain) is BINARY


def _last_state(belief: Belief, chain: Variable) -> State:
    along, quantity = chain.plates[-1], Quantity.named(belief, chain.name)
    previous, parent = belief.dataset.previous(along), belief.graph.plates[along].within
    rows: Array = np.setdiff1d(np.arange(len(previous)), previous[previous != np.arange(len(previous))])
    if parent and len(rows) < belief.size(parent):
        raise DataError(f"Some members of plate {parent!r} have no step of {chain.name!r} to go on from. Drop them.")
    rows = rows[np.argsort(belief.dataset.parents[along][rows])] if parent else rows[0]
    marginal = quantity.marginal()

    def at_end(array: Array) -> Array:
        return np.asarray(array.take(rows, chain.axes.index(Axis(along))))

    mean = at_end(marginal.mean())
    if _is_discrete(chain):
        return (mean if chain.ranges_over else np.stack([1 - mean, mean], -1),)
    if chain.axes == chain.copies:
        return mean, at_end(marginal.var())[..., None, None]
    return mean, at_end(Posterior(chain.name, quantity, marginal).cov)


def _as_part(belief: Belief, variable: Variable, state: State) -> Part:
    return discrete_part(belief, variable, *state) if _is_discrete(variable) else normal_part(belief, variable, *state)


def _propagated(belief: Belief, chain: Variable, last: Variable, state: State) -> Part | None:
    """The exact marginal of each step to come, if the steps are discrete or linear and their parameters are known."""
    step, along, scene = chain.first, Axis(chain.plates[-1]), Scene(belief)
    assert step
    if any(belief.sources(argument.names - {last.name}) for argument in step.arguments.values()):
        return None
    known, plate = (
        Moments(belief, frozenset([last.name])),
        chain.ranges_over or (step.event[0].plate if step.event else BIT),
    )
    row, column = Axis(plate, 100), Axis(plate, 101)
    mean, variance = step.moments()

    def table(expr: Expr, previous: Expr, *axes: Axis) -> Array:
        """For each step, and then the chain's other copies: the expression with something for the previous value."""

        def put(node: Expr) -> Expr:
            is_last = isinstance(node, Ref) and (node.name, node.role) == (last.name, "value")
            return (
                substitute(previous, {row: node.children[-1]} if last.axes != last.copies else {}) if is_last else node
            )

        renamed = substitute(
            transform(known.mean(expr), put),
            dict(zip(step.event, (row, column), strict=False)) if not _is_discrete(chain) else {},
        )
        return _by_step(belief, chain, scene.value(renamed, (*chain.copies, *axes)))

    states = []
    if _is_discrete(chain):
        p = substitute(mean, {step.event[0]: column}) if chain.ranges_over else where(column, mean, 1 - mean)
        for moves in table(p, row, row, column):
            states.append(state := (np.einsum("...k,...kl->...l", state[0], moves),))
    elif isinstance(step, Normal | MvNormal) and is_normal(Moments(belief), mean) and last.name not in variance.names:
        is_vector = bool(step.event)
        lifted = (lambda array, rank: array) if is_vector else (lambda array, rank: array[(..., *[None] * rank)])
        vector, matrix = ((row,), (row, column)) if is_vector else ((), ())
        source = fresh_axis(plate, [Axis(plate, n) for n in range(102)])
        offsets = lifted(table(mean, ZERO, *vector), 1)
        unit = Same(row, source) if is_vector else ZERO + 1
        slopes = lifted(table(mean, unit, *vector, *[source] * is_vector), 2) - offsets[..., None]
        noises = lifted(table(inverse(step.precision, *step.event) if is_vector else variance, ZERO, *matrix), 2)
        centre, spread = lifted(state[0], 1), state[1]
        for offset, slope, noise in zip(offsets, slopes, noises, strict=True):
            centre = offset + (slope @ centre[..., None])[..., 0]
            spread = slope @ spread @ slope.swapaxes(-1, -2) + noise
            states.append((centre if is_vector else centre[..., 0], spread))
    else:
        return None
    position = chain.axes.index(along)
    stacked = (np.stack(each, position + (len(last.axes) == len(chain.axes))) for each in zip(*states, strict=True))
    shape = scene.shape(chain.copies)
    return _as_part(
        belief, chain, tuple(array.reshape(shape + array.shape[len(last.copies) + 1 :]) for array in stacked)
    )


def _by_step(belief: Belief, chain: Variable, array: Array) -> Array:
    """With the steps first. A ragged plate's axis is then that of its parent."""
    position, parent = chain.axes.index(Axis(chain.plates[-1])), belief.graph.plates[chain.plates[-1]].within
    if parent:
        array = array.reshape(*array.shape[:position], belief.size(parent), -1, *array.shape[position + 1 :])
    return np.moveaxis(array, position + bool(parent), 0)
