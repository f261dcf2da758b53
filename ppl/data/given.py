"""Everything that was given for a model, read but not yet aligned."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from ppl.data.cells import Cells, Span
from ppl.data.keys import from_tuples
from ppl.data.labels import Array
from ppl.data.nonzeros import Nonzeros
from ppl.distributions.constraints import REAL, SIMPLEX, Constraint
from ppl.errors import DataError, listed
from ppl.graph.model import Graph, Variable


def plates_of(variable: Variable) -> tuple[str, ...]:
    return tuple(axis.plate for axis in variable.axes)


def support_of(variable: Variable) -> Constraint:
    """The values that a variable may be given."""
    if variable.distribution is None:
        return SIMPLEX if variable.is_simplex else REAL
    return variable.distribution.observable if variable.kind == "observed" else variable.distribution.support


@dataclass
class Given:
    """The values, parents and weights that the user gave, each with its own labels."""

    graph: Graph
    ignored: Collection[str] = ()
    """Variables of which only the shape counts."""
    columns: Mapping[str, Array] = field(default_factory=dict)
    """The labels that a fit knows for each plate, by which a table's columns and rows are found."""
    replaceable: Collection[str] = ()
    """Variables whose declared value gives way to a table's column."""
    values: dict[str, Cells] = field(default_factory=dict)
    parents: list[tuple[str, str, Cells]] = field(default_factory=list)
    """A ragged plate, the title of the data that gave its rows' parents, and those."""
    counts: dict[str, Array] = field(default_factory=dict)
    """The count of each row of a ragged plate whose rows are the cells of a count matrix."""
    weights: dict[str, Cells] = field(default_factory=dict)
    """How many times the members of a plate count."""
    spans: list[tuple[str, str, Span]] = field(default_factory=list)
    """A plate, the title of some data, and the members that it lists."""

    def add(self, variable: Variable, cells: Cells) -> None:
        title, plates = repr(variable.name), plates_of(variable)
        fits_any_shape = cells.array.ndim == 0 and (variable.kind != "observed" or variable.name in self.ignored)
        if cells.array.ndim != len(plates) and not fits_any_shape:
            expected = f"one axis for each of the plates {listed(plates)}" if plates else "a single value"
            raise DataError(f"{title} needs {expected}, but its data has shape {cells.array.shape}.")
        for plate, span in zip(plates, cells.spans, strict=False):
            self.add_span(plate, title, span)
        if variable.name in self.ignored:
            return
        if variable.ranges_over:
            cells = cells.coded()
            assert cells.levels
            cells = replace(cells, levels=from_tuples(cells.levels, self.graph.lineage(variable.ranges_over)))
            assert cells.levels
            self.add_span(variable.ranges_over, title, cells.levels)
        self.values[variable.name] = cells

    def add_span(self, plate: str, title: str, span: Span) -> None:
        """Note the members that some data lists, and the parents by which it knows them."""
        self.spans.append((plate, title, span))
        if span.within and span.within.levels:
            self.add_span(self.graph.lineage(plate)[-2], title, span.within.levels)

    def add_parents(self, parents: Mapping[str, Cells], title: str) -> None:
        """Note the parent of each row of some ragged plates."""
        for plate, cells in parents.items():
            assert cells.levels
            self.parents.append((plate, title, cells))
            self.spans.append((plate, title, cells.spans[0]))
            self.add_span(self.graph.lineage(plate)[-2], title, cells.levels)

    def has_any(self, variable: Variable) -> bool:
        """Whether a variable was given anything but gaps."""
        cells = self.values.get(variable.name)
        return cells is not None and (isinstance(cells.array, Nonzeros) or not cells.gaps().all())

    def knows_order(self, plate: str) -> bool:
        """Whether a plate's declaration or an earlier fit has put its members in order."""
        return bool(self.graph.plates[plate].size) or plate in self.columns

    def spans_on(self, plate: str) -> Iterator[tuple[str, Span]]:
        """The titles and spans of the data on a plate, or on one like it."""
        return ((title, span) for name, title, span in self.spans if self.graph.plates[name].members == plate)
