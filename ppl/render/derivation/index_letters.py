"""Choosing the letter of each plate's index, as an author would."""

from collections.abc import Iterable, Mapping, Set
from string import ascii_lowercase

from ppl.graph.model import Graph
from ppl.ir.plates import BUILT_IN_SIZES
from ppl.render.names import Symbol, is_letter, symbol

# As initials, o, e, p and f would read as 0, Euler's number, a density and a function. i and j go out in turn.
_INITIALS = set(ascii_lowercase) - set("oepfij")
_SPARE = "ijnmkltsuvgcdhxyz"


def index_letters(graph: Graph, vectors: Set[str], taken: Set[str], chosen: Mapping[str, Symbol]) -> dict[str, Symbol]:
    """The index of each plate, in the order that sums run: the rows of the data first, states and coordinates last.

    It is the plate's own name if that is a letter, else the letter that books give to its role, else its initial. The
    letter is `taken` by no variable and nor, if that can be helped, is its capital, which stands for the plate's size.
    """
    found = dict(chosen)

    def offer(plate: str, letters: Iterable[str], needs_capital: bool = True) -> None:
        used = taken | {index.base for index in found.values()}
        free = (each for each in letters if each not in used and not (needs_capital and each.upper() in used))
        if plate not in found and (letter := next(free, None)):
            found[plate] = Symbol(letter)

    for plate in graph.plates:
        name = symbol(plate)
        offer(plate, [name.base] if is_letter(name.base) and not name.subscripts else [], needs_capital=False)
    own = [plate for plate, info in graph.plates.items() if not info.like]
    for plate in own:
        offer(plate, _by_role(plate, graph))
    for plate in own:
        offer(plate, _INITIALS.intersection(plate[:1].lower()))
    for variable in graph.of_kind("observed"):
        if len(crossed := [plate for plate in variable.plates if plate not in found and plate in own]) > 1:
            for plate in crossed:
                offer(plate, "ijl")
    for plate in (*own, *BUILT_IN_SIZES):
        kinds = {variable.kind for variable in graph.variables.values() if variable.ranges_over == plate}
        usual = "kl" if "latent" in kinds else "v" if "observed" in kinds else "ij" if kinds else "n" if plate else "s"
        initial = "".join(set("ij").intersection(plate[:1].lower()))
        offer(plate, initial + ("kd" if plate in vectors else usual) + _SPARE)
        found.setdefault(plate, Symbol("i", (str(len(found)),)))
    # A second plate of the same members shares the first one's letter, and gets a prime where the two meet.
    found |= {plate: found[info.members] for plate, info in graph.plates.items() if plate not in found}
    rows = [plate for variable in graph.of_kind("observed") for plate in variable.plates]
    groups = [variable.ranges_over for variable in graph.of_kind("index") if variable.ranges_over]
    return {plate: found[plate] for plate in (*rows, *groups, *graph.plates, *found)}


def _by_role(plate: str, graph: Graph) -> str:
    """k for the states of a latent category, t for the steps of a chain, and n for the rows of a ragged plate."""
    if any(variable.ranges_over == plate for variable in graph.of_kind("latent")):
        return "k"
    if any(variable.first and variable.plates[-1] == plate for variable in graph.variables.values()):
        return "t"
    return "n" if graph.plates[plate].within else ""
