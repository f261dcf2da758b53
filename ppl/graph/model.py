"""A model as plain data: plates, variables, and the dependency graph between them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from ppl.distributions import Distribution
from ppl.errors import ModelError, suggestion
from ppl.graph import dependence
from ppl.ir.cached import cached
from ppl.ir.nodes import Axis, Expr, Ref, where
from ppl.ir.rewrite import substitute, transform, walk

if TYPE_CHECKING:
    import networkx as nx

Kind = Literal["latent", "observed", "data", "index", "param", "deterministic"]


@dataclass(frozen=True)
class PlateInfo:
    """A plate as it was declared: with a size or labels, ragged `within` another, `like` another, or unsized."""

    name: str
    size: int | None = None
    labels: tuple[Hashable, ...] | None = None
    within: str | None = None
    like: str | None = None
    """The plate whose members these are; never itself a copy."""

    @property
    def members(self) -> str:
        """The plate that names this one's set of members."""
        return self.like or self.name


@dataclass(frozen=True)
class Variable:
    """A node of the model's graph: a random variable, known data, a Param or a named expression."""

    name: str
    kind: Kind
    plates: tuple[str, ...]
    """The plates open at its declaration, with the parents of ragged ones."""
    axes: tuple[Axis, ...]
    """The axes of its array: the open plates, where a ragged one stands for its parents too, then `over`."""
    distribution: Distribution | None = None
    """The distribution given its parents. In a chain, it is that of each step after the first."""
    first: Distribution | None = None
    """The distribution of a chain's first step. A chain runs along the last of its `plates`."""
    expression: Expr | None = None
    """A deterministic variable's definition."""
    ranges_over: str | None = None
    """The plate whose members are its values, for an index or a category."""
    value: Any = field(default=None, compare=False)
    """The data, or a Param's start, as given in the declaration and unchecked."""
    anonymous: bool = False
    """Whether the variable is a bare array that was passed as an argument."""
    is_simplex: bool = False
    """Whether a Param was declared to be probabilities along its last axis."""
    order: int = 1
    """How many previous values a chain's step reads, which is also how many steps `first` gives."""

    @property
    def ref(self) -> Ref:
        return Ref(self.name, self.axes)

    @property
    def batch_axes(self) -> tuple[Axis, ...]:
        """The axes of its open plates."""
        return tuple(axis for axis in self.axes if axis.copy == 0 and axis.plate in self.plates)

    @property
    def distributions(self) -> tuple[Distribution, ...]:
        return tuple(distribution for distribution in (self.first, self.distribution) if distribution)

    @property
    def reads(self) -> list[Expr]:
        """The expressions that the variable reads: its definition, or its arguments."""
        arguments = [argument for each in self.distributions for argument in each.arguments.values()]
        return [self.expression] if self.expression else arguments

    @cached
    def parents(self) -> frozenset[str]:
        """The other variables that this one reads."""
        return frozenset[str]().union(*(expr.names for expr in self.reads)) - {self.name}

    @property
    def is_opening(self) -> Expr:
        """1 at the steps of a chain that `first` gives. A first step is its own previous one."""
        return Ref(self.plates[-1], (steps_back(Axis(self.plates[-1]), self.order - 1),), "first")

    def log_density(self) -> Expr:
        """The log density of one entry given its parents, log p(x | parents)."""
        assert self.distribution is not None
        density = self.distribution.log_density(self.ref)
        if self.first is None:
            return density
        return where(self.is_opening, self.first.log_density(self.ref), density)


def steps_back(row: Expr, count: int, plate: str = "") -> Expr:
    """The subscript of the row so many steps before another. The plate may be left out if the row is an axis."""
    plate = row.plate if isinstance(row, Axis) else plate
    for _ in range(count):
        row = Ref(plate, (row,), "previous")
    return row


def lag_of(row: Expr) -> tuple[Expr, int]:
    """The row that a subscript counts back from, and by how many steps."""
    count = 0
    while isinstance(row, Ref) and row.role == "previous":
        row, count = row.at[0], count + 1
    return row, count


@dataclass
class Graph:
    """Plates and variables by name. Variables are in the order declared, so parents come first."""

    name: str
    plates: dict[str, PlateInfo] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    _definitions: dict[Expr, Expr] = field(default_factory=dict, init=False, repr=False, compare=False)
    """What each deterministic variable's expression is when inlined."""

    def __getitem__(self, name: str) -> Variable:
        if not isinstance(name, str):
            raise ModelError(f"A variable is asked for by its name, such as 'y', and not by a {type(name).__name__}.")
        if name not in self.variables:
            named = [variable.name for variable in self.variables.values() if not variable.anonymous]
            raise ModelError(f"Model {self.name!r} has no variable {name!r}. {suggestion(name, named)}")
        return self.variables[name]

    def read_by(self, node: Expr) -> Variable | None:
        """The variable that a node is an entry of, if it is one."""
        return self.variables.get(node.name) if isinstance(node, Ref) and node.role == "value" else None

    def of_kind(self, *kinds: Kind) -> list[Variable]:
        return [variable for variable in self.variables.values() if variable.kind in kinds]

    @property
    def parents(self) -> dependence.Parents:
        """The parents of each variable."""
        return {name: variable.parents for name, variable in self.variables.items()}

    def ancestry(self, names: Iterable[str]) -> set[str]:
        """Some variables together with all that they depend on."""
        return dependence.ancestry(self.parents, set(names))

    def lineage(self, plate: str) -> tuple[str, ...]:
        """A plate's ragged ancestors, outermost first, and then itself."""
        parent = self.plates[plate].within
        return (*self.lineage(parent), plate) if parent else (plate,)

    def ancestors_of_rows(self, axes: Iterable[Axis]) -> dict[Axis, Expr]:
        """The subscript that finds each ragged ancestor of these axes from the row."""
        found: dict[Axis, Expr] = {}
        for axis in sorted(axes, key=lambda axis: len(self.lineage(axis.plate))):
            subscript: Expr = axis
            for plate in reversed(self.lineage(axis.plate)[1:]):
                subscript = Ref(plate, (subscript,), "parent")
                found[Axis(self.lineage(plate)[-2])] = subscript
        return found

    def inline(self, expr: Expr) -> Expr:
        """Replace deterministic variables by their definitions."""

        def definition(node: Expr) -> Expr:
            variable = self.read_by(node)
            if variable is None or variable.expression is None:
                return node
            inlined = self._definition(variable.expression)
            return substitute(inlined, dict(zip(variable.axes, node.children, strict=True)))

        return transform(expr, definition) if any(map(self._is_defined, expr.names)) else expr

    def _is_defined(self, name: str) -> bool:
        return name in self.variables and self.variables[name].expression is not None

    def _definition(self, expression: Expr) -> Expr:
        """The inlined definition. All are inlined in the order declared, which avoids deep recursion."""
        for variable in () if expression in self._definitions else self.variables.values():
            if variable.expression is not None and variable.expression not in self._definitions:
                self._definitions[variable.expression] = self.inline(variable.expression)
        return self._definitions[expression]

    def extent(self, expr: Expr) -> tuple[int, int]:
        """Upper bounds on the depth and the size of the inlined expression, which may be too large to build."""
        reads = (self.read_by(node) for node in walk(expr)) if any(map(self._is_defined, expr.names)) else ()
        parts = [self._definition(read.expression).extent for read in reads if read and read.expression]
        depth, size = expr.extent
        return depth + max((own - 1 for own, _ in parts), default=0), size + sum(own for _, own in parts)

    def to_networkx(self) -> nx.DiGraph[str]:
        """The graph with an edge from each variable to those that read it. A chain's step is no edge, so no cycle."""
        import networkx as nx

        graph: nx.DiGraph[str] = nx.DiGraph(name=self.name)
        for variable in self.variables.values():
            if not variable.anonymous:
                family = type(variable.distribution).__name__ if variable.distribution else None
                parents = list(filter(variable.parents.__contains__, graph))
                graph.add_node(variable.name, kind=variable.kind, plates=variable.plates, distribution=family)
                graph.add_edges_from((parent, variable.name) for parent in parents)
        return graph
