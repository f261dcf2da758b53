"""Finding each variable's value in what the user passed, whatever its form."""

from collections.abc import Collection, Mapping
from math import prod
from typing import Any, cast

from narwhals import dependencies
from scipy import sparse

from ppl.data import ragged
from ppl.data.cells import Cells, Span
from ppl.data.given import Given, plates_of
from ppl.data.labels import Array
from ppl.data.nonzeros import Nonzeros, is_count_matrix
from ppl.data.reading import Table, is_lazy, is_table, read
from ppl.data.tables import take_columns, take_table
from ppl.data.values import require_room
from ppl.errors import DataError, suggestion
from ppl.graph.model import Graph, Variable


def gather(given: Given, data: Any, declared: Collection[str]) -> None:
    """Read `data`, and the declared values of the variables named that a mapping does not replace."""
    variables = given.graph.of_kind("observed", "data", "index")
    _require_in_memory(data, "The data")
    if is_table(data):
        take_columns(given, Table(data, "The table"), [variable for variable in variables if _is_open(given, variable)])
        data = {}
    elif not isinstance(data, Mapping):
        example = next((variable.name for variable in given.graph.of_kind("observed")), "y")
        raise DataError(
            f"The data must be a mapping such as {{{example!r}: values}}, or one pandas, Polars or Arrow table "
            f"in memory, or a Dask one, but got a {type(data).__name__}."
        )
    check_keys(given.graph, data)
    for variable in variables:
        if data.get(variable.name) is not None:
            take(given, variable, data[variable.name])
        elif variable.name in declared and variable.name not in given.values:
            take(given, variable, variable.value)
    _take_parent_columns(given, data)


def _require_in_memory(value: object, title: str) -> None:
    if is_lazy(value):
        raise DataError(
            f"{title} is a Dask collection, which only the data of `fit`, `derive`, `predict`, `infer` and "
            "`log_predictive` may be. Call its .compute() first."
        )


def _is_open(given: Given, variable: Variable) -> bool:
    """Whether a table may give it. A declared value wins, unless it is for the rows that the table replaces."""
    return variable.value is None or variable.name in given.replaceable


def check_keys(graph: Graph, data: Mapping[Any, Any]) -> None:
    takers = [variable.name for variable in graph.of_kind("observed", "data", "index") if not variable.anonymous]
    parents = {plate.within for plate in graph.plates.values() if plate.within}
    for key in data:
        if key in takers or key in parents:
            continue
        if key in graph.variables:
            raise DataError(
                f"The data has {key!r}, which the model does not observe. Declare it with `observed=True` or as "
                "ppl.Data; or, to start from this value, pass it in `init=`."
            )
        raise DataError(f"The data has {key!r}, which is no variable of the model. {suggestion(key, takers)}")


def take(given: Given, variable: Variable, value: Any) -> None:
    title, plates = repr(variable.name), plates_of(variable)
    lineage = given.graph.lineage(plates[0]) if plates else ()
    _require_in_memory(value, title)
    if dependencies.is_pandas_series(value) and _is_long(value.index.names, plates, lineage):
        value = value.to_frame(variable.name)
    if sparse.issparse(value):
        _take_sparse(given, variable, value, lineage)
        return
    nested = len(lineage) > 1 and not is_table(value) and ragged.depth(value) > len(plates)
    if len(lineage) > 1 and len(plates) == 1 and variable.ranges_over and _is_dense_matrix(value):
        raise DataError(
            f"{title} got a dense matrix, which could hold counts or sequences. For counts, give "
            "scipy.sparse.csr_array(matrix); for sequences, give matrix.tolist()."
        )
    if nested:
        cells, parents = ragged.from_lists(value, lineage, title)
        given.add_parents(parents, title)
        given.add(variable, cells)
    elif is_table(value):
        take_table(given, Table(value, f"The table given for {title}"), variable)
    else:
        given.add(variable, read(value, title))


def _is_long(levels: Collection[Any], plates: tuple[str, ...], lineage: tuple[str, ...]) -> bool:
    """Whether the index of a series holds the keys of a long table."""
    keys = plates if len(plates) > 1 else lineage[:-1]
    return bool(keys) and set(keys) <= set(levels)


def _is_dense_matrix(value: Any) -> bool:
    return not is_table(value) and getattr(value, "ndim", 0) == 2


def _take_sparse(given: Given, variable: Variable, matrix: Any, lineage: tuple[str, ...]) -> None:
    title, graph = repr(variable.name), given.graph
    if len(lineage) > 1:
        plate = lineage[-1]
        if variable.kind != "observed" or not variable.ranges_over or len(variable.axes) > 1:
            raise DataError(
                f"{title} lies on the ragged plate {plate!r}, where only an observed Categorical takes a sparse "
                "count matrix. Give a list of lists or a long table."
            )
        for other in graph.variables.values():
            if other.first and other.plates[-1] == plate:
                raise DataError(
                    f"{title} got a count matrix, which has no order, but the chain {other.name!r} runs along "
                    f"{plate!r}. Give a list of lists or a long table."
                )
        cells, parents, given.counts[plate] = ragged.from_counts(matrix, title)
        given.add_parents({plate: parents}, title)
        given.add(variable, cells)
    elif variable.distribution and not variable.distribution.support.discrete:
        raise DataError(
            f"{title} is continuous, so a sparse matrix is ambiguous. If unstored cells are missing, give a long table "
            "with a column for each plate and one for the value. If they are zero, give matrix.toarray()."
        )
    elif is_count_matrix(variable) and matrix.ndim == 2 and matrix.dtype.kind in "biuf":
        given.add(variable, Cells(cast(Array, Nonzeros.of(matrix)), tuple(map(Span, matrix.shape))))
    else:
        require_room(title, plates_of(variable), prod(matrix.shape))
        given.add(variable, read(matrix.astype(float).toarray(order="C"), title))


def _take_parent_columns(given: Given, data: Mapping[Any, Any]) -> None:
    """A mapping of flat columns is a long table too."""
    graph = given.graph
    nested = {plate for plate, _, _ in given.parents}
    for plate in dict.fromkeys(plate for plate, _, _ in given.spans if plate not in nested):
        lineage = graph.lineage(plate)
        if len(lineage) > 1 and all(ancestor in data for ancestor in lineage[:-1]):
            keys = [read(data[ancestor], repr(ancestor)) for ancestor in lineage[:-1]]
            if len({key.array.shape for key in keys}) > 1:
                raise DataError(f"The columns {lineage[:-1]} must have the same length, one entry for each {plate!r}.")
            given.add_parents(ragged.from_keys(keys, lineage)[0], repr(lineage[-2]))
