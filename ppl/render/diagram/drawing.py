"""A finished drawing as plain data, in points with y upwards. Back ends add nothing to it but syntax."""

from dataclasses import dataclass

from ppl.render.diagram.geometry import Rect
from ppl.render.diagram.scene import INK, RING, Node
from ppl.render.diagram.text import Text

LINE_WIDTH, PLATE_LINE_WIDTH, PLATE_ROUNDING = 0.8, 0.6, 4.0
_HEAD_LENGTH, _HEAD_WIDTH, _MARGIN = 6.0, 4.2, 6.0


@dataclass(frozen=True)
class Disc:
    """A node in its place."""

    node: Node
    centre: complex

    @property
    def rect(self) -> Rect:
        return Rect.centred(self.centre, self.node.width, self.node.height)

    @property
    def outlines(self) -> list[Rect]:
        """The bounds of its ellipses. A deterministic node has two."""
        return [self.rect, self.rect.grown(-RING)] if self.node.kind == "deterministic" else [self.rect]

    def rim(self, towards: complex) -> complex:
        """Where a ray from the centre leaves the outline."""
        ray = towards - self.centre
        return self.centre + ray / abs(complex(2 * ray.real / self.node.width, 2 * ray.imag / self.node.height))


@dataclass(frozen=True)
class Label:
    text: Text
    centre: complex
    colour: str

    @property
    def rect(self) -> Rect:
        return Rect.centred(self.centre, self.text.width, self.text.height)


@dataclass(frozen=True)
class Box:
    plate: str
    rect: Rect
    label: Label


@dataclass(frozen=True)
class Arrow:
    """A line from rim to rim. That of a chain's step returns to its own node."""

    parent: str
    child: str
    points: tuple[complex, ...]

    @property
    def shaft(self) -> tuple[complex, ...]:
        """The line without the part that its head covers, which would blunt the tip."""
        tip, left, right = self.head
        return (*(point for point in self.points[:-1] if abs(point - tip) > _HEAD_LENGTH), (left + right) / 2)

    @property
    def head(self) -> tuple[complex, complex, complex]:
        tip = self.points[-1]
        back = next(point for point in reversed(self.points) if abs(point - tip) > _HEAD_LENGTH) - tip
        back /= abs(back)
        return (
            tip,
            tip + back * complex(_HEAD_LENGTH, _HEAD_WIDTH / 2),
            tip + back * complex(_HEAD_LENGTH, -_HEAD_WIDTH / 2),
        )


@dataclass(frozen=True)
class Drawing:
    title: str
    discs: tuple[Disc, ...] = ()
    boxes: tuple[Box, ...] = ()
    tags: tuple[Label, ...] = ()
    arrows: tuple[Arrow, ...] = ()
    step: tuple[float, float] = (1.0, 1.0)
    """The points in one step of the grid, along x and along y."""

    @property
    def labels(self) -> list[Label]:
        """The text outside nodes."""
        return [*(box.label for box in self.boxes), *self.tags]

    @property
    def writing(self) -> list[Label]:
        """All the text."""
        return [*(Label(disc.node.text, disc.centre, INK) for disc in self.discs if disc.node.text), *self.labels]

    @property
    def page(self) -> Rect:
        parts: list[Disc | Box | Label] = [*self.discs, *self.boxes, *self.tags]
        points = [corner for part in parts for corner in part.rect.corners]
        points += [point for arrow in self.arrows for point in arrow.points]
        return Rect.around(points or [0j]).grown(_MARGIN)
