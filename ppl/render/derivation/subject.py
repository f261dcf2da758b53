"""What a derivation is of: an analysis, restated with the author's symbols and without the guards on its arithmetic.

The numbers of a prior are folded into the terms of the log joint. So to print them as symbols, a copy of the model with
a known variable in place of each is analysed afresh.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from ppl.conjugacy.analysis import Analysis
from ppl.distributions import Distribution
from ppl.errors import Error, listed, suggestion
from ppl.graph.model import Graph, Variable
from ppl.ir.bindings import Environment
from ppl.ir.nodes import ONE, ZERO, Const, Expr, Ref, add, constant_and_factors, mul, terms_of
from ppl.render.derivation.document import Sentence, Sign, listing
from ppl.render.derivation.notation import Letters
from ppl.render.names import Symbol, symbol

Symbols: TypeAlias = bool | Mapping[str, str | Sequence[str]]
"""Whether the priors' numbers print as symbols. A mapping says that they do, and chooses some of the letters."""


@dataclass(frozen=True)
class Subject:
    """An analysis as it is printed."""

    analysis: Analysis
    data: Environment | None = None
    """All of the data, if it is at hand. It tells which coincidences of indices occur."""
    numbers: Mapping[str, Expr] = field(default_factory=dict)
    """The value of each known variable that stands for a number in a prior."""
    notes: tuple[Sentence, ...] = ()
    """What the reader must be told in place of the guards."""
    zeros: tuple[Expr, ...] = ()
    """Known arrays that are 0 wherever no guard is needed."""
    chosen: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    """The author's mapping of symbols."""

    def letters(self, parameters: Sequence[Expr]) -> Letters:
        """The author's symbols, checked and sorted into those of plates, of variables, and of these parameters of q."""
        graph = self.analysis.graph
        signs = [sign for sign in parameters if isinstance(sign, Sign)]
        factors = {f"q({name})": [s for s in signs if name in s.owners] for name in self.analysis.joint.unknowns}
        indices, variables, of_q = {}, {}, dict[tuple[str, tuple[str, ...]], Symbol]()
        for key, names in self.chosen.items():
            symbols = list(map(_symbol, names if isinstance(names, list | tuple) else [names]))
            if key not in (known := [*graph.plates, *graph.variables, *factors]):
                raise Error(f"`symbols=` has {key!r}, which is nothing in this derivation. {suggestion(key, known)}")
            if not 0 < len(symbols) <= (most := len(factors[key]) if key in factors else 1):
                raise Error(f"`symbols=` gives {len(symbols)} symbols for {key!r}, which takes at most {most}.")
            if key in graph.plates:
                indices[key] = symbols[0]
            elif key in graph.variables:
                variables[key] = symbols[0]
            else:
                of_q |= {(sign.letter, sign.owners): each for sign, each in zip(factors[key], symbols, strict=False)}
        given = [*indices.values(), *variables.values(), *of_q.values()]
        uses = Counter([*given, *(symbol(name) for name in graph.variables if name not in variables)])
        if twice := [each.text() for each in dict.fromkeys(given) if uses[each] > 1]:
            raise Error(f"With `symbols=`, {listed(twice)} would stand for two things. Give each its own symbol.")
        return Letters(variables, indices, of_q)


def restated(
    analysis: Analysis, analyse: Callable[[Graph], Analysis], data: Environment | None, symbols: Symbols
) -> Subject:
    """The subject of an analysis's derivation. `analyse` does for a copy of the model what was done for the model."""
    if not isinstance(symbols, bool | Mapping):
        raise Error(f"`symbols=` takes True, False or a mapping from names to symbols, but got {symbols!r}.")
    chosen, graph = symbols if isinstance(symbols, Mapping) else {}, analysis.graph
    guards = {v.name: guard for v in graph.variables.values() if (guard := _guard(v, graph)) is not None}

    def subject(priors: list[str]) -> Subject | None:
        """The subject in which these variables' priors have symbols, unless that would change the blocks."""
        copy, numbers = _copy(graph, priors, guards, chosen)
        with suppress(Error):
            again = analyse(copy) if numbers or guards else analysis
            if _outline(again) == _outline(analysis):
                note = (
                    "An entry of ",
                    *listing(map(Ref, guards)),
                    " whose concentration is 0 stays 0, and is left out.",
                )
                return Subject(again, data, numbers, (note,) * bool(guards), tuple(guards.values()), chosen)
        return None

    priors = [variable.name for variable in graph.of_kind("latent")] if symbols is not False else []
    if not (found := subject(priors)):
        found = subject([name for name in priors if subject([name])])
    return found or Subject(analysis, data, chosen=chosen)


def _outline(analysis: Analysis) -> list[object]:
    return [(block.variables, block.family, block.batch_axes) for block in analysis.blocks]


def _guard(variable: Variable, graph: Graph) -> Expr | None:
    """1 at each entry of a variable that a known 0 in its concentration holds at 0, if there may be any."""
    allowed = variable.distribution.allowed if variable.distribution else ONE
    is_known = all(graph[name].kind in ("data", "index") for name in allowed.names)
    return 1 - allowed if allowed != ONE and is_known else None


def _copy(
    graph: Graph, priors: Sequence[str], guards: Mapping[str, Expr], chosen: Mapping[str, object]
) -> tuple[Graph, dict[str, Expr]]:
    """A model with no guards, and with a known variable for each number in these priors or chosen by name."""
    copy, numbers = Graph(graph.name, dict(graph.plates)), dict[str, Expr]()
    shared: dict[object, str] = {}

    def symbolic(distribution: Distribution, prefix: str, is_prior: bool) -> Distribution:
        def known(key: str, value: Expr) -> Expr:
            name = next(each for each in _numbered(prefix + key) if each not in graph.variables.keys() | numbers)
            if name not in chosen and (not is_prior or value == ZERO):
                return value
            axes = tuple(sorted(value.axes))
            # Priors that are alike have the same symbols, as a paper gives all of its vague Gammas one a₀ and one b₀.
            name = name if name in chosen else shared.setdefault((type(distribution), key, value), name)
            numbers[name], copy.variables[name] = value, Variable(name, "data", (), axes, anonymous=True)
            return Ref(name, axes)

        # A multiple that two arguments share, such as the ν / 2 of a Student-t's weights, is part of the model's form.
        uses = Counter(distribution.arguments.values())
        arguments = {
            key: argument if argument.names and uses[argument] > 1 else _with_symbols(key, argument, known)
            for key, argument in distribution.arguments.items()
        }
        return replace(distribution, arguments=arguments)

    for name, variable in graph.variables.items():
        first, later = (
            each and symbolic(each, prefix, name in priors)
            for each, prefix in ((variable.first, f"{name}.first."), (variable.distribution, f"{name}."))
        )
        later = replace(later, allowed=ONE) if later and name in guards else later
        copy.variables[name] = replace(variable, first=first, distribution=later)
    return copy, numbers


def _with_symbols(key: str, argument: Expr, known: Callable[[str, Expr], Expr]) -> Expr:
    """An argument that reads no variable as one symbol. In any other, each term's coefficient is one."""
    if not argument.names:
        return known(key, argument)
    terms = []
    for number, factors in (constant_and_factors([term]) for term in terms_of(argument)):
        size = Const(abs(number)) if abs(number) == 1 and factors else known(key, Const(abs(number)))
        terms.append(mul(1 if number > 0 else -1, size, *factors))
    return add(*terms)


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}.{number}" for number in range(2, 1 << 30))


def _symbol(name: object) -> Symbol:
    r"""An author's symbol, spelled as a variable's name is. The LaTeX for one, such as \alpha_{0}, is taken too."""
    if not isinstance(name, str) or not name:
        raise Error(f"`symbols=` takes names such as 'k', 'alpha' or 'a_0', but got {name!r}.")
    plain = re.fullmatch(r"\\?([A-Za-z]+)(?:_\{?\\?(\w+)\}?)?", name)
    return symbol("_".join(filter(None, plain.groups())) if plain else name)
