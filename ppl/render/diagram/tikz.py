r"""A drawing as TikZ. The file compiles by itself, and can be `\input` by a document that loads tikz and amsmath."""

from string import Template

from ppl.render.diagram.drawing import LINE_WIDTH, PLATE_LINE_WIDTH, PLATE_ROUNDING, Drawing
from ppl.render.diagram.scene import INK, MUTED
from ppl.render.diagram.text import BASELINE_DROP

_SLACK = 1.12  # Computer Modern is wider than the font that was measured.
_FILE = Template(r"""% Compile this file by itself, or \input it in a document that loads tikz and amsmath.
\ifdefined\tikzpicture
  \def\pplbegin{}\def\pplend{}
\else
  \def\pplbegin{\documentclass{article}\usepackage{amsmath,tikz}
    \usepackage[papersize={${width}bp,${height}bp},margin=0pt]{geometry}
    \pagestyle{empty}\topskip=0pt\parindent=0pt\begin{document}}
  \def\pplend{\end{document}}
\fi
\pplbegin
\begin{tikzpicture}[x=1bp, y=1bp, line width=${line}bp,
    plate/.style={draw=$muted, line width=${plate_line}bp, rounded corners=${rounding}bp},
    every node/.style={anchor=base, inner sep=0pt}]
  % Text of size #1, shrunk if it is wider than #2.
  \def\fitted#1#2#3{\fontsize{10}{10}\selectfont
    \resizebox{\ifdim#1\width>#2bp #2bp\else#1\width\fi}{!}{#3}}
$body
\end{tikzpicture}%
\pplend
""")


def to_tikz(drawing: Drawing) -> str:
    page = drawing.page
    used = [INK, MUTED, *(colour for disc in drawing.discs for colour in (disc.node.fill, disc.node.stroke))]
    lines = [rf"\definecolor{{{_name(colour)}}}{{HTML}}{{{colour[1:].upper()}}}" for colour in dict.fromkeys(used)]
    lines.append(rf"\useasboundingbox {_at(page.corners[0])} rectangle {_at(page.corners[2])};")
    for box in drawing.boxes:
        lines.append(rf"\draw[plate] {_at(box.rect.corners[0])} rectangle {_at(box.rect.corners[2])};")
    for arrow in drawing.arrows:
        lines.append(rf"\draw[{_name(INK)}] {' -- '.join(map(_at, arrow.shaft))};")
        lines.append(rf"\fill[{_name(INK)}] {' -- '.join(map(_at, arrow.head))} -- cycle;")
    for disc in drawing.discs:
        paint = f"draw={_name(disc.node.stroke)}, fill={_name(disc.node.fill)}"
        for outline in disc.outlines:
            lines.append(
                rf"\path[{paint}] {_at(disc.centre)} ellipse ({outline.width / 2:.2f} and {outline.height / 2:.2f});"
            )
    for label in drawing.writing:
        text = label.text
        fitted = rf"\fitted{{{text.size / 10:g}}}{{{_SLACK * text.width + 2:.2f}}}{{{text.latex}}}"
        lines.append(
            rf"\node[text={_name(label.colour)}] at {_at(label.centre - 1j * BASELINE_DROP * text.size)} {{{fitted}}};"
        )
    return _FILE.substitute(
        width=f"{page.width + 0.1:.2f}",
        height=f"{page.height + 0.1:.2f}",
        line=LINE_WIDTH,
        muted=_name(MUTED),
        plate_line=PLATE_LINE_WIDTH,
        rounding=PLATE_ROUNDING,
        body="\n".join(f"  {line}" for line in lines),
    )


def _name(colour: str) -> str:
    return f"ppl{colour[1:]}"


def _at(point: complex) -> str:
    return f"({point.real:.2f},{point.imag:.2f})"
