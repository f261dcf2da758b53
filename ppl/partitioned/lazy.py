"""Results that have an entry for each row, as Dask collections. Each partition works out its own when asked."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn
from uuid import uuid4

import dask.array
import dask.dataframe
import numpy as np
from dask.delayed import delayed
from dask.highlevelgraph import HighLevelGraph

from ppl.errors import DataError
from ppl.factors.base import Array
from ppl.partitioned.parts import Rows
from ppl.partitioned.scheduler import Bag, each
from ppl.results.posteriors.posterior import ROWS_SHOWN, Posterior

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Scattered:
    """An object for each partition, which exists only inside the task that reads it."""

    rows: Rows
    make: Callable[..., Any]
    arguments: tuple[Any, ...]

    def then(self, step: Callable[[Any], Any]) -> Scattered:
        return replace(self, make=partial(_composed, step, self.make))

    @property
    def bag(self) -> Bag:
        return each(_called, self.make, *self.arguments)

    def first(self) -> Any:
        """That of the first partition that is not empty."""
        number = next(number for number, sizes in enumerate(self.rows.sizes) if sizes)
        (item,) = self.rows.scheduler.compute(self.bag.to_delayed()[number])
        return item

    def array(self, plate: str, axis: int) -> Any:
        """Of arrays that have this plate on this axis."""
        shape, dtype = self.then(attrgetter("shape", "dtype")).first()
        lengths, name, bag = self.rows.lengths(plate), f"ppl-{uuid4().hex}", self.bag
        if shape[axis : axis + 1] != (next(sizes[plate] for sizes in self.rows.sizes if sizes),):
            raise DataError(f"This has no entry for each member of {plate!r}, so it needs the data in memory.")
        nothing = np.empty((*shape[:axis], 0, *shape[axis + 1 :]), dtype)
        places = [(name, *(number * (at == axis) for at in range(len(shape)))) for number in range(len(lengths))]
        layer: Any = {place: (partial(_only, nothing), (bag.name, number)) for number, place in enumerate(places)}
        chunks = tuple(lengths if at == axis else (size,) for at, size in enumerate(shape))
        return dask.array.Array(HighLevelGraph.from_collections(name, layer, [bag]), name, chunks, dtype)

    def table(self) -> Any:
        """Of pandas tables."""
        nothing = self.then(lambda table: table.iloc[:0]).first()
        tables = [delayed(partial(_only, nothing))(partition) for partition in self.bag.to_delayed()]
        return dask.dataframe.from_delayed(tables, nothing, verify_meta=False)


def _called(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def _composed(step: Callable[[Any], Any], make: Callable[..., Any], *arguments: Any) -> Any:
    return step(make(*arguments))


def _only(nothing: Any, items: Iterable[Any]) -> Any:
    return next(iter(items), nothing)


class LazyPosterior(Posterior):
    """Its arrays and its table are Dask collections, with the partitions of the data."""

    def __init__(self, name: str, posteriors: Scattered) -> None:
        self.name, self._posteriors = name, posteriors
        self._dims, self._family = posteriors.then(attrgetter("dims", "family")).first()
        (self._plate,) = (plate for plate in self._dims if plate in posteriors.rows.cut.plates)

    def _array(self, read: Callable[[Posterior], Array]) -> Any:
        return self._posteriors.then(read).array(self._plate, self._dims.index(self._plate))

    @property
    def quantity(self) -> NoReturn:  # type: ignore[override]
        raise DataError(
            f"{self.name!r} lies in Dask partitions, so it gives only mean, var, sd, mode, interval, path, coords, "
            "head and to_frame. For anything else, give `predict` or `infer` some rows in memory."
        )

    @property
    def family(self) -> str:
        return str(self._family)

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(self._dims)

    @property
    def coords(self) -> dict[str, Any]:
        plate = self._plate
        others = self._posteriors.then(lambda posterior: {**posterior.coords, plate: None}).first()
        return {**others, plate: self._posteriors.then(lambda posterior: posterior.coords[plate]).array(plate, 0)}

    @cached_property
    def mean(self) -> Any:
        return self._array(attrgetter("mean"))

    @cached_property
    def var(self) -> Any:
        return self._array(attrgetter("var"))

    @cached_property
    def sd(self) -> Any:
        return self._array(attrgetter("sd"))

    @cached_property
    def mode(self) -> Any:
        return self._array(attrgetter("mode"))

    @property
    def path(self) -> Any:
        return self._array(attrgetter("path"))

    def interval(self, probability: float = 0.95) -> tuple[Any, Any]:
        ends = self._posteriors.then(lambda posterior: np.stack(posterior.interval(probability)))
        low, high = ends.array(self._plate, 1 + self._dims.index(self._plate))
        return low, high

    def to_frame(self, probability: float = 0.95) -> Any:
        return self._posteriors.then(lambda posterior: posterior.to_frame(probability)).table()

    def head(self, rows: int | None = ROWS_SHOWN, probability: float = 0.95) -> pd.DataFrame:
        """The first rows of the first partition."""
        return self._posteriors.then(lambda posterior: posterior.head(rows, probability)).first()

    def _title(self) -> str:
        rows = self._posteriors.rows
        return f"{self.name} [{self._plate}: {sum(rows.lengths(self._plate)):,}], {self.family}"

    def _more(self) -> str:
        return f"\n... and the rest of {len(self._posteriors.rows.sizes):,} partitions in .to_frame()"
