"""Pictures of a fit. Which one a posterior gets follows from the values it takes and from its axes."""

import numpy as np

from ppl.data.labels import as_labels, locate
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.marginals.posterior import Posterior
from ppl.render.plots.canvas import Picture
from ppl.render.plots.entries import MOST_NAMED, bars, density, forest, ranking
from ppl.render.plots.inputs import along_input
from ppl.render.plots.paths import band, bound, ribbon
from ppl.render.plots.tables import MOST_SQUARES, heat_map, hinton, leaders, scatter

__all__ = ["Picture", "along_input", "bound", "plot"]

# A table with no more columns than this has room for intervals.
MOST_FORESTS = 4


def plot(marginal: Posterior, fitted: JointPosterior) -> Picture:
    """`fitted` has the observed data, which is drawn beside whatever is on its scale."""
    quantity = marginal.quantity
    graph, shape = quantity.posterior.graph, [quantity.posterior.size(plate) for plate in marginal.dims]
    chains = {variable.plates[-1] for variable in graph.variables.values() if variable.first}
    along = next((axis.plate for axis in quantity.axes if axis.plate in chains), None)
    if quantity.states:
        if marginal.family == "Known":
            codes = locate(as_labels(np.ravel(marginal.mode)), quantity.posterior.dataset.labels[quantity.states])
            return bars(marginal, np.bincount(codes, minlength=shape[-1]), "number of entries")
        if along:
            return ribbon(marginal, along)
        return heat_map(marginal, True) if quantity.axes else bars(marginal, marginal.mean, "probability")
    if along:
        return band(marginal, along, fitted)
    if not shape:
        return density(marginal)
    prior = quantity.variable.distribution if quantity.variable else None
    are_probabilities = prior is not None and (prior.support.rank, prior.support.high) == (1, 1)
    if are_probabilities and shape[-1] > MOST_NAMED:
        return leaders(marginal)
    is_square = len({graph.plates[plate].members for plate in marginal.dims[-2:]}) == 1
    if len(shape) == 1:
        return forest(marginal) if shape[0] <= MOST_NAMED else ranking(marginal)
    if len(shape) == 2 and shape[0] <= MOST_NAMED and shape[1] <= MOST_FORESTS and not is_square:
        return forest(marginal)
    if shape[1:] == [2] and shape[0] > MOST_SQUARES and not are_probabilities:
        return scatter(marginal)
    return hinton(marginal) if max(shape[-2:]) <= MOST_SQUARES else heat_map(marginal, are_probabilities)
