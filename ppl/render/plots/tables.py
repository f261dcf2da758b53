"""Pictures of means on two axes. Any axes before those give a panel each."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize

from ppl.numerics.arrays import Array
from ppl.posterior.marginals.posterior import Posterior
from ppl.render.plots.canvas import (
    BLUE,
    RED,
    Picture,
    entry_names,
    mark_members,
    name_axis,
    name_panel,
    panels,
    spread_evenly,
    title_of,
)

MOST_PANELS, MOST_ROWS, LEADERS, MOST_POINTS = 12, 20, 8, 2000
MOST_SQUARES, MOST_CELLS = 30, 400
"""Along one side of a Hinton diagram, and of a heat map."""

_CORNERS = np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]]) / 2


def leaders(marginal: Posterior) -> Picture:
    """The largest entries of each long vector of probabilities, by name."""
    *outer, inner = marginal.dims
    means = marginal.mean.reshape(-1, marginal.mean.shape[-1])
    shown = means[:MOST_ROWS]
    title = title_of(marginal, f"the likeliest in plate {inner}", len(shown), len(means))
    figure, made = panels(title, 1.6, len(shown), columns=4)
    for number, (axes, mean) in enumerate(zip(made, shown, strict=True)):
        top = np.argsort(-mean, kind="stable")[:LEADERS]
        axes.barh(np.arange(len(top)), mean[top], color=BLUE)
        axes.set_yticks(np.arange(len(top)), entry_names(marginal, [inner], top), parse_math=False)
        axes.locator_params("x", nbins=2)
        axes.invert_yaxis()
        name_panel(axes, marginal, outer, number)
    return figure


def scatter(marginal: Posterior) -> Picture:
    """Many pairs of numbers, as points in a plane."""
    rows = spread_evenly(len(marginal.mean), MOST_POINTS)
    title = title_of(marginal, f"mean for each of {marginal.dims[0]}", len(rows), len(marginal.mean))
    figure, (axes,) = panels(title, 4.2)
    axes.plot(*marginal.mean[rows].T, ".", color=BLUE, alpha=0.5, markeredgewidth=0, markersize=7)
    names = entry_names(marginal, marginal.dims[1:], np.arange(2))
    for axis, name in zip((axes.xaxis, axes.yaxis), names, strict=True):
        name_axis(axis, f"{marginal.dims[1]} {name}")
    return figure


def hinton(marginal: Posterior) -> Picture:
    """A square for each entry, whose area is the size of its mean."""
    tables = _tables(marginal)
    largest = _largest(tables)
    key = "area is the mean" + (", red is negative" if (tables < 0).any() else "") + f", largest {largest:.3g}"
    figure, made = _grid(marginal, key, min(4.5, 1.2 + 0.25 * tables.shape[1]))
    places = np.indices(tables.shape[1:]).reshape(2, -1)[::-1].T
    for axes, table in zip(made, tables, strict=True):
        sides = 0.92 * np.sqrt(np.minimum(np.abs(table.ravel()) / (largest or 1), 1))
        squares = places[:, None] + sides[:, None, None] * _CORNERS
        axes.add_collection(PolyCollection(list(squares), facecolors=[RED if x < 0 else BLUE for x in table.flat]))
        axes.set(xlim=(-0.6, table.shape[1] - 0.4), ylim=(table.shape[0] - 0.4, -0.6), aspect="equal")
        _mark(axes, marginal, np.arange(len(table)), np.arange(table.shape[1]), len(made))
    return figure


def heat_map(marginal: Posterior, are_probabilities: bool) -> Picture:
    """Many rows of probabilities are grouped by their most probable state."""
    tables = _tables(marginal)
    rows, columns = (spread_evenly(size, MOST_CELLS) for size in tables.shape[1:])
    notes = ["probability" if are_probabilities else "mean"]
    if (len(rows), len(columns)) != tables.shape[1:]:
        notes.append(f"{len(rows)} × {len(columns)} of {tables.shape[1]:,} × {tables.shape[2]:,}, evenly spaced")
    if are_probabilities and len(tables) == 1 and len(rows) > MOST_SQUARES:
        rows = rows[np.lexsort((-tables[0, rows].max(-1), tables[0, rows].argmax(-1)))]
        notes.append("rows grouped")
    tables = tables[:, rows[:, None], columns]
    is_signed = bool((tables < 0).any())
    largest = _largest(tables, 1.0 if are_probabilities else 0.995) or 1.0
    colours = Normalize(-largest if is_signed else 0, largest)
    figure, made = _grid(marginal, ", ".join(notes), min(4.2, 1.5 + 0.2 * len(rows)))
    for axes, table in zip(made, tables, strict=True):
        image = axes.imshow(table, "RdBu" if is_signed else "Blues", colours, aspect="auto", interpolation="nearest")
        _mark(axes, marginal, rows, columns, len(made))
    figure.colorbar(image, ax=made, aspect=30).ax.tick_params(labelsize=8)
    return figure


def _tables(marginal: Posterior) -> Array:
    return np.asarray(marginal.mean.reshape(-1, *marginal.mean.shape[-2:])[:MOST_PANELS])


def _largest(tables: Array, share: float = 1.0) -> float:
    sizes = np.abs(tables[np.isfinite(tables)])
    return float(np.quantile(sizes, share)) if sizes.size else 0.0


def _grid(marginal: Posterior, what: str, height: float) -> tuple[Picture, list[Axes]]:
    total = math.prod(marginal.mean.shape[:-2])
    count = min(total, MOST_PANELS)
    height = height if count <= 2 else min(height, 2.4)
    columns = 6 if marginal.mean.shape[-2] >= 3 * marginal.mean.shape[-1] else 3
    figure, made = panels(title_of(marginal, what, count, total), height, count, columns)
    for number, axes in enumerate(made):
        name_panel(axes, marginal, marginal.dims[:-2], number)
    return figure, made


def _mark(axes: Axes, marginal: Posterior, rows: Array, columns: Array, count: int) -> None:
    most = MOST_SQUARES if count == 1 else 12
    mark_members(axes.yaxis, marginal, marginal.dims[-2], rows, most)
    mark_members(axes.xaxis, marginal, marginal.dims[-1], columns, most)
    axes.label_outer()
