"""The posterior under which a variable is predicted in new data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ppl.data.given import plates_of
from ppl.inference.problem import Problem
from ppl.ir.nodes import Axis, Expr
from ppl.numerics.arrays import Array
from ppl.numerics.dense import plain
from ppl.numerics.softmax import softmax
from ppl.posterior.algebra.integrals import integrated
from ppl.posterior.joint.evaluator import Evaluator
from ppl.posterior.joint.given import independent_states
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.predict.inference import infer
from ppl.posterior.predict.members import NewMembers


def conditioned(fitted: Problem, posterior: JointPosterior, name: str) -> JointPosterior:
    """A carried posterior, after whatever its observed values teach about a variable."""
    graph, variable, observed = posterior.graph, posterior.graph[name], posterior.observed
    open_to_learning = {source for source in posterior.sources(frozenset([name])) if isinstance(source, str)}
    if open_to_learning.isdisjoint(graph.ancestry(observed)):
        return posterior
    members = NewMembers(posterior, variable.axes, name)
    is_on_members = all({*plates_of(variable)} <= {*graph[each].plates} for each in observed)
    if is_on_members and {name, *open_to_learning} <= members.states.keys() and (density := members.closed_form()):
        probabilities = partial(_normalised, Evaluator(posterior), density, variable.axes, members.states[name])
        return replace(posterior, factors=(*posterior.factors, independent_states(posterior, variable, probabilities)))
    return infer(fitted, posterior)[1]


def _normalised(evaluator: Evaluator, logits: Expr, axes: Sequence[Axis], state: Axis) -> Array:
    """The states come last, but lie first in memory, since NumPy is slow along a short axis."""

    def probabilities(shape: tuple[int, ...], *logits: Array) -> Array:
        table = plain(np.moveaxis(logits[0], -1, 0), (evaluator.size(state.plate), *shape))
        return np.moveaxis(softmax(table, 0)[0], 0, -1)

    evaluator, logits = integrated(evaluator, logits)
    return evaluator.mapped(probabilities, [logits], axes, [state])
