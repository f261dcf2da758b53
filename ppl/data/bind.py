"""Binding data to a model: for a fit, for new data after one, and for a simulation."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from ppl.data import ragged
from ppl.data.assemble import assemble, frame_of
from ppl.data.cells import Cells, Span
from ppl.data.censoring import censoring_inputs
from ppl.data.checks import check_arguments
from ppl.data.dataset import Dataset
from ppl.data.gather import gather, take
from ppl.data.given import Given, plates_of, support_of
from ppl.data.keys import from_tuples
from ppl.data.labels import Array
from ppl.data.members import PlateMembers
from ppl.data.reading import Table, is_table, read
from ppl.data.renewal import Novelty, fitted_members, inheritance, members_after, new_plates, replaceable
from ppl.data.settling import settled
from ppl.data.usage import is_constant, plates_in_use
from ppl.data.values import aligned, require_whole, require_within
from ppl.distributions.constraints import COUNT, NONNEGATIVE
from ppl.errors import DataError, listed, suggestion
from ppl.graph.model import Graph, Variable


def bind(graph: Graph, data: Any, *, weights: Mapping[str, Any] | None = None) -> Dataset:
    """Bind the data of a fit. `weights` says how many times each member of a plate counts."""
    given = given_to_fit(graph, data, weights)
    dataset = bound_on(given, _members(given, {}))
    require_evidence(graph, dataset.values, [plate for plate, each in dataset.weights.items() if not each.any()])
    return dataset


def given_to_fit(graph: Graph, data: Any, weights: Mapping[str, Any] | None) -> Given:
    given = Given(graph)
    gather(given, data, _declared(graph))
    observed = graph.of_kind("observed")
    if not any(variable.name in given.values for variable in observed):
        raise _nothing_observed(observed, data)
    described = censoring_inputs(graph).items()
    unread = [name for name, variables in described if all(each.name not in given.values for each in variables)]
    _require(graph, [*given.values, *unread], data)
    for plate, value in by_plate(graph, weights, "weights").items():
        cells = given.weights[plate] = _one_axis(value, f"The weight of {plate!r}", graph.lineage(plate))
        if plate not in given.counts:
            given.spans += [(plate, "`weights`", span) for span in cells.spans]
    return given


def bound_on(given: Given, members: Mapping[str, PlateMembers]) -> Dataset:
    dataset = assemble(given, members)
    products = dict(dataset.weights)
    for plate, cells in given.weights.items():
        title = f"The weight of {plate!r}"
        array = aligned(title, cells, [plate], None, members, dataset)
        require_within(title, NONNEGATIVE, array, [plate], dataset)
        products[plate] = products[plate] * array if plate in products else array
    return _checked(given.graph, replace(dataset, weights=products))


def require_evidence(graph: Graph, valued: Collection[str], weightless: Collection[str]) -> None:
    """Refuse data in which no observed variable has a value, or a plate has no weight."""
    observed = [variable.name for variable in graph.of_kind("observed")]
    if not any(name in valued for name in observed):
        raise DataError(f"Every value of {listed(observed)} is missing.")
    for plate in weightless:
        raise DataError(f"Every weight of plate {plate!r} is 0, which leaves nothing to fit.")


def bind_new(
    graph: Graph, data: Any, fitted: Dataset, *, new: str | Collection[str] | None = None, ignore: Collection[str] = ()
) -> tuple[Dataset, dict[str, int]]:
    """Bind data that follows a fit, and say for each plate how many of its leading members are the fit's own.

    Args:
        graph: The model.
        data: The new data. None is no data, on the fit's own members.
        fitted: The data of the fit.
        new: The plates whose members are all new. By default, the outermost of the observed variables. A mapping
            gives for a plate True or False, or the labels that are new though they look like the fit's.
        ignore: Variables whose values are not read, though their shapes may give sizes.
    """
    (names, labels), given = _novelty(graph, new), given_after(graph, data, fitted, new, ignore)
    members = members_after(given, fitted, new_plates(given, () if data is None and names is None else names), labels)
    earlier = inheritance(graph, fitted, members)
    for variable in filter(is_constant, graph.variables.values()):
        grown = any(len(members[plate].labels) > members[plate].inherited for plate in plates_of(variable))
        if grown and variable.name not in given.values:
            take(given, variable, variable.value)
    dataset = assemble(given, members, earlier)
    _require(graph, dataset.values, data, " for the new members")
    reordered = (*dataset.reordered, *(plate for plate in fitted.reordered if members[plate].inherited))
    dataset = replace(dataset, weights={**earlier.weights, **dataset.weights}, reordered=reordered)
    return _checked(graph, dataset), {plate: each.inherited for plate, each in members.items()}


def given_after(
    graph: Graph, data: Any, fitted: Dataset, new: str | Collection[str] | None, ignore: Collection[str]
) -> Given:
    labelled = {plate: labels for plate, labels in fitted.labels.items() if not isinstance(labels, range)}
    columns, ignored = {**fitted.aliases, **labelled}, [ignore] if isinstance(ignore, str) else ignore
    given = Given(graph, ignored, columns, replaceable(graph, _novelty(graph, new).plates))
    gather(given, {} if data is None else data, declared=())
    return given


def _novelty(graph: Graph, new: str | Collection[str] | None) -> Novelty:
    if new is None:
        return Novelty(None, {})
    if not isinstance(new, Iterable):
        raise DataError(f"`new` takes the names of plates, such as new='row' or new=(), but got {new!r}.")
    if not isinstance(new, Mapping):
        return Novelty(list(by_plate(graph, dict.fromkeys([new] if isinstance(new, str) else new), "new")), {})
    whole = {plate: value for plate, value in by_plate(graph, new, "new").items() if isinstance(value, bool)}
    labels = {
        graph.plates[plate].members: read(value, f"`new` of {plate!r}").coded().level_labels
        for plate, value in new.items()
        if plate not in whole
    }
    return Novelty([plate for plate in whole if whole[plate]] if whole else None, labels)


def bind_known(graph: Graph, data: Any = None, sizes: Mapping[str, Any] | None = None) -> Dataset:
    """Bind as much as is known without a fit. Any variable may be left out, but every plate needs a size.

    A size is an integer; that of a ragged plate is one for all parents, or one for each.
    """
    given = Given(graph)
    gather(given, {} if data is None else data, _declared(graph))
    return _checked(graph, assemble(given, _members(given, by_plate(graph, sizes, "sizes"))))


def require_known(graph: Graph, dataset: Dataset) -> None:
    """Refuse a dataset from `bind_known` that lacks a `Data` or an `Index`."""
    _require(graph, dataset.values, None)


def bind_value(graph: Graph, name: str, value: Any, dataset: Dataset) -> Array:
    """Bind the start of a latent variable or a Param. A number fits any shape; for a matrix it scales the identity."""
    variable, title = graph[name], f"The start of {name!r}"
    if variable.kind not in ("latent", "param"):
        raise DataError(f"{name!r} takes no start: only a latent variable or a Param does.")
    plates = plates_of(variable)
    over = plates[len(variable.batch_axes) :]
    if over and not is_table(value) and ragged.depth(value) == len(over):
        variable = replace(variable, axes=variable.axes[-len(over) :])
    given = Given(graph)
    take(given, variable, value)
    cells = given.values[name]
    members = fitted_members(graph, dataset)
    for plate, _, parents in given.parents:
        codes = aligned(title, parents, [plate], graph.plates[plate].within, members, dataset)
        if not np.array_equal(codes, dataset.parents[plate]):
            raise DataError(f"{title} must have the data's rows of {plate!r}, in the data's order.")
    array = aligned(title, cells, plates_of(variable), variable.ranges_over, members, dataset)
    if cells.array.ndim == 0 and len(over) == 2 and over[0] == over[1]:
        array = array * np.eye(array.shape[-1])
    array = np.array(np.broadcast_to(array, tuple(map(dataset.size, plates))), order="C")
    require_whole(title, array, plates, dataset, "A start needs a value for every member.")
    require_within(title, support_of(variable), array, plates, dataset)
    if variable.kind == "param":  # its support follows from its use
        check_arguments(graph, replace(dataset, values={**dataset.values, name: array}), reading=name)
    return array


def _declared(graph: Graph) -> list[str]:
    return [variable.name for variable in graph.of_kind("data", "index") if variable.value is not None]


def _checked(graph: Graph, dataset: Dataset) -> Dataset:
    check_arguments(graph, dataset)
    return dataset


def _members(given: Given, sizes: Mapping[str, Any]) -> dict[str, PlateMembers]:
    graph, members = given.graph, dict[str, PlateMembers]()
    lengths = {name: _one_axis(size, f"The size of {name!r}") for name, size in sizes.items()}
    for name, size in sizes.items():
        if parent := graph.plates[name].within:
            given.spans += [(parent, "`sizes`", span) for span in lengths[name].spans]
        elif isinstance(size, Integral) and not isinstance(size, bool) and int(size) > 0:
            given.spans.append((name, "`sizes`", Span(int(size))))
        else:
            raise DataError(f"The size of {name!r} must be a positive integer, but got {size!r}.")
    for name in plates_in_use(graph):
        plate = graph.plates[name]
        if plate.within and name in sizes:
            title, frame = f"The size of {name!r}", frame_of(members)
            each = aligned(title, lengths[name], [plate.within], None, members, frame)
            require_within(title, COUNT, each, [plate.within], frame)
            given.add_parents({name: ragged.from_lengths(each.astype(np.intp), Span(len(each)))}, "`sizes`")
        members[name] = replace(members[plate.like], plate=name) if plate.like else settled(given, plate, members)
        if name in sizes and not plate.within:
            members[name].place("`sizes`", Span(sizes[name]))
    return members


def by_plate(graph: Graph, option: Mapping[str, Any] | None, name: str) -> Mapping[str, Any]:
    if not isinstance(option, Mapping | None):
        raise DataError(f"`{name}` must map the names of plates to values, but got a {type(option).__name__}.")
    for plate in option or ():
        if plate not in (used := plates_in_use(graph)):
            raise DataError(
                f"`{name}` names {plate!r}, which is no plate that the model uses. {suggestion(plate, used)}"
            )
    return option or {}


def _one_axis(value: Any, title: str, lineage: tuple[str, ...] = ()) -> Cells:
    cells = read(value, title)
    if cells.array.ndim > 1:
        raise DataError(f"{title} must be one number for each member, but has shape {cells.array.shape}.")
    return cells.along(*(from_tuples(span, lineage) for span in cells.spans))


def _require(graph: Graph, found: Collection[str], data: Any, purpose: str = "") -> None:
    for variable in graph.of_kind("data", "index"):
        if variable.name not in found:
            raise DataError(
                f"The model needs {variable.name!r}{purpose}, which the data lacks. {_hint(variable, data)}"
            )


def _nothing_observed(observed: list[Variable], data: Any) -> DataError:
    if not observed:
        return DataError("The model observes nothing. Declare a variable with `observed=True`, and give its data.")
    names = listed(variable.name for variable in observed)
    return DataError(f"The data has no observed variable; the model observes {names}. {_hint(observed[0], data)}")


def _hint(variable: Variable, data: Any) -> str:
    if not is_table(data):
        return f"Give it as {{{variable.name!r}: values}}."
    if len(variable.axes) == 2:
        return (
            f"Give it as {{{variable.name!r}: table}}, or name its columns as the labels of plate "
            f"{variable.axes[1].plate!r}."
        )
    return f"The table has no column {variable.name!r}. {suggestion(variable.name, Table(data, 'The table').names)}"
