"""A document as terminal text, Markdown and LaTeX."""

import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, count, groupby

from ppl.errors import printable
from ppl.ir.nodes import Axis, Expr
from ppl.render.derivation import typeset as t
from ppl.render.derivation.compose import Document
from ppl.render.derivation.document import FRAGMENT, Equation, Lead, Paragraph, Sentence, Solve, Statement
from ppl.render.derivation.formulas import Printer
from ppl.render.derivation.matrices import NoMatrixForm
from ppl.render.derivation.notation import Notation, written
from ppl.render.derivation.typeset import Math, Piece, mark
from ppl.render.names import latex_text

COLUMNS, EMS = 100, 47.0
"""The width of a line of text, and that of an equation on the page."""

_FRAGMENT_EMS = 32.0
"""A fragment fits the text of LaTeX's `article` class, beside its numbers."""
_NO_BREAK, _BREAK = "\u00a0", " \\\\\n"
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
\raggedright
\begin{document}"""


@dataclass(frozen=True)
class Row:
    """An equation, written out."""

    left: Math
    right: Math
    """The equation from its relation on."""
    note: Sentence = ()
    hidden: tuple[Axis, ...] = ()
    """The axes of the rows and the columns, if both sides are vectors or matrices."""


def text(document: Document, updates_only: bool = False) -> str:
    """The derivation for a terminal."""
    notation, numbers = document.notation, count(1) if updates_only else None

    def written_out(paragraph: Paragraph) -> Iterator[str]:
        yield _filled(_plain(paragraph.words, notation))
        yield equations_as_text(paragraph.statements, notation, numbers, margin="    ")
        yield "\n".join(_filled(f"- {_plain(item, notation)}", indent="  ") for item in paragraph.items)

    if updates_only:
        return "\n\n".join(part for paragraph in _fragment(document) for part in written_out(paragraph) if part)
    parts = [f"{printable(document.title)}\n{'=' * len(printable(document.title))}"]
    for section in document.printed:
        title = _plain(section.title, notation)
        parts += [f"{title}\n{'-' * len(title)}", *chain(*map(written_out, section.paragraphs))]
    return "\n\n".join(filter(None, parts))


def updates_as_text(document: Document) -> dict[str, str]:
    """The update equations of each block, by its name."""
    sections = (section for section in document.sections if section.block is not None)
    return {str(s.block): equations_as_text(s.statements("update"), document.notation) for s in sections}


def markdown(document: Document, updates_only: bool = False) -> str:
    """The derivation in Markdown, with `$$` mathematics."""
    notation, numbers = document.notation, count(1)

    def words(sentence: Sentence) -> str:
        return _sentence(sentence, notation, _escape_markdown, lambda math: f"${math.latex}$")

    def written_out(paragraph: Paragraph) -> Iterator[str]:
        yield words(paragraph.words)
        displays = list(_displays(paragraph.statements, notation))
        # A display takes only one tag, so each numbered equation stands alone.
        for rows in [[row] for display in displays for row in display] if updates_only else displays:
            tag = f" \\tag{{{next(numbers)}}}" if updates_only else ""
            yield "$$\n\\begin{aligned}\n" + _BREAK.join(chain(*rows)) + f"\n\\end{{aligned}}{tag}\n$$"
        yield "\n".join(f"- {words(item)}" for item in paragraph.items)

    if updates_only:
        parts = list(chain(*map(written_out, _fragment(document))))
    else:
        parts = [f"# {_escape_markdown(document.title)}"]
        for section in document.printed:
            parts += [f"## {words(section.title)}", *chain(*map(written_out, section.paragraphs))]
    return "\n\n".join(filter(None, parts)) + "\n"


def latex(document: Document, updates_only: bool = False) -> str:
    """The derivation as a whole LaTeX document, or its updates as a fragment that needs amsmath and amssymb."""
    notation, (kind, unnumbered) = document.notation, ("align", r" \notag") if updates_only else ("align*", "")

    def words(sentence: Sentence) -> str:
        return _sentence(sentence, notation, _escape_latex, lambda math: f"${math.latex}$")

    def written_out(paragraph: Paragraph) -> str:
        lines = [words(paragraph.words)]
        for display in _displays(paragraph.statements, notation, _FRAGMENT_EMS if updates_only else EMS):
            rows = _BREAK.join((unnumbered + _BREAK).join(row) for row in display)
            lines += [rf"\begin{{{kind}}}", rows, rf"\end{{{kind}}}"]
        if items := [rf"\item[$\bullet$] {words(item)}" for item in paragraph.items]:
            lines += ["", r"\begin{itemize}\setlength{\itemsep}{0pt}", *items, r"\end{itemize}"]
        return "\n".join(lines)

    if updates_only:
        return "".join(written_out(each) + "\n" * (1 if each.statements else 2) for each in _fragment(document))
    parts = [_PREAMBLE, rf"\begin{{center}}\LARGE {_escape_latex(document.title)}\end{{center}}"]
    for section in document.printed:
        parts += [rf"\subsection*{{\boldmath {words(section.title)}}}", *map(written_out, section.paragraphs)]
    return "\n\n".join([*parts, "\\end{document}\n"])


def _fragment(document: Document) -> Iterator[Paragraph]:
    """The updates and what defines them, in words that do not lean on the paragraphs that are left out."""
    for paragraph in (each for section in document.printed for each in section.paragraphs if each.role in FRAGMENT):
        yield replace(
            paragraph, words=tuple(word.alone if isinstance(word, Lead) else word for word in paragraph.words)
        )


def equations_as_text(
    statements: Iterable[Statement], notation: Notation, numbers: Iterator[int] | None = None, margin: str = ""
) -> str:
    """Equations that line up at their relation, each with a number if numbers are given."""
    rows, width = list(_rows(statements, notation)), COLUMNS - 7 * (numbers is not None)
    lead = max((_columns(row.left) for row in rows if _columns(row.left) <= 24), default=0)
    noted = max((_columns(row.right) for row in rows if row.note and _columns(row.right) <= 50), default=0)
    lines = []
    for row in rows:
        left = " " * (lead - _columns(row.left)) + row.left.text
        if _columns(row.left) > lead and _columns(row.left + row.right) > width - 4:
            first, *rest = t.lines(row.left, width - 8, _length)
            lines += [margin + first.text, *(f"{margin}    {t.continued(line).text.lstrip()}" for line in rest)]
            left = " " * 4
        indent, note = _columns(mark(left)), _filled(_plain(row.note, notation))
        first, *rest = t.lines(row.right, width - 9 - indent - len(note), _length)
        lines += [
            margin + left + first.text,
            *(margin + " " * (indent + 3) + t.continued(line).text.lstrip() for line in rest),
        ]
        if note:
            lines[-1] += " " * (3 + max(0, noted - _columns(row.right))) + note
        if numbers is not None:
            lines[-1] += f"  ({next(numbers)})".rjust(COLUMNS - _columns(mark(lines[-1])))
    return "\n".join(lines)


def _displays(statements: Iterable[Statement], notation: Notation, ems: float = EMS) -> Iterator[list[list[str]]]:
    """The lines of each row of each display. Rows with a long left side are set apart, to leave the others room."""
    for is_long, group in groupby(_rows(statements, notation), lambda row: row.left.width > 0.3 * ems):
        rows, display = list(group), []
        lead = max(row.left.width for row in rows)
        notes = max(0.5 * len(_plain(row.note, notation)) + 2 * bool(row.note) for row in rows)
        for row in rows:
            if is_long:
                lead, body = 2, Math((*row.left.pieces, Piece("", "", 0, depth=-1), *row.right.pieces))
            else:
                body = row.right
            first, *rest = t.lines(body, ems - lead - min(notes, ems / 2) - 1, lambda piece: piece.width)
            lines = [f"{'' if is_long else row.left.latex} &{first.latex}".strip()]
            lines += [rf"&\quad {{}}{t.continued(line).latex}" for line in rest]
            if row.note:
                as_text = _sentence(row.note, notation, lambda s: rf"\text{{{_escape_latex(s)}}}", lambda m: m.latex)
                lines[-1] += f" && {as_text}"
            display.append(lines)
        yield display


def _rows(statements: Iterable[Statement], notation: Notation) -> Iterator[Row]:
    for statement in statements:
        if isinstance(statement, Solve):
            printer, _ = Printer(notation).opening(statement.mean.axes)
            precision, potential, covariance, mean = (
                notation.sign(sign, [part for index in sign.at for part in printer.indices(index)], bold=True)
                for sign in (statement.precision, statement.potential, statement.covariance, statement.mean)
            )
            if len(statement.parts) == 1:
                (part,) = statement.parts
                mean, potential = (
                    t.word("vec") + t.fenced(printer.whole(x, part.axes)) for x in (part.mean, part.potential)
                )
            yield Row(mean, t.EQUALS + t.powered(precision, -1) + t.TIMES + potential)
            latent = [written(notation.variables[x.variable.name]) for x in statement.parts if x.mean != x.variable]
            if 0 < len(latent) < len(statement.parts):
                precision = t.subscripted(t.fenced(precision, "["), latent)
            if latent:
                yield Row(covariance, t.EQUALS + t.powered(precision, -1))
        else:
            yield row_of(statement, notation)


def row_of(equation: Equation, notation: Notation) -> Row:
    """An equation in matrix notation if it can be, and else by its entries."""
    printer, _ = Printer(notation).opening(equation.left.axes | equation.right.axes)

    def hiding(axes: tuple[Axis, ...]) -> Row:
        right = _RELATIONS[equation.relation] + printer.show(equation.right, axes)
        return Row(printer.show(equation.left, axes), right, equation.note, axes)

    with suppress(NoMatrixForm):
        return hiding(equation.vector)
    return hiding(())


def _sentence(sentence: Sentence, notation: Notation, words: Callable[[str], str], math: Callable[[Math], str]) -> str:
    runs = groupby(sentence, lambda part: isinstance(part, str))
    return "".join(
        words("".join(map(str, run)))
        if is_text
        else "".join(math(_shown(part, notation)) for part in run if isinstance(part, Expr))
        for is_text, run in runs
    )


def inline(expr: Expr, notation: Notation) -> str:
    """An expression as text on one line."""
    return _shown(expr, notation).text


def _shown(expr: Expr, notation: Notation) -> Math:
    return Printer(notation).opening(expr.axes)[0].show(expr)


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
