"""What a derivation is made of. Both sides of an equation are expressions: the IR's nodes, and the few added here."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from ppl.ir.nodes import Axis, Binder, Expr, Ref


@dataclass(frozen=True, eq=False, repr=False)
class Sign(Expr):
    """An entry of an array that the derivation names, such as a parameter of q."""

    letter: str
    owners: tuple[str, ...]
    """The variables that it belongs to. They are shown where the letter alone would be ambiguous."""
    at: tuple[Expr, ...] = ()
    symmetric: bool = False
    """In its last two subscripts."""
    whole: bool = False
    """Whether it is the whole vector or matrix that other signs with this letter are the parts of."""

    def rebuild(self, children: tuple[Expr, ...]) -> Sign:
        return replace(self, at=children)


@dataclass(frozen=True, eq=False, repr=False)
class Array(Binder):
    """The whole vector or matrix along the bound axes."""


@dataclass(frozen=True, eq=False, repr=False)
class Call(Expr):
    """A distribution such as Gamma(a, rate = b), a density such as p(x | z), or an entropy."""

    name: str
    arguments: tuple[Expr, ...]
    keywords: tuple[str, ...] = ()
    """Those of the last arguments."""
    given: tuple[Expr, ...] = ()

    def rebuild(self, children: tuple[Expr, ...]) -> Expr:
        return replace(self, arguments=children[: len(self.arguments)], given=children[len(self.arguments) :])


CONSTANT = Call("const", ())


def array(body: Expr, axes: Iterable[Axis]) -> Expr:
    bound = tuple(axis for axis in axes if axis in body.axes)
    return Array(bound, body, ()) if bound else body


Relation: TypeAlias = Literal["=", "∝", "∼", "≈", "≥", "≤"]
Sentence: TypeAlias = tuple[str | Expr, ...]


@dataclass(frozen=True)
class Equation:
    left: Expr
    right: Expr
    vector: tuple[Axis, ...] = ()
    """The free axes to write in vector or matrix notation, where that is possible."""
    relation: Relation = "="
    normalised: tuple[Axis, ...] = ()
    """The axes over which the left side of a proportionality sums to 1."""
    note: Sentence = ()


@dataclass(frozen=True)
class Solve:
    """S = P⁻¹ and m = S h, for arrays that are given in parts, one for each variable or pair of variables."""

    precision: Sign
    potential: Sign
    covariance: Sign
    mean: Sign
    parts: tuple[Ref, ...]
    points: frozenset[str]
    """The parts with no spread. Their rows and columns are left out of P for S, though not for m."""


Statement: TypeAlias = Equation | Solve


@dataclass(frozen=True)
class Paragraph:
    """Words, and then the equations that they lead to."""

    words: Sentence
    statements: tuple[Statement, ...] = ()
    role: Literal["", "joint", "bounds", "names", "terms", "update", "forward", "back", "expectations", "bound"] = ""
    items: tuple[Sentence, ...] = ()
    """A list that follows the equations."""


@dataclass(frozen=True)
class Section:
    title: Sentence
    paragraphs: tuple[Paragraph, ...]
    block: str | None = None
    """The name of the block that it derives."""

    def statements(self, *roles: str) -> Iterator[Statement]:
        for paragraph in self.paragraphs:
            if not roles or paragraph.role in roles:
                yield from paragraph.statements


def series(items: Iterable[Sentence], last: str = " and ") -> Sentence:
    """Phrases with commas between them, and `last` before the last."""
    phrases = list(items)
    gaps = [*[", "] * (len(phrases) - 2), last]
    return tuple(part for gap, phrase in zip(["", *gaps], phrases, strict=False) for part in (gap, *phrase) if part)


def listing(exprs: Iterable[Expr], last: str = " and ") -> Sentence:
    return series(((expr,) for expr in exprs), last)
