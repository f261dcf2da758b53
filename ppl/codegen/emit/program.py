"""Straight-line code in the making. Each value is computed once, in the outermost place that it can be."""

from __future__ import annotations

import builtins
import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from ppl.codegen.lower.terms import renumbered
from ppl.codegen.plan.tiling import Tiling
from ppl.conjugacy.terms import Term
from ppl.ir.nodes import Axis, Expr
from ppl.ir.rewrite import substitute

LONGEST_FOLDED = 88
# Stands for a variable until names are given. Users' text is always inside `repr`, which never leaves this character.
_MARK = re.compile("\0([0-9]+)\0")


@dataclass(frozen=True)
class Value:
    """A `Value` is a piece of generated code that gives an array, with what its dimensions run over."""

    code: str
    dims: tuple[Expr, ...] = ()
    """Each dimension runs over an axis, or over a map: the value is then a table, until it is gathered."""
    reads: frozenset[str] = frozenset()
    """The value depends on the factors of these blocks."""
    tiled: bool = False
    label: str = ""
    """The label is the stem for the names of values that are made from this one."""

    def __str__(self) -> str:
        return self.code

    def over(self, dims: Iterable[Expr]) -> Value:
        return replace(self, dims=tuple(dims))


def named(action: str, *values: Value) -> str:
    """Give a name that says what was done, and then to which of the user's variables."""
    varying = [value for value in values if value.dims] or [value for value in values if value.reads]
    subjects = list(dict.fromkeys(word for value in varying for word in value.label.split()[1:] or value.label.split()))
    return " ".join([action, *subjects[-2:]]) if subjects else action if varying else "constant"


def maps(value: Value) -> list[Expr]:
    """List the dimensions of a value that rows read through a map."""
    return [dim for dim in value.dims if not isinstance(dim, Axis)]


def tupled(codes: Iterable[str]) -> str:
    """Write the code of a tuple."""
    codes = list(codes)
    return "(" + ", ".join(codes) + "," * (len(codes) == 1) + ")"


class Sums:
    """`Sums` holds the values of terms by what they sum, however their axes are numbered."""

    def __init__(self) -> None:
        self.values: dict[Term, Value] = {}

    def add(self, term: Term, value: Value) -> None:
        key, names = renumbered(term)
        self.values[key] = value.over(substitute(dim, names) for dim in value.dims)

    def get(self, term: Term) -> Value | None:
        key, names = renumbered(term)
        value, back = self.values.get(key), {new: old for old, new in names.items()}
        return value and value.over(substitute(dim, back) for dim in value.dims)

    def forget(self, block: str) -> None:
        self.values = {term: value for term, value in self.values.items() if block not in value.reads}


@dataclass(eq=False)
class Line:
    """A `Line` is one statement of generated code, with the statements that it governs."""

    code: str
    defines: int | None = None
    """A line that is free of effects assigns the variable with this number."""
    body: list[Line] | None = None


@dataclass
class Pass:
    """A `Pass` is a generated function of one tile, with the sums that it returns."""

    tiling: Tiling
    body: list[Line] = field(default_factory=list)
    known: dict[str, Value] = field(default_factory=dict)
    lowered: dict[tuple[Expr, frozenset[Axis]], Value] = field(default_factory=dict)
    outputs: dict[str, Value] = field(default_factory=dict)
    """The code of each result in the tile maps to the variable that holds the whole result."""
    sums: Sums = field(default_factory=Sums)
    """The sums that will be whole once the pass has run."""
    factors: dict[str, Value] = field(default_factory=dict)
    """Each block that is solved here has a factor for the tile's own members."""
    loop: list[Line] = field(default_factory=list)
    looped: frozenset[str] = frozenset()
    largest: float = 0
    """The largest temporary holds this many numbers, over all tiles."""
    work: float = 0
    """The pass touches this many numbers, over all tiles."""
    accumulated: float = 0
    """Each tile returns this many numbers to be added up."""


@dataclass
class StepFunction:
    """A `StepFunction` is the generated function of one step, or the one that prepares the constants."""

    body: list[Line] = field(default_factory=list)
    known: dict[str, Value] = field(default_factory=dict)
    lowered: dict[tuple[Expr, frozenset[Axis]], Value] = field(default_factory=dict)
    passes: dict[Tiling, Pass] = field(default_factory=dict)
    """The passes that are still open to more sums."""


class Program:
    """A `Program` collects the statements of a module, and hands out a variable for each distinct value."""

    def __init__(self) -> None:
        self.hints: list[str] = []
        self.constants = StepFunction()
        self.function = self.constants
        self.current: Pass | None = None
        self.dots: dict[str, dict[str, Value]] = {}
        """A variable that holds a row dot maps to its tables, by the code of their picks."""
        self.inverses: dict[str, Value] = {}
        """A variable that holds 1 / x maps to x."""
        self.sums = Sums()

    def variable(self, hint: str) -> str:
        self.hints.append(hint)
        return f"\0{len(self.hints) - 1}\0"

    def assign(self, hint: str, code: str, dims: Iterable[Expr], *sources: Value) -> Value:
        """Give a variable that holds `code`, which is made from these values."""
        reads = frozenset[str]().union(*(source.reads for source in sources))
        tiled = any(source.tiled for source in sources)
        scope = self.current if tiled else self.function if reads else self.constants
        assert scope is not None
        if code not in scope.known:
            lines = scope.loop if isinstance(scope, Pass) and reads & scope.looped else scope.body
            scope.known[code] = Value(self.variable(hint), (), reads, tiled, hint)
            lines.append(Line(code, len(self.hints) - 1))
        return scope.known[code].over(dims)

    def forget(self, block: str) -> None:
        """Drop what was computed from a block's factor, which has changed."""
        scope = self.current or self.function
        scope.lowered.clear()
        self.sums.forget(block)
        scope.known = {code: value for code, value in scope.known.items() if block not in value.reads}


def uses(lines: Iterable[Line]) -> Iterator[int]:
    """Give the number of each variable that these lines read."""
    for line in lines:
        yield from map(int, _MARK.findall(line.code))
        yield from uses(line.body or [])


class CodePrinter:
    """A `CodePrinter` drops what nothing uses, folds in what is used once, and names the rest."""

    def __init__(self, hints: list[str], reserved: Iterable[str]) -> None:
        self.hints, self.reserved = hints, {*reserved, *keyword.kwlist, *dir(builtins)}

    def names(self, lines: list[Line], taken: dict[int, str]) -> dict[int, str]:
        names, used = dict(taken), self.reserved | set(taken.values())
        counts = Counter[str]()
        for number in dict.fromkeys(self._mentioned(lines)):
            stem = identifier(self.hints[number])
            while number not in names:
                counts[stem] += 1
                name = stem if counts[stem] == 1 else f"{stem}_{counts[stem]}"
                if name not in used:
                    names[number] = name
                    used.add(name)
        return names

    def _mentioned(self, lines: list[Line]) -> Iterator[int]:
        for line in lines:
            yield from [] if line.defines is None else [line.defines]
            yield from map(int, _MARK.findall(line.code))
            yield from self._mentioned(line.body or [])

    def tidy(self, lines: list[Line], counts: Counter[int]) -> list[Line]:
        live = []
        for line in reversed(lines):
            if line.defines is not None and not counts[line.defines]:
                counts.subtract(uses([line]))
            else:
                live.append(replace(line, body=line.body and self.tidy(line.body, counts)))
        kept: list[Line] = []
        movable, folded = dict[int, Line](), set[int]()
        for line in reversed(live):
            for number in map(int, _MARK.findall(line.code)) if line.body is None else ():
                if counts[number] == 1 and number in movable and (code := self._folded(line, movable[number])):
                    line.code = code
                    folded.add(id(movable.pop(number)))
            kept.append(line)
            if line.defines is not None:
                movable[line.defines] = line
            elif not line.code.startswith("\n#"):
                movable = {}
        return [line for line in kept if id(line) not in folded]

    def _folded(self, line: Line, inner: Line) -> str | None:
        mark = f"\0{inner.defines}\0"
        before, _, after = line.code.partition(mark)
        outer = _outermost(inner.code)
        tightness = 1 if re.search(r"(^| )[-+]", outer) else 2 if re.search(r" [*/] ", outer) else 3
        binds_whole = before.endswith(("* ", "/ ")) or after.startswith((".", "["))
        binds_product = before.endswith(("+ ", "- ", "-")) or after.startswith((" *", " /"))
        code = (
            before
            + (inner.code if tightness >= (3 if binds_whole else 2 if binds_product else 1) else f"({inner.code})")
            + after
        )
        changed = set(code.split("\n")) - set(line.code.split("\n"))
        widest = max(len(_MARK.sub(lambda found: self.hints[int(found[1])], row)) for row in changed)
        return code if widest < LONGEST_FOLDED and "\n" not in inner.code else None

    def text(self, lines: list[Line], names: dict[int, str], indent: str) -> Iterator[str]:
        for line in lines:
            code = line.code if line.defines is None else f"{names[line.defines]} = {line.code}"
            yield from ((indent + row).rstrip() for row in _MARK.sub(lambda m: names[int(m[1])], code).split("\n"))
            yield from self.text(line.body or [], names, indent + "    ")


def _outermost(code: str) -> str:
    """Give the part of the code that lies outside all brackets and quotes."""
    code, depth, outer = re.sub(r"""'(\\.|[^'\\])*'|"(\\.|[^"\\])*\"""", "", code), 0, []
    for character in code:
        depth += (character in "([") - (character in ")]")
        outer += [] if depth else [character]
    return "".join(outer)


def identifier(hint: str) -> str:
    """Turn a hint into a Python name."""
    letters = (c if f"a{c}".isidentifier() else " " for c in unicodedata.normalize("NFKC", hint))
    name = "_".join("".join(letters).split()).strip("_")[:40]
    return name if name.isidentifier() else f"x_{name}".rstrip("_")
