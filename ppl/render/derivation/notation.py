"""Choosing a letter for each index, size and named array, so that no two things look alike."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ppl.distributions import Distribution
from ppl.distributions.constraints import POSITIVE_DEFINITE
from ppl.graph.model import Graph
from ppl.ir.nodes import Ref, factors_of
from ppl.ir.plates import BIT, BUILT_IN_SIZES
from ppl.ir.rewrite import walk
from ppl.render.derivation.algebra import Algebra
from ppl.render.derivation.document import Sign
from ppl.render.derivation.index_letters import index_letters
from ppl.render.derivation.typeset import NEGATIVE, SCRIPT, Math, fenced, mark, raised
from ppl.render.names import Symbol, is_letter, symbol, symbols

COUNT = "N"
# Where a model has taken a usual letter, books reach for these next.
_SECOND_CHOICES = {"r": "φρ", "α": "γλ", "N": "CnM", "S": "VC", "β": "κ", "P": "JQ", "h": "g", "o": "δ", "ω": "w"}
_SECOND_CHOICES |= {"μ": "η", "u": "κγ", "λ": "κ", "g": "γ", "φ": "ρ", "s": "ρ", "A": "B", "v": "V", "f": "ηh"}
_ROLE_LETTERS = {"seen": "o", "needed": "χ", "weight": "ω"}
_SCALE_LETTERS = {"sd": "σ", "precision": "βΛ", "covariance": "vΣ", "variance": "v"}
"""The letters that books give to the ways to spell a scale: for a number, and for a matrix."""


@dataclass(frozen=True)
class Letters:
    """The symbols that an author chose."""

    variables: Mapping[str, Symbol] = field(default_factory=dict)
    indices: Mapping[str, Symbol] = field(default_factory=dict)
    """The index letter of each plate."""
    parameters: Mapping[tuple[str, tuple[str, ...]], Symbol] = field(default_factory=dict)
    """The symbols for the parameters of q, by the usual letter and the owners of their `Sign`."""


class Notation:
    """The symbol of everything in one derivation."""

    def __init__(
        self, algebra: Algebra, signs: Sequence[Sign], lagged: Mapping[str, str], chosen: Letters | None = None
    ) -> None:
        self.graph, self.algebra, self.chosen = algebra.graph, algebra, chosen or Letters()
        self.variables = symbols(self.graph.variables) | dict(self.chosen.variables)
        self.variables |= self._constants()
        self.labels = {name: written(sign) for name, sign in self.variables.items()}
        origins: dict[str, tuple[str, int]] = {}
        for name, before in lagged.items():
            origin, lag = origins.get(name, (name, 0))
            origins[before], count = (origin, lag + 1), str(lag + 1) * (lag > 0)
            above = "⁻" + count.translate(str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹"))
            self.labels[before] = raised(self.labels[origin], NEGATIVE + mark(count), above)
        self.from_zero = counted_from_zero(self.graph)
        named = [*self.variables.values(), *self.chosen.parameters.values()]
        taken = {sign.base for sign in named if not sign.subscripts}
        self.indices = index_letters(self.graph, algebra.vectors, taken, self.chosen.indices)
        plates = {*self.graph.plates, *(axis.plate for sign in signs for axis in sign.axes)}
        taken |= {index.base for plate, index in self.indices.items() if plate in plates}
        self.sizes = {plate: self._size(plate, taken) for plate in self.indices}
        self.lengths = {plate: self.sizes[plate] for plate in self.indices if parent_of(self.graph, plate)}
        """The symbol of the number of rows in one parent, for each ragged plate."""
        self.sizes |= {plate: fenced(written(Symbol(plate)), "|") for plate in self.lengths}
        # A count is never without an index or a label, so it can stand beside a size N.
        taken |= {size.text for size in self.sizes.values()} - {COUNT} | {n.text for n in self.lengths.values()}
        self.identity = mark(r"\mathbf{I}", "𝐈" if "I" in taken else "I")
        bases = (sign.base for name, sign in self.variables.items() if not self.graph[name].anonymous)
        self._choose_letters(signs, taken.union(bases))

    def _size(self, plate: str, taken: set[str]) -> Math:
        """The capital of a plate's index, if that is free. E is an expectation's."""
        if plate in BUILT_IN_SIZES:
            return mark(str(BUILT_IN_SIZES[plate]))
        index = self.indices[members := self.algebra.members(plate)]
        if index.base.upper() in {*taken, "E"} or not index.base.isascii() or index.subscripts:
            return fenced(written(Symbol(members)), "|")
        return mark(index.base.upper(), width=0.8)

    def _constants(self) -> dict[str, Symbol]:
        """A prior's own number or array is its parameter's letter with a 0. Where that is shared, its owner follows."""
        letters: dict[str, tuple[str, Symbol]] = {}
        for variable in self.graph.variables.values():
            for prior, key, argument in ((d, *item) for d in variable.distributions for item in d.arguments.items()):
                for name in sorted(argument.names - self.chosen.variables.keys()):
                    if self.graph[name].anonymous and name.startswith(f"{variable.name}."):
                        letters[name] = (
                            _letter_for(prior, key, len(self.graph[name].axes)),
                            self.variables[variable.name],
                        )
        uses, found = Counter(letter for letter, _ in letters.values()), dict[str, Symbol]()
        for name, (letter, owner) in letters.items():
            label = ("0", owner.base, *owner.subscripts)
            options = [("0",)] * (uses[letter] == 1) + [label] + [(*label, str(n + 2)) for n in range(len(letters))]
            taken = {*self.variables.values(), *found.values()}
            found[name] = next(sign for below in options if (sign := Symbol(letter, below)) not in taken)
        return found

    def _choose_letters(self, signs: Iterable[Sign], taken: set[str]) -> None:
        """Give each letter that the derivation uses its usual form, or a second choice, or else a tilde."""
        self.owners: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        self.stacks: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        for sign in signs:
            if (sign.letter, sign.owners) not in self.chosen.parameters:
                self.owners[sign.letter].add(sign.owners)
                self.stacks[sign.letter] |= {sign.owners} if sign.whole else set()
        self.letters: dict[str, tuple[str, bool]] = {}
        for letter in sorted(self.owners):
            spare = [other for other in _SECOND_CHOICES.get(letter, "") if other not in self.owners]
            free = next((choice for choice in (letter, *spare) if choice not in taken), None)
            self.letters[letter] = free or letter, free is None
            taken.add(free or letter)

    def sign(self, sign: Sign, indices: Sequence[Math], bold: bool) -> Math:
        """A named array with its indices. It is labelled with its owners where its letter alone is ambiguous."""
        if own := self.chosen.parameters.get((sign.letter, sign.owners)):
            return written(own, indices, bold or sign.whole)
        letter, is_taken = self.letters[sign.letter]
        is_stack = sign.whole and len(sign.owners) > 1
        is_ambiguous = len((self.stacks if is_stack else self.owners)[sign.letter]) > 1
        owners = sign.owners if is_ambiguous or (sign.letter == COUNT and not sign.at) else ()
        above = [self.labels.get(name) or written(symbol(name)) for name in owners]
        above = [fenced(mark("+").join(above))] if is_stack and above else above
        return written(Symbol(letter), indices, bold or sign.whole, above, tilde=is_taken)


def role_sign(ref: Ref) -> Sign | None:
    """The sign of a mask or of weights."""
    return Sign(_ROLE_LETTERS[ref.role], (ref.name,)) if ref.role in _ROLE_LETTERS else None


def _letter_for(prior: Distribution, key: str, rank: int) -> str:
    """The usual letter for the argument that a distribution takes under this keyword."""
    parameter = prior.parameters().get(key)
    if key in _SCALE_LETTERS:
        return _SCALE_LETTERS[key][-1 if rank == 2 else 0]
    return letter_of(parameter.symbol if parameter and parameter.symbol else key[0].upper() if rank == 2 else key)


def counted_from_zero(graph: Graph) -> set[str]:
    """The plates whose members a Bernoulli picks, which are therefore 0 and 1."""
    entries = (node for v in graph.variables.values() for read in v.reads for node in walk(read) if graph.read_by(node))
    pairs = (pair for e in entries if (v := graph.read_by(e)) for pair in zip(v.axes, e.children, strict=False))
    return {BIT} | {
        axis.plate for axis, at in pairs if (z := graph.read_by(at)) and z.distribution and not z.ranges_over
    }


def parent_of(graph: Graph, plate: str) -> str | None:
    """The parent of a ragged plate."""
    return graph.plates[plate].within if plate in graph.plates else None


def letter_of(latex: str) -> str:
    """The letter that a distribution declares for a parameter, or the initial of its name."""
    return symbol(latex[1:]).base if latex.startswith("\\") else latex[0]


def written(
    name: Symbol, indices: Sequence[Math] = (), bold: bool = False, above: Sequence[Math] = (), tilde: bool = False
) -> Math:
    """A symbol with its indices, and with labels above it."""
    base = Symbol(name.base).latex()
    base = rf"\boldsymbol{{{base}}}" if bold else base
    base = rf"\tilde{{{base}}}" if tilde else base
    comma = "" if all(len(index.text.rstrip("′")) == 1 and not index.text.isdigit() for index in indices) else ","
    below = [*(Symbol(part).latex() for part in name.subscripts), comma.join(index.latex for index in indices)]
    latex = base + (f"_{{{','.join(filter(None, below))}}}" if any(below) else "")
    text = unicodedata.normalize("NFC", name.text() + "\u0303") if tilde else name.text()
    if above:
        labels = ",".join(label.latex for label in above)
        latex += f"^{{{labels}}}" if labels.startswith("(") else f"^{{({labels})}}"
        text += f"_{above[0].text}" if len(above) == 1 else f"_({','.join(label.text for label in above)})"
    if indices:
        text += f"[{','.join(index.text for index in indices)}]"
    lower = sum(index.width + 0.3 * len(comma) for index in indices) + sum(0.6 * len(p) + 0.3 for p in name.subscripts)
    upper = sum(label.width + 0.3 for label in above) + 0.5 * bool(above)
    width = 0.75 if is_letter(name.base) else 0.55 * len(name.base) * (1 if name.base.isascii() else 8)
    return mark(latex, text, width + SCRIPT * max(lower, upper))


def symmetric_matrices(graph: Graph) -> frozenset[str]:
    """The variables that are positive definite, by their distribution or by their use."""
    found = set()
    for variable in graph.variables.values():
        for distribution in variable.distributions:
            if distribution.support is POSITIVE_DEFINITE:
                found.add(variable.name)
            for key, argument in distribution.arguments.items():
                factors = [f for f in factors_of(graph.inline(argument)) if not f.axes.isdisjoint(distribution.event)]
                if distribution.constraints()[key] is POSITIVE_DEFINITE and len(factors) == 1:
                    found |= {f.name for f in factors if isinstance(f, Ref) and f.at[-2:] == distribution.event}
    return frozenset(found)
