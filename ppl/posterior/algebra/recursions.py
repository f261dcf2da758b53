"""Means and covariances of the steps of a chain that no factor of q covers, such as those of a forecast.

Such a step follows its own distribution given the step before, so its moments follow from those of that step:

    E[x_t] = E[m(x_{t-1})],    Cov[x_t, w] = Cov[m(x_{t-1}), w],    Var[x_t] = Var[m(x_{t-1})] + E[v],

where m and v are the step's mean and variance given its parents. Where m is linear in the previous value, or in the
indicators of its states, each right side reads the same moment at t - 1, and so defines a table that is filled in a
step at a time. These are the prediction steps of the Kalman filter and of the forward algorithm. A chain of higher
order has a table of covariances for each lag.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from ppl.blocks.base.algebra import Entry
from ppl.conjugacy.terms import Term, sum_of
from ppl.graph.model import Variable, lag_of, steps_back
from ppl.ir.nodes import Axis, Expr, Ref, where
from ppl.ir.rewrite import substitute, transform, walk
from ppl.ir.statistics import Statistic
from ppl.ir.variational import ExpectedStatistic
from ppl.numerics.arrays import Array
from ppl.numerics.sequences import Sequences
from ppl.posterior.algebra.base import MomentRules, MomentTable, Recursion
from ppl.posterior.algebra.inexact import Inexact, attempt
from ppl.posterior.joint.evaluator import Evaluator, fixed
from ppl.posterior.joint.posterior import COMPUTED, SPARE, JointPosterior

# A table of covariances with every entry of another variable is made only up to this size.
MOST_ENTRIES = 2**25
ROWS = Axis("\0steps")


def mean_of_step(moments: MomentRules, entry: Entry) -> Expr:
    """The mean of a chain's entry, or of the indicator of a category's state, wherever that step is predicted."""
    own, at = _whole(moments.posterior.graph[entry.ref.name], entry, 0)
    return _table(moments, (own,), at, lambda inner: inner.mean(inner.regressed(own)))


def covariance_of_step(moments: MomentRules, step: Entry, other: Entry) -> list[Term]:
    """The covariance of a chain's entry with any other, wherever that step is predicted.

    The other entry must be on no step, on an earlier one, or on the same step and no descendant of this one.
    """
    graph = moments.posterior.graph
    chain, variable = graph[step.ref.name], graph[other.ref.name]
    if _row(chain, other, variable) is not None and _steps_between(chain, step, chain, other, variable) is None:
        raise Inexact
    own, at = _whole(chain, step, 0)
    partner, free = _whole(variable, other, 1)
    tied = {axis: tie for axis in partner.ref.axes if (tie := _tied(chain, step, free[axis]))}
    partner = partner.moved(tuple(substitute(axis, tied) for axis in partner.ref.at))
    at |= {axis: subscript for axis, subscript in free.items() if axis not in tied}

    def define(inner: MomentRules) -> Expr:
        if variable is not chain or _row(chain, other, variable) != _row(chain, step, chain):
            return inner.covariance(inner.regressed(own), partner.expr)
        return inner.covariance(inner.regressed(own), inner.regressed(partner)) + sum_of(inner.noise(own, partner))

    signs = [entry.sign for entry in (step, other) if not graph[entry.ref.name].ranges_over]
    return [Term.of(_table(moments, (own, partner), at, define), *signs)]


def covariance_with_fitted(moments: MomentRules, step: Entry, other: Entry) -> list[Term]:
    """The covariance of a chain's entry with another, wherever the step is predicted and a factor covers the other."""
    posterior, chain = moments.posterior, moments.posterior.graph[step.ref.name]
    row = _row(chain, other, posterior.graph[other.ref.name])
    if row is None:
        return covariance_of_step(moments, step, other)
    if row != _row(chain, step, chain) or _meet(posterior, predicted=chain.name, fitted=other.ref.name):
        raise Inexact
    return []


def follows(posterior: JointPosterior, later: Entry, earlier: Entry) -> bool:
    """Whether one entry is on a later step than a chain's entry, which happens only inside a recursion."""
    chain = posterior.graph[earlier.name]
    return bool(chain.first and _steps_between(chain, later, posterior.graph[later.name], earlier, chain))


def _steps_between(chain: Variable, later: Entry, one: Variable, earlier: Entry, other: Variable) -> int | None:
    """The number of steps by which an entry of one variable follows that of another along a chain, if any."""
    rows = _row(chain, later, one), _row(chain, earlier, other)
    if rows[0] is None or rows[1] is None:
        return None
    (start, near), (origin, far) = lag_of(rows[0]), lag_of(rows[1])
    return far - near if start == origin and far >= near else None


def covariance_with_previous(moments: MomentRules, later: Entry, earlier: Entry) -> list[Term]:
    """The covariance of an entry with a chain's previous value, wherever the chain's own step is predicted."""
    posterior, name = moments.posterior, later.ref.name
    chain = posterior.graph[earlier.name]
    if not isinstance(_row(chain, later, posterior.graph[name]), Axis):
        return _covariance_in_the_past(moments, later, earlier)
    if _meet(posterior, predicted=earlier.ref.name, fitted=name):
        raise Inexact
    if "prior" not in posterior.origins(name):
        return []
    unseen = 1 - posterior.seen(later.ref) if name in posterior.dataset.values else 1
    return [Term.of(unseen * moments.covariance(moments.regressed(later), earlier.expr))]


def _covariance_in_the_past(moments: MomentRules, later: Entry, earlier: Entry) -> list[Term]:
    """The covariance of two previous values of chains, either of which may be observed, fitted or predicted."""
    posterior, terms = moments.posterior, list[Term]()
    chain, variable = posterior.graph[earlier.name], posterior.graph[later.name]
    lag = _steps_between(chain, later, variable, earlier, chain)
    for weight, case in moments.weighted(later):
        if case.origin == "prior":
            terms += [Term.of(weight) * term for term in covariance_of_step(moments, later, earlier)]
        elif isinstance(case.origin, int):
            if _meet(posterior, predicted=earlier.name, fitted=later.name):
                raise Inexact
            row = _row(chain, later.moved(case.at), variable)
            assert row and lag
            for share, other in (each for each in moments.weighted(earlier) if each[1].origin == case.origin):
                at = list(other.at)
                at[len(chain.batch_axes) - 1] = steps_back(row, lag, chain.plates[-1])
                found = moments.covariance_in(later, case, earlier, replace(other, at=tuple(at)), weight)
                terms += [Term.of(weight, share) * term for term in found]
    return terms


def _meet(posterior: JointPosterior, predicted: str, fitted: str) -> bool:
    """Whether, on some step at which a chain is predicted, a factor of q covers another variable."""
    chain, variable = posterior.graph[predicted], posterior.graph[fitted]
    shared = [axis for axis in chain.batch_axes if axis in variable.batch_axes]

    def on_shared(mask: Array, axes: Sequence[Axis]) -> Array:
        return np.asarray(np.einsum(mask, range(len(axes)), [axes.index(axis) for axis in shared]))

    open_steps = on_shared(~posterior.covers(predicted), chain.batch_axes)
    if not any(isinstance(origin, int) for origin in posterior.origins(fitted)):
        return False
    return bool((open_steps & on_shared(posterior.covers(fitted), variable.batch_axes)).any())


def _row(chain: Variable, entry: Entry, variable: Variable) -> Expr | None:
    """The subscript of an entry of a variable along a chain's plate, if it has one."""
    return dict(zip(variable.axes, entry.ref.at, strict=True)).get(Axis(chain.plates[-1]))


def _whole(variable: Variable, entry: Entry, side: int) -> tuple[Entry, dict[Axis, Expr]]:
    """An entry that ranges over all of a variable and its states, and the subscripts that pick this one from it."""
    axes = [Axis(axis.plate, axis.copy + 3 * SPARE * side) for axis in variable.axes]
    at = dict(zip(axes, entry.ref.at, strict=True))
    if variable.ranges_over is None:
        return Entry(Ref(variable.name, tuple(axes))), at
    if entry.state is None:
        raise Inexact
    state = Axis(variable.ranges_over, 4 * SPARE + side)
    return Entry(Ref(variable.name, tuple(axes)), state), at | {state: entry.state}


def _tied(chain: Variable, step: Entry, subscript: Expr) -> Expr | None:
    """A subscript in the chain's own axes, if it is this step or an earlier one, or is fixed along a sequence."""
    along, row = Axis(chain.plates[-1]), step.ref.at[len(chain.batch_axes) - 1]
    (start, near), (origin, far) = lag_of(row), lag_of(subscript)
    if start == origin and far >= near:
        return steps_back(along, far - near)
    marks = {axis: Axis(axis.plate, 5 * SPARE) for axis in chain.batch_axes}
    changes: dict[Expr, Expr] = {at: marks[axis] for axis, at in zip(marks, step.ref.at, strict=False) if axis != along}
    for each in (steps_back(start, lag, along.plate) for lag in range(near + 1)):
        changes[Ref(along.plate, (each,), "parent")] = Ref(along.plate, (marks[along],), "parent")
    marked = substitute(subscript, changes)
    return (
        substitute(marked, {mark: axis for axis, mark in marks.items()}) if marked.axes <= {*marks.values()} else None
    )


def _table(
    moments: MomentRules, entries: tuple[Entry, ...], at: dict[Axis, Expr], define: Callable[[MomentRules], Expr]
) -> Expr:
    """An entry of the table of some entries' moment. Its definition may read this table and others, at earlier steps.

    A table that is met while another along the same plate is being defined joins that one's system.
    """
    posterior, chain = moments.posterior, moments.posterior.graph[entries[0].name]
    along, system = chain.plates[-1], moments.defining
    joins = system is not None and system.along == along
    root, chains = system.root if system and joins else None, (v for v in posterior.graph.variables.values() if v.first)
    key = ("recursion", entries, moments.given, moments.matched, root, *(_starts_anew(posterior, v) for v in chains))
    if system and joins and entries == system.first_entries:
        return system.tables[system.root].entry.rebuild(tuple(at.values()))
    numbers = posterior.memory.setdefault(COMPUTED, {})
    number = numbers.setdefault((posterior.outline, key), str(len(numbers)))
    table = MomentTable(chain, ExpectedStatistic(COMPUTED, Statistic(number), tuple(at)), define)
    if system and joins:
        system.tables.setdefault(number, table)
    elif not attempt(posterior, key, partial(_derived, moments, Recursion(along, number, entries, {number: table}))):
        raise Inexact
    return table.entry.rebuild(tuple(at.values()))


def _starts_anew(posterior: JointPosterior, chain: Variable) -> bool:
    """Whether a table needs a definition for the steps that `first` gives."""
    is_opening = Sequences(posterior.dataset.previous(chain.plates[-1])).positions[1] < chain.order
    return bool(chain.first and chain.first.is_proper) or not posterior.covers(chain.name)[..., is_opening].all()


def _derived(moments: MomentRules, system: Recursion) -> bool:
    """Define each table of a system, and any that those definitions add to it."""
    posterior, definitions = moments.posterior, dict[str, Expr]()
    inner, opening = (replace(moments, defining=system, at_first_step=is_first) for is_first in (False, True))
    while pending := [number for number in system.tables if number not in definitions]:
        chain, entry, define = system.tables[pending[0]]
        if math.prod(posterior.size(axis.plate) for axis in entry.axes) > MOST_ENTRIES:
            raise Inexact
        definition = define(inner)
        if _starts_anew(posterior, chain):
            definition = where(chain.is_opening, define(opening), definition)
        if definition.names & moments.given:
            raise Inexact
        definitions[pending[0]] = definition
    within_step = {number: _read_within_step(each, system) for number, each in definitions.items()}
    try:
        order = list(TopologicalSorter(within_step).static_order())
    except CycleError:
        raise Inexact from None
    steps = [(system.tables[n].chain.name, system.tables[n].entry, definitions[n]) for n in order]
    posterior.memory[COMPUTED, system.root] = partial(_solved, system.along, system.root, steps)
    return True


def _read_within_step(definition: Expr, system: Recursion) -> set[str]:
    """The tables of a system that a definition reads at its own step."""
    reads = (node for node in walk(definition) if isinstance(node, ExpectedStatistic) and node.block == COMPUTED)
    return {
        read.statistic.name for read in reads if read.statistic.name in system.tables and Axis(system.along) in read.at
    }


def _solved(
    plate: str, wanted: str, tables: Sequence[tuple[str, ExpectedStatistic, Expr]], posterior: JointPosterior
) -> Array:
    """One of a system's tables. Each is filled in at the steps that no factor of its chain covers, and is else 0."""
    along, evaluator = Axis(plate), Evaluator(posterior)
    axes = {entry.statistic.name: [axis for axis in entry.at if isinstance(axis, Axis)] for _, entry, _ in tables}
    values = {f"so far {number}": np.zeros(evaluator.shape(own)) for number, own in axes.items()}

    def so_far(node: Expr) -> Expr:
        if isinstance(node, ExpectedStatistic) and node.block == COMPUTED and node.statistic.name in axes:
            return fixed(f"so far {node.statistic.name}", *node.children)
        return node

    steps = [substitute(transform(definition, so_far), {along: fixed("steps", ROWS)}) for _, _, definition in tables]
    is_open = [np.asarray(~posterior.covers(name).reshape(-1, posterior.size(plate)).all(0)) for name, _, _ in tables]
    for level in Sequences(posterior.dataset.previous(plate)).by_position(np.flatnonzero(np.any(is_open, 0))):
        for (number, own), step, mask in zip(axes.items(), steps, is_open, strict=True):
            if len(rows := level[mask[level]]):
                at_rows = evaluator.given({**values, "steps": rows}, {ROWS.plate: len(rows)})
                index: tuple[Any, ...] = (*(slice(None),) * own.index(along), rows)
                values[f"so far {number}"][index] = at_rows.value(step, [ROWS if a == along else a for a in own])
    return values[f"so far {wanted}"]
