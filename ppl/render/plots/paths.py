"""Pictures along a chain, and along the sweeps of a fit."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ppl.numerics.arrays import Array
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.joint.withheld import is_readable
from ppl.posterior.marginals.posterior import Posterior
from ppl.posterior.marginals.some_members import SomeMembers
from ppl.render.plots.canvas import (
    BLUE,
    DATA_STYLE,
    Picture,
    mark_members,
    name_axis,
    name_panel,
    panels,
    spread_evenly,
    title_of,
)
from ppl.render.plots.inputs import observed_beside

MOST_PANELS, MOST_STEPS, LEAST_HISTORY = 6, 2000, 48


def bound(history: Array, title: str) -> Picture:
    """The first sweeps dwarf the rest, so a second panel shows the gain still to come on a log scale."""
    sweeps, left = np.arange(1, len(history) + 1), history.max() - history
    figure, made = panels(title, 2.6, 1 + int(np.count_nonzero(left) > 2), columns=2)
    curves = {"bound (nats)": history, "below the best (nats)": np.where(left > 0, left, np.nan)}
    for axes, (name, curve), scale in zip(made, curves.items(), ("linear", "log"), strict=False):
        axes.plot(sweeps, curve, color=BLUE, marker="." if len(history) <= 60 else "")
        axes.set_yscale(scale)
        axes.locator_params("x", integer=True, min_n_ticks=1)
        name_axis(axes.xaxis, "sweep")
        name_axis(axes.yaxis, name)
    return figure


def band(marginal: Posterior, along: str, fitted: JointPosterior) -> Picture:
    """The mean and interval at each step, over the observed data. A forecast follows its history."""
    arrays = [_steps_first(array, marginal, along) for array in (marginal.mean, *marginal.interval())]
    figure, drawn = _sequences(marginal, along, marginal.dims, "mean and 95% interval")
    data = observed_beside(marginal, fitted) if marginal.quantity.posterior.dataset is fitted.dataset else None
    for axes, steps, other in drawn:
        mean, low, high = (array.reshape(len(array), -1)[steps, other] for array in arrays)
        axes.fill_between(np.arange(len(steps)), low, high, color=BLUE, alpha=0.25, linewidth=0)
        axes.plot(mean, color=BLUE, linewidth=1.2, marker="." if len(steps) <= 30 else "")
        if data is not None:
            axes.plot(_series(data, marginal, along, other)[steps], **DATA_STYLE)
        if isinstance(marginal, SomeMembers):
            _history(axes, marginal, along, steps, other)
    return figure


def _series(array: Array, marginal: Posterior, along: str, other: int) -> Array:
    """Every step of an array, at one position on its other plates."""
    array = _steps_first(array, marginal, along)
    return array.reshape(len(array), -1)[:, other]


def _history(axes: Axes, forecast: SomeMembers, along: str, steps: Array, other: int) -> None:
    """Draw the latest steps before a forecast, which are numbered back from 0: the data, or else the fitted means."""
    (past, rows), parents = forecast.past, forecast.quantity.posterior.dataset.parents.get(along)
    if len(steps) == 1:
        low, high = (_series(end, forecast, along, other)[steps] for end in forecast.interval())
        axes.vlines([0], low, high, color=BLUE, alpha=0.25, linewidth=5)
    if (data := observed_beside(forecast, past)) is None and not is_readable(past, forecast.name):
        return
    values = Posterior.named(past, forecast.name).mean if data is None else data
    if parents is not None:
        rows = rows[past.dataset.parents[along][rows] == parents[steps[0]]]
    rows = rows[-max(LEAST_HISTORY, 4 * len(steps)) :]
    sizes = [forecast.quantity.posterior.size(plate) for plate in forecast.dims if plate != along]
    if sizes == [past.size(plate) for plate in forecast.dims if plate != along]:
        style: dict[str, Any] = DATA_STYLE | {"linestyle": "-", "linewidth": 0.8}
        axes.plot(np.arange(-len(rows), 0), _series(values, forecast, along, other)[rows], **style)
        ticks = np.array(MaxNLocator(8, integer=True).tick_values(1 - len(rows), len(steps)))
        ticks = ticks[(ticks > -len(rows)) & (ticks <= len(steps))]
        axes.set_xticks(ticks - 1, [f"{tick:.0f}" for tick in ticks], rotation=0)
        name_axis(axes.xaxis, f"steps ahead along {along}")


def ribbon(marginal: Posterior, along: str) -> Picture:
    """The probability of each state at each step."""
    mean = _steps_first(marginal.mean, marginal, along)
    figure, drawn = _sequences(marginal, along, marginal.dims[:-1], "probability of each state")
    for axes, steps, other in drawn:
        table = mean.reshape(len(mean), -1, mean.shape[-1])[steps, other].T
        image = axes.imshow(table, "Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
        mark_members(axes.yaxis, marginal, marginal.dims[-1], np.arange(len(table)), 8)
    figure.colorbar(image, ax=figure.axes).ax.tick_params(labelsize=8)
    return figure


def _steps_first(array: Array, marginal: Posterior, along: str) -> Array:
    return np.moveaxis(array, marginal.dims.index(along), 0)


def _sequences(
    marginal: Posterior, along: str, plates: tuple[str, ...], what: str
) -> tuple[Picture, list[tuple[Axes, Array, int]]]:
    """A panel for each of the longest sequences, with its steps and its position on the other plates."""
    posterior = marginal.quantity.posterior
    others = [plate for plate in plates if plate != along]
    entries = math.prod(map(posterior.size, others))
    parents = posterior.dataset.parents.get(along, np.zeros(posterior.size(along), np.intp))
    lengths, outer = np.bincount(parents), list(posterior.graph.lineage(along)[-2:-1])
    owners = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    pairs: Iterator[tuple[int, int]] = ((owner, other) for owner in owners for other in range(entries))
    shown = list(itertools.islice(pairs, MOST_PANELS))
    title = title_of(marginal, what, len(shown), len(owners) * entries)
    figure, made = panels(title, 2.6 if len(shown) == 1 else 1.4, len(shown))
    drawn = []
    for axes, (owner, other) in zip(made, shown, strict=True):
        places = spread_evenly(lengths[owner], MOST_STEPS)
        steps = np.flatnonzero(parents == owner)[places]
        name_panel(axes, marginal, outer + others, owner * entries + other)
        mark_members(axes.xaxis, marginal, along, steps, 12)
        if outer:  # The labels of a ragged plate are those of a table's rows, which say nothing of the order.
            axes.set_xticklabels(places[axes.get_xticks()])
        axes.xaxis.label.set_visible(axes is made[-1])
        drawn.append((axes, steps, other))
    return figure, drawn
