"""The steps of a chain that follow its data.

The future is a model of its own: the same graph on the new steps alone, where each chain starts from its last state.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppl.data.dataset import Dataset
from ppl.data.given import plates_of, support_of
from ppl.data.renewal import is_constant
from ppl.distributions import Distribution, MvNormal, Normal
from ppl.distributions.constraints import BINARY
from ppl.errors import DataError, ModelError, listed, unused
from ppl.graph.model import Graph, Variable
from ppl.inference.problem import Problem
from ppl.ir.nodes import BIT, ONE, ZERO, Axis, Delta, Expr, Ref, inverse, where
from ppl.ir.rewrite import transform
from ppl.numerics.arrays import Array
from ppl.posterior.algebra.moments import MomentAlgebra
from ppl.posterior.algebra.nonlinear import is_normal
from ppl.posterior.joint.evaluator import Evaluator
from ppl.posterior.joint.given import independent_states, normal_part
from ppl.posterior.joint.posterior import SPARE, FittedFactor, JointPosterior
from ppl.posterior.marginals.closed_form import inlined
from ppl.posterior.marginals.posterior import Posterior
from ppl.posterior.marginals.quantity import Quantity
from ppl.posterior.predict.carrying import carried
from ppl.posterior.predict.inference import infer

State = tuple[Array, ...]
"""Probabilities; or a mean and a covariance."""


def _timeline(graph: Graph, name: str) -> str:
    """The plate along which a variable can be forecast."""
    plates = {graph[each].plates[-1] for each in graph.ancestry([name]) if graph[each].first} & {*graph[name].plates}
    if len(plates) != 1:
        raise ModelError(
            f"`ahead=` needs a variable that follows one Chain, but {name!r} follows {len(plates) or 'none'}."
        )
    return plates.pop()


def forecast(
    fitted: Problem, posterior: JointPosterior, name: str, ahead: int, data: Any, new: str | Collection[str] | None
) -> Posterior:
    """Data with observed values is the past to go on from. Any other holds the known values of the steps to come."""
    graph, along, future = posterior.graph, _timeline(posterior.graph, name), None
    if data is not None and (past := carried(posterior, data, new)[0]).observed:
        posterior = infer(fitted, past)[1]
    elif data is not None:
        future = carried(posterior, data, [along])[0].dataset
    needed = [graph[each] for each in filter(graph.ancestry([name]).__contains__, graph.variables)]
    dataset = _future(posterior, along, ahead, needed, future)
    chains = [variable for variable in needed if variable.first and variable.plates[-1] == along]
    lasts = {chain.name: _last(graph, chain) for chain in chains}
    variables: dict[str, Variable] = {}
    for variable in graph.variables.values():
        last = lasts.get(variable.name)
        variables |= (
            {last.name: last, variable.name: _continued(graph, variable, last)} if last else {variable.name: variable}
        )
    parts = (
        replace(part, names=tuple(n for n in part.names if along not in graph[n].plates)) for part in posterior.factors
    )
    memory = posterior.memory.setdefault(("future", along, *lasts), {})
    later = JointPosterior(replace(graph, variables=variables), dataset, tuple(parts), memory)
    states = {chain.name: _last_state(posterior, chain) for chain in chains}
    later = replace(later, factors=(*later.factors, *(_as_part(later, lasts[n], state) for n, state in states.items())))
    exact = [_propagated(later, variables[n], lasts[n], state) for n, state in states.items()]
    marginals = replace(later, factors=(*later.factors, *filter(None, exact)))
    return Posterior(name, Quantity.named(later, name), Quantity.named(marginals, name).marginal())


def _future(
    posterior: JointPosterior, along: str, ahead: int, needed: list[Variable], given: Dataset | None
) -> Dataset:
    graph, fitted, parent = posterior.graph, posterior.dataset, posterior.graph.plates[along].within
    sequences = fitted.size(parent) if parent else 1
    parents = {along: np.repeat(np.arange(sequences), ahead)} if parent else {}
    labels = {**fitted.labels, along: np.tile(np.arange(1, ahead + 1), sequences)}
    values = {name: array for name, array in fitted.values.items() if along not in graph[name].plates}
    for variable in (v for v in needed if v.kind in ("data", "index") and along in v.plates):
        name, shape = variable.name, tuple(len(labels[plate]) for plate in plates_of(variable))
        if given is None and is_constant(variable):
            values[name] = np.broadcast_to(np.asarray(fitted.values[name]).flat[0], shape)
        elif (
            given and given.values[name].shape == shape and all((given.parents[p] == parents[p]).all() for p in parents)
        ):
            values[name] = given.values[name]
        else:
            each, observed = f" of each {parent!r} in turn" * bool(parent), (v.name for v in graph.of_kind("observed"))
            raise DataError(
                f"A forecast needs {name!r} for the {ahead} steps to come{each}. Give it as the data, and leave out "
                f"{listed(observed)}."
            )
    seen = {name: mask for name, mask in fitted.seen.items() if name in values}
    weights = {plate: each for plate, each in fitted.weights.items() if plate != along}
    return Dataset(labels, values, seen, {**fitted.parents, **parents}, weights)


def _last(graph: Graph, chain: Variable) -> Variable:
    """A chain's last fitted state, as a variable on the plates around it."""
    along, name = chain.plates[-1], unused(f"last {chain.name}", graph.variables)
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


def _last_state(posterior: JointPosterior, chain: Variable) -> State:
    along, quantity = chain.plates[-1], Quantity.named(posterior, chain.name)
    previous, parent = posterior.dataset.previous(along), posterior.graph.plates[along].within
    rows: Array = np.setdiff1d(np.arange(len(previous)), previous[previous != np.arange(len(previous))])
    if parent and len(rows) < posterior.size(parent):
        raise DataError(f"Some members of plate {parent!r} have no step of {chain.name!r} to go on from. Drop them.")
    rows = rows[np.argsort(posterior.dataset.parents[along][rows])] if parent else rows[0]
    marginal = quantity.marginal()

    def at_end(array: Array) -> Array:
        return np.asarray(array.take(rows, chain.axes.index(Axis(along))))

    mean = at_end(marginal.mean())
    if _is_discrete(chain):
        return (mean if chain.ranges_over else np.stack([1 - mean, mean], -1),)
    if chain.axes == chain.batch_axes:
        return mean, at_end(marginal.var())[..., None, None]
    return mean, at_end(Posterior(chain.name, quantity, marginal).cov)


def _as_part(posterior: JointPosterior, variable: Variable, state: State) -> FittedFactor:
    if _is_discrete(variable):
        return independent_states(posterior, variable, state[0].copy)
    return normal_part(posterior, variable, *state)


def _propagated(posterior: JointPosterior, chain: Variable, last: Variable, state: State) -> FittedFactor | None:
    """The exact marginal of each step to come, if the steps are discrete or linear and their parameters are known."""
    step = chain.first
    assert step
    if any(posterior.sources(argument.names - {last.name}) for argument in step.arguments.values()):
        return None
    if _is_discrete(chain):
        states = _moved(_Steps(posterior, chain, last), step, *state)
    elif isinstance(step, Normal | MvNormal) and is_normal(MomentAlgebra(posterior), step.mean):
        if last.name in step.precision.names:
            return None
        states = _mapped(_Steps(posterior, chain, last), step, *state)
    else:
        return None
    position = chain.axes.index(Axis(chain.plates[-1])) + (len(last.axes) == len(chain.axes))
    stacked = (np.stack(each, position) for each in zip(*states, strict=True))
    shape = Evaluator(posterior).shape(chain.batch_axes)
    return _as_part(
        posterior, chain, tuple(each.reshape(shape + each.shape[len(last.batch_axes) + 1 :]) for each in stacked)
    )


@dataclass(frozen=True)
class _Steps:
    """Evaluates the parts of a chain's step at each of the steps to come."""

    posterior: JointPosterior
    chain: Variable
    last: Variable

    def table(self, expr: Expr, previous: Callable[[Expr], Expr], *axes: Axis) -> Array:
        """With the steps first, then the chain's other copies. `previous` gives what stands for the previous value."""

        def put(node: Expr) -> Expr:
            return previous(node) if self.posterior.graph.read_by(node) is self.last else node

        known = transform(MomentAlgebra(self.posterior, frozenset([self.last.name])).mean(expr), put)
        array = Evaluator(self.posterior).value(known, (*self.chain.batch_axes, *axes))
        along = self.chain.plates[-1]
        position, parent = self.chain.axes.index(Axis(along)), self.posterior.graph.plates[along].within
        if parent:
            array = array.reshape(
                *array.shape[:position], self.posterior.size(parent), -1, *array.shape[position + 1 :]
            )
        return np.moveaxis(array, position + bool(parent), 0)


def _moved(steps: _Steps, step: Distribution, probabilities: Array) -> Iterator[State]:
    mean, after = step.moments()[0], step.event[0] if step.event else Axis(BIT)
    before = Axis(after.plate, SPARE)
    for moves in steps.table(mean if step.event else where(after, mean, 1 - mean), lambda _: before, before, after):
        probabilities = np.einsum("...k,...kl->...l", probabilities, moves)
        yield (probabilities,)


def _mapped(steps: _Steps, step: Normal | MvNormal, mean: Array, covariance: Array) -> Iterator[State]:
    """A linear step's slopes are its means at unit vectors, less its mean at 0. A scalar is a vector of one entry."""
    offsets = steps.table(step.mean, lambda _: ZERO, *step.event[:1])
    if step.event:
        row, unit = step.event[0], Axis(step.event[0].plate, SPARE)
        slopes = steps.table(step.mean, lambda node: Delta(unit, node.children[-1]), row, unit) - offsets[..., None]
        noises = steps.table(inverse(step.precision, *step.event), lambda _: ZERO, *step.event)
    else:
        slopes = (steps.table(step.mean, lambda _: ONE) - offsets)[..., None, None]
        noises = steps.table(1 / step.precision, lambda _: ZERO)[..., None, None]
    for offset, slope, noise in zip(offsets, slopes, noises, strict=True):
        mean = offset + np.einsum("...ij,...j->...i", slope, mean.reshape(slope.shape[:-1])).reshape(offset.shape)
        covariance = slope @ covariance @ slope.swapaxes(-1, -2) + noise
        yield mean, covariance
