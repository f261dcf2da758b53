"""The two things that a method does differently when the rows are not all in memory."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ppl.inference.cavi import CoordinateAscent
from ppl.inference.init import Starter
from ppl.inference.minibatches import Batches, DrawnBatches
from ppl.inference.options import Options
from ppl.inference.problem import Problem


class Backend:
    """A backend finds starts and takes minibatches. This one is for data in memory."""

    def starts(self, problem: Problem, options: Options) -> Callable[[np.random.Generator], CoordinateAscent]:
        """Return a function that gives coordinate ascent from a new start each time it is called."""
        return Starter(problem, options).start

    def minibatches(self, problem: Problem, options: Options) -> Batches:
        return DrawnBatches(problem, options)
