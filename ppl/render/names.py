"""A user's name as a mathematical symbol, in LaTeX and in Unicode text. Any name at all stays text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from ppl.errors import printable

# The other Greek capitals look Latin, and LaTeX has no commands for them.
_GREEK_NAMES = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon
    phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"""
_GREEK = dict(zip(_GREEK_NAMES.split(), "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", strict=True))
_COMMANDS = {letter: f"\\{name}" for name, letter in _GREEK.items()}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_SPELLED = {"_": r"\_", "-": "{-}", " ": r"\ ", "ß": r"{\ss}", "ø": r"{\o}", "Ø": r"{\O}", "æ": r"{\ae}", "ł": r"{\l}"}
_LOWERED = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_PIECE = re.compile(f"[A-Za-z{''.join(_COMMANDS)}]+|[0-9]+")
_REGULAR = re.compile(f"(?![0-9])(?:{_PIECE.pattern})(?:[0-9]+)?(?:_[A-Za-z0-9{''.join(_COMMANDS)}]+)*")


@dataclass(frozen=True)
class Symbol:
    """A base with its subscripts. Each is one letter, set in italics, or else a number or a word, set upright."""

    base: str
    subscripts: tuple[str, ...] = ()

    def latex(self, *indices: str) -> str:
        """The symbol for math mode, with amsmath alone. The `indices`, already in LaTeX, join the subscripts."""
        below = ",".join([*map(_math, self.subscripts), *indices])
        return _math(self.base) + (f"_{{{below}}}" if below else "")

    def text(self) -> str:
        """The symbol on one line, in Unicode."""
        below = (part.translate(_LOWERED) if part.isdigit() else f"_{part}" for part in self.subscripts[:1])
        return printable("_".join([self.base + "".join(below), *self.subscripts[1:]]))


def symbol(name: str) -> Symbol:
    """The symbol that a reader expects: `mu` is μ, `x1` is x₁, `u_mean` is u with a subscript, `low_rank` a word."""
    if not _REGULAR.fullmatch(name):
        return Symbol(name)
    head, *tail = name.split("_")
    base, *subscripts = (_GREEK.get(piece, piece) for piece in [*_PIECE.findall(head), *tail])
    if len(base) > 2 and any(len(part) > 1 and not part.isdigit() for part in subscripts):
        return Symbol(name)
    return Symbol(base, tuple(subscripts))


def symbols(names: Iterable[str]) -> dict[str, Symbol]:
    """A symbol for each name. Those that would look alike, such as `x1` and `x_1`, stay as they were written."""
    found = {name: symbol(name) for name in names}
    uses = Counter(found.values())
    return {name: sign if uses[sign] == 1 else Symbol(name) for name, sign in found.items()}


def is_letter(part: str) -> bool:
    """Whether this part of a symbol is one Latin or Greek letter."""
    return part in _COMMANDS or (len(part) == 1 and part.isascii() and part.isalpha())


def as_ratio(value: float) -> Fraction | None:
    """The ratio of small whole numbers that a number is, if its decimals are long."""
    if len(f"{abs(value):.8g}".partition("e")[0]) <= 8:
        return None
    ratio = Fraction(value).limit_denominator(1000)
    return ratio if abs(ratio - value) < 1e-12 * abs(value) else None


def code_point(char: str) -> str:
    """What stands for a character where no font has it."""
    return f"[U+{ord(char):04X}]"


def latex_text(text: str) -> str:
    """Any text for LaTeX's text mode, in ASCII. A character that pdflatex has no font for reads `[U+5E73]`."""
    return "".join(map(_latex_character, printable(text)))


def _math(part: str) -> str:
    if part in _COMMANDS:
        return f"{{{_COMMANDS[part]}}}"  # Braced, so that a letter may follow it.
    if is_letter(part) or (part.isascii() and part.isdigit()):
        return part
    return rf"\mathrm{{{part}}}" if part.isascii() and part.isalpha() else rf"\textup{{{latex_text(part)}}}"


def _latex_character(char: str) -> str:
    if char in _SPELLED:
        return _SPELLED[char]
    if char in _COMMANDS:
        return rf"\ensuremath{{{_COMMANDS[char]}}}"
    if char.isascii():
        # The typewriter font is the only one that holds all of ASCII at its own codes.
        return char if char.isalnum() or char in ".,:;!?()+=/*@" else rf"\texttt{{\char{ord(char)}}}"
    letter, *marks = list(unicodedata.normalize("NFD", char))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"{{{code_point(char)}}}"
