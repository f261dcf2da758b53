"""A move for states that describe latent values, and have ended as copies of one another.

Such values take the shape of their prior, so one wide state holds itself in place: a split is undone before the values
and their scale can follow it. The move cuts the states' rows in two by their values, and holds those labels while the
rest adapts. Where each group has a mixture of its own, as each source does in independent factor analysis (Attias,
1999), only the groups with copies are cut.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial

import numpy as np

from ppl.conjugacy.unknown import Unknown
from ppl.inference.cavi import CoordinateAscent
from ppl.inference.init.components import ComponentPlate
from ppl.inference.init.groups import groups_of
from ppl.inference.init.moves import cosines
from ppl.inference.init.strategies import Starts
from ppl.inference.problem import Factors
from ppl.numerics.arrays import Array
from ppl.numerics.kmeans import clustered

# Two states are copies if their probabilities over the rows have a cosine above this.
ALIKE = 0.98
HELD_SWEEPS = 10


def recuts(
    starts: Starts, components: ComponentPlate, q: Factors, rng: np.random.Generator
) -> list[tuple[Hashable, Callable[[], Factors]]]:
    """List the one trial that cuts the copies apart, with its key, if there are any."""
    context, selector = starts.context, next(iter(components.selectors), None)
    if not selector or components.is_labelled or not (children := _latent_children(starts, selector)):
        return []
    if (block := context.block_of(selector.name)).variables != (selector.name,):
        return []
    q = starts.problem.completed(q)
    chances = q[block.name].marginal(selector.name).mean()
    shape, chances = chances.shape[:-1], chances.reshape(-1, chances.shape[-1])
    means = [_by_member(q[context.block_of(u.name).name].marginal(u.name).mean(), u, selector) for u in children]
    labels, cut = chances.argmax(1), []
    for number, rows in enumerate(_by_group(groups_of(starts.problem, selector), len(labels))):
        likeness = cosines(chances[rows].T)
        pair = np.array(np.unravel_index(likeness.argmax(), likeness.shape))
        if likeness.max() > ALIKE and len(shared := rows[np.isin(labels[rows], pair)]) > 1:
            labels[shared] = pair[clustered([mean[shared] for mean in means], shared.shape, 2, rng, 0, tries=1)]
            cut.append(number)
    return [((selector.name, *cut), partial(_adapted, starts, q, selector.name, labels.reshape(shape)))] if cut else []


def _latent_children(starts: Starts, selector: Unknown) -> list[Unknown]:
    """The real unknowns that have a value for each member of a selector, and a prior that reads it."""
    terms, values = starts.problem.analysis.joint.terms, starts.problem.dataset.values
    real = (u for u in starts.context.unknowns.values() if u.is_real and u.name not in values)
    on_members = (u for u in real if selector.axes and {*selector.axes} <= {*u.axes})
    return [u for u in on_members if any(selector.name in term.names for term in terms.get(u.name, ()))]


def _by_member(value: Array, unknown: Unknown, selector: Unknown) -> Array:
    """An unknown's values, with a row for each member of a selector."""
    count = len(selector.axes)
    value = np.moveaxis(value, [unknown.axes.index(axis) for axis in selector.axes], range(count))
    return value.reshape(np.prod(value.shape[:count]), -1)


def _by_group(groups: Array | None, count: int) -> list[Array]:
    """The members in each group."""
    if groups is None:
        return [np.arange(count)]
    return np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])


def _adapted(starts: Starts, q: Factors, name: str, labels: Array) -> Factors:
    """The factors after some sweeps in which a selector is held at these labels."""
    context, problem = starts.context, starts.problem
    blanks = {each: context.blanks[each] for each in problem.plan.transient}
    held = {**q, **blanks, name: context.blanks[name].at({name: labels})}
    ascent = CoordinateAscent(problem, held, context.held | {name}).run(HELD_SWEEPS)
    starts.forming.passes += ascent.passes
    return {**ascent.q, **blanks}
