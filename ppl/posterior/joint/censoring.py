"""The posterior of the true values behind censored records."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ppl.distributions.building import built
from ppl.distributions.censored import ENDLESS, Censored
from ppl.graph.model import Graph, Variable
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import apply
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.joint.withheld import Withheld


def with_true_values(posterior: JointPosterior, names: Collection[str]) -> JointPosterior:
    """The posterior in which each censored record of these variables is a gap, truncated to the record's range.

    Given the parents, that is the true value's posterior, since nothing else reads it.
    """
    for variable in (posterior.graph[name] for name in sorted(names) if name in posterior.dataset.values):
        if isinstance(variable.distribution, Censored) and not isinstance(
            posterior.dataset.values[variable.name], Withheld
        ):
            posterior = _uncensored(posterior, variable, variable.distribution)
    return posterior


def _uncensored(posterior: JointPosterior, variable: Variable, censored: Censored) -> JointPosterior:
    graph, dataset, name = posterior.graph, posterior.dataset, variable.name
    formulas = censored.cases(variable.ref)["exact"], *censored.range(variable.ref)
    exact, *ends = (evaluate(graph.inline(formula), variable.axes, dataset) for formula in formulas)
    is_censored = dataset.seen.get(name, True) & (exact == 0)
    if not is_censored.any():
        return posterior
    arguments, values, added = dict(censored.inner.arguments), dict(dataset.values), {}
    for key, tighter, end, sign in zip(("lower", "upper"), ("maximum", "minimum"), ends, (-1, 1), strict=True):
        bound = Variable(f"\0{key} of {name}", "data", variable.plates, variable.axes, anonymous=True)
        added[bound.name], values[bound.name] = bound, np.where(is_censored, end, sign * ENDLESS)
        arguments[key] = apply(tighter, arguments[key], bound.ref) if key in arguments else bound.ref
    truth = replace(variable, distribution=built(censored.plain(), arguments, ()))
    seen = {**dataset.seen, name: dataset.seen.get(name, True) & ~is_censored}
    graph = Graph(graph.name, graph.plates, added | graph.variables | {name: truth})
    return replace(posterior, graph=graph, dataset=replace(dataset, values=values, seen=seen), memory={})
