"""What a diagram shows, before anything has a position."""

import colorsys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from ppl.graph.model import Graph, Kind, Variable
from ppl.render.diagram.text import Text
from ppl.render.names import Symbol, is_letter, symbols

INK, MUTED, PAPER, SHADE = "#1a1a1a", "#666666", "#ffffff", "#c8c8c8"
RADIUS, DOT_RADIUS, RING = 14.0, 2.4, 2.0
LETTER_SIZE, WORD_SIZE, PLATE_SIZE, NOTE_SIZE = 13.0, 10.0, 9.0, 8.0
_DOTS = ("data", "index", "param")


@dataclass(frozen=True)
class Tag:
    """Text beside a node: a dot's name, a distribution, or the lag on the loop of a chain."""

    role: Literal["name", "distribution", "step"]
    text: Text

    @property
    def colour(self) -> str:
        return INK if self.role == "name" else MUTED


@dataclass(frozen=True)
class Node:
    name: str
    kind: Kind
    symbol: Symbol
    text: Text | None
    """What is written inside. A dot has its name as a tag."""
    tags: tuple[Tag, ...]
    width: float
    height: float
    fill: str
    stroke: str


@dataclass(frozen=True)
class Plate:
    name: str
    text: Text
    members: tuple[int, ...]


@dataclass(frozen=True)
class Scene:
    """Edges and plates refer to nodes by number. Parents come before children, and inner plates before outer ones."""

    title: str
    nodes: tuple[Node, ...]
    edges: tuple[tuple[int, int], ...]
    plates: tuple[Plate, ...]


def describe(graph: Graph, distributions: bool, blocks: Iterable[Sequence[str]]) -> Scene:
    variables = [variable for variable in graph.variables.values() if not variable.anonymous]
    number = {variable.name: place for place, variable in enumerate(variables)}
    signs, plate_signs = symbols(number), symbols(graph.plates)
    # Steps of the golden angle stay far apart.
    hues = {name: (0.58 + 0.382 * place) % 1 for place, block in enumerate(blocks) for name in block}
    nodes = []
    for variable in variables:
        tags = []
        if variable.first:
            lag = Text.of_symbol(plate_signs[variable.plates[-1]], NOTE_SIZE).followed_by(" − 1", "${}-1$")
            tags.append(Tag("step", lag))
        if distributions and variable.distribution:
            tags.append(Tag("distribution", Text.of_words(type(variable.distribution).__name__, NOTE_SIZE)))
        nodes.append(_node(variable, signs[variable.name], tags, hues.get(variable.name)))
    edges = [(number[name], number[child.name]) for child in variables for name in child.parents if name in number]
    plates = []
    for name in dict.fromkeys(name for variable in variables for name in reversed(variable.plates)):
        text, size = Text.of_symbol(plate_signs[name], PLATE_SIZE), graph.plates[name].size
        members = tuple(number[variable.name] for variable in variables if name in variable.plates)
        plates.append(Plate(name, text.followed_by(f" ({size})") if size else text, members))
    plates.sort(key=lambda plate: len(plate.members))
    return Scene(graph.name, tuple(nodes), tuple(sorted(edges)), tuple(plates))


def _node(variable: Variable, symbol: Symbol, tags: list[Tag], hue: float | None) -> Node:
    text = Text.of_symbol(symbol, LETTER_SIZE if is_letter(symbol.base) else WORD_SIZE)
    stroke, tint = (INK, PAPER) if hue is None else (_colour(hue, 0.32), _colour(hue, 0.88))
    if variable.kind in _DOTS:
        size = 2 * DOT_RADIUS
        return Node(variable.name, variable.kind, symbol, None, (Tag("name", text),), size, size, stroke, stroke)
    width = 1.12 * text.width + 7 + 2 * RING * (variable.kind == "deterministic")
    # An ellipse that is nearly a circle looks like a mistake.
    width = 2 * RADIUS if width <= 2 * RADIUS else max(width, 2.6 * RADIUS)
    fill = SHADE if variable.kind == "observed" else tint
    return Node(variable.name, variable.kind, symbol, text, tuple(tags), width, 2 * RADIUS, fill, stroke)


def _colour(hue: float, lightness: float) -> str:
    return "#" + "".join(f"{round(255 * part):02x}" for part in colorsys.hls_to_rgb(hue, lightness, 0.65))
