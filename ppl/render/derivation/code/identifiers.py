"""An ASCII name for each array and size of a derivation, as near to its printed symbol as code allows."""

import keyword
import re
import unicodedata
from collections.abc import Hashable, Iterable

from ppl.ir.matrices import Inverse, LogDet
from ppl.ir.nodes import Apply, Expr, Member, Pow, Ref
from ppl.ir.rewrite import walk
from ppl.ir.variational import Mean, Residual
from ppl.render.derivation.document import Sign
from ppl.render.derivation.gates import two_residuals
from ppl.render.derivation.notation import Notation, parent_of

_SPELLED = {"\u0303": "_q", "⁻": "_previous"}
_LONGEST = 30


class Identifiers:
    """Hands out names, and never the same one for two things. The model's variables and sizes have the first pick."""

    def __init__(self, notation: Notation, reserved: Iterable[str] = ()) -> None:
        self._notation, self._taken = notation, {*keyword.kwlist, *reserved}
        self._names: dict[Hashable, str] = {}
        for name, variable in notation.graph.variables.items():
            if variable.kind != "latent":
                self.array(Ref(name))
        for plate in notation.graph.plates:
            self.size(plate)

    def claim(self, key: Hashable, *wishes: str) -> str:
        """The name of a thing: the first of these that is free, or else the last with a number."""
        if key not in self._names:
            spelled = [_ascii(wish) for wish in wishes]
            numbered = (f"{spelled[-1]}_{number}" for number in range(2, len(self._taken) + 3))
            self._names[key] = next(name for name in (*spelled, *numbered) if name not in self._taken)
            self._taken.add(self._names[key])
        return self._names[key]

    def size(self, plate: str) -> str:
        """The name of the number of a plate's members."""
        plate = self._notation.algebra.members(plate)
        printed = self._notation.sizes[plate].text
        return self.claim(("size", plate), *[printed] * printed.isalpha(), f"{plate}_count")

    def array(self, entry: Ref | Sign) -> str:
        """The name of the array that this is an entry of."""
        notation = self._notation
        if isinstance(entry, Sign):
            printed = notation.sign(entry, [], False).text + "_stacked" * entry.whole
            return self.claim((entry.letter, entry.owners, entry.whole), printed, "_".join([printed, *entry.owners]))
        if entry.role in ("value", "given"):
            is_bare = notation.graph[entry.name].anonymous
            name = notation.variables[entry.name].text() if is_bare else entry.name
            return self.claim((entry.name, "given" if entry.role == "given" else "value"), name, f"{name}_")
        wish = f"{parent_of(notation.graph, entry.name)}_of_{entry.name}" if entry.role == "parent" else None
        return self.claim((entry.name, entry.role), wish or f"{entry.name}_{entry.role}")

    def member(self, member: Member) -> str:
        """The name of the position of a member that the model picks by its label."""
        return self.claim(member, f"{member.plate}_{member.label}")

    def last(self, plate: str) -> str:
        """The name of the mark of each chain's last step."""
        return self.claim((plate, "last"), f"{plate}_last")

    def expectation(self, mean: Mean) -> str:
        """The name of a defined expectation, such as E_log_pi, E_x_squared or Cov_w_x."""
        pair = two_residuals(mean.body)
        is_centred = pair and all(map(self._notation.algebra.centred, pair))
        words = list(self._words(mean.body))
        words = words if len(words) <= 2 else list(dict.fromkeys(words))
        return self.claim(mean, "_".join(["Cov" if is_centred else "E", *words]))

    def _words(self, expr: Expr) -> Iterable[str]:
        subscripts = {part for node in walk(expr) if isinstance(node, Ref) for at in node.at for part in walk(at)}
        for node in walk(expr):
            if isinstance(node, Ref) and node.role == "value" and node not in subscripts:
                yield node.name
            elif isinstance(node, Apply) and node.function != "where":
                yield node.function
            elif isinstance(node, LogDet | Inverse):
                yield type(node).__name__.lower()
        if isinstance(expr, Pow) and expr.exponent == 2:
            yield "square" if isinstance(expr.base, Residual) else "squared"


def _ascii(text: str) -> str:
    """Any text as an identifier. A Greek letter is spelled out."""

    def spelled(char: str) -> str:
        words = unicodedata.name(char, "").replace("LAMDA", "LAMBDA").split()
        if words[:1] == ["GREEK"]:
            return words[-1].capitalize() if "CAPITAL" in words else words[-1].lower()
        return _SPELLED.get(char) or ("_" if words[:1] == ["SUBSCRIPT"] else "") + unicodedata.normalize("NFKD", char)

    plain = "_".join(re.findall("[A-Za-z0-9]+", "".join(map(spelled, unicodedata.normalize("NFD", text)))))[:_LONGEST]
    return (plain if plain[:1].isalpha() else f"x{plain}") + "_" * text.endswith("_")
