"""`Fit` with Dask data. What is shared is read as ever, and each partition answers for its own rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Any, NoReturn

import numpy as np

from ppl.api.fit import Fit, Plates
from ppl.conjugacy.batches import reads_across
from ppl.data.given import plates_of
from ppl.data.labels import as_array
from ppl.distributed.datasets import CutPlate, PartitionData, PartitionedRows
from ppl.distributed.inputs import PartitionedInput, PartitionInput, undeclared, with_partitioned_input
from ppl.distributed.left_in_partitions import LeftInPartitions
from ppl.distributed.new_rows import NewRows, new_rows
from ppl.distributed.per_partition import PerPartition
from ppl.distributed.problem import PartitionedProblem
from ppl.distributed.results import LazyPosterior, lazy_array
from ppl.distributed.scheduler import Scheduler
from ppl.distributed.start import PartitionedSolution
from ppl.errors import DataError, ModelError
from ppl.graph.expression import Expression
from ppl.inference.problem import Factors, Outline, Solution
from ppl.ir.nodes import Axis, Expr
from ppl.numerics.arrays import Array
from ppl.posterior.joint.cache import FactorCache
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.marginals.posterior import Posterior
from ppl.posterior.marginals.quantity import Quantity


class _FitWithPartitionedRows(Fit):
    """A fit whose variables on the rows are read from a fit in each partition."""

    _shared: Fit
    _fits: PerPartition
    _rows: PartitionedRows

    def __getitem__(self, key: str | Expression) -> Posterior:
        whole, cut = Fit.__getitem__(self._shared, key), self._rows.cut
        name, expr, axes = whole.name, whole.quantity.expr, whole.quantity.axes
        _require_apart(name, expr, cut)
        if not any(axis.plate in cut.plates for axis in axes):
            return self._shared[key]
        return LazyPosterior(name, self._fits.then(_posterior, name, expr, axes), self._rows)

    def predict(self, name: str, data: Any = None, *, new: Plates = None, ahead: int = 0) -> Posterior:
        cut = self._rows.cut
        if data is not None or new is not None or ahead or not cut.divides(name):
            return super().predict(name, data, new=new, ahead=ahead)
        _require_apart(name, cut.graph.inline(cut.graph[name].ref), cut)
        return LazyPosterior(name, self._fits.then(lambda fit: fit.predict(name)), self._rows)

    @property
    def coords(self) -> dict[str, Any]:
        rows, labels = self._rows, self._shared.posterior.dataset.labels

        def lazily(plate: str) -> Any:
            return lazy_array(self._fits.then(lambda fit: as_array(fit.posterior.dataset.labels[plate])), rows, plate)

        return {
            plate: lazily(plate) if plate in rows.cut.plates else np.array(as_array(labels[plate])) for plate in labels
        }

    @property
    def factors(self) -> Factors:
        """The factors of the shared blocks."""
        divides, blocks = self._rows.cut.divides, self.solution.problem.analysis.blocks
        return {b.name: self.solution.factors[b.name] for b in blocks if not any(map(divides, b.variables))}


class PartitionedFit(_FitWithPartitionedRows):
    """A fit of Dask data. On the driver it is like a fit that was saved without its rows."""

    def __init__(self, solution: Solution) -> None:
        problem = solution.problem
        assert isinstance(problem, PartitionedProblem)
        absent: dict[str, Any] = {
            b.name: LeftInPartitions(f"the posterior of {b.name!r}") for b in problem.batching.local
        }
        own = replace(solution, problem=problem.whole, factors={**solution.factors, **absent})
        posterior = JointPosterior.of(own)
        factors = (
            replace(factor, cache=FactorCache(factor.cache.identity, absent[name]))
            if (name := factor.solvable.name) in absent
            else factor
            for factor in posterior.factors
        )
        self._shared = Fit(own, replace(posterior, factors=tuple(factors)))
        super().__init__(own, self._shared.posterior)
        self._ending, q = PartitionedSolution.of(problem, solution), problem.rows.where.together(solution.factors)
        self._fits, self._rows = problem.in_each(_fit_of_partition, q, _starts(problem.rows)), problem.rows

    @property
    def ending(self) -> Solution:
        return self._ending

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (Fit,), self.__getstate__()


class InferredFit(_FitWithPartitionedRows):
    """A fit of new rows in partitions, with the rest held as an earlier fit has it."""

    def __init__(self, earlier: Fit, fits: PerPartition, rows: PartitionedRows) -> None:
        outcomes = fits.then(attrgetter("elbo", "converged")).collected()
        bounds, settled = zip(*outcomes, strict=True)
        self.solution = replace(
            earlier.solution, history=(sum(bounds),), converged=all(settled), unscored=0, refinement=None
        )
        self.correction, self._shared, self._fits, self._rows = None, earlier, fits, rows

    @property
    def posterior(self) -> NoReturn:  # type: ignore[override]
        raise DataError(
            "What `infer` gives for Dask data holds only the bound and the posteriors of its rows. For anything else, "
            "use the fit that it came from, or give `infer` rows in memory."
        )

    def _repr_html_(self) -> None:  # type: ignore[override]
        return None


def predict(fit: Fit, name: str, data: Any, new: Plates, ahead: int) -> Posterior:
    graph, variable = fit.posterior.graph, fit.posterior.graph[name]
    if ahead:
        raise ModelError("A forecast takes its data in memory. Call its .compute() first.")
    found, fits = _asked(fit, data, new, [name], lambda fit, rows: fit.predict(name, rows, new=new))
    found.require_no_growth(
        found.grown if found.has_observations else [*plates_of(variable), variable.ranges_over or ""]
    )
    if not found.rows.cut.divides(name):
        raise DataError(f"{name!r} does not lie on the rows of the data. Read it as fit[{name!r}].")
    _require_apart(name, graph.inline(variable.ref), found.rows.cut)
    return LazyPosterior(name, fits, found.rows)


def log_predictive(fit: Fit, data: Any, new: Plates) -> Array:
    found, scores = _asked(fit, data, new, [], lambda fit, rows: fit.log_predictive(rows, new=new))
    return lazy_array(scores, found.rows, found.rows.cut.plate)


def infer(fit: Fit, data: Any, new: Plates) -> Fit:
    found, fits = _asked(fit, data, new, [], lambda fit, rows: fit.infer(rows, new=new))
    found.require_no_growth(found.grown)
    return InferredFit(fit, fits, found.rows)


def _asked(
    fit: Fit, data: Any, new: Plates, unread: list[str], ask: Callable[[Fit, Any], Any]
) -> tuple[NewRows, PerPartition]:
    graph = fit.posterior.graph
    ignore = [name for name in unread if graph[name].kind == "observed"]

    def answered(inputs: PartitionedInput) -> tuple[NewRows, PerPartition]:
        sent = inputs.each.where.constant(fit)
        found = new_rows(graph, inputs, sent.then(attrgetter("posterior.dataset")), new, ignore)
        return found, found.rows.partitions.then(_answer, ask, sent, _starts(found.rows))

    return with_partitioned_input(answered, undeclared(graph), data, None, Scheduler.current())


def _answer(partition: PartitionInput, ask: Callable[[Fit, Any], Any], fit: Fit, starts: list[dict[str, int]]) -> Any:
    with partition.named_in_errors():
        answer = ask(fit, partition.data)
    if isinstance(answer, Fit):
        return Fit(answer.solution, _renumbered(answer.posterior, starts[partition.number]))
    if isinstance(answer, Posterior):
        answer.quantity = replace(
            answer.quantity, posterior=_renumbered(answer.quantity.posterior, starts[partition.number])
        )
    return answer


def _fit_of_partition(partition: PartitionData, outline: Outline, q: Factors, starts: list[dict[str, int]]) -> Fit:
    solution = Solution(outline.on(partition.dataset, partition.counted), q, (), False)
    return Fit(solution, _renumbered(JointPosterior.of(solution), starts[partition.number]))


def _starts(rows: PartitionedRows) -> list[dict[str, int]]:
    """Where each partition's members begin, on the plates that go by position."""
    used = rows.sizes[min(rows.sizes)]
    runs = {p: rows.runs(p) for p in rows.cut.plates if p in used and not (rows.is_keyed and p == rows.cut.plate)}
    return [{plate: each[number].start for plate, each in runs.items()} for number in range(rows.count)]


def _renumbered(posterior: JointPosterior, starts: Mapping[str, int]) -> JointPosterior:
    """A partition's posterior in which members with no label go by their position in the whole data."""
    labels = dict(posterior.dataset.labels)
    labels |= {p: start + as_array(labels[p]) for p, start in starts.items() if isinstance(labels[p], range)}
    return replace(posterior, dataset=replace(posterior.dataset, labels=labels))


def _posterior(fit: Fit, name: str, expr: Expr, axes: tuple[Axis, ...]) -> Posterior:
    return Posterior(name, Quantity(fit.posterior, expr, axes))


def _require_apart(name: str, expr: Expr, cut: CutPlate) -> None:
    if reads_across(expr, cut.plate, cut.plates):
        raise DataError(
            f"{name!r} reads several members of plate {cut.plate!r} at once, but they lie in Dask partitions."
        )
