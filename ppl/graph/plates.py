"""The `Plate` that users declare and open."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from numbers import Integral
from typing import Self

from ppl.errors import ModelError
from ppl.graph import scope
from ppl.graph.expression import Expression
from ppl.graph.limits import MOST_MEMBERS
from ppl.graph.model import PlateInfo
from ppl.graph.names import NamedPlate, checked_name, plain_label, plate_of
from ppl.ir.nodes import ONE, Axis, Size, SumWithin


class Plate(NamedPlate):
    """A set of members over which variables repeat. Open it with `with`.

    Args:
        name: Its name, which is separate from the names of variables.
        size: A number of members, or their labels. Left out, it comes from the data.
        within: Makes the plate ragged: each member of that plate has rows of its own.
        like: Makes the plate a second axis over the members of that one.
    """

    def __init__(
        self,
        name: str,
        size: int | Iterable[Hashable] | None = None,
        *,
        within: Plate | None = None,
        like: Plate | None = None,
    ) -> None:
        self.graph = scope.current("A plate").graph
        self.name = checked_name(name, "plate")
        if sum(option is not None for option in (size, within, like)) > 1:
            raise ModelError(f"Plate {name!r} takes only one of a size, `within=` and `like=`.")
        if like is not None:
            model = plate_of(self.graph, like, f"`like=` of plate {name!r}")
            if model.within:
                raise ModelError(f"Plate {name!r} cannot be like {model.name!r}, which is ragged.")
            info = PlateInfo(name, model.size, model.labels, like=model.members)
        elif within is not None:
            info = PlateInfo(name, within=plate_of(self.graph, within, f"`within=` of plate {name!r}").name)
        else:
            info = _sized(name, size)
        if self.graph.plates.setdefault(name, info) != info:
            raise ModelError(f"The model already has a different plate named {name!r}. Reuse it, or rename this one.")

    @property
    def size(self) -> Expression:
        """The number of members, as an expression. A ragged plate has one for each member of its parent."""
        parent = self.graph.plates[self.name].within
        if parent is None:
            return Expression(self.graph, Size(self.name), ())
        return Expression(self.graph, SumWithin((Axis(self.name),), ONE, (Axis(parent),)), (Axis(parent),))

    def __enter__(self) -> Self:
        outer = scope.current(f"Plate {self.name!r}")
        plate_of(outer.graph, self, "`with`")
        if self.name in outer.plates:
            raise ModelError(f"Plate {self.name!r} is already open. For a second axis, use Plate(name, like=...).")
        inner = scope.Scope(outer.graph, (*outer.opened, self.name))
        parents = Counter(self.graph.plates[plate].within for plate in inner.plates)
        if crossed := [parent for parent, children in parents.items() if parent and children > 1]:
            raise ModelError(f"Plate {self.name!r} cannot cross another plate that is ragged within {crossed[0]!r}.")
        scope.enter(inner)
        return self

    def __exit__(self, *exception: object) -> None:
        scope.leave()

    def __repr__(self) -> str:
        return f"Plate({self.name!r})"


def _sized(name: str, size: object) -> PlateInfo:
    if size is None:
        return PlateInfo(name)
    if isinstance(size, Integral) and not isinstance(size, bool) and int(size) > 0:
        if int(size) > MOST_MEMBERS:
            raise ModelError(
                f"Plate {name!r} has size {int(size):,}, and a plate is declared with at most {MOST_MEMBERS:,}."
            )
        return PlateInfo(name, int(size))
    if isinstance(size, Iterable) and not isinstance(size, str | bytes | set | frozenset):
        labels = tuple(map(plain_label, size))
        if labels and all(isinstance(label, Hashable) for label in labels):
            # Python takes the two 1:30s of a clock change for the same time.
            counts = Counter((label, getattr(label, "fold", 0)) for label in labels)
            if repeated := [label for (label, _), count in counts.items() if count > 1]:
                raise ModelError(f"Plate {name!r} has the label {repeated[0]!r} more than once.")
            return PlateInfo(name, len(labels), labels)
    raise ModelError(f"The size of plate {name!r} must be a positive integer or a list of labels, but got {size!r}.")
