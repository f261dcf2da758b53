"""The calls on a fit that are given Dask data, and their results. Each partition answers for its own rows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Any, NoReturn, cast

import numpy as np

from ppl.conjugacy.batches import reads_across
from ppl.data.given import plates_of
from ppl.data.labels import as_array
from ppl.distributed.datasets import CutPlate, PartitionedRows
from ppl.distributed.inputs import PartitionedInput, PartitionInput, undeclared, with_partitioned_input
from ppl.distributed.new_rows import NewRows, new_rows
from ppl.distributed.per_partition import PerPartition
from ppl.distributed.results import LazyPosterior, lazy_array
from ppl.distributed.scheduler import Scheduler
from ppl.errors import DataError, ModelError
from ppl.graph.expression import Expression
from ppl.ir.nodes import Axis, Expr
from ppl.numerics.arrays import Array
from ppl.posterior.joint.censoring import with_true_values
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.marginals.posterior import Posterior
from ppl.posterior.marginals.quantity import Quantity

Plates = str | Collection[str] | None


class PartitionedReads:
    """Reads the variables on the rows from a fit in each partition, and the others from a fit on the driver."""

    _shared: Any
    _fits: PerPartition
    _rows: PartitionedRows

    def __getitem__(self, key: str | Expression) -> Posterior:
        whole, cut = self._shared[key], self._rows.cut
        name, expr, axes = whole.name, whole.quantity.expr, whole.quantity.axes
        require_apart(name, expr, cut)
        if not any(axis.plate in cut.plates for axis in axes):
            return cast(Posterior, whole)
        return LazyPosterior(name, self._fits.then(_posterior, name, expr, axes), self._rows)

    @property
    def coords(self) -> dict[str, Any]:
        rows, labels = self._rows, self._shared.posterior.dataset.labels

        def lazily(plate: str) -> Any:
            return lazy_array(self._fits.then(lambda fit: as_array(fit.posterior.dataset.labels[plate])), rows, plate)

        return {
            plate: lazily(plate) if plate in rows.cut.plates else np.array(as_array(labels[plate])) for plate in labels
        }


class PartitionedInference(PartitionedReads):
    """What `infer` gives for Dask data: the posteriors of the new rows, with their `elbo`, and whether `converged`."""

    def __init__(self, earlier: Any, fits: PerPartition, rows: PartitionedRows) -> None:
        bounds, settled = zip(*fits.then(attrgetter("elbo", "converged")).collected(), strict=True)
        self.elbo, self.converged = sum(bounds), all(settled)
        self._shared = earlier._shared if isinstance(earlier, PartitionedReads) else earlier
        self._fits, self._rows = fits, rows

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise DataError(
            "What `infer` gives for Dask data holds only the bound and the posteriors of its rows. For anything else, "
            "use the fit that it came from, or give `infer` rows in memory."
        )

    def __repr__(self) -> str:
        return f"<New rows in {self._rows.count} partitions: bound {self.elbo:,.3f}>"


def predict(fit: Any, name: str, data: Any, new: Plates, ahead: int) -> Posterior:
    graph, variable = fit.posterior.graph, fit.posterior.graph[name]
    if ahead:
        raise ModelError("A forecast takes its data in memory. Call its .compute() first.")
    found, fits = _asked(fit, data, new, [name], lambda fit, rows: fit.predict(name, rows, new=new))
    found.require_no_growth(
        found.grown if found.has_observations else [*plates_of(variable), variable.ranges_over or ""]
    )
    if not found.rows.cut.divides(name):
        raise DataError(f"{name!r} does not lie on the rows of the data. Read it as fit[{name!r}].")
    require_apart(name, graph.inline(variable.ref), found.rows.cut)
    return LazyPosterior(name, fits, found.rows)


def log_predictive(fit: Any, data: Any, new: Plates) -> Array:
    found, scores = _asked(fit, data, new, [], lambda fit, rows: fit.log_predictive(rows, new=new))
    return lazy_array(scores, found.rows, found.rows.cut.plate)


def infer(fit: Any, data: Any, new: Plates) -> Any:
    found, fits = _asked(fit, data, new, [], lambda fit, rows: fit.infer(rows, new=new))
    found.require_no_growth(found.grown)
    return PartitionedInference(fit, fits, found.rows)


def _asked(
    fit: Any, data: Any, new: Plates, unread: list[str], ask: Callable[[Any, Any], Any]
) -> tuple[NewRows, PerPartition]:
    graph = fit.posterior.graph
    ignore = [name for name in unread if graph[name].kind == "observed"]

    def answered(inputs: PartitionedInput) -> tuple[NewRows, PerPartition]:
        sent = inputs.each.where.constant(fit)
        found = new_rows(graph, inputs, sent.then(attrgetter("posterior.dataset")), new, ignore)
        return found, found.rows.partitions.then(_answer, ask, sent, starts_of(found.rows))

    return with_partitioned_input(answered, undeclared(graph), data, None, Scheduler.current())


def _answer(partition: PartitionInput, ask: Callable[[Any, Any], Any], fit: Any, starts: list[dict[str, int]]) -> Any:
    with partition.named_in_errors():
        answer = ask(fit, partition.data)
    if hasattr(answer, "solution"):
        return type(answer)(answer.solution, renumbered(answer.posterior, starts[partition.number]))
    if isinstance(answer, Posterior):
        answer.quantity = replace(
            answer.quantity, posterior=renumbered(answer.quantity.posterior, starts[partition.number])
        )
    return answer


def starts_of(rows: PartitionedRows) -> list[dict[str, int]]:
    """Where each partition's members begin, on the plates that go by position."""
    used = rows.sizes[min(rows.sizes)]
    runs = {p: rows.runs(p) for p in rows.cut.plates if p in used and not (rows.is_keyed and p == rows.cut.plate)}
    return [{plate: each[number].start for plate, each in runs.items()} for number in range(rows.count)]


def renumbered(posterior: JointPosterior, starts: Mapping[str, int]) -> JointPosterior:
    """A partition's posterior in which members with no label go by their position in the whole data."""
    labels = dict(posterior.dataset.labels)
    labels |= {p: start + as_array(labels[p]) for p, start in starts.items() if isinstance(labels[p], range)}
    return replace(posterior, dataset=replace(posterior.dataset, labels=labels))


def _posterior(fit: Any, name: str, expr: Expr, axes: tuple[Axis, ...]) -> Posterior:
    return Posterior(name, Quantity(with_true_values(fit.posterior, expr.names), expr, axes))


def require_apart(name: str, expr: Expr, cut: CutPlate) -> None:
    if reads_across(expr, cut.plate, cut.plates):
        raise DataError(
            f"{name!r} reads several members of plate {cut.plate!r} at once, but they lie in Dask partitions."
        )
