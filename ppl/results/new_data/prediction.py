"""The belief under which a variable is predicted in new data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ppl.data.given import plates_of
from ppl.factors.base import Array
from ppl.inference.problem import Problem
from ppl.ir.nodes import Axis, Expr
from ppl.numerics.dense import plain
from ppl.numerics.softmax import softmax
from ppl.results.beliefs.belief import Belief
from ppl.results.beliefs.given import discrete_part
from ppl.results.beliefs.scene import Scene
from ppl.results.new_data.inference import infer
from ppl.results.new_data.scoring import Members


def conditioned(fitted: Problem, belief: Belief, name: str) -> Belief:
    """A carried belief, after whatever its observed values teach about a variable."""
    graph, variable, observed = belief.graph, belief.graph[name], belief.observed
    open_to_learning = {source for source in belief.sources(frozenset([name])) if isinstance(source, str)}
    if open_to_learning.isdisjoint(graph.ancestry(observed)):
        return belief
    members = Members(belief, variable.axes, name)
    is_on_members = all({*plates_of(variable)} <= {*graph[each].plates} for each in observed)
    if is_on_members and {name, *open_to_learning} <= members.states.keys() and (density := members.closed_form()):
        probabilities = partial(_normalised, Scene(belief), density, variable.axes, members.states[name])
        return replace(belief, parts=(*belief.parts, discrete_part(belief, variable, probabilities)))
    return infer(fitted, belief)[1]


def _normalised(scene: Scene, logits: Expr, axes: Sequence[Axis], state: Axis) -> Array:
    """The states come last, but lie first in memory, since NumPy is slow along a short axis."""
    tiles = scene.tiles([logits], axes, scene.size(state.plate))
    tables = (plain(tile.compact(x, (state, *inner)), tile.shape((state, *inner))) for tile, (x,), inner in tiles)
    return scene.stitched((np.moveaxis(softmax(table, 0)[0], 0, -1) for table in tables), axes)
