"""Means and covariances of the steps of a chain that no factor of q covers, such as those of a forecast.

Such a step follows its own distribution given the step before, so its moments follow from those of that step:

    E[x_t] = E[m(x_{t-1})],    Cov[x_t, w] = Cov[m(x_{t-1}), w],    Var[x_t] = Var[m(x_{t-1})] + E[v],

where m and v are the step's mean and variance given its parents. Where m is linear in the previous value, or in the
indicators of its states, each right side reads the same moment at t - 1, and so defines a table that is filled in a
step at a time. These are the prediction steps of the Kalman filter and of the forward algorithm.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ppl.blocks.base.algebra import Entry
from ppl.conjugacy.terms import Term, sum_of
from ppl.graph.model import Variable
from ppl.ir.nodes import Axis, ExpectedStatistic, Expr, Ref, where
from ppl.ir.rewrite import substitute, transform
from ppl.ir.statistics import Statistic
from ppl.numerics.arrays import Array
from ppl.numerics.sequences import Sequences
from ppl.posterior.algebra.base import Moments
from ppl.posterior.algebra.inexact import Inexact, attempt
from ppl.posterior.joint.evaluator import Evaluator, fixed
from ppl.posterior.joint.posterior import COMPUTED, SPARE, JointPosterior

# A table of covariances with every entry of another variable is made only up to this size.
MOST_ENTRIES = 2**25
ROWS = Axis("\0steps")


def mean_of_step(moments: Moments, entry: Entry) -> Expr:
    """The mean of a chain's entry, or of the indicator of a category's state, wherever that step is predicted."""
    own, at = _whole(moments.posterior.graph[entry.ref.name], entry, 0)
    return _table(moments, (own,), at, lambda inner: inner.mean(inner.regressed(own)))


def covariance_of_step(moments: Moments, step: Entry, other: Entry) -> list[Term]:
    """The covariance of a chain's entry with any other, wherever that step is predicted.

    The other entry must be on no step, or on the same step and no descendant of this one.
    """
    graph = moments.posterior.graph
    chain, variable = graph[step.ref.name], graph[other.ref.name]
    if _row(chain, other, variable) not in (None, _row(chain, step, chain)):
        raise Inexact
    own, at = _whole(chain, step, 0)
    partner, free = _whole(variable, other, 1)
    tied = {axis: tie for axis in partner.ref.axes if (tie := _tied(chain, step, free[axis]))}
    partner = partner.moved(tuple(substitute(axis, tied) for axis in partner.ref.at))
    at |= {axis: subscript for axis, subscript in free.items() if axis not in tied}

    def define(inner: Moments) -> Expr:
        if variable is not chain:
            return inner.covariance(inner.regressed(own), partner.expr)
        return inner.covariance(inner.regressed(own), inner.regressed(partner)) + sum_of(inner.noise(own, partner))

    signs = [entry.sign for entry in (step, other) if not graph[entry.ref.name].ranges_over]
    return [Term.of(_table(moments, (own, partner), at, define), *signs)]


def covariance_with_fitted(moments: Moments, step: Entry, other: Entry) -> list[Term]:
    """The covariance of a chain's entry with another, wherever the step is predicted and a factor covers the other."""
    posterior, chain = moments.posterior, moments.posterior.graph[step.ref.name]
    row = _row(chain, other, posterior.graph[other.ref.name])
    if row is None:
        return covariance_of_step(moments, step, other)
    if row != _row(chain, step, chain) or _meet(posterior, predicted=chain.name, fitted=other.ref.name):
        raise Inexact
    return []


def follows(posterior: JointPosterior, later: Entry, earlier: Entry) -> bool:
    """Whether one entry is on the step after that of a chain's entry, which happens only inside a recursion."""
    chain = posterior.graph[earlier.ref.name]
    row = _row(chain, later, posterior.graph[later.ref.name]) if chain.first else None
    return row is not None and _row(chain, earlier, chain) == Ref(chain.plates[-1], (row,), "previous")


def covariance_with_previous(moments: Moments, later: Entry, earlier: Entry) -> list[Term]:
    """The covariance of an entry with a chain's previous value, wherever the chain's own step is predicted."""
    posterior, name = moments.posterior, later.ref.name
    if _meet(posterior, predicted=earlier.ref.name, fitted=name):
        raise Inexact
    if "prior" not in posterior.origins(name):
        return []
    unseen = 1 - posterior.seen(later.ref) if name in posterior.dataset.values else 1
    return [Term.of(unseen * moments.covariance(moments.regressed(later), earlier.expr))]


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
    """A subscript in terms of the chain's own axes, if it is the step itself or is the same all along a sequence."""
    along, row = Axis(chain.plates[-1]), step.ref.at[len(chain.batch_axes) - 1]
    if subscript == row:
        return along
    marks = {axis: Axis(axis.plate, 5 * SPARE) for axis in chain.batch_axes}
    changes: dict[Expr, Expr] = {at: marks[axis] for axis, at in zip(marks, step.ref.at, strict=False) if axis != along}
    for each in (row, *(row.at if isinstance(row, Ref) and row.role == "previous" else ())):
        changes[Ref(along.plate, (each,), "parent")] = Ref(along.plate, (marks[along],), "parent")
    marked = substitute(subscript, changes)
    return (
        substitute(marked, {mark: axis for axis, mark in marks.items()}) if marked.axes <= {*marks.values()} else None
    )


def _table(
    moments: Moments, entries: tuple[Entry, ...], at: dict[Axis, Expr], define: Callable[[Moments], Expr]
) -> Expr:
    """An entry of the table of some entries' moment. Its definition may read the table itself, at earlier steps."""
    posterior, axes = moments.posterior, tuple(at)
    chain = posterior.graph[entries[0].name]
    is_first = ~Sequences(posterior.dataset.previous(chain.plates[-1])).follows
    starts_anew = bool(chain.first and chain.first.is_proper) or not posterior.covers(chain.name)[..., is_first].all()
    key = ("recursion", entries, moments.given, moments.matched, starts_anew)
    numbers = posterior.memory.setdefault(COMPUTED, {})
    number = numbers.setdefault((posterior.outline, key), str(len(numbers)))
    table = ExpectedStatistic(COMPUTED, Statistic(number), axes)

    def derive() -> Expr:
        if math.prod(posterior.size(axis.plate) for axis in axes) > MOST_ENTRIES:
            raise Inexact
        inner, along = replace(moments, defining=(*moments.defining, number), at_first_step=False), chain.plates[-1]
        definition = define(inner)
        if starts_anew:
            opening = define(replace(inner, at_first_step=True))
            definition = where(Ref(along, (Axis(along),), "first"), opening, definition)
        if definition.names & moments.given:
            raise Inexact
        posterior.memory[COMPUTED, number] = partial(_solved, chain.name, table, definition)
        return definition

    is_open = number in moments.defining
    if (is_open and number != moments.defining[-1]) or (not is_open and attempt(posterior, key, derive) is None):
        raise Inexact
    return table.rebuild(tuple(at.values()))


def _solved(name: str, table: ExpectedStatistic, definition: Expr, posterior: JointPosterior) -> Array:
    """A table, filled in at each step that a chain's factors leave open. Elsewhere it is 0."""
    along, evaluator = Axis(posterior.graph[name].plates[-1]), Evaluator(posterior)
    axes = [axis for axis in table.at if isinstance(axis, Axis)]
    values, position = np.zeros(evaluator.shape(axes)), axes.index(along)

    def so_far(node: Expr) -> Expr:
        is_own = isinstance(node, ExpectedStatistic) and (node.block, node.what) == (table.block, table.what)
        return fixed("so far", *node.children) if is_own else node

    step = substitute(transform(definition, so_far), {along: fixed("steps", ROWS)})
    open_rows = np.flatnonzero(~posterior.covers(name).all(tuple(range(position))))
    for rows in Sequences(posterior.dataset.previous(along.plate)).by_position(open_rows):
        at_rows = evaluator.given({"so far": values, "steps": rows}, {ROWS.plate: len(rows)})
        index: tuple[Any, ...] = (*(slice(None),) * position, rows)
        values[index] = at_rows.value(step, [ROWS if a == along else a for a in axes])
    return values
