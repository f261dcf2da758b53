"""Naming the sums that count rows, as N_k names the sum of a component's responsibilities."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from ppl.ir.nodes import Delta, Expr, Ref, Sum, factors_of
from ppl.ir.rewrite import transform, walk
from ppl.render.derivation.document import Definition, Equation, Sign, Statement
from ppl.render.derivation.gates import is_gate
from ppl.render.derivation.matching import standardised
from ppl.render.derivation.notation import COUNT


class Counts:
    """A count earns a name if it is used twice, or if nothing would be left to write after its sum sign."""

    def __init__(self, statements: Iterable[Statement]) -> None:
        sides = (statement.right for statement in statements if isinstance(statement, Equation))
        uses = Counter(standardised(node)[0] for side in sides for node in walk(side) if _is_count(node))
        self._signs: dict[Expr, Sign] = {}
        for count in uses:
            if uses[count] > 1 or not any(isinstance(node, Sign) for node in walk(count)):
                owners = _owners(count)
                namesakes = sum(sign.owners[: len(owners)] == owners for sign in self._signs.values())
                labels = (*owners, str(namesakes + 1)) if namesakes else owners
                self._signs[count] = Sign(COUNT, labels, tuple(standardised(count)[1].values()))
        self._defined: set[Expr] = set()

    def shortened(self, statements: Iterable[Statement]) -> list[Statement]:
        """The statements with names for their counts, after the definitions of those that are new."""
        definitions: list[Statement] = []

        def name(node: Expr) -> Expr:
            if not _is_count(node):
                return node
            count, axes = standardised(node)
            if count not in self._signs:
                return node
            if count not in self._defined:
                self._defined.add(count)
                definitions.append(Definition(self._signs[count], count))
            return self._signs[count].rebuild(tuple(axes))

        short = [replace(s, right=transform(s.right, name)) if isinstance(s, Equation) else s for s in statements]
        return definitions + short


def _is_count(node: Expr) -> bool:
    """Whether a node sums gates alone. The number of rows in a ragged plate's parent has its own symbol."""
    if not isinstance(node, Sum) or (isinstance(node.body, Delta) and getattr(node.body.right, "role", "") == "parent"):
        return False
    return all(map(is_gate, factors_of(node.body)))


def _owners(count: Expr) -> tuple[str, ...]:
    names = (
        node.owners if isinstance(node, Sign) else [node.name] for node in walk(count) if isinstance(node, Sign | Ref)
    )
    return tuple(dict.fromkeys(name for group in names for name in group))
