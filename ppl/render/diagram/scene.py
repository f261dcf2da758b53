"""What a diagram shows, before anything has a position."""

import colorsys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

from ppl.graph.model import Graph
from ppl.render.diagram.outline import Role, Vertex
from ppl.render.diagram.text import Run, Text
from ppl.render.names import Symbol, is_letter, symbols

INK, MUTED, PAPER, SHADE = "#1a1a1a", "#666666", "#ffffff", "#c8c8c8"
RADIUS, DOT_RADIUS, RING = 14.0, 2.4, 2.0
LETTER_SIZE, WORD_SIZE, PLATE_SIZE, NOTE_SIZE = 13.0, 10.0, 9.0, 8.0
_DOTS = ("data", "index", "param", "constants")
# Past this many pairs of crossing plates, the eye cannot follow their borders.
_MOST_CROSSINGS = 6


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
    kind: Role
    symbol: Symbol
    text: Text | None
    """What is written inside. A dot has its name as a tag."""
    tags: tuple[Tag, ...]
    width: float
    height: float
    fill: str
    stroke: str
    variable: str
    family: str | None
    place: float | None
    """How far along its row a step of an unrolled chain lies."""


@dataclass(frozen=True)
class Enclosure:
    """A plate's box, with the nodes that it holds."""

    name: str
    text: Text
    members: tuple[int, ...]

    def crosses(self, other: "Enclosure") -> bool:
        """Whether they share nodes, and neither holds all of the other's."""
        return 0 < len(set(self.members) & set(other.members)) < min(len(self.members), len(other.members))


@dataclass(frozen=True)
class Scene:
    """Edges and plates refer to nodes by number. Parents come before children, and inner plates before outer ones."""

    title: str
    nodes: tuple[Node, ...]
    edges: tuple[tuple[int, int], ...]
    plates: tuple[Enclosure, ...]


def describe(graph: Graph, vertices: list[Vertex], distributions: bool, blocks: Iterable[Sequence[str]]) -> Scene:
    """The scene of an outline of a model, in which each of the `blocks` of variables has a colour."""
    number, signs = {vertex.name: place for place, vertex in enumerate(vertices)}, symbols(graph.plates)
    # Steps of the golden angle stay far apart.
    hues = {name: (0.58 + 0.382 * place) % 1 for place, block in enumerate(blocks) for name in block}
    nodes = []
    for vertex in vertices:
        tags = []
        if vertex.along:
            lags = ", ".join(map(str, vertex.lags))
            step = Text.of_symbol(signs[vertex.along], NOTE_SIZE).followed_by(f" − {lags}", f"${{}}-{lags}$")
            tags.append(Tag("step", step))
        if distributions and vertex.family:
            tags.append(Tag("distribution", Text.of_words(vertex.family, NOTE_SIZE)))
        nodes.append(_node(vertex, tags, hues.get(vertex.variable)))
    edges = [(number[name], number[child.name]) for child in vertices for name in child.all_parents]
    plates = []
    for name in dict.fromkeys(name for vertex in vertices for name in reversed(vertex.plates)):
        text, size = Text.of_symbol(signs[name], PLATE_SIZE), graph.plates[name].size
        members = tuple(number[vertex.name] for vertex in vertices if name in vertex.plates)
        plates.append(Enclosure(name, text.followed_by(f" ({size})") if size else text, members))
    plates = sorted(_untangled(plates, nodes), key=lambda plate: len(plate.members))
    return Scene(graph.name, tuple(nodes), tuple(sorted(edges)), tuple(plates))


def _untangled(plates: list[Enclosure], nodes: list[Node]) -> list[Enclosure]:
    """Where too many plates cross, a latent node that alone ties three together gets boxes of its own for them."""
    for number in (number for number, node in enumerate(nodes) if node.kind == "latent"):
        own = [plate for plate in plates if number in plate.members and len(plate.members) > 1]
        is_knot = len(own) > 2 and all(set(a.members) & set(b.members) == {number} for a, b in combinations(own, 2))
        if is_knot and sum(a.crosses(b) for a, b in combinations(plates, 2)) > _MOST_CROSSINGS:
            rest = (replace(p, members=tuple(m for m in p.members if m != number)) if p in own else p for p in plates)
            plates = [*rest, *(replace(plate, members=(number,)) for plate in own)]
    return plates


def _node(vertex: Vertex, tags: list[Tag], hue: float | None) -> Node:
    symbol, size = vertex.symbol, 2 * RADIUS
    text = Text.of_symbol(symbol, LETTER_SIZE if is_letter(symbol.base) else WORD_SIZE)
    stroke, tint = (INK, PAPER) if hue is None else (_colour(hue, 0.32), _colour(hue, 0.88))
    width = 1.12 * text.width + 7 + 2 * RING * (vertex.role == "deterministic")
    # An ellipse that is nearly a circle looks like a mistake.
    width = size if width <= size else max(width, 2.6 * RADIUS)
    fill, about = SHADE if vertex.role == "observed" else tint, (vertex.variable, vertex.family, vertex.place)
    node = Node(vertex.name, vertex.role, symbol, text, tuple(tags), width, size, fill, stroke, *about)
    if vertex.role == "ellipsis":
        return replace(node, text=Text((Run(symbol.base),), r"$\cdots$", LETTER_SIZE), fill=PAPER, stroke=PAPER)
    if vertex.role in _DOTS:
        name = Tag("name", Text.of_words(symbol.base, NOTE_SIZE) if vertex.role == "constants" else text)
        return replace(node, text=None, tags=(name,), width=2 * DOT_RADIUS, height=2 * DOT_RADIUS, fill=stroke)
    return node


def _colour(hue: float, lightness: float) -> str:
    return "#" + "".join(f"{round(255 * part):02x}" for part in colorsys.hls_to_rgb(hue, lightness, 0.65))
