"""Pictures of one number, and of a list of numbers."""

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from ppl.numerics.arrays import Array
from ppl.posterior.marginals.posterior import Posterior
from ppl.render.plots.canvas import (
    BLUE,
    FAINT,
    Picture,
    entry_names,
    mark_members,
    name_axis,
    name_panel,
    panels,
    spread_evenly,
    title_of,
)

MOST_NAMED, MOST_RANKED, MOST_EXTREME = 40, 1000, 5
LEVELS = special.ndtr(np.linspace(-3.1, 3.1, 249))
DRAWS = 20_000


def density(marginal: Posterior) -> Picture:
    low, high = marginal.interval()
    if not marginal.sd > 0:
        return forest(marginal)
    figure, (axes,) = panels(title_of(marginal, f"mean {marginal.mean:.4g}, 95% in [{low:.4g}, {high:.4g}]"), 2.6)
    name_axis(axes.xaxis, marginal.name)
    edges = _quantiles(marginal)
    draws = marginal.sample(DRAWS) if edges is None else edges
    if np.ptp(draws) < 200 and (draws == np.round(draws)).all():
        values, counts = np.unique(marginal.sample(DRAWS), return_counts=True)
        axes.bar(values, counts / DRAWS, color=BLUE)
        axes.locator_params("x", integer=True)
        name_axis(axes.yaxis, "probability")
        return figure
    if edges is None:
        bins = min(50, round(np.unique(draws).size ** 0.5))  # A sampler's draws repeat once they run out.
        counts, edges = np.histogram(draws, bins, tuple(np.quantile(draws, [0.002, 0.998])))
        masses = counts / DRAWS
    else:
        masses = np.diff(LEVELS)
    # The density is the slope of the probability against its quantile.
    wide = np.diff(edges) > 1e-9 * np.ptp(edges)
    x, y = ((edges[:-1] + edges[1:]) / 2)[wide], masses[wide] / np.diff(edges)[wide]
    axes.plot(x, y, color=BLUE)
    axes.fill_between(x, y, where=(low <= x) & (x <= high), color=BLUE, alpha=0.25, linewidth=0)
    axes.set_ylim(bottom=0)
    name_axis(axes.yaxis, "density")
    return figure


def _quantiles(marginal: Posterior) -> Array | None:
    """The quantiles at each of `LEVELS`, where they have a closed form."""
    law = marginal.quantity.marginal()
    if marginal.family in ("Derived", "Draws") or law.quantile(0.5) is None:
        return None
    return np.array([law.quantile(level) for level in LEVELS])


def bars(marginal: Posterior, heights: Array, what: str) -> Picture:
    """A height for each state of a category."""
    figure, (axes,) = panels(title_of(marginal, f"{what} of each state"), 2.8)
    if len(heights) <= MOST_NAMED:
        axes.bar(np.arange(len(heights)), heights, color=BLUE)
    else:
        axes.stairs(heights, np.arange(len(heights) + 1) - 0.5, fill=True, color=BLUE, linewidth=0.6)
    mark_members(axes.xaxis, marginal, marginal.dims[-1], np.arange(len(heights)), MOST_NAMED)
    name_axis(axes.yaxis, what)
    return figure


def forest(marginal: Posterior) -> Picture:
    """A row for each member of the first axis. A second axis gives a panel each, since its units may differ."""
    plates, across = marginal.dims[:1], marginal.dims[1:]
    rows = np.arange(len(marginal.mean) if plates else 1)
    mean, low, high = (array.reshape(len(rows), -1).T for array in _estimates(marginal))
    title = title_of(marginal, _described(marginal, low, high))
    figure, made = panels(title, 0.8 + 0.2 * len(rows), len(mean), len(mean))
    for number, axes in enumerate(made):
        axes.hlines(rows, low[number], high[number], color=BLUE, linewidth=1.5)
        axes.plot(mean[number], rows, "o", color=BLUE, markersize=4)
        axes.set_yticks(rows, entry_names(marginal, plates, rows), parse_math=False)
        axes.set_ylim(len(rows) - 0.4, -0.6)
        axes.locator_params("x", nbins=8 // len(made) + 1)
        name_axis(axes.yaxis, "".join(plates))
        name_panel(axes, marginal, across, number)
        _scale(axes, mean[number], low[number], high[number])
        axes.label_outer()
    return figure


def ranking(marginal: Posterior) -> Picture:
    """Too many entries to name them all: in order of their means, with a name at every few."""
    mean, low, high = _estimates(marginal)
    order = np.argsort(-mean, kind="stable")
    ranks, named = spread_evenly(len(order), MOST_RANKED), spread_evenly(len(order), 11)
    figure, (axes,) = panels(title_of(marginal, _described(marginal, low, high)), 3.6)
    axes.hlines(ranks, low[order[ranks]], high[order[ranks]], color=BLUE, alpha=0.3, linewidth=0.7)
    axes.plot(mean[order[ranks]], ranks, ".", color=BLUE, markersize=3)
    axes.set_yticks(named, entry_names(marginal, marginal.dims, order[named]), parse_math=False)
    axes.invert_yaxis()
    name_axis(axes.yaxis, f"{', '.join(marginal.dims)}: {len(order):,} in order of mean")
    _scale(axes, mean, low, high)
    # The upper left and the lower right are empty, so the names of the largest and smallest go there.
    for ends, x, side in ((order[:MOST_EXTREME], 0.02, "left"), (order[-MOST_EXTREME:], 0.98, "right")):
        names = entry_names(marginal, marginal.dims, ends)
        text = "\n".join(f"{name}: {value:.3g}" for name, value in zip(names, mean[ends], strict=True))
        corner = {"ha": side, "va": "top" if side == "left" else "bottom", "transform": axes.transAxes}
        axes.text(x, 1 - x, text, corner, fontsize=8, parse_math=False)
    return figure


def _estimates(marginal: Posterior) -> tuple[Array, Array, Array]:
    """The interval of a yes or no says nothing that its probability does not."""
    mean = np.ravel(marginal.mean)
    low, high = (mean, mean) if marginal.family == "Bernoulli" else marginal.interval()
    return mean, np.ravel(low), np.ravel(high)


def _described(marginal: Posterior, low: Array, high: Array) -> str:
    if (low < high).any():
        return "mean and 95% interval"
    return {"Bernoulli": "probability", "Point": "point estimate"}.get(marginal.family, "value")


def _scale(axes: Axes, mean: Array, low: Array, high: Array) -> None:
    """Positive numbers of very different sizes go on a log scale, and signed ones get a line at 0."""
    least, finite = np.fmin(low, mean).min(), mean[np.isfinite(mean)]
    if least >= 0 and finite.size and finite.max() > max(1, 100 * finite.min()) and finite.min() > 0:
        axes.set_xscale("log")
        axes.set_xlim(left=max(least / 2, finite.min() / 100))
    elif least < 0 < np.fmax(high, mean).max():
        axes.axvline(0, color=FAINT, linewidth=0.8, zorder=0)
