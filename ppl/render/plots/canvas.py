"""Figures, panels and ticks. No figure is known to pyplot, and users' text is never read as mathematics."""

import io
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ppl.data.labels import label_at
from ppl.errors import printable
from ppl.numerics.arrays import Array
from ppl.posterior.marginals.posterior import Posterior

BLUE, RED, FAINT = "#2166ac", "#b2182b", "#c8c8c8"
DATA_STYLE: dict[str, Any] = {"marker": ".", "linestyle": "", "color": "#303030", "markersize": 4, "alpha": 0.7}
WIDTH = 7.0
LONGEST_LABEL = 28


class Picture(Figure):
    """A figure that a notebook shows even where pyplot was never imported."""

    def encoded(self, file_format: Literal["png", "svg"]) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format=file_format, metadata={"Date": None})
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self.encoded("png")


def panels(title: str, height: float, count: int = 1, columns: int = 1) -> tuple[Picture, list[Axes]]:
    """`height` is that of one row of panels, in inches."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Picture(figsize=(WIDTH, 0.5 + rows * height), layout="constrained")
    figure.suptitle(shortened(title, 90), parse_math=False, fontsize=11)
    made = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
    for axes in made:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
    return figure, made


def shortened(text: str, most: int = LONGEST_LABEL) -> str:
    shown = printable(text)
    return shown if len(shown) <= most else shown[: most - 1] + "…"


def title_of(marginal: Posterior, what: str, shown: int = 0, total: int = 0) -> str:
    return f"{shortened(marginal.name)}: {what}" + (f" ({shown} of {total:,})" if shown < total else "")


def name_axis(axis: Axis, text: str) -> None:
    axis.set_label_text(shortened(text, 60), parse_math=False, fontsize=9)


def name_panel(axes: Axes, marginal: Posterior, plates: Sequence[str], position: int) -> None:
    parts = zip(plates, _labels(marginal, plates, position), strict=True)
    names = (f"{plate} {label}" if label.isdigit() else label for plate, label in parts)
    axes.set_title(", ".join(map(shortened, names)), parse_math=False, fontsize=9)


def entry_names(marginal: Posterior, plates: Sequence[str], positions: Array) -> list[str]:
    """The labels of some entries of a flattened array on these plates."""
    return [shortened(", ".join(_labels(marginal, plates, position))) for position in positions]


def _labels(marginal: Posterior, plates: Sequence[str], position: int) -> list[str]:
    labels = [marginal.quantity.posterior.dataset.labels[plate] for plate in plates]
    codes = np.unravel_index(position, tuple(map(len, labels)))
    return [str(label_at(each, int(code))) for each, code in zip(labels, codes, strict=True)]


def mark_members(axis: Axis, marginal: Posterior, plate: str, members: Array, most: int) -> None:
    """Label an axis whose positions 0, 1, ... show these members of a plate: all of them, or a few."""
    ticks = np.arange(len(members))
    if len(members) > most:
        rounded = MaxNLocator(6, integer=True).tick_values(0, len(members) - 1)
        ticks = np.intersect1d(ticks, rounded).astype(np.intp)
    names = entry_names(marginal, [plate], members[ticks])
    room = 11 * axis.axes.get_position().width * WIDTH
    is_crowded = axis is axis.axes.xaxis and max(map(len, names)) * len(names) > room
    axis.set_ticks(ticks, names, parse_math=False, rotation=90 * is_crowded)
    name_axis(axis, plate)


def spread_evenly(count: int, most: int) -> Array:
    """Positions from the first to the last, no more than a picture can resolve."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)
