"""Plane geometry. A point is a complex number, and a rectangle is (x0, y0, x1, y1) with y upwards."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


class Rect(NamedTuple):
    x0: float
    y0: float
    x1: float
    y1: float

    @classmethod
    def centred(cls, centre: complex, width: float, height: float) -> "Rect":
        return cls(centre.real - width / 2, centre.imag - height / 2, centre.real + width / 2, centre.imag + height / 2)

    @classmethod
    def around(cls, points: Iterable[complex]) -> "Rect":
        xs, ys = zip(*((point.real, point.imag) for point in points), strict=True)
        return cls(min(xs), min(ys), max(xs), max(ys))

    @property
    def width(self) -> float:
        return self.x1 - self.x0

    @property
    def height(self) -> float:
        return self.y1 - self.y0

    @property
    def corners(self) -> tuple[complex, ...]:
        """The four corners, in order around the outline."""
        return tuple(map(complex, (self.x0, self.x1, self.x1, self.x0), (self.y0, self.y0, self.y1, self.y1)))

    def grown(self, margin: float) -> "Rect":
        return Rect(self.x0 - margin, self.y0 - margin, self.x1 + margin, self.y1 + margin)

    def holds(self, point: complex) -> bool:
        return self.x0 <= point.real <= self.x1 and self.y0 <= point.imag <= self.y1


def pierced(starts: Array, ends: Array, rects: Array) -> Array:
    """Whether each segment enters each rectangle. The rectangles, rows of four numbers, make a new last axis."""
    x0, y0, x1, y1 = rects.reshape(-1, 4).T
    middle, half = (starts + ends)[..., None] / 2, (ends - starts)[..., None] / 2
    dx, dy, width, height = middle.real - (x0 + x1) / 2, middle.imag - (y0 + y1) / 2, (x1 - x0) / 2, (y1 - y0) / 2
    # They meet unless a gap shows along x, along y, or across the segment.
    return (
        (abs(dx) < width + abs(half.real))
        & (abs(dy) < height + abs(half.imag))
        & (abs(dx * half.imag - dy * half.real) <= width * abs(half.imag) + height * abs(half.real))
    )


def crossing(starts: Array, ends: Array, tails: Array, heads: Array) -> Array:
    """Whether each of the first segments crosses each of the second. Those that only touch do not."""
    offset, turned, others = tails - starts[:, None], (ends - starts).conj()[:, None], heads - tails
    near, skew, far = (turned * offset).imag, (turned * others).imag, (others.conj() * offset).imag
    return (near * (near + skew) < 0) & (far * (far + skew) < 0)
