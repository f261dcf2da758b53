"""Choosing a letter for each index, size and named array, so that no two things look alike."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from string import ascii_lowercase

from ppl.distributions import Parameter
from ppl.distributions.constraints import POSITIVE_DEFINITE
from ppl.graph.model import Graph
from ppl.ir.nodes import BUILT_IN_SIZES, Ref, factors_of
from ppl.render.derivation.algebra import Algebra
from ppl.render.derivation.document import Sign
from ppl.render.derivation.typeset import NEGATIVE, SCRIPT, Math, fenced, mark, raised
from ppl.render.names import Symbol, is_letter, symbol, symbols

COUNT = "N"
# Where a model has taken a usual letter, books reach for these next.
_SECOND_CHOICES = {"r": "φρ", "α": "γλ", "N": "nC", "S": "VC", "β": "κ", "P": "JQ", "h": "g", "o": "δ", "ω": "w"}
_SECOND_CHOICES |= {"μ": "η", "u": "κγ", "λ": "κ", "g": "γ", "φ": "ρ", "s": "ρ", "A": "B", "v": "V"}


class Notation:
    def __init__(self, graph: Graph, algebra: Algebra, signs: Iterable[Sign], lagged: Mapping[str, str]) -> None:
        self.graph, self.algebra = graph, algebra
        self.variables = symbols(graph.variables)
        self._name_bare_arrays()
        self.labels = {name: written(sign) for name, sign in self.variables.items()}
        self.labels |= {before: raised(self.labels[name], NEGATIVE, "⁻") for name, before in lagged.items()}
        taken = {sign.base for sign in self.variables.values() if not sign.subscripts}
        self.indices = _indices(graph, taken)
        taken |= {index.base for index in self.indices.values()}
        self.sizes: dict[str, Math] = {}
        for plate, index in self.indices.items():
            capital = index.base.upper()
            is_free = capital not in taken | {"I", "H", "L"} and capital.isascii()
            if plate in BUILT_IN_SIZES:
                self.sizes[plate] = mark(str(BUILT_IN_SIZES[plate]))
            elif not is_free or index.subscripts or parent_of(graph, plate):
                self.sizes[plate] = fenced(written(Symbol(plate)), "|")
            else:
                self.sizes[plate] = mark(capital, width=0.8)
        # A count is never without an index or a label, so it can stand beside a size N.
        taken |= {size.text for size in self.sizes.values()} - {COUNT} | {sign.base for sign in self.variables.values()}
        self.owners: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        for sign in signs:
            self.owners[sign.letter].add(sign.owners)
        self.letters: dict[str, tuple[str, bool]] = {}
        for letter in sorted(self.owners):
            spare = [other for other in _SECOND_CHOICES.get(letter, "") if other not in self.owners]
            free = next((choice for choice in (letter, *spare) if choice not in taken), None)
            self.letters[letter] = free or letter, free is None
            taken.add(free or letter)

    def _name_bare_arrays(self) -> None:
        """An array that was passed as an argument is that parameter's letter with a 0, as priors are in books."""
        for variable in self.graph.variables.values():
            parameters = (each for prior in variable.distributions for each in prior.parameters().values())
            for key, letter in (pair for parameter in parameters for pair in _spellings(parameter)):
                array, prior = self.graph.variables.get(f"{variable.name}.{key}"), Symbol(letter, ("0",))
                if array and array.anonymous and prior not in self.variables.values():
                    self.variables[array.name] = prior

    def sign(self, sign: Sign, indices: Sequence[Math], bold: bool) -> Math:
        letter, is_taken = self.letters[sign.letter]
        is_ambiguous = len(self.owners[sign.letter]) > 1 or (sign.letter == COUNT and not sign.at)
        owners = sign.owners if is_ambiguous and not sign.whole else ()
        above = [self.labels.get(name) or written(symbol(name)) for name in owners]
        return written(Symbol(letter), indices, bold or sign.whole, above, tilde=is_taken)


def _spellings(parameter: Parameter) -> Iterator[tuple[str, str]]:
    """Each keyword that gives it, with a letter."""
    for key, constraint in parameter.constraints.items():
        initial = key[0].upper() if constraint.rank == 2 else key[0]
        yield key, letter_of(parameter.symbol or initial) if key == parameter.name else initial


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
        latex += f"^{{({','.join(label.latex for label in above)})}}"
        text += f"_{above[0].text}" if len(above) == 1 else f"_({','.join(label.text for label in above)})"
    if indices:
        text += f"[{','.join(index.text for index in indices)}]"
    lower = sum(index.width + 0.3 * len(comma) for index in indices) + sum(0.6 * len(p) + 0.3 for p in name.subscripts)
    upper = sum(label.width + 0.3 for label in above) + 0.5 * bool(above)
    width = 0.75 if is_letter(name.base) else 0.55 * len(name.base) * (1 if name.base.isascii() else 8)
    return mark(latex, text, width + SCRIPT * max(lower, upper))


def _indices(graph: Graph, variables: set[str]) -> dict[str, Symbol]:
    """A plate's own name if that is a letter, else its initial, else the letter that books use for its role."""
    chosen: dict[str, Symbol] = {}

    def offer(plate: str, candidates: Iterable[Symbol]) -> None:
        free = (s for s in candidates if s not in chosen.values() and (s.subscripts or s.base not in variables))
        if plate not in chosen and (found := next(free, None)):
            chosen[plate] = found

    for plate in graph.plates:
        offer(plate, [symbol(plate)] if is_letter(symbol(plate).base) and not symbol(plate).subscripts else [])
    for plate in graph.plates:
        # These three would read as 0, as Euler's number and as a density.
        offer(plate, [Symbol(initial) for initial in plate[:1].lower() if initial in set(ascii_lowercase) - set("oep")])
    for plate in (*graph.plates, *BUILT_IN_SIZES):
        kinds = {variable.kind for variable in graph.variables.values() if variable.ranges_over == plate}
        usual = (
            "kl" if "latent" in kinds else "v" if "observed" in kinds else "ij" if kinds else "nij" if plate else "s"
        )
        offer(plate, map(Symbol, usual + "ijklntsuvgcdfxyz"))
        offer(plate, [Symbol("i", (str(len(chosen)),))])
    # Sums run over the rows of the data first, and over states and coordinates last.
    rows = [plate for variable in graph.of_kind("observed") for plate in variable.plates]
    groups = [variable.ranges_over for variable in graph.of_kind("index") if variable.ranges_over]
    return {plate: chosen[plate] for plate in (*rows, *groups, *chosen)}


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
