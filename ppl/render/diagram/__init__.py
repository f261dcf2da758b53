"""Plate diagrams, with a layout in which plates nest and cross.

`outline` says what is shown and `scene` how it looks. `grid` gives each node a cell, by `search` under `cost` and
`symmetry`. Then `spacing` turns cells into points, `labels` finds the text a place and `routing` adds the edges. The
result is a `drawing`: plain data, which `svg`, `painting` and `tikz` write out.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral
from pathlib import Path
from typing import Any

from ppl.errors import Error, ModelError, listed, suggestion
from ppl.files import write_file
from ppl.graph.model import Graph
from ppl.render.diagram.dot import to_dot
from ppl.render.diagram.drawing import Drawing
from ppl.render.diagram.geometry import Rect
from ppl.render.diagram.grid import arrange
from ppl.render.diagram.labels import clearest
from ppl.render.diagram.outline import Vertex, outline, unrolled, without
from ppl.render.diagram.routing import connect
from ppl.render.diagram.scene import Scene, describe
from ppl.render.diagram.svg import to_svg
from ppl.render.diagram.tikz import to_tikz

__all__ = ["Diagram", "draw"]

_LIMITS = {"variables": 400, "edges": 800, "plates": 100}
_FARTHEST_PIN, _MOST_STEPS = 200, 20


@dataclass(frozen=True, repr=False)
class Diagram:
    """A model's plate diagram. It shows itself in a notebook.

    Positions are in steps of the layout's grid, with x to the right and y upwards. Neighbouring nodes are a step apart
    or a little more. A step is 48 points on the page, unless pinned nodes or a row need it to be longer.
    """

    scene: Scene
    drawing: Drawing
    """Every shape and label, in points."""
    nodes: dict[str, tuple[float, float]]
    """The centre (x, y) of each variable."""

    @property
    def edges(self) -> list[tuple[str, str]]:
        """Each (parent, child). The loop that shows a chain's step is not among them."""
        arrows = (arrow for arrow in self.drawing.arrows if arrow.child in self.nodes)
        return [(arrow.parent, arrow.child) for arrow in arrows if arrow.parent != arrow.child]

    @property
    def boxes(self) -> dict[str, list[Rect]]:
        """The boxes (x0, y0, x1, y1) of each plate, largest first. Together they hold its variables and no others."""
        across, up = self.drawing.step
        boxes: dict[str, list[Rect]] = {}
        for box in reversed(self.drawing.boxes):
            x0, y0, x1, y1 = box.rect
            boxes.setdefault(box.plate, []).append(Rect(x0 / across, y0 / up, x1 / across, y1 / up))
        return boxes

    @property
    def plates(self) -> dict[str, Rect]:
        """The box (x0, y0, x1, y1) of each plate. Of a plate that is drawn in parts, the first of its `boxes`."""
        return {name: boxes[0] for name, boxes in self.boxes.items()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file in the format that its suffix names: .svg, .png, .pdf, .tex (TikZ) or .dot (Graphviz)."""
        writers: dict[str, Callable[[], bytes]] = {
            ".svg": lambda: to_svg(self.drawing).encode(),
            ".png": lambda: self._painted("png"),
            ".pdf": lambda: self._painted("pdf"),
            ".tex": lambda: to_tikz(self.drawing).encode(),
            ".dot": lambda: to_dot(self.scene).encode(),
        }
        file = Path(path)
        if file.suffix.lower() not in writers:
            raise Error(f"Cannot tell a format from the name {file.name!r}. End it with one of {listed(writers)}.")
        write_file(path, writers[file.suffix.lower()]())

    def _painted(self, file_format: str) -> bytes:
        from ppl.render.diagram.painting import paint

        return paint(self.drawing, file_format)

    def _repr_svg_(self) -> str:
        return to_svg(self.drawing)

    def __repr__(self) -> str:
        return f"<Diagram of {self.scene.title!r}: variables {listed(self.nodes)}; plates {listed(self.plates)}>"


def draw(
    graph: Graph,
    *,
    distributions: bool = False,
    blocks: Iterable[Sequence[str]] | None = None,
    positions: Mapping[str, tuple[float, float]] | None = None,
    unroll: int | None = None,
    hide: str | Sequence[str] = (),
    priors: bool = False,
) -> Diagram:
    """Lay out a model's plate diagram. The same model always gives the same diagram.

    Args:
        graph: The model.
        distributions: Whether to write each variable's distribution beside it.
        blocks: Groups of variable names, each to be given a colour.
        positions: Pins variables at (x, y), in the units of `Diagram.nodes`. The rest are placed around them.
        unroll: How many steps of each chain to draw, in place of its plate.
        hide: The names of plates and variables to leave out.
        priors: Whether to draw a dot for each prior's constants.
    """
    vertices = without(outline(graph, priors), _hidden(hide, graph))
    _check_size(graph.name, vertices)
    if unroll is not None:
        steps = _steps(unroll)
        for along in dict.fromkeys(v.along for v in vertices if v.along and v.along in v.plates):
            _check_size(graph.name, vertices := unrolled(vertices, along, steps))
    scene = describe(graph, vertices, distributions, blocks or ())
    pins = _pins(positions, [node.name for node in scene.nodes])
    if not scene.nodes:
        return Diagram(scene, Drawing(scene.title), {})
    drawing = _laid_out(scene, tuple(pins.items()))
    across, up = drawing.step
    discs = (disc for disc in drawing.discs if disc.node.kind != "ellipsis")
    nodes = {disc.node.name: (disc.centre.real / across, disc.centre.imag / up) for disc in discs}
    return Diagram(scene, drawing, nodes | {name: (pin.real, pin.imag) for name, pin in pins.items()})


@lru_cache(maxsize=16)
def _laid_out(scene: Scene, pins: tuple[tuple[str, complex], ...]) -> Drawing:
    """A notebook asks again each time that it shows a model."""
    return connect(scene, clearest(scene, arrange(scene, dict(pins))))


def _hidden(hide: str | Sequence[str], graph: Graph) -> list[str]:
    """The names to leave out. A plate or a variable may stand for its name."""
    known = [*graph.plates, *(name for name, variable in graph.variables.items() if not variable.anonymous)]
    names: list[Any] = [
        getattr(each, "name", each) for each in (hide if isinstance(hide, list | tuple | set) else [hide])
    ]
    for name in (name for name in names if not isinstance(name, str) or name not in known):
        raise ModelError(f"`hide` names {name!r}, which is no plate or variable. {suggestion(str(name), known)}")
    return names


def _steps(unroll: int) -> int:
    if not isinstance(unroll, Integral) or not 2 <= unroll <= _MOST_STEPS:
        raise ModelError(f"`unroll` is the number of steps to draw, from 2 to {_MOST_STEPS}, but got {unroll!r}.")
    return int(unroll)


def _check_size(title: str, vertices: list[Vertex]) -> None:
    counts = {
        "variables": len(vertices),
        "edges": sum(len(vertex.all_parents) for vertex in vertices),
        "plates": len({plate for vertex in vertices for plate in vertex.plates}),
    }
    for what, most in _LIMITS.items():
        if counts[what] > most:
            raise ModelError(
                f"Model {title!r} has {counts[what]} {what}, and a diagram holds at most {most}. "
                "Declare repeated variables once, inside a plate, or draw `to_networkx()` with a tool for large graphs."
            )


def _pins(positions: Mapping[str, tuple[float, float]] | None, names: list[str]) -> dict[str, complex]:
    if not isinstance(positions, Mapping | None):
        raise ModelError(f"`positions` maps names to (x, y), such as {{'z': (0, 1)}}, but got {positions!r}.")
    pins = {}
    for name, position in (positions or {}).items():
        if name not in names:
            raise ModelError(
                f"`positions` names {name!r}, which is no variable of the model. {suggestion(name, names)}"
            )
        expected = f"The position of {name!r} must be two numbers (x, y) within ±{_FARTHEST_PIN}, but got {position!r}."
        try:
            x, y = position
            pin, near = complex(x, y), abs(x) <= _FARTHEST_PIN and abs(y) <= _FARTHEST_PIN
        except (TypeError, ValueError):
            raise ModelError(expected) from None
        if not near:
            raise ModelError(expected)
        pins[name] = pin
    return pins
