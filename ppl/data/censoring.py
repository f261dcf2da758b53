"""The inputs that say how a variable is censored. They describe its values, so they are needed only beside those."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ppl.data.labels import Array
from ppl.distributions.censored import ENDLESS, Censored
from ppl.graph.model import Graph, Variable


def censoring_inputs(graph: Graph) -> dict[str, list[Variable]]:
    """Each `Data` that is read only as `censored=` or `until=`, with the variables that it describes."""
    described, otherwise = dict[str, list[Variable]](), set[str]()
    for variable in graph.variables.values():
        otherwise |= variable.expression.names if variable.expression else set()
        for distribution in variable.distributions:
            for key, argument in distribution.arguments.items():
                is_record = isinstance(distribution, Censored) and key in Censored.OPTIONS
                for name in argument.names if is_record else ():
                    described.setdefault(name, []).append(variable)
                otherwise |= set() if is_record else argument.names
    return {name: found for name, found in described.items() if name not in otherwise and graph[name].kind == "data"}


def completed(
    variable: Variable,
    array: Array | None,
    shape: tuple[int, ...],
    gaps: Mapping[str, Array | bool],
    by: list[Variable],
) -> Array | None:
    """An input's array with 0 wherever the variables that it describes have `gaps`, and with a finite infinity."""
    unread = np.ones(shape, bool)
    for each in by:
        unread &= gaps[each.name] if each.axes == variable.axes else np.all(gaps[each.name])
    if array is None:
        return np.zeros(shape) if unread.all() else None
    return np.where(unread & np.isnan(array), 0.0, np.where(array == np.inf, ENDLESS, array))
