"""The names by which users refer to variables, plates and their members."""

from typing import Any

import numpy as np

from ppl.errors import ModelError
from ppl.graph.model import Graph, PlateInfo


class NamedPlate:
    """A plate of some model, by its name. It is all that an expression needs to know of a `Plate`."""

    graph: Graph
    name: str


def checked_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not name:
        raise ModelError(f"A {what} takes its name first, as a string that is not empty, but got {name!r}.")
    if "\0" in name:  # it marks the library's own helper variables
        raise ModelError(f"The name {name!r} holds a null character, which no name may.")
    return name


def plate_of(graph: Graph, plate: object, what: str) -> PlateInfo:
    if not isinstance(plate, NamedPlate):
        raise ModelError(f"{what} must be a Plate, but got {plate!r}.")
    if plate.graph is not graph:
        raise ModelError(f"{what} is plate {plate.name!r} of another model. Declare a plate in this one.")
    return graph.plates[plate.name]


def plain_label(label: Any) -> Any:
    """A NumPy scalar as Python's own. A time stays as it is, since Python has no nanoseconds."""
    is_plain = isinstance(label, np.number | np.str_ | np.bool_) and not isinstance(label, np.timedelta64)
    return label.item() if is_plain else label
