"""Groups that each have a mixture of their own, as in mu[g, z]. Their states must be told apart within each group."""

from __future__ import annotations

import numpy as np

from ppl.conjugacy.unknown import Unknown
from ppl.inference.init.components import arguments_of
from ppl.inference.problem import Problem
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Ref
from ppl.ir.rewrite import walk
from ppl.numerics.arrays import Array


def groups_of(problem: Problem, selector: Unknown) -> Array | None:
    """Return a code for the group of each member of a selector, in flat order, or `None` if they form one group.

    Members are of one group if they agree in each known subscript that stands beside the selector in what it picks.
    """
    joint, unknowns = problem.analysis.joint, problem.analysis.joint.unknowns
    arguments = (argument for name in joint.terms for argument in arguments_of(joint, name))
    picked = (n for each in arguments for n in walk(each) if isinstance(n, Ref) and selector.ref in n.at)
    beside = {at for ref in picked if ref.name in unknowns for at in ref.at if at.names.isdisjoint(unknowns)}
    codes = None
    for at in sorted(at for at in beside if at.axes and at.axes <= {*selector.axes}):
        own = np.ravel(evaluate(at, selector.axes, problem.data)).astype(np.intp)
        codes = np.unique(own if codes is None else codes * (own.max() + 1) + own, return_inverse=True)[1]
    return codes if codes is not None and codes.any() else None


def standardised_within(array: Array, groups: Array) -> Array:
    """Return an array, whose leading axes are those of the members, with mean 0 and variance 1 in each group."""
    rows, counts = array.reshape(len(groups), -1), np.bincount(groups)[:, None]

    def means(values: Array) -> Array:
        return np.asarray((np.column_stack([np.bincount(groups, column) for column in values.T]) / counts)[groups])

    centred = rows - means(rows)
    return np.asarray(centred / np.maximum(np.sqrt(means(centred**2)), np.finfo(float).tiny)).reshape(array.shape)
