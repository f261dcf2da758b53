"""`Fit` with Dask data. What is shared is read as ever, and each partition answers for its own rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ppl.api.fit import Fit, Plates
from ppl.api.partitions import PartitionedReads, renumbered, require_apart, starts_of
from ppl.distributed.datasets import PartitionData
from ppl.distributed.left_in_partitions import LeftInPartitions
from ppl.distributed.problem import PartitionedProblem
from ppl.distributed.results import LazyPosterior
from ppl.distributed.start import PartitionedSolution
from ppl.inference.problem import Factors, Outline, Solution
from ppl.posterior.joint.cache import FactorCache
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.marginals.posterior import Posterior


class PartitionedFit(PartitionedReads, Fit):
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
        self._fits, self._rows = problem.in_each(_fit_of_partition, q, starts_of(problem.rows)), problem.rows

    def predict(self, name: str, data: Any = None, *, new: Plates = None, ahead: int = 0) -> Posterior:
        cut = self._rows.cut
        if data is not None or new is not None or ahead or not cut.divides(name):
            return super().predict(name, data, new=new, ahead=ahead)
        require_apart(name, cut.graph.inline(cut.graph[name].ref), cut)
        return LazyPosterior(name, self._fits.then(lambda fit: fit.predict(name)), self._rows)

    @property
    def factors(self) -> Factors:
        """The factors of the shared blocks."""
        divides, blocks = self._rows.cut.divides, self.solution.problem.analysis.blocks
        return {b.name: self.solution.factors[b.name] for b in blocks if not any(map(divides, b.variables))}

    @property
    def ending(self) -> Solution:
        return self._ending

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (Fit,), self.__getstate__()


def _fit_of_partition(partition: PartitionData, outline: Outline, q: Factors, starts: list[dict[str, int]]) -> Fit:
    solution = Solution(outline.on(partition.dataset, partition.counted), q, (), False)
    return Fit(solution, renumbered(JointPosterior.of(solution), starts[partition.number]))
