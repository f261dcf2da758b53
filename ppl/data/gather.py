"""Finding each variable's value in what the user passed, whatever its form."""

from collections.abc import Collection, Mapping
from math import prod
from textwrap import shorten
from typing import Any, cast

import numpy as np
from narwhals import dependencies
from scipy import sparse

from ppl.data import ragged
from ppl.data.cells import Cells, Span
from ppl.data.columns import add_parent_keys, key_names, may_be_column, place_columns
from ppl.data.given import Given, plates_of
from ppl.data.keys import complete_key, from_tuples, labelled_rows
from ppl.data.labels import Array, as_labels, locate
from ppl.data.nonzeros import Nonzeros, is_count_matrix
from ppl.data.reading import Table, is_lazy, is_table, is_xarray, read
from ppl.data.tables import take_columns, take_table
from ppl.data.usage import is_parent
from ppl.data.values import require_room
from ppl.errors import DataError, suggestion
from ppl.graph.model import Graph, Variable


def gather(given: Given, data: Any, declared: Collection[str]) -> None:
    """Read `data`, and the declared values of the variables named that a mapping does not replace."""
    variables = given.graph.of_kind("observed", "data", "index")
    _require_in_memory(data, "The data")
    if is_table(data):
        table = Table(data, "The table")
        take_columns(given, table, [variable for variable in variables if _is_open(given, variable, table)])
        data = {}
    elif is_xarray(data):
        data = {v.name: data[v.name] for v in variables if v.name in getattr(data, "variables", ())}
    elif not isinstance(data, Mapping):
        example = next((variable.name for variable in given.graph.of_kind("observed")), "y")
        raise DataError(
            f"The data must be a mapping such as {{{example!r}: values}}, or one pandas, Polars or Arrow table "
            f"in memory, or a Dask one, but got a {type(data).__name__}."
        )
    check_keys(given.graph, data)
    values = {v.name: v.value for v in variables if v.name in declared and v.name not in given.values}
    values |= {name: value for name, value in data.items() if value is not None}
    keys = _key_columns(given, values)
    tabled = _take_long_columns(given, values, keys)
    for variable in variables:
        if variable.name in values and variable.name not in tabled:
            take(given, variable, values[variable.name])
    add_parent_keys(given, keys)
    for variable in variables:
        _require_tokens(given, variable)


def _require_tokens(given: Given, variable: Variable) -> None:
    """Refuse whole texts, one for each parent, where a ragged plate holds their tokens."""
    cells, plates = given.values.get(variable.name), plates_of(variable)
    if not (
        cells and cells.levels and variable.ranges_over and len(plates) == 1 and given.graph.plates[plates[0]].within
    ):
        return
    if any(np.bincount(parents.array).max(initial=0) > 1 for plate, _, parents in given.parents if plate == plates[0]):
        return
    vocabulary = given.graph.plates[variable.ranges_over].labels or given.columns.get(variable.ranges_over, ())
    unknown = cells.level_labels[locate(cells.level_labels, as_labels(vocabulary)) < 0]
    texts = [label for label in unknown.tolist() if isinstance(label, str) and len(label.split()) > 1]
    if 2 * len(texts) >= cells.levels.size > 0:
        raise DataError(
            f"{variable.name!r} takes a list of tokens for each {given.graph.lineage(plates[0])[-2]!r}, but got whole "
            f"texts, such as {shorten(texts[0], 40, placeholder=' ...')!r}.{ragged.UNTOKENISED}"
        )


def _key_columns(given: Given, data: Mapping[str, Any]) -> dict[str, Cells]:
    """The entries of a mapping that say to which member of a plate each flat row belongs."""
    graph, keys = given.graph, {}
    lying = [v for v in graph.variables.values() if v.axes and v.name in data and not is_table(data[v.name])]
    for plate in key_names(graph, data):
        if plate in graph.variables and ragged.depth(data[plate]) != 1:
            continue
        key = complete_key(read(data[plate], repr(plate)), plate)
        within = (v for v in lying if plate in graph.lineage(v.axes[0].plate)[:-1])
        depths = [ragged.depth(data[v.name]) - len(v.axes) for v in within]
        if depths and min(depths) > 0 and plate not in graph.variables:  # it labels nested lists, one each
            given.add_span(plate, repr(plate), labelled_rows(key, plate, None, key.spans[0]))
        else:
            keys[plate] = key
    return keys


def _take_long_columns(given: Given, data: Mapping[str, Any], keys: Mapping[str, Cells]) -> Collection[str]:
    """Read the entries of a mapping that go with its key columns as a long table, and give their names."""
    graph, columns = given.graph, dict[str, Cells]()
    for variable in graph.of_kind("observed", "data", "index"):
        name, value = variable.name, data.get(variable.name)
        if value is None or isinstance(value, Mapping) or not may_be_column(graph, variable, keys):
            continue
        if len(variable.axes) > 1 and {*plates_of(variable)} <= keys.keys() and ragged.depth(value) == 1:
            columns[name] = read(value, repr(name))
            continue
        take(alone := Given(graph, columns=given.columns), variable, value)
        if not alone.parents and alone.values[name].spans and not alone.values[name].spans[0].partial:
            columns[name] = alone.values[name]
    return place_columns(given, keys, columns, data.keys())


def _require_in_memory(value: object, title: str) -> None:
    if is_lazy(value):
        raise DataError(
            f"{title} is a Dask collection, which only the data of `fit`, `derive`, `predict`, `infer` and "
            "`log_predictive` may be. Call its .compute() first."
        )


def _is_open(given: Given, variable: Variable, table: Table) -> bool:
    """Whether a table may give a variable. A declared value gives way to its own column, and to new rows."""
    is_named = variable.name in table and not variable.anonymous
    return variable.value is None or is_named or variable.name in given.replaceable


def check_keys(graph: Graph, data: Mapping[Any, Any]) -> None:
    takers = [variable.name for variable in graph.of_kind("observed", "data", "index") if not variable.anonymous]
    for key in data:
        if key in takers or (key in graph.plates and key not in graph.variables) or is_parent(graph, key):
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
    if is_xarray(value) and (dims := set(getattr(value, "dims", ()))) & {*lineage, *plates}:
        value = _in_plate_order(value, (*lineage[:-1], *plates) if len(dims) > len(plates) else plates)
    if dependencies.is_pandas_dataframe(value) and _is_transposed(value, plates):
        value = value.T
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
        cells = read(value, title)
        is_keyed = isinstance(value, Mapping) and cells.spans
        given.add(variable, cells.along(from_tuples(cells.spans[0], lineage)) if is_keyed else cells)


def _in_plate_order(array: Any, plates: tuple[str, ...]) -> Any:
    """Put each xarray dimension that has a plate's name where that plate is, and leave the others in order."""
    others = iter([dim for dim in array.dims if dim not in plates])
    dims = [plate if plate in array.dims else next(others, None) for plate in plates]
    return array.transpose(*dims) if len(dims) == array.ndim and set(dims) == set(array.dims) else array


def _is_transposed(table: Any, plates: tuple[str, ...]) -> bool:
    """Whether the names of a wide table's axes put two plates the other way round, as a pivot may."""
    if len(set(plates)) != 2 or len(plates) != 2 or plates[0] in table.columns:
        return False
    rows, columns = table.index.name, table.columns.name
    return (rows == plates[1] or columns == plates[0]) and rows != plates[0] and columns != plates[1]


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
