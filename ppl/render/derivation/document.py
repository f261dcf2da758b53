"""What a derivation is made of. Both sides of an equation are expressions: the IR's nodes, and the few added here."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

from ppl.ir.nodes import Axis, Binder, Expr, Ref

PROBABILITY, PAIRS = "r", "ξ"
"""The letters of the probabilities that q gives to a discrete variable, and to a move of a chain."""


@dataclass(frozen=True, eq=False, repr=False)
class Sign(Expr):
    """An entry of an array that the derivation names, such as a parameter of q."""

    letter: str
    owners: tuple[str, ...]
    """The variables that it belongs to. They are shown where the letter alone would be ambiguous."""
    at: tuple[Expr, ...] = ()
    symmetric: bool = False
    """Whether it is symmetric in its last two subscripts."""
    whole: bool = False
    """Whether it is the whole vector or matrix that other signs with this letter are the parts of."""

    def rebuild(self, children: tuple[Expr, ...]) -> Sign:
        return replace(self, at=children)


@dataclass(frozen=True, eq=False, repr=False)
class End(Expr):
    """The first member of a plate, or its last, as a subscript."""

    plate: str
    is_last: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Array(Binder):
    """The whole vector or matrix along the bound axes."""


@dataclass(frozen=True, eq=False, repr=False)
class Call(Expr):
    """A distribution such as Gamma(a, rate = b), a density such as p(x | z), or an entropy.

    With no name, it is a condition such as k < K, as it is stated in words.
    """

    name: str
    arguments: tuple[Expr, ...]
    keywords: tuple[str, ...] = ()
    """The keywords of the last arguments."""
    given: tuple[Expr, ...] = ()

    def rebuild(self, children: tuple[Expr, ...]) -> Expr:
        return replace(self, arguments=children[: len(self.arguments)], given=children[len(self.arguments) :])


CONSTANT = Call("const", ())


def array(body: Expr, axes: Iterable[Axis]) -> Expr:
    """The whole vector or matrix whose entries the body is, along those of these axes that it has."""
    bound = tuple(axis for axis in axes if axis in body.axes)
    return Array(bound, body, ()) if bound else body


class Lead(str):
    """Opening words that refer to the paragraph before, with the words to use where that paragraph is left out."""

    alone: str

    def __new__(cls, words: str, alone: str) -> Self:
        lead = super().__new__(cls, words)
        lead.alone = alone
        return lead


Relation: TypeAlias = Literal["=", "∝", "∼", "≈", "≥", "≤"]
Sentence: TypeAlias = tuple[str | Expr, ...]


@dataclass(frozen=True)
class Equation:
    """A relation that holds for every value of its free axes."""

    left: Expr
    right: Expr
    vector: tuple[Axis, ...] = ()
    """The free axes to write in vector or matrix notation, where that is possible."""
    relation: Relation = "="
    normalised: tuple[Axis, ...] = ()
    """The axes over which the left side of a proportionality sums to 1."""
    note: Sentence = ()


@dataclass(frozen=True)
class Definition(Equation):
    """An equation that names a function of q, such as a count or an expectation. Unlike an update, it always holds."""


@dataclass(frozen=True)
class Part:
    """One variable's share of the vector that a Gaussian block stacks its variables in."""

    variable: Ref
    axes: tuple[Axis, ...]
    """The variable's axes that are stacked. The others are the block's batch axes."""
    potential: Sign
    mean: Sign | Ref
    """A point is its own mean. It has no spread, so its rows and columns are left out of P for S, though not for m."""


@dataclass(frozen=True)
class Pair:
    """The entries of a stacked matrix whose rows are one part's and whose columns are the same or a later one's."""

    first: Part
    second: Part
    columns: tuple[Axis, ...]
    """The axes that stand for the second part's here. The rows are the first part's own axes."""
    precision: Sign | None
    """None where no term pairs the two."""
    covariance: Sign | None
    """None where either is a point."""


@dataclass(frozen=True)
class Solve:
    """S = P⁻¹ and m = S h, for arrays that are given in parts, one for each variable or pair of variables."""

    precision: Sign
    potential: Sign
    covariance: Sign
    mean: Sign
    parts: tuple[Part, ...]
    pairs: tuple[Pair, ...]


Statement: TypeAlias = Equation | Solve
Role: TypeAlias = Literal[
    "",
    "symbols",
    "joint",
    "bounds",
    "stand-in",
    "names",
    "terms",
    "update",
    "forward",
    "back",
    "expectations",
    "bound",
    "bound terms",
]


FRAGMENT: tuple[Role, ...] = ("symbols", "names", "update", "forward", "back", "expectations")
"""The roles of the paragraphs that give the updates and what defines them."""


@dataclass(frozen=True)
class Paragraph:
    """Words, and then the equations that they lead to."""

    words: Sentence
    statements: tuple[Statement, ...] = ()
    role: Role = ""
    items: tuple[Sentence, ...] = ()
    """A list that follows the equations."""


@dataclass(frozen=True)
class Section:
    """Paragraphs under one heading."""

    title: Sentence
    paragraphs: tuple[Paragraph, ...]
    block: str | None = None
    """The name of the block that it derives."""
    variables: tuple[Ref, ...] = ()
    """The variables of that block."""

    def statements(self, *roles: str) -> Iterator[Statement]:
        """The statements of the paragraphs that have these roles, or of all."""
        for paragraph in self.paragraphs:
            if not roles or paragraph.role in roles:
                yield from paragraph.statements


def series(items: Iterable[Sentence], last: str = " and ") -> Sentence:
    """Phrases with commas between them, and `last` before the last."""
    phrases = list(items)
    gaps = [*[", "] * (len(phrases) - 2), last]
    return tuple(part for gap, phrase in zip(["", *gaps], phrases, strict=False) for part in (gap, *phrase) if part)


def listing(exprs: Iterable[Expr], last: str = " and ") -> Sentence:
    """Expressions with commas between them, and `last` before the last."""
    return series(((expr,) for expr in exprs), last)


def noise(distribution: Literal["uniform", "normal"], entry: Expr) -> Expr:
    """A random number for each entry of an array, with which a start breaks the symmetry between its members."""
    return Call(distribution, entry.children)


def sides(statement: Statement) -> list[Expr]:
    """The expressions that a statement is made of."""
    if isinstance(statement, Equation):
        return [statement.left, statement.right]
    parts = [
        *(part.mean for part in statement.parts),
        *(pair.covariance for pair in statement.pairs if pair.covariance),
    ]
    return [statement.mean, statement.covariance, statement.precision, statement.potential, *parts]
