"""The two things that a method does differently when the rows are not all in memory."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from ppl.inference.cavi import CoordinateAscent
from ppl.inference.init import Starter
from ppl.inference.minibatches import Batches, DrawnBatches
from ppl.inference.options import Options
from ppl.inference.problem import Problem


class Searcher(Protocol):
    """What coordinate ascent asks of a `Starter`, wherever the rows lie."""

    @property
    def searches(self) -> bool: ...

    def first(self, rng: np.random.Generator, attempt: int = 0) -> CoordinateAscent: ...

    def improved(self, ascent: CoordinateAscent, rng: np.random.Generator) -> CoordinateAscent: ...


class Backend:
    """A backend finds starts and takes minibatches. This one is for data in memory."""

    def starter(self, problem: Problem, options: Options) -> Searcher:
        return Starter(problem, options)

    def minibatches(self, problem: Problem, options: Options) -> Batches:
        return DrawnBatches(problem, options)
