"""How the methods run on partitions. Only their starts and their minibatches differ from those in memory."""

from collections.abc import Callable

import numpy as np

from ppl.distributed.batches import PartitionedBatches
from ppl.distributed.problem import PartitionedProblem
from ppl.distributed.start import carried_over, starter_on_sample
from ppl.inference.backend import Backend
from ppl.inference.cavi import CoordinateAscent
from ppl.inference.minibatches import Batches
from ppl.inference.options import Options
from ppl.inference.problem import Problem


class PartitionedBackend(Backend):
    """A start is found on a sample of the rows, and each minibatch takes members from every partition."""

    def starts(self, problem: Problem, options: Options) -> Callable[[np.random.Generator], CoordinateAscent]:
        assert isinstance(problem, PartitionedProblem)
        starter = starter_on_sample(problem, options)
        return lambda rng: carried_over(problem, starter.start(rng), options.init)

    def minibatches(self, problem: Problem, options: Options) -> Batches:
        assert isinstance(problem, PartitionedProblem)
        return PartitionedBatches(problem, options)
