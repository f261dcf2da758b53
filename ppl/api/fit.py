"""`Fit`: what a fitted model gives."""

from __future__ import annotations

from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from ppl.api.derivation import Derivation
from ppl.factors.base import Array
from ppl.inference.problem import Factors, Solution
from ppl.inference.run import running


class Fit:
    def __init__(self, solution: Solution) -> None:
        self.solution = solution

    @cached_property
    def factors(self) -> Factors:
        """The factor of each block of q, by the block's name."""
        with running(self.solution.problem):
            return self.solution.problem.completed(self.solution.factors)

    @property
    def elbo(self) -> float:
        return self.solution.history[-1]

    @property
    def history(self) -> Array:
        return np.array(self.solution.history)

    @property
    def converged(self) -> bool:
        return self.solution.converged

    @property
    def exact(self) -> bool:
        return self.solution.problem.analysis.is_exact

    @cached_property
    def derivation(self) -> Derivation:
        problem = self.solution.problem
        return Derivation(problem.analysis, partial(problem.compiler.source, problem.analysis))

    def __getitem__(self, name: str) -> Any:
        problem = self.solution.problem
        block = problem.analysis.expectation.block_of[name]
        factors = self.factors if block.name in problem.plan.transient else self.solution.factors
        marginal = factors[block.name].marginal(name)
        return SimpleNamespace(mean=marginal.mean(), var=marginal.var(), mode=marginal.mode(), params=marginal.params)
