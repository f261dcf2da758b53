"""A document as terminal text, Markdown and LaTeX."""

import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

from ppl.errors import printable
from ppl.ir.nodes import Axis, Expr
from ppl.render.derivation import typeset as t
from ppl.render.derivation.document import Equation, Section, Sentence, Solve, Statement
from ppl.render.derivation.formulas import Printer
from ppl.render.derivation.matrices import NoMatrixForm
from ppl.render.derivation.notation import Notation, written
from ppl.render.derivation.typeset import Math, Piece, mark
from ppl.render.names import latex_text

COLUMNS, EMS = 100, 47.0
"""The width of a line of text, and that of an equation on the page."""

_NO_BREAK = "\u00a0"
_RELATIONS = {"=": t.EQUALS, "∼": mark(r" \sim ", " ~ ", 1.35)} | {
    sign: mark(f" \\{name} ", f" {sign} ", 1.35)
    for sign, name in zip("∝≈≥≤", ("propto", "approx", "ge", "le"), strict=True)
}
_PREAMBLE = r"""\documentclass[10pt]{article}
\usepackage[a4paper,margin=25mm]{geometry}
\usepackage{amsmath,amssymb}
\allowdisplaybreaks
\setlength{\parindent}{0pt}
\setlength{\parskip}{0.5ex}
\setlength{\emergencystretch}{3em}
\begin{document}"""


@dataclass(frozen=True)
class Document:
    title: str
    sections: tuple[Section, ...]
    notation: Notation


@dataclass(frozen=True)
class _Row:
    left: Math
    right: Math
    """From the relation on."""
    note: Sentence = ()


def text(document: Document) -> str:
    parts = [f"{printable(document.title)}\n{'=' * len(printable(document.title))}"]
    for section in document.sections:
        title = _plain(section.title, document.notation)
        parts.append(f"{title}\n{'-' * len(title)}")
        for paragraph in section.paragraphs:
            parts.append(_filled(_plain(paragraph.words, document.notation)))
            parts.append(textwrap.indent(_equations_as_text(paragraph.statements, document.notation), "    "))
            items = (_plain(item, document.notation) for item in paragraph.items)
            parts.append("\n".join(_filled(f"- {item}", indent="  ") for item in items))
    return "\n\n".join(filter(None, parts))


def updates_as_text(document: Document) -> dict[str, str]:
    """The update equations of each block, by its name."""
    sections = (section for section in document.sections if section.block is not None)
    return {str(s.block): _equations_as_text(s.statements("update"), document.notation) for s in sections}


def _equations_as_text(statements: Iterable[Statement], notation: Notation) -> str:
    rows = list(_rows(statements, notation))
    lead = max((_columns(row.left) for row in rows if _columns(row.left) <= 24), default=0)
    noted = max((_columns(row.right) for row in rows if row.note and _columns(row.right) <= 55), default=0)
    lines = []
    for row in rows:
        left = " " * (lead - _columns(row.left)) + row.left.text
        if _columns(row.left) > lead and _columns(row.left + row.right) > COLUMNS - 4:
            lines += [
                "    " * bool(n) + line.text.lstrip() for n, line in enumerate(t.lines(row.left, COLUMNS - 8, _length))
            ]
            left = " " * 4
        indent = _columns(mark(left))
        first, *rest = t.lines(row.right, COLUMNS - 7 - indent, _length)
        lines += [left + first.text, *(" " * (indent + 3) + line.text.lstrip() for line in rest)]
        if row.note:
            lines[-1] += " " * (3 + max(0, noted - _columns(row.right))) + _filled(_plain(row.note, notation))
    return "\n".join(lines)


def markdown(document: Document) -> str:
    def words(sentence: Sentence) -> str:
        return _sentence(sentence, document.notation, _escape_markdown, lambda math: f"${math.latex}$")

    parts = [f"# {_escape_markdown(document.title)}"]
    for section in document.sections:
        parts.append(f"## {words(section.title)}")
        for paragraph in section.paragraphs:
            parts.append(words(paragraph.words))
            displays = _displays(paragraph.statements, document.notation)
            parts += [f"$$\n\\begin{{aligned}}\n{display}\n\\end{{aligned}}\n$$" for display in displays]
            parts.append("\n".join(f"- {words(item)}" for item in paragraph.items))
    return "\n\n".join(filter(None, parts)) + "\n"


def latex(document: Document) -> str:
    def words(sentence: Sentence) -> str:
        return _sentence(sentence, document.notation, _escape_latex, lambda math: f"${math.latex}$")

    parts = [_PREAMBLE, rf"\begin{{center}}\LARGE {_escape_latex(document.title)}\end{{center}}"]
    for section in document.sections:
        parts.append(rf"\subsection*{{\boldmath {words(section.title)}}}")
        for paragraph in section.paragraphs:
            displays = _displays(paragraph.statements, document.notation)
            aligned = (f"\\begin{{align*}}\n{display}\n\\end{{align*}}" for display in displays)
            parts.append("\n".join([words(paragraph.words), *aligned]))
            if paragraph.items:
                items = (f"\\item[$\\bullet$] {words(item)}" for item in paragraph.items)
                parts.append("\n".join([r"\begin{itemize}\setlength{\itemsep}{0pt}", *items, r"\end{itemize}"]))
    return "\n\n".join([*parts, "\\end{document}\n"])


def _displays(statements: Iterable[Statement], notation: Notation) -> Iterator[str]:
    """Rows line up at their relation. Those with a long left side are set apart, to leave the others room."""
    for is_long, group in groupby(_rows(statements, notation), lambda row: row.left.width > 14):
        rows, lines = list(group), []
        lead = max(row.left.width for row in rows)
        notes = max(0.5 * len(_plain(row.note, notation)) + 2 * bool(row.note) for row in rows)
        for row in rows:
            if is_long:
                lead, body = 2, Math((*row.left.pieces, Piece("", "", 0, depth=-1), *row.right.pieces))
            else:
                body = row.right
            first, *rest = t.lines(body, EMS - lead - min(notes, EMS / 2) - 1, lambda piece: piece.width)
            lines.append(f"{'' if is_long else row.left.latex} &{first.latex}".strip())
            lines += [rf"&\quad {{}}{line.latex}" for line in rest]
            if row.note:
                as_text = _sentence(row.note, notation, lambda s: rf"\text{{{_escape_latex(s)}}}", lambda m: m.latex)
                lines[-1] += f" && {as_text}"
        yield " \\\\\n".join(lines)


def _rows(statements: Iterable[Statement], notation: Notation) -> Iterator[_Row]:
    for statement in statements:
        if isinstance(statement, Solve):
            printer, _ = Printer(notation).opening(statement.mean.axes)
            precision, potential, covariance, mean = (
                notation.sign(sign, [part for index in sign.at for part in printer.indices(index)], bold=True)
                for sign in (statement.precision, statement.potential, statement.covariance, statement.mean)
            )
            yield _Row(mean, t.EQUALS + t.powered(precision, -1) + t.TIMES + potential)
            latent = [written(notation.variables[x.name]) for x in statement.parts if x.name not in statement.points]
            if statement.points and latent:
                precision = t.subscripted(t.fenced(precision, "["), latent)
            if latent:
                yield _Row(covariance, t.EQUALS + t.powered(precision, -1))
        else:
            yield _row(statement, notation)


def _row(equation: Equation, notation: Notation) -> _Row:
    printer, _ = Printer(notation).opening(equation.left.axes | equation.right.axes)

    def hiding(axes: tuple[Axis, ...]) -> _Row:
        right = _RELATIONS[equation.relation] + printer.show(equation.right, axes)
        return _Row(printer.show(equation.left, axes), right, equation.note)

    with suppress(NoMatrixForm):
        return hiding(equation.vector)
    return hiding(())


def _sentence(sentence: Sentence, notation: Notation, words: Callable[[str], str], math: Callable[[Math], str]) -> str:
    def inline(expr: Expr) -> str:
        return math(Printer(notation).opening(expr.axes)[0].show(expr))

    runs = groupby(sentence, lambda part: isinstance(part, str))
    return "".join(
        words("".join(map(str, run))) if is_text else "".join(inline(part) for part in run if isinstance(part, Expr))
        for is_text, run in runs
    )


def _plain(sentence: Sentence, notation: Notation) -> str:
    return _sentence(sentence, notation, printable, lambda math: math.text.replace(" ", _NO_BREAK))


def _filled(words: str, indent: str = "") -> str:
    """Lines break between words, and not inside a formula."""
    return textwrap.fill(words, COLUMNS, subsequent_indent=indent, break_on_hyphens=False).replace(_NO_BREAK, " ")


def _length(piece: Piece) -> int:
    return len(piece.text)


def _columns(math: Math) -> int:
    return len(math.text.replace("\u0303", ""))


def _escape_markdown(words: str) -> str:
    """Character references, because a notebook looks for dollars and backslashes before Markdown's own escapes."""
    return re.sub(r"[\\`*_\[\]<>$&#|~]", lambda found: f"&#{ord(found[0])};", printable(words))


def _escape_latex(words: str) -> str:
    """Spaces, hyphens and apostrophes stay plain, so that lines break as in any prose."""
    return "".join(part if part in " -'" else latex_text(part) for part in re.split(r"([ '-])", words))
