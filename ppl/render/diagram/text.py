"""A line of type, measured before any back end sets it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ppl.errors import printable
from ppl.render.names import Symbol, is_letter, latex_text

SUBSCRIPT_SCALE = 0.7
SUBSCRIPT_DROP = 0.2
BASELINE_DROP = 0.26
"""How far the baseline lies below the middle of a line, as a share of the type size."""
_FOREIGN_ADVANCE = 2.0  # Room for a character that the font lacks, which may have to be spelled out.


@dataclass(frozen=True)
class Run:
    """Characters in one style."""

    characters: str
    italic: bool = False
    lowered: bool = False

    @property
    def scale(self) -> float:
        return SUBSCRIPT_SCALE if self.lowered else 1.0


@dataclass(frozen=True)
class Text:
    runs: tuple[Run, ...]
    latex: str
    """The same line for LaTeX's text mode."""
    size: float

    @classmethod
    def of_words(cls, words: str, size: float) -> Text:
        return cls((Run(printable(words)),), latex_text(words), size)

    @classmethod
    def of_symbol(cls, symbol: Symbol, size: float) -> Text:
        runs = [Run(printable(symbol.base), _slanted(symbol.base))]
        for place, part in enumerate(symbol.subscripts):
            runs += [Run(",", lowered=True)] * (place > 0) + [Run(part, _slanted(part), lowered=True)]
        return cls(tuple(runs), f"${symbol.latex()}$", size)

    def followed_by(self, words: str, latex: str | None = None) -> Text:
        return Text((*self.runs, Run(words)), self.latex + (latex or latex_text(words)), self.size)

    @property
    def width(self) -> float:
        return self.size * sum(run.scale * _advance(char, run.italic) for run in self.runs for char in run.characters)

    @property
    def height(self) -> float:
        return self.size * (1 + SUBSCRIPT_DROP * any(run.lowered for run in self.runs))


def _slanted(part: str) -> bool:
    """Whether a part of a symbol is italic. As in TeX, every single letter is, but for the Greek capitals."""
    return is_letter(part) and (part.isascii() or part.islower())


@cache
def _advance(char: str, italic: bool) -> float:
    """A character's width in ems of STIX, which comes with matplotlib and has the widths of Times."""
    from matplotlib import ft2font, get_data_path

    # Not through the font manager, whose first import scans every font on the machine.
    font = ft2font.FT2Font(str(Path(get_data_path(), "fonts", "ttf", f"STIXGeneral{'Italic' * italic}.ttf")))
    if not font.get_char_index(ord(char)):
        return _FOREIGN_ADVANCE
    font.set_size(100, 72)
    return font.load_char(ord(char)).linearHoriAdvance / 65536 / 100
