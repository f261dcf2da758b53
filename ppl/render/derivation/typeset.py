"""Mathematics as a row of pieces, each in LaTeX and in Unicode, and breaking such a row into lines."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from ppl.render.names import Symbol, as_ratio, latex_text

SCRIPT = 0.75
"""The size of a subscript, relative to its base."""


@dataclass(frozen=True)
class Piece:
    """A symbol or a group that no line break may split."""

    latex: str
    text: str
    width: float
    """The width as LaTeX sets it, roughly, in ems."""
    tall: bool = False
    depth: int | None = None
    """How much it costs to start a line here, if that is allowed."""


@dataclass(frozen=True)
class Math:
    """A row of pieces."""

    pieces: tuple[Piece, ...] = ()

    def __add__(self, other: Math) -> Math:
        return Math(self.pieces + other.pieces)

    def __bool__(self) -> bool:
        return bool(self.pieces)

    @property
    def latex(self) -> str:
        return "".join(piece.latex for piece in self.pieces).strip()

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self.pieces)

    @property
    def width(self) -> float:
        return sum(piece.width for piece in self.pieces)

    @property
    def tall(self) -> bool:
        return any(piece.tall for piece in self.pieces)

    def join(self, parts: Iterable[Math]) -> Math:
        return Math(tuple(piece for part in parts for piece in (self + part).pieces)[len(self.pieces) :])


def mark(latex: str, text: str | None = None, width: float | None = None, depth: int | None = None) -> Math:
    text = latex if text is None else text
    return Math((Piece(latex, text, 0.58 * len(text) if width is None else width, depth=depth),))


def word(name: str) -> Math:
    return mark(Symbol(name).latex() if len(name) > 1 else rf"\textup{{{latex_text(name)}}}", name)


PLUS, MINUS = mark(" + ", width=1.25, depth=0), mark(" - ", " − ", 1.25, depth=0)
NEGATIVE, EQUALS = mark("-", "−", 0.8), mark(" = ", width=1.35)
TIMES = mark(r"\, ", " ", 0.17, depth=3)
ENTRYWISE = mark(r" \circ ", " ∘ ", 1.0, depth=2)
COMMA = mark(",", width=0.3) + mark(r"\, ", " ", 0.35, depth=3)
_FENCES = {"(": ("(", ")"), "[": ("[", "]"), "|": (r"\lvert ", r"\rvert "), "{": (r"\lbrace ", r"\rbrace ")}


def fenced(inside: Math, kind: str = "(") -> Math:
    """Fences of a fixed size, since those that stretch cannot span two lines."""
    nested = any(piece.text in ("(", "[") for piece in inside.pieces)
    size = r"\Big" if inside.tall else r"\big" if nested else ""
    left, right = (f"{size}{side}{fence}" if size else fence for side, fence in zip("lr", _FENCES[kind], strict=True))
    deeper = (piece if piece.depth is None else replace(piece, depth=piece.depth + 1) for piece in inside.pieces)
    width = 0.6 if inside.tall else 0.42
    return (
        mark(left, kind, width)
        + Math(tuple(deeper))
        + mark(right, {"(": ")", "[": "]", "{": "}"}.get(kind, kind), width)
    )


def raised(base: Math, exponent: Math, text: str) -> Math:
    """A base that has something above it already is put in brackets."""
    if "^" in base.pieces[-1].latex:
        base = mark(rf"\bigl({base.latex}\bigr)", base.text, base.width + 0.9)
    return base + mark(f"^{{{exponent.latex}}}", text, SCRIPT * exponent.width)


def subscripted(base: Math, indices: Iterable[Math]) -> Math:
    below = mark(",").join(indices)
    return base + mark(f"_{{{below.latex}}}", f"[{below.text}]", SCRIPT * below.width)


def transposed(base: Math) -> Math:
    *front, last = base.pieces
    if last.latex.endswith(")}") and "^{(" in last.latex:
        return Math((*front, Piece(rf"{last.latex[:-1]}\top}}", f"{last.text}ᵀ", last.width + 0.6)))
    return raised(base, mark(r"\top", width=0.8), "ᵀ")


def powered(base: Math, exponent: float) -> Math:
    if float(exponent).is_integer():
        digits = str(int(exponent))
        return raised(base, mark(digits), digits.translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")))
    if exponent == 0.5:
        return raised(base, mark("1/2"), "^½")
    return raised(base, mark(f"{exponent:g}"), f"^{exponent:g}")


def fraction(above: Math, below: Math, is_product: bool) -> Math:
    text = f"{above.text}/({below.text})" if is_product else f"{above.text}/{below.text}"
    if max(above.width, below.width) > 15:
        if below.width <= 15:
            return fraction(mark("1"), below, is_product) + TIMES + above
        return (Math() if above.text == "1" else above + TIMES) + powered(fenced(below), -1)
    return Math((Piece(rf"\frac{{{above.latex}}}{{{below.latex}}}", text, max(above.width, below.width) + 0.3, True),))


def big_operator(command: str, sign: str, below: Math) -> Math:
    text = f"{sign}_{below.text} " if len(below.text) == 1 else f"{sign}_{{{below.text}}} "
    return Math((Piece(f"{command}_{{{below.latex}}} ", text, max(1.45, SCRIPT * below.width) + 0.2, True),))


def number(value: float) -> Math:
    if value < 0:
        return NEGATIVE + number(-value)
    digits, _, exponent = f"{value:.8g}".partition("e")
    if digits == "0.5" and not exponent:
        return mark(r"\tfrac{1}{2}", "½", 0.7)
    if ratio := as_ratio(value):
        return mark(rf"\tfrac{{{ratio.numerator}}}{{{ratio.denominator}}}", f"({ratio})", 0.9)
    if not exponent:
        return mark(digits)
    lead = "" if digits == "1" else rf"{digits} \times "
    return mark(f"{lead}10^{{{int(exponent)}}}", f"{digits}e{int(exponent)}", 2.1 + 0.4 * len(lead))


def bare(alone: Math) -> Math:
    """A product's only factor. A fraction such as 1/3 needs its brackets only beside another."""
    is_ratio = len(alone.pieces) == 1 and alone.latex.startswith(r"\tfrac") and alone.text.startswith("(")
    return mark(alone.latex, alone.text[1:-1], alone.width) if is_ratio else alone


def lines(row: Math, room: float, measure: Callable[[Piece], float]) -> list[Math]:
    """Fill each line, and end it at the shallowest break that leaves it at least a sixth full."""
    cuts = [0]
    while cut := _next_cut(row.pieces, cuts[-1], room, measure):
        cuts.append(cut)
    return [Math(row.pieces[start:end]) for start, end in zip(cuts, [*cuts[1:], None], strict=True)]


def continued(line: Math) -> Math:
    """A line after the first. One that goes on with a product says so."""
    first, *rest = line.pieces
    is_product = replace(first, depth=None) == replace(TIMES.pieces[0], depth=None)
    return mark(r" \times ", " × ", 1.25) + Math(tuple(rest)) if is_product else line


def _next_cut(pieces: tuple[Piece, ...], start: int, room: float, measure: Callable[[Piece], float]) -> int | None:
    used, breaks = 0.0, []
    for position in range(start, len(pieces)):
        if (depth := pieces[position].depth) is not None and position > start:
            breaks.append((used < room / 6, depth, -position))
        used += measure(pieces[position])
        if used > room and breaks:
            return -min(breaks)[2]
    return None
