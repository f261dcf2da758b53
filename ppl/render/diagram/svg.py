"""A drawing as SVG. Text stays text, and nothing has an id, so that many drawings can share a page."""

from collections.abc import Iterable
from html import escape

from ppl.errors import printable
from ppl.render.diagram.drawing import LINE_WIDTH, PLATE_LINE_WIDTH, PLATE_ROUNDING, Drawing, Label
from ppl.render.diagram.scene import INK, MUTED, PAPER
from ppl.render.diagram.text import BASELINE_DROP, SUBSCRIPT_DROP

_FONTS = "STIXGeneral, 'STIX Two Text', 'Times New Roman', Times, 'Liberation Serif', serif"


def to_svg(drawing: Drawing) -> str:
    page = drawing.page
    corner = {"x": page.x0, "y": -page.y1}
    parts = [_title(drawing.title), _element("rect", **corner, width=page.width, height=page.height, fill=PAPER)]
    for box in drawing.boxes:
        shape = {"x": box.rect.x0, "y": -box.rect.y1, "width": box.rect.width, "height": box.rect.height}
        parts.append(
            _element("rect", **shape, rx=PLATE_ROUNDING, fill="none", stroke=MUTED, stroke_width=PLATE_LINE_WIDTH)
        )
    for arrow in drawing.arrows:
        parts.append(_element("polyline", points=_points(arrow.shaft), fill="none", stroke=INK))
        parts.append(_element("polygon", points=_points(arrow.head), fill=INK))
    for disc in drawing.discs:
        for outline in disc.outlines:
            shape = {"cx": disc.centre.real, "cy": -disc.centre.imag, "rx": outline.width / 2, "ry": outline.height / 2}
            parts.append(
                _element("ellipse", _title(disc.node.name), **shape, fill=disc.node.fill, stroke=disc.node.stroke)
            )
    parts += map(_text, drawing.writing)
    return _element(
        "svg",
        "\n".join(["", *parts, ""]),
        xmlns="http://www.w3.org/2000/svg",
        role="img",
        width=f"{page.width:.2f}pt",
        height=f"{page.height:.2f}pt",
        viewBox=f"{page.x0:.2f} {-page.y1:.2f} {page.width:.2f} {page.height:.2f}",
        font_family=_FONTS,
        text_anchor="middle",
        stroke_width=LINE_WIDTH,
    )


def _text(label: Label) -> str:
    spans, size, lowered = [], label.text.size, False
    for run in label.text.runs:
        drop, style = SUBSCRIPT_DROP * size * (run.lowered - lowered), "italic" if run.italic else "normal"
        spans.append(_element("tspan", escape(run.characters), dy=drop, font_size=size * run.scale, font_style=style))
        lowered = run.lowered
    baseline = BASELINE_DROP * size - label.centre.imag
    return _element("text", "".join(spans), x=label.centre.real, y=baseline, fill=label.colour)


def _title(name: str) -> str:
    return _element("title", escape(printable(name)))


def _points(points: Iterable[complex]) -> str:
    return " ".join(f"{point.real:.2f},{-point.imag:.2f}" for point in points)


def _element(tag: str, content: str = "", /, **attributes: str | float) -> str:
    shown = {key: value if isinstance(value, str) else f"{value:.2f}" for key, value in attributes.items()}
    opening = " ".join([tag, *(f'{key.replace("_", "-")}="{value}"' for key, value in shown.items())])
    return f"<{opening}>{content}</{tag}>" if content else f"<{opening}/>"
