"""A posterior along a known input, over the observed data."""

import numpy as np

from ppl.errors import ModelError, listed
from ppl.numerics.arrays import Array
from ppl.posterior.joint.evaluator import Evaluator
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.joint.withheld import is_readable
from ppl.posterior.marginals.posterior import Posterior
from ppl.render.plots.canvas import BLUE, DATA_STYLE, Picture, name_axis, panels, spread_evenly, title_of

MOST_POINTS = 2000
# A curve that travels this many times its range depends on other inputs too, and is drawn point by point.
MOST_TRAVEL = 12.0


def along_input(marginal: Posterior, x: Posterior, fitted: JointPosterior) -> Picture:
    """`x` is the input as the fit has it. A prediction is drawn along the values that its own data has."""
    quantity, expr = marginal.quantity, x.quantity.expr
    if x.quantity.states or not all(name in quantity.posterior.dataset.values for name in expr.names):
        raise ModelError(f"`x=` takes known numbers, such as a Data, but {x.name!r} is not that.")
    if quantity.states or len(quantity.axes) != 1 or x.quantity.axes != quantity.axes:
        raise ModelError(
            f"A plot along `x=` needs one number for each value of it, but {marginal.name!r} lies on "
            f"{listed(marginal.dims) or 'no plate'} and {x.name!r} on {listed(x.dims) or 'none'}."
        )
    places = Evaluator(quantity.posterior).value(expr, quantity.axes)
    order = np.argsort(places, kind="stable")[spread_evenly(len(places), MOST_POINTS)]
    is_binary = marginal.family == "Bernoulli"
    arrays = (marginal.mean, *((marginal.mean,) * 2 if is_binary else marginal.interval()))
    places, mean, low, high = (array[order] for array in (places, *arrays))
    figure, (axes,) = panels(title_of(marginal, "probability" if is_binary else "mean and 95% interval"), 3.4)
    if _is_curve(places, mean):
        axes.fill_between(places, low, high, color=BLUE, alpha=0.25, linewidth=0)
        axes.plot(places, mean, color=BLUE, linewidth=1.4)
    else:
        axes.vlines(places, low, high, color=BLUE, alpha=0.25, linewidth=1)
        axes.plot(places, mean, "_", color=BLUE)
    if (data := observed_beside(marginal, fitted)) is not None:
        rows = spread_evenly(len(data), MOST_POINTS)
        axes.plot(x.mean[rows], data[rows], **DATA_STYLE)
    name_axis(axes.xaxis, x.name)
    name_axis(axes.yaxis, marginal.name)
    return figure


def _is_curve(places: Array, mean: Array) -> bool:
    steps, span = np.abs(np.diff(mean)), np.ptp(mean)
    return bool(steps.sum() <= MOST_TRAVEL * span and (steps[np.diff(places) == 0] <= 0.02 * span).all())


def observed_beside(marginal: Posterior, fitted: JointPosterior) -> Array | None:
    """The data of the observed variable that a posterior is, or is the mean of, with NaN at its gaps."""
    graph, quantity = fitted.graph, marginal.quantity
    for variable in (graph[name] for name in fitted.observed if graph[name].axes == quantity.axes):
        law = variable.distribution
        mean = graph.inline(law.moments()[0]) if law and law.has_moments else None
        if quantity.expr in (variable.ref, mean) and not variable.ranges_over and is_readable(fitted, variable.name):
            return np.where(fitted.dataset.seen.get(variable.name, True), fitted.dataset.array(variable.ref), np.nan)
    return None
