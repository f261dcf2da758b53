"""A derivation as HTML, with its mathematics in MathML, which browsers set with no script and no download."""

import re
from functools import cache
from html import escape

from latex2mathml.converter import convert

from ppl.render.names import latex_text

# Users' text, which holds braces up to three deep.
_TEXT = re.compile(r"\\text(?:up)?\{((?:[^{}]|\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\})*)\}")
_CODE_POINT = r"\{\[U\+([0-9A-F]+)\]\}"
# Where the converter's markup and a browser's spacing differ from LaTeX's.
_MENDS = {
    r">\\lbrace<": ">{<",
    r">\\rbrace<": ">}<",
    r"<mi>(?:&#x0007E;|~)</mi>": '<mo lspace="0.28em" rspace="0.28em">∼</mo>',
    r"<mi>(log|exp|cos|sin)</mi>": r'<mo lspace="0" rspace="0.17em">\1</mo>',
    r"<mo[^>]*>(?:&#x0007C;|\\[lr]vert)</mo>": '<mo stretchy="false" lspace="0" rspace="0">|</mo>',
    r"<mi>(?=&#x003[9A].;</mi>)": '<mi mathvariant="normal">',  # Greek capitals
    r"<mo (?=[^>]*minsize)": '<mo lspace="0" rspace="0" ',
}


def as_html(markdown: str) -> str:
    """The HTML of a derivation's Markdown, whose words are valid HTML already. Its title is left out."""
    return "\n".join(_block(block) for block in markdown.strip().split("\n\n")[1:])


def _block(block: str) -> str:
    if block.startswith("$$"):
        return (
            f'<div class="wide"><table class="equations">{"".join(map(_row, block.splitlines()[2:-2]))}</table></div>'
        )
    if block.startswith("## "):
        return f"<h3>{_words(block[3:])}</h3>"
    if block.startswith("- "):
        return f"<ul>{''.join(f'<li>{_words(item[2:])}</li>' for item in block.splitlines())}</ul>"
    return f"<p>{_words(block)}</p>"


def _row(line: str) -> str:
    cells = re.split("&+", line.removesuffix("\\\\"))
    return f"<tr>{''.join(f'<td>{mathml(cell, displayed=True)}</td>' for cell in cells)}</tr>"


def _words(line: str) -> str:
    return re.sub(r"\$(.+?)\$", lambda found: mathml(found[1]), line)


def mathml(latex: str, displayed: bool = False) -> str:
    """Users' text is taken out before the conversion and put back after it, so that it is never read as markup."""
    if not latex.strip():
        return ""
    texts: list[str] = []

    def set_aside(found: re.Match[str]) -> str:
        texts.append(_unspelled(found[1]))
        return rf"\text{{{len(texts) - 1}}}"

    markup = convert(re.sub(r"\\(?:sum|prod)(?=_)", r"\g<0>\\limits", _TEXT.sub(set_aside, latex)).strip())
    for pattern, mended in _MENDS.items():
        markup = re.sub(pattern, mended, markup)
    markup = re.sub(r"(?<=<mtext>)\d+(?=</mtext>)", lambda found: escape(texts[int(found[0])]), markup)
    return re.sub("^<math[^>]*>", '<math displaystyle="true">' if displayed else "<math>", markup)


def _unspelled(latex: str) -> str:
    """The inverse of `latex_text`."""
    characters, pattern = _spellings()
    text = pattern.sub(lambda found: chr(int(found[1], 16)) if found[1] else characters[found[0]], latex)
    return text.replace(" ", "\u00a0")


@cache
def _spellings() -> tuple[dict[str, str], re.Pattern[str]]:
    spelled = {latex_text(char): char for char in map(chr, range(0x1F00)) if char.isprintable()}
    characters = {latex: char for latex, char in spelled.items() if not re.fullmatch(_CODE_POINT, latex)}
    return characters, re.compile("|".join([_CODE_POINT, *map(re.escape, sorted(characters, key=len, reverse=True))]))
