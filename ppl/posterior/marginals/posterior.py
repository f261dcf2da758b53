"""`Posterior`: the distribution of one variable or expression, as a user reads it."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, wraps
from html import escape
from numbers import Real
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from ppl.blocks.base.marginals import Marginal
from ppl.data.labels import as_array, for_tables
from ppl.errors import ModelError, printable, unused
from ppl.graph.limits import check_room, within_memory
from ppl.numerics.arrays import Array
from ppl.posterior.joint.draws import sample
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.marginals.accuracy import Accuracy, accuracy_of
from ppl.posterior.marginals.derived import Derived
from ppl.posterior.marginals.display import as_html, as_text
from ppl.posterior.marginals.leading import leading
from ppl.posterior.marginals.quantity import Quantity
from ppl.posterior.marginals.standard_error import standard_error

if TYPE_CHECKING:
    import pandas as pd

ROWS_SHOWN = 12


P = ParamSpec("P")
T = TypeVar("T")


def _reading(read: Callable[Concatenate[Posterior, P], T]) -> Callable[Concatenate[Posterior, P], T]:
    """Make a read that runs out of memory into a refusal that names the posterior."""

    @wraps(read)
    def guarded(self: Posterior, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        with within_memory(f"Reading {self.name!r}", "Predict the entries that you need, a few rows at a time."):
            return read(self, *arguments, **keywords)

    return guarded


class Posterior:
    """A marginal posterior or predictive distribution. Its arrays are computed when first read, and are your own."""

    def __init__(self, name: str, quantity: Quantity, marginal: Marginal | None = None) -> None:
        self.name, self.quantity = name, quantity
        self._is_derivable = marginal is None
        """Whether the marginal follows from the quantity, and so can be worked out for some of its members."""
        self._previews: dict[int, Posterior | None] = {}
        if marginal is not None:
            self._marginal = marginal

    @staticmethod
    def named(posterior: JointPosterior, name: str) -> Posterior:
        return Posterior(name, Quantity.named(posterior, name))

    @cached_property
    @_reading
    def _marginal(self) -> Marginal:
        return self.quantity.marginal()

    @cached_property
    def _derived(self) -> Derived:
        """Answers what the marginal has no formula for."""
        return self.quantity.derived()

    @property
    def family(self) -> str:
        """The family's name, such as "Gamma": "Point" for a point estimate, "Known" for data, and else "Derived"."""
        return self._marginal.family

    @property
    def accuracy(self) -> Accuracy:
        """One of "exact", "sampled", "refined", "moment matched", "linear response", "mean field" and "point"."""
        return accuracy_of(self.quantity.posterior, self.quantity.expr.names)

    @property
    def dims(self) -> tuple[str, ...]:
        """The plate of each axis of `mean`. For a category, the last is the plate that it ranges over."""
        return self.quantity.dims

    @property
    def coords(self) -> dict[str, Array]:
        """The labels along each of `dims`."""
        return {plate: np.array(as_array(self.quantity.posterior.dataset.labels[plate])) for plate in self.dims}

    @cached_property
    @_reading
    def mean(self) -> Any:
        """The posterior mean. That of a category is its probabilities."""
        return self._marginal.own_mean()[()]

    @cached_property
    def var(self) -> Any:
        return self._variance()

    @_reading
    def _variance(self) -> Any:
        """Rounding can take one of 0 just below it."""
        return np.maximum(self._marginal.var(), 0.0)

    @cached_property
    @_reading
    def sd(self) -> Any:
        return np.sqrt(self._variance())

    @cached_property
    def se(self) -> Any:
        """The standard error of a `Param` or another point estimate, with all that has a posterior integrated out."""
        return standard_error(self.quantity, self.name)[()]

    @cached_property
    @_reading
    def mode(self) -> Any:
        """The most probable value. For a category, a label."""
        return self.quantity.labelled(self._marginal.mode())

    @cached_property
    @_reading
    def cov(self) -> Any:
        """The covariance along the last axis. For a single number, its variance."""
        if not self.dims:
            return self.var
        numbers = self._entries * self.quantity.posterior.size(self.dims[-1])
        check_room(f"The covariance of {self.name!r}", numbers, "Read `.sd`, or the covariance of fewer entries.")
        exact = self._marginal.cov()
        return _own(self._derived.cov() if exact is None else exact)

    @cached_property
    @_reading
    def params(self) -> dict[str, Any]:
        """The parameters of the `family`, by the names that its declaration takes."""
        return {name: _own(value) for name, value in self._marginal.params.items()}

    def interval(self, probability: float = 0.95) -> tuple[Any, Any]:
        """The low and high ends of the central interval that holds each entry with this probability."""
        if not isinstance(probability, Real) or not 0 < float(probability) < 1:
            raise ModelError(f"An interval takes a probability between 0 and 1, such as 0.95, but got {probability!r}.")
        return self._quantile((1 - probability) / 2), self._quantile((1 + probability) / 2)

    @_reading
    def _quantile(self, probability: float) -> Any:
        exact = self._marginal.quantile(probability)
        return _own(self._derived.quantile(probability) if exact is None else exact)

    @_reading
    def sample(self, n: int = 1000, seed: int = 0) -> Array:
        """Draws of all entries jointly, draws first. Those of a category are labels."""
        (draws,) = sample(self.quantity.posterior, [(self.quantity.expr, self.quantity.axes)], n, seed)
        return np.asarray(self.quantity.labelled(draws))

    def to_frame(self, probability: float = 0.95) -> pd.DataFrame:
        """A row for each entry: a column for each plate, and then mean, sd, and the interval's low and high."""
        return self.head(None, probability)

    def _preview(self, rows: int = ROWS_SHOWN) -> Posterior:
        """A posterior that has the same first rows, and as few others as can be left out."""
        if rows not in self._previews:
            few = leading(self.quantity, rows) if self._is_derivable else None
            self._previews[rows] = None if few is None else Posterior(self.name, few, few.marginal())
        return self._previews[rows] or self

    @property
    def _entries(self) -> int:
        return math.prod(map(self.quantity.posterior.size, self.dims))

    @_reading
    def head(self, rows: int | None = ROWS_SHOWN, probability: float = 0.95) -> pd.DataFrame:
        """The first rows of `to_frame`."""
        import pandas as pd

        if rows is not None and (preview := self._preview(rows)) is not self:
            return preview.head(rows, probability)
        # The columns are made, and then copied into the table.
        numbers = 2 * (len(self.dims) + 4) * min(self._entries, math.inf if rows is None else rows)
        check_room(f"A table of {self.name!r}", numbers, "Read `.mean` and `.sd` as arrays, or `.head()`.")
        dataset, graph = self.quantity.posterior.dataset, self.quantity.posterior.graph
        low, high = self.interval(probability)
        values = {"mean": self._marginal.mean(), "sd": np.sqrt(self._variance()), "low": low, "high": high}
        positions = np.arange(low.size if rows is None else min(rows, low.size))
        columns: dict[str, Array] = {}
        for plate, codes in zip(self.dims, np.unravel_index(positions, low.shape) if self.dims else (), strict=True):
            lineage = {plate: codes}
            for inner in reversed(graph.lineage(plate)[1:]):
                lineage = {graph.lineage(inner)[-2]: dataset.parents[inner][lineage[inner]], **lineage}
            for name, members in lineage.items():
                columns[unused(name, [*columns, *values])] = for_tables(as_array(dataset.labels[name])[members])
        return pd.DataFrame(columns | {name: np.ravel(array)[positions] for name, array in values.items()})

    @property
    @_reading
    def path(self) -> Any:
        """A chain's most probable sequence."""
        return self.quantity.labelled(self.quantity.path())

    @property
    @_reading
    def filtered(self) -> Posterior:
        """A chain's marginal at each step, given the observations up to that step."""
        return _Filtered(self.name, self.quantity, self.quantity.filtered())

    def __repr__(self) -> str:
        return f"{printable(self._title())}\n{as_text(self.head())}{self._more()}"

    def _repr_html_(self) -> str:
        return f"<div><p>{escape(self._title())}</p>{as_html(self.head())}<p>{escape(self._more())}</p></div>"

    def _title(self) -> str:
        sizes = ", ".join(f"{plate}: {self.quantity.posterior.size(plate):,}" for plate in self.dims)
        return f"{self.name}{f' [{sizes}]' if sizes else ''}, {self._preview().family}"

    def _more(self) -> str:
        more = self._entries - ROWS_SHOWN
        return f"\n... and {more:,} more rows in .to_frame()" if more > 0 else ""


class _Filtered(Posterior):
    def sample(self, n: int = 1000, seed: int = 0) -> Array:
        raise ModelError(f"Filtered marginals have no joint distribution. Draw from fit[{self.name!r}] itself.")


def _own(array: Array) -> Any:
    """A copy, or a NumPy scalar."""
    return np.array(array, dtype=float)[()]
