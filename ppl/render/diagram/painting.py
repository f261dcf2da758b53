"""A drawing as PNG or PDF, painted by matplotlib."""

import io
from collections.abc import Iterable

from matplotlib import font_manager, patches, rcParams, style, textpath
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppl.render.diagram.drawing import LINE_WIDTH, PLATE_LINE_WIDTH, PLATE_ROUNDING, Drawing, Label
from ppl.render.diagram.scene import INK, MUTED
from ppl.render.diagram.text import BASELINE_DROP, SUBSCRIPT_DROP
from ppl.render.names import code_point
from ppl.render.settings import SETTINGS

_DOTS_PER_INCH, _MOST_PIXELS = 300, 25e6


def paint(drawing: Drawing, file_format: str) -> bytes:
    page, file = drawing.page, io.BytesIO()
    # The user's own fonts come last, for the scripts that matplotlib's do not cover.
    chosen = (font_manager.FontProperties(family=[family]).get_name() for family in rcParams["font.family"])
    families = ["STIXGeneral", "DejaVu Sans", *chosen]
    with SETTINGS, style.context(["default", {"pdf.fonttype": 42, "text.hinting": "no_hinting", "path.snap": False}]):
        figure = Figure(figsize=(page.width / 72, page.height / 72))
        axes = figure.add_axes((0, 0, 1, 1), xlim=(page.x0, page.x1), ylim=(page.y0, page.y1))
        axes.set_axis_off()
        for shape in _shapes(drawing):
            axes.add_artist(shape)
        for label in drawing.writing:
            _write(axes, label, families)
        dpi = min(_DOTS_PER_INCH, 72 * (_MOST_PIXELS / (page.width * page.height)) ** 0.5)
        figure.savefig(file, format=file_format, dpi=dpi, metadata={"CreationDate": None})
    return file.getvalue()


def _shapes(drawing: Drawing) -> Iterable[patches.Patch]:
    rounded = f"round,pad=0,rounding_size={PLATE_ROUNDING}"
    for rect in (box.rect for box in drawing.boxes):
        yield patches.FancyBboxPatch(
            (rect.x0, rect.y0), rect.width, rect.height, rounded, fill=False, ec=MUTED, lw=PLATE_LINE_WIDTH
        )
    for arrow in drawing.arrows:
        yield patches.Polygon(list(map(_xy, arrow.shaft)), closed=False, fill=False, ec=INK, lw=LINE_WIDTH)
        yield patches.Polygon(list(map(_xy, arrow.head)), fc=INK, lw=0)
    for disc in drawing.discs:
        for outline in disc.outlines:
            yield patches.Ellipse(
                _xy(disc.centre), outline.width, outline.height, fc=disc.node.fill, ec=disc.node.stroke, lw=LINE_WIDTH
            )


def _write(axes: Axes, label: Label, families: list[str]) -> None:
    """Set the runs side by side. A character that no font has is spelled out, and the line shrinks to fit."""
    faces = [
        font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[name]))) for name in families
    ]
    size, pieces = label.text.size, []
    for run in label.text.runs:
        font = font_manager.FontProperties(
            family=families, style="italic" if run.italic else "normal", size=size * run.scale
        )
        characters = "".join(
            char if any(face.get_char_index(ord(char)) for face in faces) else code_point(char)
            for char in run.characters
        )
        # Ink is what gets measured, so bars stand at both ends for the spaces there to count.
        barred, bars = (
            textpath.text_to_path.get_text_width_height_descent(line, font, False)[0]
            for line in (f"|{characters}|", "||")
        )
        pieces.append((characters, font, barred - bars, BASELINE_DROP + SUBSCRIPT_DROP * run.lowered))
    width = sum(piece[2] for piece in pieces)
    shrink = label.text.width / width if width > label.text.width else 1.0
    x = label.centre.real - shrink * width / 2
    for characters, font, advance, drop in pieces:
        font.set_size(shrink * font.get_size())
        y = label.centre.imag - shrink * size * drop
        axes.text(x, y, characters, fontproperties=font, color=label.colour, parse_math=False)
        x += shrink * advance


def _xy(point: complex) -> tuple[float, float]:
    return point.real, point.imag
